"""A profile as text."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from graphkiln.frontend.plain_text import place_text, printable, source_text
from graphkiln.frontend.profiling.records import Timing

if TYPE_CHECKING:
    from graphkiln.frontend.profiling.profile import Profile

_FIGURES = ("TIME", "SHARE", "RUNS", "GFLOP/s", "BYTES MOVED", "GB/s")
_WIDEST_SOURCE = 60


def text(profile: Profile) -> str:
    parts = [_compiling(profile.compile_seconds)] if profile.compile_seconds else []
    if not profile.calls:
        return "\n\n".join([*parts, "No compiled function was called."])
    # A clock may be too coarse to see a short call.
    whole, kernels = profile.seconds or 1e-9, profile.kernels
    summary = f"Run: {_time(whole)} in {_count(profile.calls, 'call')}"
    summary += f", on up to {_count(profile.threads, 'thread')}"
    if profile.cold_seconds:
        summary += f" (first runs, with cold caches, took {_time(profile.cold_seconds)} more)"
    rest = whole - sum(x.seconds for x in kernels)
    rows = [(*_figures(x, whole), str(x.threads), *_names(x)) for x in kernels]
    rows.append((_time(rest), f"{rest / whole:.1%}", *[""] * 5, "(outside kernels)", *[""] * 3))
    heading = (*_FIGURES, "THREADS", "KERNEL", "LOOPS", "LINES", "IN")
    parts.append(f"{summary}\n{_table(heading, rows, len(_FIGURES) + 1)}")
    if kernels:
        rows = [
            (*_figures(x, whole), place_text(x.location), source_text(x.location)[:_WIDEST_SOURCE])
            for x in profile.lines
        ]
        table = _table((*_FIGURES, "LINE", "SOURCE"), rows, len(_FIGURES))
        parts.append(f"By source line:\n{table}")
    return "\n\n".join(parts)


def _compiling(steps: dict[str, float]) -> str:
    whole = sum(steps.values())
    rows = [(_time(x), f"{x / whole:.1%}", name) for name, x in steps.items()]
    return f"Compile: {_time(whole)}\n{_table(('TIME', 'SHARE', 'STAGE'), rows, 2)}"


def _figures(x: Timing, whole: float) -> tuple[str, ...]:
    rate = f"{x.gflops:.2f}" if x.operations else "-"
    moved = (_bytes(x.bytes), f"{x.bytes / x.seconds / 1e9:.2f}") if x.bytes and x.seconds else "--"
    return _time(x.seconds), f"{x.seconds / whole:.1%}", str(x.runs), rate, *moved


def _names(x: Timing) -> tuple[str, ...]:
    name = {"kernel": x.name, "loop": "(the loop's own code)", "python": f"{x.name} (Python)"}
    others = sorted(y.line for y in x.lines[1:] if y.file == x.lines[0].file)
    lines = ", ".join([place_text(x.location), *map(str, others[:5]), *["..."] * (len(others) > 5)])
    return printable(name[x.kind]), "x".join(map(str, x.extents)), lines, x.calls


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def _time(seconds: float) -> str:
    if seconds >= 1:
        return f"{seconds:.2f} s"
    return f"{seconds * 1e3:.2f} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.1f} us"


def _bytes(count: int) -> str:
    for unit, size in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= size:
            return f"{count / size:.1f} {unit}"
    return f"{count} B"


def _table(heading: Sequence[str], rows: Sequence[Sequence[str]], numeric: int) -> str:
    """The first `numeric` columns are aligned to the right."""
    widths = [max(map(len, column)) for column in zip(heading, *rows, strict=True)]
    aligners = [str.rjust] * numeric + [str.ljust] * (len(widths) - numeric)
    return "\n".join(
        "".join(f"  {f(x, n)}" for f, x, n in zip(aligners, row, widths, strict=True)).rstrip()
        for row in (heading, *rows)
    )
