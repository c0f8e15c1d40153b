"""Schedules a matrix product.

A task owns a block of the result. It packs a block of the right matrix, which then stays in the L2
cache, and runs strips of the left matrix past it, each of which stays in L1. Sums collect in
scratch, and the epilogue takes each strip from there as soon as it is finished. Tasks share
nothing, and the order of each sum depends on the summed size alone.
"""

from __future__ import annotations

from graphkiln.ir import kernel
from graphkiln.ir.core import Block, Op, Value
from graphkiln.ir.loops.num import Num
from graphkiln.ir.sizes import Size, ceildiv, coefficient, maximum, product, symbol
from graphkiln.ir.types import BufferType
from graphkiln.lowering.loops.blocking import PACKED_STRIPS, choose_blocks, choose_tile
from graphkiln.lowering.loops.nests import NestEmitter, Span
from graphkiln.lowering.loops.schedule import Vectors, native_lanes
from graphkiln.lowering.loops.scratch import Scratch
from graphkiln.lowering.loops.tasks import run_tasks
from graphkiln.lowering.loops.tiles import Panels, multiply_strip, pack


def emit_product(emitter: NestEmitter, scratch: Scratch, op: Op) -> None:
    _Product(emitter, op).emit(scratch)


class _Product:
    def __init__(self, emitter: NestEmitter, op: Op) -> None:
        self.emitter, self.b, self.op = emitter, emitter.b, op
        indices, extents = op.attrs["indices"], op.attrs["extents"]
        *self.batch, self.row, self.column, self.summed = indices
        self.extents: dict[str, Size] = dict(zip(indices, extents, strict=True))
        self.dtype = op.operands[0].dtype
        self.packs_left = coefficient(op.attrs["left_at"], self.summed) != 1
        self.tile = tile = choose_tile(self.dtype, extents[-3], extents[-2], self.b.target)
        self.blocks = choose_blocks(
            extents, tile, self.b.target, emitter.name, packs_left=self.packs_left
        )
        self.left_panels = Panels(tile.element, tile.rows, tile.lanes)
        self.one_pass = isinstance(extents[-1], int) and extents[-1] <= self.blocks.depth

    def extent(self, index: str) -> Num:
        return self.emitter.size(self.extents[index])

    def emit(self, scratch: Scratch) -> None:
        emitter, blocks = self.emitter, self.blocks
        steps = {**dict.fromkeys(self.batch, 1), self.column: blocks.columns, self.row: blocks.rows}
        counts = {
            index: emitter.name(ceildiv(self.extents[index], step)) for index, step in steps.items()
        }
        tasks = product(counts.values())
        sizes = (
            blocks.depth * self.left_panels.pitch * PACKED_STRIPS if self.packs_left else 0,
            blocks.depth * blocks.most_columns,
            (self.tile.rows if self.one_pass else blocks.most_rows) * blocks.most_columns,
        )

        def task(number: Num) -> None:
            spans, number = {}, number.as_unsigned()
            for index, step in reversed(steps.items()):
                count, length = emitter.size(counts[index]), emitter.size(step)
                start = emitter.symbols[index] = length * number.remainder(count)
                spans[index] = Span(start, (length + start).min(self.extent(index)))
                number = number.quotient(count)
            types = [BufferType(size, self.dtype) for size in sizes]
            parallel = tasks != 1 and self.b.target.threads > 1
            self.left, self.right, self.sums = scratch.take(types, parallel=parallel)
            # Even an empty sum needs a pass, which gives the zeros.
            stop = emitter.size(maximum(self.extents[self.summed], 1))
            rows, columns = spans[self.row], spans[self.column]
            self.b.loop(0, stop, blocks.depth, lambda k: self.one_block(rows, columns, k))

        run_tasks(self.b, tasks, emitter.symbols, task)

    def one_block(self, rows: Span, columns: Span, k: Num) -> None:
        b, emitter, tile = self.b, self.emitter, self.tile
        (left, right), attrs = map(emitter.memory, self.op.operands), self.op.attrs
        depth = (self.extent(self.summed) - k).min(self.blocks.depth)
        emitter.symbols[self.summed] = k

        def pack_span(
            source: Value, at: Size, index: str, span: Span, to: Value, panels: Panels
        ) -> None:
            strides = coefficient(at, self.summed), coefficient(at, index)
            emitter.symbols[index] = span.start
            places = map(emitter.size, (at, *strides))
            b.call(pack(b, panels, *strides), source, to, *places, depth, span.stop - span.start)

        def strip(row: Num, source: Value, at: Num, stride: Num, step: int) -> None:
            part, width = (
                Span(row, (row + tile.rows).min(rows.stop)),
                emitter.size(self.blocks.columns),
            )
            sums_at = b.index(0) if self.one_pass else (row - rows.start) * width
            sizes = (
                at,
                stride,
                part.stop - row,
                depth,
                columns.stop - columns.start,
                sums_at,
                width,
                k,
            )
            b.call(multiply_strip(b, tile, step), source, self.right, self.sums, *sizes)
            if self.one_pass:
                self.epilogue(part, columns, sums_at)
            else:
                is_last = k + self.blocks.depth >= self.extent(self.summed)
                b.branch(is_last, lambda: self.epilogue(part, columns, sums_at))

        def strip_in_place(row: Num) -> None:
            emitter.symbols[self.row] = row
            stride = emitter.size(coefficient(attrs["left_at"], self.row))
            strip(row, left, emitter.size(attrs["left_at"]), stride, 1)

        def packed_strips(first: Num) -> None:
            group, pitch = (
                Span(first, (first + tile.rows * PACKED_STRIPS).min(rows.stop)),
                self.left_panels.pitch,
            )
            pack_span(left, attrs["left_at"], self.row, group, self.left, self.left_panels)

            def one(row: Num, at: Num) -> list[Num]:
                strip(row, self.left, at, b.index(1), pitch)
                return [at + depth * pitch]

            b.loop(*group, tile.rows, one, [b.index(0)])

        panels = Panels(tile.element, tile.columns, tile.lanes)
        pack_span(right, attrs["right_at"], self.column, columns, self.right, panels)
        if self.packs_left:
            b.loop(*rows, tile.rows * PACKED_STRIPS, packed_strips)
        else:
            b.loop(*rows, tile.rows, strip_in_place)

    def epilogue(self, rows: Span, columns: Span, sums_at: Num) -> None:
        """Run the op's body as a map over finished sums."""
        emitter, body, width = self.emitter, self.op.regions[0], self.blocks.columns
        sums, origin = Value(BufferType(0, self.dtype)), f"{self.row}_sums"
        emitter.memories[sums] = self.sums
        emitter.symbols[origin] = sums_at - rows.start * emitter.size(width) - columns.start
        at = symbol(origin) + symbol(self.row) * width + symbol(self.column)
        load = Op(kernel.load, [sums], (), {"at": at})
        load.results = tuple(body.arguments)
        across = self.loop(self.column, columns, [load, *body.ops])
        lanes = min(native_lanes([across], self.b.target), self.tile.lanes)
        # The sums beyond this block's columns are another task's, so no vector may reach back.
        emitter.vectors[across] = Vectors(lanes, 2 - self.tile.vectors % 2, may_overlap=False)
        emitter.run([self.loop(self.row, rows, [across, Op(kernel.yield_)])])

    def loop(self, index: str, span: Span, ops: list[Op]) -> Op:
        block = Block()
        block.ops = ops
        attrs = {"index": index, "extent": self.extents[index], "ordered": False}
        loop = Op(kernel.for_, (), (), attrs, [block])
        self.emitter.spans[loop] = span
        return loop
