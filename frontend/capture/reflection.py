"""Library functions that would see the stand-in, and not what it stands for.

Each takes the capture before its usual arguments.
"""

from __future__ import annotations

import copy
import dataclasses
import sys
from collections.abc import Callable
from contextlib import nullcontext
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np

from graphkiln.frontend import structure
from graphkiln.frontend.autograph.control_flow.handlers import Probed
from graphkiln.frontend.autograph.control_flow.sequences import TracedRange
from graphkiln.frontend.capture import library, objects
from graphkiln.frontend.capture.containers import refuse_copy_of_subclass
from graphkiln.frontend.capture.sources import fixed
from graphkiln.frontend.capture.stand_ins import is_stand_in, opened, real_of, subject_of
from graphkiln.frontend.errors import TraceError, user_frame
from graphkiln.frontend.values import Traced

if TYPE_CHECKING:
    from graphkiln.frontend.capture.context import Capture


def _type(capture: Capture, *args: Any) -> Any:
    if len(args) != 1:
        return capture.attributes.adopt_class(type(*args))
    (value,) = args
    lies = is_stand_in(value) or issubclass(type(value), (Traced, TracedRange))
    return capture.calls.held(value.__class__ if lies else type(value))


def _isinstance(_: Capture, value: Any, classes: Any) -> bool:
    """An abstract class would also go by the methods that only a traced value has."""
    if issubclass(type(value), Traced):
        return issubclass(value.__class__, classes)
    return isinstance(value, classes)


class _Super:
    __slots__ = ("_parts",)

    def __init__(self, capture: Capture, *args: Any) -> None:
        if not args:
            frame = user_frame() or sys._getframe()
            args = frame.f_locals["__class__"], frame.f_locals[frame.f_code.co_varnames[0]]
        self._parts = capture, real_of(args[0]), args[1]

    def __getattribute__(self, name: str) -> Any:
        capture, after, instance = object.__getattribute__(self, "_parts")
        return capture.attributes.inherited(after, instance, name)


def _on_owner(function: Callable[..., Any]) -> Callable[..., Any]:
    def call(capture: Capture, owner: Any, name: str, *args: Any) -> Any:
        # The attributes that only a traced value has are not the user's to see.
        if issubclass(type(owner), Traced) and not hasattr(owner.__class__, name):
            owner = np.empty(0) if owner.__class__ is np.ndarray else owner.__class__()
        elif function is hasattr and issubclass(type(owner), Traced):
            return True
        has_default = function is hasattr or (function is getattr and args)
        with Probed(lambda: AttributeError) if has_default else nullcontext():
            return function(capture.attributes.owner(owner), name, *args)

    return call


def _globals(capture: Capture) -> Any:
    namespace: Any = (user_frame() or sys._getframe()).f_globals
    return capture.value(namespace.table.real, fixed(namespace.table.real, "globals()"))


def _vars(capture: Capture, *args: Any) -> Any:
    if not args:
        raise TraceError("vars() cannot be traced", "Name the variables, or use locals().")
    return capture.attributes.owner(*args).__dict__


def _replace(capture: Capture, instance: Any, /, **changes: Any) -> Any:
    names = (field.name for field in dataclasses.fields(instance) if field.init)
    kept = {name: getattr(instance, name) for name in names if name not in changes}
    return capture.calls.callee(instance.__class__)(**kept, **changes)


def _copy(capture: Capture, value: Any, memo: dict[int, Any] | None = None) -> Any:
    """`copy.copy`, or `copy.deepcopy` if there is a `memo`."""
    cls = value.__class__
    if memo is not None and id(value) in memo:
        return memo[id(value)][1]
    is_function = callable(value) and not library.is_users_class(cls)
    if is_function or library.is_singleton(real_of(value)):
        return value
    hook = "__copy__" if memo is None else "__deepcopy__"
    if library.is_users_class(cls) and hasattr(cls, hook):
        method = capture.calls.callee(getattr(capture.attributes.owner(value), hook))
        return method() if memo is None else method({})
    if is_stand_in(value) and subject_of(value).contents is not None:
        refuse_copy_of_subclass(subject_of(value))
    is_object = cls is SimpleNamespace or library.is_plain_instance(cls)
    parts = objects.fields_of(value) if is_object else structure.children(opened(value))
    if parts is None:
        return copy.copy(opened(value)) if memo is None else copy.deepcopy(opened(value))
    if memo is not None:
        parts = {key: _copy(capture, part, memo) for key, part in parts.items()}
    result = cls(**parts) if cls is SimpleNamespace else structure.assemble(cls, parts)
    result = objects.adopt(capture, result)
    if memo is not None:
        memo[id(value)] = value, result
    return result


REFLECTION: dict[Any, Callable[..., Any]] = {
    type: _type,
    isinstance: _isinstance,
    super: _Super,
    globals: _globals,
    vars: _vars,
    **{function: _on_owner(function) for function in (getattr, setattr, hasattr, delattr)},
    issubclass: lambda _, cls, bases: issubclass(real_of(cls), bases),
    dataclasses.replace: _replace,
    copy.copy: _copy,
    copy.deepcopy: lambda capture, value, _=None: _copy(capture, value, {}),
}
