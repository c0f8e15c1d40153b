"""Joining arrays, splitting them, and differences of neighbours."""

from __future__ import annotations

from itertools import pairwise
from typing import Any

import numpy as np

from graphkiln.frontend.errors import mirrored
from graphkiln.frontend.numpy_ops import layout
from graphkiln.frontend.numpy_ops.arguments import (
    NO_VALUE,
    as_axis,
    as_operand,
    as_output,
    check_cast,
    delivered,
    promoted,
)
from graphkiln.frontend.numpy_ops.broadcasting import replaced, resized, stretched
from graphkiln.frontend.numpy_ops.positions import cut
from graphkiln.frontend.numpy_ops.reductions import accumulate
from graphkiln.frontend.numpy_ops.registry import implements, unsupported
from graphkiln.frontend.numpy_ops.shapes import at_least, expand_dims, flatten, moveaxis, transpose
from graphkiln.frontend.trace import active_trace
from graphkiln.frontend.values import TracedArray, as_array, cast
from graphkiln.frontend.values.base import shape_text
from graphkiln.frontend.values.convert import as_dtype, as_ndarray, static_int, unwrapped
from graphkiln.ir.graph import indexing
from graphkiln.ir.sizes import Size


def _items(arrays: Any) -> list[Any]:
    if not hasattr(arrays, "__getitem__"):
        raise mirrored(TypeError, "arrays to join must be passed as a sequence, such as a list")
    items = list(arrays)
    if not items:
        raise mirrored(ValueError, "need at least one array to concatenate")
    return items


@implements(np.concatenate)
def concatenate(
    arrays: Any, /, axis: Any = 0, out: Any = None, *, dtype: Any = None, casting: Any = "same_kind"
) -> Any:
    items = [as_operand(item) for item in _items(arrays)]
    parts = [flatten(item) if axis is None else as_ndarray(item) for item in items]
    if not all(part.dims for part in parts):
        raise mirrored(ValueError, "zero-dimensional arrays cannot be concatenated")
    if dtype is not None and out is not None:
        raise mirrored(TypeError, "concatenate() only takes `out` or `dtype` as an argument")
    dtype = (
        as_output(out).dtype
        if out is not None
        else promoted(items)
        if dtype is None
        else as_dtype(dtype)
    )
    first, k = parts[0], 0 if axis is None else as_axis(axis, parts[0].ndim)
    values = []
    for item, part in zip(items, parts, strict=True):
        problem = (
            f"arrays of shapes {shape_text(first.dims)} and {shape_text(part.dims)} must match "
            f"exactly, except along the concatenation axis {k}"
        )
        if part.ndim != first.ndim:
            raise mirrored(ValueError, problem)
        if not isinstance(item, int):
            check_cast(part.dtype, dtype, casting)
        values.append(
            cast(resized(part, replaced(first.dims, k, part.dims[k]), problem).read(), dtype)
        )
    values = [value for value in values if value.shape[k] != 0] or values[:1]
    joined = active_trace().emit(indexing.concatenate, *values, axis=k) if values[1:] else values[0]
    return delivered(layout.c_ordered_if(joined, all(map(layout.is_c_ordered, parts))), out)


@implements(np.stack)
def stack(
    arrays: Any, axis: Any = 0, out: Any = None, *, dtype: Any = None, casting: Any = "same_kind"
) -> Any:
    parts = [as_ndarray(item) for item in _items(arrays)]
    shape = parts[0].dims

    def layer(x: TracedArray) -> TracedArray:
        shapes = f"{shape_text(shape)} and {shape_text(x.dims)}"
        return expand_dims(
            resized(x, shape, f"arrays to stack must have the same shape, not {shapes}"), axis
        )

    return concatenate(list(map(layer, parts)), axis, out, dtype=dtype, casting=casting)


def _register_stack_and_split(letter: str, rank: int, axis: int) -> None:
    @implements(getattr(np, f"{letter}stack"))
    def stack_along(tup: Any, *, dtype: Any = None, casting: Any = "same_kind") -> Any:
        parts = [at_least(rank, item) for item in _items(tup)]
        return concatenate(parts, min(axis, parts[0].ndim - 1), dtype=dtype, casting=casting)

    @implements(getattr(np, f"{letter}split"))
    def split_along(ary: Any, indices_or_sections: Any) -> list[TracedArray]:
        x = as_ndarray(ary)
        if x.ndim < rank:
            raise mirrored(
                ValueError, f"{letter}split only works on arrays of {rank} or more dimensions"
            )
        return split(x, indices_or_sections, min(axis, x.ndim - 1))


_register_stack_and_split("h", 1, 1)
_register_stack_and_split("v", 2, 0)
_register_stack_and_split("d", 3, 2)


@implements(np.column_stack)
def column_stack(tup: Any) -> Any:
    parts = [as_ndarray(item) for item in _items(tup)]
    return concatenate([x if x.ndim > 1 else transpose(at_least(2, x)) for x in parts], 1)


@implements(np.append)
def append(arr: Any, values: Any, axis: Any = None) -> Any:
    return concatenate((as_array(arr), as_array(values)), axis)


def _is_count(indices_or_sections: Any) -> bool:
    given = unwrapped(indices_or_sections)
    return not isinstance(given, (list, tuple, range)) and not getattr(given, "ndim", 0)


def _sections(given: Any) -> int:
    count = static_int(given, "as a number of sections")
    if count <= 0:
        raise mirrored(ValueError, "number sections must be larger than 0.")
    return count


@implements(np.array_split)
def array_split(ary: Any, indices_or_sections: Any, axis: Any = 0) -> list[TracedArray]:
    x = as_ndarray(ary)
    k = as_axis(axis, x.ndim)
    if not _is_count(indices_or_sections):
        bounds = [None, *indices_or_sections, None]
        return [x[(slice(None),) * k + (slice(*pair),)] for pair in pairwise(bounds)]
    count = _sections(indices_or_sections)
    parts = []
    start: Size = 0
    for number in range(count):
        # The first sections are the longer ones.
        parts.append(cut(x, k, start, size := (x.dims[k] + count - 1 - number) // count))
        start += size
    return parts


@implements(np.split)
def split(ary: Any, indices_or_sections: Any, axis: Any = 0) -> list[TracedArray]:
    if not _is_count(indices_or_sections):
        return array_split(ary, indices_or_sections, axis)
    x, count = as_ndarray(ary), _sections(indices_or_sections)
    k = as_axis(axis, x.ndim)
    trace, size = active_trace(), x.dims[k] // count
    problem = f"array split does not result in an equal division of {{}} by {count}"
    trace.check(trace.equal(size * count, x.dims[k]), ValueError, problem, x.dims[k])
    return [cut(x, k, number * size, size) for number in range(count)]


@implements(np.unstack)
def unstack(x: Any, /, *, axis: Any = 0) -> tuple[Any, ...]:
    return tuple(moveaxis(x, axis, 0))


@implements(np.diff)
def diff(
    a: Any, n: Any = 1, axis: Any = -1, prepend: Any = NO_VALUE, append: Any = NO_VALUE
) -> Any:
    x: Any = as_ndarray(a)
    order = static_int(n, "as the order of a difference")
    if order == 0:
        return x
    if order < 0 or not x.dims:
        raise mirrored(ValueError, "diff needs an order of at least 0, and at least one dimension")
    k = as_axis(axis, x.ndim)
    parts = [as_ndarray(part) for part in (prepend, x, append) if part is not NO_VALUE]
    if len(parts) > 1:
        x = concatenate([p if p.dims else stretched(p, replaced(x.dims, k, 1)) for p in parts], k)
    for _ in range(order):
        length = active_trace().facts.at_least_zero(x.dims[k] - 1)
        later, earlier = cut(x, k, 1, length), cut(x, k, 0, length)
        x = later != earlier if x.dtype.kind == "b" else later - earlier
    return x


@implements(np.cross)
def cross(
    a: Any, b: Any, axisa: Any = -1, axisb: Any = -1, axisc: Any = -1, axis: Any = None
) -> Any:
    if axis is not None:
        axisa = axisb = axisc = axis
    u, v = (list(moveaxis(x, k, 0)) for x, k in ((a, axisa), (b, axisb)))
    if not len(u) == len(v) == 3:
        raise unsupported("np.cross of vectors that do not have 3 components", "Write it out.")
    parts = [u[k - 2] * v[k - 1] - u[k - 1] * v[k - 2] for k in range(3)]
    return moveaxis(stack(parts, -1), -1, axisc if parts[0].dims else -1)


def _register_cumulative(name: str, ufunc: np.ufunc) -> None:
    @implements(getattr(np, f"cumulative_{name}"))
    def cumulative(
        x: Any,
        /,
        *,
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        include_initial: bool = False,
    ) -> Any:
        array = at_least(1, x)
        if axis is None and array.ndim > 1:
            raise mirrored(
                ValueError, "For arrays which have more than one dimension `axis` is required"
            )
        k = as_axis(0 if axis is None else axis, array.ndim)
        running = accumulate(ufunc, array, k, dtype)
        if include_initial:
            start = as_ndarray(running.dtype.type(ufunc.identity))
            running = concatenate([stretched(start, replaced(array.dims, k, 1)), running], k)
        return delivered(running, out)


_register_cumulative("sum", np.add)
_register_cumulative("prod", np.multiply)
