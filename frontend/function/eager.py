"""The switch that turns graphs off."""

from __future__ import annotations

import weakref
from typing import Protocol

from graphkiln.frontend.trace import current_trace


class _Switchable(Protocol):
    def refresh_call(self) -> None:
        """Follow the switch."""


# A call checks no flag, so each function is told when the switch moves.
FUNCTIONS: weakref.WeakSet[_Switchable] = weakref.WeakSet()
_run_eagerly = False


def run_functions_eagerly(run_eagerly: bool) -> None:
    """Make every `gk.function` call its Python function, which helps in debugging."""
    global _run_eagerly
    _run_eagerly = bool(run_eagerly)
    for function in list(FUNCTIONS):
        function.refresh_call()


def functions_run_eagerly() -> bool:
    return _run_eagerly


def executing_eagerly() -> bool:
    """False while a function is being traced."""
    return current_trace() is None
