"""Values that wait for their variables, as when a checkpoint is restored into an unbuilt model."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, TypeAlias

from graphkiln.frontend.capture.trackable import Trackable
from graphkiln.frontend.state.module import children
from graphkiln.frontend.state.variable import Variable, traced_variables
from graphkiln.ir.core import Array

# The names that lead from an object to a variable, through `children`.
Path: TypeAlias = tuple[str, ...]


class Waiting:
    """It never changes, so a trace that is abandoned has used up nothing."""

    def __init__(self, values: Mapping[Path, Array]) -> None:
        self.values = values


def defer(owner: Trackable, values: Mapping[Path, Array]) -> None:
    """Have each value replace the initial one of the variable that appears at its path.

    The paths are looked up whenever an attribute of `owner` is set. This forgets earlier values.
    """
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
                raise ValueError(
                    f"the variable {end.name!r} at {'/'.join(path)} is {end.dtype}{[*end.shape]}, "
                    f"but the checkpoint has {array.dtype}{[*array.shape]} for it"
                )
            found.append((end, array))
        elif holder is owner:
            left[path] = array
        else:
            handed.setdefault(id(holder), (holder, dict(waiting(holder))))[1][rest] = array
    variables = traced_variables()
    for variable, array in found:
        if variables is None or not variables.reinitialise(variable, array):
            variable.assign(array, read_value=False)
    for holder, values in handed.values():
        defer(holder, values)
    if found or handed:
        defer(owner, left)


def _follow(owner: Trackable, path: Path) -> tuple[Trackable, Path, Any]:
    """The last trackable object on the way, the path from there, and what is at its end."""
    holder, rest, node = owner, path, owner
    for position, name in enumerate(path):
        if isinstance(node, Trackable):
            holder, rest = node, path[position:]
        node = children(node).get(name)  # type: ignore[assignment]
    return holder, rest, node
