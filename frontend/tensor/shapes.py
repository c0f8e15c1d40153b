"""Ops that measure, rearrange, join and pick from tensors."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import DTypeLike

from graphkiln.frontend.tensor.backend import is_traced, require, xp
from graphkiln.frontend.tensor.operands import (
    as_array,
    integer,
    integers,
    is_sequence,
    owned_array,
    same_dtype,
)
from graphkiln.frontend.tensor.tensor import Tensor, wrap

__all__ = [
    "boolean_mask",
    "broadcast_to",
    "concat",
    "expand_dims",
    "gather",
    "gather_nd",
    "newaxis",
    "pad",
    "rank",
    "repeat",
    "reshape",
    "reverse",
    "roll",
    "shape",
    "size",
    "split",
    "squeeze",
    "stack",
    "tile",
    "transpose",
    "unstack",
    "where",
]

newaxis = None


def shape(input: Any, out_type: DTypeLike = np.int32, name: str | None = None) -> Tensor:
    return wrap(as_array(as_array(input).shape, out_type))


def size(input: Any, out_type: DTypeLike = np.int32, name: str | None = None) -> Tensor:
    return wrap(as_array(as_array(input).size, out_type))


def rank(input: Any, name: str | None = None) -> Tensor:
    return Tensor(as_array(input).ndim)


def reshape(tensor: Any, shape: Any, name: str | None = None) -> Tensor:
    return wrap(xp.reshape(owned_array(tensor), integers(shape)))


def broadcast_to(input: Any, shape: Any, name: str | None = None) -> Tensor:
    return wrap(xp.broadcast_to(owned_array(input), integers(shape)))


def transpose(a: Any, perm: Any = None, conjugate: bool = False, name: str | None = None) -> Tensor:
    array = xp.transpose(owned_array(a), None if perm is None else integers(perm))
    return wrap(xp.conjugate(array) if conjugate and array.dtype.kind == "c" else array)


def expand_dims(input: Any, axis: Any, name: str | None = None) -> Tensor:
    return wrap(xp.expand_dims(owned_array(input), integers(axis)))


def squeeze(input: Any, axis: Any = None, name: str | None = None) -> Tensor:
    return wrap(xp.squeeze(owned_array(input), None if axis is None else integers(axis) or None))


def reverse(tensor: Any, axis: Any, name: str | None = None) -> Tensor:
    return wrap(xp.flip(owned_array(tensor), integers(axis)))


def roll(input: Any, shift: Any, axis: Any, name: str | None = None) -> Tensor:
    return wrap(xp.roll(as_array(input), integers(shift), integers(axis)))


def repeat(input: Any, repeats: Any, axis: Any = None, name: str | None = None) -> Tensor:
    counts = as_array(repeats) if is_sequence(repeats) else integer(repeats)
    return wrap(xp.repeat(as_array(input), counts, None if axis is None else integer(axis)))


def concat(values: Any, axis: Any, name: str | None = None) -> Tensor:
    parts = values if isinstance(values, list | tuple) else [values]
    return wrap(xp.concatenate(same_dtype(parts), integer(axis)))


def stack(values: Any, axis: Any = 0, name: str | None = None) -> Tensor:
    return wrap(xp.stack(same_dtype(list(values)), integer(axis)))


def unstack(
    value: Any, num: int | None = None, axis: Any = 0, name: str | None = None
) -> list[Tensor]:
    array = xp.moveaxis(owned_array(value), integer(axis), 0)
    # Splitting checks `num`, and so lets it stand for a size that is not known yet.
    count = len(array) if num is None else num
    return [wrap(xp.squeeze(part, 0)) for part in xp.split(array, count)] if count else []


def split(
    value: Any,
    num_or_size_splits: Any,
    axis: Any = 0,
    num: int | None = None,
    name: str | None = None,
) -> list[Tensor]:
    """Split into a number of equal parts, or into parts of given sizes, of which one may be -1."""
    array, axis = owned_array(value), integer(axis)
    if not is_sequence(num_or_size_splits):
        return [wrap(part) for part in xp.split(array, integer(num_or_size_splits), axis)]
    given, length = integers(num_or_size_splits), array.shape[axis]
    rest = length - sum(given) - 1
    sizes = [rest if not is_traced(n) and n == -1 else n for n in given]
    ends = list(itertools.accumulate(sizes))
    require(ends[-1] == length, f"the parts' sizes do not add up to the size of axis {axis}")
    for n in sizes:
        require(n >= 0, f"the parts do not fit into axis {axis}")
    return [wrap(part) for part in xp.split(array, ends[:-1], axis)]


def tile(input: Any, multiples: Any, name: str | None = None) -> Tensor:
    array, counts = as_array(input), integers(multiples)
    if len(counts) != array.ndim:
        raise ValueError(f"a tensor of rank {array.ndim} cannot take {len(counts)} multiples")
    return wrap(xp.tile(array, counts))


def pad(
    tensor: Any,
    paddings: Any,
    mode: str = "CONSTANT",
    constant_values: Any = 0,
    name: str | None = None,
) -> Tensor:
    if mode.upper() not in ("CONSTANT", "REFLECT", "SYMMETRIC"):
        raise ValueError(f"mode must be CONSTANT, REFLECT or SYMMETRIC, not {mode!r}")
    array = as_array(tensor)
    fill = {"constant_values": as_array(constant_values, array.dtype)}
    options = fill if mode.upper() == "CONSTANT" else {}
    return wrap(xp.pad(array, [integers(pair) for pair in paddings], mode.lower(), **options))


def gather(
    params: Any,
    indices: Any,
    validate_indices: None = None,
    axis: Any = None,
    batch_dims: int = 0,
    name: str | None = None,
) -> Tensor:
    """Take slices along `axis`. The first `batch_dims` axes pair `params` with `indices`."""
    array, picks = as_array(params), as_array(indices)
    if not batch_dims:
        return wrap(xp.take(array, picks, axis=0 if axis is None else integer(axis)))
    batch = batch_dims if batch_dims > 0 else batch_dims + picks.ndim
    axis = normalize_axis_index(batch if axis is None else integer(axis), array.ndim)
    if axis < batch:
        raise ValueError(f"axis {axis} is one of the {batch} batch axes")
    # The axes before `axis` are indexed by their own positions, each in its place in the result.
    picks = xp.expand_dims(picks, tuple(range(batch, axis)))
    positions = [
        xp.arange(array.shape[n])[(..., *[None] * (picks.ndim - n - 1))] for n in range(axis)
    ]
    return wrap(array[(*positions, picks)])


def gather_nd(params: Any, indices: Any, name: str | None = None) -> Tensor:
    """The last axis of `indices` holds positions along the leading axes of `params`."""
    return wrap(as_array(params)[tuple(xp.moveaxis(as_array(indices), -1, 0))])


def boolean_mask(
    tensor: Any, mask: Any, axis: int | None = None, name: str | None = None
) -> Tensor:
    return wrap(as_array(tensor)[(*[slice(None)] * (axis or 0), as_array(mask, np.bool_))])


def where(condition: Any, x: Any = None, y: Any = None, name: str | None = None) -> Tensor:
    """`x` where `condition` holds and `y` elsewhere; without them, the indices where it holds."""
    if x is None and y is None:
        return wrap(xp.argwhere(as_array(condition)))
    if x is None or y is None:
        raise ValueError("where takes both x and y, or neither")
    return wrap(xp.where(as_array(condition), *same_dtype((x, y))))
