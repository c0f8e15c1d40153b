"""Reads and writes the lanes of one vector, whatever their stride."""

from __future__ import annotations

from typing import NamedTuple

from graphkiln.ir.core import Value
from graphkiln.ir.loops.builder import LoopBuilder
from graphkiln.ir.loops.num import Num
from graphkiln.ir.sizes import Size
from graphkiln.ir.target import Target
from graphkiln.ir.types import I32, INDEX
from graphkiln.lowering.loops.shuffles import joined
from graphkiln.lowering.strides import WIDEST_SHUFFLED_STRIDE


class Lanes(NamedTuple):
    """The passes of the loop whose index is named `loop` that run at once.

    If `active` is given, only that many lanes, at least one, lie inside the loop's range. With
    `shuffles`, elements that lie apart are moved in whole vectors where they can be. If `as_usual`,
    the strides are known to be their usual ones.
    """

    loop: str
    width: int
    active: Num | None = None
    shuffles: bool = False
    as_usual: bool = False

    def mask(self) -> Num | None:
        return None if self.active is None else first_lanes(self.active, self.width)


SCALAR = Lanes("", 1)


def first_lanes(count: Num, width: int) -> Num:
    """The mask of the first `count` lanes."""
    return count.builder.lane_numbers(width).convert(I32) < count.min(width).convert(I32)


def has_quick_masks(target: Target) -> bool:
    """Whether masked loads and stores are to be used freely. On bare metal they keep code small."""
    return target.bare_metal or target.has("avx512bw")


def _lane_offsets(b: LoopBuilder, at: Num, stride: Num, lanes: Lanes) -> list[Num]:
    """Lanes beyond the range repeat the last one inside it."""
    numbers = [b.index(lane) for lane in range(lanes.width)]
    if lanes.active is not None:
        numbers = [number.min(lanes.active - 1) for number in numbers]
    return [at + number * stride for number in numbers]


def load_lanes(
    b: LoopBuilder, memory: Value, at: Num, stride: Num, lanes: Lanes, usual: Size | None = None
) -> Num:
    """A scalar if all lanes are the same. `at` is a vector if it was computed from data.

    `usual` is what the stride is expected to be.
    """
    count = lanes.width
    if at.type.lanes > 1:
        offsets = at + b.lane_numbers(count) * stride if stride.known != 0 else at
        return b.gather(memory, offsets, lanes.mask())
    if stride.known == 0 or count == 1:
        return b.load(memory, at)

    def at_stride(stride: Num) -> list[Num]:
        step = stride.known
        if step == 1:
            return [_load_adjacent(b, memory, at, lanes)]
        if step == -1 and lanes.active is None:
            return [b.load(memory, at - (count - 1), count).shuffle(range(count - 1, -1, -1))]
        if step and lanes.shuffles and abs(step) <= WIDEST_SHUFFLED_STRIDE:
            return [_load_with_gaps(b, memory, at, int(step), count)]
        return [b.vector_of([b.load(memory, x) for x in _lane_offsets(b, at, stride, lanes)])]

    def apart() -> list[Num]:
        if isinstance(usual, int) and not b.target.bare_metal:
            return [_load_in_a_loop(b, memory, at, stride, lanes)]
        return at_stride(stride)

    def repeated_or_apart() -> list[Num]:
        return b.branch(stride.equals(0), lambda: [b.load(memory, at).spread(count)], apart)

    if stride.known is not None:
        return at_stride(stride)[0]
    guess = b.index(usual if isinstance(usual, int) and not b.target.bare_metal else 1)
    return b.branch(stride.equals(guess), lambda: at_stride(guess), repeated_or_apart)[0]


def _load_adjacent(b: LoopBuilder, memory: Value, at: Num, lanes: Lanes) -> Num:
    is_quick = b.target.has("avx") and memory.type.element.bits >= 32
    if lanes.active is None or is_quick or has_quick_masks(b.target):
        return b.load(memory, at, lanes.width, lanes.mask())
    return b.branch(
        lanes.active >= lanes.width,
        lambda: [b.load(memory, at, lanes.width)],
        lambda: [_load_in_a_loop(b, memory, at, b.index(1), lanes)],
    )[0]


def _load_in_a_loop(b: LoopBuilder, memory: Value, at: Num, stride: Num, lanes: Lanes) -> Num:
    """Slow, but little to compile."""
    element = memory.type.element
    cells = b.stack_memory(element, lanes.width)
    b.store(b.constant(0, element).spread(lanes.width), cells, 0)
    count = lanes.width if lanes.active is None else lanes.active.min(lanes.width)
    b.loop(0, count, 1, lambda lane: b.store(b.load(memory, at + lane * stride), cells, lane))
    return b.load(cells, 0, lanes.width)


def _load_with_gaps(b: LoopBuilder, memory: Value, at: Num, step: int, count: int) -> Num:
    """Reads all from the first wanted element to the last, and nothing beyond them."""
    wanted = [lane * step for lane in range(count)]
    low, last = min(wanted), max(wanted) - count + 1
    starts = [min(start, last) for start in range(low, low + abs(step) * count, count)]
    offsets = [start + lane for start in starts for lane in range(count)]
    whole = joined([b.load(memory, at + start, count) for start in starts])
    return whole.shuffle([offsets.index(offset) for offset in wanted])


def store_lanes(
    b: LoopBuilder, value: Num, memory: Value, at: Num, stride: Num, lanes: Lanes
) -> None:
    value = value.spread(lanes.width)
    if lanes.width == 1 or (stride.known == 1 and at.type.lanes == 1):
        _store_adjacent(b, value, memory, at, lanes)
    elif lanes.active is None and at.type.lanes == 1:
        for lane, offset in enumerate(_lane_offsets(b, at, stride, lanes)):
            b.store(value.lane(lane), memory, offset)
    elif lanes.active is None or at.type.lanes > 1 or has_quick_masks(b.target):
        offsets = at + b.lane_numbers(lanes.width) * stride
        b.scatter(value, memory, offsets.convert(INDEX), lanes.mask())
    else:
        _store_in_a_loop(b, value, memory, at, stride, lanes.active)


def _store_adjacent(b: LoopBuilder, value: Num, memory: Value, at: Num, lanes: Lanes) -> None:
    if (active := lanes.active) is None or has_quick_masks(b.target):
        b.store(value, memory, at, lanes.mask())
        return
    b.branch(
        active >= lanes.width,
        lambda: b.store(value, memory, at),
        lambda: _store_in_a_loop(b, value, memory, at, b.index(1), active),
    )


def _store_in_a_loop(
    b: LoopBuilder, value: Num, memory: Value, at: Num, stride: Num, active: Num
) -> None:
    cells, count = b.stack_memory(value.type.scalar, value.type.lanes), active.min(value.type.lanes)
    b.store(value, cells, 0)
    b.loop(0, count, 1, lambda lane: b.store(b.load(cells, lane), memory, at + lane * stride))
