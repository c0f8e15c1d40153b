"""Printing, logging and warnings, which happen while tracing only."""

from __future__ import annotations

import re
from typing import Any

from graphkiln.frontend.capture.stand_ins import real_of
from graphkiln.frontend.trace import current_trace
from graphkiln.frontend.values import contains_traced

_NUMERIC_FIELD = re.compile(r"%%|%[-+ #0-9.]*[diouxXeEfFgG]")


def display(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    trace = current_trace()
    if trace is None:
        return function(*args, **kwargs)
    trace.displaying += 1
    try:
        if "file" in kwargs:
            kwargs["file"] = real_of(kwargs["file"])
        if function.__module__ == "logging" and contains_traced(args):
            args = _as_text(args)
        return function(*args, **kwargs)
    finally:
        trace.displaying -= 1


def _as_text(args: tuple[Any, ...]) -> tuple[Any, ...]:
    """A log record outlives the trace, and `%f` wants a number, so all of it is made text."""
    start = next((k for k, x in enumerate(args) if type(x) is str or contains_traced(x)), 0)
    template = _NUMERIC_FIELD.sub(lambda m: m[0] if m[0] == "%%" else "%s", str(args[start]))
    return (*args[:start], template, *map(str, args[start + 1 :]))
