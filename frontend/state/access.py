"""What must be seen to before a variable's own memory is used, by eager or by compiled code."""

from __future__ import annotations

import threading
from collections.abc import Container, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from graphkiln.frontend.errors import TraceError
from graphkiln.ir.core import Array

if TYPE_CHECKING:
    from graphkiln.frontend.state.variable import Variable


class Hold(NamedTuple):
    """A compiled call that waits for Python code, and may have its variables in registers.

    Of its `objects`, it has the variables at the positions `used`, and may have `changed` some.
    Of those it has `passed` on the present values of the small ones.
    """

    objects: Sequence[Any]
    used: Container[int]
    changed: Container[int]
    passed: Mapping[int, Array]
    callee: str
    way_out: str


class _Waiting(threading.local):
    holds: tuple[Hold, ...] = ()


waiting = _Waiting()

# By their ids, the objects that have values for variables to come. See `deferred`.
expectant: dict[int, Any] = {}


def prepared(variable: Variable, writing: bool = False) -> Array:
    """The memory to use, with any value that waited for it. A use that would race is refused."""
    if expectant:
        from graphkiln.frontend.state.deferred import deliver_overdue

        deliver_overdue()
    for hold in reversed(waiting.holds):
        for position in [k for k, x in enumerate(hold.objects) if x is variable]:
            if position in hold.passed and not writing:
                return np.asarray(hold.passed[position])
            if position in (hold.used if writing else hold.changed):
                ours, theirs = ("updated", "uses") if writing else ("read", "updates")
                raise TraceError(
                    f"the variable {variable._name!r} is {ours} by {hold.callee}, while the "
                    f"compiled function that calls it {theirs} that variable",
                    hold.way_out,
                )
    return variable._contents


def is_routine() -> bool:
    """Whether `prepared` has nothing to do."""
    return not (expectant or waiting.holds)
