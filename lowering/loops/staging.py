"""Transposes between memory and vectors, for accesses that run along an inner loop.

Each lane then has a row of its own. The inner loop runs in blocks, and a block's columns pass
through a tile on the stack, which becomes registers if the block is unrolled.
"""

from __future__ import annotations

from collections.abc import Iterator

from graphkiln.ir.core import Value
from graphkiln.ir.loops.builder import LoopBuilder
from graphkiln.ir.loops.num import Num
from graphkiln.ir.sizes import Size
from graphkiln.lowering.loops.shuffles import PART_BITS, interleaved, joined, transposed
from graphkiln.lowering.strides import WIDEST_SHUFFLED_STRIDE

_SHORTEST_BLOCK, _LONGEST_BLOCK = 8, 16


def block_length(extent: Size, narrowest_bits: int) -> int:
    if isinstance(extent, int) and extent <= _LONGEST_BLOCK:
        return extent
    return max(_SHORTEST_BLOCK, PART_BITS // narrowest_bits)


class Tile:
    """`columns` adjacent elements from each of `rows` rows, which lie `stride` apart."""

    def __init__(
        self, b: LoopBuilder, memory: Value, at: Num, stride: Num, rows: int, columns: int
    ) -> None:
        self.b, self.memory, self.at, self.stride = b, memory, at, stride
        self.rows, self.columns = rows, columns
        self.cells = b.stack_memory(memory.type.element, rows * columns)
        bits = memory.type.element.bits
        self.side = min(PART_BITS // bits, rows, 1 << columns.bit_length() - 1)
        self.is_dense = stride.known == columns <= WIDEST_SHUFFLED_STRIDE

    def get(self, column: Num | int) -> Num:
        return self.b.load(self.cells, column * self.rows, self.rows)

    def put(self, column: Num | int, vector: Num) -> None:
        self.b.store(vector.spread(self.rows), self.cells, column * self.rows)

    def _squares(self) -> Iterator[int]:
        """The first column of each square. The last may reach back."""
        return (min(x, self.columns - self.side) for x in range(0, self.columns, self.side))

    def _row(self, number: int) -> Num:
        return self.at + self.stride * number

    def read(self) -> None:
        b, rows, side = self.b, self.rows, self.side
        if self.is_dense:
            whole = b.load(self.memory, self.at, rows * self.columns)
            for column in range(self.columns):
                self.put(column, whole.shuffle(range(column, whole.type.lanes, self.columns)))
            return
        for first in self._squares():
            pieces = [b.load(self.memory, self._row(row) + first, side) for row in range(rows)]
            for column, vector in enumerate(
                transposed([joined(pieces[k::side]) for k in range(side)])
            ):
                self.put(first + column, vector)

    def write(self) -> None:
        b, side = self.b, self.side
        if self.is_dense:
            b.store(interleaved(list(map(self.get, range(self.columns)))), self.memory, self.at)
            return
        for first in self._squares():
            vectors = transposed([self.get(first + column) for column in range(side)])
            for row in range(self.rows):
                piece = vectors[row % side].shuffle(
                    range(row - row % side, row - row % side + side)
                )
                b.store(piece, self.memory, self._row(row) + first)
