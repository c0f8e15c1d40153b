"""Schedules a matrix product.

A task owns a block of the result. It packs a block of the right matrix, which then stays in the L2
cache, and runs strips of the left matrix past it, each of which stays in L1. Sums collect in
scratch, and the epilogue takes each strip from there as soon as it is finished. Tasks share
nothing, and the order of each sum depends on the summed size alone.
"""

from __future__ import annotations

from typing import NamedTuple

from graphkiln.ir import kernel
from graphkiln.ir.core import Block, Op, Value
from graphkiln.ir.loops.num import Num
from graphkiln.ir.sizes import (
    Size,
    ceildiv,
    coefficient,
    floordiv,
    maximum,
    minimum,
    product,
    round_up,
    symbol,
)
from graphkiln.ir.target import Target
from graphkiln.ir.types import BufferType, DType, register_type
from graphkiln.lowering.loops.nests import NestEmitter, Span
from graphkiln.lowering.loops.schedule import Vectors, native_lanes
from graphkiln.lowering.loops.scratch import Scratch
from graphkiln.lowering.loops.tasks import run_tasks
from graphkiln.lowering.loops.tiles import Tile, multiply_strip, pack_panels

# Vector multiplications that make a task worth handing to another thread.
_TASK_WORK = 16_000
_TASKS_PER_THREAD = 4
# Bounds the scratch for sums. The right matrix is packed again for each block of so many rows.
_MOST_ROWS = 768
# Strips of a transposed left matrix that are packed at once, to use whole cache lines of it.
_PACKED_STRIPS = 8


class Blocks(NamedTuple):
    rows: Size
    columns: Size
    depth: int


def choose_tile(dtype: DType, rows: Size, columns: Size, target: Target) -> Tile:
    lanes = target.vector_bytes // dtype.itemsize
    vectors = target.vector_registers // 8
    if isinstance(columns, int):
        vectors = _even_parts(ceildiv(columns, lanes), vectors)  # type: ignore[assignment]
    # The other registers hold one row of the panel, and an element of the left matrix.
    height = min((target.vector_registers - vectors - 2) // vectors, 6 if vectors > 1 else 8)
    return Tile(
        register_type(dtype), min(height, rows) if isinstance(rows, int) else height, vectors, lanes
    )


def _even_parts(size: Size, longest: Size) -> Size:
    """The length of the fewest equal parts that cover `size` and are at most `longest`."""
    return maximum(ceildiv(size, maximum(ceildiv(size, longest), 1)), 1)


def choose_blocks(extents: tuple[Size, ...], tile: Tile, target: Target) -> Blocks:
    *batch, rows, columns, summed = extents
    itemsize = tile.element.bits // 8
    deepest = target.l1_bytes // 2 // (tile.columns * itemsize) * 3 // 2
    depth = (
        round_up(_even_parts(summed, deepest), tile.lanes) if isinstance(summed, int) else deepest
    )
    assert isinstance(depth, int)
    widest = max(
        1,
        min(target.l2_bytes // 2 // depth, target.l1_bytes // 2 // tile.rows)
        // itemsize
        // tile.columns,
    )
    panels, strips = ceildiv(columns, tile.columns), ceildiv(rows, tile.rows)
    worth = floordiv(product(extents), tile.lanes * _TASK_WORK)
    wanted = ceildiv(minimum(worth, target.threads * _TASKS_PER_THREAD), maximum(product(batch), 1))
    if target.threads == 1:
        wanted = 1

    # Narrower blocks cost nothing to pack, so columns are shared out first, down to a few panels.
    column_parts = maximum(ceildiv(panels, widest), minimum(wanted, floordiv(panels, 4)))
    if wanted != 1:
        column_parts = minimum(
            round_up(column_parts, target.threads), maximum(floordiv(panels, 2), column_parts)
        )
    block_panels = maximum(ceildiv(panels, maximum(column_parts, 1)), 1)
    column_parts = maximum(ceildiv(panels, block_panels), 1)
    row_parts = minimum(
        ceildiv(wanted, column_parts),
        maximum(floordiv(strips, 16), ceildiv(minimum(wanted, target.threads), column_parts)),
    )
    row_parts = maximum(maximum(row_parts, ceildiv(rows, _MOST_ROWS)), 1)
    return Blocks(
        maximum(ceildiv(strips, row_parts), 1) * tile.rows, block_panels * tile.columns, depth
    )


def emit_product(emitter: NestEmitter, scratch: Scratch, op: Op) -> None:
    _Product(emitter, op).emit(scratch)


class _Product:
    def __init__(self, emitter: NestEmitter, op: Op) -> None:
        self.emitter, self.b, self.op = emitter, emitter.b, op
        *self.batch, self.row, self.column, self.summed = op.attrs["indices"]
        self.extents: dict[str, Size] = dict(
            zip(op.attrs["indices"], op.attrs["extents"], strict=True)
        )
        self.dtype = op.operands[0].dtype
        self.tile = choose_tile(
            self.dtype, self.extents[self.row], self.extents[self.column], self.b.target
        )
        self.blocks = choose_blocks(op.attrs["extents"], self.tile, self.b.target)
        self.packs_left = coefficient(op.attrs["left_at"], self.summed) != 1
        summed = self.extents[self.summed]
        self.one_pass = isinstance(summed, int) and summed <= self.blocks.depth

    def extent(self, index: str) -> Num:
        return self.emitter.size(self.extents[index])

    def emit(self, scratch: Scratch) -> None:
        emitter, blocks = self.emitter, self.blocks
        steps = {**dict.fromkeys(self.batch, 1), self.column: blocks.columns, self.row: blocks.rows}
        counts = {index: ceildiv(self.extents[index], step) for index, step in steps.items()}
        tasks = product(counts.values())
        sizes = (
            blocks.depth * blocks.columns,
            (self.tile.rows if self.one_pass else blocks.rows) * blocks.columns,
            blocks.depth * self.packed_rows if self.packs_left else 0,
        )

        def task(number: Num) -> None:
            spans = {}
            for index, step in reversed(steps.items()):
                count = emitter.size(counts[index])
                start = emitter.symbols[index] = number.as_unsigned().remainder(count).as_unsigned(
                    False
                ) * emitter.size(step)
                spans[index] = Span(start, (start + emitter.size(step)).min(self.extent(index)))
                number = number.as_unsigned().quotient(count)
            types = [BufferType(size, self.dtype) for size in sizes]
            parallel = tasks != 1 and self.b.target.threads > 1
            self.panels, self.sums, self.left_panel = scratch.take(types, parallel=parallel)
            # Even an empty sum needs a pass, which gives the zeros.
            passes = emitter.size(maximum(self.extents[self.summed], 1))
            self.b.loop(
                0,
                passes,
                emitter.size(blocks.depth),
                lambda k: self.one_block(spans[self.row], spans[self.column], k),
            )

        run_tasks(self.b, tasks, emitter.symbols, task)

    @property
    def packed_rows(self) -> int:
        return int(round_up(self.tile.rows * _PACKED_STRIPS, self.tile.lanes))  # type: ignore[arg-type]

    def pack(
        self, side: int, panels: Value, width: int, index: str, span: Span, k: Num, depth: Num
    ) -> None:
        emitter, offset = self.emitter, self.op.attrs[("left_at", "right_at")[side]]
        strides = coefficient(offset, self.summed), coefficient(offset, index)
        emitter.symbols.update({index: span.start, self.summed: k})
        function = pack_panels(self.b, self.tile.element, width, self.tile.lanes, strides)
        places = map(emitter.size, (offset, *strides))
        self.b.call(
            function,
            emitter.memory(self.op.operands[side]),
            panels,
            *places,
            depth,
            span.stop - span.start,
        )

    def one_block(self, rows: Span, columns: Span, k: Num) -> None:
        b, emitter, tile = self.b, self.emitter, self.tile
        block_depth, width = emitter.size(self.blocks.depth), emitter.size(self.blocks.columns)
        depth = (self.extent(self.summed) - k).min(block_depth)
        self.pack(1, self.panels, tile.columns, self.column, columns, k, depth)

        def strip(row: Num, group: Span) -> None:
            if self.packs_left:
                left, at, stride, step = (
                    self.left_panel,
                    row - group.start,
                    b.index(1),
                    self.packed_rows,
                )
            else:
                offset = self.op.attrs["left_at"]
                emitter.symbols.update({self.row: row, self.summed: k})
                left, at, step = emitter.memory(self.op.operands[0]), emitter.size(offset), 1
                stride = emitter.size(coefficient(offset, self.row))
            part = Span(row, (row + tile.rows).min(group.stop))
            sums_at = b.index(0) if self.one_pass else (row - rows.start) * width
            shape = (part.stop - row, depth, columns.stop - columns.start)
            fresh = k.equals(0).where(b.index(1), 0)
            b.call(
                multiply_strip(b, tile, step),
                left,
                self.panels,
                self.sums,
                at,
                stride,
                *shape,
                sums_at,
                width,
                fresh,
            )
            if self.one_pass:
                self.epilogue(part, columns, sums_at)
            else:
                b.branch(
                    k + block_depth >= self.extent(self.summed),
                    lambda: self.epilogue(part, columns, sums_at),
                )

        def strips(group: Span) -> None:
            if self.packs_left:
                self.pack(0, self.left_panel, self.packed_rows, self.row, group, k, depth)
            b.loop(*group, tile.rows, lambda row: strip(row, group))

        if self.packs_left:
            height = tile.rows * _PACKED_STRIPS
            b.loop(*rows, height, lambda row: strips(Span(row, (row + height).min(rows.stop))))
        else:
            strips(rows)

    def epilogue(self, rows: Span, columns: Span, sums_at: Num) -> None:
        """Run the op's body as a map over finished sums."""
        emitter, body = self.emitter, self.op.regions[0]
        emitter.symbols["#sums"] = (
            sums_at - rows.start * emitter.size(self.blocks.columns) - columns.start
        )
        at = symbol("#sums") + symbol(self.row) * self.blocks.columns + symbol(self.column)
        sums = Value(BufferType(0, self.dtype))
        emitter.memories[sums] = self.sums
        load = Op(kernel.load, [sums], (), {"at": at})
        load.results = tuple(body.arguments)
        ops = [load, *body.ops]
        loops = []
        for index, span in ((self.column, columns), (self.row, rows)):
            block = Block()
            block.ops = ops
            loop = Op(
                kernel.for_,
                attrs={"index": index, "extent": self.extents[index], "ordered": False},
                regions=[block],
            )
            emitter.spans[loop], ops = span, [loop]
            loops.append(loop)
        emitter.vectors[loops[0]] = Vectors(
            min(native_lanes(ops, self.b.target), self.tile.columns), 1
        )
        emitter.run(ops)
