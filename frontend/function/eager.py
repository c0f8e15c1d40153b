"""The switches that change how functions are called: graphs may be off, or a tape recording."""

from __future__ import annotations

import threading
import weakref
from typing import Protocol

from graphkiln.frontend.trace import current_trace


class _Switchable(Protocol):
    def refresh_call(self) -> None:
        """Follow the switches."""


# A call checks no flag, so each function is told when a switch moves.
FUNCTIONS: weakref.WeakSet[_Switchable] = weakref.WeakSet()
_run_eagerly = False
_tapes = 0
_lock = threading.RLock()


def run_functions_eagerly(run_eagerly: bool) -> None:
    """Make every `gk.function` call its Python function, which helps in debugging."""
    global _run_eagerly
    _run_eagerly = bool(run_eagerly)
    _refresh()


def _refresh() -> None:
    with _lock:
        # Unlike iterating over the set, this is safe while another thread adds to it.
        for reference in list(FUNCTIONS.data):  # type: ignore[attr-defined]
            if (function := reference()) is not None:
                function.refresh_call()


def count_tapes(change: int) -> None:
    """Note that an eager tape has started or stopped recording, on any thread."""
    global _tapes
    with _lock:
        _tapes += change
        if _tapes == max(change, 0):
            _refresh()


def is_any_tape_recording() -> bool:
    return _tapes > 0


def functions_run_eagerly() -> bool:
    return _run_eagerly


def executing_eagerly() -> bool:
    """False while a function is being traced."""
    return current_trace() is None
