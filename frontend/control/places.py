"""What can hold a value that a branch or a loop changes: variables, and mutable objects."""

from __future__ import annotations

import operator
from collections import OrderedDict, UserList, deque
from collections.abc import Sequence
from contextlib import suppress
from enum import Enum
from functools import cached_property
from types import CellType, SimpleNamespace
from typing import Any, Protocol

import numpy as np

from graphkiln.frontend.capture import state
from graphkiln.frontend.capture.containers import refill
from graphkiln.frontend.capture.library import IMMUTABLE_TYPE, is_plain_instance, is_pure
from graphkiln.frontend.capture.stand_ins import StandIn
from graphkiln.frontend.control.context import UNBOUND
from graphkiln.frontend.control.undecided import Choice, is_growing
from graphkiln.frontend.errors import TraceError
from graphkiln.ir.core import Array

_SEQUENCES = (list, deque, bytearray)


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
        if (base := _container_class(owner)) in _SEQUENCES:
            refill(base, owner, value)
        elif base is not None:
            # A loop around this point may be running over the keys.
            if [*base.__iter__(owner)] != [*value]:
                base.clear(owner)
            _update(base, owner, value)
        else:
            for name in contents_of(owner).keys() - value.keys():
                object.__delattr__(owner, name)
            for name, attribute in value.items():
                object.__setattr__(owner, name, attribute)

    def __str__(self) -> str:
        return f"a {type(self.owner).__name__}"


class Fields:
    """The attributes `names` of an object, which it keeps outside its dict."""

    __slots__ = ("names", "owner")

    def __init__(self, owner: Any, names: Sequence[str]) -> None:
        self.owner, self.names = owner, names

    def get(self) -> dict[str, Any]:
        found = {}
        for name in self.names:
            with suppress(AttributeError):
                found[name] = object.__getattribute__(self.owner, name)
        return found

    def set(self, value: Any) -> None:
        if type(value) is not dict or Choice in map(type, value.values()):
            raise _cannot_change(self)
        now = self.get()
        for name in now.keys() - value.keys():
            object.__delattr__(self.owner, name)
        for name, field in value.items():
            if now.get(name, UNBOUND) is not field:
                object.__setattr__(self.owner, name, field)

    def __str__(self) -> str:
        return f"a {type(self.owner).__name__}"


class Attributes:
    """Those in the dict of an object that has other state too, or that a library's code reads."""

    __slots__ = ("_earlier", "namespace", "owner")

    def __init__(self, owner: Any) -> None:
        self.owner = owner
        self.namespace: dict[str, Any] = object.__getattribute__(owner, "__dict__")
        self._earlier = {*self.namespace}

    def _is_filled_cache(self, name: str, value: Any) -> bool:
        """To have read a `cached_property` for the first time is not to have changed anything."""
        is_new = name not in self._earlier and not is_mutable_class(type(value))
        return is_new and type(getattr(type(self.owner), name, None)) is cached_property

    def get(self) -> dict[str, Any]:
        found = {k: x for k, x in self.namespace.items() if not self._is_filled_cache(k, x)}
        if "_fill_value" in found and isinstance(self.owner, np.ma.MaskedArray):
            # It stores the default when that is first needed.
            is_default = str(found["_fill_value"]) == str(np.ma.default_fill_value(self.owner))
            found["_fill_value"] = None if is_default else found["_fill_value"]
        return dict(sorted(found.items()))

    def set(self, value: Any) -> None:
        cls, now = type(self.owner), self.get()
        if type(value) is not dict:
            raise TraceError(
                f"{self} gets a new attribute under a condition or in a loop on traced values",
                "Give it a value beforehand.",
            )
        changed = {name: x for name, x in value.items() if now.get(name, UNBOUND) is not x}
        # A library's methods are not converted, so they would take a choice for one of its options.
        has_methods = is_pure(cls) and not cls.__flags__ & IMMUTABLE_TYPE
        if has_methods and any(type(x) is Choice or is_growing(x) for x in changed.values()):
            raise _cannot_change(self)
        for name in now.keys() - value.keys():
            del self.namespace[name]
        self.namespace.update(changed)

    def __str__(self) -> str:
        return f"a {type(self.owner).__name__}"


class Elements:
    """Those of a real array, which a trace has where a dtype or a subclass cannot be compiled."""

    __slots__ = ("array",)

    def __init__(self, owner: Array) -> None:
        self.array = np.asarray(owner)

    def get(self) -> list[Any] | tuple[Any, ...] | bytes:
        array = self.array
        if array.dtype == object:
            return list(array.flat)
        # Strings of any length are made anew when read, and a tuple is compared by value.
        return tuple(array.flat) if array.dtype.hasobject else array.tobytes()

    def set(self, value: Any) -> None:
        array = self.array
        if type(value) is bytes:
            array[...] = np.frombuffer(value, array.dtype).reshape(array.shape)
        elif type(value) is list or (type(value) is tuple and Choice not in map(type, value)):
            for index, item in zip(np.ndindex(array.shape), value, strict=True):
                array[index] = item
        else:
            raise _cannot_change(self)

    def __str__(self) -> str:
        return f"an array of {self.array.dtype} that is not traced"


def _cannot_change(place: Place) -> TraceError:
    return TraceError(
        f"{place} is changed under a condition or in a loop on traced values",
        "Keep what changes in a variable, a list or a plain array of numbers.",
    )


def refuse_growing_user_list(value: object) -> None:
    """Its methods are not converted, and would count only the items that the trace has."""
    if issubclass(type(value), UserList) and is_growing(vars(value).get("data")):
        raise TraceError(
            "a UserList changes its length in a branch or loop on traced values", "Use a list."
        )


def _container_class(owner: Any) -> Any:
    """The built-in class whose methods reach what `owner` stores. Its own may do anything."""
    return next((x for x in (*_SEQUENCES, OrderedDict, dict, set) if isinstance(owner, x)), None)


def _update(base: Any, owner: Any, value: Any) -> None:
    if base is set:
        set.update(owner, value)
    else:
        # An OrderedDict's `update` would call the `__setitem__` of a subclass.
        for key, item in value.items():
            base.__setitem__(owner, key, item)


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
    if type(owner) in (list, dict):
        return owner.copy()
    if (base := _container_class(owner)) is not None:
        if issubclass(base, dict):
            return {key: dict.__getitem__(owner, key) for key in base.__iter__(owner)}
        return (frozenset if base is set else list)(base.__iter__(owner))
    stored: Any = object.__getstate__(state.own_object(owner))
    parts = stored if type(stored) is tuple else (stored,)
    return {name: value for part in parts if part for name, value in part.items()}


def same_contents(old: Any, new: Any) -> bool:
    if type(old) in (frozenset, bytes, tuple) or len(old) != len(new):
        return len(old) == len(new) and old == new
    if type(old) is dict:
        return list(old) == list(new) and all(map(operator.is_, old.values(), new.values()))
    return all(map(operator.is_, old, new))
