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
# If idle rows are a larger share than this, it is worth having a second, shorter tile.
_MOST_IDLE_ROWS = 1 / 40
# With fewer, multiplications wait for each other, and a shorter tile is no faster.
FEWEST_ACCUMULATORS = 8

# Multiplications. Less work does not repay compiling a second tile, or a longer loop.
_WORTH_A_SHORT_TILE, _WORTH_A_LONG_LOOP = 1 << 21, 1 << 24
# So many rows repay fetching the panels from L3, since the left matrix is then read less often.
_MANY_ROWS = 384
# Below this, the threads would meet too often if they worked on one block together.
_SMALLEST_JOINT_WORK = 1 << 24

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
    """Into how many parts the strips and the panels are cut, and bounds on the sizes of one.

    A block is a task, unless there are several `joint_tasks`: those then share one block at a time.
    """

    row_parts: Size
    column_parts: Size
    most_rows: int
    most_columns: int
    joint_tasks: int = 1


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
    height = even_part(rows, tallest)
    is_idle = isinstance(rows, int) and -rows % height > rows * _MOST_IDLE_ROWS
    has_short = is_idle and (height - 1) * vectors >= FEWEST_ACCUMULATORS
    return Tile(register_type(dtype), height, vectors, lanes, (height - 1) * has_short)


def for_work(tile: Tile, work: Size, run: Size) -> Tile:
    """`tile` with as much code as is repaid by `work` multiplications, in sums of runs of `run`."""
    if not isinstance(work, int):
        return tile
    if work < _WORTH_A_SHORT_TILE:
        return tile._replace(short_rows=0)
    is_even = isinstance(run, int) and run % 4 * 8 <= run
    is_long = is_even and work > _WORTH_A_LONG_LOOP and tile.rows * tile.vectors <= 12
    return tile._replace(terms=4 if is_long else 2)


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
    is_small = isinstance(summed, int) and summed * step_bytes <= target.l2_bytes // 4
    if not is_wide and not is_small:
        # A narrow panel is one line of each row, which the hardware does not see coming.
        most = 0
    elif step_bytes >= _CACHE_WAY_BYTES:
        # Each row is on a page of its own, which only a wide panel uses enough of.
        most = most // 4 if is_wide else 0
    elif is_wide and is_small:
        # It stays in L2 as it is, and every task would pack it again.
        return True
    return step == tile.columns or (isinstance(rows, int) and rows <= most)


def is_tall(extents: Shape, tile: Tile, packing: Packing, target: Target) -> bool:
    """Whether it is best to pack large blocks into L3, which is fast enough for a narrow panel."""
    _, rows, columns, summed = extents
    if not (isinstance(rows, int) and isinstance(columns, int) and isinstance(summed, int)):
        return False
    is_large = rows * columns * summed >= _SMALLEST_JOINT_WORK
    has_many_rows = rows >= min(_MANY_ROWS, 2 * columns)
    return is_large and has_many_rows and _may_use_l3(tile, packing, target)


def _may_use_l3(tile: Tile, packing: Packing, target: Target) -> bool:
    is_narrow = _panel_row_bytes(tile) < _WIDE_PANEL_BYTES
    return packing.right and is_narrow and target.l3_bytes > target.l2_bytes


def _deepest(tile: Tile, target: Target, *, tall: bool = False) -> int:
    """A strip takes a third of L1, or most of it if `tall`, and a few panels half of L2."""
    in_l2 = target.l2_bytes // 2 // (_FEWEST_PANELS * _panel_row_bytes(tile))
    in_l1 = target.l1_bytes * (8 if tall else 3) // 256
    return max(1, min(in_l1, in_l2) // tile.lanes) * tile.lanes


def choose_depth(
    segments: Size, run: Size, tile: Tile, target: Target, name: Namer, *, tall: bool
) -> Depth:
    deepest = _deepest(tile, target, tall=tall)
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


def _widest_in_l3(tile: Tile, depth: int, target: Target, blocks: int) -> int:
    """In panels, if so many `blocks` are in use at once."""
    room = min(target.l3_bytes // 4 // blocks, 8 * target.l2_bytes)
    return max(1, room // max(depth, _deepest(tile, target)) // _panel_row_bytes(tile))


def choose_tall_blocks(
    extents: Shape, tile: Tile, depth: int, target: Target, name: Namer, *, keeps_sums: bool
) -> Blocks:
    """If it `keeps_sums` in scratch between passes, a block has a bounded number of rows."""
    _, rows, columns, _ = extents
    assert isinstance(rows, int) and isinstance(columns, int)
    panels, strips = -(-columns // tile.columns), -(-rows // tile.rows)
    block_panels = even_part(panels, _widest_in_l3(tile, depth, target, 1))
    block_strips = even_part(strips, _MOST_ROWS // tile.rows) if keeps_sums else strips
    each = min(block_strips // (PACKED_STRIPS * target.threads), 4 * _TASKS_PER_THREAD)
    if not each and target.threads > 1:
        return choose_blocks(extents, tile, depth, Packing(left=False, right=True), target, name)
    parts = -(-strips // block_strips), -(-panels // block_panels)
    tasks = each * target.threads if target.threads > 1 else 1
    return Blocks(*parts, block_strips * tile.rows, block_panels * tile.columns, tasks)


def choose_blocks(
    extents: Shape, tile: Tile, depth: int, packing: Packing, target: Target, name: Namer
) -> Blocks:
    (batch, rows, columns, _), threads = extents, target.threads
    widest, tallest = widest_block(tile, depth, packing, target), _MOST_ROWS // tile.rows

    def share(total: Size, parts: Size) -> Size:
        return name(maximum(ceildiv(total, parts), 1))

    panels, strips = share(columns, tile.columns), share(rows, tile.rows)
    worth = name(floordiv(product(extents), tile.lanes * _TASK_WORK))
    most_tasks = threads * _TASKS_PER_THREAD if threads > 1 else 1
    needed, welcome = (share(minimum(worth, x), batch) for x in (threads, most_tasks))

    # Narrower blocks cost nothing to pack, so columns are shared out first, and evenly.
    fewest = share(panels, widest)
    most = name(floordiv(panels, _FEWEST_PANELS))
    if not isinstance(product(extents), int) and _may_use_l3(tile, packing, target):
        # If there turn out to be many rows, each thread gets wide blocks of its own.
        has_many_rows = name(minimum(rows // _MANY_ROWS, 1))
        narrow, widest = widest, max(widest, _widest_in_l3(tile, depth, target, threads))
        fewest = share(panels, name(narrow + has_many_rows * (widest - narrow)))
        welcome = name(welcome + has_many_rows * (needed - welcome))
    parts = fewest if packing.left else name(maximum(fewest, minimum(welcome, most)))
    if not packing.left and isinstance(strips, int) and strips < 2 * _FEWEST_STRIPS:
        most = panels
    even = share(parts, needed) * needed
    parts = name(maximum(fewest, minimum(even, name(floordiv(most, needed)) * needed)))
    row_parts = name(minimum(share(welcome, parts), floordiv(strips, _FEWEST_STRIPS)))
    unit = share(needed, parts)
    row_parts = share(name(maximum(row_parts, share(strips, tallest))), unit) * unit
    row_parts = name(minimum(row_parts, strips))
    return Blocks(
        row_parts,
        parts,
        _bound(share(strips, row_parts), strips, tallest) * tile.rows,
        _bound(share(panels, parts), panels, widest) * tile.columns,
    )


def _bound(*sizes: Size) -> int:
    return min(size for size in sizes if isinstance(size, int))
