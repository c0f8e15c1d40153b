"""Schedules a contraction as a matrix product, whose left rows may be a convolution's windows.

A block of the right matrix stays in a cache as panels, and strips of the left matrix run past it.
Each task has a block of its own, or, if there are many rows, all pack one block and then share out
its strips. Sums collect in the result if it can hold them, and else in scratch, and the epilogue
takes each strip as soon as it is finished. The order of each sum depends on the sizes alone.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from graphkiln.ir.core import Op, Value, require
from graphkiln.ir.floats import is_half, working_dtype
from graphkiln.ir.loops.builder import Index
from graphkiln.ir.loops.halves import widens_quickly
from graphkiln.ir.loops.num import Num
from graphkiln.ir.sizes import (
    ceildiv,
    coefficient,
    is_nonnegative,
    maximum,
    product,
    symbol,
    total,
)
from graphkiln.ir.types import I64, INDEX, INT64, BufferType, register_type
from graphkiln.lowering.kernels.spaces import Loop
from graphkiln.lowering.loops.blocking import (
    PACKED_STRIPS,
    Packing,
    choose_blocks,
    choose_depth,
    choose_tall_blocks,
    choose_tile,
    for_work,
    is_tall,
    is_worth_packing_left,
    suits_reading_in_place,
)
from graphkiln.lowering.loops.contraction import (
    Counter,
    Matrices,
    even_span,
    loops_of,
    merged,
    run_epilogue,
)
from graphkiln.lowering.loops.nests import NestEmitter, Span
from graphkiln.lowering.loops.panels import Panels, pack, with_left_widened
from graphkiln.lowering.loops.scratch import Scratch
from graphkiln.lowering.loops.streams import MOST_ROWS
from graphkiln.lowering.loops.sums import home_of_sums, multiply_to_the_edge
from graphkiln.lowering.loops.symmetric import is_worth_mirroring, mirror
from graphkiln.lowering.loops.tasks import run_tasks
from graphkiln.lowering.loops.thin import ThinProduct
from graphkiln.lowering.loops.tiles import (
    Strip,
    Strips,
    fetching,
    lookahead,
    multiply_strip,
    note_starts,
)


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

        rows, name = self.left_rows.extent, emitter.name
        extents = (self.batch_size, rows, self.column.extent, self.summed.extent)
        tile = choose_tile(self.dtype, rows, self.column.extent, target)
        self.tile = tile = for_work(tile, product(extents), self.run.extent)
        self.home = home_of_sums(self, tile)
        self.is_symmetric = self.home is not None and is_worth_mirroring(self)
        if self.is_symmetric:
            self.tile = tile = tile._replace(short_rows=0)
        if "panels" in op.attrs:
            self.tile = fetching(tile, rows)
        self.strips = Strips(self.b, tile, rows, emitter.symbols)
        self.packing = packing = self.choose_packing(summed)
        tall = is_tall(extents, tile, packing, target)
        self.depth = depth = choose_depth(
            self.segments.extent, self.run.extent, tile, target, name, tall=tall
        )
        self.keeps_sums = not (self.home or depth.is_all)
        if tall:
            self.blocks = choose_tall_blocks(
                extents, tile, depth.most, target, name, keeps_sums=self.keeps_sums
            )
        else:
            self.blocks = choose_blocks(extents, tile, depth.most, packing, target, name)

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
        b, emitter, blocks, depth = self.b, self.emitter, self.blocks, self.depth
        parts = [Loop("#columns", blocks.column_parts), Loop("#rows", blocks.row_parts)]
        counter, self.scratch = Counter(emitter, self.batch + parts), scratch
        is_joint = blocks.joint_tasks > 1
        types = [
            BufferType(depth.most * blocks.most_columns * self.packing.right, self.dtype),
            BufferType(blocks.most_rows * blocks.most_columns * self.keeps_sums, self.dtype),
            BufferType(depth.most_segments, INT64),
        ]

        def one_block(number: Num) -> None:
            # The last columns of a triangle are the most work, and so come first.
            counter.move_to(
                emitter.size(counter.extent - 1) - number if self.is_symmetric else number
            )
            self.block_strips = even_span(emitter, "#rows", blocks.row_parts, self.strips.count)
            self.columns = self.own_columns()
            memories = scratch.take(types)
            self.right, self.kept_sums, self.offsets = memories
            self.all_passes()

        if is_joint:
            b.loop(0, emitter.size(counter.extent), 1, one_block)
        else:
            run_tasks(b, counter.extent, emitter.symbols, one_block)
        if self.home and self.is_symmetric:
            mirror(self, self.home, self.tile)

    def share_out(self, span: Span, most: int, body: Callable[[Num, Num], None]) -> None:
        """Run `body` on parts of `span` that are at `most` as many as the block's joint tasks."""
        tasks, length = min(most, self.blocks.joint_tasks), (span.stop - span.start).as_unsigned()

        def task(number: Num) -> None:
            body(*(span.start + (length * k).quotient(tasks) for k in (number, number + 1)))

        if tasks > 1:
            self.b.parallel(tasks, task)
        else:
            body(*span)

    def own_columns(self) -> Span:
        emitter, width, columns = self.emitter, self.tile.columns, self.column.extent
        if self.blocks.column_parts == 1:
            return Span(self.b.index(0), emitter.size(columns))
        panels = even_span(emitter, "#columns", self.blocks.column_parts, ceildiv(columns, width))
        return Span(panels.start * width, (panels.stop * width).min(emitter.size(columns)))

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

    def pack(self, operand: int, across: str, count: Num, run: Num, *to: Index) -> None:
        """Pack from the current indices on. `to` is the offset and the panels' step."""
        packed, width = (self.right, self.tile.columns) if operand else (self.left, self.tile.lanes)
        panels = Panels(self.tile.element, width, self.tile.lanes)
        at = (self.left_at, self.right_at)[operand]
        strides = coefficient(at, self.run.name), coefficient(at, across)
        source, places = self.emitter.memory(self.op.operands[operand]), (at, *strides)
        sizes = *map(self.emitter.size, places), run, count
        pack(self.b, panels, source, packed, *sizes, *to)

    def right_panels(self, part: _Pass) -> _Right:
        emitter, tile, columns = self.emitter, self.tile, self.columns
        depth, width = part.segments * part.run, columns.stop - columns.start
        if self.packing.right:

            def pack_panels(start: Num, stop: Num) -> None:
                first, last = start * tile.columns, (stop * tile.columns).min(width)

                def pack_segment(number: Num) -> None:
                    emitter.symbols[self.run.name] = part.k
                    emitter.symbols[self.column.name] = columns.start + first
                    to = first * depth + number * part.run * tile.columns, depth * tile.columns
                    self.pack(1, self.column.name, (last - first).max(0), part.run, *to)

                self.for_each_segment(part.first, part.segments, pack_segment)

            panels = (width + (tile.columns - 1)).as_unsigned().quotient(tile.columns)
            most = min(self.b.target.threads, self.blocks.most_columns // tile.columns)
            self.share_out(Span(self.b.index(0), panels), most, pack_panels)
            return _Right(self.right, 0, tile.columns, depth * tile.columns)
        self.summed.reset()
        emitter.symbols[self.column.name] = columns.start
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
        right, (start, stop) = self.right_panels(part), self.block_strips
        if self.is_symmetric:
            above = (
                (self.columns.stop + (self.tile.rows - 1)).as_unsigned().quotient(self.tile.rows)
            )
            stop = stop.min(above).max(start)
        self.share_out(
            Span(start, stop), self.blocks.joint_tasks, partial(self.some_strips, part, right)
        )

    def take_room_for_strips(self) -> None:
        tile, most_columns = self.tile, self.blocks.most_columns
        rows = tile.rows * is_half(self.op.operands[0].dtype)
        rows = (
            -(-tile.rows * PACKED_STRIPS // tile.lanes) * tile.lanes if self.packing.left else rows
        )
        columns = tile.columns if self.home else most_columns * self.depth.is_all
        types = [BufferType(n, self.dtype) for n in (rows * self.depth.most, tile.rows * columns)]
        self.left, self.sums = self.scratch.take(types)
        self.starts = self.b.stack_memory(INDEX, tile.rows)

    def some_strips(self, part: _Pass, right: _Right, start: Num, stop: Num) -> None:
        b, emitter, tile, strips = self.b, self.emitter, self.tile, self.strips
        self.take_room_for_strips()

        def in_place(turn: Num, first: Num, count: Num) -> None:
            def row_start(row: Num) -> Num:
                self.left_rows.move_to(first + row)
                return emitter.size(self.left_at)

            self.summed.reset()
            emitter.symbols[self.run.name] = part.k
            note_starts(b, tile, self.starts, count, row_start)
            step = emitter.size(coefficient(self.left_at, self.run.name))
            self.one_strip(
                part, emitter.memory(self.op.operands[0]), step, right, turn, first, count
            )

        def packed(number: Num) -> None:
            end = (number + PACKED_STRIPS).min(stop)
            top, bottom = strips.first_row(number), strips.first_row(end)
            self.summed.reset()
            emitter.symbols[self.run.name] = part.k
            self.left_rows.move_to(top)
            panel = part.run * tile.lanes
            self.pack(0, self.left_rows.loops[0].name, bottom - top, part.run, 0, panel)

            def one(turn: Num, first: Num, count: Num) -> None:
                def row_start(row: Num) -> Num:
                    row = (first - top + row).as_unsigned()
                    return row.quotient(tile.lanes) * panel + row.remainder(tile.lanes)

                note_starts(b, tile, self.starts, count, row_start)
                self.one_strip(
                    part, self.left, tile.lanes, right, turn + number - start, first, count
                )

            strips.for_each(number, end, one)

        if self.packing.left:
            b.loop(start, stop, PACKED_STRIPS, packed)
        else:
            strips.for_each(start, stop, in_place)

    def one_strip(
        self,
        part: _Pass,
        left: Value,
        step: Index,
        right: _Right,
        turn: Num,
        first: Num,
        count: Num,
    ) -> None:
        b, emitter, tile, columns = self.b, self.emitter, self.tile, self.columns
        if self.is_symmetric:
            below = (
                (first - columns.start)
                .max(0)
                .as_unsigned()
                .quotient(tile.columns)
                .as_unsigned(False)
            )
            columns = Span(columns.start + below * tile.columns, columns.stop)
            right = right._replace(at=below * right.panel_step + right.at)
        sums, sums_at, pitch = self.sums, b.index(0), b.index(self.blocks.most_columns)
        if self.home:
            sums, (sums_at, pitch) = self.home.memory, self.home.place(first, columns.start)
        elif self.keeps_sums:
            top = self.strips.first_row(self.block_strips.start)
            sums, sums_at = self.kept_sums, (first - top) * pitch
        memories = left, right.memory, sums, self.starts, self.offsets
        summed = part.segments, part.run, step, right.at, right.step, right.panel_step
        results = columns.stop - columns.start, sums_at, pitch, part.first + part.k
        strip = Strip(*memories, *summed, *results)
        if right.next_block is not None:
            strip = strip._replace(
                ahead=lookahead(tile, right.next_block, part.segments * part.run, turn)
            )
        strip = with_left_widened(b, tile, strip, self.left)
        if self.home and self.column.extent % tile.columns != 0:
            # A known width has chosen a tile that fits it.
            is_open = not isinstance(self.column.extent, int)
            multiply_to_the_edge(b, tile, count, strip, self.sums, may_halve=is_open)
        else:
            multiply_strip(b, tile, count, strip)

        def finish(row: Num) -> None:
            self.result_rows.move_to(first + row)
            run_epilogue(emitter, self.op, tile, columns, sums, sums_at + row * pitch)

        if not (self.home and (self.home.is_final or self.is_symmetric)):
            b.loop(0, count if self.depth.is_all else part.is_last.where(count, 0), 1, finish)
