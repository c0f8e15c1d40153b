"""Schedules a product of bytes whose weights `tiles.packed` has laid out.

The terms of a few rows are brought into the form that the dot product takes, unless they can be
read in place. Panels of weights then run past them, and each tile is finished in registers.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cache

from graphkiln.ir.core import Op, Value
from graphkiln.ir.loops.integer_dots import dot, even_bytes, odd_bytes
from graphkiln.ir.loops.num import Num
from graphkiln.ir.sizes import ceildiv, coefficient, evaluate, product, substitute, symbol
from graphkiln.ir.types import I8, I16, I32, BufferType, MemRefType
from graphkiln.lowering.integer.kernels import Epilogue, run_in_tasks, task_count
from graphkiln.lowering.integer.operands import INT8
from graphkiln.lowering.integer.tiles import PLAIN, Tile, padded_to
from graphkiln.lowering.integer.windows import Windows, load_word, repeat
from graphkiln.lowering.kernels.spaces import Loop
from graphkiln.lowering.loops.contraction import loops_of, merged
from graphkiln.lowering.loops.nests import NestEmitter
from graphkiln.lowering.loops.scratch import Scratch

# A core without a branch predictor pays for each pass, so its loops hold this much.
_DOTS_IN_A_PASS, _PRODUCTS_IN_A_PASS = 64, 32
_TILES_IN_A_BLOCK = 8
_GROUP, _ROW_BLOCK, _COLUMN_BLOCK = "#group", "#rows", "#columns"


class Dense:
    def __init__(self, emitter: NestEmitter, op: Op) -> None:
        self.emitter, self.b, self.op, attrs = emitter, emitter.b, op, op.attrs
        self.tile = tile = Tile.of(attrs)
        self.left, self.right = map(emitter.memory, op.operands)
        self.outer, self.summed = loops_of(op)
        self.width: int = attrs["group"]
        self.column = self.outer.pop() if attrs["columns"] > 1 else Loop("#column", 1)
        last = self.outer[-1].name if self.outer else None
        has_rows = last is not None and coefficient(attrs["right_at"], last) == 0
        self.row = self.outer.pop() if has_rows else Loop("#row", 1)
        self.left_at = substitute(attrs["left_at"], {self.column.name: symbol(_GROUP)})
        self.bounds = attrs.get("bounds", ())
        self.terms = evaluate(product(loop.extent for loop in self.summed), {})
        self.depth = padded_to(self.terms, tile.depth)
        runs = merged(self.summed, [self.left_at])
        is_run = len(runs) == 1 and coefficient(self.left_at, runs[0].name) == 1
        self.gathers = bool(self.bounds) or not is_run or self.depth != self.terms
        self.converts = tile.widens or bool(attrs["lift"])
        self.epilogue = Epilogue(emitter, op, self.row.name, self.column.name)

    def emit(self, scratch: Scratch) -> None:
        emitter, b, tile = self.emitter, self.b, self.tile
        tasks, rows = task_count(emitter, self.op), self.row.extent
        # A block of weights stays in the cache. With few rows, it is columns that threads share.
        panels = -(-self.width // tile.columns)
        step = (
            panels if b.target.bare_metal else b.target.l2_bytes // 2 // self.depth // tile.columns
        )
        self.row_step = rows if tasks == 1 else tile.rows * _TILES_IN_A_BLOCK
        row_blocks = 1 if tasks == 1 else emitter.name(ceildiv(rows, self.row_step))
        blocks = product([row_blocks, *(loop.extent for loop in self.outer)])
        if tasks != 1 and not (isinstance(blocks, int) and blocks >= 4 * b.target.threads):
            step = min(step, -(-panels // (2 * b.target.threads)))
        self.column_step = max(1, min(step, panels)) * tile.columns
        loops = [
            Loop(_GROUP, self.column.extent // self.width),
            Loop(_COLUMN_BLOCK, -(-self.width // self.column_step)),
            *self.outer,
            Loop(_ROW_BLOCK, row_blocks),
        ]
        sizes = (
            self.depth * (self.gathers and self.converts),
            self.depth * tile.rows * (1 + tile.widens) * (self.gathers or self.converts),
        )

        def start() -> Callable[[], None]:
            types = [BufferType(size, INT8) for size in sizes]
            self.patch, self.rows = scratch.take(types)
            return self.block

        run_in_tasks(emitter, loops, tasks, start)

    def block(self) -> None:
        emitter, b, height, rows = self.emitter, self.b, self.tile.rows, self.row.extent
        if self.row_step == rows and isinstance(rows, int):
            start, end, stop = map(b.index, (0, rows - rows % height, rows))
        else:
            start = emitter.symbols[_ROW_BLOCK] * emitter.size(self.row_step)
            stop = (start + emitter.size(self.row_step)).min(emitter.size(rows))
            end = stop - stop.as_unsigned().remainder(height)
        b.loop(start, end, height, lambda row: self.strip(row, height))
        if rows % height != 0:
            b.loop(end, stop, 1, lambda row: self.strip(row, 1))

    def strip(self, row: Num, height: int) -> None:
        b, columns, width = self.b, self.tile.columns, self.width
        if self.gathers or self.converts:
            b.loop(0, height, 1, lambda offset: self.prepare(row + offset, offset))
        whole = width - width % columns
        start, stop = b.index(0), b.index(whole)
        if self.column_step < width:
            start = self.emitter.symbols[_COLUMN_BLOCK] * self.column_step
            stop = (start + self.column_step).min(whole)
        if whole:
            b.loop(start, stop, columns, lambda column: self.one_tile(row, height, column, columns))

        def last_tile() -> None:
            self.one_tile(row, height, b.index(whole), width - whole)

        if whole < width and self.column_step < width:
            b.branch(start + self.column_step > whole, last_tile)
        elif whole < width:
            last_tile()

    def row_start(self, row: Num) -> Num:
        symbols = self.emitter.symbols
        symbols.update({self.row.name: row, **{x.name: self.b.index(0) for x in self.summed}})
        return self.emitter.size(self.left_at)

    def prepare(self, row: Num, slot: Num) -> None:
        """Put the terms of a row in scratch. Those that only fill a step meet weights of zero."""
        emitter, b = self.emitter, self.b
        source, at = self.left, self.row_start(row)
        if self.gathers:
            source, at = (
                (self.patch, b.index(0)) if self.converts else (self.rows, slot * self.depth)
            )
            windows = Windows(emitter, self.left, source, self.op.attrs.get("fill", 0))
            windows.gather_one(self.summed, self.left_at, self.bounds, at)
        if self.converts:
            (self.convert_words if self.tile.in_words else self.convert)(source, at, slot)

    def convert(self, source: Value, at: Num, slot: Num) -> None:
        b, element = self.b, I16 if self.tile.widens else I8
        rows = b.view(self.rows, 0, self.depth * self.tile.rows, MemRefType(element))
        lanes = min(b.target.lanes(element.bits // 8), 1 << self.depth.bit_length() - 1)

        def part(k: Num) -> None:
            terms = b.load(source, at + k, lanes)
            terms = terms ^ 0x80 if self.op.attrs["lift"] else terms
            b.store(terms.convert(element), rows, slot * self.depth + k)

        repeat(b, self.depth // lanes, lambda k, offset: part((k + offset) * lanes), 4)
        if self.depth % lanes:
            part(b.index(self.depth - lanes))

    def convert_words(self, source: Value, at: Num, slot: Num) -> None:
        """The rows' words alternate step by step, so that one pointer reaches them all."""
        b = self.b

        def part(step: Num, offset: int) -> None:
            word = load_word(b, source, at + step * 4 + offset * 4, I32)
            word = word ^ 0x80808080 if self.op.attrs["lift"] else word
            words = [even_bytes(word), odd_bytes(word)] if self.tile.widens else [word]
            pitch = self.tile.rows * len(words)
            for k, half in enumerate(words):
                b.store(
                    half, self.row_words(), slot * len(words) + step * pitch + (offset * pitch + k)
                )

        repeat(b, self.depth // 4, part, 8)

    def row_words(self) -> Value:
        count = self.depth * self.tile.rows * (1 + self.tile.widens) // 4
        return self.b.view(self.rows, 0, count, MemRefType(I32))

    def left_terms(self, row: Num, slot: int, step: Num, offset: int) -> list[Num]:
        """The operands that one row gives to the dot products of one step."""
        b, tile = self.b, self.tile
        if tile.in_words and tile.widens:
            at = step * (2 * tile.rows)
            return [
                b.load(self.row_words(), at + (2 * (offset * tile.rows + slot) + k)) for k in (0, 1)
            ]
        pitch = tile.depth * (1 + tile.widens)
        if self.gathers or self.converts:
            memory, at = (
                self.rows,
                step * pitch + (slot * self.depth // tile.depth + offset) * pitch,
            )
        else:
            memory, at = self.left, self.row_start(row + slot) + step * pitch + offset * pitch
        if pitch != 4:
            terms = b.load(memory, at, pitch)
            return [terms.convert(I32) if tile.dot == PLAIN else terms]
        word = load_word(b, memory, at, I32)
        return [even_bytes(word), odd_bytes(word)] if tile.in_words else [word.spread(tile.lanes)]

    def right_words(self, at: Num, offset: int) -> Num:
        b, lanes = self.b, self.tile.lanes
        if self.op.attrs["aligned"]:
            return b.load(b.view(self.right, at + offset, lanes, MemRefType(I32)), 0, lanes)
        return load_word(b, self.right, at + offset, I32.with_lanes(lanes))

    def right_terms(self, at: Num, offset: int, count: int) -> Iterator[list[Num]]:
        """The operands of one step, from the byte `at + offset` on, for `count` registers."""
        b, tile = self.b, self.tile
        size = tile.lanes * tile.depth
        for place in range(offset, offset + count * size, size * (1 + tile.twins)):
            if tile.twins:
                words = [self.right_words(at, place + k) for k in (0, size)]
                yield [even_bytes(word) for word in words]
                yield words
            elif tile.depth == 4:
                word = self.right_words(at, place)
                yield [even_bytes(word), odd_bytes(word)] if tile.in_words else [word]
            else:
                terms = b.load(self.right, at + place, size)
                yield [terms.convert({PLAIN: I32, "pairs": I16}.get(tile.dot, I8))]

    def add_step(
        self, sums: list[Num], row: Num, height: int, panel: Num, base: Num, offset: int
    ) -> None:
        """Take the step `base + offset`. `sums` has the rows of each register together."""
        tile, count = self.tile, len(sums) // height
        left = cache(lambda slot: self.left_terms(row, slot, base, offset))
        pitch = tile.columns * tile.depth
        rights = self.right_terms(panel + base * pitch, offset * pitch, count)
        for first, right in zip(range(0, len(sums), height), rights, strict=False):
            for k in range(first, first + height):
                for x, y in zip(left(k - first), right, strict=True):
                    sums[k] = sums[k] + y * x if tile.dot == PLAIN else dot(tile.dot, sums[k], x, y)

    def one_tile(self, row: Num, height: int, column: Num, width: int) -> None:
        emitter, b, tile, epilogue = self.emitter, self.b, self.tile, self.epilogue
        group = emitter.symbols[_GROUP]
        places = [
            (group * self.width + column + k, min(tile.lanes, width - k))
            for k in range(0, width, tile.lanes)
        ]
        first = group * padded_to(self.width, tile.columns) + column
        panel = emitter.size(self.op.attrs["right_at"]) + first * self.depth

        def steps(base: Num, offsets: range, before: Sequence[Num]) -> list[Num]:
            sums = list(before)
            for offset in offsets:
                self.add_step(sums, row, height, panel, base, offset)
            return sums

        # The second of two twins starts as the first does, which is later taken out of it.
        starts = cache(lambda k: epilogue.start(*places[k], tile.lanes))
        sums = [starts(k - k % (1 + tile.twins)) for k in range(len(places)) for _ in range(height)]
        count = self.depth // tile.depth
        dots = (_PRODUCTS_IN_A_PASS if tile.dot == PLAIN else _DOTS_IN_A_PASS) // len(sums)
        unrolled = _unrolling(count, dots if b.target.bare_metal else 1)
        whole = count - count % unrolled
        sums = b.loop(0, whole, unrolled, lambda k, *xs: steps(k, range(unrolled), xs), sums)
        sums = steps(b.index(0), range(whole, count), sums)
        finished = [sums[k : k + height] for k in range(0, len(sums), height)]
        for k in range(1, len(places), 2) if tile.twins else ():
            twins = zip(finished[k - 1], finished[k], strict=True)
            finished[k] = [starts(k) + ((both - one) >> 8) for one, both in twins]
        for (at, lanes), column_sums in zip(places, finished, strict=True):
            epilogue.finish(column_sums, row, at, lanes)


def _unrolling(count: int, wanted: int) -> int:
    """About `wanted` steps in a pass, and if possible none left over."""
    if count < 2 * wanted:
        return count
    return min(range(wanted + wanted // 4, wanted // 2, -1), key=lambda steps: count % steps)
