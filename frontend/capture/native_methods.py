"""Methods that are written in C, which cannot be converted and need the real object."""

from __future__ import annotations

import functools
import operator
import sys
import weakref
from collections.abc import Callable
from types import FunctionType, MethodType
from typing import Any, NoReturn

from graphkiln.frontend.capture import guards, library
from graphkiln.frontend.capture.active import untraced
from graphkiln.frontend.capture.containers import COLLECTIONS, MAPPINGS
from graphkiln.frontend.capture.merges import merging
from graphkiln.frontend.capture.sources import call, fixed
from graphkiln.frontend.capture.stand_ins import (
    IMMUTABLE_BASES,
    OPERATORS,
    Subject,
    as_operand,
)
from graphkiln.frontend.errors import TraceError

_CACHED_FUNCTION = type(functools.cache(len))


def refuse_call(name: str, /, *_: object, **__: object) -> NoReturn:
    raise TraceError(
        f"{name} cannot be traced, and may give another result or have an effect on each call",
        "Call it outside the decorated function and pass the result in, or call it through "
        "gk.numpy_function, which runs Python on each call.",
    )


def bind_native(descriptor: Any, subject: Subject) -> Callable[..., Any]:
    """The method `descriptor` of a built-in class, for the object that `subject` stands for."""
    name, base = descriptor.__name__, descriptor.__objclass__
    capture, real, source = subject.capture, subject.real, subject.source
    if name == "__getattribute__":
        return functools.partial(capture.attributes.plain_read, subject)
    if name in ("__setattr__", "__delattr__"):
        return functools.partial(capture.attributes.plain_write, subject)
    if base is object and name in _OF_OBJECT:
        return functools.partial(_OF_OBJECT[name], subject)
    if name == "__call__" and library.is_singleton(real):
        return capture.calls.library_callee(real)
    if subject.contents is not None and (base in COLLECTIONS or base in MAPPINGS):
        return merging(descriptor.__get__(real), subject.contents.method(name))
    if name == "__call__" and base is FunctionType:
        return capture.calls.functions.instantiate(subject)
    if name == "__call__" and base is _CACHED_FUNCTION and source is not None:
        return functools.partial(_call_cached, subject)
    if name == "__call__" and base is weakref.ref and source is not None:
        return lambda: capture.value(real(), call(operator.call, source, name=f"{source}()"))
    if name == "__get__" and callable(real):
        receiver = subject.receiver
        return lambda instance, _=None: (
            receiver if instance is None else MethodType(receiver, instance)
        )
    native: Callable[..., Any] = descriptor.__get__(real)
    if source is None and name in OPERATORS:
        return merging(native, functools.partial(_operate_natively, native, subject))
    if source is None or _is_console_output(real, name):
        return merging(native, native)
    if name in ("__repr__", "__str__"):
        text = call(descriptor, source, name=f"the text of {source}")
        return lambda: native() if capture.trace.displaying else capture.value(native(), text)
    if base in IMMUTABLE_BASES or library.is_singleton(real):
        capture.guard(guards.IS, source, real)
        return lambda *args, **kwargs: native(*map(as_operand, args), **kwargs)
    if name == "__call__":
        return functools.partial(refuse_call, source.name)
    return functools.partial(refuse_call, f"{source}.{name}, of a {type(real).__name__},")


def _operate_natively(native: Callable[..., Any], subject: Subject, *operands: Any) -> Any:
    result = native(*map(as_operand, operands))
    return subject.receiver if result is subject.real else result


def _is_console_output(real: Any, name: str) -> bool:
    is_console = any(real is x for x in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__))
    return is_console and name in ("write", "flush")


def _call_cached(subject: Subject, /, *args: Any, **kwargs: Any) -> Any:
    """The cache may hold a result that the function would not give now, so each call asks it."""
    capture, source = subject.capture, subject.source
    assert source is not None
    if not all(library.is_value(x) or library.is_singleton(x) for x in (*args, *kwargs.values())):
        hash((args, *kwargs.values()))
        return capture.calls.callee(subject.receiver.__wrapped__)(*args, **kwargs)
    question = (args, tuple(kwargs.items()))
    with untraced():
        result = _ask(subject.real, question)
    return capture.value(result, call(_ask, source, fixed(question), name=f"{source}(...)"))


def _ask(function: Callable[..., Any], question: tuple[Any, Any]) -> Any:
    return function(*question[0], **dict(question[1]))


def _equal(subject: Subject, other: Any) -> Any:
    return subject.capture.same(subject.receiver, other) or NotImplemented


def _unequal(subject: Subject, other: Any) -> Any:
    equal = subject.capture.attributes.special(subject, "__eq__")(other)
    return equal if equal is NotImplemented else not equal


def _hash(subject: Subject) -> int:
    if subject.source is not None:
        subject.capture.pin(subject)
    return object.__hash__(subject.real)


_OF_OBJECT: dict[str, Callable[..., Any]] = {
    "__eq__": _equal,
    "__ne__": _unequal,
    "__hash__": _hash,
    "__init__": lambda *_, **__: None,
    "__repr__": lambda subject: object.__repr__(subject.real),
    "__str__": lambda subject: repr(subject.receiver),
    "__format__": lambda subject, spec: format(str(subject.receiver), spec),
    **dict.fromkeys(("__lt__", "__le__", "__gt__", "__ge__"), lambda *_: NotImplemented),
}
