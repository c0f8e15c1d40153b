"""Deleting, inserting and replacing elements, and assembling blocks."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from graphkiln.frontend.errors import mirrored, mirroring
from graphkiln.frontend.numpy_ops import layout
from graphkiln.frontend.numpy_ops.arguments import as_output, as_shape
from graphkiln.frontend.numpy_ops.positions import cut, position
from graphkiln.frontend.numpy_ops.reductions import flat_or_along
from graphkiln.frontend.numpy_ops.registry import implements, unsupported
from graphkiln.frontend.numpy_ops.routines.common import (
    along,
    arange,
    as_numpy,
    empty,
    folding,
    never_empty,
    require,
    zeros,
)
from graphkiln.frontend.numpy_ops.routines.sorting import order_of
from graphkiln.frontend.trace import active_trace
from graphkiln.frontend.values import as_index, as_size, from_size
from graphkiln.frontend.values.convert import unwrapped
from graphkiln.ir.types import BOOL, INT64


def _as_indices(obj: Any) -> Any:
    """An empty list is a list of integers."""
    indices = as_numpy(obj)
    return (
        indices.astype(INT64) if 0 in indices.dims and isinstance(obj, (list, tuple)) else indices
    )


def _with_length(x: Any, axis: int, length: Any) -> Any:
    """A new array that differs from `x` along one axis, and like NumPy's keeps Fortran order."""
    shape = (*x.shape[:axis], length, *x.shape[axis + 1 :])
    if layout.axis_order("A", x) == list(range(x.ndim)):
        return empty(shape, x.dtype)
    return empty(shape[::-1], x.dtype).T


def _around(x: Any, axis: int, start: Any, removed: Any, added: Any) -> Any:
    """A copy of `x` in which a gap of `added` elements replaces `removed` ones from `start` on."""
    rest = x.dims[axis] - start - removed
    result = _with_length(x, axis, from_size(x.dims[axis] - removed + added))
    cut(result, axis, 0, start)[...] = cut(x, axis, 0, start)
    cut(result, axis, start + added, rest)[...] = cut(x, axis, start + removed, rest)
    return result


@implements(np.delete)
def delete(arr: Any, obj: Any, axis: Any = None) -> Any:
    x, k = flat_or_along(arr, axis)
    if not isinstance(obj, slice):
        obj = _as_indices(obj)
        if obj.dtype.kind in "iu" and all(size == 1 for size in obj.dims):
            return _around(x, k, position(as_index(obj.reshape(())), x.dims[k], k), 1, 0)
        if obj.dtype == BOOL:
            fits = obj.ndim == 1 and obj.size == x.shape[k]
            require(fits, ValueError, "a mask to delete by must have the length of the axis")
    removed = zeros(x.shape[k], BOOL)
    removed[obj] = True
    return x[along(k, ~removed)]


@folding(np.insert)
def insert(arr: Any, obj: Any, values: Any, axis: Any = None) -> Any:
    x, k = flat_or_along(arr, axis)
    length: Any = x.shape[k]
    places = arange(length)[obj] if isinstance(obj, slice) else _as_indices(obj)
    if places.dtype == BOOL:
        raise unsupported("np.insert at a mask", "Pass np.flatnonzero(mask).")
    require(places.ndim < 2, ValueError, "the indices to insert at must be 1-dimensional or scalar")
    if places.dtype.kind not in "iu":
        raise mirrored(TypeError, "the indices to insert at must be integers")
    within = (places >= -length) & (places <= length)
    require(within, IndexError, f"an index to insert at is out of bounds for axis {k}")
    places = places.astype(INT64) + (places < 0) * length
    if places.dims in ((), (1,)):
        new = as_numpy(values, x.dtype, ndmin=x.ndim)
        new = new if places.ndim else np.moveaxis(new, 0, k)
        start = as_size(places.reshape(()))
        active_trace().facts.assume(x.dims[k] - start)
        result = _around(x, k, start, 0, new.dims[k])
        cut(result, k, start, new.dims[k])[...] = new
        return result
    # Each old element moves on by the number of insertions at or before its place.
    arrivals = zeros(length + 1, INT64)
    np.add.at(arrivals, places, 1)
    places[order_of(places)] += arange(places.size)
    result = _with_length(x, k, length + places.size)
    result[along(k, places)] = values
    result[along(k, arange(length) + arrivals[:-1].cumsum())] = x
    return result


@implements(np.trim_zeros)
def trim_zeros(filt: Any, trim: Any = "fb") -> Any:
    if not isinstance(unwrapped(filt), np.ndarray) or as_numpy(filt).ndim != 1:
        raise unsupported("np.trim_zeros of anything but a 1-dimensional array")
    with mirroring():
        np.trim_zeros([0], trim)
    x = as_numpy(filt)
    places, is_kept = arange(x.size), x != 0
    start = np.min(places, where=is_kept, initial=x.size) if "f" in trim.lower() else None
    stop = np.max(places, where=is_kept, initial=-1) + 1 if "b" in trim.lower() else None
    return x[start:stop]


def _cycled(values: Any, places: Any) -> Any:
    """What lies at `places` if `values` repeats for ever, and zero if it is empty."""
    return never_empty(values.flatten())[places % values.size]


@implements(np.resize)
def resize(a: Any, new_shape: Any) -> Any:
    shape = tuple(map(from_size, as_shape(new_shape)))
    return _cycled(as_numpy(a), arange(math.prod(shape))).reshape(shape)


@implements(np.put, method="put")
def put(a: Any, ind: Any, v: Any, mode: Any = "raise") -> None:
    target: Any = as_output(a)
    places, values = _as_indices(ind).flatten(), as_numpy(v, target.dtype)
    places = np.take(arange(target.size), places, mode=mode)
    index = np.unravel_index(places, target.shape or (1,))
    target = np.atleast_1d(target)
    target[index] = np.where(values.size > 0, _cycled(values, arange(places.size)), target[index])


def _as_mask_of(target: Any, mask: Any) -> Any:
    chosen = as_numpy(mask, BOOL)
    require(chosen.size == target.size, ValueError, "mask and data must be the same size")
    return chosen.reshape(target.shape)


def _as_values_for(target: Any, values: Any) -> Any:
    casting = "safe" if isinstance(unwrapped(values), np.ndarray) else None
    given = as_numpy(values, None if casting else target.dtype)
    return given.astype(target.dtype, casting="safe")


@implements(np.putmask)
def putmask(a: Any, /, mask: Any, values: Any) -> None:
    target: Any = as_output(a)
    chosen, given = _as_mask_of(target, mask), _as_values_for(target, values)
    np.copyto(target, resize(given, target.shape), where=chosen & (given.size > 0))


@implements(np.place)
def place(arr: Any, mask: Any, vals: Any) -> None:
    target: Any = as_output(arr)
    chosen, given = _as_mask_of(target, mask), _as_values_for(target, vals)
    require(~chosen | (given.size > 0), ValueError, "Cannot insert from an empty array!")
    ranks = chosen.cumsum().reshape(target.shape) - 1
    np.copyto(target, _cycled(given, ranks), where=chosen)


def _depths_and_ranks(blocks: Any, depth: int = 0) -> set[tuple[int, int]]:
    if isinstance(blocks, tuple):
        raise mirrored(TypeError, "np.block takes nested lists, and no tuples")
    if not isinstance(blocks, list):
        return {(depth, as_numpy(blocks).ndim)}
    if not blocks:
        raise mirrored(ValueError, "a list of blocks cannot be empty")
    return {found for item in blocks for found in _depths_and_ranks(item, depth + 1)}


@implements(np.block)
def block(arrays: Any) -> Any:
    depths, ranks = map(set, zip(*_depths_and_ranks(arrays), strict=True))
    require(len(depths) == 1, ValueError, "List depths are mismatched.")

    def joined(blocks: Any, depth: int) -> Any:
        if depth == 0:
            return as_numpy(blocks, ndmin=max(depths | ranks))
        return np.concatenate([joined(item, depth - 1) for item in blocks], -depth)

    return joined(arrays, max(depths)).copy("K")
