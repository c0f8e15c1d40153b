"""What treats an array as memory: `flags`, `strides`, `flat`, `as_strided` and `view`."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from graphkiln.frontend.complex_parts import PART_DTYPES
from graphkiln.frontend.errors import TraceError, mirrored
from graphkiln.frontend.numpy_ops import layout
from graphkiln.frontend.numpy_ops.arguments import as_sequence, as_shape
from graphkiln.frontend.numpy_ops.constructors import astype
from graphkiln.frontend.numpy_ops.python_numbers import size_of
from graphkiln.frontend.numpy_ops.registry import implements, unsupported
from graphkiln.frontend.numpy_ops.subscripts import set_cyclically
from graphkiln.frontend.trace import active_trace
from graphkiln.frontend.values import (
    NumPyValue,
    Storage,
    Term,
    TracedArray,
    View,
    access,
    as_index,
    from_size,
)
from graphkiln.frontend.values.array import array_or_scalar
from graphkiln.frontend.values.convert import as_dtype, as_ndarray
from graphkiln.frontend.values.view import Axis, Link
from graphkiln.ir.core import Array, Value
from graphkiln.ir.graph.elementwise import Elementwise
from graphkiln.ir.sizes import Shape, Size, exact_quotient, product, total
from graphkiln.ir.types import BOOL, DType


class Flags:
    """The flags of an array that can be read while tracing."""

    __slots__ = ("_array",)
    _array: TracedArray

    def __init__(self, array: Any) -> None:
        object.__setattr__(self, "_array", as_ndarray(array))

    def __setitem__(self, name: str, value: Any) -> None:
        raise unsupported(
            f"setting the flag {name.lower()} of a traced {self._array.describe()}",
            "Set it outside the decorated function.",
        )

    __setattr__ = __setitem__

    def __getitem__(self, name: str) -> bool:
        x, name = self._array, name.lower()
        layout.depend_on_layout()
        answer = None
        if name in ("c", "contiguous", "c_contiguous"):
            answer = layout.is_contiguous(x)
        elif name in ("f", "fortran", "f_contiguous"):
            answer = layout.is_contiguous(layout.permuted(x, range(x.ndim)[::-1]))
        elif name in ("w", "writeable") and not x.storage.external:
            answer = x.writeable
        if answer is None:
            raise unsupported(
                f"reading the flag {name} of a traced {x.describe()}", "Do without it."
            )
        return answer

    def __getattr__(self, name: str) -> bool:
        if name.startswith("_"):
            raise AttributeError(name)
        return self[name]


class Flat:
    """`x.flat`. It reaches the elements of `x` in C order, whatever the layout."""

    __slots__ = ("_line",)

    def __init__(self, array: Any) -> None:
        x = as_ndarray(array)
        self._line = x.viewed(x.index_map.reshaped((product(x.dims),)))

    def __getitem__(self, index: Any) -> NumPyValue:
        return array_or_scalar(self._line[index].read())

    def __setitem__(self, index: Any, value: Any) -> None:
        set_cyclically(self._line, index, value)

    def __iter__(self) -> Iterator[NumPyValue]:
        return iter(self._line)

    def __len__(self) -> int:
        return len(self._line)

    def __graphkiln_array__(self) -> NumPyValue:
        return self[:]


implements(attribute="flags")(Flags)
implements(attribute="flat")(Flat)


def _known_strides(x: TracedArray) -> Shape:
    layout.depend_on_layout()
    found = layout.strides_of(x)
    if found is None:
        raise unsupported(
            "reading strides that NumPy is free to choose", "Use a .copy() of the array."
        )
    return found


implements(attribute="strides")(lambda x: tuple(map(from_size, _known_strides(as_ndarray(x)))))


@implements(np.lib.stride_tricks.as_strided)
def as_strided(
    x: Any, shape: Any = None, strides: Any = None, subok: bool = False, writeable: bool = True
) -> TracedArray:
    array = as_ndarray(x)
    storage, old, own = array.storage, array.index_map, _known_strides(array)
    given = own if strides is None else [size_of(as_index(n)) for n in as_sequence(strides)]
    dims = array.dims if shape is None else as_shape(shape)
    if len(dims) != len(given):
        raise mirrored(ValueError, "mismatch in length of strides and shape")
    steps = [None if n is None else exact_quotient(n, storage.value.dtype.itemsize) for n in given]
    whole = [step for step in steps if step is not None]
    if storage.strides or len(whole) < len(steps) or (strides is None and shape is not None):
        way_out = "Step by whole elements of a contiguous array, or use sliding_window_view."
        raise unsupported("this call of as_strided", way_out)
    trace, start, length = active_trace(), access.first_offset(old), product(old.base)
    if 0 not in dims:
        reaches: list[Size] = [(size - 1) * step for size, step in zip(dims, whole, strict=True)]
        problem = "as_strided reaches outside the memory of the array"
        lowest = start + total(trace.facts.minimum(reach, 0) for reach in reaches)
        highest = start + total(trace.facts.maximum(reach, 0) for reach in reaches)
        trace.check_order(0, lowest, TraceError, problem)
        trace.check_order(highest, length - 1, TraceError, problem)
    axes = tuple(Axis(size, ((0, step),)) for size, step in zip(dims, whole, strict=True))
    return array.viewed(
        View(old.base, (Link((length,), (start,), axes),), old.part), writeable=writeable
    )


def _is_from_arithmetic(storage: Storage) -> bool:
    """Ufuncs give the native byte order, where copies and selections keep their source's."""
    producer = storage.value.producer
    return not storage.written and producer is not None and isinstance(producer.kind, Elementwise)


def _real_view(dtype: DType, real: Array, _: object) -> Array:
    return real.view(dtype)


@implements(method="view")
def view(x: Any, dtype: Any = None) -> NumPyValue:
    target = x.dtype if dtype is None else as_dtype(dtype)
    if target == x.dtype:
        same: NumPyValue = x.viewed(x.index_map) if isinstance(x, TracedArray) else x
        return same
    if isinstance(x, TracedArray) and x.ndim and {x.dtype, target} in map(set, PART_DTYPES.items()):
        return _standing_for_view(x, _regrouped(x, target))
    if target.itemsize != x.dtype.itemsize or target == BOOL or "c" in (x.dtype.kind, target.kind):
        raise unsupported(f"a view of {x.dtype} as {target}", "Use shifts and .astype().")
    bits = Term(astype(x, np.uint8).read() if x.dtype == BOOL else x.read()).bitcast(target)
    if not isinstance(x, TracedArray):
        return array_or_scalar(bits.value)
    return _standing_for_view(x, bits.value)


def _regrouped(x: TracedArray, target: DType) -> Value:
    """Complex elements as pairs of floats along the last axis, or the other way round."""
    layout.depend_on_layout()
    if not layout.is_contiguous(x):
        way_out = "Call np.ascontiguousarray first."
        raise unsupported(f"a view as {target} of an array that may not be contiguous", way_out)
    *rows, length = x.shape
    if x.dtype.kind == "c":
        pairs: Any = np.stack([x.real, x.imag], -1)
        value: Value = pairs.reshape(*rows, 2 * length).read()
        return value
    problem = "the last axis must have an even size to be viewed as complex numbers"
    active_trace().check(active_trace().equal(x.dims[-1] % 2, 0), ValueError, problem)
    pairs = x.reshape(*rows, length // 2, 2)
    return Term.from_parts(Term(pairs[..., 0].read()), Term(pairs[..., 1].read())).value


def _standing_for_view(x: TracedArray, value: Value) -> TracedArray:
    """A storage has one dtype, so this is a copy that refuses to be told from a view."""
    width = min(x.dtype.itemsize, value.dtype.itemsize)
    if width > 1 and not _is_from_arithmetic(x.storage):
        active_trace().viewed_widths.add(width)
    result = TracedArray.of(value)
    result.storage.derive(x, partial(_real_view, value.dtype))
    return result
