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


class Blocks(NamedTuple):
    rows: Size
    columns: Size
    depth: int
    most_rows: int
    most_columns: int


def _even_part(size: Size, longest: int) -> int:
    """The length of the fewest equal parts that cover `size` and are at most `longest`."""
    if not isinstance(size, int):
        return longest
    parts = -(-size // longest)
    return -(-size // parts) if size else 1


def choose_tile(dtype: DType, rows: Size, columns: Size, target: Target) -> Tile:
    lanes = target.lanes(dtype.itemsize)
    vectors = _even_part(ceildiv(columns, lanes), target.vector_registers // 8)
    # The other registers hold one row of a panel, an element of the left matrix and a product.
    tallest = min((target.vector_registers - vectors - 2) // vectors, 6 if vectors > 1 else 8)
    return Tile(register_type(dtype), _even_part(rows, tallest), vectors, lanes)


def choose_blocks(
    extents: Shape, tile: Tile, target: Target, name: Callable[[Size], Size], *, packs_left: bool
) -> Blocks:
    """`name` stands a symbol in for a size that is not constant, which keeps expressions short."""
    *batch, rows, columns, summed = extents
    itemsize = tile.element.bits // 8
    # A strip of the left matrix takes about a third of L1, and a few panels must fit in half of L2.
    panel_row_bytes = tile.columns * itemsize
    deepest = min(
        target.l1_bytes * 3 // 256, target.l2_bytes // 2 // (_FEWEST_PANELS * panel_row_bytes)
    )
    deepest = max(1, deepest // tile.lanes) * tile.lanes
    depth = -(-_even_part(summed, deepest) // tile.lanes) * tile.lanes
    # Each block packs the left matrix anew, which is worth more than staying inside L2.
    room = target.l2_bytes * 4 if packs_left else target.l2_bytes // 2
    widest = max(1, room // max(depth, deepest // 4) // panel_row_bytes)
    tallest = _MOST_ROWS // tile.rows

    def share(total: Size, parts: Size) -> Size:
        return name(maximum(ceildiv(total, parts), 1))

    panels, strips = share(columns, tile.columns), share(rows, tile.rows)
    worth = name(floordiv(product(extents), tile.lanes * _TASK_WORK))
    most_tasks = target.threads * _TASKS_PER_THREAD if target.threads > 1 else 1
    needed, welcome = (
        share(minimum(worth, x), product(batch)) for x in (target.threads, most_tasks)
    )

    # Narrower blocks cost nothing to pack, so columns are shared out first, and evenly.
    fewest, most = share(panels, widest), name(floordiv(panels, _FEWEST_PANELS))
    parts = fewest if packs_left else name(maximum(fewest, minimum(welcome, most)))
    block_panels = share(panels, maximum(fewest, minimum(share(parts, needed) * needed, most)))
    parts = share(panels, block_panels)
    row_parts = name(minimum(share(welcome, parts), floordiv(strips, _FEWEST_STRIPS)))
    row_parts = maximum(maximum(row_parts, share(needed, parts)), share(strips, tallest))
    block_strips = share(strips, row_parts)
    return Blocks(
        block_strips * tile.rows,
        block_panels * tile.columns,
        depth,
        _bound(block_strips, strips, tallest) * tile.rows,
        _bound(block_panels, panels, widest) * tile.columns,
    )


def _bound(*sizes: Size) -> int:
    return min(size for size in sizes if isinstance(size, int))
