"""The other objects that an object leads to, and that code which holds it may therefore change."""

from __future__ import annotations

import ctypes
import gc
import sys
import warnings
from collections.abc import Iterable, Iterator, Sequence
from types import (
    CellType,
    CodeType,
    FrameType,
    FunctionType,
    GeneratorType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
    TracebackType,
)
from typing import Any

import numpy as np

from graphkiln.frontend.capture import library
from graphkiln.frontend.capture.stand_ins import StandIn
from graphkiln.frontend.capture.wrapper import Wrapper
from graphkiln.frontend.control.places import (
    Attributes,
    Contents,
    Elements,
    Fields,
    contents_of,
    is_mutable_class,
    is_users_class,
)
from graphkiln.frontend.control.undecided import Choice

_LIBRARIES = sys.stdlib_module_names | {"numpy", "graphkiln"}
# What lies behind these is reached through stand-ins, or is the interpreter's own.
_DEAD_ENDS = (StandIn, ModuleType, CodeType, FrameType, TracebackType)


def is_program_code(function: FunctionType) -> bool:
    converted = any(name in ("gk__", "flow__") for name in function.__code__.co_freevars)
    return converted or str(function.__module__).partition(".")[0] not in _LIBRARIES


def places_in(value: Any) -> Iterator[Attributes | Contents | Fields | Elements]:
    """All that can change in an object."""
    cls = type(value)
    if is_mutable_class(cls):
        yield Contents(value)
    if cls in (list, dict, set, tuple):
        return
    if is_users_class(cls):
        yield Fields(value, ("__class__",))
    elif _is_holder(value):
        if cls.__dictoffset__ and (attributes := Attributes(value)).namespace is not value:
            yield attributes
        if issubclass(cls, BaseException):
            yield Fields(value, ("args", "__cause__"))
        elif issubclass(cls, np.ndarray):
            # A view changes with its base, and the records of an array are made anew when read.
            base = value.base
            is_view = isinstance(base, np.ndarray) or not (base is None or value.flags.writeable)
            if not is_view and not (value.dtype.hasobject and value.dtype.names):
                yield Elements(value)
        elif names := [*_slots_of(value)]:
            yield Fields(value, names)


def _slots_of(value: Any) -> Iterator[str]:
    """Without those that hold a C number, which gives a new object each time that it is read."""
    for base in type(value).__mro__:
        for name, member in vars(base).items():
            is_slot = type(member) is MemberDescriptorType
            if is_slot and getattr(value, name, None) is getattr(value, name, None):
                yield name


def parts_of(value: Any) -> Iterable[Any]:
    """What an object leads to. Of what its places hold, this may have some or none."""
    cls = type(value)
    if cls in (list, set) or is_users_class(cls):
        return ()
    if cls in (tuple, dict):
        return tuple(value)
    if cls is Choice:
        return tuple(value.options)
    if cls is MethodType:
        return value.__self__, value.__func__
    if issubclass(cls, Wrapper):
        return (value.python_function,)
    if (hook := getattr(cls, "__graphkiln_array__", None)) is not None:
        return (hook(value),)
    if not _is_holder(value):
        return ()
    # Python may make the dict only now, and it is a place and not a part.
    namespace = object.__getattribute__(value, "__dict__") if cls.__dictoffset__ else None
    parts = gc.get_referents(value)
    if issubclass(cls, np.ndarray | np.void):
        parts.append(value.base)
    return [part for part in parts if part is not namespace]


def _is_holder(value: Any) -> bool:
    """Whether the trace may have made it, and it may hold some state."""
    cls = type(value)
    if issubclass(cls, _DEAD_ENDS) or library.is_singleton(value):
        return False
    if issubclass(cls, tuple) or library.is_users_class(cls):
        return True
    if library.is_value(value) and cls not in (slice, frozenset):
        return False
    return library.is_pure(cls) and library.package_of(cls) != "graphkiln"


def _place_in(generator: GeneratorType[Any, Any, Any]) -> object:
    frame = generator.gi_frame
    if frame is None or sys.version_info < (3, 15):
        return frame and frame.f_lasti
    # A loop over a sequence keeps a bare index on the stack, which only the frame's bytes show.
    header = object.__basicsize__
    return ctypes.string_at(id(generator) + header, generator.__sizeof__() - header)


def state_of(value: Any) -> Sequence[Any]:
    """The parts of an iterator, or of something that one holds."""
    cls = type(value)
    if cls is GeneratorType:
        # The iterators of its `for` and `yield from` are on its stack, which `f_locals` omits.
        return [_place_in(value), *gc.get_referents(value)]
    if cls is CellType:
        return gc.get_referents(value)
    if cls is FunctionType:
        return value.__closure__ or () if is_program_code(value) else ()
    if is_mutable_class(cls):
        contents = contents_of(value)
        return [*contents, *contents.values()] if type(contents) is dict else [*contents]
    if not hasattr(cls, "__next__"):
        places = (x.namespace for x in places_in(value) if type(x) is Attributes)
        return [*parts_of(value), *places]
    try:
        # Python 3.12 and 3.13 warn that itertools will lose this method.
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            return [*value.__reduce__()[1:]]
    except (TypeError, RuntimeError):
        # There is no telling, so it counts as advanced.
        return [object()]
