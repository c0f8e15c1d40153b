"""The arrays behind a growing list: one for each leaf of its items, with room to spare."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from graphkiln.frontend.control import aliases
from graphkiln.frontend.control.leaves import Leaf
from graphkiln.frontend.trace import active_trace
from graphkiln.frontend.values import Storage, TracedArray, View, access
from graphkiln.frontend.values.terms import spread
from graphkiln.frontend.values.view import Cut
from graphkiln.ir.core import Block, Value
from graphkiln.ir.graph import control, sources
from graphkiln.ir.sizes import Shape, Size, total
from graphkiln.ir.types import TensorType

_FIRST_CAPACITY = 16


class Piece(NamedTuple):
    """`count` items. `values` are columns if they are `stacked`, and else one item's leaves."""

    values: Sequence[Value]
    count: Size  # type: ignore[assignment]
    stacked: bool
    arrays: Iterable[TracedArray]


def rows(column: Value, start: Size, count: Size | None) -> View:
    """`count` rows of `column`, or if that is None one row, without the axis."""
    return View.whole(column.shape).cut({0: Cut(start, 1, count)})


def read_rows(column: Value, start: Size, count: Size | None) -> Value:
    return access.read(column, rows(column, start, count))


def write_rows(column: Value, start: Size, count: Size | None, value: Value) -> Value:
    view = rows(column, start, count)
    return access.write(
        column, view, spread(value, view.shape) if value.shape else value, in_place=True
    )


def joined(leaves: Sequence[Leaf], pieces: Sequence[Piece]) -> tuple[list[TracedArray], Size]:
    """The columns that hold all of `pieces`, and how many items that is."""
    length = total(piece.count for piece in pieces)
    columns = [_column(leaf, k, pieces, length) for k, leaf in enumerate(leaves)]
    return held(columns, [array for piece in pieces for array in piece.arrays]), length


def held(columns: Sequence[Value], arrays: Iterable[TracedArray]) -> list[TracedArray]:
    """Arrays for `columns`. A Python list would hold `arrays` themselves, and see later writes."""
    originals = {storage: None for array in arrays for storage, _, _ in aliases.overlaps(array)}
    result = [TracedArray.of(column) for column in columns]
    for column in result:
        if column.ndim > 1:
            watch(column.storage, originals)
    return result


def watch(copy: Storage, originals: Iterable[Storage]) -> None:
    for original in originals:
        aliases.connect(copy, original, None, None)


def _column(leaf: Leaf, position: int, pieces: Sequence[Piece], length: Size) -> Value:
    dims: Shape = leaf.dims  # type: ignore[assignment]
    start: Size = 0
    if pieces and pieces[0].stacked and pieces[0].values[position].shape:
        start, column, pieces = pieces[0].count, pieces[0].values[position], pieces[1:]
        column = _with_room(column, start, length) if pieces else column
    else:
        shape = (length + _FIRST_CAPACITY, *dims)
        column = active_trace().emit(sources.empty, shape=shape, dtype=leaf.dtype)
    for piece in pieces:
        value = piece.values[position]
        if piece.stacked and value.shape:
            value = read_rows(value, 0, piece.count)
        single = piece.count == 1 and not piece.stacked
        column = write_rows(column, start, None if single else piece.count, value)
        start += piece.count
    return column


def _with_room(column: Value, used: Size, needed: Size) -> Value:
    """`column`, or if it is too short for `needed` rows a copy with twice as many."""
    trace = active_trace()
    fits = trace.at_most(needed, column.shape[0])

    def grown() -> Value:
        shape = (2 * needed, *column.shape[1:])
        larger = trace.emit(sources.empty, shape=shape, dtype=column.dtype)
        return write_rows(larger, 0, used, read_rows(column, 0, used))

    if isinstance(fits, bool):
        return column if fits else grown()
    with trace.inside(Block()) as enough:
        trace.add(control.yield_, [column])
    with trace.inside(Block()) as full:
        trace.add(control.yield_, [grown()])
    type_ = TensorType((trace.fresh_symbol("capacity"), *column.shape[1:]), column.dtype)
    return trace.add(control.if_, [fits], [type_], [enough.block, full.block]).result
