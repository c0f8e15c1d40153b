"""Schedules a contraction as a matrix product, whose left rows may be a convolution's windows.

A task owns a block of the result. A block of the right matrix stays in the L2 cache as panels,
and strips of the left matrix run past it, each of which stays in L1. Sums collect in scratch, and
the epilogue takes each strip from there as soon as it is finished. Tasks share nothing, and the
order of each sum depends on the summed sizes alone.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from graphkiln.ir.core import Op, Value, require
from graphkiln.ir.floats import is_half, working_dtype
from graphkiln.ir.loops.builder import Index
from graphkiln.ir.loops.halves import widens_quickly
from graphkiln.ir.loops.num import Num
from graphkiln.ir.sizes import ceildiv, coefficient, is_nonnegative, maximum, symbol, total
from graphkiln.ir.types import I64, INDEX, INT64, BufferType, register_type
from graphkiln.lowering.kernels.spaces import Loop
from graphkiln.lowering.loops.blocking import (
    PACKED_STRIPS,
    Packing,
    choose_blocks,
    choose_depth,
    choose_tile,
    is_worth_packing_left,
    suits_reading_in_place,
)
from graphkiln.lowering.loops.contraction import (
    Counter,
    Matrices,
    block_span,
    loops_of,
    merged,
    run_epilogue,
)
from graphkiln.lowering.loops.nests import NestEmitter
from graphkiln.lowering.loops.panels import Panels, pack, with_left_widened
from graphkiln.lowering.loops.scratch import Scratch
from graphkiln.lowering.loops.streams import MOST_ROWS
from graphkiln.lowering.loops.tasks import run_tasks
from graphkiln.lowering.loops.thin import ThinProduct
from graphkiln.lowering.loops.tiles import Strip, fetching, lookahead, multiply_strip


def emit_product(emitter: NestEmitter, scratch: Scratch, op: Op) -> None:
    dtypes = {working_dtype(x.dtype) for x in (*op.operands, *op.regions[0].arguments)}
    require(len(dtypes) == 1 and "bounds" not in op.attrs, "no schedule suits this contraction")
    thin = ThinProduct(emitter, op)
    most, rows = thin.most_rows(), thin.left_rows.extent
    if most == 0 or any(is_nonnegative(rows - 1 - limit) for limit in (most, MOST_ROWS)):
        _Product(emitter, op).emit(scratch)
    elif is_nonnegative(most - rows):
        thin.emit(scratch)
    else:
        is_thin = emitter.size(rows) <= emitter.size(most)
        emitter.b.branch(
            is_thin, lambda: thin.emit(scratch), lambda: _Product(emitter, op).emit(scratch)
        )


class _Pass(NamedTuple):
    """A block of the summed loops: `segments` from `first` on, and in each `run` from `k` on."""

    first: Num
    segments: Num
    k: Num
    run: Num
    is_last: Num


class _Right(NamedTuple):
    """Where the panels of a block are."""

    memory: Value
    at: Index
    step: Index
    panel_step: Index
    # How much further on those of the next block are, if they should be fetched meanwhile.
    next_block: Num | None = None


class _Product(Matrices):
    def __init__(self, emitter: NestEmitter, op: Op) -> None:
        super().__init__(emitter, op)
        target, summed = self.b.target, loops_of(op)[1]
        *segments, self.run = self.summed.loops
        self.segments = Counter(emitter, segments)

        self.tile = tile = choose_tile(
            self.dtype, self.left_rows.extent, self.column.extent, target
        )
        if "panels" in op.attrs:
            self.tile = fetching(tile, self.left_rows.extent)
        self.left_panels = Panels(tile.element, tile.rows, tile.lanes)
        self.packing = self.choose_packing(summed)
        self.depth = choose_depth(self.segments.extent, self.run.extent, tile, target, emitter.name)
        extents = (self.batch_size, self.left_rows.extent, self.column.extent, self.summed.extent)
        self.blocks = choose_blocks(
            extents, tile, self.depth.most, self.packing, target, emitter.name
        )

    def choose_packing(self, summed: list[Loop]) -> Packing:
        columns, tile = self.column.extent, self.tile
        extents = (self.left_rows.extent, columns, self.summed.extent)
        left_step, step = (coefficient(at, self.run.name) for at in (self.left_at, self.right_at))
        is_turned = len(self.left_rows.loops) == len(self.summed.loops) == 1 and left_step != 1
        has_rows = len(merged(summed, [self.right_at])) == 1
        has_rows = has_rows and coefficient(self.right_at, self.column.name) == 1
        in_place = has_rows and suits_reading_in_place(extents, step, tile, self.b.target)
        left, right = (register_type(x.dtype) for x in self.op.operands)
        in_place = in_place and (not right.is_half or widens_quickly(right, self.b.target))
        return Packing(
            left=is_turned and (left.is_half or is_worth_packing_left(columns, left_step, tile)),
            right=not in_place and "panels" not in self.op.attrs,
        )

    def emit(self, scratch: Scratch) -> None:
        emitter, blocks, depth = self.emitter, self.blocks, self.depth
        cuts = {
            "#columns": (blocks.columns, self.column.extent),
            "#rows": (blocks.rows, self.left_rows.extent),
        }
        counts = [Loop(name, emitter.name(ceildiv(n, step))) for name, (step, n) in cuts.items()]
        tasks = Counter(emitter, self.batch + counts)
        left_rows = self.tile.rows * is_half(self.op.operands[0].dtype)
        left_rows = self.left_panels.pitch * PACKED_STRIPS if self.packing.left else left_rows
        sizes = (
            depth.most * left_rows,
            depth.most * blocks.most_columns * self.packing.right,
            (self.tile.rows if depth.is_all else blocks.most_rows) * blocks.most_columns,
        )
        types = [BufferType(size, self.dtype) for size in sizes]
        types.append(BufferType(depth.most_segments, INT64))

        def task(number: Num) -> None:
            tasks.move_to(number)
            self.columns, self.rows = (block_span(emitter, name, *x) for name, x in cuts.items())
            parallel = tasks.extent != 1 and self.b.target.threads > 1
            self.left, self.right, self.sums, self.offsets = scratch.take(types, parallel=parallel)
            self.starts = self.b.stack_memory(INDEX, self.tile.rows)
            self.all_passes()

        run_tasks(self.b, tasks.extent, emitter.symbols, task)

    def all_passes(self) -> None:
        b, size = self.b, self.emitter.size
        segments, run, group = map(
            size, (self.segments.extent, self.run.extent, self.depth.segments)
        )

        def some_segments(first: Num) -> None:
            count = (segments - first).min(group)
            self.for_each_segment(first, count, self.note_offset)

            def part(k: Num) -> None:
                is_last = (first + group >= segments) & (k + self.depth.run >= run)
                self.one_pass(_Pass(first, count, k, (run - k).min(self.depth.run), is_last))

            b.loop(0, size(maximum(self.run.extent, 1)), self.depth.run, part)

        # Even an empty sum needs a pass, which gives the zeros.
        b.loop(0, size(maximum(self.segments.extent, 1)), group, some_segments)

    def for_each_segment(self, first: Num, count: Num, body: Callable[[Num], None]) -> None:
        def one(number: Num) -> None:
            self.summed.reset()
            self.segments.move_to(first + number)
            body(number)

        self.b.loop(0, 1 if self.segments.extent == 1 else count, 1, one)

    def note_offset(self, number: Num) -> None:
        terms = (symbol(name) * coefficient(self.left_at, name) for name in self.segments.names)
        self.b.store(self.emitter.size(total(terms)).convert(I64), self.offsets, number)

    def pack(
        self, operand: int, across: str, count: Num, run: Num, panels: Panels, *to: Value | Index
    ) -> None:
        """Pack from the current indices on. `to` is the memory, the offset and the panels' step."""
        at = (self.left_at, self.right_at)[operand]
        strides = coefficient(at, self.run.name), coefficient(at, across)
        source, places = self.emitter.memory(self.op.operands[operand]), (at, *strides)
        sizes = *map(self.emitter.size, places), run, count
        self.b.call(pack(self.b, source, panels, *strides), source, to[0], *sizes, *to[1:])

    def right_panels(self, part: _Pass) -> _Right:
        emitter, tile, columns = self.emitter, self.tile, self.columns
        depth, width = part.segments * part.run, columns.stop - columns.start
        emitter.symbols[self.column.name] = columns.start
        if self.packing.right:

            def pack_segment(number: Num) -> None:
                emitter.symbols[self.run.name] = part.k
                panels = Panels(tile.element, tile.columns, tile.lanes)
                to = self.right, number * part.run * tile.columns, depth * tile.columns
                self.pack(1, self.column.name, width, part.run, panels, *to)

            self.for_each_segment(part.first, part.segments, pack_segment)
            return _Right(self.right, 0, tile.columns, depth * tile.columns)
        self.summed.reset()
        memory = emitter.memory(self.op.operands[1])
        step = coefficient(self.right_at, self.run.name)
        done = (part.first * emitter.size(self.run.extent) + part.k) * emitter.size(step)
        at = emitter.size(self.right_at) + done
        if "panels" not in self.op.attrs:
            return _Right(memory, at, emitter.size(step), tile.columns)
        length = emitter.size(self.summed.extent)
        following = part.is_last.where(width * length - done, depth * tile.columns)
        return _Right(
            memory, at + columns.start * length, tile.columns, length * tile.columns, following
        )

    def one_pass(self, part: _Pass) -> None:
        b, emitter, tile, rows = self.b, self.emitter, self.tile, self.rows
        right = self.right_panels(part)
        self.summed.reset()
        emitter.symbols[self.run.name] = part.k

        def strip(first: Num, left: Value, step: Index, start: Callable[[Num], Num]) -> None:
            count, width = (rows.stop - first).min(tile.rows), emitter.size(self.blocks.columns)
            b.loop(0, tile.rows, 1, lambda k: b.store(start(k.min(count - 1)), self.starts, k))
            sums_at = b.index(0) if self.depth.is_all else (first - rows.start) * width
            ahead: Index = 0
            if right.next_block is not None:
                ahead = lookahead(
                    tile, right.next_block, part.segments * part.run, first - rows.start
                )
            memories = left, right.memory, self.sums, self.starts, self.offsets
            summed = part.segments, part.run, step, right.at, right.step, right.panel_step
            results = self.columns.stop - self.columns.start, sums_at, width, part.first + part.k
            whole = Strip(*memories, *summed, *results, ahead)
            multiply_strip(b, tile, count, with_left_widened(b, tile, whole, self.left))

            def finish(row: Num) -> None:
                self.result_rows.move_to(first + row)
                run_epilogue(emitter, self.op, tile, self.columns, self.sums, sums_at + row * width)

            b.loop(0, count if self.depth.is_all else part.is_last.where(count, 0), 1, finish)

        def strip_in_place(first: Num) -> None:
            def start(row: Num) -> Num:
                self.left_rows.move_to(first + row)
                return emitter.size(self.left_at)

            step = emitter.size(coefficient(self.left_at, self.run.name))
            strip(first, emitter.memory(self.op.operands[0]), step, start)

        def packed_strips(first: Num) -> None:
            stop, pitch = (first + tile.rows * PACKED_STRIPS).min(rows.stop), self.left_panels.pitch
            self.left_rows.move_to(first)
            across, to = self.left_rows.loops[0].name, (self.left, 0, part.run * pitch)
            self.pack(0, across, stop - first, part.run, self.left_panels, *to)

            def one(row: Num, at: Num) -> list[Num]:
                strip(row, self.left, pitch, lambda k: at + k)
                return [at + part.run * pitch]

            b.loop(first, stop, tile.rows, one, [b.index(0)])

        if self.packing.left:
            b.loop(*rows, tile.rows * PACKED_STRIPS, packed_strips)
        else:
            b.loop(*rows, tile.rows, strip_in_place)
