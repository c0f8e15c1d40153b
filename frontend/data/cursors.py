"""The cursors by which a compiled loop goes through a dataset or an iterator."""

from __future__ import annotations

from collections.abc import Callable, Generator
from functools import partial
from operator import methodcaller
from typing import Any

import numpy as np

from graphkiln.frontend.autograph.control_flow.streams import Cursor
from graphkiln.frontend.control.branch import branch
from graphkiln.frontend.control.dispatch import truth
from graphkiln.frontend.data.blocks import Key, Stage, length, pieces
from graphkiln.frontend.data.layout import Layout
from graphkiln.frontend.data.remote import Parcel, Remote, invoke, size_names, wire_types
from graphkiln.frontend.data.staleness import refuse_unseen_stores
from graphkiln.frontend.errors import TraceError
from graphkiln.frontend.state.random import new_pass
from graphkiln.frontend.tensor.backend import xp
from graphkiln.frontend.tensor.tensor import unwrap, wrap
from graphkiln.frontend.values import TracedArray, TracedNumber
from graphkiln.ir.types import INT64, TensorType, scalar_type

NAME = "a dataset"


def element_of(layout: Layout, arrays: list[Any], as_numpy: bool) -> Any:
    """What traced code gets of an element."""
    if not as_numpy:
        return layout.tensors(arrays)
    if layout.has_strings:
        raise TraceError(
            "compiled code cannot hold strings as Python's bytes or in NumPy arrays",
            "Loop over the dataset itself, which gives Tensors.",
        )
    return layout.nesting.rebuild(xp.copy(x) if x.ndim else x[()] for x in arrays)


def cursor_over(stage: Any) -> Cursor:
    """For a pass of the loop's own, which nobody else sees, and so may be read ahead."""
    layout = stage.layout
    refuse_unseen_stores(NAME, stage)
    by_rows = layout.block_size == 1 or layout.has_strings
    read = Stage.rows if by_rows else partial(_padded_blocks, layout)
    reader = Remote.made(NAME, layout, read, stage, new_pass())

    def close() -> None:
        invoke(NAME, methodcaller("close"), (reader,))
        refuse_unseen_stores(NAME, stage)

    return RowCursor(reader, False, close) if by_rows else _BlockCursor(reader, close)


def _next_or_none(rows: Any) -> Any:
    return next(rows, None)


class RowCursor(Cursor):
    """Asks Python for each element. Its state is the sizes of the present one."""

    def __init__(
        self, rows: Remote, as_numpy: bool, close: Callable[[], None] | None = None
    ) -> None:
        self.state = [0] * len(size_names(rows.layout))
        self._rows, self._as_numpy, self._close = rows, as_numpy, close
        self._parcel = Parcel(NAME, rows.layout)

    def advance(self) -> Any:
        found, *self.state[:] = self._parcel.order(_next_or_none, self._rows)
        return found

    def item(self) -> Any:
        return element_of(self._rows.layout, self._parcel.receive(self.state), self._as_numpy)

    def close(self) -> None:
        if self._close is not None:
            self._close()


def _padded_blocks(layout: Layout, stage: Stage, key: Key) -> Generator[list[Any], None, None]:
    """Each block's length and its columns, padded to one size. The last length is 0."""
    size = layout.block_size
    arrays = [np.zeros(type_.shape, type_.dtype) for type_ in _block_types(layout)]
    with stage.reading(key, size) as blocks:
        for block in blocks:
            for piece in pieces(block, size):
                for array, column in zip(arrays, piece, strict=True):
                    array[: len(column)] = column
                yield [length(piece), *(array.copy() for array in arrays)]
    yield [0, *arrays]


def _block_types(layout: Layout) -> list[Any]:
    return [TensorType((layout.block_size, *x.shape), x.dtype) for x in wire_types(layout, int)]


class _BlockCursor(Cursor):
    """Takes small elements many at a time. Its state is a position, a count and the columns."""

    def __init__(self, blocks: Remote, close: Callable[[], None]) -> None:
        empty = (xp.empty(x.shape, x.dtype) for x in _block_types(blocks.layout))
        self.state = [0, 0, *map(wrap, empty)]
        self._blocks, self._close = blocks, close

    def advance(self) -> Any:
        position, count, *columns = self.state
        position += 1
        within = truth(position < count)
        self.state[:] = branch(within, lambda: (position, count, *columns), self._refill)
        return self.state[1] > 0

    def _refill(self) -> tuple[Any, ...]:
        types = [scalar_type(INT64), *_block_types(self._blocks.layout)]
        count, *columns = invoke(NAME, next, (self._blocks,), types)
        return 0, TracedNumber(count), *(wrap(TracedArray.of(column)) for column in columns)

    def item(self) -> Any:
        position, _, *columns = self.state
        return self._blocks.layout.tensors([unwrap(column)[position] for column in columns])

    def close(self) -> None:
        self._close()
