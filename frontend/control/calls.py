"""Calls of library functions whose arguments are choices or growing lists."""

from __future__ import annotations

import copy
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from types import (
    BuiltinMethodType,
    FunctionType,
    MethodDescriptorType,
    MethodWrapperType,
    WrapperDescriptorType,
)
from typing import Any

import numpy as np

from graphkiln.frontend.control import growing
from graphkiln.frontend.control.branch import branch
from graphkiln.frontend.control.dispatch import (
    as_bool,
    call,
    choices_in,
    distribute,
    intercept,
    is_undecided,
    positional,
    replaced,
)
from graphkiln.frontend.control.forms import as_dtype
from graphkiln.frontend.control.loop import both
from graphkiln.frontend.control.nesting import refuse_growing_parts
from graphkiln.frontend.control.snapshot import forget_unused_originals
from graphkiln.frontend.control.undecided import Choice, is_growing, length_of, refuse_stray_runs
from graphkiln.frontend.tensor.tensor import convert_to_tensor, unwrap, wrap
from graphkiln.frontend.trace import active_trace
from graphkiln.frontend.values import (
    Traced,
    TracedArray,
    TracedScalar,
    contains_traced,
    from_size,
)

# These neither look at their arguments' types nor inside a list.
_INDIFFERENT = (print, id, copy.copy)
_KEEP_RUNS = ("append", "extend", "copy", "clear")
# The functions and methods with these names compare what is inside their operands.
_COMPARING = (
    *("lt", "le", "gt", "ge", "eq", "ne", "contains"),
    *("count", "countOf", "index", "indexOf", "remove"),
)
_NATIVE = (BuiltinMethodType, MethodWrapperType, MethodDescriptorType, WrapperDescriptorType)
_LIST_METHODS: dict[str, Callable[..., Any]] = {
    "__len__": lambda items: from_size(length_of(items)),
    "pop": growing.pop,
    "insert": growing.insert,
    "reverse": growing.reverse,
}


def _default_dtype(number: Any) -> Any:
    """The dtype that a number has as an item of an array, or None if it is no number."""
    if isinstance(number, Traced):
        return None if type(number) is TracedArray else number.type.dtype
    return np.result_type(type(number)) if isinstance(number, int | float | np.generic) else None


def with_lists_settled(use: Callable[..., Any], operands: tuple[Any, ...]) -> Any:
    """`use(*operands)`, where NumPy is about to make arrays of the lists among them."""
    for position, operand in enumerate(operands):

        def use_instead(other: Any, position: int = position) -> Any:
            return with_lists_settled(use, (*operands[:position], other, *operands[position + 1 :]))

        if is_growing(operand):
            return growing.with_array(operand, use_instead)
        if type(operand) in (list, tuple) and any(map(is_growing, operand)):
            return with_lists_settled(lambda *rows: use_instead(list(rows)), tuple(operand))
        if type(operand) is list and (settle := _as_one_dtype(operand)):
            return settle(use_instead)
    return distribute(use, operands, True)


def _as_one_dtype(items: list[Any]) -> Callable[[Callable[[Any], Any]], Any] | None:
    """Spares a list of numbers a branch for each choice in it: only the widest type counts."""
    choices = list(choices_in(items, True))
    options = [[*map(_default_dtype, x.possible().values())] for x in choices]
    certain = [_default_dtype(x) for x in _flat(items) if type(x) is not Choice]
    dtypes = [*certain, *(dtype for each in options for dtype in each)]
    if not choices or any(dtype is None for dtype in dtypes):
        return None
    widest = np.result_type(*dtypes)
    narrower = {dtype for dtype in dtypes if dtype != widest}

    def as_scalars(use: Callable[[Any], Any], dtype: Any) -> Any:
        return use(replaced(items, lambda x: TracedScalar(as_dtype(x, dtype)), True))

    if any(all(dtype == widest for dtype in each) for each in (*options, *zip(certain))):
        return lambda use: as_scalars(use, widest)
    if len(narrower) > 1 or any(len(each) > 2 for each in options):
        return None
    trace = active_trace()
    narrow = (
        trace.equal(choice.tag, tag)
        for choice, each in zip(choices, options, strict=True)
        for tag, dtype in zip(choice.possible(), each, strict=True)
        if dtype != widest and any(other == widest for other in each)
    )
    return lambda use: branch(
        both(*narrow),
        lambda: as_scalars(use, *narrower),
        lambda: as_scalars(use, widest),
    )


def _flat(items: Any) -> Iterator[Any]:
    for item in items:
        yield from _flat(item) if type(item) in (list, tuple) else (item,)


def _makes_arrays(function: Any) -> bool:
    owner = getattr(function, "__self__", None)
    module = getattr(function, "__module__", None) or type(function).__module__
    return type(owner) is np.ufunc or module.startswith(("numpy", "graphkiln"))


def _tensor_joiner(function: Any) -> str | None:
    """Its name, if it is one. A program of plain NumPy never loads their modules."""
    if type(function) is not FunctionType or not str(function.__module__).startswith("graphkiln."):
        return None
    from graphkiln.frontend.tensor import math, shapes

    return function.__name__ if function in (shapes.stack, shapes.concat, math.add_n) else None


def _join_tensors(function: Any, items: list[Any], axis: Any = 0, name: Any = None) -> Any:
    """`gk.stack` or one of its kind, on a growing list. None of them takes an empty one."""
    problem = f"{function.__name__} needs at least one tensor"
    active_trace().check_order(1, length_of(items), ValueError, problem)

    def join(rows: Any) -> Any:
        stack = unwrap(convert_to_tensor(rows))
        if function.__name__ == "add_n":
            return wrap(stack.sum(0, dtype=stack.dtype))
        joiner = np.stack if function.__name__ == "stack" else np.concatenate
        return wrap(_joined(joiner, stack, axis))

    return growing.with_array(items, join, may_be_empty=False)


def _joined(function: Any, stack: Any, axis: Any) -> Any:
    """What `function` makes of the slices of `stack`."""
    if function is np.stack:
        return np.moveaxis(stack, 0, axis).copy()
    along = axis
    if function is np.column_stack:
        along, stack = 1, stack if stack.ndim > 2 else stack.reshape(*(*stack.shape, 1, 1)[:3])
    elif function is not np.concatenate:
        rank, along = _LEAST_RANKS[function], 0 if function is np.vstack else int(stack.ndim > 2)
        padding = (1,) * (rank + 1 - stack.ndim)
        stack = stack.reshape(stack.shape[:1] + padding + stack.shape[1:])
    if stack.ndim == 1:
        raise ValueError("zero-dimensional arrays cannot be concatenated")
    along = np.lib.array_utils.normalize_axis_index(along, stack.ndim - 1)
    count, *sizes = stack.shape
    sizes[along] *= count
    return np.moveaxis(stack, 0, along).copy().reshape(sizes)


def _join_arrays(
    function: Any, routed: Any, items: list[Any], axis: Any = 0, **options: Any
) -> Any:
    """`np.stack` or one of its kind, on a growing list."""

    def join(stack: Any) -> Any:
        return routed(stack) if type(stack) is list else _joined(function, stack, axis)

    if options or axis is None:
        return routed(growing.spelled_out(items), axis=axis, **options)
    return growing.with_array(items, join)


_LEAST_RANKS: dict[Any, int] = {np.vstack: 2, np.hstack: 1}
_JOINERS = (np.stack, np.concatenate, np.column_stack, *_LEAST_RANKS)


def _call_on_container(method: Any, routed: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A container keeps a choice as it is, and most of a list's methods work around a run."""
    forget_unused_originals()
    items, name = method.__self__, method.__name__
    if type(items) is not list:
        refuse_stray_runs(items)
        takes_items = name in ("extend", "extendleft", "update")
        return routed(*(map(growing.spelled_out, args) if takes_items else args), **kwargs)
    if name == "sort" and not args:
        items[:] = call(sorted, items, **kwargs)
        return None
    is_traced = is_growing(items) or (contains_traced(args[:1]) and growing.is_numeric(items))
    if is_traced and name in _LIST_METHODS:
        return _LIST_METHODS[name](items, *args)
    if is_growing(items) and name not in _KEEP_RUNS:
        items[:] = growing.spelled_out(items)
    return intercept(method, *args) if name == "extend" else method(*args, **kwargs)


def guarded_call(function: Any, routed: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call `routed`, which is what a trace has for the library's `function`."""
    owner = function.__self__ if type(function) in (BuiltinMethodType, MethodWrapperType) else None
    if type(function) in _NATIVE and function.__name__.strip("_") in _COMPARING:
        compared = [*map(growing.spelled_out, (owner, *args))]
        refuse_growing_parts(compared, "compared inside another object")
    is_method = type(function) is BuiltinMethodType and type(owner) in (list, dict, deque)
    if is_method or is_growing(owner):
        return _call_on_container(function, routed, *args, **kwargs)
    if not is_undecided() or any(function is each for each in _INDIFFERENT):
        return routed(*args, **kwargs)
    if joiner := _tensor_joiner(function):
        first = "inputs" if joiner == "add_n" else "values"
        args = (kwargs.pop(first), *args) if first in kwargs else args
        if args and is_growing(args[0]):
            return _join_tensors(function, *args, **kwargs)
    if args and is_growing(args[0]):
        if function is bool:
            return as_bool(args[0])
        if any(function is each for each in _JOINERS):
            return _join_arrays(function, routed, *args, **kwargs)
    if function is len or function is type or function is isinstance:
        return distribute(partial(_unless_growing, function, routed), args, False)
    if (
        len(args) == 1
        and type(args[0]) is Choice
        and function is float
        and args[0].common is not None
    ):
        return routed(args[0].common)
    use, operands = positional(routed, args, kwargs), (*args, *kwargs.values())
    if _makes_arrays(function):
        return with_lists_settled(use, operands)
    return distribute(lambda *each: use(*map(growing.spelled_out, each)), operands, False)


def _unless_growing(function: Any, routed: Any, *args: Any) -> Any:
    refuse_stray_runs(args[0])
    is_length = function is len and is_growing(args[0])
    return from_size(length_of(args[0])) if is_length else routed(*args)
