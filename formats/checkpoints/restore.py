"""Matches a checkpoint's objects to the program's, and changes nothing until all of them fit."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Self

from graphkiln.formats.checkpoints.files import Stored
from graphkiln.formats.objects import Node, object_graph
from graphkiln.frontend.capture.trackable import Trackable
from graphkiln.frontend.state import deferred
from graphkiln.frontend.state.deferred import Path
from graphkiln.frontend.state.module import children
from graphkiln.frontend.state.variable import Variable
from graphkiln.ir.core import Array

SAVE_COUNTER = "save_counter"


class RestoreStatus:
    """How the checkpoint fits the objects as they are when it is asked.

    Each method gives the status itself, or raises.
    """

    def __init__(self, root: Any, stored: Stored) -> None:
        self._root = root
        self._stored = stored

    def assert_existing_objects_matched(self) -> Self:
        if missing := _Match(self._root, self._stored).missing:
            raise AssertionError(f"the checkpoint has no value for {_listing(missing)}")
        return self

    def assert_consumed(self) -> Self:
        """Every value has reached a variable by now, and every variable got one."""
        holders = (x for x in object_graph(self._root) if isinstance(x.value, Trackable))
        waiting = ["/".join(x.path + rest) for x in holders for rest in deferred.waiting(x.value)]
        if left := [*dict.fromkeys([*_Match(self._root, self._stored).unused, *waiting])]:
            raise AssertionError(f"no variable has taken the checkpoint's {_listing(left)}")
        return self.assert_existing_objects_matched()

    def assert_nontrivial_match(self) -> Self:
        found = (variable for variable, _ in _Match(self._root, self._stored).values.values())
        if all(variable.name == SAVE_COUNTER for variable in found):
            raise AssertionError("no variable of the program is in the checkpoint")
        return self

    def expect_partial(self) -> Self:
        """Changes nothing: there is no warning to silence."""
        return self


def _listing(names: list[str]) -> str:
    return ", ".join(names[:8]) + f" and {len(names) - 8} more" * (len(names) > 8)


def _values_below(stored: Stored) -> Iterator[tuple[Path, Array]]:
    nodes = object_graph(stored, lambda x: x.children)
    return ((node.path, node.value.array) for node in nodes if node.value.array is not None)


def _is_complete(holder: Any, owner: Trackable) -> bool:
    """Whether `holder`, which is `owner` or a container in it, will get no more variables."""
    built = getattr(owner, "built", None)
    return built if isinstance(built, bool) else holder is not owner


class _Match:
    def __init__(self, root: Trackable, stored: Stored) -> None:
        self.values: dict[int, tuple[Variable, Array]] = {}
        self.later: dict[int, tuple[Trackable, dict[Path, Array]]] = {}
        self.misfits: list[str] = []
        # The values that have no place now, by their paths, and those that never will have one.
        self._left: dict[str, Array] = {}
        self._surplus: set[str] = set()
        reached = self._walk(root, stored)
        nodes = (node for node in object_graph(root) if id(node.value) not in reached)
        self.missing = [text for node in nodes if (text := _need_of(node))]
        taken = {id(array) for _, array in self.values.values()}
        self.unused = [path for path, array in self._left.items() if id(array) not in taken]
        self.surplus = [path for path in self.unused if path in self._surplus]
        _, unasked = self.later[id(root)]
        self.later[id(root)] = root, {k: x for k, x in unasked.items() if id(x) not in taken}

    def _walk(self, root: Trackable, stored: Stored) -> set[int]:
        """Gives the ids of the program's objects that the checkpoint has."""
        seen = set()
        # With each pair go its path, and the nearest trackable object and the path from there.
        pending: list[tuple[Any, Stored, Path, Trackable, Path]] = [(root, stored, (), root, ())]
        for value, stored, path, owner, rest in pending:
            if (id(value), id(stored)) in seen:
                continue
            seen.add((id(value), id(stored)))
            if isinstance(value, Variable) or stored.array is not None:
                self._variable(value, stored, "/".join(path))
                continue
            if isinstance(value, Trackable):
                owner, rest = value, ()
                self.later.setdefault(id(owner), (owner, {}))
            held = children(value)
            for name, part in stored.children.items():
                if name in held:
                    pending.append((held[name], part, (*path, name), owner, (*rest, name)))
                    continue
                for below, array in _values_below(part):
                    self._left[key := "/".join((*path, name, *below))] = array
                    if _is_complete(value, owner):
                        self._surplus.add(key)
                    else:
                        self.later[id(owner)][1][(*rest, name, *below)] = array
        return {reached for reached, _ in seen}

    def _variable(self, value: Any, stored: Stored, path: str) -> None:
        array = stored.array
        if not isinstance(value, Variable):
            self.misfits.append(f"{path} is a {type(value).__name__}, and was saved as a variable")
            return
        label = f"the variable {value.name!r} at {path}"
        if array is None:
            self.misfits.append(f"{label} was saved as an object that holds variables")
        elif (value.shape, value.dtype) != (array.shape, array.dtype):
            now, saved = f"{value.dtype}{[*value.shape]}", f"{array.dtype}{[*array.shape]}"
            self.misfits.append(f"{label} is {now}, and was saved as {saved}")
        elif self.values.setdefault(id(value), (value, array))[1] is not array:
            self.misfits.append(f"{label} is shared, and was saved as two variables")


def _need_of(node: Node) -> str | None:
    """In words, the object, if it has or will make variables that need values."""
    value, path = node.value, "/".join(node.path)
    if isinstance(value, Variable):
        # A Checkpoint may stand in for a part of a model, which had no counter.
        is_counter = node.path[-1] == value.name == SAVE_COUNTER
        return None if is_counter else f"the variable {value.name!r} at {path}"
    is_unbuilt = getattr(value, "built", None) is False
    return f"the {type(value).__name__} at {path}" if is_unbuilt else None


def restore(root: Any, stored: Stored, file: str, *, partial: bool) -> RestoreStatus:
    match = _Match(root, stored)
    problems = match.misfits
    if not problems and not partial:
        problems = [f"it has no value for {name}" for name in match.missing]
        problems += [f"the model has no variable for its {name}" for name in match.surplus]
    if problems:
        more = [f"and {len(problems) - 20} more"] * (len(problems) > 20)
        way_out = [] if match.misfits else ["Pass partial=True to restore the variables that fit."]
        lines = "".join(f"\n  {line}" for line in problems[:20] + more)
        head = f"{file} does not fit the model, so nothing was restored:{lines}"
        raise ValueError("\n".join([head, *way_out]))
    for variable, array in match.values.values():
        variable.assign(array, read_value=False)
    # A value that waits under two names stays one array. What the root was not asked for may be
    # large and is seldom wanted, so it stays in the file.
    inner = (values for owner, values in match.later.values() if owner is not root)
    arrays = {id(array): array for values in inner for array in values.values()}
    copies = {key: array.copy() for key, array in arrays.items()}
    for owner, values in match.later.values():
        deferred.defer(owner, {path: copies.get(id(x), x) for path, x in values.items()})
    return RestoreStatus(root, stored)
