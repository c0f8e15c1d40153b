"""`gk.queue.FIFOQueue`, which passes tensors between threads and compiled functions."""

from __future__ import annotations

import math
import operator
import threading
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from graphkiln.frontend.capture import guards
from graphkiln.frontend.capture.sources import Source
from graphkiln.frontend.data.blocks import stacked
from graphkiln.frontend.data.layout import Layout, Row
from graphkiln.frontend.data.remote import Parcel, Remote, invoke
from graphkiln.frontend.op_errors import CancelledError, InvalidArgumentError, OutOfRangeError
from graphkiln.frontend.specs import UNKNOWN_RANK, TensorSpec
from graphkiln.frontend.structure import LEAF
from graphkiln.frontend.tensor.tensor import Tensor, convert_to_tensor, unwrap, wrap
from graphkiln.frontend.trace import current_trace
from graphkiln.frontend.values import TracedArray, as_index
from graphkiln.frontend.values.convert import detached
from graphkiln.ir.types import BOOL, DType, scalar_type

if TYPE_CHECKING:
    from graphkiln.frontend.capture.context import Capture

__all__ = ["FIFOQueue"]

_NAME = "a queue"


class _Contents(NamedTuple):
    """What a queue's elements are declared to be."""

    specs: tuple[TensorSpec, ...]
    names: tuple[str, ...] | None


class _Line:
    """The elements that wait, and the threads that wait for them or for room."""

    def __init__(self, capacity: int, layout: _Contents) -> None:
        self.layout = layout
        self._capacity = math.inf if capacity < 0 else capacity
        self._rows: deque[Row] = deque()
        self._last_ranks = (0,) * len(layout.specs)
        self._changed = threading.Condition()
        # How many elements each waiting reader needs, which may be more than the capacity.
        self._wanted: list[int] = []
        self._writers = 0
        self._is_closed = self._is_cancelled = False

    @property
    def ranks(self) -> tuple[int, ...]:
        """Those of the next element, as far as anyone can tell."""
        with self._changed:
            return _ranks(self._rows[0]) if self._rows else self._last_ranks

    def size(self) -> int:
        return len(self._rows)

    def is_closed(self) -> bool:
        return self._is_closed

    def put(self, columns: Sequence[Any]) -> None:
        if len(lengths := {*map(len, columns)}) > 1:
            raise InvalidArgumentError(f"the tensors to enqueue have the lengths {sorted(lengths)}")
        for spec, column in zip(self.layout.specs, columns, strict=True):
            if spec.shape is not UNKNOWN_RANK and column.shape[1:] != spec.shape:
                raise InvalidArgumentError(
                    f"the queue holds the shape {spec.shape}, not {column.shape[1:]}"
                )
        with self._changed:
            if self._is_closed:
                raise CancelledError("the queue is closed")
            self._writers += 1
            try:
                for row in zip(*columns, strict=True):
                    self._changed.wait_for(self._has_room_or_is_cancelled)
                    if self._is_cancelled:
                        raise CancelledError("the queue was closed while an enqueue waited")
                    self._rows.append(row)
                    self._last_ranks = _ranks(row)
                    self._changed.notify_all()
            finally:
                self._writers -= 1
                self._changed.notify_all()

    def _has_room_or_is_cancelled(self) -> bool:
        return self._is_cancelled or len(self._rows) < max([self._capacity, *self._wanted])

    def take(self, count: int, ranks: tuple[int, ...] | None, may_be_short: bool) -> Row:
        """`count` elements, stacked. None leaves the queue unless all can be given."""
        if count < 0:
            raise InvalidArgumentError(f"cannot dequeue {count} elements")
        with self._changed:
            self._wanted.append(count)
            try:
                self._changed.notify_all()
                self._changed.wait_for(lambda: len(self._rows) >= count or self._has_ended())
            finally:
                self._wanted.remove(count)
            rows = list(islice(self._rows, count))
            if len(rows) < count and not (may_be_short and rows):
                raise OutOfRangeError(
                    f"the queue is closed, and has {len(rows)} of {count} elements"
                )
            columns = self._stacked(rows, ranks)
            for _ in rows:
                self._rows.popleft()
            self._changed.notify_all()
            return columns

    def _has_ended(self) -> bool:
        return self._is_closed and not self._writers

    def _stacked(self, rows: list[Row], ranks: tuple[int, ...] | None) -> Row:
        specs = self.layout.specs
        if not rows:
            shapes = (x.shape for x in map(TensorSpec.with_rank, specs, ranks or self.ranks))
            pairs = zip(shapes, specs, strict=True)
            return [np.empty((0, *(n or 0 for n in shape)), x.dtype) for shape, x in pairs]
        if ranks is not None and _ranks(rows[0]) != ranks:
            raise InvalidArgumentError(
                f"the function was compiled for tensors of the ranks {ranks}, but the queue's "
                f"next have {_ranks(rows[0])}: give the queue its shapes"
            )
        return [stacked([row[k] for row in rows], x.dtype) for k, x in enumerate(specs)]

    def take_one(self, ranks: tuple[int, ...] | None) -> Row:
        return [column[0] for column in self.take(1, ranks, False)]

    def close(self, cancel: bool) -> None:
        with self._changed:
            self._is_closed = True
            self._is_cancelled |= bool(cancel)
            self._changed.notify_all()


def _ranks(row: Row) -> tuple[int, ...]:
    return tuple([getattr(item, "ndim", 0) for item in row])


class FIFOQueue:
    """Holds up to `capacity` elements, each with a tensor for each of `dtypes`.

    Enqueuing waits for room, and dequeuing for elements. With `names`, elements are dicts.
    """

    __slots__ = ("__weakref__", "_line", "_next_ranks", "name")

    def __init__(
        self,
        capacity: int,
        dtypes: Any,
        shapes: Any = None,
        names: Any = None,
        shared_name: str | None = None,
        name: str = "fifo_queue",
    ) -> None:
        types = dtypes if isinstance(dtypes, list | tuple) else [dtypes]
        if shapes is not None and all(size is None or type(size) is int for size in shapes):
            shapes = [shapes]
        names = (names,) if isinstance(names, str) else names and tuple(names)
        if not types or any(x is not None and len(x) != len(types) for x in (shapes, names)):
            raise ValueError("a queue needs dtypes, and as many shapes and names if it has those")
        specs = tuple(map(TensorSpec, shapes or [None] * len(types), types))
        if not all(type(size) is int for spec in specs for size in spec.shape):
            raise ValueError("the shapes of a queue must be fully known, or be left out")
        contents = _Contents(specs, names)
        self.name = name
        # In a trace, tells the ranks that the shapes leave open.
        self._next_ranks: Callable[[], tuple[int, ...]] = partial(tuple, [0] * len(specs))
        self._line: Any = (
            _Line(operator.index(capacity), contents)
            if current_trace() is None
            else Remote.made(_NAME, contents, partial(_Line, layout=contents), as_index(capacity))
        )

    @property
    def dtypes(self) -> list[DType]:
        return [spec.dtype for spec in self._line.layout.specs]

    @property
    def shapes(self) -> list[Any]:
        return [spec.shape for spec in self._line.layout.specs]

    @property
    def names(self) -> list[str] | None:
        names = self._line.layout.names
        return None if names is None else list(names)

    def enqueue(self, vals: Any, name: str | None = None) -> None:
        self._put([array[None] for array in self._arrays(vals)])

    def enqueue_many(self, vals: Any, name: str | None = None) -> None:
        """Enqueue the slices along the first axis."""
        columns = self._arrays(vals)
        if not all(column.ndim for column in columns):
            raise InvalidArgumentError("enqueue_many needs tensors of rank 1 or more")
        self._put(columns)

    def _arrays(self, values: Any) -> list[Any]:
        names, dtypes = self.names, self.dtypes
        if names is not None:
            if not isinstance(values, dict) or values.keys() != set(names):
                raise ValueError(f"the queue takes a dict with the keys {names}")
            values = [values[name] for name in names]
        elif not isinstance(values, list | tuple) or len(dtypes) == 1 != len(values):
            values = [values]
        if len(values) != len(dtypes):
            raise ValueError(f"the queue takes {len(dtypes)} tensors, not {len(values)}")
        return list(map(detached, map(convert_to_tensor, values, dtypes)))

    def _put(self, columns: list[Any]) -> None:
        if current_trace() is None:
            self._line.put(columns)
        else:
            invoke(_NAME, _Line.put, (self._line, tuple(columns)))
            self._next_ranks = partial(tuple, [column.ndim - 1 for column in columns])

    def dequeue(self, name: str | None = None) -> Any:
        """The oldest element: a tensor, or a list or dict of them."""
        if current_trace() is None:
            return self._element(self._line.take_one(None))
        parcel, ranks = self._parcel(())
        return self._element(parcel.fetch(_Line.take_one, self._line, ranks))

    def dequeue_many(self, n: Any, name: str | None = None) -> Any:
        """The oldest `n` elements, stacked."""
        return self._take(as_index(n), may_be_short=False)

    def dequeue_up_to(self, n: Any, name: str | None = None) -> Any:
        """Like `dequeue_many`, but a closed queue gives what it has left."""
        return self._take(as_index(n), may_be_short=True)

    def _take(self, count: Any, *, may_be_short: bool) -> Any:
        if current_trace() is None:
            return self._element(self._line.take(count, None, may_be_short))
        is_known = type(count) is int and count >= 0 and not may_be_short
        parcel, ranks = self._parcel((count if is_known else "count",))
        return self._element(parcel.fetch(_Line.take, self._line, count, ranks, may_be_short))

    def _parcel(self, leading: tuple[Any, ...]) -> tuple[Parcel, tuple[int, ...]]:
        specs = self._line.layout.specs
        if any(spec.shape is UNKNOWN_RANK for spec in specs):
            specs = tuple(map(TensorSpec.with_rank, specs, self._next_ranks()))
        layout = Layout.of(LEAF, (((*leading, *spec.shape), spec.dtype) for spec in specs))
        return Parcel(_NAME, layout), tuple([len(spec.shape) for spec in specs])

    def _element(self, row: Row) -> Any:
        tensors, names = list(map(wrap, row)), self.names
        if names is not None:
            return dict(zip(names, tensors, strict=True))
        return tensors[0] if len(tensors) == 1 else tensors

    def size(self, name: str | None = None) -> Tensor:
        return self._asked(_Line.size, np.dtype(np.int32))

    def is_closed(self, name: str | None = None) -> Tensor:
        return self._asked(_Line.is_closed, BOOL)

    def _asked(self, question: Callable[[_Line], int], dtype: DType) -> Tensor:
        if current_trace() is None:
            return Tensor(question(self._line), dtype)
        (answer,) = invoke(_NAME, lambda x: [question(x)], (self._line,), [scalar_type(dtype)])
        return wrap(TracedArray.of(answer))

    def close(self, cancel_pending_enqueues: bool = False, name: str | None = None) -> None:
        """Refuse new elements. Once the rest are gone, dequeuing raises OutOfRangeError."""
        if current_trace() is None:
            self._line.close(cancel_pending_enqueues)
        else:
            invoke(_NAME, _Line.close, (self._line, unwrap(cancel_pending_enqueues)))

    def __graphkiln_captured__(self, capture: Capture, source: Source) -> FIFOQueue:
        line = source.attribute("_line", source.name)

        def next_ranks() -> tuple[int, ...]:
            ranks: tuple[int, ...] = self._line.ranks
            capture.guard(guards.EQUALS, line.attribute("ranks", f"the rank in {source}"), ranks)
            return ranks

        traced = object.__new__(FIFOQueue)
        traced.name, traced._next_ranks = self.name, next_ranks
        traced._line = Remote.outer(capture, line, self._line.layout)
        return traced
