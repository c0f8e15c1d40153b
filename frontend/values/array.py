"""Traced arrays and NumPy scalars. Their named methods are in the op set's registry."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from graphkiln.frontend.complex_parts import PART_DTYPES
from graphkiln.frontend.errors import TraceError, mirrored
from graphkiln.frontend.trace import Region, active_trace
from graphkiln.frontend.values import access
from graphkiln.frontend.values.base import OPERATORS, Traced, Undecided, is_foreign, ops
from graphkiln.frontend.values.number import TracedNumber, from_size
from graphkiln.frontend.values.storage import Storage
from graphkiln.frontend.values.view import Cut, View
from graphkiln.ir.core import Array, Value
from graphkiln.ir.sizes import Shape, product
from graphkiln.ir.types import DType, TensorType

_OPERANDS = (Traced, int, float, complex, np.generic, np.ndarray, list, tuple, range)


def _operator(ufunc: np.ufunc, *, reflected: bool = False) -> Callable[[NumPyValue, Any], Any]:
    def method(self: NumPyValue, other: Any) -> Any:
        operands = (other, self) if reflected else (self, other)
        if isinstance(other, Undecided):
            return other.apply(OPERATORS[ufunc], *operands)
        if not isinstance(other, _OPERANDS):
            outranks = not reflected and getattr(other.__class__, "__array_priority__", 0) > 0
            if is_foreign(type(other)) or outranks or isinstance(self, TracedScalar):
                return NotImplemented
            if other is None and ufunc in (np.equal, np.not_equal):
                return np.full_like(self, ufunc is np.not_equal, bool)[()]
        elif ufunc is np.multiply and type(self) is TracedScalar and type(other) in (list, tuple):
            # A NumPy integer repeats a sequence, as a Python one does.
            return NotImplemented
        # `**` has special cases that `np.power` has not.
        return ops().call(operator.pow if ufunc is np.power else ufunc, operands, {})

    return method


def _operators(ufunc: np.ufunc) -> tuple[Callable[[NumPyValue, Any], Any], ...]:
    return _operator(ufunc), _operator(ufunc, reflected=True)


def _unary(ufunc: np.ufunc) -> Callable[[NumPyValue], Any]:
    return lambda self: ops().call(ufunc, (self,), {})


def _in_place(ufunc: np.ufunc) -> Callable[[TracedArray, Any], Any]:
    def method(self: TracedArray, other: Any) -> Any:
        if isinstance(other, Undecided):
            return other.apply(method, self, other)
        ufunc(self, other, out=(self,))
        return self

    return method


def _settable_part(name: str) -> Any:
    def assign(self: TracedArray, value: Any) -> None:
        if name == "imag" and self.dtype.kind != "c":
            raise mirrored(TypeError, "array does not have imaginary part to set")
        getattr(self, name)[...] = value

    return property(lambda self: ops().attribute(self, name), assign)


class NumPyValue(Traced):
    """An array or a NumPy scalar. `dims` is its shape in sizes, and `shape` as the user sees it."""

    __slots__ = ()
    dims: Shape

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def ndim(self) -> int:
        return len(self.dims)

    @property
    def shape(self) -> tuple[int | TracedNumber, ...]:
        return tuple(map(from_size, self.dims))

    @shape.setter
    def shape(self, shape: Any) -> None:
        ops().assign_shape(self, shape)

    @property
    def size(self) -> int | TracedNumber:
        return from_size(product(self.dims))

    def __array_namespace__(self, *, api_version: str | None = None) -> Any:
        return np.empty(0).__array_namespace__(api_version=api_version)  # type: ignore[arg-type]

    def __getitem__(self, index: Any) -> Any:
        return ops().get_item(self, index)

    __add__, __radd__ = _operators(np.add)
    __sub__, __rsub__ = _operators(np.subtract)
    __mul__, __rmul__ = _operators(np.multiply)
    __truediv__, __rtruediv__ = _operators(np.divide)
    __floordiv__, __rfloordiv__ = _operators(np.floor_divide)
    __mod__, __rmod__ = _operators(np.remainder)
    __divmod__, __rdivmod__ = _operators(np.divmod)
    __matmul__, __rmatmul__ = _operators(np.matmul)
    __lshift__, __rlshift__ = _operators(np.left_shift)
    __rshift__, __rrshift__ = _operators(np.right_shift)
    __and__, __rand__ = _operators(np.bitwise_and)
    __or__, __ror__ = _operators(np.bitwise_or)
    __xor__, __rxor__ = _operators(np.bitwise_xor)
    __pow__, __rpow__ = _operators(np.power)
    __lt__, __gt__ = _operator(np.less), _operator(np.greater)
    __le__, __ge__ = _operator(np.less_equal), _operator(np.greater_equal)
    __eq__ = _operator(np.equal)
    __ne__ = _operator(np.not_equal)
    __neg__, __pos__ = _unary(np.negative), _unary(np.positive)
    __abs__, __invert__ = _unary(np.absolute), _unary(np.invert)


class TracedScalar(NumPyValue):
    __slots__ = ("value",)
    __hash__ = Traced.__hash__
    # Without this, `__getitem__` would make it iterable.
    __iter__ = None
    dims = ()

    def __init__(self, value: Value) -> None:
        self.value = value
        self.region = active_trace().region

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return self.value.dtype.type

    @property
    def type(self) -> TensorType:
        type_: TensorType = self.value.type
        return type_

    def read(self) -> Value:
        self.usable_in()
        return self.value

    def _real(self, contents: Array) -> Any:
        return contents[()]


class TracedArray(NumPyValue):
    """A view of a storage. Every read sees the storage's newest value.

    One that has `crossed` the edge of a branch or a loop may be one object with another that has.
    """

    __slots__ = ("_writeable", "crossed", "dims", "index_map", "is_whole", "storage")

    def __init__(
        self,
        storage: Storage,
        view: View | None = None,
        *,
        writeable: bool = True,
        region: Region | None = None,
        crossed: bool = False,
    ) -> None:
        self.storage, self.crossed = storage, crossed
        if view is None:
            self.dims = storage.value.shape
            self.index_map, self.is_whole = View.whole(self.dims), True
        else:
            self.remap(view)
        self._writeable = writeable
        self.region = region or (storage.region if view is None else active_trace().region)

    def remap(self, view: View) -> None:
        self.index_map, self.dims, self.is_whole = view, view.shape, view.is_whole

    @staticmethod
    def of(value: Value) -> TracedArray:
        """A new, C-contiguous array."""
        return TracedArray(Storage(value))

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return np.ndarray

    @property
    def type(self) -> TensorType:
        return TensorType(self.dims, self.dtype)

    @property
    def dtype(self) -> DType:
        stored = self.storage.value.dtype
        return PART_DTYPES[stored] if self.index_map.part else stored

    @property
    def writeable(self) -> bool:
        return self._writeable and self.storage.writeable

    real, imag = _settable_part("real"), _settable_part("imag")

    @property
    def flat(self) -> Any:
        return ops().attribute(self, "flat")

    @flat.setter
    def flat(self, values: Any) -> None:
        self.flat[:] = values

    def viewed(self, view: View, *, writeable: bool = True) -> TracedArray:
        """Another view of the same storage."""
        self.usable_in()
        return TracedArray(self.storage, view, writeable=writeable and self._writeable)

    def read(self) -> Value:
        trace = self.usable_in()
        stored = self.storage.read()
        if self.is_whole:
            return stored
        key = (stored, self.index_map)
        return trace.recall(key) or trace.remember(key, access.read(stored, self.index_map))

    def check_writeable(self, role: str = "assignment destination") -> None:
        self.usable_in()
        if not self.writeable:
            raise mirrored(ValueError, f"{role} is read-only", "Write to a copy of it.")

    def write(self, value: Value) -> None:
        """Replace its elements by `value`, which has its dtype, and its shape or none."""
        self.check_writeable()
        if 0 not in self.dims:
            storage = self.storage
            storage.write(
                access.write(storage.read(), self.index_map, value, in_place=storage.external)
            )

    def _real(self, contents: Array) -> Any:
        return contents.copy()

    def __getattr__(self, name: str) -> Any:
        if name in ("flush", "filename", "offset", "mode") and self.storage.is_mapped:
            raise TraceError(
                f"the attribute .{name} of an np.memmap cannot be compiled",
                "Use it outside the decorated function.",
            )
        return super().__getattr__(name)

    def __setitem__(self, index: Any, value: Any) -> None:
        ops().set_item(self, index, value)

    def __len__(self) -> int:
        if not self.dims:
            raise mirrored(TypeError, "len() of unsized object")
        length = self.shape[0]
        if isinstance(length, TracedNumber):
            way_out = "Use x.shape[0], and a `for` statement in a function that has source."
            return int(length.concrete(f"as the length of a {self.describe()}", way_out))
        return length

    def __iter__(self) -> Iterator[NumPyValue]:
        rows = (self.viewed(self.index_map.cut({0: Cut(k)})) for k in range(len(self)))
        return rows if self.ndim > 1 else (TracedScalar(row.read()) for row in rows)

    def __contains__(self, item: Any) -> bool:
        return bool(np.any(self == item))

    def __hash__(self) -> int:
        raise mirrored(TypeError, "unhashable type: 'numpy.ndarray'")

    def __index__(self) -> int:
        if self.dims:
            raise TypeError("only integer scalar arrays can be converted to a scalar index")
        return operator.index(TracedScalar(self.read()))

    def __copy__(self) -> TracedArray:
        copy: TracedArray = ops().call(np.copy, (self,), {})
        return copy

    def __delitem__(self, index: Any) -> None:
        raise mirrored(ValueError, "cannot delete array elements")

    def __dlpack__(self, **options: Any) -> Any:
        raise TraceError(
            f"a traced {self.describe()} has no memory to hand to another library",
            "Call that library through gk.numpy_function, or outside the decorated function.",
        )

    __iadd__, __isub__ = _in_place(np.add), _in_place(np.subtract)
    __imul__, __itruediv__ = _in_place(np.multiply), _in_place(np.divide)
    __ifloordiv__, __imod__ = _in_place(np.floor_divide), _in_place(np.remainder)
    __ipow__, __imatmul__ = _in_place(np.power), _in_place(np.matmul)
    __ilshift__, __irshift__ = _in_place(np.left_shift), _in_place(np.right_shift)
    __iand__, __ior__ = _in_place(np.bitwise_and), _in_place(np.bitwise_or)
    __ixor__ = _in_place(np.bitwise_xor)


def array_or_scalar(value: Value) -> NumPyValue:
    """What NumPy makes of a computed result: a scalar if it has no axes."""
    return TracedArray.of(value) if value.shape else TracedScalar(value)
