"""One pass over a dataset, which Python and compiled code may share."""

from __future__ import annotations

import threading
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn, Self

import numpy as np

from graphkiln.frontend.autograph.control_flow.streams import Cursor, one_by_one
from graphkiln.frontend.capture.sources import Source
from graphkiln.frontend.control.branch import branch
from graphkiln.frontend.control.dispatch import truth
from graphkiln.frontend.data.blocks import Key, Stage
from graphkiln.frontend.data.cursors import NAME, RowCursor, element_of
from graphkiln.frontend.data.layout import Row
from graphkiln.frontend.data.remote import Parcel, Remote
from graphkiln.frontend.data.staleness import refuse_unseen_stores
from graphkiln.frontend.op_errors import OutOfRangeError
from graphkiln.frontend.state.random import new_pass
from graphkiln.frontend.trace import current_trace

if TYPE_CHECKING:
    from graphkiln.frontend.capture.context import Capture


class _Rows:
    """The rows of one pass, for any thread to take."""

    def __init__(self, stage: Stage, key: Key) -> None:
        self.layout = stage.layout
        self._rows = stage.rows(key)
        self._lock = threading.RLock()

    def __next__(self) -> Row:
        with self._lock:
            return next(self._rows)


def _next_row(end: type[Exception], rows: _Rows) -> Row:
    if (row := next(rows, None)) is None:
        raise end("End of sequence")
    return row


class Iterator:
    """Gives a dataset's elements. Its threads end when it does, fails or is dropped."""

    __slots__ = ("__weakref__", "_as_numpy", "_rows")

    def __init__(self, rows: Any, as_numpy: bool) -> None:
        self._rows = rows
        self._as_numpy = as_numpy

    @classmethod
    def over(cls, stage: Any, *, as_numpy: bool = False) -> Self:
        if current_trace() is None:
            return cls(_Rows(stage, new_pass()), as_numpy)
        refuse_unseen_stores(NAME, stage)
        return cls(Remote.made(NAME, stage.layout, _Rows, stage, new_pass()), as_numpy)

    @property
    def element_spec(self) -> Any:
        return self._rows.layout.spec

    def __iter__(self) -> Self:
        if current_trace() is not None:
            raise one_by_one()
        return self

    def __next__(self) -> Any:
        return self._next(StopIteration)

    next = __next__

    def get_next(self) -> Any:
        """Like `next`, but the end raises `gk.errors.OutOfRangeError`."""
        return self._next(OutOfRangeError)

    def _next(self, end: type[Exception]) -> Any:
        layout = self._rows.layout
        if current_trace() is not None:
            arrays = Parcel(NAME, layout).fetch(partial(_next_row, end), self._rows)
            return element_of(layout, arrays, self._as_numpy)
        row = _next_row(end, self._rows)
        if not self._as_numpy:
            return layout.tensors(row)
        return layout.nesting.rebuild(x.copy() if type(x) is np.ndarray else x for x in row)

    def __graphkiln_captured__(self, capture: Capture, source: Source) -> Iterator:
        as_numpy = capture.value_is(self._as_numpy, source.attribute("_as_numpy", source.name))
        rows = source.attribute("_rows", source.name)
        return Iterator(Remote.outer(capture, rows, self._rows.layout), as_numpy)

    def __graphkiln_cursor__(self) -> Cursor:
        return RowCursor(self._rows, self._as_numpy)

    def __graphkiln_iter__(self) -> Self:
        return self

    def __graphkiln_next__(self, *default: Any) -> Any:
        if not default:
            return next(self)
        cursor = self.__graphkiln_cursor__()
        return branch(truth(cursor.advance()), cursor.item, lambda: default[0], [default])

    def __reduce__(self) -> NoReturn:
        raise TypeError("an iterator over a dataset cannot be copied or pickled")
