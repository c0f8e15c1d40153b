"""What layers need and converted code cannot do: see past stand-ins, and compute while tracing."""

from __future__ import annotations

import inspect
import threading
from collections import Counter
from collections.abc import Callable
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from graphkiln.frontend import nest
from graphkiln.frontend.capture.active import current_capture, untraced
from graphkiln.frontend.capture.sources import fixed
from graphkiln.frontend.capture.stand_ins import real_of
from graphkiln.frontend.capture.wrapper import Declared, Wrapper
from graphkiln.frontend.state.module import default_name, walk
from graphkiln.frontend.state.scopes import grouped
from graphkiln.frontend.tensor.backend import is_array, is_traced, python_type
from graphkiln.frontend.tensor.operands import as_array, leaves, natural_dtype
from graphkiln.frontend.tensor.tensor import Tensor, convert_to_tensor, wrap
from graphkiln.frontend.values import TracedNumber, contains_traced
from graphkiln.frontend.values.convert import is_tensor
from graphkiln.ir.floats import kind_of
from graphkiln.ir.types import DType

_USES: Counter[str] = Counter()


def numbered_name(cls: type) -> str:
    """`dense`, and then `dense_1` and so on."""
    name = default_name(real_of(cls))
    _USES[name] += 1
    return name if _USES[name] == 1 else f"{name}_{_USES[name] - 1}"


def group_of(owner: Any) -> grouped:
    """That of a layer's or an optimizer's ops. It is only drawn, so its name needs no guard."""
    real = real_of(owner)
    name = vars(real).get("_name") or vars(real).get("name")
    return grouped(name if type(name) is str else default_name(type(real)))


def precomputed(function: Callable[..., Any], *args: Any) -> Any:
    """`function(*args)`, computed now and not in the graph, unless an argument is traced."""
    # A number that differs between traces must not be taken at run time here.
    args = tuple(x.concrete("for initial values") if type(x) is TracedNumber else x for x in args)
    if contains_traced(args):
        return real_of(function)(*args)
    with untraced():
        return real_of(function)(*map(real_of, args))


def parameter_names(function: Any) -> tuple[str, ...]:
    """Those that a call can give by position, without `self`, and then `*` and the others."""
    bound = 0
    while type(function := real_of(function)) is not FunctionType:
        if type(function) is MethodType:
            function, bound = function.__func__, bound + 1
        elif isinstance(function, Wrapper | Declared):
            function = function.function if type(function) is Declared else function.python_function
        elif type(type(function).__call__) is FunctionType:
            function, bound = type(function).__call__, bound + 1
        else:
            return tuple(inspect.signature(function).parameters)[bound:]
    code = getattr(inspect.unwrap(function), "__code__", function.__code__)
    names, positional = code.co_varnames, code.co_argcount
    return *names[bound:positional], "*", *names[positional:][: code.co_kwonlyargcount]


class _Mode(threading.local):
    """A trace has a flag of its own, since a call that fails must not leave the real one set."""

    def __init__(self) -> None:
        self.training: Any = None
        self.traced: tuple[object, Any] = (None, None)


_mode = _Mode()


def is_training() -> Any:
    """The `training` argument of the innermost layer call around this point, or None."""
    capture = current_capture()
    if capture is None:
        return _mode.training
    if _mode.traced[0] is capture:
        return _mode.traced[1]
    return capture.value(_mode.training, fixed(_mode).attribute("training", "training"))


class training_mode:
    def __init__(self, training: Any) -> None:
        self._training = training

    def __enter__(self) -> None:
        self._outer = _mode.training, _mode.traced
        if (capture := current_capture()) is None:
            _mode.training = self._training
        else:
            _mode.traced = capture, self._training

    def __exit__(self, *_: object) -> None:
        _mode.training, _mode.traced = self._outer


def as_inputs(inputs: Any, dtype: DType | None) -> Any:
    """Arrays and lists of numbers become tensors, of which the floats get `dtype`, if given."""

    def converted(leaf: Any) -> Any:
        if not (is_tensor(leaf) or is_array(leaf) or isinstance(leaf, list)):
            return leaf
        if dtype is not None and kind_of(natural_dtype(leaf)) == "f":
            return in_dtype(leaf, dtype)
        return convert_to_tensor(leaf)

    is_numbers = isinstance(inputs, list) and all(map(python_type, leaves(inputs)))
    return converted(inputs) if is_numbers else nest.map_structure(converted, inputs)


def in_dtype(value: Any, dtype: DType) -> Tensor:
    if is_tensor(value) and value.dtype == dtype:
        return convert_to_tensor(value)
    return wrap(as_array(value, np.dtype(dtype)).copy())


def shapes_of(inputs: Any) -> Any:
    """With None for each size that is not known until run time."""

    def shape(leaf: Any) -> tuple[int | None, ...] | None:
        return tuple(None if is_traced(n) else n for n in leaf.shape) if is_tensor(leaf) else None

    return nest.map_structure(shape, inputs)


def parts_of(layer: Any, kind: type, *, nested: bool) -> list[Any]:
    """The variables and objects of that `kind` in a layer, in Keras's order."""
    kind = real_of(kind)
    return [
        *walk(layer, lambda part: isinstance(part, kind), lambda x: x != "_weights", nested=nested)
    ]


def position_in(items: Any, item: object) -> int | None:
    """By identity. A trace that has reached one variable in two ways checks that it stays one."""
    return next((position for position, each in enumerate(items) if each is item), None)
