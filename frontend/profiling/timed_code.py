"""The copy of a trace's code that times itself."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graphkiln.codegen.call.plan import Callbacks, FailureHandler
from graphkiln.codegen.executable import Frame, load
from graphkiln.codegen.targets import jit_target
from graphkiln.frontend.function.eager import running_instead
from graphkiln.frontend.profiling.records import Run, Span, Timing
from graphkiln.ir.core import Array, Func, Module
from graphkiln.ir.loops import ops
from graphkiln.lowering.instrument import (
    BEGAN,
    ENDED,
    EVENT_WORDS,
    EVENTS,
    MOST_EVENTS,
    TOTALS,
    Probe,
    instrument,
)
from graphkiln.lowering.pipeline import lower

# A first run pays for fresh memory, cold caches and new threads. Within these limits, and unless it
# calls into Python, it is timed again on copies of what it writes.
_LONGEST_REPEATED_NS, _MOST_BYTES_COPIED = 10**9, 256 << 20


class TimedCode:
    def __init__(self, graph: Module) -> None:
        target = jit_target()
        self._name, self._threads = graph.entry.name, target.threads
        copy, self._probes, self._log_at, self.words = instrument(lower(graph, target, to="kernel"))
        loops = lower(copy, target)
        self._threads_of = {
            name: _most_threads(function, target.threads)
            for name, function in loops.functions.items()
        }
        self.executable = load(loops, target)
        self._is_cold = True
        self._spare_counters: list[Array] = []

    def run(
        self, words: Frame, inputs: Sequence[Array], callbacks: Callbacks, fail: FailureHandler
    ) -> tuple[list[Array], Run]:
        try:
            counters = self._spare_counters.pop()
        except IndexError:
            # Filled, so that the system does not have to find its pages while the clock runs.
            counters = np.full(self.words, -1, np.int64)

        def timed(arrays: Sequence[Array]) -> list[Array]:
            counters[: self._log_at] = 0
            return self.executable.execute(words, [*arrays, counters], callbacks, fail)

        copies, self._is_cold = self._copies(inputs) if self._is_cold else None, False
        outputs, cold = timed(inputs), 0
        if copies is not None and counters[ENDED] - counters[BEGAN] < _LONGEST_REPEATED_NS:
            cold = int(counters[ENDED] - counters[BEGAN])
            timed(copies)
        (events, began, ended), shift = counters[: ENDED + 1].tolist(), _clock_shift()
        call = Span("call", self._name, began + shift, ended + shift)
        timings, spans = self._timings(counters), self._spans(counters, shift)
        self._spare_counters.append(counters)
        return outputs, Run(call, timings, spans, events, self._threads, cold / 1e9)

    def _copies(self, inputs: Sequence[Array]) -> list[Array] | None:
        signature = self.executable.signature
        pairs = list(zip(inputs, signature.inputs, strict=False))
        copied = sum(array.nbytes for array, spec in pairs if spec.written)
        if signature.callbacks or copied > _MOST_BYTES_COPIED:
            return None
        return [array.copy() if spec.written else array for array, spec in pairs]

    def _timings(self, counters: Array) -> list[Timing]:
        words = counters[: self._log_at].tolist()
        own = [words[probe.at + 1] for probe in self._probes]
        for probe in self._probes:
            if probe.loop is not None:
                own[probe.loop] -= words[probe.at + 1]

        def timing(probe: Probe, nanoseconds: int) -> Timing:
            runs, _, operations, moved = words[probe.at : probe.at + TOTALS]
            places = enumerate(probe.extents, probe.at + TOTALS)
            extents = tuple(n if isinstance(n, int) else words[at] for at, n in places)
            threads = self._threads_of[probe.name] if probe.kind == "kernel" else 1
            totals = runs, nanoseconds / 1e9, operations, moved
            return Timing(probe.kind, probe.name, probe.sources, extents, threads, *totals)

        return [x for x in map(timing, self._probes, own) if x.runs]

    def _spans(self, counters: Array, shift: int) -> list[Span]:
        log = counters[self._log_at :].reshape(-1, EVENT_WORDS)
        log = log[: min(counters[EVENTS], MOST_EVENTS)]
        probes = {probe.at: probe for probe in self._probes}
        return [
            Span(x.kind, x.name, start + shift, end + shift, next(iter(x.sources), None), *work)
            for at, start, end, *work in log.tolist()
            for x in [probes[at]]
        ]


class Recording:
    """In the place of an executable, it runs the timed code and hands each run to `receive`."""

    def __init__(self, code: TimedCode, receive: Callable[[Run], None]) -> None:
        self._code, self._receive = code, receive
        signature = code.executable.signature
        self.signature = signature._replace(inputs=signature.inputs[:-1])

    def bind_sizes(self, shapes: Sequence[tuple[int, ...]]) -> Frame | None:
        return self._code.executable.bind_sizes([*shapes, (self._code.words,)])

    def execute(self, *arguments: Any) -> list[Array]:
        # What a callback calls is a part of the callback's time.
        with running_instead(None):
            outputs, run = self._code.run(*arguments)
        self._receive(run)
        return outputs


def _most_threads(function: Func, threads: int) -> int:
    def tasks(count: Any) -> int:
        is_known = count is not None and count.kind is ops.constant
        return int(count.attrs["value"].bits) if is_known else threads

    counts = (op.operands[1].producer for op in function.body.walk() if op.kind is ops.parallel)
    return min(threads, max(map(tasks, counts), default=1))


def _clock_shift() -> int:
    """What turns the compiled code's clock into `perf_counter_ns`."""
    if "CLOCK_MONOTONIC)" in time.get_clock_info("perf_counter").implementation:
        return 0
    return time.perf_counter_ns() - time.clock_gettime_ns(time.CLOCK_MONOTONIC)
