"""Lets the register tile collect a product's sums in the result, so that they need no copy."""

from __future__ import annotations

from functools import partial

from graphkiln.ir import kernel
from graphkiln.ir.core import Op, Value
from graphkiln.ir.loops.builder import LoopBuilder
from graphkiln.ir.loops.num import Num
from graphkiln.ir.sizes import coefficient
from graphkiln.lowering.loops.blocking import FEWEST_ACCUMULATORS
from graphkiln.lowering.loops.contraction import Counter, Matrices
from graphkiln.lowering.loops.lanes import first_lanes, has_quick_masks
from graphkiln.lowering.loops.tiles import Strip, Tile, call_shared, multiply_strip


class Home:
    """The buffer that the epilogue's `store` writes. If `is_final`, the epilogue only copies."""

    def __init__(self, product: Matrices, store: Op) -> None:
        self._emitter, self._column, self._at = product.emitter, product.column, store.attrs["at"]
        self.rows = Counter(product.emitter, product.row_loops, [self._at])
        self.memory = product.emitter.memory(store.operands[1])
        (body,) = product.op.regions
        self.is_final = body.ops[:-1] == [store] and store.operands[0] in body.arguments

    def place(self, row: Num, column: Num) -> tuple[Num, Num]:
        """The offset of a sum in the current item of the batch, and the step between rows."""
        self.rows.move_to(row)
        self._emitter.symbols[self._column.name] = column
        step = sum(coefficient(self._at, loop.name) for loop in self.rows.loops)
        return self._emitter.size(self._at), self._emitter.size(step)


def home_of_sums(product: Matrices, tile: Tile) -> Home | None:
    """A result that the epilogue does not read, whose rows are contiguous and evenly spaced."""
    ops, columns = product.op.regions[0].ops, product.column.extent
    if isinstance(columns, int) and columns < tile.columns:
        return None
    for store in (op for op in ops if op.kind is kernel.store):
        _, buffer, *offsets = store.operands
        is_plain = not offsets and coefficient(store.attrs["at"], product.column.name) == 1
        is_unread = sum(buffer in op.operands for op in ops) == 1
        if is_plain and is_unread and buffer.dtype == product.dtype:
            home = Home(product, store)
            return home if len(home.rows.loops) <= 1 else None
    return None


def multiply_to_the_edge(
    b: LoopBuilder, tile: Tile, rows: Num, strip: Strip, spare: Value, *, may_halve: bool
) -> None:
    """Like `multiply_strip`, but a last panel that is not full goes through the memory `spare`.

    If it `may_halve`, one that is at most half full gets a narrower tile.
    """
    panels = b.index(strip.columns).as_unsigned().quotient(tile.columns).as_unsigned(False)
    whole = panels * tile.columns
    at, rest = panels * strip.panel_step + strip.right_at, b.index(strip.columns) - whole
    edge = strip._replace(right_at=at, columns=rest, sums_at=whole + strip.sums_at)
    half = tile._replace(vectors=tile.vectors // 2)

    def by_way_of_spare(narrow: Tile) -> None:
        aside = edge._replace(sums=spare, sums_at=0, sums_step=tile.columns, done=0)
        multiply_strip(b, narrow, rows, aside)
        places = tile.columns, edge.sums_at, strip.sums_step
        call_shared(b, "add_edge", [spare, strip.sums, *places, rows, rest, strip.done], _add_edge)

    def halved() -> None:
        direct = partial(multiply_strip, b, half, rows, edge)
        b.branch(rest.equals(half.columns), direct, partial(by_way_of_spare, half))

    def last_panel() -> None:
        if may_halve and half.rows * half.vectors >= FEWEST_ACCUMULATORS:
            b.branch(rest <= half.columns, halved, partial(by_way_of_spare, tile))
        else:
            by_way_of_spare(tile)

    b.branch(whole > 0, lambda: multiply_strip(b, tile, rows, strip._replace(columns=whole)))
    b.branch(rest > 0, last_panel)


def _add_edge(b: LoopBuilder, parts: Value, sums: Value, *sizes: Num) -> None:
    pitch, at, step, rows, columns, done = sizes
    lanes = b.target.lanes(parts.type.element.bits // 8) if has_quick_masks(b.target) else 1

    def add(row: Num, column: Num) -> None:
        place, part = at + row * step + column, b.load(parts, row * pitch + column, lanes)
        mask = first_lanes(columns - column, lanes) if lanes > 1 else None
        total = done.equals(0).where(part, part + b.load(sums, place, lanes, mask))
        b.store(total, sums, place, mask)

    b.loop(0, rows, 1, lambda row: b.loop(0, columns, lanes, partial(add, row)))
