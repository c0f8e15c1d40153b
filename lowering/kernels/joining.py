"""Lowers `concatenate`. One that is only a part of another is written straight to its place."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from itertools import accumulate

from graphkiln.ir.core import Block, Op, Value, free_values
from graphkiln.ir.graph import indexing
from graphkiln.ir.sizes import Shape, Size, symbols_of
from graphkiln.lowering.kernels.places import Address, Stored
from graphkiln.lowering.kernels.writer import Destination, Writer, dense


class Joiner:
    def __init__(self, writer: Writer, entry_sizes: Iterable[str]) -> None:
        self._writer = writer
        self._entry_sizes = frozenset(entry_sizes)
        self._outer: dict[Value, Op] = {}
        self._buffers: dict[Op, Value] = {}

    def find_nested(self, block: Block) -> None:
        joins = [op for op in block.ops if op.kind is indexing.concatenate]
        if len(joins) < 2:
            return
        uses = Counter(
            x for op in block.ops for x in (free_values(op) if op.regions else op.operands)
        )
        results = {op.result for op in joins}
        for op in joins:
            # Its buffer is needed early, when a size that depends on data may not be known yet.
            if symbols_of(n for part in op.operands for n in part.shape) <= self._entry_sizes:
                self._outer |= {x: op for x in op.operands if x in results and uses[x] == 1}

    def is_nested(self, value: Value) -> bool:
        """If so, nothing can read it."""
        return value in self._outer

    def write(self, op: Op) -> None:
        whole = self._destination(op)
        for part, start in zip(op.operands, _starts(op), strict=False):
            if not self.is_nested(part):
                self._writer.write(part, part.shape, _part_of(whole, op, start))
        if not self.is_nested(op.result):
            self._writer.places.stored[op.result] = Stored(self._buffers[op])

    def _destination(self, op: Op) -> Destination:
        if outer := self._outer.get(op.result):
            start = _starts(outer)[outer.operands.index(op.result)]
            return _part_of(self._destination(outer), outer, start)
        if op not in self._buffers:
            self._buffers[op] = self._writer.allocate(op.result.type.size, op.result.dtype)
        return dense(self._buffers[op], op.result.shape)


def _starts(op: Op) -> list[Size]:
    return [0, *accumulate(part.shape[op.attrs["axis"]] for part in op.operands)]


def _part_of(whole: Destination, op: Op, start: Size) -> Destination:
    axis = op.attrs["axis"]

    def shifted(index: Shape) -> Address:
        return whole((*index[:axis], index[axis] + start, *index[axis + 1 :]))

    return shifted
