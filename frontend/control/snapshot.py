"""Finds the Python state that a branch or loop can reach, sees what changed, and puts it back."""

from __future__ import annotations

import operator
import sys
from collections import OrderedDict, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from enum import Enum
from functools import partial
from types import BuiltinMethodType, CellType, CodeType, FunctionType, MethodType, SimpleNamespace
from typing import Any, NamedTuple, Protocol

from graphkiln.frontend.capture import state
from graphkiln.frontend.capture.library import is_plain_instance
from graphkiln.frontend.capture.stand_ins import StandIn
from graphkiln.frontend.capture.wrapper import Wrapper
from graphkiln.frontend.control.context import UNBOUND
from graphkiln.frontend.control.leaves import is_constant
from graphkiln.frontend.control.undecided import Choice, is_growing
from graphkiln.frontend.errors import TraceError
from graphkiln.frontend.trace import current_trace
from graphkiln.frontend.values import Storage, Traced, TracedArray

_ATOMS = frozenset({bool, int, float, complex, str, bytes, type(None), range, type})
_SEQUENCES = (list, deque, bytearray)
_LIBRARIES = sys.stdlib_module_names | {"numpy", "graphkiln"}


class Place(Protocol):
    """Something that holds a value: a variable, an attribute, or a container's contents."""

    def get(self) -> Any: ...

    def set(self, value: Any) -> None: ...


class Tracked:
    """An object of our own whose attributes pass through control flow, as a user's object's do."""


class Variable:
    __slots__ = ("cell", "name")

    def __init__(self, name: str, cell: CellType) -> None:
        self.name = name
        self.cell = cell

    def get(self) -> Any:
        try:
            return self.cell.cell_contents
        except ValueError:
            return UNBOUND

    def set(self, value: Any) -> None:
        if value is UNBOUND:
            del self.cell.cell_contents
        else:
            self.cell.cell_contents = value

    def __str__(self) -> str:
        return f"the variable `{self.name}`"


class Contents:
    """What a mutable object holds, as a new list, dict or frozenset."""

    __slots__ = ("owner",)

    def __init__(self, owner: Any) -> None:
        self.owner = owner

    def get(self) -> Any:
        contents = contents_of(self.owner)
        return dict(sorted(contents.items())) if is_users_class(type(self.owner)) else contents

    def set(self, value: Any) -> None:
        owner = self.owner
        if type(value) is Choice or (is_growing(value) and type(owner) is not list):
            raise TraceError(
                f"the size or the keys of {self} depend on a condition or a loop on traced values",
                "Give it all its entries beforehand, or use a list or an array.",
            )
        if isinstance(owner, _SEQUENCES):
            owner.clear()
            owner.extend(value)
        elif isinstance(owner, dict | set):
            # A loop around this point may be running over the keys.
            if [*owner] != [*value]:
                owner.clear()
            _update(owner, value)
        else:
            for name in contents_of(owner).keys() - value.keys():
                object.__delattr__(owner, name)
            for name, attribute in value.items():
                object.__setattr__(owner, name, attribute)

    def __str__(self) -> str:
        return f"a {type(self.owner).__name__}"


def _update(owner: Any, value: Any) -> None:
    # A Counter would add up what it is updated with.
    if isinstance(owner, set):
        owner.update(value)
    else:
        for key, item in value.items():
            owner[key] = item


def is_users_class(cls: type) -> bool:
    """Whether the attributes of an instance are all its state, and are the program's to change."""
    if cls is SimpleNamespace or issubclass(cls, Tracked):
        return True
    return is_plain_instance(cls) and not issubclass(cls, Enum | StandIn)


def is_mutable_class(cls: type) -> bool:
    return issubclass(cls, (*_SEQUENCES, dict, set)) or is_users_class(cls)


def is_rebuildable_class(cls: type) -> bool:
    return cls in (list, dict, OrderedDict) or is_users_class(cls)


def contents_of(owner: Any) -> Any:
    if isinstance(owner, _SEQUENCES):
        return list(owner)
    if isinstance(owner, dict):
        return dict(owner)
    if isinstance(owner, set):
        return frozenset(owner)
    stored: Any = object.__getstate__(state.own_object(owner))
    parts = stored if type(stored) is tuple else (stored,)
    return {name: value for part in parts if part for name, value in part.items()}


def _same_contents(old: Any, new: Any) -> bool:
    if type(old) is frozenset or len(old) != len(new):
        return len(old) == len(new) and old == new
    if type(old) is dict:
        return list(old) == list(new) and all(map(operator.is_, old.values(), new.values()))
    return all(map(operator.is_, old, new))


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
        return all(_same_contents(old, contents_of(each)) for each, old in self.contents)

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
        pending: list[Any] = []
        for root in roots:
            if type(root) is FunctionType:
                self.variables.update(self._add_cells(root, pending))
            else:
                pending.append(root)
        self._walk(pending)
        self._walk(list(state.held()))
        self._outer = state.snapshot()
        self._progress = list(map(_progress, self.iterators))

    def predates(self, value: object) -> bool:
        return id(state.own_object(value)) in self._seen

    def _add_cells(self, function: FunctionType, pending: list[Any]) -> dict[str, Variable]:
        found = {}
        self.codes.append(function.__code__)
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):  # noqa: B905
            if id(cell) not in self._cells:
                found[name] = self._cells[id(cell)] = variable = Variable(name, cell)
                self.initial[variable] = value = variable.get()
                pending.append(value)
        return found

    def _walk(self, pending: list[Any]) -> None:
        while pending:
            value = state.own_object(pending.pop())
            cls = type(value)
            if cls in _ATOMS:
                continue
            if id(value) in self._seen:
                self.met_again.add(id(value))
                continue
            self._seen[id(value)] = value
            if issubclass(cls, Traced):
                self.sees_traced = True
                if cls is TracedArray:
                    self.storages[value.storage] = None
            elif is_mutable_class(cls):
                place = Contents(value)
                self.initial[place] = contents = place.get()
                pending += contents.values() if type(contents) is dict else contents
            elif cls is FunctionType:
                if _is_program_code(value):
                    self._add_cells(value, pending)
                    pending += (value.__defaults__, value.__kwdefaults__, vars(value))
            elif hasattr(cls, "__graphkiln_cursor__") or hasattr(cls, "__graphkiln_form__"):
                # Only compiled code advances a dataset's iterator, and the others never change.
                self.sees_traced = True
            elif hasattr(cls, "__next__"):
                self.iterators.append(value)
            else:
                pending += _parts(value)

    def changes(self) -> dict[Place, Any]:
        """The present value of each place that has changed."""
        for iterator, progress in zip(self.iterators, self._progress, strict=True):
            if _progress(iterator) != progress:
                raise TraceError(
                    "an iterator or a generator is advanced under a condition or in a loop on "
                    "traced values",
                    "Put its items in an array first, and keep an index.",
                )
        changes = dict(self._changes())
        for place, new in changes.items():
            if type(place) is Contents and is_users_class(type(place.owner)):
                self.initial[place] = _with_inherited(type(place.owner), self.initial[place], new)
        return changes

    def _changes(self) -> Iterator[tuple[Place, Any]]:
        for place, old in self.initial.items():
            if type(place) is Variable:
                if (new := place.get()) is not old:
                    yield place, new
            elif type(place) is Contents and not _same_contents(old, new := place.get()):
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

    def restore(self) -> None:
        for place, _ in list(self._changes()):
            place.set(self.initial[place])


def _with_inherited(cls: type, old: dict[str, Any], new: dict[str, Any]) -> dict[str, Any]:
    """The attributes `old`, with the class's values for those that only `new` has."""
    from graphkiln.frontend.capture.runtime import owner

    added = [name for name in new.keys() - old.keys() if is_constant(getattr(cls, name, cls))]
    return dict(sorted((old | {name: getattr(owner(cls), name) for name in added}).items()))


def _is_program_code(function: FunctionType) -> bool:
    converted = any(name in ("gk__", "flow__") for name in function.__code__.co_freevars)
    return converted or str(function.__module__).partition(".")[0] not in _LIBRARIES


def _parts(value: Any) -> Iterable[Any]:
    """What an object that cannot change itself leads to."""
    cls = type(value)
    if issubclass(cls, tuple):
        return tuple(value)
    if cls is Choice:
        return tuple(value.options)
    if cls is MethodType:
        return value.__self__, value.__func__
    if cls is BuiltinMethodType:
        return (value.__self__,)
    if issubclass(cls, Wrapper):
        return (value.python_function,)
    if cls is partial:
        return value.func, *value.args, *value.keywords.values()
    hook = getattr(cls, "__graphkiln_array__", None)
    return () if hook is None else (hook(value),)


def _progress(iterator: Any) -> object:
    """Something that differs once `iterator` has been advanced."""
    if hasattr(iterator, "gi_frame"):
        frame = iterator.gi_frame
        return frame and (frame.f_lasti, [*map(id, frame.f_locals.values())])
    try:
        _, arguments, *position = iterator.__reduce__()
    except TypeError:
        # There is no telling, so it counts as advanced.
        return object()
    parts = (*arguments, *position)
    return [
        _progress(part) if hasattr(type(part), "__next__") else part
        for part in parts
        if type(part) in _ATOMS or hasattr(type(part), "__next__")
    ]
