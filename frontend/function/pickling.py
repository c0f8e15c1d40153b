"""What it takes to send a function by value to a process that cannot import it."""

from __future__ import annotations

import functools
import io
import pickle
import sys
from collections.abc import Iterator
from contextlib import suppress
from types import CodeType, FunctionType, MethodType
from typing import Any

import numpy as np

from graphkiln.frontend.autograph.lines import source_lines
from graphkiln.frontend.capture.trackable import Trackable
from graphkiln.frontend.capture.wrapper import Wrapper
from graphkiln.frontend.state.variable import Variable
from graphkiln.ir.extras import optional

_STATE = (np.ndarray, Variable, Trackable)


def texts_of(function: Any) -> list[tuple[CodeType, str]]:
    """The source of the functions that are sent with `function`, whose files stay behind."""
    texts, pending, seen = [], [function], {}
    while pending:
        if id(value := pending.pop()) not in seen:
            seen[id(value)] = value
            pending += _reached_from(value)
            if _is_sent(value):
                # Equal texts are then one object, and are pickled once.
                text = sys.intern("".join(source_lines(value.__code__, value.__globals__)))
                texts.append((value.__code__, text))
    return texts


def _is_sent(value: Any) -> bool:
    if type(value) is not FunctionType or str(value.__module__).startswith("graphkiln."):
        return False
    return value.__module__ == "__main__" or "<" in value.__qualname__


def _reached_from(value: Any) -> Iterator[Any]:
    if isinstance(value, functools.partial):
        yield from (value.func, *value.args, *value.keywords.values())
    elif isinstance(value, Wrapper):
        yield value.python_function
    elif isinstance(value, MethodType | staticmethod | classmethod):
        yield from (value.__func__, getattr(value, "__self__", None))
    elif isinstance(value, property):
        yield value.fget
    elif isinstance(value, list | tuple | dict):
        items = value.values() if isinstance(value, dict) else value
        yield from (x for x in items if callable(x))
    elif isinstance(value, type):
        # Its decorated methods bring their own.
        plain = [x for x in vars(value).values() if not isinstance(x, Wrapper)]
        yield from (*plain, *value.__bases__) if value.__module__ == "__main__" else ()
    elif type(value) is FunctionType:
        for cell in value.__closure__ or ():
            with suppress(ValueError):
                yield cell.cell_contents
        if _is_sent(value):
            names = (value.__qualname__.partition(".")[0], *_names_in(value.__code__))
            yield from (*map(value.__globals__.get, names), value.__defaults__)
    elif isinstance(value, Trackable) or type(value).__module__ == "__main__":
        yield from (type(value), *getattr(value, "__dict__", {}).values())


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if type(constant) is CodeType:
            yield from _names_in(constant)


def packed(state: Any, owner: Wrapper) -> tuple[bytes, list[Any]]:
    """For the standard pickler, which takes no closures: cloudpickle's bytes, and what they need.

    Arrays, variables and objects are left to the first, so they stay one with its others.
    """
    cloudpickle = optional("cloudpickle", "cluster", "Sending a closure to another process")
    file, outside = io.BytesIO(), list[Any]()

    def place(value: Any) -> int | None:
        cls = type(value)
        is_found = getattr(sys.modules.get(cls.__module__), cls.__qualname__, None) is cls
        is_object = is_found and hasattr(value, "__dict__") and cls.__module__ == "__main__"
        if value is not owner and not (is_object or isinstance(value, _STATE)):
            return None
        outside.append(value)
        return len(outside) - 1

    type("Pickler", (cloudpickle.Pickler,), {"persistent_id": staticmethod(place)})(file).dump(
        state
    )
    return file.getvalue(), outside


def unpacked(data: bytes, outside: list[Any]) -> Any:
    class Unpickler(pickle.Unpickler):
        def persistent_load(self, place: int) -> Any:
            return outside[place]

    return Unpickler(io.BytesIO(data)).load()
