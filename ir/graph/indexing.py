"""Primitives that pick, replace and join parts of arrays.

`update` and `scatter` give a changed copy, which lowering turns into stores in place.
"""

from typing import Any

import numpy as np

from graphkiln.ir.core import Array, require
from graphkiln.ir.graph.primitive import Primitive, checked_axes
from graphkiln.ir.graph.reductions import check_combiner
from graphkiln.ir.graph.views import Axes, window_index, window_type
from graphkiln.ir.sizes import total
from graphkiln.ir.types import INT64, TensorType


def _concatenate_type(*parts: TensorType, axis: int) -> TensorType:
    first = parts[0]
    checked_axes((axis,), first.rank)
    outlines = {(x.rank, x.shape[:axis], x.shape[axis + 1 :], x.dtype) for x in parts}
    require(len(outlines) == 1, "the parts differ beyond the joined axis")
    length = total(x.shape[axis] for x in parts)
    return TensorType((*first.shape[:axis], length, *first.shape[axis + 1 :]), first.dtype)


concatenate = Primitive(
    "concatenate", _concatenate_type, lambda *parts, axis: np.concatenate(parts, axis)
)


def _check_fills(value: TensorType, place: TensorType) -> None:
    require(value.dtype == place.dtype, "the value's dtype is not the target's")
    require(value.shape in ((), place.shape), f"cannot write {value.shape} to {place.shape}")


def _update_type(target: TensorType, value: TensorType, **window: Any) -> TensorType:
    _check_fills(value, window_type(target, **window))
    return target


def _update(
    target: Array, value: Array, *, starts: Axes, steps: Axes, sizes: Axes, dropped: Axes
) -> Array:
    result = target.copy()
    result[window_index(starts, steps, sizes)] = value.reshape(sizes) if value.ndim else value
    return result


# The target with the window of a `slice` replaced by an array of that shape, or by a scalar.
# The window must hold no element twice, so a step of zero goes with a size of at most one.
update = Primitive("update", _update_type, _update)


def _gather_type(source: TensorType, *indices: TensorType) -> TensorType:
    require(0 < len(indices) <= source.rank, "wrong number of indices")
    require(set(indices) == {TensorType(indices[0].shape, INT64)}, "indices must be equal int64")
    return TensorType(indices[0].shape + source.shape[len(indices) :], source.dtype)


# `source[indices]`, with one array of indices for each leading axis. A check before it must make
# sure that they lie in `range(size)`.
gather = Primitive("gather", _gather_type, lambda source, *indices: np.asarray(source[indices]))


def _scatter_type(
    target: TensorType, value: TensorType, *indices: TensorType, combine: str
) -> TensorType:
    _check_fills(value, _gather_type(target, *indices))
    if combine != "assign":
        check_combiner(combine, target.dtype)
    return target


def _scatter(target: Array, value: Array, *indices: Array, combine: str) -> Array:
    result = target.copy()
    if combine == "assign":
        result[indices] = value
    else:
        getattr(np, combine).at(result, indices, value)
    return result


# The target with the elements that `gather` would read replaced, one by one in C order. `combine`
# is "assign", or names the elementwise op that joins the old element and the new.
scatter = Primitive("scatter", _scatter_type, _scatter)
