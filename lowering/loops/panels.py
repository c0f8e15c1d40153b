"""Copies blocks of a matrix into panels, the form in which a register tile reads them fastest."""

from __future__ import annotations

from typing import NamedTuple

from graphkiln.ir.core import Value
from graphkiln.ir.loops.builder import Index, LoopBuilder
from graphkiln.ir.loops.halves import widened, working_type
from graphkiln.ir.loops.num import Num
from graphkiln.ir.types import F32, I64, INDEX, RegisterType
from graphkiln.lowering.loops.lanes import Lanes, load_lanes
from graphkiln.lowering.loops.tiles import CACHE_LINE_BITS, Strip, Tile, call_shared

# Rows of a block are too short and too far apart for the hardware to see them coming.
_ROWS_AHEAD = 4


class Panels(NamedTuple):
    """Packed memory: panels of `width` columns, which are whole vectors."""

    element: RegisterType
    width: int
    lanes: int


def pack(b: LoopBuilder, panels: Panels, source: Value, packed: Value, *sizes: Index) -> None:
    """Copies a block into panels, and widens halves. The padding holds zeros or copies.

    The `sizes` are the block's start, its strides along the depth and the columns, its depth and
    its columns, and then the start of the panels and the step between them.
    """
    depth_stride, column_stride = (b.index(stride).known for stride in sizes[1:3])
    if column_stride == 1:
        method = _Packer.by_rows
    elif depth_stride == 1:
        method = _Packer.by_columns
    else:
        method = _Packer.by_elements
    name = f"pack_{method.__name__}_{panels.width}"
    call_shared(b, name, [source, packed, *sizes], lambda *xs: method(_Packer(panels, *xs)))


def with_left_widened(b: LoopBuilder, tile: Tile, strip: Strip, scratch: Value) -> Strip:
    """`strip`, with its rows copied to `scratch` as one segment of float32 if they are halves."""
    if not strip.left.type.element.is_half:
        return strip
    depth = b.index(strip.segments) * strip.run

    def copy(row: Num) -> None:
        start = b.load(strip.starts, row)

        def segment(number: Num) -> None:
            at = start + b.load(strip.offsets, number).convert(INDEX)
            to = row * depth + number * strip.run
            call_shared(
                b, "widen", [strip.left, scratch, at, strip.left_step, strip.run, to], _widen
            )

        b.loop(0, strip.segments, 1, segment)
        b.store(row * depth, strip.starts, row)

    b.loop(0, tile.rows, 1, copy)
    offsets = b.stack_memory(I64, 1)
    b.store(b.constant(0, I64), offsets, 0)
    return strip._replace(left=scratch, offsets=offsets, segments=1, run=depth, left_step=1)


def _widen(b: LoopBuilder, halves: Value, wide: Value, *sizes: Num) -> None:
    """Copies `count` halves that lie `stride` apart to adjacent float32s."""
    (at, stride, count, to), lanes = sizes, b.target.lanes(F32.bits // 8)

    def copy(k: Num, width: int) -> None:
        b.store(widened(b.load(halves, at + k * stride, width)), wide, to + k)

    whole = stride.equals(1).where(count & -lanes, 0)
    b.loop(0, whole, lanes, lambda k: copy(k, lanes))
    b.loop(whole, count, 1, lambda k: copy(k, 1))


class _Packer:
    def __init__(
        self, panels: Panels, b: LoopBuilder, source: Value, packed: Value, *sizes: Num
    ) -> None:
        self.panels, self.b, self.source, self.packed = panels, b, source, packed
        self.at, self.depth_stride, self.column_stride, self.depth, self.columns = sizes[:5]
        self.packed_at, self.panel_step = sizes[5:]
        self.count = (self.columns + (panels.width - 1)).as_unsigned().quotient(panels.width)

    def put(self, vector: Num, panel: Num, k: Num, offset: Index) -> None:
        at = self.packed_at + panel * self.panel_step + k * self.panels.width + offset
        self.b.store(widened(vector), self.packed, at)

    def by_rows(self) -> None:
        b, (_, width, lanes) = self.b, self.panels
        self.column_stride = b.index(1)
        whole = self.columns.as_unsigned().quotient(width)

        def copy(k: Num, panel: Num) -> None:
            start = self.at + k * self.depth_stride + panel * width
            for offset in range(0, width, CACHE_LINE_BITS // self.source.type.element.bits):
                b.prefetch(self.source, start + self.depth_stride * _ROWS_AHEAD + offset)
            for offset in range(0, width, lanes):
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
                for row, vector in enumerate(
                    transposed_square(b, self.source, [x + k for x in starts])
                ):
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


def transposed_square(b: LoopBuilder, memory: Value, starts: list[Num]) -> list[Num]:
    """The square whose rows begin at `starts`, turned so that they are its columns."""
    lanes = len(starts)
    # Shuffles within 16 bytes are the cheap ones, so the loads put the larger blocks in place.
    block = min(lanes, 128 // working_type(memory.type.element).bits)
    result = []
    for first in range(0, lanes, block):
        vectors: list[Num] = []
        for row in range(block):
            parts = [b.load(memory, start + first, block) for start in starts[row::block]]
            while len(parts) > 1:
                pairs = zip(parts[::2], parts[1::2], strict=True)
                parts = [x.shuffle(range(2 * x.type.lanes), y) for x, y in pairs]
            vectors += map(widened, parts)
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
