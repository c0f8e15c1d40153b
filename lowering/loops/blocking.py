"""Chooses the register tile and the cache blocks of a matrix product."""

from collections.abc import Callable
from typing import NamedTuple

from graphkiln.ir.sizes import Shape, Size, ceildiv, floordiv, maximum, minimum, product
from graphkiln.ir.target import Target
from graphkiln.ir.types import DType, register_type
from graphkiln.lowering.loops.tiles import Tile

# Strips of a transposed left matrix that are packed at once, to use whole cache lines of it.
PACKED_STRIPS = 8

# Vector multiplications that make a task worth handing to another thread.
_TASK_WORK = 16_000
_TASKS_PER_THREAD = 4
# Bounds the scratch for sums. The right matrix is packed again for each block of so many rows.
_MOST_ROWS = 768
# Below these, a block spends too much of its time on fetching the left matrix, or on packing.
_FEWEST_PANELS, _FEWEST_STRIPS = 4, 16
# An operand whose elements are each multiplied no more often than this is read in place.
_USES_THAT_REPAY_PACKING = 256
_CACHE_WAY_BYTES, _WIDE_PANEL_BYTES = 4096, 256
# If idle rows in the last strip are a larger share than this, it is worth a tile of its own.
_MOST_IDLE_ROWS = 1 / 40

# Stands a symbol in for a size that is not constant, which keeps expressions short.
Namer = Callable[[Size], Size]


class Packing(NamedTuple):
    """Which operands each task copies into panels."""

    left: bool
    right: bool


class Depth(NamedTuple):
    """One pass sums so many segments, and so much of the run of each."""

    segments: Size
    run: int
    most_segments: int
    most: int
    is_all: bool


class Blocks(NamedTuple):
    rows: Size
    columns: Size
    most_rows: int
    most_columns: int


def even_part(size: Size, longest: int) -> int:
    """The length of the fewest equal parts that cover `size` and are at most `longest`."""
    if not isinstance(size, int):
        return longest
    parts = -(-size // longest)
    return -(-size // parts) if size else 1


def choose_tile(dtype: DType, rows: Size, columns: Size, target: Target) -> Tile:
    """Its width depends on `columns` alone."""
    lanes = target.lanes(dtype.itemsize)
    vectors = even_part(ceildiv(columns, lanes), target.vector_registers // 8)
    # The other registers hold one row of a panel, an element of the left matrix and a product.
    tallest = min((target.vector_registers - vectors - 2) // vectors, 6 if vectors > 1 else 8)
    height, last_rows = even_part(rows, tallest), 0
    if isinstance(rows, int) and -rows % height > rows * _MOST_IDLE_ROWS:
        last_rows = rows % height
    return Tile(register_type(dtype), height, vectors, lanes, last_rows)


def _panel_row_bytes(tile: Tile) -> int:
    return tile.columns * tile.element.bits // 8


def _is_crowded(step: Size, tile: Tile) -> bool:
    """Whether rows that lie `step` elements apart may all fall into the same sets of a cache."""
    return not isinstance(step, int) or step * tile.element.bits // 8 % _CACHE_WAY_BYTES == 0


def is_worth_packing_left(columns: Size, step: Size, tile: Tile) -> bool:
    """For a transposed left matrix, whose columns lie `step` elements apart."""
    most = tile.columns if _is_crowded(step, tile) else _USES_THAT_REPAY_PACKING
    return not isinstance(columns, int) or columns > most


def suits_reading_in_place(extents: Shape, step: Size, tile: Tile, target: Target) -> bool:
    """For a right matrix whose rows are contiguous, and lie `step` elements apart."""
    rows, columns, summed = extents
    if not isinstance(columns, int) or not isinstance(step, int) or columns % tile.columns:
        return False
    most, step_bytes = _USES_THAT_REPAY_PACKING, abs(step) * tile.element.bits // 8
    is_wide = _panel_row_bytes(tile) >= _WIDE_PANEL_BYTES
    if step_bytes >= _CACHE_WAY_BYTES:
        # Each row is on a page of its own, which only a wide panel uses enough of.
        most = most // 4 if is_wide else 0
    elif is_wide and isinstance(summed, int) and summed * step_bytes <= target.l2_bytes // 4:
        # It stays in L2 as it is, and every task would pack it again.
        return True
    return step == tile.columns or (isinstance(rows, int) and rows <= most)


def _deepest(tile: Tile, target: Target) -> int:
    """A strip of the left matrix takes about a third of L1, and a few panels fit in half of L2."""
    in_l2 = target.l2_bytes // 2 // (_FEWEST_PANELS * _panel_row_bytes(tile))
    return max(1, min(target.l1_bytes * 3 // 256, in_l2) // tile.lanes) * tile.lanes


def choose_depth(segments: Size, run: Size, tile: Tile, target: Target, name: Namer) -> Depth:
    deepest = _deepest(tile, target)
    if segments != 1 and not isinstance(run, int):
        return Depth(name(maximum(deepest // maximum(run, 1), 1)), deepest, deepest, deepest, False)
    # It is better to go a little deeper than to cut a window in two.
    roomy = deepest if segments == 1 else deepest * 5 // 4
    if isinstance(run, int) and run <= roomy:
        group = even_part(segments, roomy // run)
        return Depth(group, run, group, group * run, group == segments)
    part = -(-even_part(run, deepest) // tile.lanes) * tile.lanes
    return Depth(1, part, 1, part, False)


def widest_block(tile: Tile, depth: int, packing: Packing, target: Target) -> int:
    """In panels."""
    # Panels that are read in place leave room for the next block, which is on its way.
    room = target.l2_bytes // (2 if packing.right else 4)
    if packing.left:
        # Each block packs the left matrix anew, which is worth more than staying inside L2.
        room = target.l2_bytes * 4
    return max(1, room // max(depth, _deepest(tile, target) // 4) // _panel_row_bytes(tile))


def choose_blocks(
    extents: Shape, tile: Tile, depth: int, packing: Packing, target: Target, name: Namer
) -> Blocks:
    batch, rows, columns, _ = extents
    widest, tallest = widest_block(tile, depth, packing, target), _MOST_ROWS // tile.rows

    def share(total: Size, parts: Size) -> Size:
        return name(maximum(ceildiv(total, parts), 1))

    panels, strips = share(columns, tile.columns), share(rows, tile.rows)
    worth = name(floordiv(product(extents), tile.lanes * _TASK_WORK))
    most_tasks = target.threads * _TASKS_PER_THREAD if target.threads > 1 else 1
    needed, welcome = (share(minimum(worth, x), batch) for x in (target.threads, most_tasks))

    # Narrower blocks cost nothing to pack, so columns are shared out first, and evenly.
    fewest = share(panels, widest)
    most = name(floordiv(panels, _FEWEST_PANELS))
    parts = fewest if packing.left else name(maximum(fewest, minimum(welcome, most)))
    if not packing.left and isinstance(strips, int) and strips < 2 * _FEWEST_STRIPS:
        most = panels
    block_panels = share(panels, maximum(fewest, minimum(share(parts, needed) * needed, most)))
    parts = share(panels, block_panels)
    row_parts = name(minimum(share(welcome, parts), floordiv(strips, _FEWEST_STRIPS)))
    row_parts = maximum(maximum(row_parts, share(needed, parts)), share(strips, tallest))
    block_strips = share(strips, row_parts)
    return Blocks(
        block_strips * tile.rows,
        block_panels * tile.columns,
        _bound(block_strips, strips, tallest) * tile.rows,
        _bound(block_panels, panels, widest) * tile.columns,
    )


def _bound(*sizes: Size) -> int:
    return min(size for size in sizes if isinstance(size, int))
