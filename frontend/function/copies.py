"""Lets the unpickled copies of a function share their traces.

A worker of a cluster gets a new copy with each task, and each copy has captured values of its own.
A trace reaches those by guarded paths, so it serves any copy for which its guards hold. Only the
objects that it knows by identity stand in the way: code, globals, signatures and loaded models.
A trace is kept with holes in their places, which each copy fills with its own equivalents.
"""

from __future__ import annotations

import copy
import os
import sys
import threading
import weakref
from collections.abc import Callable, Hashable, Iterator, Sequence
from operator import is_
from types import CodeType, FunctionType
from typing import Any, NamedTuple

import numpy as np

from graphkiln.frontend.autograph.converter import underlying_function
from graphkiln.frontend.capture import guards
from graphkiln.frontend.capture.sources import Parameters, Source, Step, fixed
from graphkiln.frontend.capture.variability import Seen
from graphkiln.frontend.function.options import Options
from graphkiln.frontend.function.specialization import Specialization

# Beyond these, the traces that were used longest ago are dropped, with their code and constants.
_MOST_TRACES, _MOST_BYTES = 128, 2**30
_REFERRING = ("guards", "inputs", "epilogue", "callbacks", "varying")


class Family:
    """The copies of one function. They trace one at a time, so the others can use the result."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.seen: Seen = {}
        _ALL.add(self)


class _Identity(NamedTuple):
    """Objects with equal keys do the same, each to its own `parts`."""

    key: Hashable
    parts: Sequence[object]


class _Kept(NamedTuple):
    """`holes` says where to look for what fills them. Without, only the code can be shared."""

    family: Family
    trace: Specialization
    holes: Sequence[tuple[Source, _Identity]] | None
    size: int


_ALL: weakref.WeakSet[Family] = weakref.WeakSet()
_FAMILIES: weakref.WeakValueDictionary[Hashable, Family] = weakref.WeakValueDictionary()
_KEPT: dict[int, _Kept] = {}
_ROOT = object()
_lock = threading.Lock()


def _renew_locks() -> None:
    """The thread that held a lock does not exist in a forked child."""
    global _lock
    _lock = threading.Lock()
    for family in _ALL:
        family.lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_locks)


class Copy:
    """One function's part in the sharing. `root` is how its traces reach it.

    A function that is no copy shares with itself, for the copies of models that it is given.
    """

    def __init__(self, function: Callable[..., Any], options: Options, name: str) -> None:
        self._box = [function]
        self._is_copy = options.is_copy
        self._offered: weakref.WeakSet[Specialization] = weakref.WeakSet()
        self.family, self.root = Family(), fixed(function, name)
        if options.is_copy:
            code = getattr(underlying_function(function), "__code__", None)
            with _lock:
                self.family = _FAMILIES.setdefault((name, code, repr(options)), self.family)
            # What is reached from a fixed object is not guarded, if it cannot be rebound.
            self.root = fixed(self._box).item(0, name)
        self.seen = self.family.seen if options.is_copy else None

    def _kept(self) -> list[_Kept]:
        return [kept for kept in list(_KEPT.values()) if kept.family is self.family]

    def share_code(self, traced: Specialization) -> None:
        for kept in self._kept():
            traced.share_code(kept.trace)

    def borrow(self, parameters: Parameters, template: Parameters | None) -> Specialization | None:
        """Another copy's trace that serves the call, made over for this one."""
        for kept in reversed(self._kept()):
            traced = self._filled(kept, parameters)
            if traced is not None and not traced.violation(parameters, template):
                _keep(kept)
                self._offered.add(traced)
                return traced
        return None

    def _filled(self, kept: _Kept, parameters: Parameters) -> Specialization | None:
        if kept.holes is None:
            return None
        fillings: dict[int, object] = {id(_ROOT): self._box}
        for source, expected in kept.holes:
            try:
                found = self._identity(_replaced(source, fillings, {}).fetch(parameters), source)
            except Exception:
                return None
            if found is None or found.key != expected.key:
                return None
            for hole, part in zip(expected.parts, found.parts, strict=True):
                if fillings.setdefault(id(hole), part) is not part:
                    return None
        are_distinct = len(set(map(id, fillings.values()))) == len(fillings)
        return _made_over(kept.trace, fillings) if are_distinct else None

    def offer(self, traced: Specialization) -> None:
        """Keep a compiled trace for other copies without any of this one's values."""
        if traced in self._offered:
            return
        self._offered.add(traced)
        known = list(self._known_by_identity(traced))
        if not (self._is_copy or any(_is_model(part) for _, x in known for part in x.parts)):
            return
        holes = {id(part): object() for _, x in known for part in x.parts} | {id(self._box): _ROOT}
        places = [
            (_replaced(source, holes, {}), _Identity(x.key, [holes[id(part)] for part in x.parts]))
            for source, x in known
        ]
        kept = _Kept(self.family, _made_over(traced, holes), places, _constant_bytes(traced))
        if traced.callbacks.functions:
            # A callback holds on to the objects that it was traced with.
            vars(kept.trace).update(dict.fromkeys(_REFERRING))
            kept = kept._replace(holes=None)
            if any(x.trace.executable() is traced.executable() for x in self._kept()):
                return
        _keep(kept)

    def _known_by_identity(self, traced: Specialization) -> Iterator[tuple[Source, _Identity]]:
        for check, (source, *_), expected in traced.guards:
            if check is guards.IS and (identity := self._identity(expected, source)):
                yield source, identity

    def _identity(self, value: Any, source: Source) -> _Identity | None:
        """None for an object that nothing can stand in for."""
        if _is_model(value):
            key, variables = vars(value)["copy_of"]
            return _Identity(key, [value, *variables])
        if source.step is not Step.ATTRIBUTE:
            return None
        if source.key == "input_signature":
            return _Identity(repr(value), [value] if value else [])
        if self._is_copy and type(value) is CodeType:
            return _Identity((value, value.co_filename), [value])
        if self._is_copy and source.key == "__globals__":
            name = value.get("__name__")
            is_modules = value is getattr(sys.modules.get(name), "__dict__", None)
            return None if is_modules else _Identity(name, [value])
        return None


def _is_model(value: object) -> bool:
    """Whether it is the Python function of an unpickled model. See `Function.note_copy`."""
    return type(value) is FunctionType and "copy_of" in vars(value)


def _keep(kept: _Kept) -> None:
    with _lock:
        _KEPT[id(kept)] = _KEPT.pop(id(kept), kept)
        # They are freed once the lock is.
        dropped = []
        while len(_KEPT) > _MOST_TRACES or (
            len(_KEPT) > 1 and sum(x.size for x in _KEPT.values()) > _MOST_BYTES
        ):
            dropped.append(_KEPT.pop(next(iter(_KEPT))))


def _constant_bytes(traced: Specialization) -> int:
    attrs = (value for op in traced.module.entry.body.walk() for value in op.attrs.values())
    return sum(value.nbytes for value in attrs if isinstance(value, np.ndarray))


def _made_over(traced: Specialization, new: dict[int, object]) -> Specialization:
    result, done = copy.copy(traced), dict[int, Source]()
    vars(result).update({name: _replaced(vars(traced)[name], new, done) for name in _REFERRING})
    return result


def _replaced(value: Any, new: dict[int, object], done: dict[int, Source]) -> Any:
    """`value` with the `new` objects, by the ids of the old. What has none of those is kept."""
    if id(value) in new:
        return new[id(value)]
    if type(value) is Source:
        if id(value) not in done:
            key = new.get(id(value.key), value.key) if value.is_fixed else value.key
            parents = _replaced(value.parents, new, done) if value.parents else ()
            is_same = key is value.key and all(map(is_, parents, value.parents))
            done[id(value)] = value if is_same else Source(value.step, key, parents, value.name)
        return done[id(value)]
    if isinstance(value, tuple):
        items = [_replaced(item, new, done) for item in value]
        return value if all(map(is_, items, value)) else tuple.__new__(type(value), items)
    if type(value) is dict and value and all(type(key) is Source for key in value):
        return dict(_replaced(tuple(value.items()), new, done))
    return value
