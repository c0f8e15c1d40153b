"""Makes errors read as errors in the user's program."""

from __future__ import annotations

import sys
from itertools import pairwise
from types import TracebackType

from graphkiln.frontend.errors import TraceError, is_generated
from graphkiln.ir.core import Location

_NO_COLUMNS = -1


def _is_ours(entry: TracebackType) -> bool:
    return str(entry.tb_frame.f_globals.get("__name__")).startswith("graphkiln.")


def _location(entry: TracebackType) -> Location:
    return Location(entry.tb_frame.f_code.co_filename, entry.tb_lineno)


def _is_installed(file: str) -> bool:
    return "site-packages" in file or "dist-packages" in file


def for_users(error: Exception) -> Exception:
    """`error` without the tracer's frames, other than those that a fault of its own would need."""
    entries: list[TracebackType] = []
    entry = error.__traceback__
    while entry is not None:
        entries.append(entry)
        entry = entry.tb_next
    kept = [entry for entry in entries if not _is_ours(entry)]
    if kept and _is_installed(_location(kept[-1]).file):
        _blame_the_caller(error, kept)
    if not isinstance(error, TraceError):
        kept += entries[entries.index(kept[-1]) + 1 :] if kept else entries
    traceback, inner = None, None
    for entry in reversed(kept):
        frame = entry.tb_frame
        if is_generated(frame.f_code):
            # The function that it was cut out of is shown at this line instead.
            inner = inner or entry.tb_lineno
        elif inner:
            traceback, inner = TracebackType(traceback, frame, _NO_COLUMNS, inner), None
        else:
            traceback = TracebackType(traceback, frame, entry.tb_lasti, entry.tb_lineno)
    return error.with_traceback(traceback)


def raised_at(error: BaseException, location: Location | None) -> BaseException:
    """`error` from compiled code, with a frame for the line that the code came from."""
    if location is None:
        return error
    code = compile("frame()", location.file, "eval").replace(co_name="<compiled>")
    frame = eval(code, {"frame": sys._getframe})
    entry = TracebackType(error.__traceback__, frame, _NO_COLUMNS, location.line)
    return error.with_traceback(entry)


def _blame_the_caller(error: Exception, entries: list[TracebackType]) -> None:
    """The user can change the line that calls a library, and not the library."""
    for caller, callee in pairwise(entries):
        if _is_installed(_location(callee).file) and not _is_installed(_location(caller).file):
            name = callee.tb_frame.f_code.co_qualname
            way_out = f"Call {name} through gk.numpy_function, or outside the decorated function."
            if isinstance(error, TraceError):
                error.cause += f" (inside {name}, at {error.location})"
                error.location, error.way_out = _location(caller), way_out
            else:
                error.add_note(f"If this happens only under gk.function: {way_out}")
            return
