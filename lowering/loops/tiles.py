"""The pieces of a matrix product: packing, and the register tile.

Strides are arguments, so these functions are `shared`: a name fixes a body, and all products
with one dtype can use one copy.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from graphkiln.ir.core import Func, Value
from graphkiln.ir.loops.builder import LoopBuilder
from graphkiln.ir.loops.num import Num
from graphkiln.ir.sizes import Size
from graphkiln.ir.types import INDEX, MemRefType, RegisterType, Type
from graphkiln.lowering.loops.lanes import Lanes, load_lanes

_SUMS_PER_PASS = 4


class Tile(NamedTuple):
    """`rows` by `vectors` accumulators of `lanes` elements."""

    element: RegisterType
    rows: int
    vectors: int
    lanes: int

    @property
    def columns(self) -> int:
        return self.vectors * self.lanes


def _shared(
    caller: LoopBuilder,
    name: str,
    element: RegisterType,
    arrays: int,
    sizes: int,
    body: Callable[..., None],
) -> Func:
    """The function `name`, built at its first use as `body(builder, *arrays, *sizes)`."""
    name = f"graphkiln.{name}.{element}"
    if name not in caller.module.functions:
        types: list[Type] = [*[MemRefType(element)] * arrays, *[INDEX] * sizes]
        b = LoopBuilder(caller.module, caller.target, name, types)
        body(b, *b.arguments[:arrays], *(Num(b, size) for size in b.arguments[arrays:]))
        b.finish().attrs["shared"] = True
    return caller.module.functions[name]


def multiply_strip(caller: LoopBuilder, tile: Tile, left_step: int) -> Func:
    """Multiplies up to `tile.rows` rows of the left matrix, read in place, by packed panels.

    It stores the sums if `fresh` is 1, and else adds them to what is there. Rows beyond `rows`
    repeat the last one, so there is no code for edges.
    """

    def build(b: LoopBuilder, left: Value, panels: Value, sums: Value, *sizes: Num) -> None:
        left_at, row_stride, rows, depth, columns, sums_at, sums_stride, fresh = sizes
        starts = [left_at + (rows - 1).min(row) * row_stride for row in range(tile.rows)]

        def one_tile(column: Num) -> None:
            def step(k: Num, offset: int, totals: Sequence[Num]) -> list[Num]:
                at = column * depth + k * tile.columns + offset * tile.columns
                right = [
                    b.load(panels, at + v * tile.lanes, tile.lanes) for v in range(tile.vectors)
                ]
                results = []
                for row, start in enumerate(starts):
                    factor = b.load(left, start + k * left_step + offset * left_step)
                    row_totals = totals[row * tile.vectors :]
                    results += [
                        factor.multiply_add(x, y) for x, y in zip(right, row_totals, strict=False)
                    ]
                return results

            def steps(k: Num, *totals: Num) -> Sequence[Num]:
                state: Sequence[Num] = totals
                for offset in range(_SUMS_PER_PASS):
                    state = step(k, offset, state)
                return state

            zeros = [b.constant(0, tile.element.with_lanes(tile.lanes))] * (
                tile.rows * tile.vectors
            )
            whole = depth & -_SUMS_PER_PASS
            totals = b.loop(0, whole, _SUMS_PER_PASS, steps, zeros)
            totals = b.loop(whole, depth, 1, lambda k, *totals: step(k, 0, totals), totals)
            places = [
                sums_at + sums_stride * row + column + vector * tile.lanes
                for row in range(tile.rows)
                for vector in range(tile.vectors)
            ]

            def added() -> list[Num]:
                return [
                    x + b.load(sums, at, tile.lanes) for x, at in zip(totals, places, strict=True)
                ]

            for total, at in zip(
                b.branch(fresh.equals(0), added, lambda: totals), places, strict=True
            ):
                b.store(total, sums, at)

        b.loop(0, columns, tile.columns, one_tile)

    name = f"multiply_{tile.rows}x{tile.columns}_step{left_step}"
    return _shared(caller, name, tile.element, 3, 8, build)


def pack_panels(
    caller: LoopBuilder, element: RegisterType, width: int, lanes: int, strides: tuple[Size, Size]
) -> Func:
    """Copies `depth` by `columns` elements into panels that are each `depth` by `width`.

    `strides`, along the depth and the columns, choose the method. Beyond `columns` the last panel
    holds zeros or copies.
    """
    by_rows, transposing = strides[1] == 1, strides[1] != 1 and strides[0] == 1

    def build(b: LoopBuilder, source: Value, panels: Value, *sizes: Num) -> None:
        at, depth_stride, column_stride, depth, columns = sizes
        column_stride = b.index(1) if by_rows else column_stride

        def copy(k: Num, column: Num, *, whole: bool) -> None:
            def one_vector(offset: Num) -> None:
                first = column + offset if whole else (column + offset).min(columns - 1)
                part = Lanes("", lanes, None if whole else columns - first)
                start = at + k * depth_stride + first * column_stride
                vector = load_lanes(b, source, start, column_stride, part).spread(lanes)
                b.store(vector, panels, column * depth + k * width + offset)

            if whole:
                for offset in range(0, width, lanes):
                    one_vector(b.index(offset))
            else:
                b.loop(0, width, lanes, one_vector)

        def copy_row(k: Num) -> None:
            filled = columns - columns.as_unsigned().remainder(width) if by_rows else b.index(0)
            if by_rows:
                b.loop(0, filled, width, lambda column: copy(k, column, whole=True))
            b.loop(filled, columns, width, lambda column: copy(k, column, whole=False))

        done = depth & -lanes if transposing else b.index(0)

        def turn_columns(column: Num) -> None:
            starts = [
                at + (column + lane).min(columns - 1) * column_stride for lane in range(lanes)
            ]
            within = column.as_unsigned().remainder(width)

            def turn_square(k: Num) -> None:
                for row, vector in enumerate(_transposed(b, source, [x + k for x in starts])):
                    b.store(
                        vector, panels, (column - within) * depth + within + k * width + row * width
                    )

            b.loop(0, done, lanes, turn_square)

        if transposing:
            padded = columns + (width - 1)
            b.loop(0, padded - padded.as_unsigned().remainder(width), lanes, turn_columns)
        b.loop(done, depth, 1, copy_row)

    method = "rows" if by_rows else "columns" if transposing else "elements"
    return _shared(caller, f"pack_{method}_{width}", element, 2, 5, build)


def _transposed(b: LoopBuilder, memory: Value, starts: list[Num]) -> list[Num]:
    """The square whose rows begin at `starts`, turned so that they are its columns."""
    lanes = len(starts)
    # Shuffles within 16 bytes are the cheap ones, so the loads put the larger blocks in place.
    block = min(lanes, 128 // memory.type.element.bits)
    result = []
    for first in range(0, lanes, block):
        vectors = []
        for row in range(block):
            parts = [b.load(memory, start + first, block) for start in starts[row::block]]
            while len(parts) > 1:
                pairs = zip(parts[::2], parts[1::2], strict=True)
                parts = [x.shuffle(range(2 * x.type.lanes), y) for x, y in pairs]
            vectors += parts
        for _ in range(block.bit_length() - 1):
            pairs = zip(vectors[: block // 2], vectors[block // 2 :], strict=True)
            vectors = [_zip_blocks(x, y, block, half) for x, y in pairs for half in (0, 1)]
        result += vectors
    return result


def _zip_blocks(x: Num, y: Num, block: int, half: int) -> Num:
    """In each block of lanes, one half of those of `x` and `y` in turn."""
    lanes = x.type.lanes
    positions = [
        start + half * block // 2 + lane + other
        for start in range(0, lanes, block)
        for lane in range(block // 2)
        for other in (0, lanes)
    ]
    return x.shuffle(positions, y)
