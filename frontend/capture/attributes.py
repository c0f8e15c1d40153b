"""Python's rules for attributes, followed step by step so that each step is guarded."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable
from enum import Enum
from types import (
    ClassMethodDescriptorType,
    FunctionType,
    GetSetDescriptorType,
    MemberDescriptorType,
    MethodDescriptorType,
    MethodType,
    ModuleType,
    WrapperDescriptorType,
)
from typing import TYPE_CHECKING, Any

from graphkiln.frontend.capture import library
from graphkiln.frontend.capture.active import untraced
from graphkiln.frontend.capture.draws import draw, is_generator
from graphkiln.frontend.capture.native_methods import bind_native
from graphkiln.frontend.capture.sources import fixed
from graphkiln.frontend.capture.stand_ins import (
    OuterMethod,
    Subject,
    is_stand_in,
    opened,
    real_of,
    stand_in,
    subject_of,
)
from graphkiln.frontend.capture.tables import MISSING, ClassTable, DictTable, SlotTable, Table
from graphkiln.frontend.capture.wrapper import Declared
from graphkiln.frontend.control import hooks
from graphkiln.frontend.errors import TraceError

if TYPE_CHECKING:
    from graphkiln.frontend.capture.context import Capture

NATIVE_METHODS = (MethodDescriptorType, WrapperDescriptorType)


def find(cls: type, name: str) -> Any:
    """What the class or a base holds under `name`, with no guard."""
    for base in cls.__mro__:
        if name in (members := vars(base)):
            return members[name]
    return MISSING


def _is_data_descriptor(value: object) -> bool:
    return hasattr(type(value), "__set__") or hasattr(type(value), "__delete__")


def _is_field(value: object) -> bool:
    cls = type(value)
    return cls in (MemberDescriptorType, GetSetDescriptorType) or cls.__name__ == "_tuplegetter"


def _has_dict(cls: type) -> bool:
    return cls.__dictoffset__ != 0 or issubclass(cls, threading.local)


class Attributes:
    def __init__(self, capture: Capture) -> None:
        self._capture = capture
        self.is_users_class: Callable[[Any], bool] = functools.cache(library.is_users_class)
        # The classes that the trace has made. What they hold is its own, and not the caller's.
        self.own_classes: list[type] = []

    def adopt_class(self, cls: Any) -> Any:
        if isinstance(cls, type) and not issubclass(cls, Enum):
            self.own_classes.append(cls)
        return cls

    def owner(self, value: Any) -> Any:
        """What to ask for the attributes of `value`."""
        cls = type(value)
        if cls is hooks.Choice:
            return hooks.ChoiceAttributes(value)
        if cls is Declared:
            return self.owner(value.function)
        if self.is_users_class(value if issubclass(cls, type) else cls):
            return stand_in(self.subject(value))
        return value

    def subject(self, value: Any) -> Subject:
        if is_stand_in(value):
            return subject_of(value)
        is_outer = issubclass(type(value), (type, Enum))
        name = getattr(value, "__name__", None) or str(value) if is_outer else ""
        return Subject(self._capture, value, fixed(value, name) if is_outer else None)

    def class_attribute(self, cls: type, name: str, after: type | None = None) -> Any:
        bases = cls.__mro__
        for base in bases[bases.index(after) + 1 :] if after else bases:
            if self.is_users_class(base):
                value = self._class_table(base).get(name)
            else:
                value = vars(base).get(name, MISSING)
            if value is not MISSING:
                return value
        return MISSING

    def _class_table(self, cls: type) -> Table:
        return self._capture.table(ClassTable, cls, fixed(cls, cls.__name__), f"{cls.__name__}.")

    def instance_table(self, subject: Subject) -> Table:
        real, source = subject.real, subject.source
        assert source is not None
        if issubclass(type(real), type):
            return self._class_table(real)
        step = source.part if isinstance(real, ModuleType) else source.attribute
        table = self._capture.table(DictTable, vars(real), step("__dict__"), f"{source}.")
        table.inherited = functools.partial(self._class_data, type(real))
        return table

    def _class_data(self, cls: type, name: str) -> Any:
        is_descriptor = hasattr(type(find(cls, name)), "__get__")
        return MISSING if is_descriptor else self.class_attribute(cls, name)

    def _slot_table(self, subject: Subject) -> Table:
        assert subject.source is not None
        return self._capture.table(SlotTable, subject.real, subject.source, f"{subject.source}.")

    def special(self, subject: Subject, name: str) -> Callable[..., Any]:
        """The method that Python itself looks up on the type, ready to be called."""
        cls = type(subject.real)
        method: Callable[..., Any]
        if not self._capture.trace.root.open:
            method = functools.partial(getattr(cls, name), subject.real)
        elif (found := self.class_attribute(cls, name)) is not MISSING:
            method = self._capture.calls.callee(self.bind(found, subject, cls, name))
        elif subject.contents is not None:
            method = subject.contents.method(name)
        else:
            method = _not_implemented
        return method

    def read(self, subject: Subject, name: str) -> Any:
        real, cls = subject.real, type(subject.real)
        if not self._capture.trace.root.open:
            return getattr(real, name)
        if library.is_singleton(real) and not self.is_users_class(
            real if issubclass(cls, type) else cls
        ):
            return self._capture.calls.library_attribute(real, name)
        if is_generator(real) and not name.startswith("_") and callable(getattr(real, name, None)):
            return _method(subject, name, functools.partial(draw, subject.receiver, name))
        try:
            if type(find(cls, "__getattribute__")) is FunctionType:
                return self.special(subject, "__getattribute__")(name)
            return self.plain_read(subject, name)
        except AttributeError:
            if find(cls, "__getattr__") is MISSING:
                raise
        return self.special(subject, "__getattr__")(name)

    def plain_read(self, subject: Subject, name: str) -> Any:
        """`object.__getattribute__`, or that of `type` for a class."""
        real, cls = subject.real, type(subject.real)
        if issubclass(cls, Enum) and name in ("name", "value"):
            name = f"_{name}_"
        if issubclass(cls, ModuleType) and name not in vars(real):
            # Its own `__getattr__` may import the name, which must not be guarded as absent first.
            with untraced():
                hasattr(real, name)
        overrides = _is_data_descriptor(find(cls, name))
        if not overrides and (value := self._own_attribute(subject, name)) is not MISSING:
            return value
        if (value := self.class_attribute(cls, name)) is not MISSING:
            return self.bind(value, subject, cls, name)
        has_own_rules = getattr(find(cls, "__getattribute__"), "__objclass__", type) not in (
            object,
            type,
        )
        if subject.source and has_own_rules and find(cls, "__getattr__") is MISSING:
            value = self._slot_table(subject).get(name)
        if value is MISSING:
            raise AttributeError(f"{cls.__name__!r} object has no attribute {name!r}")
        return value

    def _own_attribute(self, subject: Subject, name: str) -> Any:
        real = subject.real
        if issubclass(type(real), type):
            if issubclass(real, Enum) and name in real.__members__:
                return self._capture.calls.held(real[name])
            value = self.class_attribute(real, name)
            return value if value is MISSING else self.bind(value, None, real, name)
        if not _has_dict(type(real)):
            return MISSING
        if subject.source is None:
            return object.__getattribute__(real, "__dict__").get(name, MISSING)
        return self.instance_table(subject).get(name)

    def bind(self, value: Any, subject: Subject | None, cls: type, name: str) -> Any:
        """What the class attribute `value` gives when it is reached through an instance."""
        descriptor, calls = real_of(value), self._capture.calls
        kind, receiver = type(descriptor), subject and subject.receiver
        if kind is Declared and type(real_of(value.function)) is FunctionType:
            return value if subject is None else MethodType(value, receiver)
        if (getter := find(kind, "__get__")) is MISSING:
            return value
        if kind is staticmethod:
            return value.__func__
        if kind is classmethod:
            return MethodType(value.__func__, calls.held(cls))
        if kind is ClassMethodDescriptorType:
            return calls.held(descriptor.__get__(None, cls))
        if type(getter) is FunctionType and kind is not functools.cached_property:
            return calls.callee(self.owner(value).__get__)(receiver, cls)
        if subject is None:
            return calls.held(value)
        if kind in NATIVE_METHODS:
            return _method(subject, name, bind_native(descriptor, subject))
        if issubclass(kind, property):
            if value.fget is None:
                raise AttributeError(f"property {name!r} of {cls.__name__!r} object has no getter")
            return calls.callee(value.fget)(receiver)
        if kind is functools.cached_property:
            self.plain_write(subject, name, result := calls.callee(value.func)(receiver))
            return result
        if _is_field(descriptor):
            return self._read_field(descriptor, subject, name)
        return MethodType(value, receiver)

    def _read_field(self, descriptor: Any, subject: Subject, name: str) -> Any:
        if name == "__class__":
            return type(subject.real)
        if subject.source is None or (isinstance(subject.real, type) and name != "__dict__"):
            return descriptor.__get__(subject.real)
        if name.startswith("__array_"):
            raise TraceError(
                f"{subject.source} is a {type(subject.real).__name__}, whose memory the trace "
                "cannot follow",
                "Convert it with np.asarray before the call.",
            )
        if (value := self._slot_table(subject).get(name)) is MISSING:
            raise AttributeError(
                f"{type(subject.real).__name__!r} object has no attribute {name!r}"
            )
        # `functools.wraps` gives them to a function, which takes only a real dict.
        return opened(value) if name == "__annotations__" else value

    def plain_write(self, subject: Subject, name: str, value: Any = MISSING) -> None:
        """`object.__setattr__`, or `object.__delattr__` if there is no value."""
        real, cls = subject.real, type(subject.real)
        descriptor, values = find(cls, name), () if value is MISSING else (value,)
        if _is_data_descriptor(descriptor) and not _is_field(descriptor):
            held = self.owner(self.class_attribute(cls, name))
            if not isinstance(descriptor, property):
                method = held.__set__ if values else held.__delete__
            elif (method := held.fset if values else held.fdel) is None:
                raise AttributeError(f"property {name!r} of {cls.__name__!r} object is read-only")
            self._capture.calls.callee(method)(subject.receiver, *values)
        elif subject.source is None:
            (object.__setattr__ if values else object.__delattr__)(real, name, *values)
        elif _is_field(descriptor) or _has_dict(cls):
            table = (self._slot_table if _is_field(descriptor) else self.instance_table)(subject)
            if not values and table.get(name) is MISSING:
                raise AttributeError(name)
            table.set(name, value)
        else:
            raise AttributeError(f"{cls.__name__!r} object has no attribute {name!r}")

    def inherited(self, after: type, instance: Any, name: str) -> Any:
        """`getattr(super(after, instance), name)`."""
        subject = self.subject(instance)
        of_class = isinstance(subject.real, type) and issubclass(subject.real, after)
        cls = subject.real if of_class else type(subject.real)
        if (value := self.class_attribute(cls, name, after)) is MISSING:
            raise AttributeError(f"'super' object has no attribute {name!r}")
        return self.bind(value, None if of_class else subject, cls, name)


def _method(subject: Subject, name: str, traced: Callable[..., Any]) -> Callable[..., Any]:
    return OuterMethod(subject.source.attribute(name), traced) if subject.source else traced


def _not_implemented(*_: object) -> Any:
    return NotImplemented
