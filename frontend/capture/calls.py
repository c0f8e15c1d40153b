"""Decides what a call means in a trace."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Hashable
from enum import Enum
from types import BuiltinFunctionType, FunctionType, MethodType, MethodWrapperType
from typing import TYPE_CHECKING, Any

import numpy as np

from graphkiln.frontend import numpy_ops
from graphkiln.frontend.autograph.control_flow.runtime import OVERRIDES
from graphkiln.frontend.autograph.control_flow.sequences import TracedRange
from graphkiln.frontend.capture import library, objects, protocols
from graphkiln.frontend.capture.attributes import NATIVE_METHODS
from graphkiln.frontend.capture.display import display
from graphkiln.frontend.capture.draws import draw
from graphkiln.frontend.capture.equivalents import EQUIVALENTS, LIST_METHODS
from graphkiln.frontend.capture.functions import Functions
from graphkiln.frontend.capture.merges import merging
from graphkiln.frontend.capture.native_methods import bind_native, refuse_call
from graphkiln.frontend.capture.reflection import REFLECTION
from graphkiln.frontend.capture.runtime import callee
from graphkiln.frontend.capture.sources import fixed
from graphkiln.frontend.capture.stand_ins import (
    OuterMethod,
    Subject,
    is_stand_in,
    opened,
    opened_deeply,
    stand_in,
    subject_of,
)
from graphkiln.frontend.capture.tables import is_traces_own
from graphkiln.frontend.capture.wrapper import Declared, Wrapper
from graphkiln.frontend.control import hooks
from graphkiln.frontend.control.undecided import is_growing
from graphkiln.frontend.errors import MirroredError, TraceError, is_refusal
from graphkiln.frontend.numpy_ops.registry import rewinder
from graphkiln.frontend.tensor.tensor import TensorLike
from graphkiln.frontend.trace import current_trace
from graphkiln.frontend.values import Traced, from_size
from graphkiln.frontend.values.convert import detached

if TYPE_CHECKING:
    from graphkiln.frontend.capture.context import Capture

# These keep or change their arguments, and take stand-ins as they would take the real objects.
_TAKE_STAND_INS = (
    "bisect",
    "builtins",
    "collections",
    "dataclasses",
    "functools",
    "itertools",
    "operator",
    "types",
)
# Their functions call an object's own special methods, where NumPy's would make an array of it.
_ASK_THE_OBJECT = ("builtins", "cmath", "math", "operator")
# A dataset answers these with methods that, unlike Python's own, may give traced results.
_PROTOCOLS: dict[Any, str] = {x: f"__graphkiln_{x.__name__}__" for x in (len, iter, next)}
# `gk.print` shows lists as lists, so it settles its arguments by itself.
_PRINTING = "graphkiln.frontend.strings.printing"
_CAPTURING = ("graphkiln.frontend.capture", "graphkiln.frontend.gradients")
_INSPECTORS = (type, isinstance, hasattr, getattr)
# The functions that NumPy hands to a Tensor among their arguments.
_DISPATCHING = (np.ufunc, type(np.sum))
# Where library functions take a function, besides `key`.
_CALLS_ARGUMENT: dict[Any, int] = {
    **dict.fromkeys((map, filter, functools.reduce, operator.call, itertools.starmap), 0),
    **dict.fromkeys((itertools.takewhile, itertools.dropwhile, itertools.filterfalse), 0),
    **dict.fromkeys((itertools.accumulate, itertools.groupby), 1),
    **dict.fromkeys((sorted, min, max), -1),
}


class Calls:
    ask_for_item = staticmethod(protocols.ask_for_item)
    ask_for_keys = staticmethod(protocols.ask_for_keys)

    def __init__(self, capture: Capture) -> None:
        self._capture = capture
        self.functions = Functions(capture)
        self._held: dict[int, Any] = {}

    def callee(self, function: Any) -> Any:
        """What to call in the place of `function`."""
        cls, attributes = type(function), self._capture.attributes
        if cls is FunctionType and is_traces_own(function):
            return function
        if cls is MethodType:
            return functools.partial(self.callee(function.__func__), function.__self__)
        if cls is functools.partial:
            return functools.partial(
                self.callee(function.func), *function.args, **function.keywords
            )
        if cls is OuterMethod:
            return function.traced
        if cls in (hooks.Choice, Declared) or not callable(function):
            return function
        if cls.__name__ in ("GenericAlias", "_GenericAlias"):
            return self.callee(function.__origin__)
        if issubclass(cls, Wrapper):
            inner = function.python_function
            is_declared = function.input_signature or function.implements
            return Declared(inner, function) if is_declared else self.callee(inner)
        if is_stand_in(function) or attributes.owner(function) is not function:
            return attributes.special(attributes.subject(function), "__call__")
        return self.library_callee(function)

    def library_callee(self, function: Any) -> Callable[..., Any]:
        capture = self._capture
        if isinstance(function, type) and capture.attributes.is_users_class(function):
            return functools.partial(objects.construct, capture, function)
        if type(function) is FunctionType and not library.is_singleton(function):
            converted: Callable[..., Any] = self.callee(
                capture.value(function, fixed(function, function.__qualname__))
            )
            return converted
        if _is_capturing(function) or getattr(function, "__module__", None) == _PRINTING:
            return function  # type: ignore[no-any-return]
        if library.is_dataclass_method(function) and function.__name__ == "__init__":
            return functools.partial(objects.initialise_dataclass, capture, function)
        if not isinstance(function, Hashable):
            return self._implementation(function)
        if function in OVERRIDES:
            return _calling_arguments(function, OVERRIDES[function])
        if function in REFLECTION:
            routed: Callable[..., Any] = functools.partial(REFLECTION[function], capture)
            return hooks.guard_call(function, routed) if function in _INSPECTORS else routed
        routed = _calling_arguments(function, merging(function, self._implementation(function)))
        if function in _PROTOCOLS:
            routed = functools.partial(_ask_first, _PROTOCOLS[function], routed)
        return self._or_equivalent(function, hooks.guard_call(function, routed))

    def _implementation(self, function: Any) -> Callable[..., Any]:
        cls = type(function)
        if cls in NATIVE_METHODS:
            return functools.partial(self._call_unbound, function)
        if cls is np.vectorize:
            return functools.partial(self._implementation(cls.__call__), function)
        if cls in (operator.attrgetter, operator.methodcaller):
            return lambda value: function(self._capture.attributes.owner(value))
        if function is len:
            return self._length
        is_tracing = current_trace() is not None
        if is_tracing and (traced := numpy_ops.implementation(function)) is not None:
            call = functools.partial(_call_numpy, function, traced)
            if function is int or function is float:
                return functools.partial(self._convert, f"__{function.__name__}__", call)
            return call
        owner = function.__self__ if cls in (BuiltinFunctionType, MethodWrapperType) else None
        if owner is not None and not library.is_namespace(owner):
            # The object is the trace's own, or a constant.
            return function  # type: ignore[no-any-return]
        if library.is_display(function):
            return functools.partial(display, function)
        if library.is_random(function):
            return functools.partial(draw, function, "__call__")
        if not (library.is_pure(function) or library.is_dataclass_method(function)):
            name = getattr(function, "__qualname__", None) or cls.__name__
            module = library.module_of(function)
            return functools.partial(refuse_call, f"{module}.{name}".removeprefix("builtins."))
        package = library.package_of(function)
        if is_tracing and (package == "numpy" or cls is np.ufunc):
            return functools.partial(self._call_uncovered, function)
        if package in _TAKE_STAND_INS or library.is_dataclass_method(function):
            return function  # type: ignore[no-any-return]
        if package == "heapq":
            return lambda items, *args, **kwargs: function(opened(items), *args, **kwargs)
        return functools.partial(_call_opened, function)

    def _call_uncovered(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        """NumPy's own code runs on known values. On others it is traced, if it is in Python."""
        rewind = rewinder(args, kwargs)
        try:
            return _call_numpy(function, None, *args, **kwargs)
        except TraceError as error:
            written = getattr(function, "_implementation", function)
            is_python = type(written) is FunctionType and not _has_tensor((*args, *kwargs.values()))
            can_trace = is_python and self._capture.settings.autograph
            if not (can_trace and is_refusal(error) and rewind()):
                raise
            refusal = error
        try:
            return self._converted(written)(*args, **kwargs)
        except (TraceError, TypeError, AttributeError) as error:
            # Unless it is NumPy's verdict, it is about code that the user cannot change.
            raise (error if isinstance(error, MirroredError) else refusal) from None

    def _converted(self, function: Any) -> Callable[..., Any]:
        """A library's Python function, to be traced as the user's are."""
        source = fixed(function, function.__name__)
        return self.functions.instantiate(Subject(self._capture, function, source))

    def _or_equivalent(self, function: Any, routed: Callable[..., Any]) -> Callable[..., Any]:
        """`routed`, unless it would meet unknown values that an equivalent in Python can take."""
        owner = function.__self__ if type(function) is BuiltinFunctionType else None
        is_method = type(owner) is list
        equivalent = LIST_METHODS.get(function.__name__) if is_method else EQUIVALENTS.get(function)
        if equivalent is None or current_trace() is None or not self._capture.settings.autograph:
            return routed

        def call(*args: Any, **kwargs: Any) -> Any:
            operands = (owner, *args) if is_method else args
            if (is_method and len(args) != 1) or not _holds_unknown(opened_deeply(operands)):
                return routed(*args, **kwargs)
            return self._converted(equivalent)(*operands, **kwargs)

        return call

    def _length(self, value: Any) -> Any:
        """Unlike `len`, this may give a number that is not known until run time."""
        if is_stand_in(value) and hasattr(type(value), "__len__"):
            return self._capture.attributes.special(subject_of(value), "__len__")()
        if type(value) is TracedRange:
            return from_size(value.items.finite_length)
        return numpy_ops.call(len, (value,), {})

    def _convert(self, method: str, call: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Unlike `int` and `float`, this lets an object's own `method` give a traced number."""
        attributes = self._capture.attributes
        value = attributes.owner(*args) if len(args) == 1 and not kwargs else None
        if is_stand_in(value) and type(getattr(value.__class__, method, None)) is FunctionType:
            args = (attributes.special(subject_of(value), method)(),)
        return call(*args, **kwargs)

    def _call_unbound(self, descriptor: Any, receiver: Any, /, *args: Any, **kwargs: Any) -> Any:
        if is_stand_in(receiver):
            return bind_native(descriptor, subject_of(receiver))(*args, **kwargs)
        if descriptor.__objclass__ in type(receiver).__mro__:
            # A descriptor cannot be bound to None, but can be called with it.
            method = descriptor.__get__(receiver, type(receiver))
            return merging(method, functools.partial(descriptor, receiver))(*args, **kwargs)
        return getattr(receiver, descriptor.__name__)(*args, **kwargs)

    def held(self, value: Any) -> Any:
        """What traced code holds of a class, an enum's member or a library function.

        Code without source calls what it holds directly, so that has to be a stand-in.
        """
        if not self._capture.settings.sourceless or is_stand_in(value):
            return value
        is_exception = isinstance(value, type) and issubclass(value, BaseException)
        has_methods = isinstance(value, Enum) and objects.written_methods(type(value))
        if is_exception or not (callable(value) or has_methods):
            return value
        if id(value) not in self._held:
            name = getattr(value, "__name__", type(value).__name__)
            self._held[id(value)] = stand_in(Subject(self._capture, value, fixed(value, name)))
        return self._held[id(value)]

    def library_attribute(self, value: Any, name: str) -> Any:
        if name == "dtype" and isinstance(value, type):
            # This makes NumPy take the stand-in for `float` or `np.float32` as a dtype.
            return np.dtype(value)
        return self.held(getattr(value, name))

    def adopt(self, instance: Any) -> Any:
        return objects.adopt(self._capture, instance)

    def subscriptable(self, value: Any) -> Any:
        if type(value).__module__ == "numpy.lib._index_tricks_impl" and value not in _INDEX_MAKERS:
            return _Subscript(self.callee(value.__getitem__))
        return value


_INDEX_MAKERS = (np.s_, np.index_exp)


class _Subscript:
    def __init__(self, function: Callable[[Any], Any]) -> None:
        self._function = function

    def __getitem__(self, key: Any) -> Any:
        return self._function(key)


def _is_capturing(function: Any) -> bool:
    """Whether it is a part of this package, all of which takes stand-ins as they are."""
    return library.module_of(function).startswith(_CAPTURING)


def _calling_arguments(function: Any, routed: Callable[..., Any]) -> Callable[..., Any]:
    """`routed`, with the function that it takes as an argument called the traced way too."""
    position = _CALLS_ARGUMENT.get(function)
    if position is None:
        return routed

    def call(*args: Any, **kwargs: Any) -> Any:
        if function in (filter, itertools.filterfalse) and args and args[0] is None:
            args = (bool, *args[1:])
        if "key" in kwargs:
            kwargs["key"] = callee(kwargs["key"])
        return routed(*(callee(x) if k == position else x for k, x in enumerate(args)), **kwargs)

    return call


def _ask_first(name: str, routed: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    method = getattr(type(args[0]), name, routed) if args and current_trace() else routed
    return method(*args, **kwargs)


def _call_opened(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    return function(*opened_deeply(args), **opened_deeply(kwargs))


def _holds_unknown(value: Any) -> bool:
    if type(value) is list or issubclass(type(value), tuple):
        return is_growing(value) or any(map(_holds_unknown, value))
    is_traced = issubclass(type(value), Traced)
    return type(value) is hooks.Choice or (is_traced and value.known() is None)


def _has_tensor(value: Any) -> bool:
    if type(value) in (tuple, list):
        return any(map(_has_tensor, value))
    return issubclass(type(value), TensorLike)


def _as_array_like(value: Any) -> Any:
    """NumPy would take the stand-in for an object as an array of one object."""
    if not is_stand_in(value) or callable(value):
        return value
    cls = value.__class__
    if hasattr(cls, "__array_ufunc__") or hasattr(cls, "__array_function__"):
        problem = "changes the meaning of NumPy's operations"
    elif hasattr(cls, "__array__"):
        return callee(value.__array__)()
    elif hasattr(cls, "__len__") or issubclass(cls, (int, float)):
        problem = "NumPy cannot read while tracing"
    else:
        return value
    raise TraceError(
        f"{subject_of(value).source or 'an argument'} is a {cls.__name__}, which {problem}",
        "Convert it with np.asarray before the call.",
    )


def _call_numpy(function: Any, traced: Any, /, *args: Any, **kwargs: Any) -> Any:
    args, kwargs = opened_deeply(args), opened_deeply(kwargs)
    if library.package_of(function) not in _ASK_THE_OBJECT:
        args = tuple(map(_as_array_like, args))
    is_method = type(getattr(function, "__self__", None)) is np.ufunc
    if (is_method or type(function) in _DISPATCHING) and _has_tensor((*args, *kwargs.values())):
        return function(*args, **kwargs)
    if library.package_of(function) in ("numpy", "math", "cmath") or function in (float, complex):
        args = detached(args)
    if traced is None:
        return numpy_ops.call_unsupported(function, args, kwargs)
    return traced(*args, **kwargs)
