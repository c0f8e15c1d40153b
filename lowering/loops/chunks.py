"""Cuts a reduction down the columns of a tall, narrow array into chunks of rows.

Threads then share the rows, where they would else each read a part of every cache line or page.
The chunks depend on the sizes alone.
"""

from __future__ import annotations

from collections.abc import Sequence

from graphkiln.ir import kernel
from graphkiln.ir.core import Block, Op, Value
from graphkiln.ir.graph.elementwise import ELEMENTWISE
from graphkiln.ir.sizes import Size, ceildiv, minimum, symbol
from graphkiln.ir.target import Target
from graphkiln.ir.types import BufferType, scalar_type
from graphkiln.lowering.loops.rebuilding import NestBuilder
from graphkiln.lowering.loops.streaming import column_reductions, row_bytes_of

_WIDEST_ROW_BYTES, _CHUNK_BYTES, _FEWEST_ROWS, _FEWEST_CHUNKS = 4096, 128 * 1024, 512, 4


def split_rows(ops: Sequence[Op], target: Target) -> list[Op]:
    split: list[Op] = []
    for op in ops:
        is_map = op.kind is kernel.for_ and not op.attrs["ordered"] and not target.bare_metal
        found = column_reductions(op) if is_map else []
        lengths = {reduction: _chunk_length(reduction, op) for reduction in found}
        split += _Splitter(op).split(lengths) if found and all(lengths.values()) else [op]
    return split


def _chunk_length(reduction: Op, loop: Op) -> int:
    """Zero if it is better left whole."""
    rows, row_bytes, length = reduction.attrs["extent"], row_bytes_of(reduction, loop), _FEWEST_ROWS
    if isinstance(row_bytes, int):
        if not 0 < row_bytes <= _WIDEST_ROW_BYTES:
            return 0
        length = 1 << max(_CHUNK_BYTES // row_bytes, length).bit_length() - 1
    is_short = isinstance(rows, int) and rows < _FEWEST_CHUNKS * length
    return 0 if is_short or reduction.attrs["combine"] not in ELEMENTWISE else length


class _Splitter(NestBuilder):
    def __init__(self, loop: Op) -> None:
        super().__init__(loop.location)
        self.body = loop.regions[0].ops[:-1]
        self.column, self.columns = loop.attrs["index"], loop.attrs["extent"]
        self.totals: dict[Op, Value] = {}

    def split(self, lengths: dict[Op, int]) -> list[Op]:
        with self.inside(Block()) as nests:
            for reduction, length in lengths.items():
                self.location = reduction.location
                self.reduce(reduction, length)
        return nests.ops

    def reduce(self, reduction: Op, length: int) -> None:
        """The last reduction's totals go straight into the rest of the body."""
        row, rows, dtype = (
            reduction.attrs["index"],
            reduction.attrs["extent"],
            reduction.result.dtype,
        )
        chunk, count = f"{row}_chunk", ceildiv(rows, length)
        first, position = symbol(chunk) * length, self.body.index(reduction)
        partials = self.add(kernel.alloc, (), [BufferType(count * self.columns, dtype)]).result
        at = symbol(chunk) * self.columns + symbol(self.column)
        with self.inside(Block()) as chunks:
            with self.inside(Block()) as columns:
                values = self.finished(self.body[:position], {})
                self.copy([reduction], values, {row: first + symbol(row)})
                columns.ops[-1].attrs["extent"] = minimum(length, rows - first)
                self.add(kernel.store, [values[reduction.result], partials], at=at)
            self.close(columns, self.column, self.columns)
        self.close(chunks, chunk, count)
        is_last = not any(op.regions for op in self.body[position + 1 :])
        if not is_last:
            self.totals[reduction] = self.add(
                kernel.alloc, (), [BufferType(self.columns, dtype)]
            ).result
        with self.inside(Block()) as columns:
            with self.inside(Block()) as merge:
                self.add(kernel.yield_, [self.load(partials, at)])
            attrs = {**reduction.attrs, "index": chunk, "extent": count, "merges": True}
            total = self.add(kernel.reduce, (), [reduction.result.type], [merge], **attrs).result
            if is_last:
                self.finished(self.body, {reduction.result: total})
            else:
                self.add(kernel.store, [total, self.totals[reduction]], at=symbol(self.column))
        self.close(columns, self.column, self.columns)

    def load(self, buffer: Value, at: Size) -> Value:
        return self.add(kernel.load, [buffer], [scalar_type(buffer.dtype)], at=at).result

    def finished(self, ops: Sequence[Op], values: dict[Value, Value]) -> dict[Value, Value]:
        """Copy `ops`, whose reductions have their totals."""
        for op in ops:
            if op in self.totals:
                values[op.result] = self.load(self.totals[op], symbol(self.column))
            elif not op.regions:
                self.copy([op], values, {})
        return values
