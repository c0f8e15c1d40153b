"""A function's stores to Python objects are made when its call ends, too late for a pipeline."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from types import CodeType
from typing import Any

from graphkiln.frontend.autograph.converter import underlying_function
from graphkiln.frontend.capture.active import current_capture
from graphkiln.frontend.data.blocks import Stage
from graphkiln.frontend.data.remote import invoke
from graphkiln.frontend.errors import TraceError, user_location
from graphkiln.ir.core import Location


def refuse_unseen_stores(name: str, stage: Any) -> None:
    """Have each call refuse a pipeline whose functions name what has been stored to so far.

    Which functions those are is known only then, since any dataset of one layout shares the trace.
    """
    capture = current_capture()
    tables = () if capture is None else capture.tables.values()
    paths = (table.name(key) for table in tables for key in table.changed())
    if stored := {path.rpartition(".")[2]: path for path in paths}:
        invoke(name, partial(_check, stored, user_location()), (stage,))


def _check(stored: dict[str, str], location: Location | None, stage: Stage) -> None:
    for code in _codes_in(stage):
        for name in stored.keys() & {*code.co_names, *code.co_freevars}:
            raise TraceError(
                f"the dataset's function {code.co_name} uses `{name}`, and would not see this "
                f"function's store to {stored[name]}",
                "Keep the value in a gk.Variable, or store it outside the decorated function.",
                location,
            )


def _codes_in(value: Any) -> Iterator[CodeType]:
    if isinstance(value, CodeType):
        yield value
        yield from _codes_in(value.co_consts)
    elif isinstance(value, Stage | tuple):
        for part in vars(value).values() if isinstance(value, Stage) else value:
            yield from _codes_in(part)
    elif not isinstance(value, type) and (function := underlying_function(value)) is not None:
        yield from _codes_in(function.__code__)
