"""Formatting of values that are not known while tracing.

Their text is a placeholder, which may be shown to a person but must not decide a result.
"""

from __future__ import annotations

import dis
from itertools import pairwise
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
    before: list[dis.Instruction] = []
    for previous, instruction in pairwise(dis.get_instructions(frame.f_code)):
        ends = instruction.opname.startswith(_STATEMENT_ENDS)
        if instruction.offset <= frame.f_lasti:
            before = [] if ends else [*before, instruction]
        elif instruction.opname == "RAISE_VARARGS":
            # The test of an `if` may lead here too, but is written before the `raise`.
            return all(_start(instruction) <= _start(running) for running in before[-1:])
        elif ends:
            discards = instruction.opname in ("POP_TOP", "RETURN_VALUE")
            return discards and _calls_a_display(previous, before)
    return False


def _calls_a_display(call: dis.Instruction, before: list[dis.Instruction]) -> bool:
    """Its function is named where the call starts, unlike an argument that is called `error`."""
    named = [x for x in before if isinstance(x.argval, str) and x.opname != "LOAD_CONST"]
    if call.positions and call.positions.col_offset is not None:
        leading = [x for x in named if _start(x) == _start(call)]
        named = [*leading[-1:], *filter(_is_wrapped_attribute, named)]
    return call.opname.startswith("CALL") and any(x.argval in _DISPLAYS for x in named)


def _is_wrapped_attribute(load: dis.Instruction) -> bool:
    """An attribute on a later line than its owner starts has the position of its name alone."""
    _, _, start, end = load.positions or dis.Positions()
    is_attribute = load.opname in ("LOAD_ATTR", "LOAD_METHOD")
    return is_attribute and (start or 0) + len(load.argval) == end


def _start(instruction: dis.Instruction) -> tuple[int, int]:
    line, _, column, _ = instruction.positions or dis.Positions()
    return line or 0, column or 0
