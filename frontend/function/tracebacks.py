"""Makes the errors of tracing read as errors in the user's program."""

from __future__ import annotations

from types import TracebackType

from graphkiln.frontend.errors import TraceError
from graphkiln.ir.core import Location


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
    if not isinstance(error, TraceError):
        kept += entries[entries.index(kept[-1]) + 1 :] if kept else entries
    elif error.location and _is_installed(error.location.file):
        _blame_the_caller(error, kept)
    traceback = None
    for entry in reversed(kept):
        traceback = TracebackType(traceback, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    return error.with_traceback(traceback)


def _blame_the_caller(error: TraceError, entries: list[TracebackType]) -> None:
    """The user can change the line that calls a library, and not the library."""
    for position, entry in enumerate(entries[1:]):
        caller, callee = _location(entries[position]), _location(entry)
        if _is_installed(callee.file) and not _is_installed(caller.file):
            name = entry.tb_frame.f_code.co_qualname
            error.cause += f" (inside {name}, at {error.location})"
            error.way_out = f"Call {name} through gk.numpy_function, or outside the function."
            error.location = caller
            return
