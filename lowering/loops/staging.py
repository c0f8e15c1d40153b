"""Transposes between memory and vectors, for accesses that run along an inner loop.

Each lane then has a row of its own. The inner loop runs in blocks, and a block's columns pass
through a tile on the stack, which becomes registers if the block is unrolled.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from graphkiln.ir import kernel
from graphkiln.ir.core import Op, Value
from graphkiln.ir.loops.builder import LoopBuilder
from graphkiln.ir.loops.num import Num
from graphkiln.ir.sizes import coefficient, is_nonnegative, symbols_of
from graphkiln.lowering.loops.accumulate import State
from graphkiln.lowering.loops.lanes import Lanes
from graphkiln.lowering.loops.shuffles import PART_BITS, interleaved, joined, transposed
from graphkiln.lowering.strides import (
    WIDEST_SHUFFLED_STRIDE,
    buffer_of,
    crosswise,
    is_in_place,
    stride_surprises,
    usual_stride,
)
from graphkiln.lowering.work import work_in

if TYPE_CHECKING:
    from graphkiln.lowering.loops.nests import NestEmitter, Pass, Span

_SHORTEST_BLOCK, _LONGEST_BLOCK = 8, 16
_MOST_UNROLLED_WORK = 80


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


def _is_one_block(loop: Op) -> bool:
    return isinstance(loop.attrs["extent"], int) and loop.attrs["extent"] <= _LONGEST_BLOCK


def _tile(
    emitter: NestEmitter, access: Op, loop: Op, first: Num, length: int, lanes: Lanes
) -> Tile:
    """That of the `length` passes of `loop` from `first` on. It is filled if `access` is a load."""
    index = loop.attrs["index"]
    emitter.symbols[index] = first + (0 if usual_stride(access, index) == 1 else length - 1)
    tile = Tile(emitter.b, *emitter.place(access, lanes), lanes.width, length)
    if access.kind is kernel.load:
        tile.read()
    return tile


class Stager:
    def __init__(self) -> None:
        # The accesses that go to a column of a tile for now.
        self.columns: dict[Op, tuple[Tile, Num | int]] = {}
        self._read_early: dict[Op, Tile] = {}

    @contextmanager
    def reading_early(self, emitter: NestEmitter, loop: Op, lanes: Lanes) -> Iterator[None]:
        """Fill those tiles of the short loops in `loop` that are the same in all its passes."""
        before, index = dict(self._read_early), loop.attrs["index"]
        written = {buffer_of(op) for op in loop.walk() if op.kind is kernel.store}
        for short in (op for op in loop.regions[0].ops if op.regions and _is_one_block(op)):
            for access in crosswise(short, lanes.loop):
                at, length = access.attrs["at"], short.attrs["extent"]
                is_fixed = index not in symbols_of((at,)) and buffer_of(access) not in written
                if is_fixed and coefficient(at, short.attrs["index"]) in (1, -1):
                    self._read_early[access] = _tile(
                        emitter, access, short, emitter.b.index(0), length, lanes
                    )
        yield
        self._read_early = before

    def run_in_blocks(
        self,
        emitter: NestEmitter,
        loop: Op,
        accesses: Sequence[Op],
        span: Span,
        lanes: Lanes,
        body: Pass,
        state: State,
    ) -> State:
        """Run `body` through `span`, with `accesses` staged in all the passes that fill a block."""
        b, (start, stop), index = emitter.b, span, loop.attrs["index"]
        narrowest = min(buffer_of(x).dtype.itemsize for x in accesses)
        length = (
            loop.attrs["extent"]
            if _is_one_block(loop)
            else max(_SHORTEST_BLOCK, PART_BITS // 8 // narrowest)
        )
        may_overlap = loop.attrs.get("ordered") is False and not is_in_place(loop)

        def block(first: Num, *state: Num) -> State:
            first = first.min(stop - length) if may_overlap else first
            tiles = {
                x: self._read_early.get(x) or _tile(emitter, x, loop, first, length, lanes)
                for x in accesses
            }

            def one_pass(number: Num | int, *state: Num) -> State:
                for access, tile in tiles.items():
                    is_forward = usual_stride(access, index) == 1
                    self.columns[access] = tile, number if is_forward else length - 1 - number
                return body(first + number, state)

            if is_nonnegative(_MOST_UNROLLED_WORK - length * work_in(loop.regions[0].ops)):
                for number in range(length):
                    state = tuple(one_pass(number, *state))
            else:
                state = tuple(b.loop(0, length, 1, one_pass, state))
            for access, tile in tiles.items():
                del self.columns[access]
                if access.kind is kernel.store:
                    tile.write()
            return state

        if start.known is not None and stop.known is not None:
            count = int(stop.known - start.known)
            end = b.index(
                int(stop.known) - (0 if may_overlap and count >= length else count % length)
            )
        elif may_overlap:
            end = (stop - start >= length).where(stop, start)
        else:
            end = stop - (stop - start).as_unsigned().remainder(length)
        for surprise in stride_surprises(accesses, index):
            end = emitter.size(surprise).equals(0).where(end, start)
        state = b.loop(start, end, length, block, state)
        return b.loop(end, stop, 1, lambda at, *carried: body(at, carried), state)
