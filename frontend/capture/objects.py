"""Instances of the user's classes that a trace makes."""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Callable
from types import FunctionType, MemberDescriptorType
from typing import TYPE_CHECKING, Any

from graphkiln.frontend.capture import library
from graphkiln.frontend.capture.attributes import find
from graphkiln.frontend.capture.sources import fixed
from graphkiln.frontend.capture.stand_ins import (
    SPECIAL_METHODS,
    Subject,
    is_stand_in,
    real_of,
    stand_in,
)
from graphkiln.frontend.capture.wrapper import Wrapper

if TYPE_CHECKING:
    from graphkiln.frontend.capture.context import Capture


def construct(capture: Capture, cls: type, /, *args: Any, **kwargs: Any) -> Any:
    """`cls(*args, **kwargs)`."""
    attributes = capture.attributes
    if find(cls, "__new__") is object.__new__:
        instance = object.__new__(cls)
    else:
        new = attributes.bind(attributes.class_attribute(cls, "__new__"), None, cls, "__new__")
        instance = capture.calls.callee(new)(cls, *args, **kwargs)
    if not isinstance(instance, cls):
        return instance
    instance = adopt(capture, instance)
    if find(cls, "__init__") is not object.__init__:
        attributes.special(attributes.subject(instance), "__init__")(*args, **kwargs)
    elif (args or kwargs) and find(cls, "__new__") is object.__new__:
        raise TypeError(f"{cls.__name__}() takes no arguments")
    return instance


def initialise_dataclass(
    capture: Capture, generated: Callable[..., None], instance: Any, /, *args: Any, **kwargs: Any
) -> None:
    """What the `generated` initialiser does, with its calls of the user's code converted."""
    given = inspect.signature(generated).bind(instance, *args, **kwargs).arguments
    cls, calls = instance.__class__, capture.calls
    declaring = next(base for base in cls.__mro__ if vars(base).get("__init__") is generated)
    stored, passed = dataclasses.fields(declaring), []
    for name, field in declaring.__dataclass_fields__.items():
        is_parameter = name in generated.__code__.co_varnames
        if name in given:
            value = given[name]
        elif field.default_factory is not dataclasses.MISSING:
            value = calls.callee(
                capture.value(field.default_factory, fixed(field.default_factory))
            )()
        elif field.default is not dataclasses.MISSING and (is_parameter or field in stored):
            value = capture.value(field.default, fixed(field.default, f"{cls.__name__}.{name}"))
        else:
            continue
        if field not in stored:
            passed.append(value)
        elif declaring.__dataclass_params__.frozen:
            object.__setattr__(real_of(instance), name, value)
        else:
            setattr(capture.attributes.owner(instance), name, value)
    if hasattr(declaring, "__post_init__"):
        calls.callee(capture.attributes.owner(instance).__post_init__)(*passed)


def adopt(capture: Capture, instance: Any) -> Any:
    """A stand-in for an object of the trace's, if unconverted code might call its methods."""
    cls = type(instance)
    if not capture.attributes.is_users_class(cls) or isinstance(instance, BaseException):
        return instance
    if not capture.settings.sourceless and SPECIAL_METHODS.isdisjoint(written_methods(cls)):
        return instance
    if id(instance) not in capture.own_objects:
        subject = Subject(capture, instance, None)
        capture.own_objects[id(instance)] = subject.receiver = stand_in(subject)
    return capture.own_objects[id(instance)]


def written_methods(cls: type) -> list[str]:
    """The names of the methods that the user wrote."""
    return [
        name
        for base in filter(library.is_users_class, cls.__mro__)
        for name, member in vars(base).items()
        if isinstance(member, (FunctionType, Wrapper)) and not library.is_singleton(member)
    ]


def fields_of(instance: Any) -> dict[str, Any]:
    """The attributes that the object itself holds, in its dict and in its slots."""
    names = list(getattr(instance, "__dict__", ()))
    for base in instance.__class__.__mro__:
        if "__slots__" in vars(base):
            names += [name for name, x in vars(base).items() if type(x) is MemberDescriptorType]
    read = getattr if is_stand_in(instance) else object.__getattribute__
    return {name: read(instance, name) for name in names if hasattr(instance, name)}
