"""Primitives that pick, replace and join parts of arrays.

`update` and `scatter` give a changed copy, which lowering turns into stores in place.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from graphkiln.ir.core import Array, Value, require
from graphkiln.ir.graph import sources
from graphkiln.ir.graph.contributions import AtIndices
from graphkiln.ir.graph.primitive import Primitive, checked_axes
from graphkiln.ir.graph.reductions import check_combiner, combiner_vjp
from graphkiln.ir.graph.views import Axes, slice_, window_index, window_type
from graphkiln.ir.sizes import Size, total
from graphkiln.ir.types import INT64, TensorType

if TYPE_CHECKING:
    from graphkiln.ir.graph.rule_builder import RuleBuilder


def _concatenate_type(*parts: TensorType, axis: int) -> TensorType:
    first = parts[0]
    checked_axes((axis,), first.rank)
    outlines = {(x.rank, x.shape[:axis], x.shape[axis + 1 :], x.dtype) for x in parts}
    require(len(outlines) == 1, "the parts differ beyond the joined axis")
    length = total(x.shape[axis] for x in parts)
    return TensorType((*first.shape[:axis], length, *first.shape[axis + 1 :]), first.dtype)


def _concatenate_vjp(
    b: RuleBuilder, grad: Value, out: Value, *parts: Value, axis: int
) -> list[Value]:
    start: Size = 0
    cotangents = []
    for part in parts:
        cotangents.append(b.part(grad, axis, start, part.shape[axis]))
        start += part.shape[axis]
    return cotangents


concatenate = Primitive(
    "concatenate",
    _concatenate_type,
    lambda *parts, axis: np.concatenate(parts, axis),
    _concatenate_vjp,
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


def _update_vjp(
    b: RuleBuilder, grad: Value, out: Value, target: Value, value: Value, **window: Any
) -> list[Value]:
    written = b.summed_like(b.emit(slice_, grad, **window), value)
    return [b.emit(update, grad, b.constant(0, grad.dtype), **window), written]


# The target with the window of a `slice` replaced by an array of that shape, or by a scalar.
# The window must hold no element twice, so a step of zero goes with a size of at most one.
update = Primitive("update", _update_type, _update, _update_vjp)


def _gather_type(source: TensorType, *indices: TensorType) -> TensorType:
    require(0 < len(indices) <= source.rank, "wrong number of indices")
    require(set(indices) == {TensorType(indices[0].shape, INT64)}, "indices must be equal int64")
    return TensorType(indices[0].shape + source.shape[len(indices) :], source.dtype)


# `source[indices]`, with one array of indices for each leading axis. A check before it must make
# sure that they lie in `range(size)`.
gather = Primitive(
    "gather",
    _gather_type,
    lambda source, *indices: np.asarray(source[indices]),
    lambda b, grad, out, source, *indices: [AtIndices(grad, indices), *[None] * len(indices)],
)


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


def _scatter_vjp(
    b: RuleBuilder, grad: Value, out: Value, target: Value, value: Value, *at: Value, combine: str
) -> list[Value | None]:
    written = b.emit(gather, grad, *at)
    if combine == "assign":
        written = _of_the_last_writers(b, written, target, at)
        grad = b.emit(scatter, grad, b.constant(0, grad.dtype), *at, combine="assign")
    elif combine == "subtract":
        written = b.apply("negative", written)
    elif combine != "add":
        values = b.spread(value, written.shape)
        grad, written = _undo_one_by_one(b, grad, target, values, at, combine)
    return [grad, b.summed_like(written, value), *[None] * len(at)]


def _of_the_last_writers(
    b: RuleBuilder, written: Value, target: Value, indices: Sequence[Value]
) -> Value:
    """`written`, with zeros for the values that a later one with the same index replaces."""
    type_ = indices[0].type
    if type_.size == 1:
        return written
    turns = b.reshape(b.emit(sources.iota, length=type_.size), type_.shape)
    places = b.empty(target.shape[: len(indices)], INT64)
    last = b.emit(gather, b.emit(scatter, places, turns, *indices, combine="assign"), *indices)
    stays = b.spread(b.apply("equal", last, turns), written.shape, range(type_.rank))
    return b.apply("select", stays, written, b.constant(0, written.dtype))


def _undo_one_by_one(
    b: RuleBuilder, grad: Value, target: Value, value: Value, indices: Sequence[Value], combine: str
) -> tuple[Value, Value]:
    """Repeat a scatter to learn what each value was combined with, and then go back through it."""
    count = indices[0].type.size
    values = b.reshape(value, (count, *target.shape[len(indices) :]))
    flat = [b.reshape(x, (count,)) for x in indices]

    def forth(k: Size, target: Value, met: Value) -> list[Value]:
        at = [b.part(x, 0, k) for x in flat]
        met = b.with_part(met, b.emit(gather, target, *at), 0, k)
        return [b.emit(scatter, target, b.part(values, 0, k), *at, combine=combine), met]

    def back(number: Size, grad: Value, written: Value) -> list[Value]:
        k = count - 1 - number
        at = [b.part(x, 0, k) for x in flat]
        operands = b.emit(gather, grad, *at), b.part(met, 0, k), b.part(values, 0, k)
        old, new = combiner_vjp(b, combine, *operands)
        return [b.emit(scatter, grad, old, *at, combine="assign"), b.with_part(written, new, 0, k)]

    _, met = b.repeat(count, forth, target, b.empty(*values.type))
    grad, written = b.repeat(count, back, grad, b.empty(*values.type))
    return grad, b.reshape(written, value.shape)


# The target with the elements that `gather` would read replaced, one by one in C order. `combine`
# is "assign", or names the elementwise op that joins the old element and the new.
scatter = Primitive("scatter", _scatter_type, _scatter, _scatter_vjp)
