"""What the schedules of `kernel.contract` share: counting through loops, and the epilogue."""

from __future__ import annotations

from collections.abc import Sequence

from graphkiln.ir import kernel
from graphkiln.ir.core import Block, Op, Value
from graphkiln.ir.loops.num import Num
from graphkiln.ir.sizes import Size, Symbolic, coefficient, product, symbol
from graphkiln.ir.types import BufferType
from graphkiln.lowering.kernels.spaces import Loop
from graphkiln.lowering.loops.nests import NestEmitter, Span
from graphkiln.lowering.loops.schedule import Vectors, native_lanes
from graphkiln.lowering.loops.tiles import Tile


def loops_of(op: Op) -> tuple[list[Loop], list[Loop]]:
    """The loops over the result, and those that are summed."""
    loops = list(map(Loop, op.attrs["indices"], op.attrs["extents"]))
    return loops[: -op.attrs["summed"]], loops[-op.attrs["summed"] :]


def merged(loops: Sequence[Loop], offsets: Sequence[Size]) -> list[Loop]:
    """Where all `offsets` run on evenly from one loop to the next, the inner stands for both."""
    result: list[Loop] = []
    for loop in loops:
        if result and all(
            coefficient(at, result[-1].name) == coefficient(at, loop.name) * loop.extent
            for at in offsets
        ):
            loop = Loop(loop.name, result.pop().extent * loop.extent)
        result.append(loop)
    return result


class Counter:
    """Runs one number through several loops. Only the given `offsets` come out right."""

    def __init__(self, emitter: NestEmitter, loops: Sequence[Loop], offsets: Sequence[Size] = ()):
        self.emitter = emitter
        self.names = [loop.name for loop in loops]
        self.loops = merged(loops, offsets) if offsets else loops
        self.extent = product(loop.extent for loop in loops)

    def reset(self) -> None:
        self.emitter.symbols.update(dict.fromkeys(self.names, self.emitter.b.index(0)))

    def move_to(self, number: Num) -> None:
        """Give the loops' indices their values."""
        self.reset()
        for loop in reversed(self.loops):
            position = number
            if loop is not self.loops[0] and loop.extent != 1:
                extent, number = self.emitter.size(loop.extent), number.as_unsigned()
                position, number = number.remainder(extent), number.quotient(extent)
            if loop.extent != 1:
                self.emitter.symbols[loop.name] = position.as_unsigned(False)


class Matrices:
    """A contraction's loops by their roles: the batch, the rows, the column and the summed."""

    def __init__(self, emitter: NestEmitter, op: Op) -> None:
        self.emitter, self.b, self.op = emitter, emitter.b, op
        self.dtype = op.regions[0].arguments[0].dtype
        self.left_at, self.right_at = left_at, right_at = op.attrs["left_at"], op.attrs["right_at"]
        (*others, self.column), summed = loops_of(op)
        rows = [loop for loop in others if coefficient(right_at, loop.name) == 0]
        self.row_loops = rows
        self.batch = [loop for loop in others if loop not in rows]
        self.batch_size = product(loop.extent for loop in self.batch)
        self.left_rows = Counter(emitter, rows, [left_at])
        self.result_rows = Counter(emitter, rows, epilogue_offsets(op))
        self.summed = Counter(emitter, summed, [left_at, right_at])


def block_span(emitter: NestEmitter, number: str, length: Size, extent: Size) -> Span:
    """Block number `number` of `range(extent)`. An only block has constant ends."""
    if isinstance(length, int) and isinstance(extent, int) and length >= extent:
        return Span(emitter.b.index(0), emitter.size(extent))
    start = emitter.symbols[number] * emitter.size(length)
    return Span(start, (start + emitter.size(length)).min(emitter.size(extent)))


def even_span(emitter: NestEmitter, number: str, parts: Size, extent: Size) -> Span:
    """Part number `number` of `range(extent)`, cut into `parts` that differ by one at most."""
    if parts == 1:
        return Span(emitter.b.index(0), emitter.size(extent))
    part, count, total = emitter.symbols[number], emitter.size(parts), emitter.size(extent)
    length, longer = total.as_unsigned().quotient(count), total.as_unsigned().remainder(count)
    return Span(*(k * length + k.min(longer) for k in (part, part + 1)))


def epilogue_offsets(op: Op) -> list[Size]:
    body = op.regions[0].ops
    return [x for inner in body for x in inner.attrs.values() if isinstance(x, Symbolic)]


def run_epilogue(
    emitter: NestEmitter, op: Op, tile: Tile, columns: Span, sums: Value, sums_at: Num
) -> None:
    """Run the op's body on the finished sums of the current row, which begin at `sums_at`."""
    column, body = loops_of(op)[0][-1], op.regions[0]
    buffer, origin = Value(BufferType(0, body.arguments[0].dtype)), f"{column.name}_sums"
    emitter.memories[buffer] = sums
    emitter.symbols[origin] = sums_at - columns.start
    load = Op(kernel.load, [buffer], (), {"at": symbol(origin) + symbol(column.name)})
    load.results = tuple(body.arguments)
    block = Block()
    block.ops = [load, *body.ops]
    attrs = {"index": column.name, "extent": column.extent, "ordered": False}
    across = Op(kernel.for_, (), (), attrs, [block])
    emitter.spans[across] = columns
    lanes = min(native_lanes([across], emitter.b.target), tile.lanes)
    if lanes > 1:
        # The sums beyond this block's columns are another task's, so no vector may reach back.
        emitter.vectors[across] = Vectors(lanes, 2 - tile.vectors % 2, may_overlap=False)
    emitter.run([across])
