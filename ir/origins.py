"""How an op is followed from the code that made it, through the passes.

A pass gives what it builds the location object of the op that it works on, so the identity of that
object ties the stages together. An `Origin` is a location that also carries the rest of the story.
It compares, prints and pickles as its file and line alone, so it never changes what is compiled.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from graphkiln.ir.core import Location, Op, Value


class Call:
    """One call of a function or a layer, or one named scope. `site` is the line that made it."""

    __slots__ = ("name", "parent", "site")

    def __init__(self, name: str, parent: Call | None, site: Location | None = None) -> None:
        self.name = name
        self.parent = parent
        self.site = site


class Origin(Location):
    # The innermost call.
    call: Call | None = None
    # For a launch, the location of each op in the walk of its kernel. Those on the kernel's own
    # ops belong to the first of the launches that share it.
    parts: tuple[Location | None, ...] = ()
    # That of the op whose result a pass has taken for this one's.
    replacement: Location | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Location, tuple(self)


def origin_at(file: str, line: int, call: Call | None) -> Origin:
    origin = Origin(file, line)
    origin.call = call
    return origin


def call_of(location: Location | None) -> Call | None:
    return location.call if isinstance(location, Origin) else None


def calls_of(location: Location | None) -> list[Call]:
    """From the outermost in."""
    chain, call = [], call_of(location)
    while call is not None:
        chain.append(call)
        call = call.parent
    return chain[::-1]


def parts_of(location: Location | None) -> tuple[Location | None, ...]:
    return location.parts if isinstance(location, Origin) else ()


def fused(location: Location | None, ops: Iterable[Op]) -> Location | None:
    """The location of the launch of a kernel that is made of `ops`."""
    if location is None:
        return None
    origin = origin_at(*location, call_of(location))
    origin.parts = tuple([op.location for op in ops])
    return origin


def note_replacement(op: Op, value: Value) -> None:
    """Note that a pass takes `value` for the result of `op`."""
    other = value.producer.location if value.producer else None
    if other is not op.location and isinstance(op.location, Origin):
        op.location.replacement = other


class Graft:
    """Gives locations whose calls are repeated below `root`, for ops that are made from others."""

    def __init__(self, root: Call | None) -> None:
        self._copies: dict[Call | None, Call | None] = {None: root}

    def __call__(self, location: Location | None) -> Location | None:
        for call in calls_of(location):
            if call not in self._copies:
                self._copies[call] = Call(call.name, self._copies[call.parent], call.site)
        return location and origin_at(*location, self._copies[call_of(location)])
