"""Forms: how a Python value crosses the edge of a region, as a row of graph values.

This module has the forms of single values, and `forms` those that are made of others.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from graphkiln.frontend.tensor.tensor import Tensor, unwrap, wrap
from graphkiln.frontend.trace import active_trace
from graphkiln.frontend.values import (
    DTYPES,
    Storage,
    Traced,
    TracedArray,
    TracedNumber,
    TracedScalar,
    View,
    as_array,
    as_traced,
)
from graphkiln.frontend.values.strings import TracedStrings
from graphkiln.ir.core import Value
from graphkiln.ir.floats import is_inexact_number
from graphkiln.ir.graph import sources
from graphkiln.ir.sizes import Size, symbols_of
from graphkiln.ir.types import BOOL, FLOAT64, INT64, DType, TensorType

_PYTHON_DTYPES = {bool: BOOL, int: INT64, float: FLOAT64, complex: np.dtype(complex)}

_WRITE_REFUSED = (
    "this writes to an array that may be read-only or a copy, depending on the path taken through "
    "an earlier branch or loop",
    "Write to a .copy() of it.",
)


class Leaf(NamedTuple):
    """The type of one graph value, with None for each size that differs between paths."""

    dims: tuple[Size | None, ...]
    dtype: DType

    def merged(self, other: Leaf) -> Leaf:
        pairs = zip(self.dims, other.dims, strict=True)
        return Leaf(tuple([n if n == m else None for n, m in pairs]), self.dtype)

    def is_portable(self, symbols: frozenset[str] | set[str]) -> bool:
        return symbols_of(n for n in self.dims if n is not None) <= symbols

    def new_type(self) -> TensorType:
        trace = active_trace()
        return TensorType(
            tuple([trace.fresh_symbol() if n is None else n for n in self.dims]), self.dtype
        )


SIZE_LEAF = Leaf((), INT64)


class Packer:
    """Collects the graph values of one path. What is known of each is kept by its position."""

    def __init__(self) -> None:
        self.values: list[Value] = []
        self.sizes: dict[int, Size] = {}
        self.arrays: dict[int, TracedArray] = {}
        # Mutable objects, each with the form that will make a copy of it.
        self.originals: list[tuple[Form, Any]] = []

    def size(self, size: Size) -> None:
        self.sizes[len(self.values)] = size
        self.values.append(active_trace().size_value(size))

    def array(self, array: TracedArray) -> None:
        self.arrays[len(self.values)], array.crossed = array, True
        self.values.append(array.read())

    def skip(self, form: Form) -> None:
        """Fill the places of a value that does not exist on this path."""
        trace = active_trace()
        for dims, dtype in form.leaves():
            if dims:
                shape = tuple([0 if n is None else n for n in dims])
                self.values.append(trace.emit(sources.empty, shape=shape, dtype=dtype))
            else:
                self.values.append(trace.constant(0, dtype))


class Unpacker:
    """Hands out graph values. `sizes` has those that are known without them, by position."""

    def __init__(self, values: Sequence[Value], sizes: Mapping[int, Size]) -> None:
        self._values = values
        self._known = sizes
        self.position = 0
        self.sizes: dict[int, Size] = {}
        self.storages: dict[int, Storage] = {}
        self.copies: dict[int, Any] = {}

    def value(self) -> Value:
        self.position += 1
        return self._values[self.position - 1]

    def size(self, hint: str) -> Size:
        position, value = self.position, self.value()
        size = self._known.get(position)
        self.sizes[position] = size = active_trace().bind(value, hint) if size is None else size
        return size

    def array(self) -> TracedArray:
        position = self.position
        self.storages[position] = storage = Storage(self.value())
        return TracedArray(storage, crossed=True)


class Form:
    """Forms of one `family` merge into one. Those of different families make a union."""

    __slots__ = ()

    @property
    def family(self) -> Hashable:
        raise NotImplementedError

    def merged(self, other: Any) -> Form:
        """A form for the values of both, which is `self` if that is wide enough."""
        return self

    def stackable(self) -> Form:
        """The form that the value has as an item of a growing list."""
        return self

    def is_portable(self, symbols: frozenset[str] | set[str]) -> bool:
        """Whether it refers to no object of the trace, and to no sizes but `symbols`."""
        return True

    def leaves(self) -> list[Leaf]:
        return []

    def pack(self, value: Any, packer: Packer) -> None:
        pass

    def unpack(self, unpacker: Unpacker) -> Any:
        raise NotImplementedError

    def _unless_equal(self, other: Self) -> Self:
        return self if other == self else other


def is_constant(value: Any) -> bool:
    """Whether `value` is immutable, and as good as any other that is equal and of its type."""
    cls = type(value)
    return cls in (bool, int, float, complex, str, bytes, range, frozenset) or value is None


def constant_key(value: Any) -> object:
    if is_inexact_number(value):
        # This tells the two zeros apart, and makes a NaN equal to itself.
        return type(value), np.asarray(value).tobytes()
    by_value = is_constant(value) or issubclass(type(value), np.generic)
    return (type(value), value) if by_value else id(value)


class Same(Form):
    """One object on all paths, which needs no graph value."""

    __slots__ = ("general", "value")

    def __init__(self, value: Any) -> None:
        self.value = value
        self.general = general_form(value, frozenset())

    @property
    def family(self) -> Hashable:
        return self.general.family if self.general else (Same, constant_key(self.value))

    def merged(self, other: Form) -> Form:
        if isinstance(other, Same):
            if constant_key(self.value) == constant_key(other.value):
                return self
            other = other.general or other
        return (self.general or self).merged(other)

    def stackable(self) -> Form:
        return self.general.stackable() if self.general else self

    def is_portable(self, symbols: frozenset[str] | set[str]) -> bool:
        return is_constant(self.value) or hasattr(type(self.value), "__members__")

    def unpack(self, unpacker: Unpacker) -> Any:
        return self.value


@dataclass(frozen=True, slots=True)
class Scalar(Form):
    """A NumPy scalar, or if `weak` a Python number."""

    dtype: DType
    weak: bool

    @property
    def family(self) -> Hashable:
        return Scalar, self.dtype.str, self.weak

    def leaves(self) -> list[Leaf]:
        return [Leaf((), self.dtype)]

    def pack(self, value: Any, packer: Packer) -> None:
        packer.values.append(as_traced(value).read())

    def unpack(self, unpacker: Unpacker) -> Any:
        return (TracedNumber if self.weak else TracedScalar)(unpacker.value())

    def holds(self, form: Form) -> bool:
        """Whether it has an exact value for each number of `form`, at no cost in conversions."""
        if not isinstance(form, Same) or isinstance(form.value, Traced | np.generic):
            other = form.stackable()
            if not isinstance(other, Scalar):
                return False
            widens = self.dtype == INT64 and other.dtype.kind in "iu" and other.dtype.itemsize < 8
            return widens or other.dtype == self.dtype
        number = form.value
        if type(number) not in _PYTHON_DTYPES or (type(number) is bool) != (self.dtype == BOOL):
            return False
        if type(number) is complex:
            return False
        if self.dtype.kind in "iu":
            return (
                type(number) is int
                and np.iinfo(self.dtype).min <= number <= np.iinfo(self.dtype).max
            )
        with np.errstate(over="ignore"):
            return form.general is not None and (
                math.isnan(number) or self.dtype.type(number).item() == number
            )


@dataclass(frozen=True, slots=True)
class Elements(Form):
    """An array or a `Tensor`, which gets a storage of its own."""

    leaf: Leaf
    is_tensor: bool = False
    writeable: bool = True
    c_order: bool = True

    @property
    def family(self) -> Hashable:
        return Elements, self.leaf.dtype.str, len(self.leaf.dims), self.is_tensor

    def merged(self, other: Any) -> Form:
        other = other.stackable()
        leaf = self.leaf.merged(other.leaf)
        both = self.writeable and other.writeable, self.c_order and other.c_order
        return self._unless_equal(Elements(leaf, self.is_tensor, *both))

    def is_portable(self, symbols: frozenset[str] | set[str]) -> bool:
        return self.leaf.is_portable(symbols)

    def leaves(self) -> list[Leaf]:
        return [self.leaf]

    def pack(self, value: Any, packer: Packer) -> None:
        if self.is_tensor or type(value) is not TracedArray:
            packer.values.append(as_array(value).read())
        else:
            packer.array(value)

    def unpack(self, unpacker: Unpacker) -> Any:
        if self.is_tensor:
            return wrap(TracedArray.of(unpacker.value()))
        array = unpacker.array()
        array.storage.layout_known = self.c_order
        array.storage.refusal = None if self.writeable else _WRITE_REFUSED
        return array


@dataclass(frozen=True, slots=True)
class Strings(Form):
    """Strings, in a `Tensor` or not. `leaf` is that of their codes."""

    leaf: Leaf
    is_tensor: bool

    @property
    def family(self) -> Hashable:
        return Strings, len(self.leaf.dims), self.is_tensor

    def merged(self, other: Any) -> Form:
        return self._unless_equal(replace(self, leaf=self.leaf.merged(other.stackable().leaf)))

    def is_portable(self, symbols: frozenset[str] | set[str]) -> bool:
        return self.leaf.is_portable(symbols)

    def leaves(self) -> list[Leaf]:
        return [self.leaf]

    def pack(self, value: Any, packer: Packer) -> None:
        packer.values.append(unwrap(value).codes.read())

    def unpack(self, unpacker: Unpacker) -> Any:
        strings = TracedStrings(unpacker.value())
        return wrap(strings) if self.is_tensor else strings


@dataclass(frozen=True, slots=True)
class Window(Form):
    """A view of one storage from outside the region. Only its starts and sizes cross the edge."""

    storage: Storage
    view: View
    sizes: tuple[Size | None, ...]
    writeable: bool
    elements: Elements

    @property
    def family(self) -> Hashable:
        return self.elements.family

    def merged(self, other: Any) -> Form:
        other = other.general if isinstance(other, Same) else other
        elements: Any = self.elements.merged(other)
        alike = isinstance(other, Window) and other.storage is self.storage
        if not alike or (outline(self.view), self.writeable) != (
            outline(other.view),
            other.writeable,
        ):
            return elements  # type: ignore[no-any-return]
        sizes = tuple([n if n == m else None for n, m in zip(self.sizes, other.sizes, strict=True)])
        return self._unless_equal(replace(self, sizes=sizes, elements=elements))

    def stackable(self) -> Form:
        return self.elements

    def is_portable(self, symbols: frozenset[str] | set[str]) -> bool:
        return False

    def leaves(self) -> list[Leaf]:
        return [SIZE_LEAF] * self.sizes.count(None)

    def pack(self, value: Any, packer: Packer) -> None:
        value.crossed = True
        for fixed, size in zip(self.sizes, value.index_map.sizes(), strict=True):
            if fixed is None:
                packer.size(size)

    def unpack(self, unpacker: Unpacker) -> Any:
        sizes = [unpacker.size("at") if size is None else size for size in self.sizes]
        view = self.view.with_sizes(sizes)
        return TracedArray(self.storage, view, writeable=self.writeable, crossed=True)


def outline(view: View) -> Hashable:
    """All of a view but its starts and sizes, which unlike its steps are never negative."""
    return view.part, *((x.source, *(axis.moves for axis in x.axes)) for x in view.links)


def general_form(value: Any, inner: frozenset[str] | set[str]) -> Form | None:
    """The form of a number or an array, without the sizes that depend on the symbols `inner`."""

    def outer(sizes: Sequence[Size]) -> tuple[Size | None, ...]:
        return tuple([n if inner.isdisjoint(symbols_of((n,))) else None for n in sizes])

    cls = type(value)
    if cls in _PYTHON_DTYPES:
        fits = cls is not int or -(2**63) <= value < 2**63
        return Scalar(_PYTHON_DTYPES[cls], weak=True) if fits else None
    if cls is TracedNumber or cls is TracedScalar:
        return Scalar(value.type.dtype, weak=cls is TracedNumber)
    if hasattr(cls, "__graphkiln_form__"):
        return value.__graphkiln_form__(outer)  # type: ignore[no-any-return]
    if type(held := unwrap(value) if cls is Tensor else value) is TracedStrings:
        return Strings(Leaf(outer(held.value.shape), held.value.dtype), cls is Tensor)
    if cls is Tensor:
        shape = held.type.shape if isinstance(held, Traced) else held.shape
        return Elements(Leaf(outer(shape), held.dtype), is_tensor=True)
    if cls is np.ndarray and value.dtype in DTYPES:
        return Elements(Leaf(value.shape, value.dtype), writeable=False, c_order=False)
    if issubclass(cls, np.generic) and value.dtype in DTYPES:
        return Scalar(value.dtype, weak=False)
    if cls is not TracedArray:
        return None
    storage, view = value.storage, value.index_map
    elements = Elements(
        Leaf(outer(view.shape), value.dtype),
        writeable=value.writeable and storage.refusal is None,
        c_order=view.is_whole and storage.layout_known and storage.strides is None,
    )
    steps = [step for link in view.links for axis in link.axes for _, step in axis.moves]
    fixed = [*steps, *(size for link in view.links for size in link.source)]
    if storage.region.open and inner.isdisjoint(symbols_of(fixed)):
        return Window(storage, view, outer(view.sizes()), value.writeable, elements)
    return elements
