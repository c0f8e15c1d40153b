"""Growing lists inside other objects, where Python's own code would take a `Run` for one item."""

from __future__ import annotations

from collections import deque
from itertools import islice
from typing import Any

from graphkiln.frontend import structure
from graphkiln.frontend.capture.stand_ins import is_stand_in
from graphkiln.frontend.capture.state import own_object
from graphkiln.frontend.control.dispatch import is_undecided
from graphkiln.frontend.control.growing import spelled_out
from graphkiln.frontend.control.undecided import is_growing, unknown_length

# The containers that give their items in order, and run none of the program to do so.
HOLDERS: tuple[type, ...] = (list, tuple, deque, type({}.values()), type({}.items()))


def holds_growing(value: Any) -> bool:
    seen: dict[int, Any] = {}
    pending = [value] if is_undecided() else []
    while pending:
        if is_growing(node := own_object(pending.pop())):
            return True
        if id(node) not in seen and not is_stand_in(node):
            seen[id(node)] = node
            pending += node if type(node) in HOLDERS else (structure.children(node) or {}).values()
    return False


def refuse_growing_parts(value: Any, use: str) -> None:
    if holds_growing(value):
        raise unknown_length(use)


def unpackable(value: Any, target: tuple[Any, ...] | None) -> Any:
    """`value`, with the growing lists that an assignment to `target` takes apart spelled out.

    A target is None if it takes a value whole, "*" if it is starred, or else a tuple of targets.
    """
    if target is None:
        return value
    value = spelled_out(value)
    is_iterator = hasattr(type(value), "__next__")
    is_held = issubclass(type(value), HOLDERS) and not is_stand_in(value)
    if tuple not in map(type, target) or not is_undecided() or not (is_iterator or is_held):
        return value
    parts: list[Any] = list(target)
    if "*" in target:
        items, star = list(value), target.index("*")
        parts[star : star + 1] = [None] * (len(items) - len(target) + 1)
    else:
        items = list(islice(value, len(target) + 1) if is_iterator else value)
    if len(items) != len(parts):
        return iter(items) if is_iterator else value
    return list(map(unpackable, items, parts))


def each_unpackable(iterable: Any, target: tuple[Any, ...] | None) -> Any:
    """`iterable`, for a loop that stays Python's own and assigns each item to `target`."""
    iterable = spelled_out(iterable)
    return iterable if target is None else (unpackable(item, target) for item in iterable)
