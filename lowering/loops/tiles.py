"""The register tile, which does the multiplying of matrix products and convolutions.

Strides are arguments, so its function is `shared`: a name fixes a body, and all products with one
dtype can use one copy.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from graphkiln.ir.core import Func, Module, Value
from graphkiln.ir.loops.builder import Index, LoopBuilder
from graphkiln.ir.loops.halves import widened
from graphkiln.ir.loops.num import Num
from graphkiln.ir.sizes import Size
from graphkiln.ir.target import Target
from graphkiln.ir.types import INDEX, MemRefType, RegisterType

CACHE_LINE_BITS = 512
_SUMS_PER_PASS = 2
_MOST_LINES_AHEAD = 4

_BUILT: dict[tuple[str, Target], Func] = {}


class Tile(NamedTuple):
    """`rows` by `vectors` accumulators of `lanes` elements.

    If `last_rows` is not zero, a last strip of so many rows gets a tile of its own. A pass of its
    innermost loop fetches `lines_ahead` cache lines of the panels that are needed next.
    """

    element: RegisterType
    rows: int
    vectors: int
    lanes: int
    last_rows: int = 0
    lines_ahead: int = 0

    @property
    def columns(self) -> int:
        return self.vectors * self.lanes


def shared_function(
    caller: LoopBuilder,
    name: str,
    memories: Sequence[MemRefType],
    sizes: int,
    body: Callable[..., None],
) -> Func:
    """The function `name`, built at its first use as `body(builder, *memories, *sizes)`."""
    name, count = f"graphkiln.{name}.{memories[0].element}", len(memories)
    if (name, caller.target) not in _BUILT:
        b = LoopBuilder(Module("loops"), caller.target, name, [*memories, *[INDEX] * sizes])
        body(b, *b.arguments[:count], *(Num(b, size) for size in b.arguments[count:]))
        b.finish().attrs["shared"] = True
        _BUILT[name, caller.target] = b.function
    return caller.module.functions.setdefault(name, _BUILT[name, caller.target])


class Strip(NamedTuple):
    """A few rows of the left operand, read in place, times some panels of the right one.

    The summed axis is cut into `segments` of `run` elements. In the left operand, one begins at a
    row's start plus the segment's offset, and goes on by `left_step`: so the rows can be the
    windows of a convolution. In a panel, all follow each other by `right_step`.
    """

    left: Value
    right: Value
    sums: Value
    # The start of each of the tile's rows, and the offset of each segment.
    starts: Value
    offsets: Value
    segments: Index
    run: Index
    left_step: Index
    right_at: Index
    right_step: Index
    panel_step: Index
    columns: Index
    sums_at: Index
    sums_step: Index
    # Unless zero, the products are added to the sums that are there.
    done: Index
    # How far beyond each panel the memory begins that is fetched meanwhile.
    ahead: Index


def fetching(tile: Tile, rows: Size) -> Tile:
    """The tile whose strips, `rows` in all, fetch one block as evenly as they can."""
    lines = -(-_SUMS_PER_PASS * tile.columns * tile.element.bits // CACHE_LINE_BITS)
    strips = -(-rows // tile.rows) if isinstance(rows, int) else lines // 2
    return tile._replace(lines_ahead=min(-(-lines // max(strips, 1)), _MOST_LINES_AHEAD))


def _fetched_per_row(tile: Tile) -> int:
    return tile.lines_ahead * CACHE_LINE_BITS // tile.element.bits // _SUMS_PER_PASS


def lookahead(tile: Tile, distance: Num, depth: Index, row: Num) -> Num:
    """`Strip.ahead` for the strip at `row`, if the next panels lie `distance` further on."""
    share = _fetched_per_row(tile)
    turn = row.as_unsigned().quotient(tile.rows).remainder(-(-tile.columns // share))
    return distance + turn * share * depth


def multiply_strip(b: LoopBuilder, tile: Tile, rows: Num, strip: Strip) -> None:
    """Only `rows` of the tile's rows count. The others must have starts that can be read."""
    # Common steps are built in, which saves registers.
    left_step, right_step = (
        next((n for n in usual if n == b.index(step).known), None)
        for step, usual in ((strip.left_step, (1, tile.lanes)), (strip.right_step, (tile.columns,)))
    )

    def call(height: int) -> None:
        def build(inner: LoopBuilder, *arguments: Value) -> None:
            given = Strip(*arguments)  # type: ignore[arg-type]
            given = given._replace(
                left_step=left_step or given.left_step, right_step=right_step or given.right_step
            )
            _multiply(inner, tile._replace(rows=height), given)

        name = f"multiply_{height}x{tile.columns}_steps_{left_step or 'n'}_{right_step or 'n'}"
        name += f"_fetching_{tile.lines_ahead}" if tile.lines_ahead else ""
        name += f"_by_{strip.right.type.element}" * strip.right.type.element.is_half
        memories = [x.type for x in strip if isinstance(x, Value)]
        b.call(shared_function(b, name, memories, len(strip) - len(memories), build), *strip)

    if tile.last_rows:
        b.branch(rows.equals(tile.last_rows), lambda: call(tile.last_rows), lambda: call(tile.rows))
    else:
        call(tile.rows)


def _multiply(b: LoopBuilder, tile: Tile, strip: Strip) -> None:
    run, left_step, right_step = map(b.index, (strip.run, strip.left_step, strip.right_step))
    starts = [b.load(strip.starts, row) for row in range(tile.rows)]

    def segment(panel_at: Num, number: Num, totals: Sequence[Num]) -> Sequence[Num]:
        offset = b.load(strip.offsets, number).convert(INDEX)
        rows, first = [start + offset for start in starts], panel_at + number * run * right_step

        def steps(k: Num, count: int, totals: Sequence[Num]) -> Sequence[Num]:
            wanted = panel_at + strip.ahead + (number * run + k) * _fetched_per_row(tile)
            for line in range(tile.lines_ahead):
                b.prefetch(strip.right, wanted + line * CACHE_LINE_BITS // tile.element.bits, 2)
            for later in range(count):
                at = first + k * right_step + right_step * later
                right = [
                    widened(b.load(strip.right, at + v * tile.lanes, tile.lanes))
                    for v in range(tile.vectors)
                ]
                before, totals = iter(totals), []
                for row in rows:
                    factor = b.load(strip.left, row + k * left_step + left_step * later)
                    totals += [factor.multiply_add(x, next(before)) for x in right]
            return totals

        whole = run & -_SUMS_PER_PASS
        totals = b.loop(
            0, whole, _SUMS_PER_PASS, lambda k, *xs: steps(k, _SUMS_PER_PASS, xs), totals
        )
        return b.loop(whole, run, 1, lambda k, *xs: steps(k, 1, xs), totals)

    def one_tile(column: Num, panel_at: Num) -> list[Num]:
        zeros = [b.constant(0, tile.element.with_lanes(tile.lanes))] * (tile.rows * tile.vectors)
        totals = b.loop(0, strip.segments, 1, lambda n, *xs: segment(panel_at, n, xs), zeros)
        places = [
            b.index(strip.sums_step) * row + strip.sums_at + column + vector * tile.lanes
            for row in range(tile.rows)
            for vector in range(tile.vectors)
        ]

        def added() -> list[Num]:
            pairs = zip(totals, places, strict=True)
            return [x + b.load(strip.sums, at, tile.lanes) for x, at in pairs]

        finished = b.branch(b.index(strip.done).differs(0), added, lambda: totals)
        for total, at in zip(finished, places, strict=True):
            b.store(total, strip.sums, at)
        return [panel_at + strip.panel_step]

    b.loop(0, strip.columns, tile.columns, one_tile, [b.index(strip.right_at)])
