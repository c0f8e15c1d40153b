"""Where the rest of the tracer meets values that have come through branches and loops."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from graphkiln.frontend.control.aliases import are_one
from graphkiln.frontend.control.calls import guarded_call
from graphkiln.frontend.control.dispatch import ChoiceAttributes, intercept
from graphkiln.frontend.control.failures import raise_at_run_time
from graphkiln.frontend.control.results import Deferred, finish
from graphkiln.frontend.control.snapshot import refuse_identity_of_copies
from graphkiln.frontend.control.subscripts import Subscripts
from graphkiln.frontend.control.undecided import Choice

__all__ = [
    "Choice",
    "ChoiceAttributes",
    "Deferred",
    "are_one",
    "finish",
    "guard_call",
    "guard_container",
    "intercept",
    "raise_at_run_time",
    "refuse_identity_of_copies",
]


def guard_call(function: Any, routed: Callable[..., Any]) -> Callable[..., Any]:
    """`routed`, the trace's version of `function`, made to take choices and growing lists."""
    return partial(guarded_call, function, routed)


def guard_container(container: Any, route: Callable[[Any], Any]) -> Any:
    """What to subscript in the place of `route(container)`."""
    return Subscripts(container, route)
