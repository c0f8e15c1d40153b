"""Schedules `kernel.recur`.

The rows of a batch never meet, so a task takes some of them through all the steps. Only if there
are few rows and large weights do the threads share out the bands instead, and meet after each step.
"""

from __future__ import annotations

from graphkiln.ir import kernel
from graphkiln.ir.core import Op
from graphkiln.ir.loops.num import Num
from graphkiln.ir.sizes import Size, ceildiv, maximum, minimum, symbols_of
from graphkiln.ir.types import I64, INDEX, BufferType
from graphkiln.lowering.kernels.spaces import Loop
from graphkiln.lowering.loops.blocking import choose_tile
from graphkiln.lowering.loops.contraction import Counter, block_span
from graphkiln.lowering.loops.lanes import Lanes
from graphkiln.lowering.loops.nests import NestEmitter, Span
from graphkiln.lowering.loops.scratch import Scratch
from graphkiln.lowering.loops.tasks import run_tasks
from graphkiln.lowering.loops.tiles import Strip, fetching, lookahead, multiply_strip

# Vector multiplications that make a task worth handing to another thread.
_TASK_WORK = 16_000
# Reading so many bytes of weights takes as long as meeting the other threads after a step.
_BYTES_WORTH_A_MEETING = 256 * 1024
# With fewer rows, a thread waits for weights that do not fit its L2.
_ROWS_THAT_HIDE_A_MISS = 12


def emit_recurrence(emitter: NestEmitter, scratch: Scratch, op: Op) -> None:
    _Recurrence(emitter, op).emit(scratch)


class _Recurrence:
    def __init__(self, emitter: NestEmitter, op: Op) -> None:
        self.emitter, self.b, self.op = emitter, emitter.b, op
        self.row, self.step, self.unit = map(Loop, op.attrs["indices"], op.attrs["extents"])
        self.dtype, self.band, target = op.operands[0].dtype, op.attrs["band"], emitter.b.target
        self.units: int = op.attrs["extents"][2]
        self.width = self.band * len(op.regions[0].arguments)
        self.bands = -(-self.units // self.band)
        self.share_out()
        tile = choose_tile(self.dtype, self.rows, self.width, target)
        if tile.rows <= 2 or self.width % tile.columns:
            tile = tile._replace(vectors=self.width // self.band, lanes=self.band)
        # A batch of unknown size is often a single sequence.
        self.tile = tile if isinstance(self.rows, int) else tile._replace(short_rows=1)
        self.panel = self.units * self.width
        # The weights of so many bands stay in L2 while the strips run past them.
        self.group = max(target.l2_bytes // 4 // (self.panel * self.dtype.itemsize), 1)
        if not self.is_cached and self.rows not in range(1, tile.rows + 1):
            self.tile = fetching(self.tile, self.rows)

    def share_out(self) -> None:
        """Choose the `rows` and `own_bands` of a task, and the `steps` between meetings."""
        name, target = self.emitter.name, self.b.target
        batch, time, weights = (
            self.row.extent,
            self.step.extent,
            self.bands * self.units * self.width,
        )
        weight_bytes = weights * self.dtype.itemsize
        band_parts = min(target.threads, weight_bytes // _BYTES_WORTH_A_MEETING, self.bands)
        self.is_cached = weight_bytes <= target.l2_bytes * 3 // 4
        enough_rows = band_parts * (1 if self.is_cached else _ROWS_THAT_HIDE_A_MISS)
        # One or zero.
        by_bands = name(minimum(maximum(enough_rows - batch, 0), 1)) if band_parts > 1 else 0
        worth = name(batch * time * weights // (self.band * _TASK_WORK))
        row_parts = name(maximum((1 - by_bands) * minimum(worth, target.threads), 1))
        self.rows: Size = name(maximum(ceildiv(batch, row_parts), 1))
        self.own_bands = name(ceildiv(self.bands, name(1 + by_bands * (band_parts - 1))))
        self.steps = name(maximum((1 - by_bands) * time, 1))

    def emit(self, scratch: Scratch) -> None:
        b, emitter, size = self.b, self.emitter, self.emitter.size
        cuts = {"#rows": (self.rows, self.row.extent), "#bands": (self.own_bands, self.bands)}
        counts = [Loop(name, emitter.name(ceildiv(n, step))) for name, (step, n) in cuts.items()]
        tasks = Counter(emitter, counts)

        def task(first: Num, number: Num) -> None:
            tasks.move_to(number)
            rows, bands = (block_span(emitter, name, *x) for name, x in cuts.items())
            room = BufferType(self.tile.rows * self.width, self.dtype)
            (self.sums,) = scratch.take([room])
            self.starts = b.stack_memory(INDEX, self.tile.rows)
            self.offsets = b.stack_memory(I64, 1)
            b.store(b.constant(0, I64), self.offsets, 0)
            b.loop(
                first, first + size(self.steps), 1, lambda step: self.one_step(step, rows, bands)
            )

        def some_steps(first: Num) -> None:
            run_tasks(b, tasks.extent, emitter.symbols, lambda number: task(first, number))

        b.loop(0, size(self.step.extent), size(self.steps), some_steps)

    def one_step(self, step: Num, rows: Span, bands: Span) -> None:
        b, emitter, tile = self.b, self.emitter, self.tile
        emitter.symbols[self.step.name] = step
        # Going back and forth, a step starts with the weights that are still in the cache.
        group, is_forward = self.group, (step & 1).equals(0)
        onwards = is_forward.where(b.index(group * self.panel), -group * self.panel)

        def strip(numbers: Span, first: Num) -> None:
            count = (rows.stop - first).min(tile.rows)
            for k in range(tile.rows):
                emitter.symbols[self.row.name] = first + (count - 1).min(k)
                b.store(emitter.size(self.op.attrs["left_at"]), self.starts, k)

            turn = (first - rows.start).as_unsigned().quotient(tile.rows)
            ahead = lookahead(tile, onwards, self.units, turn) if tile.lines_ahead else onwards

            def one_band(number: Num) -> None:
                band = is_forward.where(number, bands.start + bands.stop - 1 - number)
                self.multiply(band, first, count, ahead)

            b.loop(*numbers, 1, one_band)

        def some_bands(start: Num) -> None:
            numbers = Span(start, (start + group).min(bands.stop))
            b.loop(*rows, tile.rows, lambda first: strip(numbers, first))

        b.loop(*bands, group, some_bands)

    def multiply(self, band: Num, first: Num, count: Num, ahead: Num) -> None:
        b, emitter, tile = self.b, self.emitter, self.tile
        b.loop(first, first + count, 1, lambda row: self.prefetch(row, band * self.band))
        left, right = map(emitter.memory, self.op.operands)
        panel = emitter.size(self.op.attrs["right_at"]) + band * self.panel
        summed = 1, self.units, 1, panel, self.width, tile.columns
        results = self.width, 0, self.width, 0
        memories = left, right, self.sums, self.starts, self.offsets
        multiply_strip(b, tile, count, Strip(*memories, *summed, *results, ahead))

        def finish(row: Num) -> None:
            emitter.symbols[self.row.name] = first + row
            self.epilogue(band * self.band, row * self.width)

        b.loop(0, count, 1, finish)

    def prefetch(self, row: Num, unit: Num) -> None:
        """What the epilogue touches in this step alone arrives while the tile multiplies."""
        emitter = self.emitter
        emitter.symbols.update({self.row.name: row, self.unit.name: unit})
        for op in self.op.regions[0].ops:
            if self.step.name in symbols_of([op.attrs.get("at", 0)]):
                buffer = op.operands[op.kind is kernel.store]
                self.b.prefetch(emitter.memory(buffer), emitter.size(op.attrs["at"]), 2)

    def epilogue(self, unit: Num, sums_at: Num) -> None:
        """Run the op's body on the band that starts at `unit`, in the current row."""
        emitter, (body,) = self.emitter, self.op.regions
        for gate, argument in enumerate(body.arguments):
            emitter.define(argument, self.b.load(self.sums, sums_at + gate * self.band, self.band))
        active = None if self.units % self.band == 0 else self.units - unit
        emitter.symbols[self.unit.name] = unit
        emitter.run(body.ops, Lanes(self.unit.name, self.band, active))
