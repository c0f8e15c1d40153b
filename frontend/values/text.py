"""Formatting of values that are not known while tracing.

Their text is a placeholder, which may be shown to a person but must not decide a result.
"""

from __future__ import annotations

import dis
from typing import TYPE_CHECKING

from graphkiln.frontend.errors import ConcreteValueError, user_frame
from graphkiln.frontend.trace import current_trace

if TYPE_CHECKING:
    from graphkiln.frontend.values.base import Traced

PLACEHOLDER = "<traced "

_DISPLAYS = frozenset(
    (
        "print",
        "pprint",
        "write",
        "warn",
        "debug",
        "info",
        "warning",
        "error",
        "exception",
        "critical",
    )
)
_STATEMENT_ENDS = ("POP_TOP", "RAISE_VARARGS", "RETURN_", "STORE_", "YIELD_VALUE")


def placeholder(value: Traced, spec: str) -> str:
    trace = current_trace()
    if trace is None:
        return f"{PLACEHOLDER}{value.describe()}>"
    if not (trace.displaying or _statement_only_displays()):
        raise ConcreteValueError(
            f"a traced {value.describe()} is turned into text, but has no value until run time",
            "Return the value, and format it outside the decorated function.",
            value,
        )
    text = f"{PLACEHOLDER}{value.describe()} #{len(trace.formatted)}>"
    trace.formatted.append((text, value, spec))
    return text


def _statement_only_displays() -> bool:
    """Whether the user's running statement is a `raise`, or prints or logs and keeps nothing."""
    frame = user_frame()
    if frame is None:
        return True
    displays = False
    for instruction in dis.get_instructions(frame.f_code):
        if isinstance(instruction.argval, str):
            displays |= instruction.argval in _DISPLAYS
        if instruction.opname.startswith(_STATEMENT_ENDS):
            if instruction.offset > frame.f_lasti:
                discards = instruction.opname in ("POP_TOP", "RETURN_VALUE")
                return instruction.opname == "RAISE_VARARGS" or (displays and discards)
            displays = False
    return False
