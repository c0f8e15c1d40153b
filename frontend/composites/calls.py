"""Traces a call between brackets, which become one named op when the trace ends."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeVar

import numpy as np

from graphkiln.frontend import structure
from graphkiln.frontend.capture.active import current_capture, untraced
from graphkiln.frontend.capture.runtime import callee
from graphkiln.frontend.capture.stand_ins import is_stand_in, opened, real_of
from graphkiln.frontend.errors import TraceError
from graphkiln.frontend.state.variable import Variable
from graphkiln.frontend.tensor.tensor import Tensor, unwrap
from graphkiln.frontend.trace import Trace, current_trace
from graphkiln.frontend.values import (
    DTYPES,
    NumPyValue,
    TracedArray,
    TracedNumber,
    Undecided,
    access,
    as_array,
)
from graphkiln.ir.core import Op, Value
from graphkiln.ir.graph import brackets
from graphkiln.ir.graph.composites import Opaque, Operand, as_attribute
from graphkiln.ir.graph.standard_composites import NAMES, Standard
from graphkiln.ir.sizes import product
from graphkiln.ir.types import DTYPE_NAMES

T = TypeVar("T")

_PLAIN = (bool, int, float, str, type(None))
_DEEPEST_ARGUMENT = 8


def standard_call(call: Standard, run: Callable[[], T]) -> T:
    """`run()`, which computes `call`. In a trace it becomes that composite."""
    return named_call(NAMES[type(call)], call._asdict(), len(call), run)


def call_as(name: str | None, function: Any, args: Any, kwargs: Any) -> Any:
    """Call `function` as converted code would. With a `name` the call becomes a composite."""
    run = partial(callee(function), *args, **kwargs)
    if name is None:
        return run()
    try:
        with untraced():
            signature = inspect.signature(real_of(function), follow_wrapped=False)
        bound = signature.bind(*args, **kwargs)
    except (TypeError, ValueError):
        # If the arguments do not fit, the call says so itself.
        positional, keywords, names = args, kwargs, []
    else:
        for each in signature.parameters.values():
            if each.default is not each.empty:
                bound.arguments.setdefault(each.name, _fixed(each.default))
        positional, keywords = bound.args, bound.kwargs
        names = [x.name for x in signature.parameters.values() if x.kind < x.VAR_POSITIONAL]
    names += (f"*{position}" for position in range(len(names), len(positional)))
    arguments = {**dict(zip(names, positional, strict=False)), **keywords}
    return named_call(name, arguments, len(positional), run)


def _fixed(default: Any) -> Any:
    """A default that may change is not a constant of the trace."""
    if type(default) is tuple:
        return tuple(map(_fixed, default))
    is_fixed = isinstance(default, (*_PLAIN, np.generic, np.dtype, type))
    return default if is_fixed else Opaque(type(default).__name__)


def named_call(name: str, arguments: Mapping[str, Any], positional: int, run: Callable[[], T]) -> T:
    capture = current_capture()
    if capture is None or (trace := capture.trace) is not current_trace():
        return run()
    operands: list[Value] = []
    described = tuple((key, as_attribute(_described(x, operands))) for key, x in arguments.items())
    ops = trace.builder.block.ops
    opening = trace.add(
        brackets.opening, operands, name=name, arguments=described, positional=positional
    )
    try:
        result = run()
        leaves = returned_leaves(result)
        values = [leaf.read() for leaf in leaves]
    except BaseException:
        if opening in ops:
            ops.remove(opening)
        raise
    trace.add(brackets.closing, values)
    for leaf, value in zip(leaves, values, strict=True):
        if type(leaf) is TracedArray and not leaf.is_whole:
            _rest_on(trace, leaf, value, opening)
    return result


def returned_leaves(result: Any) -> list[Any]:
    """The computed values in a result. There are none if its form depends on values."""
    leaves, _ = structure.flatten(result, lambda x: is_stand_in(x) or isinstance(x, Undecided))
    if any(isinstance(x, Undecided) for x in leaves):
        return []
    inner = (unwrap(x) if type(x) is Tensor else x for x in leaves)
    return [x for x in inner if issubclass(type(x), NumPyValue | TracedNumber)]


def _described(value: Any, operands: list[Value], depth: int = _DEEPEST_ARGUMENT) -> Any:
    """`value` in the terms of `as_attribute`. What is computed is appended to `operands`."""
    if is_stand_in(value) and _holds_only_arrays(real_of(value)):
        value = opened(value)
    cls = type(value)
    if cls is Opaque or (cls in _PLAIN and (cls is not int or -(2**63) <= value < 2**63)):
        return value
    is_scalar_type = cls is type and issubclass(value, np.generic)
    if issubclass(cls, np.dtype) or is_scalar_type:
        return np.dtype(value) if np.dtype(value) in DTYPE_NAMES else Opaque("dtype")
    if depth and cls is dict and all(type(key) in _PLAIN for key in value):
        return {key: _described(x, operands, depth - 1) for key, x in value.items()}
    if depth and (cls in (tuple, list) or (issubclass(cls, tuple) and hasattr(cls, "_fields"))):
        items = [_described(x, operands, depth - 1) for x in value]
        return items if cls is list else tuple.__new__(cls, items)
    if (computed := _contents(value)) is None:
        return Opaque(value.__class__.__name__ if is_stand_in(value) else cls.__name__)
    operands.append(computed)
    return Operand(len(operands) - 1, cls is TracedNumber)


def _holds_only_arrays(real: Any) -> bool:
    """Reading any other container would tie the trace to what the function may never look at."""
    with untraced():
        leaves = structure.flatten(real)[0] if type(real) in (dict, list) else []
    return bool(leaves) and all(type(x) in (np.ndarray, Tensor, Variable) for x in leaves)


def _contents(value: Any) -> Value | None:
    if type(value) is Variable:
        value = value._memory()
    elif type(value) is Tensor:
        value = unwrap(value)
    cls = type(value)
    try:
        if (cls is np.ndarray or issubclass(cls, np.generic)) and value.dtype in DTYPES:
            return as_array(value).read()
        return value.read() if issubclass(cls, NumPyValue | TracedNumber) else None
    except TraceError:
        # That is for the body to report, if it reads the value too.
        return None


def _rest_on(trace: Trace, view: TracedArray, value: Value, opening: Op) -> None:
    """Make what `view` looks at a view of its `value`, so that no later read goes into the body."""
    storage, links, ops = view.storage, view.index_map.links, trace.builder.block.ops
    covers_all = not view.index_map.part and all(
        product(link.shape) == product(link.source)
        and all(axis.size == 1 or [step for _, step in axis.moves] == [1] for axis in link.axes)
        for link in links
    )
    is_own = not storage.external and storage.aliases is None
    if covers_all and is_own and storage.value.producer in ops[ops.index(opening) :]:
        storage.value = access.write(storage.value, view.index_map, value, in_place=False)
        trace.remember((storage.value, view.index_map), value)
