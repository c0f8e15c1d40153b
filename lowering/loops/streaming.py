"""Reorders a reduction down the columns of a large array, so that it reads along the rows.

Walking down a column touches a new page at each step. Instead, a few rows at a time are combined
into a row of running results, which stays in the cache. The rows that are left over come first.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from graphkiln.ir import kernel
from graphkiln.ir.core import Block, Op, Value
from graphkiln.ir.graph import elementwise as ew
from graphkiln.ir.graph import sources
from graphkiln.ir.graph.elementwise import ELEMENTWISE, cast
from graphkiln.ir.sizes import Size, ceildiv, minimum, product, round_up, substitute, symbol
from graphkiln.ir.target import Target
from graphkiln.ir.types import FLOAT64, INT64, BufferType, DType, scalar_type
from graphkiln.lowering.kernels.spaces import Loop
from graphkiln.lowering.loops.rebuilding import NestBuilder
from graphkiln.lowering.strides import usual_stride

_ROWS_AT_ONCE = 8
_NARROWEST_ROW_BYTES = 512
_EXTREMES = {"argmax": "maximum", "argmin": "minimum"}

Namer = Callable[[Size], Size]


def stream_columns(op: Op, target: Target, name: Namer, outer: Sequence[Loop] = ()) -> Op:
    """`op` lies inside the loops `outer`. `name` works a size out once, before all loops."""
    if op.kind is not kernel.for_ or op.attrs["ordered"] or target.bare_metal:
        return op
    found = column_reductions(op)
    if found and all(_is_worth_streaming(x, op, outer, target) for x in found):
        return _Streamer(op, outer, target, name).blocks()
    body, around = Block(), [*outer, Loop(op.attrs["index"], op.attrs["extent"])]
    body.ops = [stream_columns(x, target, name, around) for x in op.regions[0].ops]
    return Op(op.kind, (), (), op.attrs, [body], op.location)


def column_reductions(loop: Op) -> list[Op]:
    """The loops in `loop`, if all are reductions down the columns that it runs across."""

    def is_down_columns(op: Op) -> bool:
        body = op.regions[0].ops
        if op.kind is not kernel.reduce or any(x.regions for x in body):
            return False
        indices = loop.attrs["index"], op.attrs["index"]
        steps = [[usual_stride(x, name) for name in indices] for x in body if x.kind is kernel.load]
        return any(x == 1 and y not in (0, 1) for x, y in steps) and all(
            x in (0, 1) for x, _ in steps
        )

    nested = [op for op in loop.regions[0].ops if op.regions]
    return nested if all(map(is_down_columns, nested)) else []


def row_bytes_of(reduction: Op, loop: Op) -> Size:
    loaded = (op.result for op in reduction.walk() if op.kind is kernel.load)
    columns: Size = loop.attrs["extent"]
    return columns * max(x.dtype.itemsize for x in loaded)


def _bytes_read(reduction: Op, loop: Op, outer: Sequence[Loop]) -> Size:
    """In all the passes of `outer`, going by the first."""
    factors = [reduction.attrs["extent"], row_bytes_of(reduction, loop), *(x.extent for x in outer)]
    return substitute(product(factors), {x.name: 0 for x in outer})


def _is_worth_streaming(reduction: Op, loop: Op, outer: Sequence[Loop], target: Target) -> bool:
    rows, row_bytes = reduction.attrs["extent"], row_bytes_of(reduction, loop)
    limits = (
        (row_bytes, _NARROWEST_ROW_BYTES),
        (rows, 4 * _ROWS_AT_ONCE),
        (_bytes_read(reduction, loop, outer), target.l2_bytes),
    )
    is_small = any(isinstance(size, int) and size < least for size, least in limits)
    return not is_small and "merges" not in reduction.attrs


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

    def __init__(self, loop: Op, outer: Sequence[Loop], target: Target, name: Namer) -> None:
        self.body = loop.regions[0].ops[:-1]
        self.reductions = [op for op in self.body if op.regions]
        super().__init__(self.reductions[0].location)
        self.loop, self.outer, self.target, self.name = loop, outer, target, name
        self.column = loop.attrs["index"]
        # If an array turns out to be small, all its rows count as left over.
        sizes = {op: _bytes_read(op, loop, outer) // target.l2_bytes for op in self.reductions}
        self.groups = {
            op: op.attrs["extent"] // _ROWS_AT_ONCE * name(minimum(size, 1))
            for op, size in sizes.items()
        }
        self.running: dict[Op, list[Value]] = {}

    def blocks(self) -> Op:
        columns, name, lanes = (
            self.loop.attrs["extent"],
            f"{self.column}_block",
            self.target.lanes(1),
        )
        itemsize = max(sum(x.itemsize for x in _running_dtypes(op)) for op in self.reductions)
        widest = round_up(self.target.l1_bytes // 2 // itemsize, lanes)
        # Threads share the columns only if the outer loops do not keep them busy.
        sharers = self.name(ceildiv(self.target.threads, product(x.extent for x in self.outer)))
        count = self.name(ceildiv(ceildiv(columns, widest), sharers)) * sharers
        width = self.name(round_up(ceildiv(columns, count), lanes))
        self.half = width if isinstance(width, int) else widest
        self.first_column = symbol(name) * width
        self.width = minimum(width, columns - self.first_column)
        if isinstance(width, int) and isinstance(columns, int):
            if width >= columns:
                self.first_column, self.width = 0, columns
            elif columns % width == 0:
                self.width = width
        with self.inside(Block()) as body:
            for reduction in self.reductions:
                self.stream(reduction)
            with self.inside(Block()) as finish:
                self.at_column(self.body)
            self.close(finish, self.column, self.width)
        return self.close(body, name, ceildiv(columns, width))

    def stream(self, reduction: Op) -> None:
        count, group = self.groups[reduction], f"{reduction.attrs['index']}_group"
        types = (BufferType(2 * self.half, dtype) for dtype in _running_dtypes(reduction))
        self.running[reduction] = [self.add(kernel.alloc, (), [x]).result for x in types]
        odd_rows, number = reduction.attrs["extent"] - count * _ROWS_AT_ONCE, symbol(group)
        with self.inside(Block()) as start:
            self.store(reduction, 0, self.partial(reduction, 0, odd_rows))
        self.close(start, self.column, self.width)
        with self.inside(Block()) as groups:
            with self.inside(Block()) as advance:
                partial = self.partial(reduction, odd_rows + number * _ROWS_AT_ONCE, _ROWS_AT_ONCE)
                totals = self.merge(reduction, self.load(reduction, number), partial)
                self.store(reduction, number + 1, totals)
            self.close(advance, self.column, self.width, repeatable=True)
        self.close(groups, group, count, ordered=True)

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
                total = self.load(op, self.groups[op])[-1]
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
        combine: str = reduction.attrs["combine"]
        total = self.emit(ELEMENTWISE[_EXTREMES.get(combine, combine)], old[0], new[0])
        if combine not in _EXTREMES:
            return [total]
        changed = self.emit(ew.not_equal, total, old[0])
        wins = self.emit(ew.bitwise_and, changed, self.emit(ew.equal, old[0], old[0]))
        return [total, self.emit(ew.select, wins, new[1], old[1])]
