"""Reads and writes the lanes of one vector, whatever their stride."""

from __future__ import annotations

from typing import NamedTuple

from graphkiln.ir.core import Value
from graphkiln.ir.loops.builder import LoopBuilder
from graphkiln.ir.loops.num import Num
from graphkiln.ir.types import I32, INDEX


class Lanes(NamedTuple):
    """The passes of the loop whose index is named `loop` that run at once.

    If `active` is given, only that many lanes, at least one, lie inside the loop's range.
    """

    loop: str
    width: int
    active: Num | None = None

    def mask(self) -> Num | None:
        if self.active is None:
            return None
        numbers = self.active.builder.lane_numbers(self.width).convert(I32)
        return numbers < self.active.min(self.width).convert(I32)


SCALAR = Lanes("", 1)


def _lane_offsets(b: LoopBuilder, at: Num, stride: Num, lanes: Lanes) -> list[Num]:
    """Lanes beyond the range repeat the last one inside it."""
    numbers = [b.index(lane) for lane in range(lanes.width)]
    if lanes.active is not None:
        numbers = [number.min(lanes.active - 1) for number in numbers]
    return [at + number * stride for number in numbers]


def load_lanes(b: LoopBuilder, memory: Value, at: Num, stride: Num, lanes: Lanes) -> Num:
    """A scalar if all lanes are the same. `at` is a vector if it was computed from data."""
    count, step = lanes.width, stride.known
    if at.type.lanes > 1:
        offsets = at + b.lane_numbers(count) * stride if step != 0 else at
        return b.gather(memory, offsets, lanes.mask())
    if step == 0 or count == 1:
        return b.load(memory, at)

    def adjacent() -> list[Num]:
        return [b.load(memory, at, count, lanes.mask())]

    def apart() -> list[Num]:
        return [b.vector_of([b.load(memory, x) for x in _lane_offsets(b, at, stride, lanes)])]

    def repeated_or_apart() -> list[Num]:
        return b.branch(stride.equals(0), lambda: [b.load(memory, at).spread(count)], apart)

    if step is None:
        return b.branch(stride.equals(1), adjacent, repeated_or_apart)[0]
    if step == -1 and lanes.active is None:
        return b.load(memory, at - (count - 1), count).shuffle(range(count - 1, -1, -1))
    return (adjacent if step == 1 else apart)()[0]


def store_lanes(
    b: LoopBuilder, value: Num, memory: Value, at: Num, stride: Num, lanes: Lanes
) -> None:
    value = value.spread(lanes.width)
    if lanes.width == 1 or (stride.known == 1 and at.type.lanes == 1):
        b.store(value, memory, at, lanes.mask())
    elif lanes.active is None and at.type.lanes == 1:
        for lane, offset in enumerate(_lane_offsets(b, at, stride, lanes)):
            b.store(value.lane(lane), memory, offset)
    else:
        offsets = at + b.lane_numbers(lanes.width) * stride
        b.scatter(value, memory, offsets.convert(INDEX), lanes.mask())
