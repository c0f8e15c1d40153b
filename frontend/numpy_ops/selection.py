"""Functions that pick elements by position: `take`, `nonzero`, `repeat`, `roll` and their kin."""

from __future__ import annotations

from typing import Any

import numpy as np

from graphkiln.frontend.errors import mirrored
from graphkiln.frontend.numpy_ops import layout
from graphkiln.frontend.numpy_ops.arguments import (
    as_axis,
    as_sequence,
    as_shape,
    check_cast,
    delivered,
)
from graphkiln.frontend.numpy_ops.broadcasting import replaced, stretched
from graphkiln.frontend.numpy_ops.constructors import array, astype, check_allocation, full
from graphkiln.frontend.numpy_ops.positions import cut, true_positions
from graphkiln.frontend.numpy_ops.ranges import counting
from graphkiln.frontend.numpy_ops.reductions import flat_or_along
from graphkiln.frontend.numpy_ops.registry import call, implements, unsupported
from graphkiln.frontend.numpy_ops.shapes import at_least, expand_dims, flatten, moveaxis, transpose
from graphkiln.frontend.trace import active_trace
from graphkiln.frontend.values import Term, TracedArray, as_array, as_index, as_size, from_size
from graphkiln.frontend.values.array import array_or_scalar
from graphkiln.frontend.values.convert import as_ndarray
from graphkiln.frontend.values.terms import reshaped, spread
from graphkiln.ir.graph import indexing
from graphkiln.ir.sizes import Shape, product
from graphkiln.ir.types import INT64


def along(x: TracedArray, axis: int, index: Any) -> Any:
    """`x[..., index, ...]` as a new, C-contiguous array."""
    return array_or_scalar(x[(slice(None),) * axis + (index,)].read())


@implements(np.take, method="take")
def take(a: Any, indices: Any, axis: Any = None, out: Any = None, mode: str = "raise") -> Any:
    x, k = flat_or_along(a, axis)
    given = as_array(indices)
    if isinstance(indices, np.ndarray):
        check_cast(given.dtype, INT64, "same_kind")
    index: Any = astype(given, INT64, copy=False)
    if mode == "wrap":
        index = index % x.shape[k]
    elif mode == "clip":
        index = np.maximum(np.minimum(index, x.shape[k] - 1), 0)
    elif mode != "raise":
        raise mirrored(
            ValueError, f"clipmode must be one of 'clip', 'raise', or 'wrap' (got {mode!r})"
        )
    return delivered(along(x, k, index), out, "same_kind")


def _index_along(x: TracedArray, indices: Any, axis: Any) -> tuple[Any, ...]:
    index, k = as_ndarray(indices), as_axis(axis, x.ndim)
    if index.dtype.kind not in "iu":
        raise mirrored(IndexError, "`indices` must be an integer array")
    if index.ndim != x.ndim:
        raise mirrored(ValueError, "`indices` and `arr` must have the same number of dimensions")
    return tuple(
        index if own == k else expand_dims(counting(size), [n for n in range(x.ndim) if n != own])
        for own, size in enumerate(x.dims)
    )


@implements(np.take_along_axis)
def take_along_axis(arr: Any, indices: Any, axis: Any = -1) -> Any:
    x, k = flat_or_along(arr, axis)
    return x[_index_along(x, indices, k)]


@implements(np.put_along_axis)
def put_along_axis(arr: Any, indices: Any, values: Any, axis: Any) -> None:
    if axis is None:
        raise unsupported("np.put_along_axis with axis=None", "Reshape the array first.")
    x = as_ndarray(arr)
    x[_index_along(x, indices, axis)] = values


@implements(np.nonzero, method="nonzero")
def nonzero(a: Any) -> tuple[TracedArray, ...]:
    x = as_ndarray(a)
    if not x.dims:
        raise mirrored(ValueError, "Calling nonzero on 0d arrays is not allowed.")
    return tuple(true_positions(x))


implements(np.flatnonzero)(lambda a: nonzero(flatten(a))[0])


@implements(np.argwhere)
def argwhere(a: Any) -> Any:
    return transpose(array(nonzero(at_least(1, a))))[:, : as_ndarray(a).ndim]


@implements(np.compress)
def compress(condition: Any, a: Any, axis: Any = None, out: Any = None) -> Any:
    if as_ndarray(condition).ndim != 1:
        raise mirrored(ValueError, "condition must be a 1-d array")
    return take(a, nonzero(condition)[0], axis, out)


implements(method="compress")(
    lambda a, condition, axis=None, out=None: compress(condition, a, axis, out)
)
implements(np.extract)(lambda condition, arr: compress(flatten(condition), arr))


def _repeated(x: TracedArray, pairs: list[tuple[Any, Any]], own_axes: list[int]) -> TracedArray:
    """Each axis of the result merges a pair of sizes, one of which is the size of `x` there."""
    shape: Shape = tuple(product(pair) for pair in pairs)
    split = tuple(size for pair in pairs for size in pair)
    check_allocation(split, x.dtype)
    return TracedArray.of(reshaped(spread(x.read(), split, own_axes), shape))


@implements(np.tile)
def tile(A: Any, reps: Any) -> TracedArray:
    counts = as_shape(reps)
    x = array(A, copy=None, ndmin=len(counts))
    counts = (1,) * (x.ndim - len(counts)) + counts
    return _repeated(x, list(zip(counts, x.dims, strict=True)), list(range(1, 2 * x.ndim, 2)))


@implements(np.repeat, method="repeat")
def repeat(a: Any, repeats: Any, axis: Any = None) -> Any:
    x, k = flat_or_along(a, axis)
    negative = "repeats may not contain negative values."
    counts: Any = as_array(repeats)
    if not counts.dims:
        count = as_size(repeats, negative)
        pairs = [(size, count if own == k else 1) for own, size in enumerate(x.dims)]
        return _repeated(x, pairs, list(range(0, 2 * x.ndim, 2)))
    check_cast(counts.dtype, INT64, "safe")
    counts = astype(stretched(counts, (x.dims[k],)), INT64)
    (Term(counts.read()) >= 0).reduce("bitwise_and").require(ValueError, negative)
    # Counting the runs that end at or before each position tells which run it is in.
    ends = call(np.zeros, (from_size(as_size(counts.sum()) + 1), INT64), {})
    np.add.at(ends, np.cumsum(counts), 1)
    return along(x, k, np.cumsum(ends[:-1]))


@implements(np.roll)
def roll(a: Any, shift: Any, axis: Any = None) -> Any:
    x = as_ndarray(a)
    if axis is None:
        return TracedArray.of(reshaped(roll(flatten(x), shift, 0).read(), x.dims))
    shifts, axes = as_sequence(shift), as_sequence(axis)
    count = max(len(shifts), len(axes))
    if {len(shifts), len(axes)} - {1, count}:
        raise mirrored(ValueError, "shape mismatch: `shift` and `axis` cannot be broadcast")
    rolled = x
    for step, given in zip(shifts * count, (axes * count)[:count], strict=False):
        k = as_axis(given, x.ndim)
        length: Any = x.shape[k]
        offset = as_size(as_index(step) % call(max, (length, 1), {}))
        size = x.dims[k]
        parts = cut(rolled, k, size - offset, offset), cut(rolled, k, 0, size - offset)
        rolled = TracedArray.of(
            active_trace().emit(indexing.concatenate, *(part.read() for part in parts), axis=k)
        )
    return layout.c_ordered_if(rolled.read(), layout.is_c_ordered(x))


def _bit_weights(bitorder: str) -> Any:
    if bitorder not in ("big", "little"):
        raise mirrored(ValueError, "'order' must be either 'little' or 'big'")
    return astype(128 >> counting(8) if bitorder == "big" else 1 << counting(8), np.uint8)


@implements(np.packbits)
def packbits(a: Any, /, axis: Any = None, bitorder: str = "big") -> Any:
    x, k = flat_or_along(a, axis)
    if x.dtype.kind not in "biu":
        raise mirrored(TypeError, "Expected an input array of integer or boolean data type")
    bits = moveaxis(x != 0, k, -1)
    count = (x.dims[k] + 7) // 8
    padded = full((*bits.shape[:-1], from_size(8 * count)), False)
    cut(padded, x.ndim - 1, 0, x.dims[k])[...] = bits
    octets: Any = TracedArray.of(reshaped(padded.read(), (*bits.dims[:-1], count, 8)))
    return moveaxis((octets * _bit_weights(bitorder)).sum(-1, np.uint8), -1, k).copy()


@implements(np.unpackbits)
def unpackbits(a: Any, /, axis: Any = None, *, bitorder: str = "big") -> Any:
    x, k = flat_or_along(a, axis)
    if x.dtype != np.uint8:
        raise mirrored(TypeError, "Expected an input array of unsigned byte data type")
    weights = expand_dims(_bit_weights(bitorder), range(1, x.ndim - k))
    bits = astype((expand_dims(x, k + 1) & weights) != 0, np.uint8)
    return TracedArray.of(reshaped(bits.read(), replaced(x.dims, k, 8 * x.dims[k])))
