"""The register tile, which does the multiplying of matrix products and convolutions.

Strides are arguments, so its function is `shared`: a name fixes a body, and all products with one
dtype can use one copy.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from graphkiln.ir.core import Func, Module, Value
from graphkiln.ir.loops.builder import Index, LoopBuilder
from graphkiln.ir.loops.halves import widened
from graphkiln.ir.loops.num import Num
from graphkiln.ir.sizes import Size, ceildiv, maximum
from graphkiln.ir.target import Target
from graphkiln.ir.types import INDEX, RegisterType

CACHE_LINE_BITS = 512
_MOST_LINES_AHEAD_PER_TERM = 2

_BUILT: dict[tuple[str, Target], Func] = {}


class Tile(NamedTuple):
    """`rows` by `vectors` accumulators of `lanes` elements.

    If `short_rows` is not zero, strips of so many rows get a tile of their own. A pass of the
    innermost loop adds `terms` to each sum, and fetches `lines_ahead` cache lines of the panels
    that are needed next.
    """

    element: RegisterType
    rows: int
    vectors: int
    lanes: int
    short_rows: int = 0
    lines_ahead: int = 0
    terms: int = 2

    @property
    def columns(self) -> int:
        return self.vectors * self.lanes


def call_shared(
    caller: LoopBuilder, name: str, arguments: Sequence[Value | Index], body: Callable[..., None]
) -> None:
    """Call the function `name`, which is built at its first use as `body(builder, *arguments)`.

    The arguments are memories and indices. The first memory's type completes the name.
    """
    types = [x.type if isinstance(x, Value) else INDEX for x in arguments]
    name = f"graphkiln.{name}.{next(x for x in types if x != INDEX).element}"
    if (name, caller.target) not in _BUILT:
        b = LoopBuilder(Module("loops"), caller.target, name, types)
        body(b, *(Num(b, x) if x.type == INDEX else x for x in b.arguments))
        b.finish().attrs["shared"] = True
        _BUILT[name, caller.target] = b.function
    caller.call(caller.module.functions.setdefault(name, _BUILT[name, caller.target]), *arguments)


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
    ahead: Index = 0


class Strips:
    """Cuts `rows` into strips. As many of the last ones are short as adds no strip."""

    def __init__(self, b: LoopBuilder, tile: Tile, rows: Size, symbols: Mapping[str, Num]) -> None:
        self._b, self._tile, self._rows = b, tile, b.size(rows, symbols)
        self.count = count = ceildiv(rows, tile.rows)
        short = (count * tile.rows - rows) // (tile.rows - tile.short_rows)
        self._tall = b.size(maximum(count - short, 0), symbols)

    def first_row(self, number: Num) -> Num:
        height, first = self._tile.rows, number * self._tile.rows
        if self._tile.short_rows:
            first -= (number - self._tall).max(0) * (height - self._tile.short_rows)
        return first.min(self._rows)

    def for_each(self, start: Num, stop: Num, body: Callable[[Num, Num, Num], None]) -> None:
        """Run `body(turn, first row, rows)` for the strips from `start`, whose turn is zero."""

        def one(number: Num, first: Num) -> list[Num]:
            following = self.first_row(number + 1)
            body(number - start, first, following - first)
            return [following]

        self._b.loop(start, stop, 1, one, [self.first_row(start)])


def note_starts(
    b: LoopBuilder, tile: Tile, starts: Value, rows: Num, start: Callable[[Num], Num]
) -> None:
    """The tile's rows beyond `rows` repeat the last one."""
    b.loop(0, tile.rows, 1, lambda k: b.store(start(k.min(rows - 1)), starts, k))


def fetching(tile: Tile, rows: Size) -> Tile:
    """The tile whose strips, `rows` in all, fetch one block as evenly as they can."""
    lines = -(-tile.terms * tile.columns * tile.element.bits // CACHE_LINE_BITS)
    strips = -(-rows // tile.rows) if isinstance(rows, int) else lines // 2
    most = tile.terms * _MOST_LINES_AHEAD_PER_TERM
    return tile._replace(lines_ahead=min(-(-lines // max(strips, 1)), most))


def _fetched_per_term(tile: Tile) -> int:
    return tile.lines_ahead * CACHE_LINE_BITS // tile.element.bits // tile.terms


def lookahead(tile: Tile, distance: Num, depth: Index, number: Num) -> Num:
    """`Strip.ahead` for a block's strip `number`, if the next panels lie `distance` further on."""
    share = _fetched_per_term(tile)
    return distance + number.as_unsigned().remainder(-(-tile.columns // share)) * share * depth


def multiply_strip(b: LoopBuilder, tile: Tile, rows: Num, strip: Strip) -> None:
    """Only `rows` of the tile's rows count, and the others must repeat the last one's start."""
    # Common steps are built in, which saves registers.
    left_step, right_step = (
        next((n for n in usual if n == b.index(step).known), None)
        for step, usual in ((strip.left_step, (1, tile.lanes)), (strip.right_step, (tile.columns,)))
    )

    def call(height: int) -> None:
        def build(inner: LoopBuilder, count: Num, *arguments: Value) -> None:
            given = Strip(*arguments)  # type: ignore[arg-type]
            given = given._replace(
                left_step=left_step or given.left_step, right_step=right_step or given.right_step
            )
            _multiply(inner, tile._replace(rows=height), count, given)

        name = f"multiply_{height}x{tile.columns}x{tile.terms}"
        name += f"_steps_{left_step or 'n'}_{right_step or 'n'}"
        name += f"_fetching_{tile.lines_ahead}" if tile.lines_ahead else ""
        name += f"_by_{strip.right.type.element}" * strip.right.type.element.is_half
        call_shared(b, name, [rows, *strip], build)

    if tile.short_rows:
        b.branch(rows <= tile.short_rows, lambda: call(tile.short_rows), lambda: call(tile.rows))
    else:
        call(tile.rows)


def _multiply(b: LoopBuilder, tile: Tile, rows: Num, strip: Strip) -> None:
    run, left_step, right_step = map(b.index, (strip.run, strip.left_step, strip.right_step))
    starts = [b.load(strip.starts, row) for row in range(tile.rows)]
    # A repeated row stores the same sums to the same place.
    sums_rows = [(rows - 1).min(row) * strip.sums_step + strip.sums_at for row in range(tile.rows)]
    whole = run & -tile.terms

    def segment(panel_at: Num, number: Num, totals: Sequence[Num]) -> Sequence[Num]:
        offset = b.load(strip.offsets, number).convert(INDEX)
        lefts, first = [start + offset for start in starts], panel_at + number * run * right_step

        def add(k: Num, count: int, totals: Sequence[Num]) -> Sequence[Num]:
            for later in range(count):
                at = first + k * right_step + right_step * later
                right = [
                    widened(b.load(strip.right, at + v * tile.lanes, tile.lanes))
                    for v in range(tile.vectors)
                ]
                before, totals = iter(totals), []
                for left in lefts:
                    factor = b.load(strip.left, left + k * left_step + left_step * later)
                    totals += [factor.multiply_add(x, next(before)) for x in right]
            return totals

        def one_pass(k: Num, *totals: Num) -> Sequence[Num]:
            wanted = panel_at + strip.ahead + (number * run + k) * _fetched_per_term(tile)
            for line in range(tile.lines_ahead):
                b.prefetch(strip.right, wanted + line * CACHE_LINE_BITS // tile.element.bits, 2)
            return add(k, tile.terms, totals)

        if tile.terms == 1:
            return b.loop(0, run, 1, one_pass, totals)
        most = b.loop(0, whole, tile.terms, one_pass, totals)
        if tile.terms == 2:
            # A branch compiles much faster than a loop.
            return b.branch(whole < run, lambda: add(whole, 1, most), lambda: most)
        return b.loop(whole, run, 1, lambda k, *xs: add(k, 1, xs), most)

    def one_tile(column: Num, panel_at: Num) -> list[Num]:
        zeros = [b.constant(0, tile.element.with_lanes(tile.lanes))] * (tile.rows * tile.vectors)
        totals = b.loop(0, strip.segments, 1, lambda n, *xs: segment(panel_at, n, xs), zeros)
        places = [
            row + column + vector * tile.lanes
            for row in sums_rows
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
