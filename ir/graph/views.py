"""Primitives that only rearrange: each element of the result is one element of the operand."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from graphkiln.ir.core import Array, Value, require
from graphkiln.ir.graph import sources
from graphkiln.ir.graph.contributions import AtIndices, Contribution, GradientRule, InWindow
from graphkiln.ir.graph.primitive import Primitive, checked_axes, checked_shape
from graphkiln.ir.sizes import (
    Shape,
    Size,
    contiguous_strides,
    is_nonnegative,
    product,
    symbols_of,
    total,
)
from graphkiln.ir.types import TensorType

if TYPE_CHECKING:
    from graphkiln.ir.graph.rule_builder import RuleBuilder

Axes = tuple[int, ...]


class View(Primitive):
    """`locate(index, operand_shape, **attrs)` gives the operand's index for one of the result."""

    def __init__(
        self,
        name: str,
        infer: Callable[..., TensorType],
        eager: Callable[..., Array],
        locate: Callable[..., Shape],
        vjp: GradientRule | None,
    ) -> None:
        super().__init__(name, infer, eager, vjp)
        self.locate = locate


def _broadcast_type(x: TensorType, *, shape: Shape, axes: Axes) -> TensorType:
    require(len(checked_axes(axes, len(shape))) == x.rank, "one axis is needed for each of x's")
    fits = all(size in (1, shape[axis]) for size, axis in zip(x.shape, axes, strict=True))
    require(fits, f"cannot broadcast {x.shape} to {shape}")
    return TensorType(checked_shape(shape), x.dtype)


def _broadcast(x: Array, *, shape: Axes, axes: Axes) -> Array:
    added = tuple(axis for axis in range(len(shape)) if axis not in axes)
    return np.broadcast_to(np.expand_dims(x, added), shape)


def _locate_broadcast(index: Shape, source: Shape, *, shape: Shape, axes: Axes) -> Shape:
    return tuple(0 if size == 1 else index[axis] for size, axis in zip(source, axes, strict=True))


def _broadcast_vjp(
    b: RuleBuilder, grad: Value, out: Value, x: Value, *, shape: Shape, axes: Axes
) -> list[Value]:
    kept = {axis for size, axis in zip(x.shape, axes, strict=True) if size == shape[axis]}
    repeated = [axis for axis, size in enumerate(shape) if axis not in kept and size != 1]
    return [b.reshape(b.sum(grad, repeated), x.shape)]


# Axis `k` of the operand becomes axis `axes[k]` of the result, and may grow from a size of 1.
broadcast = View("broadcast", _broadcast_type, _broadcast, _locate_broadcast, _broadcast_vjp)


def _transpose_type(x: TensorType, *, order: Axes) -> TensorType:
    require(sorted(order) == list(range(x.rank)), f"{order} is not an order of {x.rank} axes")
    return TensorType(tuple(x.shape[axis] for axis in order), x.dtype)


transpose = View(
    "transpose",
    _transpose_type,
    lambda x, *, order: x.transpose(order),
    lambda index, source, *, order: tuple(index[order.index(k)] for k in range(len(order))),
    lambda b, grad, out, x, *, order: [b.transpose(grad, [*map(order.index, sorted(order))])],
)


def _reshape_type(x: TensorType, *, shape: Shape) -> TensorType:
    fits = symbols_of((x.size, product(shape))) or x.size == product(shape)
    require(fits, f"cannot reshape {x.shape} to {shape}")
    return TensorType(checked_shape(shape), x.dtype)


def split_groups(source: Shape, shape: Shape) -> list[range] | None:
    """For each axis of `source` the axes of `shape` that it splits into; None if any merge."""
    groups, stop = [], 0
    for size in source:
        start = stop
        while product(shape[start:stop]) != size:
            if stop == len(shape):
                return None
            stop += 1
        groups.append(range(start, stop))
    return groups if all(size == 1 for size in shape[stop:]) else None


def flat_offset(index: Shape, shape: Shape) -> Size:
    return total(i * stride for i, stride in zip(index, contiguous_strides(shape), strict=True))


def _locate_reshape(index: Shape, source: Shape, *, shape: Shape) -> Shape:
    groups = split_groups(source, shape)
    assert groups is not None, "a reshape that merges axes has no linear index map"
    return tuple(flat_offset(index[g.start : g.stop], shape[g.start : g.stop]) for g in groups)


# In C order. Where sizes are symbolic, a check before it must make sure that they fit.
reshape = View(
    "reshape",
    _reshape_type,
    lambda x, *, shape: x.reshape(shape),
    _locate_reshape,
    lambda b, grad, out, x, *, shape: [b.reshape(grad, x.shape)],
)


def window_type(
    x: TensorType, *, starts: Shape, steps: Shape, sizes: Shape, dropped: Axes
) -> TensorType:
    require(len(starts) == len(steps) == len(checked_shape(sizes)) == x.rank, "wrong rank")
    require(
        all(sizes[axis] == 1 for axis in checked_axes(dropped, x.rank)), "only 1 can be dropped"
    )
    for limit, start, step, size in zip(x.shape, starts, steps, sizes, strict=True):
        if isinstance(limit, int) and isinstance(size, int) and size:
            ends = (end for end in (start, start + (size - 1) * step) if isinstance(end, int))
            require(all(0 <= end < limit for end in ends), f"the window leaves {x.shape}")
    return TensorType(tuple(n for axis, n in enumerate(sizes) if axis not in dropped), x.dtype)


def window_index(starts: Axes, steps: Axes, sizes: Axes) -> tuple[Any, ...]:
    ranges = list(zip(starts, steps, sizes, strict=True))
    if all(start >= 0 and step > 0 for start, step, _ in ranges):
        return (*(slice(start, start + step * size, step) for start, step, size in ranges), ...)
    return np.ix_(*(start + step * np.arange(size) for start, step, size in ranges))


def _slice(x: Array, *, starts: Axes, steps: Axes, sizes: Axes, dropped: Axes) -> Array:
    return np.asarray(x[window_index(starts, steps, sizes)]).reshape(sizes).squeeze(dropped)


def _locate_slice(
    index: Shape, source: Shape, *, starts: Shape, steps: Shape, sizes: Shape, dropped: Axes
) -> Shape:
    kept = iter(index)
    return tuple(
        start if axis in dropped else start + step * next(kept)
        for axis, (start, step) in enumerate(zip(starts, steps, strict=True))
    )


def _slice_vjp(
    b: RuleBuilder, grad: Value, out: Value, x: Value, **window: Any
) -> list[Contribution]:
    starts, steps, sizes = window["starts"], window["steps"], window["sizes"]
    if all(
        size == 1 or is_nonnegative(step - 1) or is_nonnegative(-step - 1)
        for step, size in zip(steps, sizes, strict=True)
    ):
        return [InWindow(grad, window)]
    # With a step of zero the window holds an element several times, which `update` does not take.
    indices = []
    for axis, (start, step, size) in enumerate(zip(starts, steps, sizes, strict=True)):
        offsets = b.apply("multiply", b.emit(sources.iota, length=size), b.size(step))
        indices.append(b.spread(b.apply("add", offsets, b.size(start)), sizes, [axis]))
    return [AtIndices(b.reshape(grad, sizes), indices)]


# `sizes[k]` elements of axis `k`, from `starts[k]` in steps of `steps[k]`, without the axes in
# `dropped`. All may be symbolic, and a step may be zero or negative. A check before it must make
# sure that the window lies inside the operand.
slice_ = View("slice", window_type, _slice, _locate_slice, _slice_vjp)
