"""What a profile holds."""

from __future__ import annotations

from typing import NamedTuple

from graphkiln.frontend.plain_text import calls_text
from graphkiln.ir.core import Location


class Span(NamedTuple):
    """A stretch of `time.perf_counter_ns`. `kind` is "compile", "call" or that of a `Timing`."""

    kind: str
    name: str
    start: int
    end: int
    location: Location | None = None
    operations: int = 0
    bytes: int = 0


class Timing(NamedTuple):
    """The sums over all runs of a kernel, of a call into Python, or of a loop's own code.

    `kind` is "kernel", "python" or "loop". `lines` are those that were fused, the one with most of
    the work first. `extents` are those of the loops in the latest run.
    """

    kind: str
    name: str
    lines: tuple[Location, ...]
    extents: tuple[int, ...]
    threads: int
    runs: int
    seconds: float
    operations: int
    bytes: int

    @property
    def location(self) -> Location | None:
        return self.lines[0] if self.lines else None

    @property
    def calls(self) -> str:
        return calls_text(self.location)

    @property
    def gflops(self) -> float:
        return self.operations / self.seconds / 1e9 if self.seconds else 0.0

    def plus(self, other: Timing) -> Timing:
        return self._replace(
            extents=other.extents,
            runs=self.runs + other.runs,
            seconds=self.seconds + other.seconds,
            operations=self.operations + other.operations,
            bytes=self.bytes + other.bytes,
        )


class Run(NamedTuple):
    """One call of compiled code. `events` is how many `spans` there would be without a limit."""

    call: Span
    timings: list[Timing]
    spans: list[Span]
    events: int
    threads: int
    # The time of a first run that is not counted, or 0.
    cold_seconds: float
