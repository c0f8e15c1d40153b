"""Values that wait for their variables, as when a checkpoint is restored into an unbuilt model."""

from __future__ import annotations

import weakref
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeAlias

from graphkiln.frontend.capture.active import current_capture
from graphkiln.frontend.capture.stand_ins import real_of
from graphkiln.frontend.capture.trackable import Trackable
from graphkiln.frontend.state import access
from graphkiln.frontend.state.module import children
from graphkiln.frontend.state.variable import Variable, traced_variables
from graphkiln.ir.core import Array

# The names that lead from an object to a variable, through `children`.
Path: TypeAlias = tuple[str, ...]


class Waiting:
    """It never changes, so a trace that is abandoned has used up nothing."""

    def __init__(self, values: Mapping[Path, Array]) -> None:
        self.values = values


class _Watch:
    """Tells cheaply whether an object may have got variables without a store to an attribute."""

    def __init__(self, owner: Trackable) -> None:
        expectant, key = access.expectant, id(owner)
        self.owner = weakref.ref(owner, lambda _: expectant.pop(key, None))
        self._seen: tuple[object, list[int]] | None = None
        self._holders: set[str] = set()

    def has_changed(self, owner: Trackable) -> bool:
        if self._seen is None or self._seen[0] is not owner._deferred:
            self._holders = {path[0] for path in waiting(owner)}
        before, parts = self._seen, map(vars(owner).get, self._holders)
        self._seen = owner._deferred, [*_contents(parts)]
        return before != self._seen


def _contents(parts: Iterable[Any]) -> Iterator[int]:
    for part in parts:
        yield id(part)
        if isinstance(part, list | tuple | dict):
            yield from _contents(part.values() if isinstance(part, dict) else part)


def deliver_overdue() -> None:
    """Outside a trace, `deliver` to the variables that have been put into lists and dicts."""
    for key, watch in [*access.expectant.items()] if current_capture() is None else ():
        if (owner := watch.owner()) is None or owner._deferred is None:
            access.expectant.pop(key, None)
        elif watch.has_changed(owner):
            deliver(owner)


def defer(owner: Trackable, values: Mapping[Path, Array]) -> None:
    """Have each value replace the initial one of the variable that appears at its path.

    The paths are looked up whenever an attribute of `owner` is set, and before a variable is used
    if one of its lists or dicts has grown. This forgets earlier values.
    """
    if values:
        access.expectant.setdefault(id(real := real_of(owner)), _Watch(real))
    if values or owner._deferred is not None:
        owner._deferred = Waiting(dict(values)) if values else None


def waiting(owner: Trackable) -> Mapping[Path, Array]:
    """The values that have found no variable yet."""
    return {} if owner._deferred is None else dict(owner._deferred.values)


def deliver(owner: Trackable) -> None:
    """Give the values to the variables that exist now, or to the objects that will make them."""
    left: dict[Path, Array] = {}
    handed: dict[int, tuple[Trackable, dict[Path, Array]]] = {}
    found: list[tuple[Variable, Array]] = []
    for path, array in waiting(owner).items():
        holder, rest, end = _follow(owner, path)
        if isinstance(end, Variable):
            if (end.shape, end.dtype) != (array.shape, array.dtype):
                access.expectant.pop(id(real_of(owner)), None)
                raise ValueError(
                    f"the variable {end.name!r} at {'/'.join(path)} is {end.dtype}{[*end.shape]}, "
                    f"but the checkpoint has {array.dtype}{[*array.shape]} for it"
                )
            found.append((end, array))
        elif holder is owner:
            left[path] = array
        else:
            handed.setdefault(id(holder), (holder, dict(waiting(holder))))[1][rest] = array
    # An assignment may come back here, and must find its value gone.
    for holder, values in handed.values():
        defer(holder, values)
    if found or handed:
        defer(owner, left)
    variables = traced_variables()
    for variable, array in found:
        if variables is None or not variables.reinitialise(variable, array):
            variable.assign(array, read_value=False)


def _follow(owner: Trackable, path: Path) -> tuple[Trackable, Path, Any]:
    """The last trackable object on the way, the path from there, and what is at its end."""
    holder, rest, node = owner, path, owner
    for position, name in enumerate(path):
        if isinstance(node, Trackable):
            holder, rest = node, path[position:]
        node = children(node).get(name)  # type: ignore[assignment]
    return holder, rest, node
