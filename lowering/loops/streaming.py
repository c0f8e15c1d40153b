"""Reorders a reduction down the columns of a large array, so that it reads along the rows.

Walking down a column touches a new page at each step. Instead, a few rows at a time are combined
into a row of running results, which stays in the cache.
"""

from __future__ import annotations

from collections.abc import Sequence

from graphkiln.ir import kernel
from graphkiln.ir.core import Block, Op, Value
from graphkiln.ir.graph.elementwise import ELEMENTWISE, cast
from graphkiln.ir.sizes import Size, ceildiv, coefficient, minimum, round_up, symbol
from graphkiln.ir.target import Target
from graphkiln.ir.types import FLOAT64, BufferType, scalar_type
from graphkiln.lowering.loops.rebuilding import NestBuilder

_ROWS_AT_ONCE = 8
_NARROWEST_ROW_BYTES = 512


def stream_columns(ops: Sequence[Op], target: Target, threads: int) -> list[Op]:
    """`threads` share the columns of an outermost loop."""
    streamed = []
    for op in ops:
        if op.kind is kernel.for_ and not op.attrs["ordered"]:
            if reduction := _column_reduction(op, target):
                op = _Streamer(op, reduction).blocks(target, threads)
            else:
                body = Block()
                body.ops = stream_columns(op.regions[0].ops, target, 1)
                op = Op(op.kind, (), (), op.attrs, [body], op.location)
        streamed.append(op)
    return streamed


def _column_reduction(loop: Op, target: Target) -> Op | None:
    nested = [op for op in loop.regions[0].walk() if op.regions]
    if target.bare_metal or len(nested) != 1 or nested[0].attrs.get("combine") not in ELEMENTWISE:
        return None
    (reduction,) = nested
    across, down = loop.attrs["index"], reduction.attrs["index"]
    loads = [op.attrs["at"] for op in reduction.walk() if op.kind is kernel.load]
    steps = [(coefficient(at, across), coefficient(at, down)) for at in loads]
    if not any(x == 1 and y not in (0, 1) for x, y in steps) or any(
        x not in (0, 1) for x, _ in steps
    ):
        return None
    row_bytes, rows = (
        loop.attrs["extent"] * reduction.result.dtype.itemsize,
        reduction.attrs["extent"],
    )
    limits = (
        (row_bytes, _NARROWEST_ROW_BYTES),
        (rows, 4 * _ROWS_AT_ONCE),
        (rows * row_bytes, target.l2_bytes),
    )
    return (
        None if any(isinstance(size, int) and size < least for size, least in limits) else reduction
    )


class _Streamer(NestBuilder):
    def __init__(self, loop: Op, reduction: Op) -> None:
        super().__init__(reduction.location)
        self.loop, self.reduction = loop, reduction
        self.column, self.row = loop.attrs["index"], reduction.attrs["index"]
        position = loop.regions[0].ops.index(reduction)
        self.before, self.after = (
            loop.regions[0].ops[:position],
            loop.regions[0].ops[position + 1 : -1],
        )
        dtype = reduction.result.dtype
        is_float_sum = reduction.attrs["combine"] == "add" and dtype.kind == "f"
        self.running_dtype = FLOAT64 if is_float_sum else dtype

    def blocks(self, target: Target, threads: int) -> Op:
        columns, name = self.loop.attrs["extent"], f"{self.column}_block"
        widest = target.l1_bytes // 2 // self.running_dtype.itemsize
        width: Size = widest // 4
        if isinstance(columns, int):
            count = round_up(ceildiv(columns, widest), threads)
            width = round_up(ceildiv(columns, count), target.lanes(1))
        self.first_column = symbol(name) * width
        even = isinstance(columns, int) and columns % width == 0
        self.width: Size = width if even else minimum(width, columns - self.first_column)
        with self.inside(Block()) as body:
            self.one_block(BufferType(width, self.running_dtype))
        return self.close(body, name, ceildiv(columns, width))

    def one_block(self, type_: BufferType) -> None:
        running, at = self.add(kernel.alloc, (), [type_]).result, symbol(self.column)
        rows, group = self.reduction.attrs["extent"], f"{self.row}_group"
        odd_rows = rows % _ROWS_AT_ONCE

        def load() -> Value:
            return self.add(kernel.load, [running], [scalar_type(type_.dtype)], at=at).result

        with self.inside(Block()) as start:
            self.add(kernel.store, [self.partial(0, odd_rows), running], at=at)
        self.close(start, self.column, self.width)
        with self.inside(Block()) as groups:
            with self.inside(Block()) as advance:
                partial = self.partial(odd_rows + symbol(group) * _ROWS_AT_ONCE, _ROWS_AT_ONCE)
                total = self.emit(ELEMENTWISE[self.reduction.attrs["combine"]], load(), partial)
                self.add(kernel.store, [total, running], at=at)
            self.close(advance, self.column, self.width)
        self.close(groups, group, rows // _ROWS_AT_ONCE, ordered=True)
        with self.inside(Block()) as finish:
            values = {
                self.reduction.result: self.emit(cast, load(), dtype=self.reduction.result.dtype)
            }
            self.copy(self.before + self.after, values, {self.column: self.first_column + at})
        self.close(finish, self.column, self.width)

    def partial(self, first_row: Size, rows: Size) -> Value:
        values: dict[Value, Value] = {}
        moved = {
            self.column: self.first_column + symbol(self.column),
            self.row: first_row + symbol(self.row),
        }
        self.copy([*self.before, self.reduction], values, moved)
        self.block.ops[-1].attrs["extent"] = rows
        return self.emit(cast, values[self.reduction.result], dtype=self.running_dtype)
