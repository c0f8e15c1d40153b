"""A function's stores and writes are made by the end of its call, too late for a pipeline."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Iterator, Sequence
from functools import partial
from types import CodeType, FunctionType, MethodType
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from graphkiln.frontend.capture import library
from graphkiln.frontend.capture.active import current_capture
from graphkiln.frontend.capture.sources import Source
from graphkiln.frontend.capture.tables import contents_of
from graphkiln.frontend.capture.wrapper import Wrapper
from graphkiln.frontend.data.blocks import Stage
from graphkiln.frontend.data.remote import Remote, invoke
from graphkiln.frontend.errors import TraceError, user_location
from graphkiln.frontend.state.variable import CONTENTS
from graphkiln.ir.core import Location

if TYPE_CHECKING:
    from graphkiln.frontend.capture.context import Capture

# A longer container holds data, and is searched no further.
_MOST_ITEMS = 256
_IMPLICIT = ("__call__", "__iter__", "__next__", "__getitem__", "__init__", "call")


def refuse_unseen_stores(name: str, stage: Any) -> None:
    """Have each call refuse a pipeline whose functions can reach what has been changed so far.

    Which functions those are is known only then, since any dataset of one layout shares the trace.
    """
    capture = current_capture()
    assert capture is not None
    changes = list(_changes(capture))
    if changes:
        objects = (
            x.source and Remote(capture.callbacks.outer_object(x.source), None) for x in changes
        )
        invoke(name, partial(_check, changes, user_location()), (stage, *objects))


class _Change(NamedTuple):
    """Code sees it if it has the `name`, if any, and reaches the object at any `source`."""

    path: str
    name: str | None
    source: Source | None


def _changes(capture: Capture) -> Iterator[_Change]:
    for table in capture.tables.values():
        for path in map(table.name, table.changed()):
            name = None if table.prefix is None else path.rpartition(".")[2]
            yield _Change(path, name, table.source if isinstance(table.real, dict) else None)
    whole = [x.source for x in capture.collections if x.is_changed or x.appended]
    whole += (x.input.source for x in capture.inputs.entries if x.written)
    yield from (_Change(str(x), None, x) for x in whole if x.key is not CONTENTS)


def _check(
    changes: Sequence[_Change], location: Location | None, stage: Stage, *objects: Any
) -> None:
    for function in _functions_in(stage):
        reach = _Reach(function)
        for (path, key, source), target in zip(changes, objects, strict=True):
            if (key and key not in reach.names) or (source and not reach.includes(target)):
                continue
            name = getattr(function, "__name__", type(function).__name__)
            raise TraceError(
                f"the dataset's function {name} uses {path}, and would not see this function's "
                f"store to {path}",
                "Make that change outside the decorated function.",
                location,
            )


def _functions_in(value: Any) -> Iterator[Any]:
    if isinstance(value, Stage | tuple):
        for part in vars(value).values() if isinstance(value, Stage) else value:
            yield from _functions_in(part)
    elif callable(value) and not isinstance(value, type):
        yield value


class _Reach:
    """The names in a function and in the user's code that it may call, and the objects on the way.

    An attribute is followed if any of that code names it.
    """

    def __init__(self, function: Any) -> None:
        self.names: set[str] = set(_IMPLICIT)
        self._objects: dict[int, Any] = {}
        self._owners: list[Any] = []
        self._namespaces: set[int] = set()
        pending = [function]
        while pending := [x for x in pending if id(x) not in self._objects]:
            self._objects.update(new := {id(x): x for x in pending})
            pending = [part for x in new.values() for part in self._parts(x)]
            for owner, name in itertools.product(self._owners, self.names):
                pending.append(inspect.getattr_static(owner, name, None))

    def includes(self, value: Any) -> bool:
        if not isinstance(value, np.ndarray):
            return id(value) in self._objects or id(value) in self._namespaces
        arrays = (x for x in self._objects.values() if isinstance(x, np.ndarray))
        return any(np.may_share_memory(array, value) for array in arrays)

    def _parts(self, value: Any) -> list[Any]:
        if isinstance(value, FunctionType):
            return self._enter(value)
        if isinstance(value, MethodType | staticmethod | classmethod):
            return [value.__func__, getattr(value, "__self__", None)]
        if isinstance(value, Wrapper):
            return [value.python_function]
        if isinstance(value, partial):
            return [value.func, value.args, value.keywords]
        if isinstance(value, property):
            return [value.fget]
        if isinstance(value, list | tuple | dict):
            items = value.values() if isinstance(value, dict) else value
            return list(itertools.islice(items, _MOST_ITEMS))
        if (own := getattr(value, "__dict__", None)) is not None or hasattr(value, "__slots__"):
            self._owners.append(value)
            self._namespaces.add(id(own))
        return []

    def _enter(self, function: FunctionType) -> list[Any]:
        if library.package_of(function) or "site-packages" in function.__code__.co_filename:
            return []
        self._namespaces.add(id(function.__globals__))
        names = set(_names_in(function.__code__))
        self.names |= names
        cells = map(contents_of, function.__closure__ or ())
        defaults = function.__defaults__, function.__kwdefaults__
        return [*map(function.__globals__.get, names), *cells, *defaults]


def _names_in(code: CodeType) -> Iterator[str]:
    yield from (*code.co_names, *code.co_freevars)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)
        elif isinstance(constant, str) and "getattr" in code.co_names:
            yield constant
