"""Collects the times of the compiles and calls that one thread makes."""

from __future__ import annotations

import os
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import cast

from graphkiln.codegen.durable import write_files
from graphkiln.codegen.executable import Executable
from graphkiln.frontend.errors import TraceError
from graphkiln.frontend.function import eager
from graphkiln.frontend.function.specialization import Specialization
from graphkiln.frontend.profiling import report, trace_file
from graphkiln.frontend.profiling.records import Run, Span, Timing
from graphkiln.frontend.profiling.timed_code import Recording, TimedCode
from graphkiln.ir.steps import watching
from graphkiln.lowering.instrument import MOST_EVENTS

_CODE: weakref.WeakKeyDictionary[Specialization, TimedCode] = weakref.WeakKeyDictionary()
_OPEN: ContextVar[tuple[Profile, ...]] = ContextVar("open_profiles", default=())


@contextmanager
def profile() -> Iterator[Profile]:
    """Time the compiled functions that this thread calls inside a `with` block."""
    if not eager.executing_eagerly():
        raise TraceError("gk.profile cannot be compiled", "Put it around the function's call.")
    taken = Profile()
    token = _OPEN.set((*_OPEN.get(), taken))
    try:
        with watching(taken._step), eager.running_instead(_code_for):
            yield taken
    finally:
        _OPEN.reset(token)


def _code_for(traced: Specialization) -> Executable:
    if traced not in _CODE:
        _CODE[traced] = TimedCode(traced.module)
    return cast(Executable, Recording(_CODE[traced], _count))


def _count(run: Run) -> None:
    for taken in _OPEN.get():
        taken._add(run)


class Profile:
    """Prints as tables. `compile_seconds` has the time of each step of compiling, in order."""

    def __init__(self) -> None:
        self.compile_seconds: dict[str, float] = {}
        self.calls = 0
        self.seconds = 0.0
        self.cold_seconds = 0.0
        self.threads = 1
        self._timings: dict[object, Timing] = {}
        self._spans: list[Span] = []
        self._events = self._logged = self._depth = 0

    @property
    def kernels(self) -> list[Timing]:
        """Each kernel at each source line that runs it, the slowest first."""
        return sorted(self._timings.values(), key=lambda timing: -timing.seconds)

    @property
    def lines(self) -> list[Timing]:
        """The kernels summed by the line that has most of their work, the slowest first."""
        sums: dict[object, Timing] = {}
        for x in self.kernels:
            sums[x.location] = sums[x.location].plus(x) if x.location in sums else x
        return sorted(sums.values(), key=lambda timing: -timing.seconds)

    def save_trace(self, path: str | os.PathLike[str]) -> None:
        """Write the timeline in Chrome's trace-event format, which Perfetto opens."""
        write_files({Path(path): trace_file.encode(self._spans, self._events - self._logged)})

    def __str__(self) -> str:
        return report.text(self)

    __repr__ = __str__

    @contextmanager
    def _step(self, name: str) -> Iterator[None]:
        start, self._depth = time.perf_counter_ns(), self._depth + 1
        try:
            yield
        finally:
            end, self._depth = time.perf_counter_ns(), self._depth - 1
            self._spans.append(Span("compile", name, start, end))
            if not self._depth:
                self.compile_seconds[name] = self.compile_seconds.get(name, 0) + (end - start) / 1e9

    def _add(self, run: Run) -> None:
        self.calls += 1
        self.seconds += (run.call.end - run.call.start) / 1e9
        self.cold_seconds += run.cold_seconds
        self.threads = run.threads
        for timing in run.timings:
            key = timing.kind, timing.name, timing.location, timing.calls
            self._timings[key] = self._timings[key].plus(timing) if key in self._timings else timing
        spans = [*run.spans, run.call][: MOST_EVENTS + 1 - self._logged]
        self._spans += spans
        self._logged += len(spans)
        self._events += run.events + 1
