"""Schedules a contraction with the attribute `winograd`: a 3 by 3 convolution as 16 products.

A task owns some tiles of 2 by 2 results, and some columns. It transforms the 4 by 4 patch of input
under each tile, multiplies each of the 16 elements by its own matrix, and transforms the sums
back. The right operand holds panels, each with the rows of all 16 matrices and of the signs.

The transforms subtract an infinite input from itself, so a result that is not finite is worked out
again. The signs of the filter are all that this needs.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence

from graphkiln.ir.core import Op
from graphkiln.ir.loops.num import Num
from graphkiln.ir.sizes import ceildiv, coefficient, minimum, round_up
from graphkiln.ir.types import I32, I64, INDEX, BufferType
from graphkiln.lowering.kernels.spaces import Loop
from graphkiln.lowering.loops.blocking import (
    Packing,
    choose_tile,
    even_part,
    for_work,
    widest_block,
)
from graphkiln.lowering.loops.contraction import (
    Counter,
    block_span,
    even_span,
    loops_of,
    run_epilogue,
)
from graphkiln.lowering.loops.lanes import Lanes, load_lanes
from graphkiln.lowering.loops.nests import NestEmitter, Span
from graphkiln.lowering.loops.scratch import Scratch
from graphkiln.lowering.loops.tasks import run_tasks
from graphkiln.lowering.loops.tiles import Strip, Strips, fetching, lookahead, multiply_strip

_SIDE = 4
_ELEMENTS = _SIDE * _SIDE
_MATRICES = _ELEMENTS + 1
# Fewer strips could not fetch the next matrix while they use one.
_FEWEST_STRIPS = 4


def emit_winograd(emitter: NestEmitter, scratch: Scratch, op: Op) -> None:
    _Winograd(emitter, op).emit(scratch)


def _along_both_axes(transform: Callable[..., list[Num]], patch: Sequence[Num]) -> list[Num]:
    rows = [transform(*patch[first : first + _SIDE]) for first in range(0, _ELEMENTS, _SIDE)]
    columns = [transform(*column) for column in zip(*rows, strict=True)]
    return [x for row in zip(*columns, strict=True) for x in row]


def _input_transform(a: Num, b: Num, c: Num, d: Num) -> list[Num]:
    return [a - c, b + c, c - b, b - d]


def _output_transform(a: Num, b: Num, c: Num, d: Num) -> list[Num]:
    return [a + b + c, b - c - d]


def _is_special(x: Num) -> Num:
    return (x - x).is_nan()


class _Winograd:
    def __init__(self, emitter: NestEmitter, op: Op) -> None:
        self.emitter, self.b, self.op = emitter, emitter.b, op
        (*batch, height, width, self.column), summed = loops_of(op)
        self.spatial, self.channel = (height, width), summed[-1]
        self.summed = Counter(emitter, summed)
        halves = [Loop(f"{x.name}_tile", emitter.name(ceildiv(x.extent, 2))) for x in self.spatial]
        self.tiles = Counter(emitter, batch + halves)
        self.dtype, target = op.operands[0].dtype, emitter.b.target
        self.tile = tile = choose_tile(self.dtype, self.tiles.extent, self.column.extent, target)

        channels, columns = self.channel.extent, self.column.extent
        assert isinstance(channels, int) and isinstance(columns, int)
        self.channels, panels = channels, -(-columns // tile.columns)
        widest = widest_block(tile, 2 * channels, Packing(left=False, right=False), target)
        self.width = even_part(panels, widest) * tile.columns
        # One vector more keeps the rows of a strip from falling into the same sets of the cache.
        self.pitches = [_ELEMENTS * n + tile.lanes for n in (channels, self.width)]
        strip_bytes = tile.rows * sum(self.pitches) * self.dtype.itemsize
        most_strips = max(_FEWEST_STRIPS, target.l2_bytes // 2 // strip_bytes)
        self.column_blocks = -(-columns // self.width)
        self.strips = Strips(self.b, tile, self.tiles.extent, emitter.symbols)
        strips = emitter.name(self.strips.count)
        unit = target.threads // math.gcd(target.threads, self.column_blocks)
        parts = minimum(round_up(ceildiv(strips, most_strips), unit), strips)
        self.row_blocks, tallest = emitter.name(parts), ceildiv(strips, parts)
        self.most_rows = (tallest if isinstance(tallest, int) else most_strips) * tile.rows
        work = self.tiles.extent * _ELEMENTS * channels * columns
        self.tile = fetching(
            tile._replace(terms=for_work(tile, work, channels).terms), self.most_rows
        )

    def emit(self, scratch: Scratch) -> None:
        b, emitter = self.b, self.emitter
        blocks = [Loop("#columns", self.column_blocks), Loop("#rows", self.row_blocks)]
        tasks = Counter(emitter, blocks)
        sizes = (*(self.most_rows * pitch for pitch in self.pitches), _SIDE * self.width)
        types = [BufferType(size, self.dtype) for size in sizes]

        def task(number: Num) -> None:
            tasks.move_to(number)
            self.columns = block_span(emitter, "#columns", self.width, self.column.extent)
            self.own_strips = even_span(emitter, "#rows", self.row_blocks, self.strips.count)
            self.rows = Span(*map(self.strips.first_row, self.own_strips))
            self.patches, self.sums, self.results = scratch.take(types)
            self.starts = b.stack_memory(INDEX, self.tile.rows)
            self.offsets = b.stack_memory(I64, 1)
            b.store(b.constant(0, I64), self.offsets, 0)
            b.loop(*self.rows, 1, self.transform_input)
            b.loop(0, _ELEMENTS, 1, self.multiply)
            b.loop(*self.rows, 1, self.finish)

        run_tasks(b, tasks.extent, emitter.symbols, task)

    def corner(self, tile: Num) -> list[Num]:
        """The position of the first result of a tile."""
        self.tiles.move_to(tile)
        return [self.emitter.symbols[f"{loop.name}_tile"] * 2 for loop in self.spatial]

    def transform_input(self, tile: Num) -> None:
        b, emitter, lanes = self.b, self.emitter, self.tile.lanes
        left, left_at = emitter.memory(self.op.operands[0]), self.op.attrs["left_at"]
        emitter.symbols.update(zip((x.name for x in self.spatial), self.corner(tile), strict=True))
        self.summed.reset()
        # For each axis and each step along it: the way to the nearest element, and a mask.
        steps: list[list[tuple[Num, Num]]] = []
        for loop, (position, length) in zip(self.spatial, self.op.attrs["bounds"], strict=True):
            first, stride = emitter.size(position), emitter.size(coefficient(left_at, loop.name))
            nearest = [(first + k).min(emitter.size(length - 1)).max(0) for k in range(_SIDE)]
            masks = [-x.equals(first + k).convert(I32) for k, x in enumerate(nearest)]
            steps.append([((x - first) * stride, m) for x, m in zip(nearest, masks, strict=True)])
        origin, to = emitter.size(left_at), (tile - self.rows.start) * self.pitches[0]
        stride = emitter.size(coefficient(left_at, self.channel.name))

        def some_channels(channel: Num) -> None:
            patch = []
            for (down, in_rows), (across, in_columns) in itertools.product(*steps):
                at = origin + down + across + channel * stride
                element = load_lanes(b, left, at, stride, Lanes("", lanes)).spread(lanes)
                masked = element.bits() & in_rows.spread(lanes) & in_columns.spread(lanes)
                patch.append(masked.bitcast(self.tile.element))
            for k, x in enumerate(_along_both_axes(_input_transform, patch)):
                b.store(x, self.patches, to + channel + k * self.channels)

        b.loop(0, self.channels, lanes, some_channels)

    def multiply(self, element: Num) -> None:
        b, tile, rows, columns = self.b, self.tile, self.rows, self.columns
        matrix, width = self.channels * tile.columns, columns.stop - columns.start
        right_at = columns.start * (_MATRICES * self.channels) + element * matrix
        # After the last matrix, the next task of this thread starts again or goes on.
        last = _ELEMENTS - 1
        onwards = self.width * _MATRICES * self.channels if self.row_blocks == 1 else 0
        following = element.equals(last).where(b.index(onwards - last * matrix), matrix)

        def one_strip(turn: Num, first: Num, count: Num) -> None:
            row = first - rows.start
            for k in range(tile.rows):
                at = (row + (count - 1).min(k)) * self.pitches[0] + element * self.channels
                b.store(at, self.starts, k)
            right = self.emitter.memory(self.op.operands[1])
            memories = self.patches, right, self.sums, self.starts, self.offsets
            summed = 1, self.channels, 1, right_at, tile.columns, _MATRICES * matrix
            results = width, row * self.pitches[1] + element * self.width, self.pitches[1], 0
            ahead = lookahead(tile, following, self.channels, turn)
            multiply_strip(b, tile, count, Strip(*memories, *summed, *results, ahead))

        self.strips.for_each(*self.own_strips, one_strip)

    def finish(self, tile: Num) -> None:
        b, emitter, lanes = self.b, self.emitter, self.tile.lanes
        start = (tile - self.rows.start) * self.pitches[1]

        def some_columns(column: Num) -> None:
            at = (start + column + k * self.width for k in range(_ELEMENTS))
            sums = [b.load(self.sums, x, lanes) for x in at]
            for k, x in enumerate(_along_both_axes(_output_transform, sums)):
                b.store(x, self.results, column + k * self.width)

        b.loop(0, self.columns.stop - self.columns.start, lanes, some_columns)
        (top, first), (height, width) = self.corner(tile), self.spatial

        def one_result(row: Num, column: Num) -> None:
            emitter.symbols.update({height.name: row, width.name: column})
            at = ((row - top) * 2 + column - first) * self.width
            # An input that is not finite reaches every column.
            b.branch(_is_special(b.load(self.results, at)), lambda: self.repair(at))
            run_epilogue(emitter, self.op, self.tile, self.columns, self.results, at)

        def one_row(row: Num) -> None:
            b.loop(
                first, (first + 2).min(emitter.size(width.extent)), 1, lambda x: one_result(row, x)
            )

        b.loop(top, (top + 2).min(emitter.size(height.extent)), 1, one_row)

    def repair(self, at: Num) -> None:
        """Replace the results from `at` on by the sums of their terms that are not finite."""
        b, emitter, tile = self.b, self.emitter, self.tile
        left, right = map(emitter.memory, self.op.operands)
        matrix = self.channels * tile.columns

        def add_term(term: Num, x: Num, count: Num) -> list[Num]:
            tap, channel = term.quotient(self.channels), term.remainder(self.channels)

            def one_column(column: Num) -> None:
                panel = column.quotient(tile.columns) * (_MATRICES * matrix) + _ELEMENTS * matrix
                signs = b.load(
                    right, panel + channel * tile.columns + column.remainder(tile.columns)
                )
                sign = ((signs.convert(I32) >> tap.convert(I32) * 2) & 3) - 1
                place = at + column - self.columns.start
                before = (count > 0).where(b.load(self.results, place), 0)
                b.store(before + x * sign.convert(tile.element), self.results, place)

            b.loop(*self.columns, 1, one_column)
            # Nothing can change a NaN, and an image may be full of them.
            return [x.is_nan().where(b.index(-1), count + 1)]

        def one_term(term: Num, count: Num) -> list[Num]:
            def read() -> list[Num]:
                x = b.load(left, emitter.size(self.op.attrs["left_at"]))
                return b.branch(_is_special(x), lambda: add_term(term, x, count), lambda: [count])

            self.summed.move_to(term)
            is_due = count >= 0
            for position, length in self.op.attrs["bounds"]:
                index = emitter.size(position)
                is_due = is_due & (index >= 0) & (index < emitter.size(length))
            return b.branch(is_due, read, lambda: [count])

        b.loop(0, emitter.size(self.summed.extent), 1, one_term, [b.index(0)])
