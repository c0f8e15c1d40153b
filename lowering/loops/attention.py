"""Schedules `kernel.attend`.

A task packs the keys and values of one head, and takes its queries a block of rows at a time. The
block's scores go from the register tile to scratch, become weights there, and meet the values.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from itertools import pairwise

import numpy as np

from graphkiln.ir import kernel
from graphkiln.ir.core import Op, Value
from graphkiln.ir.loops.num import Num
from graphkiln.ir.sizes import Size, ceildiv, coefficient, maximum, minimum, product, round_up
from graphkiln.ir.types import I1, I64, INDEX, BufferType, memory_type, register_type
from graphkiln.lowering.kernels.spaces import Loop
from graphkiln.lowering.loops.blocking import choose_tile, suits_reading_in_place
from graphkiln.lowering.loops.contraction import Counter
from graphkiln.lowering.loops.lanes import Lanes
from graphkiln.lowering.loops.nests import NestEmitter, Span
from graphkiln.lowering.loops.panels import Panels, pack
from graphkiln.lowering.loops.schedule import LOOPS, plan_vectors
from graphkiln.lowering.loops.scratch import Scratch
from graphkiln.lowering.loops.tasks import run_tasks
from graphkiln.lowering.loops.tiles import Strip, Tile, multiply_strip, note_starts

# A multiple of every tile's height. A block has twice as many if the keys do not stay in L2.
_ROWS = 24
_TASKS_PER_THREAD = 4
# A head is shared out beyond need only if each part has so many blocks to repay its packing.
_FEWEST_BLOCKS = 8
_GUESSED_DEPTH = 64
# Rows are weighed together for as long as they have about so many scores, and so stay in L1.
_SIDE_BY_SIDE = 1536
_BYTE = np.dtype(np.uint8)


def emit_attention(emitter: NestEmitter, scratch: Scratch, op: Op) -> None:
    _Attention(emitter, op).emit(scratch)


class _Attention:
    def __init__(self, emitter: NestEmitter, op: Op) -> None:
        self.emitter, self.b, self.op = emitter, emitter.b, op
        loops = map(Loop, op.attrs["indices"], op.attrs["extents"])
        *self.batch, self.row, self.key, self.depth, self.column = loops
        self.dtype, target = op.operands[0].dtype, emitter.b.target
        self.tiles = [
            choose_tile(self.dtype, _ROWS, x.extent, target) for x in (self.key, self.column)
        ]
        if not isinstance(self.row.extent, int):
            # A number of queries that is not known is often one.
            self.tiles = [tile._replace(short_rows=1) for tile in self.tiles]
        self.widths = [
            round_up(loop.extent, tile.columns)
            for loop, tile in zip((self.key, self.column), self.tiles, strict=True)
        ]
        steps = [coefficient(op.attrs["values_at"], x.name) for x in (self.key, self.column)]
        extents = self.row.extent, self.column.extent, self.key.extent
        in_place = steps[1] == 1 and suits_reading_in_place(
            extents, steps[0], self.tiles[1], target
        )
        self.packs_values = not in_place
        # One vector more keeps the rows of a strip from falling into the same sets of the cache.
        self.pitch = self.widths[0] + self.tiles[0].lanes

        depth = self.depth.extent if isinstance(self.depth.extent, int) else _GUESSED_DEPTH
        panels = target.l2_bytes // 4 // (depth * self.dtype.itemsize * self.tiles[0].columns)
        # So many keys, and as many values, stay in L2 while the strips of a block run past them.
        self.chunk = max(panels, 1) * self.tiles[0].columns
        is_short = isinstance(self.key.extent, int) and self.key.extent <= self.chunk
        self.rows = _ROWS if is_short else 2 * _ROWS

        self.weigh, self.probe = op.regions
        emitter.vectors = plan_vectors([*self.weigh.ops, *self.probe.ops], target)
        # Keys are left out in groups that every loop along them covers with whole passes.
        self.group = math.lcm(4 * self.tiles[0].lanes, *(x.width for x in emitter.vectors.values()))

    def parts(self) -> Size:
        """Into how many tasks each head is cut."""
        name, threads = self.emitter.name, self.b.target.threads
        heads = name(maximum(product(loop.extent for loop in self.batch), 1))
        blocks = name(ceildiv(self.row.extent, self.rows))
        needed = name(ceildiv(threads, heads))
        welcome = minimum(ceildiv(threads * _TASKS_PER_THREAD, heads), blocks // _FEWEST_BLOCKS)
        parts = minimum(name(maximum(name(welcome) // needed, 1)) * needed, blocks)
        return 1 if threads == 1 else name(maximum(parts, 1))

    def emit(self, scratch: Scratch) -> None:
        b, emitter, parts = self.b, self.emitter, self.parts()
        tasks = Counter(emitter, [*self.batch, Loop("#part", parts)])
        sizes = (
            self.depth.extent * self.widths[0],
            self.key.extent * self.widths[1] * self.packs_values,
            self.rows * self.widths[1],
        )
        types = [BufferType(size, self.dtype) for size in sizes]
        # The first buffer holds the block's scores, and the others some rows on their way.
        lines = [op.result for op in self.weigh.ops if op.kind is kernel.alloc]
        lengths = [self.rows * self.pitch, *[self.pitch + _SIDE_BY_SIDE] * (len(lines) - 1)]
        types += (
            BufferType(n * x.dtype.itemsize, _BYTE) for n, x in zip(lengths, lines, strict=True)
        )

        def task(number: Num) -> None:
            tasks.move_to(number)
            self.keys, self.values, self.sums, *rooms = scratch.take(types)
            self.rooms = dict(zip(lines, rooms, strict=True))
            self.scores = self.rows_of(lines[0], b.index(0), self.rows)
            self.starts = b.stack_memory(INDEX, max(tile.rows for tile in self.tiles))
            self.offsets = b.stack_memory(I64, 1)
            b.store(b.constant(0, I64), self.offsets, 0)
            Counter(emitter, [self.row, self.key, self.depth, self.column]).reset()
            self.pack(1, "keys_at", self.depth, self.key, self.keys)
            if self.packs_values:
                self.pack(2, "values_at", self.key, self.column, self.values)
            # The parts take turns, which evens out the work under a causal mask.
            first, step = emitter.symbols["#part"] * self.rows, emitter.size(parts * self.rows)
            b.loop(first, emitter.size(self.row.extent), step, self.one_block)

        run_tasks(b, tasks.extent, emitter.symbols, task)

    def rows_of(self, line: Value, first: Num, count: int = 1) -> Value:
        pitch = self.emitter.size(self.pitch)
        start = first * pitch * line.dtype.itemsize
        return self.b.view(self.rooms[line], start, pitch * count, memory_type(line.dtype))

    def pack(self, operand: int, place: str, down: Loop, across: Loop, packed: Value) -> None:
        at, tile = self.op.attrs[place], self.tiles[operand - 1]
        strides = coefficient(at, down.name), coefficient(at, across.name)
        source = self.emitter.memory(self.op.operands[operand])
        sizes = at, *strides, down.extent, across.extent, 0, down.extent * tile.columns
        source = self.emitter.memory(self.op.operands[operand])
        panels = Panels(tile.element, tile.columns, tile.lanes)
        pack(self.b, panels, source, packed, *map(self.emitter.size, sizes))

    def one_block(self, first: Num) -> None:
        b, emitter, size = self.b, self.emitter, self.emitter.size
        self.first, self.count = first, (size(self.row.extent) - first).min(self.rows)
        seen = size(self.key.extent)
        if self.probe.yielded:
            seen = self.keys_seen()
            emitter.spans |= {x: Span(b.index(0), seen) for x in self.weigh.ops if x.kind in LOOPS}

        def for_chunks(stop: Num, body: Callable[[Num, Num], None]) -> None:
            b.loop(0, stop, self.chunk, lambda key: body(key, (seen - key).min(self.chunk)))

        for_chunks(seen, self.score)
        rows = size(minimum(_SIDE_BY_SIDE // self.pitch + 1, self.rows))
        b.loop(0, self.count, rows, lambda row: self.weigh_rows(row, (self.count - row).min(rows)))
        # Even an empty sum needs a pass, which gives the zeros.
        for_chunks(seen if seen.known else seen.max(1), self.mix)
        b.loop(0, self.count, 1, self.deliver)

    def weigh_rows(self, first: Num, count: Num) -> None:
        """Each reduction is done for all the rows before the next, so that their waits overlap."""
        b, emitter, ops = self.b, self.emitter, self.weigh.ops
        reduced = (op.result for op in ops if op.kind is kernel.reduce)
        totals = {x: b.stack_memory(memory_type(x.dtype).element, self.rows) for x in reduced}
        ends = [position + 1 for position, op in enumerate(ops) if op.kind is kernel.reduce]

        def phase(start: int, stop: int, row: Num) -> None:
            emitter.symbols[self.row.name] = self.first + first + row
            for line in self.rooms:
                emitter.memories[line] = self.rows_of(
                    line, first + row if line is ops[0].result else row
                )
            for op in ops[:start]:
                if op.kind is kernel.reduce:
                    total = b.load(totals[op.result], row)
                    emitter.define(op.result, total.convert(register_type(op.result.dtype)))
                elif not op.regions:
                    emitter.run([op])
            emitter.run(ops[start:stop])
            for result in ops[stop - 1].results:
                b.store(
                    emitter.values[result].convert(totals[result].type.element), totals[result], row
                )

        for start, stop in pairwise([0, *ends, len(ops)]):
            b.loop(0, count, 1, partial(phase, start, stop))

    def keys_seen(self) -> Num:
        """How many keys are left without the last ones that all rows of the block mask out."""
        b, emitter, keys = self.b, self.emitter, self.emitter.size(self.key.extent)

        def is_idle(start: Num) -> Num:
            span = Span(start, (start + self.group).min(keys))
            emitter.spans |= {x: span for x in self.probe.ops if x.kind in LOOPS}

            def one_row(row: Num, so_far: Num) -> list[Num]:
                emitter.symbols[self.row.name] = self.first + row
                emitter.run(self.probe.ops)
                return [so_far & emitter.values[self.probe.yielded[0]].equals(-math.inf)]

            return b.loop(0, self.count, 1, one_row, [b.constant(1, I1)])[0] & (start > 0)

        last = emitter.size(maximum(self.key.extent - 1, 0) // self.group * self.group)
        (start,) = b.loop_while(is_idle, lambda start: [start - self.group], [last])
        return (start + self.group).min(keys)

    def for_strips(
        self, tile: Tile, start: Callable[[Num], Num], strip: Callable[[Num], Strip]
    ) -> None:
        b = self.b

        def one(row: Num) -> None:
            count = (self.count - row).min(tile.rows)
            note_starts(b, tile, self.starts, count, lambda k: start(row + k))
            multiply_strip(b, tile, count, strip(row))

        b.loop(0, self.count, tile.rows, one)

    def score(self, key: Num, count: Num) -> None:
        size, tile, at = self.emitter.size, self.tiles[0], self.op.attrs["queries_at"]
        depth, pitch = size(self.depth.extent), size(self.pitch)
        memories = self.emitter.memory(self.op.operands[0]), self.keys, self.scores
        summed = 1, depth, size(coefficient(at, self.depth.name))
        right = key * depth, tile.columns, depth * tile.columns

        def start(row: Num) -> Num:
            self.emitter.symbols[self.row.name] = self.first + row
            return size(at)

        def strip(row: Num) -> Strip:
            results = count, row * pitch + key, pitch, 0
            return Strip(*memories, self.starts, self.offsets, *summed, *right, *results)

        self.for_strips(tile, start, strip)

    def mix(self, key: Num, count: Num) -> None:
        size, tile = self.emitter.size, self.tiles[1]
        values, width = self.values, size(self.widths[1])
        at, step, panel_step = size(0), size(tile.columns), size(self.key.extent * tile.columns)
        if not self.packs_values:
            values, place = self.emitter.memory(self.op.operands[2]), self.op.attrs["values_at"]
            at, step, panel_step = size(place), size(coefficient(place, self.key.name)), step
        memories, right = (self.scores, values, self.sums), (at + key * step, step, panel_step)

        def strip(row: Num) -> Strip:
            results = width, row * width, width, key
            return Strip(*memories, self.starts, self.offsets, 1, count, 1, *right, *results)

        self.for_strips(tile, lambda row: row * size(self.pitch) + key, strip)

    def deliver(self, row: Num) -> None:
        b, size, lanes = self.b, self.emitter.size, self.tiles[1].lanes
        self.emitter.symbols[self.row.name] = self.first + row
        result, columns = self.emitter.memory(self.op.operands[3]), size(self.column.extent)
        is_whole = columns.known is not None and columns.known % lanes == 0

        def copy(column: Num) -> None:
            mask = None if is_whole or lanes == 1 else Lanes("", lanes, columns - column).mask()
            sums = b.load(self.sums, row * size(self.widths[1]) + column, lanes)
            b.store(sums, result, size(self.op.attrs["result_at"]) + column, mask)

        b.loop(0, columns, lanes, copy)
