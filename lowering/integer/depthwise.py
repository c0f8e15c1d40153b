"""Schedules a convolution of bytes in which each channel of the result reads one of the input.

The input rows under one row of the result are copied to a band with their padding, so that no
later step tests a bound. Neighbouring results are summed together, and share what they load.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from functools import cache

from graphkiln.ir.core import Op
from graphkiln.ir.loops.num import Num
from graphkiln.ir.sizes import (
    Size,
    coefficient,
    evaluate,
    exact_quotient,
    product,
    substitute,
    symbol,
)
from graphkiln.ir.types import I32, BufferType
from graphkiln.lowering.integer.kernels import Epilogue, run_in_tasks, task_count
from graphkiln.lowering.integer.operands import INT8
from graphkiln.lowering.integer.windows import Windows
from graphkiln.lowering.kernels.spaces import Loop
from graphkiln.lowering.loops.contraction import loops_of
from graphkiln.lowering.loops.lanes import Lanes, load_lanes
from graphkiln.lowering.loops.nests import NestEmitter
from graphkiln.lowering.loops.scratch import Scratch

_WIDEST_TILE, _MOST_UNROLLED_TAPS = 5, 9
# Beside a product in a dot product, for sharing the work between threads.
_COST_OF_A_PRODUCT = 8
_POSITION, _SOURCE_CHANNEL = "#position", "#channel"


class Depthwise:
    def __init__(self, emitter: NestEmitter, op: Op) -> None:
        self.emitter, self.b, self.op = emitter, emitter.b, op
        self.outer, self.taps = loops_of(op)
        self.channel = self.outer.pop()
        self.channels = evaluate(self.channel.extent, {})
        at, self.bounds = op.attrs["left_at"], list(op.attrs["bounds"])
        # The last loop over positions, and the taps along the same axis, if there are any.
        self.row, self.tap = Loop("#row", 1), Loop("#tap", 1)
        self.stride, self.dilation = 1, 0
        for k, (position, length) in enumerate(self.bounds):
            if self.outer and (stride := coefficient(position, self.outer[-1].name)) != 0:
                self.row, self.stride = self.outer.pop(), evaluate(stride, {})
                along = (tap for tap in self.taps if coefficient(position, tap.name) != 0)
                self.tap = next(along, self.tap)
                self.dilation = evaluate(coefficient(position, self.tap.name), {})
                step = exact_quotient(coefficient(at, self.row.name), stride)
                assert step is not None
                origin = {self.row.name: 0, self.tap.name: 0}
                at = substitute(at, origin) + symbol(_POSITION) * step
                self.bounds[k] = (substitute(position, origin) + symbol(_POSITION), length)
                break
        self.taps = [tap for tap in self.taps if tap != self.tap]
        self.left_at = substitute(at, {self.channel.name: symbol(_SOURCE_CHANNEL)})
        reach = (self.row.extent - 1) * self.stride + (self.tap.extent - 1) * self.dilation
        self.positions = reach + 1
        self.epilogue = Epilogue(emitter, op, self.row.name, self.channel.name)

    def emit(self, scratch: Scratch) -> None:
        tasks = task_count(self.emitter, self.op, _COST_OF_A_PRODUCT) if self.outer else 1
        size = product(tap.extent for tap in self.taps) * self.positions * self.channels

        def start() -> Callable[[], None]:
            (self.band,) = scratch.take([BufferType(size, INT8)])
            return self.one_row

        run_in_tasks(self.emitter, self.outer, tasks, start)

    def one_row(self) -> None:
        emitter, b, attrs, count = self.emitter, self.b, self.op.attrs, self.row.extent
        source, copies = emitter.memory(self.op.operands[0]), attrs["group"]
        loops = [
            *self.taps,
            Loop(_POSITION, self.positions),
            Loop(_SOURCE_CHANNEL, self.channels // copies),
        ]
        windows = Windows(emitter, source, self.band, attrs["fill"], copies)
        windows.gather(loops, self.left_at, self.bounds, b.index(0))
        width = _tile_width(count)
        rest = count % width
        b.loop(0, emitter.size(count - rest), width, lambda row: self.strip(row, width))
        last = rest if isinstance(rest, int) else 1
        if last:
            start, stop = emitter.size(count - rest), emitter.size(count)
            b.loop(start, stop, last, lambda row: self.strip(row, last))

    def strip(self, row: Num, width: int) -> None:
        b, lanes = self.b, min(self.b.target.lanes(4), self.channels)
        whole = self.channels - self.channels % lanes
        b.loop(0, whole, lanes, lambda channel: self.one_tile(row, width, channel, lanes))
        if whole < self.channels:
            self.one_tile(row, width, b.index(whole), self.channels - whole)

    def one_tile(self, row: Num, width: int, channel: Num, lanes: int) -> None:
        emitter, b = self.emitter, self.b
        counts = [evaluate(tap.extent, {}) for tap in self.taps]
        pitch = emitter.size(self.positions * self.channels)
        origin = row * (self.stride * self.channels) + channel

        def along_row(taps: Sequence[Num], sums: Sequence[Num]) -> list[Num]:
            line = b.index(0)
            for tap, index, count in zip(self.taps, taps, counts, strict=True):
                emitter.symbols[tap.name], line = index, line * count + index
            return self.add_row(origin + line * pitch, channel, lanes, list(sums))

        def nested(taps: Sequence[Num], sums: Sequence[Num]) -> list[Num]:
            if len(taps) == len(counts):
                return along_row(taps, sums)
            return b.loop(0, counts[len(taps)], 1, lambda k, *xs: nested([*taps, k], xs), sums)

        sums = [self.epilogue.start(channel, lanes, lanes)] * width
        if evaluate(product([*counts, self.tap.extent]), {}) > _MOST_UNROLLED_TAPS:
            sums = nested([], sums)
        else:
            for taps in itertools.product(*map(range, counts)):
                sums = along_row(list(map(b.index, taps)), sums)
        self.epilogue.finish(sums, row, channel, lanes)

    def add_row(self, at: Num, channel: Num, lanes: int, sums: list[Num]) -> list[Num]:
        """Add what one row of the band, from `at` on, gives to each of `sums`."""
        emitter, b, (left, right) = self.emitter, self.b, self.op.operands
        right_at, name = self.op.attrs["right_at"], self.channel.name

        @cache
        def weight(tap: int) -> Num:
            emitter.symbols.update({self.tap.name: b.index(tap), name: channel})
            start, step = emitter.size(right_at), emitter.size(coefficient(right_at, name))
            loaded = load_lanes(b, emitter.memory(right), start, step, Lanes(name, lanes))
            return loaded.as_unsigned(right.dtype.kind == "u").convert(I32)

        uses: dict[int, list[tuple[int, int]]] = {}
        for slot, tap in itertools.product(range(len(sums)), range(evaluate(self.tap.extent, {}))):
            uses.setdefault(slot * self.stride + tap * self.dilation, []).append((slot, tap))
        for position, pairs in sorted(uses.items()):
            x = b.load(self.band, at + position * self.channels, lanes)
            x = x.as_unsigned(left.dtype.kind == "u").convert(I32)
            for slot, tap in pairs:
                sums[slot] += x * weight(tap)
        return sums


def _tile_width(count: Size) -> int:
    """As even a split as there is into the fewest tiles."""
    if not isinstance(count, int):
        return _WIDEST_TILE - 1
    return -(-count // -(-count // _WIDEST_TILE))
