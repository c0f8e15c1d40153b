"""Ops that pick or replace elements by their positions."""

from __future__ import annotations

from typing import Any

import numpy as np

from graphkiln.formats.imported import SizesNeededError
from graphkiln.formats.onnx.ops.common import on_axis, option, ruler, scalar, with_shape
from graphkiln.formats.onnx.ops.registry import Tensor, op
from graphkiln.frontend.numpy_ops.arguments import as_axis
from graphkiln.frontend.tensor.backend import require, xp
from graphkiln.frontend.values import as_index
from graphkiln.ir.floats import kind_of
from graphkiln.ir.types import FLOAT64, INT64

_COMBINERS: dict[str, Any] = {
    "none": None,
    "add": np.add,
    "mean": np.add,
    "mul": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
}


@op("Gather")
def gather(data: Tensor, indices: Tensor, *, axis: int) -> Tensor:
    return np.take(data, indices, as_axis(axis, data.ndim))


def _element_index(data: Tensor, indices: Tensor, axis: int) -> tuple[Tensor, ...]:
    """Unlike `take_along_axis`, this does not broadcast: the indices may cover a corner alone."""
    require(indices.ndim == data.ndim, "the data and the indices differ in rank")
    axis = as_axis(axis, data.ndim)
    return tuple(
        indices if k == axis else ruler(size, k, data.ndim) for k, size in enumerate(indices.shape)
    )


def _coordinates(indices: Tensor) -> tuple[Tensor, ...]:
    if type(indices.shape[-1]) is not int:
        raise SizesNeededError(
            "the rank of the result depends on the last size of the indices, which varies"
        )
    return tuple(indices[..., k] for k in range(indices.shape[-1]))


@op("GatherElements")
def gather_elements(data: Tensor, indices: Tensor, *, axis: int) -> Tensor:
    return data[_element_index(data, indices, axis)]


@op("GatherND")
def gather_nd(data: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    require(0 <= batch_dims < min(data.ndim, indices.ndim), "batch_dims is out of range")
    batch = data.shape[:batch_dims]
    indices = with_shape(indices, batch + indices.shape[batch_dims:], "indices")
    rulers = [ruler(size, k, indices.ndim - 1) for k, size in enumerate(batch)]
    return data[(*rulers, *_coordinates(indices))]


def _scattered(data: Tensor, index: tuple[Tensor, ...], updates: Tensor, reduction: str) -> Tensor:
    combine = option(_COMBINERS, reduction, "reduction")
    if combine is None:
        result = data.copy()
        result[index] = updates
        return result
    is_mean = reduction == "mean"
    # A sum may not fit where its mean does.
    dtype = np.dtype(f"{kind_of(data.dtype)}8") if is_mean else data.dtype
    result = data.astype(dtype)
    combine.at(result, index, updates.astype(dtype))
    if not is_mean:
        return result
    counts = xp.ones(data.shape, dtype)
    np.add.at(counts, index, 1)
    return (result / counts if dtype == FLOAT64 else result // counts).astype(data.dtype)


@op("Scatter")
@op("ScatterElements")
def scatter_elements(
    data: Tensor, indices: Tensor, updates: Tensor, *, axis: int, reduction: str = "none"
) -> Tensor:
    updates = with_shape(updates, indices.shape, "updates")
    return _scattered(data, _element_index(data, indices, axis), updates, reduction)


@op("ScatterND")
def scatter_nd(
    data: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none"
) -> Tensor:
    index = _coordinates(indices)
    updates = with_shape(updates, indices.shape[:-1] + data.shape[len(index) :], "updates")
    # The new axis gives an index of no coordinates something to point at.
    return _scattered(
        data[None], (xp.zeros(indices.shape[:-1], INT64), *index), updates, reduction
    )[0]


@op("TensorScatter")
def tensor_scatter(
    cache: Tensor, update: Tensor, starts: Tensor | None = None, *, axis: int, mode: str
) -> Tensor:
    axis = as_axis(axis, cache.ndim)
    shape = (*cache.shape[:axis], update.shape[axis], *cache.shape[axis + 1 :])
    index = [ruler(size, k, axis + 1) for k, size in enumerate(shape[: axis + 1])]
    if starts is not None:
        index[axis] = index[axis] + on_axis(starts, 0, axis + 1)
    if option({"linear": False, "circular": True}, mode, "mode"):
        index[axis] = index[axis] % cache.shape[axis]
    return _scattered(cache, tuple(index), with_shape(update, shape, "update"), "none")


@op("Compress")
def compress(x: Tensor, condition: Tensor, *, axis: int | None = None) -> Tensor:
    return np.compress(condition, x, axis)


@op("NonZero")
def nonzero(x: Tensor) -> Tensor:
    return np.argwhere(x).T


@op("OneHot", since=11)
def one_hot(indices: Tensor, depth: Tensor, values: Tensor, *, axis: int) -> Tensor:
    rank, classes = indices.ndim + 1, as_index(scalar(depth).astype(INT64))
    positions = np.expand_dims(indices.astype(INT64), axis)
    positions = np.where(positions < 0, positions + classes, positions)
    off, on = with_shape(values, 2, "values")
    return np.where(positions == ruler(classes, axis, rank), on, off)


@op("Unique")
def unique(x: Tensor, *, sorted: int, axis: int | None = None) -> tuple[Tensor, ...]:
    items, firsts, inverse, counts = xp.unique(x, True, True, True, axis)
    inverse = inverse.reshape(inverse.size)
    if sorted:
        return items, firsts, inverse, counts
    order = np.argsort(firsts)
    return np.take(items, order, axis), firsts[order], np.argsort(order)[inverse], counts[order]
