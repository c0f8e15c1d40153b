"""The gradient of max pooling, written with `gather`, so that it fuses and has a gradient too."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce
from typing import TYPE_CHECKING

import numpy as np

from graphkiln.ir.core import Value
from graphkiln.ir.graph import indexing, reductions, sources
from graphkiln.ir.sizes import Shape, Size, ceildiv, contiguous_strides, product
from graphkiln.ir.types import INT64

if TYPE_CHECKING:
    from graphkiln.ir.graph.convolution import Geometry
    from graphkiln.ir.graph.rule_builder import RuleBuilder


def max_pool_gradient(
    b: RuleBuilder, grad: Value, y: Value, x: Value, geometry: Geometry, window: Shape
) -> Value:
    """Each window's cotangent goes to the first of its elements that is the maximum."""
    inputs, outputs = x.shape[1:-1], y.shape[1:-1]
    count = product(inputs)
    dtype = np.dtype(np.int32) if isinstance(count, int) and count < 2**31 else INT64
    taps, covers = [], []
    for stride, dilation, low, _, length, places, size in zip(
        *geometry, inputs, outputs, window, strict=True
    ):
        starts, offsets = _ramps(b, places, size)
        starts, offsets = (
            _apply(b, "multiply", starts, stride),
            _apply(b, "multiply", offsets, dilation),
        )
        taps.append(_apply(b, "subtract", b.apply("add", starts, offsets), low))
        # The windows that may cover a position are the last that starts there, and a few before.
        at, back = _ramps(b, length, ceildiv((size - 1) * dilation + 1, stride))
        covers.append(b.apply("subtract", _divided(b, _apply(b, "add", at, low), stride), back))

    def number(positions: Sequence[Value]) -> Value:
        """One number for each position in `x`, which grows in the order of the taps."""
        steps = zip(positions, contiguous_strides(inputs), strict=True)
        return b.cast(
            reduce(partial(b.apply, "add"), (_apply(b, "multiply", *s) for s in steps)), dtype
        )

    under = _Neighbours(b, x.shape, taps)
    elements, largest = b.formula(under.read(x)), b.formula(under.for_each_neighbour(y))
    wins = under.if_inside((elements.equals(largest) | elements.differs(elements)).value)
    numbers = under.for_each_channel(number(under.positions))
    winners = under.combined(
        "minimum", b.apply("select", wins, numbers, b.cast(b.size(count), dtype))
    )

    over = _Neighbours(b, y.shape, covers)
    own = [over.spread_table(_ramps(b, *table.shape)[0], axis) for axis, table in enumerate(covers)]
    has_won = over.if_inside(
        b.apply("equal", over.read(winners), over.for_each_channel(number(own)))
    )
    return over.combined("add", b.formula(has_won).where(b.formula(over.read(grad)), 0).value)


def _apply(b: RuleBuilder, name: str, array: Value, size: Size) -> Value:
    return b.apply(name, array, b.size(size))


def _divided(b: RuleBuilder, array: Value, divisor: int) -> Value:
    if divisor & divisor - 1:
        return _apply(b, "floor_divide", array, divisor)
    return _apply(b, "right_shift", array, divisor.bit_length() - 1)


def _ramps(b: RuleBuilder, rows: Size, columns: Size) -> tuple[Value, Value]:
    """Matrices that hold the row and the column of each element."""
    row, column = (b.emit(sources.iota, length=length) for length in (rows, columns))
    return b.spread(row, (rows, columns), (0,)), b.spread(column, (rows, columns), (1,))


class _Neighbours:
    """Arrays whose axes are batch, places, neighbours of each place, channels.

    For each spatial axis, a table has a row for each place. It holds the neighbours' positions in
    arrays of the shape `source`, which may lie outside them.
    """

    def __init__(self, b: RuleBuilder, source: Shape, tables: Sequence[Value]) -> None:
        self.b, self.rank = b, len(tables)
        places, neighbours = zip(*(table.shape for table in tables), strict=True)
        self.shape: Shape = (source[0], *places, *neighbours, source[-1])
        self.positions, tests = [], []
        for axis, (table, length) in enumerate(zip(tables, source[1:], strict=False)):
            nearest = _apply(b, "maximum", _apply(b, "minimum", table, length - 1), 0)
            self.positions.append(self.spread_table(nearest, axis))
            tests.append(self.spread_table(b.apply("equal", nearest, table), axis))
        self.inside = self.for_each_channel(reduce(partial(b.apply, "bitwise_and"), tests))

    def spread_table(self, table: Value, axis: int) -> Value:
        return self.b.spread(table, self.shape[:-1], (1 + axis, 1 + self.rank + axis))

    def for_each_channel(self, array: Value) -> Value:
        return self.b.spread(array, self.shape, range(len(self.shape) - 1))

    def for_each_neighbour(self, array: Value) -> Value:
        return self.b.spread(array, self.shape, (*range(1 + self.rank), len(self.shape) - 1))

    def if_inside(self, condition: Value) -> Value:
        return self.b.apply("bitwise_and", condition, self.inside)

    def read(self, array: Value) -> Value:
        items = self.b.spread(
            self.b.emit(sources.iota, length=self.shape[0]), self.shape[:-1], (0,)
        )
        return self.b.emit(indexing.gather, array, items, *self.positions)

    def combined(self, combine: str, array: Value) -> Value:
        axes = tuple(range(1 + self.rank, 1 + 2 * self.rank))
        if all(self.shape[axis] == 1 for axis in axes):
            return self.b.reshape(array, (*self.shape[: axes[0]], self.shape[-1]))
        return self.b.emit(reductions.reduce, array, combine=combine, axes=axes)
