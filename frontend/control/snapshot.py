"""Finds the Python state that a branch or loop can reach, sees what changed, and puts it back."""

from __future__ import annotations

import sys
from collections import UserList
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from types import CellType, CodeType, FunctionType
from typing import Any, NamedTuple

from graphkiln.frontend.capture import library, state
from graphkiln.frontend.control.leaves import is_constant
from graphkiln.frontend.control.places import (
    Attributes,
    Contents,
    Elements,
    Fields,
    Place,
    Variable,
    contents_of,
    is_mutable_class,
    is_users_class,
    refuse_growing_user_list,
    same_contents,
)
from graphkiln.frontend.control.reach import is_program_code, parts_of, places_in, state_of
from graphkiln.frontend.control.undecided import Choice, is_growing
from graphkiln.frontend.errors import TraceError
from graphkiln.frontend.trace import current_trace
from graphkiln.frontend.values import Storage, Traced, TracedArray

_ATOMS = frozenset({bool, int, float, complex, str, bytes, type(None), range, type})


class Copies(NamedTuple):
    """Objects that are one object in Python on some path, which holds only while none changes."""

    contents: Sequence[tuple[Any, Any]]
    refusal: TraceError

    @staticmethod
    def of(*objects: Any) -> Copies:
        refusal = TraceError(
            f"a {type(objects[0]).__name__} passes through this branch or loop as a copy, "
            "and is changed in place afterwards",
            "Make a new one instead of changing it, or use an array.",
        )
        return Copies([(each, contents_of(each)) for each in objects], refusal)

    @property
    def ids(self) -> tuple[int, ...]:
        return tuple(id(each) for each, _ in self.contents)

    def passed_on(self, successors: Mapping[int, Any]) -> Copies:
        """With the copies that have now been made of its members, by their ids, in their places."""
        if successors.keys().isdisjoint(self.ids):
            return self
        self.verify()
        members = (successors.get(id(each), each) for each, _ in self.contents)
        return Copies([(each, contents_of(each)) for each in members], self.refusal)

    def verify(self) -> None:
        if not self.are_unchanged():
            raise self.refusal

    def are_unchanged(self) -> bool:
        return all(same_contents(old, contents_of(each)) for each, old in self.contents)

    def _references(self) -> int:
        return sys.getrefcount(self.contents[0][0])

    def is_moot(self) -> bool:
        """Whether the program has let go of the original, so that its copy is the only one."""
        return len(self.contents) == 2 and self.is_unused() and self.are_unchanged()

    def is_unused(self) -> bool:
        """Whether nothing but this holds the original."""
        return self._references() <= _UNUSED._references()


_UNUSED = Copies([([], [])], TraceError(""))


def refuse_identity_of_copies(left: object, right: object) -> None:
    """`left is right`, for two objects of the trace, which must not be copies of one."""
    trace = current_trace()
    groups = trace.control.copies if trace is not None and trace.control is not None else ()
    copied = {member for group in groups for member in group.ids}
    if left.__class__ is right.__class__ and {id(left), id(right)} <= copied:
        raise TraceError(
            f"`is` cannot tell whether this {left.__class__.__name__} has passed through a branch "
            "or a loop as a copy of the other",
            "Keep a flag that says which it is.",
        )


def verify_superseded() -> None:
    """To be called after a loop, which must have had the only name of each original it changed."""
    forget_unused_originals()
    trace = current_trace()
    if trace is not None and trace.control is not None:
        while trace.control.superseded:
            if not (original := trace.control.superseded.pop()).is_unused():
                raise original.refusal


def forget_unused_originals() -> None:
    """To be called before a container is changed."""
    trace = current_trace()
    if trace is not None and trace.control is not None:
        trace.control.copies[:] = [each for each in trace.control.copies if not each.is_moot()]


class _Progress(NamedTuple):
    """`marks` differ once an iterator has been advanced. `held` keeps their ids from reuse."""

    marks: list[object]
    held: dict[int, Any]


class Snapshot:
    """The state that the functions `roots`, or any other objects among them, can reach."""

    def __init__(self, roots: Iterable[Any]) -> None:
        self.initial: dict[Place, Any] = {}
        self.variables: dict[str, Variable] = {}
        self.storages: dict[Storage, None] = {}
        self.iterators: list[Any] = []
        self.codes: list[CodeType] = []
        self.sees_traced = False
        self._seen: dict[int, Any] = {}
        # The ids of the objects that more than one path leads to.
        self.met_again: set[int] = set()
        self._cells: dict[int, Variable] = {}
        self._user_lists: list[UserList[Any]] = []
        pending: list[Any] = []
        for root in roots:
            if type(root) is FunctionType:
                self.variables.update(self._add_cells(root, pending))
            else:
                pending.append(root)
        self._walk(pending)
        self._walk(list(state.held()))
        # Every local class is followed, which is no sign that the code uses it.
        sees_traced = self.sees_traced
        self._walk(list(state.held_by_classes()))
        self.sees_traced = sees_traced
        self._outer = state.snapshot()
        self._progress = self._progress_now()

    def predates(self, value: object) -> bool:
        return id(state.own_object(value)) in self._seen

    def _add_cells(self, function: FunctionType, pending: list[Any]) -> dict[str, Variable]:
        found = {}
        self.codes.append(function.__code__)
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):  # noqa: B905
            if id(cell) not in self._cells:
                found[name] = self._add_cell(name, cell, pending)
        return found

    def _add_cell(self, name: str, cell: CellType, pending: list[Any]) -> Variable:
        if (variable := self._cells.get(id(cell))) is None:
            variable = self._cells[id(cell)] = Variable(name, cell)
            self.initial[variable] = value = variable.get()
            pending.append(value)
        return variable

    def _walk(self, pending: list[Any]) -> None:
        atoms = set(_ATOMS)
        while pending:
            if type(value := pending.pop()) in atoms:
                continue
            cls = type(value := state.own_object(value))
            if id(value) in self._seen:
                self.met_again.add(id(value))
                continue
            self._seen[id(value)] = value
            if issubclass(cls, Traced):
                self.sees_traced = True
                if cls is TracedArray:
                    self.storages[value.storage] = None
            elif issubclass(cls, tuple) and not cls.__dictoffset__:
                pending += tuple.__iter__(value)
            elif is_mutable_class(cls):
                self._add_object(value, pending)
            elif cls is CellType:
                self._add_cell("cell_contents", value, pending)
            elif cls is FunctionType:
                if is_program_code(value):
                    self._add_cells(value, pending)
                    pending += self._add_place(Fields(value, ("__defaults__", "__kwdefaults__")))
                    pending.append(vars(value))
            elif hasattr(cls, "__graphkiln_cursor__") or hasattr(cls, "__graphkiln_form__"):
                # Only compiled code advances a dataset's iterator, and the others never change.
                self.sees_traced = True
            elif hasattr(cls, "__next__"):
                self.iterators.append(value)
            elif (
                cls not in (slice, frozenset) and not cls.__dictoffset__ and library.is_value(value)
            ):
                atoms.add(cls)
            else:
                self._add_object(value, pending)

    def _add_object(self, value: Any, pending: list[Any]) -> None:
        if issubclass(type(value), UserList):
            self._user_lists.append(value)
        held = [x for place in places_in(value) for x in self._add_place(place)]
        pending += held
        if _are_plain(parts := parts_of(value)):
            return
        # To meet one of these again would be taken for a second path to it.
        met = {*map(id, held)}
        pending += (x for x in parts if id(x) not in met)

    def _add_place(self, place: Attributes | Contents | Fields | Elements) -> Iterable[Any]:
        """Gives what it holds."""
        self.initial[place] = held = place.get()
        return held.values() if type(held) is dict else () if type(held) is bytes else held

    def _progress_now(self) -> _Progress:
        """The state of the iterators, but for the objects and cells that are followed anyway."""
        progress = _Progress([], {})
        pending = [part for iterator in self.iterators for part in state_of(iterator)]
        while pending:
            value = state.own_object(pending.pop())
            cls, key = type(value), id(value)
            if cls in _ATOMS:
                progress.marks.append((cls, value))
            elif key in self._seen or key in self._cells:
                progress.marks.append(key)
            else:
                parts = () if key in progress.held else state_of(value)
                progress.held[key] = value
                # `__reduce__` makes its containers anew each time.
                progress.marks.append((len(parts), cls if cls in (tuple, list, dict) else key))
                pending += parts
        return progress

    def changes(self) -> dict[Place, Any]:
        """The present value of each place that has changed."""
        if self._has_advanced():
            raise TraceError(
                "an iterator or a generator is advanced under a condition or in a loop on "
                "traced values",
                "Put its items in an array first, and keep an index.",
            )
        changes = dict(self._changes())
        for place, new in changes.items():
            is_instance = type(place) is Contents and is_users_class(type(place.owner))
            if is_instance or type(place) is Attributes:
                self.initial[place] = _with_inherited(place, self.initial[place], new)
        return changes

    def _changes(self) -> Iterator[tuple[Place, Any]]:
        for place, old in self.initial.items():
            if type(place) is Variable:
                if (new := place.get()) is not old:
                    yield place, new
            elif type(place) is not state.Place and not same_contents(old, new := place.get()):
                yield place, new
        for outer, old, new in state.changes(self._outer):
            if id(outer.cell) not in self._cells:
                self.initial[outer] = old
                yield outer, new

    def assign(self, place: Any, value: Any) -> None:
        options = value.options if type(value) is Choice else ()
        if any(option is state.MISSING for option in options):
            raise TraceError(
                f"{place} is created under a condition or in a loop on traced values",
                "Give it a value beforehand.",
            )
        if isinstance(place, state.Place) and place.whole and is_growing(value):
            raise TraceError(
                f"the outer list {place} changes its length in a branch or loop on traced values",
                "Collect the items in a local list, and return that or store it in an attribute.",
            )
        place.set(value)
        for each in self._user_lists:
            refuse_growing_user_list(each)

    def restore(self) -> None:
        for place, _ in list(self._changes()):
            place.set(self.initial[place])

    def rewind(self) -> bool:
        """Restore the state, and tell whether that is all. An iterator cannot be put back."""
        self.restore()
        return not self._has_advanced()

    def is_current(self) -> bool:
        return not self._has_advanced() and not any(self._changes())

    def _has_advanced(self) -> bool:
        return self._progress_now().marks != self._progress.marks


def _are_plain(items: Iterable[Any]) -> bool:
    """Whether they are atoms or tuples of atoms, as the keys of a large dict usually are."""
    if (classes := {*map(type, items)}) == {tuple}:
        classes = {*map(type, chain.from_iterable(items))}
    return classes <= _ATOMS


def _with_inherited(place: Any, old: dict[str, Any], new: dict[str, Any]) -> dict[str, Any]:
    """The attributes `old`, with the class's values for those that only `new` has."""
    from graphkiln.frontend.capture.runtime import owner

    cls = type(place.owner)
    added = [name for name in new.keys() - old.keys() if is_constant(getattr(cls, name, cls))]
    return dict(sorted((old | {name: getattr(owner(cls), name) for name in added}).items()))
