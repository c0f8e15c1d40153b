"""The gradient of max pooling, written with `gather`, so that it fuses and has a gradient too."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from graphkiln.ir.core import Value
from graphkiln.ir.graph import indexing, reductions, sources
from graphkiln.ir.sizes import Shape, Size, ceildiv, contiguous_strides, is_nonnegative, product
from graphkiln.ir.types import INT64

if TYPE_CHECKING:
    from graphkiln.ir.graph.convolution import Geometry
    from graphkiln.ir.graph.rule_builder import RuleBuilder


class _Table(NamedTuple):
    """For one spatial axis, a row for each place, with the positions of its neighbours."""

    positions: Value
    stays_inside: bool


def max_pool_gradient(
    b: RuleBuilder, grad: Value, y: Value, x: Value, geometry: Geometry, window: Shape
) -> Value:
    """Each window's cotangent goes to the first of its elements that is the maximum."""
    inputs, outputs = x.shape[1:-1], y.shape[1:-1]
    count = product(inputs)
    dtype = np.dtype(np.int32) if isinstance(count, int) and count < 2**31 else INT64
    axes = list(zip(*geometry, inputs, outputs, window, strict=True))
    under = _Neighbours(b, x.shape, [_taps(b, *axis) for axis in axes])
    over = _Neighbours(b, y.shape, [_covering_windows(b, *axis) for axis in axes])

    def number(positions: Sequence[Value]) -> Value:
        """One number for each position in `x`, which grows in the order of the taps."""
        steps = zip(positions, contiguous_strides(inputs), strict=True)
        terms = (_apply(b, "multiply", *step) for step in steps)
        return b.cast(reduce(partial(b.apply, "add"), terms), dtype)

    is_tiled = geometry.strides == window and set(geometry.dilation) == {1} and not under.tests
    elements = b.formula(_tiles(b, x, outputs, window) if is_tiled else under.read(x))
    largest = b.formula(under.for_each_neighbour(y))
    wins = under.if_inside((elements.equals(largest) | elements.differs(elements)).value)
    numbers, none = under.for_each_channel(number(under.positions)), b.cast(b.size(count), dtype)
    winners = under.combined("minimum", b.apply("select", wins, numbers, none))

    own = over.for_each_channel(number([over.ramp(1 + axis) for axis in range(len(axes))]))
    has_won = b.formula(over.if_inside(b.apply("equal", over.read(winners), own)))
    return over.combined("add", has_won.where(b.formula(over.read(grad)), 0).value)


def _taps(
    b: RuleBuilder, stride: int, dilation: int, low: Size, high: Size, _: Size, *shape: Size
) -> _Table:
    place, tap = _ramps(b, *shape)
    at = b.apply("add", _apply(b, "multiply", place, stride), _apply(b, "multiply", tap, dilation))
    return _Table(_apply(b, "subtract", at, low), low == high == 0)


def _covering_windows(
    b: RuleBuilder, stride: int, dilation: int, low: Size, _: Size, *sizes: Size
) -> _Table:
    """The last window that starts at or before each position, and those before that reach it."""
    length, places, taps = sizes
    count = ceildiv((taps - 1) * dilation + 1, stride)
    position, back = _ramps(b, length, count)
    padded = _apply(b, "add", position, low)
    if stride & stride - 1:
        last = _apply(b, "floor_divide", padded, stride)
    else:
        last = _apply(b, "right_shift", padded, stride.bit_length() - 1)
    stays_inside = count == 1 and is_nonnegative(places * stride - low - length)
    return _Table(b.apply("subtract", last, back), stays_inside)


def _tiles(b: RuleBuilder, x: Value, outputs: Shape, window: Shape) -> Value:
    """The taps of windows that lie side by side, as a view."""
    pairs, rank = list(zip(outputs, window, strict=True)), len(window)
    for axis, (places, taps) in enumerate(pairs, 1):
        x = b.part(x, axis, 0, places * taps)
    x = b.reshape(x, (x.shape[0], *(n for pair in pairs for n in pair), x.shape[-1]))
    return b.transpose(x, (0, *range(1, 2 * rank, 2), *range(2, 2 * rank + 1, 2), 2 * rank + 1))


def _apply(b: RuleBuilder, name: str, array: Value, size: Size) -> Value:
    return b.apply(name, array, b.size(size))


def _ramps(b: RuleBuilder, *shape: Size) -> list[Value]:
    """For each axis, an array of `shape` that holds the position along it."""
    return [b.spread(b.emit(sources.iota, length=n), shape, (k,)) for k, n in enumerate(shape)]


class _Neighbours:
    """Arrays whose axes are batch, places, neighbours of each place, channels.

    The neighbours lie in arrays of the shape `source`.
    """

    def __init__(self, b: RuleBuilder, source: Shape, tables: Sequence[_Table]) -> None:
        self.b, self.rank = b, len(tables)
        places, neighbours = zip(*(table.positions.shape for table in tables), strict=True)
        self.shape: Shape = (source[0], *places, *neighbours, source[-1])
        self.positions, self.tests = [], []
        for axis, (wanted, stays_inside) in enumerate(tables, 1):
            spread = partial(b.spread, shape=self.shape[:-1], axes=(axis, self.rank + axis))
            nearest = wanted
            if not stays_inside:
                nearest = _apply(b, "maximum", _apply(b, "minimum", wanted, source[axis] - 1), 0)
                self.tests.append(spread(b.apply("equal", nearest, wanted)))
            self.positions.append(spread(nearest))

    def ramp(self, axis: int) -> Value:
        return _ramps(self.b, *self.shape[:-1])[axis]

    def for_each_channel(self, array: Value) -> Value:
        return self.b.spread(array, self.shape, range(len(self.shape) - 1))

    def for_each_neighbour(self, array: Value) -> Value:
        return self.b.spread(array, self.shape, (*range(1 + self.rank), len(self.shape) - 1))

    def if_inside(self, condition: Value) -> Value:
        tests = map(self.for_each_channel, self.tests)
        return reduce(partial(self.b.apply, "bitwise_and"), tests, condition)

    def read(self, array: Value) -> Value:
        return self.b.emit(indexing.gather, array, self.ramp(0), *self.positions)

    def combined(self, combine: str, array: Value) -> Value:
        axes = tuple(range(1 + self.rank, 1 + 2 * self.rank))
        if all(self.shape[axis] == 1 for axis in axes):
            return self.b.reshape(array, (*self.shape[: axes[0]], self.shape[-1]))
        return self.b.emit(reductions.reduce, array, combine=combine, axes=axes)
