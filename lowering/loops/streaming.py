"""Reorders a reduction down the columns of a large array, so that it reads along the rows.

Walking down a column touches a new page at each step. Instead, a few rows at a time are combined
into a row of running results, which stays in the cache.
"""

from __future__ import annotations

from collections.abc import Sequence

from graphkiln.ir import kernel
from graphkiln.ir.core import Block, Op, Value
from graphkiln.ir.graph import elementwise as ew
from graphkiln.ir.graph import sources
from graphkiln.ir.graph.elementwise import ELEMENTWISE, cast
from graphkiln.ir.sizes import Size, ceildiv, minimum, round_up, symbol
from graphkiln.ir.target import Target
from graphkiln.ir.types import FLOAT64, INT64, BufferType, DType, scalar_type
from graphkiln.lowering.loops.rebuilding import NestBuilder
from graphkiln.lowering.strides import usual_stride

_ROWS_AT_ONCE = 8
_NARROWEST_ROW_BYTES = 512
_EXTREMES = {"argmax": "maximum", "argmin": "minimum"}


def stream_columns(ops: Sequence[Op], target: Target, threads: int) -> list[Op]:
    """`threads` share the columns of an outermost loop."""
    streamed = []
    for op in ops:
        if op.kind is kernel.for_ and not op.attrs["ordered"]:
            nested = [x for x in op.regions[0].ops if x.regions]
            if nested and all(_is_down_columns(x, op, target) for x in nested):
                op = _Streamer(op).blocks(target, threads)
            else:
                body = Block()
                body.ops = stream_columns(op.regions[0].ops, target, 1)
                op = Op(op.kind, (), (), op.attrs, [body], op.location)
        streamed.append(op)
    return streamed


def _is_down_columns(reduction: Op, loop: Op, target: Target) -> bool:
    body = reduction.regions[0]
    if target.bare_metal or reduction.kind is not kernel.reduce or any(x.regions for x in body.ops):
        return False
    across, down = loop.attrs["index"], reduction.attrs["index"]
    loads = [op for op in body.ops if op.kind is kernel.load]
    steps = [(usual_stride(op, across), usual_stride(op, down)) for op in loads]
    if all(x != 1 or y in (0, 1) for x, y in steps) or any(x not in (0, 1) for x, _ in steps):
        return False
    widest = max(x.dtype.itemsize for x in (*body.yielded, *(op.result for op in loads)))
    rows, row_bytes = reduction.attrs["extent"], loop.attrs["extent"] * widest
    limits = (
        (row_bytes, _NARROWEST_ROW_BYTES),
        (rows, 4 * _ROWS_AT_ONCE),
        (rows * row_bytes, target.l2_bytes),
    )
    return not any(isinstance(size, int) and size < least for size, least in limits)


def _running_dtypes(reduction: Op) -> list[DType]:
    """Those of the running results. A position follows the extreme that stands there."""
    combine, dtype = reduction.attrs["combine"], reduction.regions[0].yielded[0].dtype
    if combine in _EXTREMES:
        return [dtype, INT64]
    return [FLOAT64 if combine == "add" and dtype.kind == "f" else dtype]


class _Streamer(NestBuilder):
    """Each group of rows reads one half of the running results, and writes the other.

    A last vector can then overlap the one before.
    """

    def __init__(self, loop: Op) -> None:
        self.body = loop.regions[0].ops[:-1]
        self.reductions = [op for op in self.body if op.regions]
        super().__init__(self.reductions[0].location)
        self.column, self.columns = loop.attrs["index"], loop.attrs["extent"]
        self.running: dict[Op, list[Value]] = {}

    def blocks(self, target: Target, threads: int) -> Op:
        columns, name, lanes = self.columns, f"{self.column}_block", target.lanes(1)
        itemsize = max(sum(x.itemsize for x in _running_dtypes(op)) for op in self.reductions)
        widest = round_up(target.l1_bytes // 2 // itemsize, lanes)
        count = round_up(ceildiv(columns, widest), threads)
        width = round_up(ceildiv(columns, count), lanes)
        self.half = width if isinstance(width, int) else widest
        self.first_column = symbol(name) * width
        even = isinstance(columns, int) and columns % width == 0
        self.width = width if even else minimum(width, columns - self.first_column)
        with self.inside(Block()) as body:
            for reduction in self.reductions:
                self.stream(reduction)
            with self.inside(Block()) as finish:
                self.at_column(self.body)
            self.close(finish, self.column, self.width)
        return self.close(body, name, ceildiv(columns, width))

    def stream(self, reduction: Op) -> None:
        rows, group = reduction.attrs["extent"], f"{reduction.attrs['index']}_group"
        types = (BufferType(2 * self.half, dtype) for dtype in _running_dtypes(reduction))
        self.running[reduction] = [self.add(kernel.alloc, (), [x]).result for x in types]
        odd_rows, number = rows % _ROWS_AT_ONCE, symbol(group)
        with self.inside(Block()) as start:
            self.store(reduction, 0, self.partial(reduction, 0, odd_rows))
        self.close(start, self.column, self.width)
        with self.inside(Block()) as groups:
            with self.inside(Block()) as advance:
                partial = self.partial(reduction, odd_rows + number * _ROWS_AT_ONCE, _ROWS_AT_ONCE)
                totals = self.merge(reduction, self.load(reduction, number), partial)
                self.store(reduction, number + 1, totals)
            self.close(advance, self.column, self.width, repeatable=True)
        self.close(groups, group, rows // _ROWS_AT_ONCE, ordered=True)

    def load(self, reduction: Op, groups_done: Size) -> list[Value]:
        at = groups_done % 2 * self.half + symbol(self.column)
        buffers = self.running[reduction]
        return [self.add(kernel.load, [x], [scalar_type(x.dtype)], at=at).result for x in buffers]

    def store(self, reduction: Op, groups_done: Size, totals: Sequence[Value]) -> None:
        at = groups_done % 2 * self.half + symbol(self.column)
        for total, buffer in zip(totals, self.running[reduction], strict=True):
            self.add(kernel.store, [total, buffer], at=at)

    def at_column(self, ops: Sequence[Op]) -> dict[Value, Value]:
        """Copy `ops`, whose reductions are finished."""
        values: dict[Value, Value] = {}
        for op in ops:
            if op.regions:
                total = self.load(op, op.attrs["extent"] // _ROWS_AT_ONCE)[-1]
                values[op.result] = self.emit(cast, total, dtype=op.result.dtype)
            else:
                self.copy([op], values, {self.column: self.first_column + symbol(self.column)})
        return values

    def partial(self, reduction: Op, first_row: Size, rows: Size) -> list[Value]:
        values = self.at_column(self.body[: self.body.index(reduction)])
        row, combine = reduction.attrs["index"], reduction.attrs["combine"]
        moved = {self.column: self.first_column + symbol(self.column), row: first_row + symbol(row)}

        def reduce(combine: str, dtype: DType) -> Value:
            with self.inside(Block()) as body:
                self.copy(reduction.regions[0].ops, values, moved)
            attrs = {"index": row, "extent": rows, "combine": combine}
            return self.add(kernel.reduce, (), [scalar_type(dtype)], [body], **attrs).result

        result, dtype = reduce(combine, reduction.result.dtype), self.running[reduction][0].dtype
        if combine not in _EXTREMES:
            return [self.emit(cast, result, dtype=dtype)]
        first = self.add(sources.size, (), [scalar_type(INT64)], value=first_row).result
        return [reduce(_EXTREMES[combine], dtype), self.emit(ew.add, first, result)]

    def merge(self, reduction: Op, old: list[Value], new: list[Value]) -> list[Value]:
        combine = reduction.attrs["combine"]
        total = self.emit(ELEMENTWISE[_EXTREMES.get(combine, combine)], old[0], new[0])
        if combine not in _EXTREMES:
            return [total]
        changed = self.emit(ew.not_equal, total, old[0])
        wins = self.emit(ew.bitwise_and, changed, self.emit(ew.equal, old[0], old[0]))
        return [total, self.emit(ew.select, wins, new[1], old[1])]
