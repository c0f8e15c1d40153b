"""Where calls wait for a thread, and are merged meanwhile. All of it runs on the event loop."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Hashable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http import HTTPStatus
from typing import NamedTuple

from graphkiln.ir.core import Array
from graphkiln.serving.endpoint import Endpoint, Outputs
from graphkiln.serving.errors import RequestError
from graphkiln.serving.metrics import ModelMetrics
from graphkiln.serving.settings import Batching, Limits

# Threads start as they are needed, and each lane has a limit of its own.
_MOST_THREADS = 1024


class Scheduler:
    """What all lanes share."""

    def __init__(self, limits: Limits, batching: Batching | None) -> None:
        self.limits = limits
        self.batching = batching
        self.pool = ThreadPoolExecutor(_MOST_THREADS, "graphkiln-call")
        self.waiting = 0
        self.running = 0

    def lanes(
        self, endpoints: Mapping[str, Endpoint], metrics: ModelMetrics
    ) -> dict[Endpoint, Lane]:
        """If any signature updates variables, those that use them take turns."""
        has_state = any(endpoint.writes_state for endpoint in endpoints.values())
        in_turn = Lane(self, 1, metrics)
        return {
            x: in_turn if has_state and x.reads_state else Lane(self, self._threads(x), metrics)
            for x in endpoints.values()
        }

    def _threads(self, endpoint: Endpoint) -> int:
        """One merged call uses all the cores, and the next grows while it runs."""
        if self.batching is None:
            return self.limits.threads
        return self.batching.threads or (self.limits.threads if endpoint.why_alone else 1)


class _Call(NamedTuple):
    arrays: Sequence[Array]
    rows: int
    result: asyncio.Future[Outputs]


class _Batch:
    def __init__(self, endpoint: Endpoint, key: Hashable) -> None:
        self.endpoint = endpoint
        self.key = key
        # Those that wait, by their results.
        self.calls: dict[asyncio.Future[Outputs], _Call] = {}
        self.rows = 0
        # Set until the batch is due.
        self.timer: asyncio.Handle | None = None


class Lane:
    """Runs up to `threads` batches at once. A batch takes more calls until it is full or starts."""

    def __init__(self, scheduler: Scheduler, threads: int, metrics: ModelMetrics) -> None:
        self._scheduler = scheduler
        self._free_threads = threads
        self._has_delay = bool(scheduler.batching and scheduler.batching.delay)
        self._metrics = metrics
        self._open: dict[Hashable, _Batch] = {}
        self._due: deque[_Batch] = deque()
        self._waiting_rows = 0

    def run_at_once(self, endpoint: Endpoint, arrays: Sequence[Array]) -> Outputs | None:
        """The outputs of a short call that has nothing to wait for. Merging would cost more."""
        is_short, alone = endpoint.outlook(arrays)
        if is_short and self._free_threads and (alone or not self._has_delay):
            return endpoint.run(arrays)
        return None

    async def run(self, endpoint: Endpoint, arrays: Sequence[Array]) -> Outputs:
        scheduler, batching = self._scheduler, self._scheduler.batching
        most_rows = batching and batching.most_waiting_rows
        if scheduler.waiting >= scheduler.limits.waiting_requests or (
            most_rows and self._waiting_rows >= most_rows
        ):
            raise RequestError("the queue is full: try again later", HTTPStatus.SERVICE_UNAVAILABLE)
        result = asyncio.get_running_loop().create_future()
        if batching is None or endpoint.outlook(arrays).alone:
            self._add(batch := _Batch(endpoint, None), _Call(arrays, 1, result))
            self._due.append(batch)
        else:
            batch = self._merge(endpoint, _Call(arrays, len(arrays[0]), result), batching)
        self._start_due()
        try:
            outputs: Outputs = await result
        finally:
            if result in batch.calls:
                # It has timed out, and must not keep its place behind a call that never ends.
                self._take(batch, result)
                if not batch.calls:
                    self._close(batch)
        return outputs

    def _add(self, batch: _Batch, call: _Call) -> None:
        batch.calls[call.result] = call
        batch.rows += call.rows
        self._waiting_rows += call.rows
        self._scheduler.waiting += 1

    def _take(self, batch: _Batch, result: asyncio.Future[Outputs]) -> _Call:
        call = batch.calls.pop(result)
        batch.rows -= call.rows
        self._waiting_rows -= call.rows
        self._scheduler.waiting -= 1
        return call

    def _close(self, batch: _Batch) -> None:
        """It takes no more calls, and leaves the queue."""
        self._make_due(batch)
        self._due.remove(batch)
        if self._open.get(batch.key) is batch:
            del self._open[batch.key]

    def _merge(self, endpoint: Endpoint, call: _Call, batching: Batching) -> _Batch:
        key = endpoint.merge_key(call.arrays)
        if key in self._open and self._open[key].rows + call.rows > batching.largest:
            self._make_due(self._open.pop(key))
        if (batch := self._open.get(key)) is None:
            batch = self._open[key] = _Batch(endpoint, key)
            # Even with no delay, the requests that have already arrived get their turn first.
            batch.timer = asyncio.get_running_loop().call_later(batching.delay, self._expire, batch)
        self._add(batch, call)
        if batch.rows >= batching.largest:
            self._make_due(self._open.pop(key))
        return batch

    def _make_due(self, batch: _Batch) -> None:
        if batch.timer is not None:
            batch.timer.cancel()
            batch.timer = None
            self._due.append(batch)

    def _expire(self, batch: _Batch) -> None:
        self._make_due(batch)
        self._start_due()

    def _start_due(self) -> None:
        while self._due and self._free_threads:
            self._close(batch := self._due[0])
            taken = [self._take(batch, result) for result in list(batch.calls)]
            # A request that has just timed out is not run.
            if calls := [call for call in taken if not call.result.done()]:
                self._start(batch.endpoint, calls)
                if batch.key is not None:
                    self._metrics.count_batch(len(calls), sum(call.rows for call in calls))

    def _start(self, endpoint: Endpoint, calls: list[_Call]) -> None:
        arrays = [call.arrays for call in calls]
        if endpoint.outlook(arrays[0], sum(len(x[0]) for x in arrays[1:])).is_short:
            _deliver(calls, endpoint.run_merged(arrays))
            return
        self._free_threads -= 1
        self._scheduler.running += 1
        loop = asyncio.get_running_loop()
        running = loop.run_in_executor(self._scheduler.pool, endpoint.run_merged, arrays)
        running.add_done_callback(partial(self._finish, calls))

    def _finish(
        self, calls: list[_Call], done: asyncio.Future[list[Outputs | RequestError]]
    ) -> None:
        self._free_threads += 1
        self._scheduler.running -= 1
        error = done.exception()
        _deliver(calls, [error] * len(calls) if error else done.result())
        self._start_due()


def _deliver(calls: Sequence[_Call], results: Sequence[Outputs | BaseException]) -> None:
    for call, result in zip(calls, results, strict=True):
        if call.result.done():
            continue
        if isinstance(result, BaseException):
            call.result.set_exception(result)
        else:
            call.result.set_result(result)
