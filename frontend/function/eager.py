"""The switches that change how functions are called: graphs may be off, or calls watched."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Protocol, TypeAlias

from graphkiln.frontend.tensor.recording import eager_tapes
from graphkiln.frontend.trace import current_trace

if TYPE_CHECKING:
    from graphkiln.codegen.executable import Executable
    from graphkiln.frontend.function.specialization import Specialization

CodeFor: TypeAlias = Callable[["Specialization"], "Executable"]


class _Switchable(Protocol):
    def refresh_call(self) -> None:
        """Follow the switches."""


# A call checks no flag, so each function is told when a switch moves.
FUNCTIONS: weakref.WeakSet[_Switchable] = weakref.WeakSet()
_run_eagerly = False
_watchers = 0
other_code: ContextVar[CodeFor | None] = ContextVar("other_code", default=None)
_lock = threading.RLock()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_lock._at_fork_reinit)  # type: ignore[attr-defined]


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


def count_watchers(change: int) -> None:
    """Note that an eager tape or a profile has started or stopped, on any thread."""
    global _watchers
    with _lock:
        _watchers += change
        if _watchers == max(change, 0):
            _refresh()


@contextmanager
def running_instead(code_for: CodeFor | None) -> Iterator[None]:
    """Make this thread's calls run the code that `code_for` gives, and not their trace's own."""
    token = other_code.set(code_for)
    count_watchers(1)
    try:
        yield
    finally:
        count_watchers(-1)
        other_code.reset(token)


def is_any_thread_watched() -> bool:
    return _watchers > 0


def is_watched() -> bool:
    """Whether this thread's calls must go round the dispatcher."""
    return bool(eager_tapes() or other_code.get())


def functions_run_eagerly() -> bool:
    return _run_eagerly


def executing_eagerly() -> bool:
    """False while a function is being traced."""
    return current_trace() is None
