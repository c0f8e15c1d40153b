"""Schedules a product with so few rows that reading the right matrix is most of its work.

Each task reads one contiguous part of that matrix. If it lies by columns, a task has whole sums.
If it lies by rows, a task has a slice of each sum, and a second loop adds the slices up. How the
sums are sliced depends on the sizes alone.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from graphkiln.ir.core import Op, Value
from graphkiln.ir.loops.builder import Index
from graphkiln.ir.loops.num import Num
from graphkiln.ir.sizes import Size, ceildiv, coefficient, maximum, minimum, round_up, symbol
from graphkiln.ir.types import INDEX, BufferType, register_type
from graphkiln.lowering.kernels.spaces import Loop
from graphkiln.lowering.loops import streams
from graphkiln.lowering.loops.blocking import choose_tile
from graphkiln.lowering.loops.contraction import Counter, Matrices, block_span, run_epilogue
from graphkiln.lowering.loops.nests import NestEmitter, Span
from graphkiln.lowering.loops.scratch import Scratch
from graphkiln.lowering.loops.tasks import run_tasks

# The bytes of the right matrix that make a task worth handing to another thread.
_TASK_BYTES = 96 * 1024
_TASKS_PER_THREAD = 4
_MOST_SLICES = 8
# For each row. Clearing and adding up the sums of a slice then costs little beside making them.
_SHALLOWEST_SLICE = 32
# The finished sums of a task, which are on its stack.
_SUMS_BYTES = 8192
# By columns and by rows: so many are faster than a tile even if the matrix is in the cache.
_ROWS_IN_L2 = 8, 3
# With shorter lines, too little time goes into multiplying.
_SHORTEST_LINE_BYTES = 256
# So many columns are taken at a time, which bounds the room for the slices of their sums.
_BAND = 16_384


class ThinProduct(Matrices):
    def __init__(self, emitter: NestEmitter, op: Op) -> None:
        super().__init__(emitter, op)
        self.rows, self.run = self.left_rows.extent, self.summed.loops[-1]
        self.tile = choose_tile(self.dtype, 1, self.column.extent, self.b.target)
        self.right_bytes = self.run.extent * self.column.extent * op.operands[1].dtype.itemsize
        # In bytes of the matrix. Two rows are multiplied in the time that reading it takes.
        self.work = self.batch_size * self.right_bytes * ceildiv(self.rows, 2)
        self.unit = streams.VECTORS_PER_PASS * self.tile.lanes
        self.has_rows = coefficient(self.right_at, self.column.name) == 1
        self.band_start, self.band_width = self.b.index(0), self.column.extent

    def most_rows(self) -> Size:
        """Up to how many rows this schedule beats the register tile's."""
        if len(self.summed.loops) != 1 or "panels" in self.op.attrs or self.dtype.kind != "f":
            return 0
        has_columns = coefficient(self.right_at, self.run.name) == 1
        line = self.column.extent if self.has_rows else self.run.extent * has_columns
        if isinstance(line, int) and line * self.dtype.itemsize < _SHORTEST_LINE_BYTES:
            return 0
        more = self.right_bytes // (self.b.target.l2_bytes // 2)
        always = _ROWS_IN_L2[self.has_rows]
        return minimum(always + more, streams.MOST_ROWS)

    def emit(self, scratch: Scratch) -> None:
        if self.has_rows:
            self.by_rows(scratch)
        else:
            self.by_columns()

    def block_width(self, work: Size, most: Size, others: Size) -> Size:
        """How many columns a task takes, if there are `others` tasks with the same ones."""
        name, threads, columns = self.emitter.name, self.b.target.threads, self.band_width
        worth = name(
            minimum(work // _TASK_BYTES, threads * _TASKS_PER_THREAD if threads > 1 else 1)
        )
        tasks = name(maximum(worth // threads * threads, minimum(worth, threads)))
        parts = maximum(ceildiv(tasks, name(maximum(others, 1))), ceildiv(columns, name(most)))
        return name(
            round_up(name(maximum(ceildiv(columns, name(maximum(parts, 1))), 1)), self.unit)
        )

    def most_columns(self, sums_bytes: int) -> Size:
        rows = self.emitter.name(maximum(self.rows, 1))
        return maximum(sums_bytes // self.dtype.itemsize // self.unit // rows, 1) * self.unit

    def for_blocks(self, width: Size, slices: Size, body: Callable[[Span], object]) -> None:
        """The tasks find their place in the batch as `#item`, and in the sum as `#slice`."""
        emitter, columns = self.emitter, self.band_width
        blocks = Loop("#columns", emitter.name(ceildiv(columns, width)))
        tasks = Counter(emitter, [Loop("#item", self.batch_size), blocks, Loop("#slice", slices)])

        def task(number: Num) -> None:
            tasks.move_to(number)
            Counter(emitter, self.batch).move_to(emitter.symbols["#item"])
            body(
                Span(
                    *(self.band_start + x for x in block_span(emitter, "#columns", width, columns))
                )
            )

        run_tasks(self.b, tasks.extent, emitter.symbols, task)

    def block(self, ks: Span, columns: Span, sums: Value, at: Index, pitch: Index) -> streams.Block:
        b, emitter, size = self.b, self.emitter, self.emitter.size
        starts, line = (
            b.stack_memory(INDEX, streams.MOST_ROWS),
            self.run if self.has_rows else self.column,
        )
        self.summed.reset()
        emitter.symbols.update({self.run.name: ks.start, self.column.name: columns.start})

        def note_start(row: Num) -> None:
            self.left_rows.move_to(row)
            b.store(size(self.left_at), starts, row)

        b.loop(0, size(self.rows), 1, note_start)
        self.left_rows.reset()
        left = size(self.rows), size(coefficient(self.left_at, self.run.name))
        right = size(self.right_at), size(coefficient(self.right_at, line.name))
        extents = ks.stop - ks.start, columns.stop - columns.start
        x, matrix = map(emitter.memory, self.op.operands)
        return streams.Block(x, matrix, sums, starts, *left, *right, *extents, at, pitch)

    def finish(self, row: Num, columns: Span, sums: Value, at: Num) -> None:
        self.result_rows.move_to(row)
        run_epilogue(self.emitter, self.op, self.tile, columns, sums, at)

    def by_columns(self) -> None:
        b, size = self.b, self.emitter.size
        width = self.block_width(self.work, self.most_columns(_SUMS_BYTES), self.batch_size)
        room = self.rows * width
        room = room if isinstance(room, int) else _SUMS_BYTES // self.dtype.itemsize

        def task(columns: Span) -> None:
            sums, pitch = b.stack_memory(register_type(self.dtype), room), size(width)
            ks = Span(b.index(0), size(self.run.extent))
            streams.dot_columns(b, self.block(ks, columns, sums, 0, pitch))
            b.loop(0, size(self.rows), 1, lambda row: self.finish(row, columns, sums, row * pitch))

        self.for_blocks(width, 1, task)

    def by_rows(self, scratch: Scratch) -> None:
        emitter, columns = self.emitter, self.column.extent

        def one_band(start: Num) -> None:
            emitter.symbols["#band"] = self.band_start = start
            self.band_width = emitter.name(minimum(_BAND, columns - symbol("#band")))
            self.in_slices(scratch)

        if isinstance(columns, int) and columns <= _BAND:
            self.in_slices(scratch)
        else:
            self.b.loop(0, emitter.size(columns), _BAND, one_band)

    def in_slices(self, scratch: Scratch) -> None:
        b, size, name, depth = self.b, self.emitter.size, self.emitter.name, self.run.extent
        most = ceildiv(_MOST_SLICES, maximum(self.batch_size, 1))
        deep_enough = depth // _SHALLOWEST_SLICE // maximum(self.rows, 1)
        worth = name(minimum(minimum(self.right_bytes // _TASK_BYTES, deep_enough), most))
        # An even number of slices suits more numbers of threads.
        slices = name(maximum(worth // 2 * 2, 1))
        length = size(round_up(ceildiv(depth, slices), streams.STREAMS))
        # One pass more keeps the rows from falling into the same sets of the cache.
        pitch = round_up(minimum(self.column.extent, _BAND), self.unit) + self.unit
        lines = (slices if isinstance(slices, int) else most) * minimum(
            self.rows, streams.MOST_ROWS
        )
        room = BufferType(self.batch_size * lines * pitch, self.dtype)
        (parts,) = scratch.take([room])

        def first() -> Num:
            """Where this task's slice would have its sum for column zero."""
            number = symbol("#item") * slices + symbol("#slice")
            return size(number * self.rows * pitch) - self.band_start

        def multiply(columns: Span) -> None:
            start = self.emitter.symbols["#slice"] * length
            ks = Span(start.min(size(depth)), (start + length).min(size(depth)))
            at = first() + columns.start
            streams.add_up_rows(b, self.block(ks, columns, parts, at, size(pitch)))

        def add_slices(at: Num) -> None:
            def part(number: Num) -> Num:
                return b.load(parts, at + number * size(self.rows * pitch), self.tile.lanes)

            (total,) = b.loop(1, size(slices), 1, lambda k, x: [x + part(k)], [part(b.index(0))])
            b.store(total, parts, at)

        def finish(columns: Span, row: Num) -> None:
            at = first() + row * size(pitch)
            b.loop(*columns, self.tile.lanes, lambda column: add_slices(at + column))
            self.finish(row, columns, parts, at + columns.start)

        widest = self.most_columns(b.target.l2_bytes // 4)
        self.for_blocks(
            self.block_width(self.work, widest, self.batch_size * slices), slices, multiply
        )
        # The slices come from other cores' caches, and the epilogue may be long.
        work = 4 * self.batch_size * slices * self.rows * pitch * self.dtype.itemsize
        width = self.block_width(work, pitch, self.batch_size)
        self.for_blocks(width, 1, lambda xs: b.loop(0, size(self.rows), 1, partial(finish, xs)))
