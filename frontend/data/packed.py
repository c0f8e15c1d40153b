"""The elements of a tensor array in a trace: one array with room to spare, updated in place."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from graphkiln.frontend.control import columns
from graphkiln.frontend.control.branch import branch
from graphkiln.frontend.control.forms import UnjoinableError
from graphkiln.frontend.control.leaves import SIZE_LEAF, Form, Leaf, Packer, Unpacker
from graphkiln.frontend.control.loop import both
from graphkiln.frontend.data.listed import CANNOT_JOIN, NO_SHAPE, OTHER_SHAPE, Declaration
from graphkiln.frontend.op_errors import InvalidArgumentError
from graphkiln.frontend.strings import codes
from graphkiln.frontend.tensor import constructors
from graphkiln.frontend.tensor.backend import require, xp
from graphkiln.frontend.tensor.padding import largest, padded
from graphkiln.frontend.tensor.tensor import Tensor, unwrap, wrap
from graphkiln.frontend.trace import active_trace
from graphkiln.frontend.values import TracedArray, TracedNumber, as_size, as_traced, from_size
from graphkiln.ir.core import Value
from graphkiln.ir.sizes import Size
from graphkiln.ir.strings import CODE, STRING
from graphkiln.ir.types import BOOL, INT64

_array = TracedArray.of


class Packed(NamedTuple):
    """`padded` has the elements, or their codes, each filled up with zeros to one shape.

    `sizes` has each one's own shape plus one, or zeros if it is unwritten. Both are None until the
    rank is known. `started` says whether the shape is known when the call runs.
    """

    declared: Declaration
    length: Size
    padded: Value | None = None
    sizes: Value | None = None
    started: bool | Value = False

    @staticmethod
    def empty(declared: Declaration, size: Any) -> Packed:
        store, shape = Packed(declared, as_size(size)), declared.full_shape
        if shape is None:
            return store
        return store._allocated((*shape, 0) if store._has_strings else shape)._replace(started=True)

    @staticmethod
    def of_parts(declared: Declaration, size: Any, elements: Any, sizes: Any) -> Packed:
        if elements is None:
            return Packed(declared, as_size(size))
        held = Packed(declared, 0)._held(elements).read()
        table = unwrap(sizes).read()
        return Packed(declared, held.shape[0], held, table, True)

    def parts(self) -> tuple[Any, ...]:
        if self.padded is None or self.sizes is None:
            return self.size, None, None, False
        elements, sizes = (_array(self._used(x)) for x in (self.padded, self.sizes))
        return self.size, self._tensor(elements), wrap(sizes), self._is_started

    @property
    def size(self) -> Any:
        return from_size(self.length)

    @property
    def widest(self) -> tuple[Any, ...] | None:
        if self.padded is None:
            return None
        return tuple(map(from_size, self.padded.shape[1 : -1 if self._has_strings else None]))

    @property
    def _has_strings(self) -> bool:
        return bool(self.declared.element.dtype == STRING)

    @property
    def _is_started(self) -> Any:
        return TracedNumber(self.started) if isinstance(self.started, Value) else self.started

    @property
    def _ragged_axes(self) -> list[int]:
        return [axis for axis in range(len(self.widest or ())) if self.declared.varies(axis)]

    def _held(self, tensor: Tensor) -> Any:
        if self._has_strings:
            return codes.operands_of("TensorArray", tensor)[0]
        return xp.asarray(unwrap(tensor))

    def _tensor(self, array: Any) -> Tensor:
        return wrap(codes.from_codes(array) if self._has_strings else xp.asarray(array))

    def _used(self, column: Value) -> Value:
        return columns.read_rows(column, 0, self.length)

    def _allocated(self, shape: Sequence[Any]) -> Packed:
        dtype = CODE if self._has_strings else self.declared.element.dtype
        elements = xp.zeros((self.size, *shape), dtype)
        sizes = xp.zeros((self.size, len(shape) - self._has_strings), INT64)
        return self._replace(padded=elements.read(), sizes=sizes.read())

    def write(self, index: Any, value: Tensor) -> Packed:
        self.declared.check_index(index, index, self.size, writing=True)
        start = as_size(index)
        return self._put(value[None], start + 1, lambda old, new: _with_rows(old, start, new))

    def scatter(self, indices: Tensor | None, values: Tensor) -> Packed:
        if indices is None:
            count = values.shape[0]
            self.declared.check_index(0, count - 1, self.size, writing=True)
            return self._put(values, as_size(count), lambda old, new: _with_rows(old, 0, new))
        places = unwrap(indices)
        last = xp.max(places, initial=-1)
        self.declared.check_index(xp.min(places, initial=0), last, self.size, writing=True)

        def store(old: Value, new: Value) -> Value:
            (array := _array(old))[places] = _array(new)
            return array.read()

        return self._put(values, as_size(last + 1) if self.declared.grows else 0, store)

    def _put(self, values: Tensor, end: Size, store: Callable[[Value, Value], Value]) -> Packed:
        """`store` writes rows to a column, none of them beyond `end`."""
        shape, rows = values.shape[1:], self._held(values)
        self.declared.check(shape, self.widest)
        old = self._allocated(rows.shape[1:]) if self.padded is None else self
        length = as_size(largest(self.size, from_size(end))) if self.declared.grows else self.length
        elements, sizes = old._with_room(length, rows.shape[1:])
        rows = padded(rows, (rows.shape[0], *map(from_size, elements.shape[1:])))
        own = xp.broadcast_to(xp.array([n + 1 for n in shape], INT64), (rows.shape[0], len(shape)))
        return Packed(
            self.declared, length, store(elements, rows.read()), store(sizes, own.read()), True
        )

    def _with_room(self, length: Size, shape: Sequence[Any]) -> tuple[Value, Value]:
        """Both columns, grown if they cannot hold `length` elements of that shape."""
        assert self.padded is not None and self.sizes is not None
        trace, rank = active_trace(), len(self.widest or ())
        capacity, *dims = self.padded.shape
        wanted, fits = list(map(from_size, dims)), []
        for axis, (have, need) in enumerate(zip(dims, map(as_size, shape), strict=True)):
            if axis < rank and not self.declared.varies(axis):
                is_same = from_size(have) == from_size(need)
                is_open = self.started is not True and not isinstance(have, int)
                is_new = is_open and (from_size(have) == 0) & (self._is_started == 0)
                require(is_same | is_new, OTHER_SHAPE, InvalidArgumentError)
                if not is_open:
                    continue
            fits.append(trace.at_most(need, have))
            wanted[axis] = largest(from_size(have), from_size(need))
        elements, sizes = wrap(_array(self.padded)), wrap(_array(self.sizes))
        if (is_wide := both(*fits)) is not True:
            elements = _grown_unless(is_wide, elements, (from_size(capacity), *wanted))
        if self.declared.grows:
            # Doubling keeps the copying in proportion to the final size.
            rows = from_size(length if isinstance(length, int) else 2 * length)
            elements, sizes = (
                _grown_unless(trace.at_most(length, as_size(x.shape[0])), x, (rows, *x.shape[1:]))
                for x in (elements, sizes)
            )
        return unwrap(elements).read(), unwrap(sizes).read()

    def _require_shape(self, unless: Any = False) -> None:
        require(self._is_started | unless, NO_SHAPE, InvalidArgumentError)

    def _require_shape_as_declared(self, first_axis: int) -> None:
        """With nothing written, the undecorated function knows no more than the declaration."""
        ours, theirs = (self.widest or ())[first_axis:], self.declared.empty_shape[first_axis:]
        agrees: Any = len(ours) == len(theirs)
        for size, declared in zip(ours, theirs, strict=False):
            agrees = agrees & (size == declared)
        self._require_shape(agrees)

    def _shapes(self, rows: Any) -> Any:
        """The shapes of the elements, from their rows of `sizes`."""
        return xp.where(rows == 0, xp.array(self.widest, INT64), rows - 1)

    def read(self, index: Any) -> Tensor:
        self.declared.check_index(index, index, self.size, writing=False)
        self._require_shape()
        assert self.padded is not None and self.sizes is not None
        element, sizes = (
            _array(columns.read_rows(x, as_size(index), None)) for x in (self.padded, self.sizes)
        )
        for axis in self._ragged_axes:
            element = element[(*[slice(None)] * axis, slice(self._shapes(sizes)[axis]))]
        return self._tensor(element)

    def gather(self, indices: Tensor | None) -> Tensor:
        elements, _ = self._joinable(indices, 0)
        return self._tensor(elements)

    def concat(self) -> Tensor:
        elements, lengths = self._joinable(None, 1)
        if self.padded is None:
            return self._tensor(elements)
        count, longest, *rest = elements.shape
        if 0 in self._ragged_axes:
            return self._tensor(elements[xp.arange(longest) < lengths[:, :1]])
        return self._tensor(xp.reshape(elements, (count * longest, *rest)))

    def _joinable(self, indices: Tensor | None, first_axis: int) -> tuple[Any, Any]:
        """The elements and their shapes. From `first_axis` on those must agree, and are cut to."""
        places = None if indices is None else unwrap(indices)
        if places is not None:
            low, high = xp.min(places, initial=0), xp.max(places, initial=-1)
            self.declared.check_index(low, high, self.size, writing=False)
        self._require_shape((self.size if places is None else places.shape[0]) == 0)
        if self.padded is None or self.sizes is None:
            shape = (0, *self.declared.empty_shape[first_axis:])
            return self._held(constructors.zeros(shape, self.declared.element.dtype)), None
        elements, sizes = (
            _array(self._used(x)) if places is None else _array(x)[places]
            for x in (self.padded, self.sizes)
        )
        shapes = self._shapes(sizes) if self._ragged_axes else None
        self._require_shape_as_declared(first_axis)
        for axis in (axis for axis in self._ragged_axes if axis >= first_axis):
            own = shapes[:, axis]  # type: ignore[index]
            size = xp.min(own, initial=elements.shape[axis + 1])
            require(xp.all(own == size), CANNOT_JOIN, InvalidArgumentError)
            elements = elements[(*[slice(None)] * (axis + 1), slice(size))]
        return elements, shapes


def _with_rows(column: Value, start: Size, rows: Value) -> Value:
    return column if 0 in rows.shape else columns.write_rows(column, start, rows.shape[0], rows)


def _grown_unless(fits: bool | Value, column: Tensor, shape: Sequence[Any]) -> Tensor:
    result: Tensor = branch(fits, lambda: column, lambda: wrap(padded(unwrap(column), shape)))
    return result


@dataclass(frozen=True, slots=True)
class PackedForm(Form):
    """How a tensor array crosses the edge of a branch or loop. None is what differs by the path.

    One that has no columns yet gets them there, so that a loop can fill them from its first pass.
    """

    declared: Declaration
    length: Size | None
    columns: tuple[Leaf, ...]
    started: bool | None
    wrap: Callable[[Packed], Any] = field(compare=False)

    @staticmethod
    def of(store: Packed, outer: Callable[..., Any], wrap: Callable[[Packed], Any]) -> PackedForm:
        held = (x for x in (store.padded, store.sizes) if x is not None)
        leaves = tuple([Leaf(outer(x.shape), x.dtype) for x in held])
        started = store.started if isinstance(store.started, bool) else None
        return PackedForm(store.declared, outer([store.length])[0], leaves, started, wrap)

    @property
    def family(self) -> Hashable:
        return PackedForm, self.declared

    def merged(self, other: Any) -> Form:
        other = other.general if hasattr(other, "general") else other
        mine, theirs = self._columns_like(other), other._columns_like(self)
        if any(len(x.dims) != len(y.dims) for x, y in zip(mine, theirs, strict=True)):
            raise UnjoinableError("is a TensorArray whose elements differ in rank")
        wider = replace(
            self,
            length=self.length if self.length == other.length else None,
            columns=tuple(map(Leaf.merged, mine, theirs)),
            started=self.started if self.started == other.started else None,
        )
        return self._unless_equal(wider)

    def _columns_like(self, other: PackedForm) -> tuple[Leaf, ...]:
        return self.columns or tuple(
            [Leaf((self.length, *dims[1:]), dtype) for dims, dtype in other.columns]
        )

    def stackable(self) -> Form:
        raise UnjoinableError("changes its length, and holds a TensorArray")

    def is_portable(self, symbols: frozenset[str] | set[str]) -> bool:
        return all(x.is_portable(symbols) for x in (*self.columns, Leaf((self.length,), INT64)))

    def leaves(self) -> list[Leaf]:
        length = [SIZE_LEAF] if self.length is None else []
        return [*length, *self.columns, *([Leaf((), BOOL)] if self.started is None else [])]

    def pack(self, value: Any, packer: Packer) -> None:
        store = value._store
        if self.length is None:
            packer.size(store.length)
        if store.padded is not None:
            packer.values += (store.padded, store.sizes)
        else:
            for dims, dtype in self.columns:
                shape = (store.size, *(from_size(0 if n is None else n) for n in dims[1:]))
                packer.values.append(xp.zeros(shape, dtype).read())
        if self.started is None:
            packer.values.append(as_traced(store._is_started).read())

    def unpack(self, unpacker: Unpacker) -> Any:
        length = unpacker.size("length") if self.length is None else self.length
        elements, sizes = [unpacker.value() for _ in self.columns] or (None, None)
        started = unpacker.value() if self.started is None else self.started
        return self.wrap(Packed(self.declared, length, elements, sizes, started))
