"""The pieces of a matrix product: packing, and the register tile.

Strides are arguments, so these functions are `shared`: a name fixes a body, and all products
with one dtype can use one copy.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from graphkiln.ir.core import Func, Module, Value
from graphkiln.ir.loops.builder import Index, LoopBuilder
from graphkiln.ir.loops.num import Num
from graphkiln.ir.sizes import Size
from graphkiln.ir.target import Target
from graphkiln.ir.types import INDEX, MemRefType, RegisterType, Type
from graphkiln.lowering.loops.lanes import Lanes, load_lanes

_SUMS_PER_PASS = 2
# Rows of a block are too short and too far apart for the hardware to see them coming.
_ROWS_AHEAD = 4
_CACHE_LINE_BITS = 512

_BUILT: dict[tuple[str, Target], Func] = {}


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
    if (name, caller.target) not in _BUILT:
        types: list[Type] = [*[MemRefType(element)] * arrays, *[INDEX] * sizes]
        b = LoopBuilder(Module("loops"), caller.target, name, types)
        body(b, *b.arguments[:arrays], *(Num(b, size) for size in b.arguments[arrays:]))
        b.finish().attrs["shared"] = True
        _BUILT[name, caller.target] = b.function
    return caller.module.functions.setdefault(name, _BUILT[name, caller.target])


def multiply_strip(caller: LoopBuilder, tile: Tile, left_step: int) -> Func:
    """Multiplies up to `tile.rows` rows of the left matrix, read in place, by packed panels.

    It adds to the sums that are there if some of the summed axis is `done` already. Rows beyond
    `rows` repeat the last one, so there is no code for edges.
    """

    def build(b: LoopBuilder, left: Value, panels: Value, sums: Value, *sizes: Num) -> None:
        left_at, row_stride, rows, depth, columns, sums_at, sums_stride, done = sizes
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
                b.branch(done.differs(0), added, lambda: totals), places, strict=True
            ):
                b.store(total, sums, at)

        b.loop(0, columns, tile.columns, one_tile)

    name = f"multiply_{tile.rows}x{tile.columns}_step{left_step}"
    return _shared(caller, name, tile.element, 3, 8, build)


class Panels(NamedTuple):
    """Packed memory: panels of `width` columns, each row of which is padded to whole vectors."""

    element: RegisterType
    width: int
    lanes: int

    @property
    def pitch(self) -> int:
        return -(-self.width // self.lanes) * self.lanes


def pack(caller: LoopBuilder, panels: Panels, depth_stride: Size, column_stride: Size) -> Func:
    """Copies `depth` by `columns` elements into panels. The padding holds zeros or copies.

    The strides only choose the method: the function takes them as arguments.
    """
    if column_stride == 1:
        method = _Packer.by_rows
    elif depth_stride == 1 and panels.width == panels.pitch:
        method = _Packer.by_columns
    else:
        method = _Packer.by_elements
    name = f"pack_{method.__name__}_{panels.width}"
    return _shared(caller, name, panels.element, 2, 5, lambda *xs: method(_Packer(panels, *xs)))


class _Packer:
    def __init__(
        self, panels: Panels, b: LoopBuilder, source: Value, packed: Value, *sizes: Num
    ) -> None:
        self.panels, self.b, self.source, self.packed = panels, b, source, packed
        self.at, self.depth_stride, self.column_stride, self.depth, self.columns = sizes
        self.count = (self.columns + (panels.width - 1)).as_unsigned().quotient(panels.width)

    def put(self, vector: Num, panel: Num, k: Num, offset: Index) -> None:
        pitch = self.panels.pitch
        self.b.store(vector, self.packed, panel * self.depth * pitch + k * pitch + offset)

    def by_rows(self) -> None:
        b, (element, width, lanes), pitch = self.b, self.panels, self.panels.pitch
        self.column_stride = b.index(1)
        whole = (self.columns + (width - pitch)).max(0).as_unsigned().quotient(width)

        def copy(k: Num, panel: Num) -> None:
            start = self.at + k * self.depth_stride + panel * width
            for offset in range(0, width, _CACHE_LINE_BITS // element.bits):
                b.prefetch(self.source, start + self.depth_stride * _ROWS_AHEAD + offset)
            for offset in range(0, pitch, lanes):
                self.put(b.load(self.source, start + offset, lanes), panel, k, offset)

        def row(k: Num) -> None:
            b.loop(0, whole, 1, lambda panel: copy(k, panel))
            self.copy_carefully(k, whole)

        b.loop(0, self.depth, 1, row)

    def by_columns(self) -> None:
        b, (_, width, lanes) = self.b, self.panels
        squares = self.depth & -lanes

        def turn(panel: Num, offset: Num) -> None:
            columns = (
                (panel * width + offset + lane).min(self.columns - 1) for lane in range(lanes)
            )
            starts = [self.at + column * self.column_stride for column in columns]

            def square(k: Num) -> None:
                for row, vector in enumerate(_transposed(b, self.source, [x + k for x in starts])):
                    self.put(vector, panel, k, offset + row * width)

            b.loop(0, squares, lanes, square)

        b.loop(0, self.count, 1, lambda panel: b.loop(0, width, lanes, lambda x: turn(panel, x)))
        b.loop(squares, self.depth, 1, lambda k: self.copy_carefully(k, 0))

    def by_elements(self) -> None:
        self.b.loop(0, self.depth, 1, lambda k: self.copy_carefully(k, 0))

    def copy_carefully(self, k: Num, first_panel: Index) -> None:
        """Copy row `k` of the panels from `first_panel` on, reading nothing beyond the edge."""
        b, (_, width, lanes) = self.b, self.panels

        def copy(panel: Num, offset: Num) -> None:
            column = (panel * width + offset).min(self.columns - 1)
            start = self.at + k * self.depth_stride + column * self.column_stride
            part = Lanes("", lanes, self.columns - column)
            self.put(load_lanes(b, self.source, start, self.column_stride, part), panel, k, offset)

        b.loop(
            first_panel,
            self.count,
            1,
            lambda panel: b.loop(0, width, lanes, lambda x: copy(panel, x)),
        )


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
