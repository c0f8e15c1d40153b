"""Splits a transposed convolution into contractions that multiply no zeros between elements.

A position in the result is `quotient * stride + phase`, and each phase is reached by its own few
taps. Neighbouring phases that are reached alike share one contraction.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator
from functools import reduce
from typing import NamedTuple

from graphkiln.ir.core import Op, Value
from graphkiln.ir.graph import indexing, sources, views
from graphkiln.ir.graph.builder import GraphBuilder
from graphkiln.ir.graph.convolution import Geometry, per_group
from graphkiln.ir.sizes import Shape, Size, ceildiv, maximum
from graphkiln.lowering.kernels.contractions import Contraction, axes


class _Phases(NamedTuple):
    """`length` phases from `first` on, each of which is reached by `taps` taps.

    For the first phase, the `t`th is tap `last_tap - t * tap_step` of the filter, and meets the
    element `quotient + offset + t * step`. Each later phase takes the next taps.
    """

    first: int
    length: int
    taps: Size
    last_tap: Size
    tap_step: int
    offset: Size
    step: int


def _phases(stride: int, dilation: int, low: Size, window: Size) -> Iterator[_Phases]:
    common = math.gcd(stride, dilation)
    tap_step, step = stride // common, dilation // common

    def reach(phase: int) -> tuple[int, Size, Size] | None:
        for tap in range(tap_step):
            if (distance := phase + low - tap * dilation) % stride == 0:
                return tap - phase, maximum(ceildiv(window - tap, tap_step), 0), distance // stride
        return None

    for alike, members in itertools.groupby(range(stride), reach):
        if alike and alike[1] != 0:
            (shift, taps, nearest), (first, *rest) = alike, members
            last_tap, offset = first + shift + (taps - 1) * tap_step, nearest - (taps - 1) * step
            yield _Phases(first, 1 + len(rest), taps, last_tap, tap_step, offset, step)


def by_phases(b: GraphBuilder, op: Op, evaluate: Callable[[Contraction], Value]) -> Value:
    """The result of `op`, from what `evaluate` makes of contractions of its operands."""
    (y, filter_), geometry, groups = op.operands, Geometry.of(op.attrs), op.attrs["groups"]
    batch, *sizes, channels = op.result.shape
    # The phases must be known, so padding that is not is computed too, and then cut off.
    cuts = [0 if isinstance(low, int) else low for low in geometry.low]
    quotients = [
        ceildiv(n + cut, s) for n, cut, s in zip(sizes, cuts, geometry.strides, strict=True)
    ]
    by_axis = [
        list(_phases(stride, dilation, low - cut, window))
        for stride, dilation, low, _, cut, window in zip(
            *geometry, cuts, filter_.shape, strict=False
        )
    ]
    padding = ((0, 0), *map(_padding, by_axis, quotients, y.shape[1:]), (0, 0))
    inputs, outputs = filter_.shape[-2], per_group(filter_.shape[-1], groups)

    def split(lengths: Shape) -> Shape:
        return (batch, *itertools.chain(*zip(quotients, lengths, strict=True)), groups, inputs)

    def part(chosen: tuple[_Phases, ...]) -> Value:
        shape = split(tuple(x.length for x in chosen))
        index = axes(len(shape) + len(chosen) + 1)
        (item, *places, group, channel), (*taps, output) = index[: len(shape)], index[len(shape) :]
        spatial = list(zip(chosen, places[::2], places[1::2], taps, strict=True))
        in_y = (quotient + x.offset + tap * x.step for x, quotient, _, tap in spatial)
        in_filter = (x.last_tap + phase - tap * x.tap_step for x, _, phase, tap in spatial)
        output += group * outputs
        summed = (*(x.taps for x in chosen), outputs)
        return evaluate(
            Contraction(
                shape, summed, (item, *in_y, output), (*in_filter, channel, output), padding
            )
        )

    shape = split(geometry.strides)
    if [sum(x.length for x in phases) for phases in by_axis] == list(geometry.strides):
        whole = b.emit(sources.empty, shape=shape, dtype=y.dtype)
    else:
        whole = b.emit(views.broadcast, b.constant(0, y.dtype), shape=shape, axes=())
    for chosen in itertools.product(*by_axis):
        sums, starts = part(chosen), (0, *itertools.chain(*((0, x.first) for x in chosen)), 0, 0)
        is_all = sums.shape == shape
        whole = (
            sums
            if is_all
            else b.emit(indexing.update, whole, sums, **window_at(starts, sums.shape))
        )
    lengths = (n * stride for n, stride in zip(quotients, geometry.strides, strict=True))
    whole = b.reshape(whole, (batch, *lengths, channels))
    if whole.shape == op.result.shape:
        return whole
    return b.emit(views.slice_, whole, **window_at((0, *cuts, 0), op.result.shape))


def _padding(phases: list[_Phases], quotients: Size, length: Size) -> tuple[Size, Size]:
    """Enough for all phases, which then share one padded copy."""
    before = (-x.offset for x in phases)
    after = (quotients + x.offset + (x.taps - 1) * x.step - length for x in phases)
    return reduce(maximum, [*before, 0]), reduce(maximum, [*after, 0])


def window_at(starts: Shape, sizes: Shape) -> dict[str, object]:
    return {"starts": starts, "steps": (1,) * len(sizes), "sizes": sizes, "dropped": ()}
