"""Multiplies a few rows by a matrix that is read once, where it lies.

The memory bus sets the pace, and it is fullest with several long streams. So the lines of the
matrix are dealt into equal runs, and one line of each run is read at a time.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from graphkiln.ir.core import Value
from graphkiln.ir.loops.builder import Index, LoopBuilder
from graphkiln.ir.loops.halves import widened
from graphkiln.ir.loops.num import Num
from graphkiln.lowering.loops.lanes import Lanes, load_lanes
from graphkiln.lowering.loops.tiles import call_shared

STREAMS = 6
MOST_ROWS = 16
VECTORS_PER_PASS = 2
# A dot product is passed on after so many vectors, so that rounding errors do not pile up.
_DOT_BLOCK = 512


class Block(NamedTuple):
    """`rows` rows of the left operand, which begin at `starts`, times a block of the right one.

    The block has `depth` rows and `columns` columns. Along one of these its elements are adjacent,
    and along the other they follow by `right_step`.
    """

    left: Value
    right: Value
    sums: Value
    starts: Value
    rows: Index
    left_step: Index
    right_at: Index
    right_step: Index
    depth: Index
    columns: Index
    sums_at: Index
    sums_step: Index


def add_up_rows(b: LoopBuilder, block: Block) -> None:
    """For a matrix with contiguous rows. It writes whole passes of vectors to the sums."""
    _call(b, "add_up_rows", block, _add_up_rows)


def dot_columns(b: LoopBuilder, block: Block) -> None:
    """For a matrix with contiguous columns."""
    height = 1 if b.index(block.rows).known == 1 else 2
    is_dense = b.index(block.left_step).known == 1
    name = f"dot_columns_{height}_step_{1 if is_dense else 'n'}"

    def build(inner: LoopBuilder, given: Block) -> None:
        _dot_columns(inner, given._replace(left_step=1) if is_dense else given, height)

    _call(b, name, block, build)


def _call(
    b: LoopBuilder, name: str, block: Block, build: Callable[[LoopBuilder, Block], None]
) -> None:
    name += f"_by_{block.right.type.element}"
    call_shared(b, name, block, lambda inner, *given: build(inner, Block(*given)))


def _add_up_rows(b: LoopBuilder, block: Block) -> None:
    element, columns, depth = block.sums.type.element, b.index(block.columns), b.index(block.depth)
    lanes = b.target.lanes(element.bits // 8)
    width, factors = VECTORS_PER_PASS * lanes, b.stack_memory(element, MOST_ROWS * STREAMS)
    whole = columns & -width

    def clear(row: Num) -> None:
        zeros, at = b.constant(0, element.with_lanes(lanes)), row * block.sums_step + block.sums_at
        b.loop(
            0, (columns + (width - 1)) & -width, lanes, lambda x: b.store(zeros, block.sums, at + x)
        )

    def add(ks: Sequence[Num]) -> None:
        def note_factors(row: Num) -> None:
            start = b.load(block.starts, row)
            for stream, k in enumerate(ks):
                factor = b.load(block.left, start + k * block.left_step)
                b.store(widened(factor), factors, row * STREAMS + stream)

        def some_columns(column: Num, vectors: int, active: Num | None) -> None:
            def read(k: Num, vector: int) -> Num:
                at = k * block.right_step + block.right_at + column + vector * lanes
                part = Lanes("", lanes, active if lanes > 1 else None)
                return widened(b.load(block.right, at, lanes, part.mask()))

            right = [[read(k, vector) for k in ks] for vector in range(vectors)]

            def one_row(row: Num) -> None:
                left = [b.load(factors, row * STREAMS + stream) for stream in range(len(ks))]
                totals = [left[0] * first for first, *_ in right]
                for stream, x in enumerate(left[1:], 1):
                    totals = [
                        x.multiply_add(y[stream], z) for y, z in zip(right, totals, strict=True)
                    ]
                for vector, total in enumerate(totals):
                    at = column + block.sums_at + row * block.sums_step + vector * lanes
                    b.store(total + b.load(block.sums, at, lanes), block.sums, at)

            b.loop(0, block.rows, 1, one_row)

        b.loop(0, block.rows, 1, note_factors)
        b.loop(0, whole, width, lambda column: some_columns(column, VECTORS_PER_PASS, None))
        b.loop(whole, columns, lanes, lambda column: some_columns(column, 1, columns - column))

    run = depth.as_unsigned().quotient(STREAMS)
    b.loop(0, block.rows, 1, clear)
    b.loop(0, run, 1, lambda k: add([k + run * stream for stream in range(STREAMS)]))
    b.loop(run * STREAMS, depth, 1, lambda k: add([k]))


def _dot_columns(b: LoopBuilder, block: Block, height: int) -> None:
    element, columns, depth = block.sums.type.element, b.index(block.columns), b.index(block.depth)
    lanes, left_step = b.target.lanes(element.bits // 8), b.index(block.left_step)
    run = (columns + (STREAMS - 1)).as_unsigned().quotient(STREAMS)
    zeros = [b.constant(0, element.with_lanes(lanes))] * (height * STREAMS)

    def some_sums(first_column: Num, first_row: Num) -> None:
        # Those beyond the edge repeat the last one.
        rows = [(first_row + k).min(b.index(block.rows) - 1) for k in range(height)]
        ours = [(first_column + run * stream).min(columns - 1) for stream in range(STREAMS)]
        starts = [b.load(block.starts, row) for row in rows]

        def take(k: Num, *totals: Num, is_last: bool = False) -> list[Num]:
            part = Lanes("", lanes, depth - k if is_last and lanes > 1 else None)
            left = [load_lanes(b, block.left, x + k * left_step, left_step, part) for x in starts]
            before, after = iter(totals), []
            for column in ours:
                at = column * block.right_step + block.right_at + k
                right = widened(b.load(block.right, at, lanes, part.mask()))
                after += [widened(x).multiply_add(right, next(before)) for x in left]
            if left_step.known != 1 and (mask := part.mask()) is not None:
                return [mask.where(x, y) for x, y in zip(after, totals, strict=True)]
            return after

        places = [row * block.sums_step + block.sums_at + x for x in ours for row in rows]

        def one_block(first: Num) -> None:
            stop = (first + _DOT_BLOCK * lanes).min(depth)
            totals = b.loop(first, stop & -lanes, lanes, take, zeros)
            totals = b.loop(stop & -lanes, stop, lanes, partial(take, is_last=True), totals)
            earlier = [(first > 0).where(b.load(block.sums, at), 0) for at in places]
            for total, so_far, at in zip(totals, earlier, places, strict=True):
                b.store(so_far + _across_lanes(total), block.sums, at)

        # Even an empty sum needs a pass, which gives the zeros.
        b.loop(0, depth.max(1), _DOT_BLOCK * lanes, one_block)

    b.loop(0, run, 1, lambda x: b.loop(0, block.rows, height, partial(some_sums, x)))


def _across_lanes(x: Num) -> Num:
    while half := x.type.lanes // 2:
        x = x.shuffle(range(half)) + x.shuffle(range(half, 2 * half))
    return x
