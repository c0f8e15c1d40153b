"""Carries out calls, operators and subscripts whose operands are choices or growing lists."""

from __future__ import annotations

import copy
import operator
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial, reduce
from types import BuiltinMethodType
from typing import Any

import numpy as np

from graphkiln.frontend.control import growing
from graphkiln.frontend.control.branch import branch
from graphkiln.frontend.control.context import UNBOUND
from graphkiln.frontend.control.forms import as_dtype
from graphkiln.frontend.control.loop import both
from graphkiln.frontend.control.undecided import Choice, is_growing
from graphkiln.frontend.errors import TraceError
from graphkiln.frontend.trace import active_trace, current_trace
from graphkiln.frontend.values import (
    NumPyValue,
    Traced,
    TracedArray,
    TracedNumber,
    TracedScalar,
    from_size,
)
from graphkiln.frontend.values import truth as array_truth
from graphkiln.ir.core import Value

_MOST_CHOICES = 6
_DICT_VIEWS = (type({}.keys()), type({}.values()), type({}.items()))
_COMPARISONS = (operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne)
_POWERS = (operator.pow, operator.ipow, round)
# These neither look at their arguments' types nor inside a list.
_INDIFFERENT = (print, id, copy.copy)
_KEEP_RUNS = ("append", "extend", "copy", "clear")


def is_undecided() -> bool:
    trace = current_trace()
    return trace is not None and trace.control is not None and trace.control.undecided


def _capture() -> Any:
    """The layer that routes calls and attributes, which is built on this one."""
    from graphkiln.frontend.capture import runtime

    return runtime


def call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call `function` as converted code would."""
    return _capture().callee(function)(*args, **kwargs)


def split(choice: Choice, use: Callable[[Any], Any], roots: Any = ()) -> Any:
    """`use(option)`, in a branch for each option."""

    def use_bound(option: Any) -> Any:
        if option is UNBOUND:
            raise UnboundLocalError("cannot access a local variable that has no value")
        result = use(option)
        return list(result) if type(result) in _DICT_VIEWS else result

    def among(options: list[tuple[int, Any]]) -> Any:
        (tag, option), *others = options
        if not others:
            return use_bound(option)
        given = {}
        if choice.common is not None and type(option) in (bool, int, float):
            given[choice.common.value] = np.asarray(option, choice.common.dtype)
        chosen = active_trace().equal(choice.tag, tag)
        arms = partial(use_bound, option), partial(among, others)
        return branch(chosen, *arms, roots=[choice, roots], given=given)

    return among(sorted(choice.possible().items(), key=lambda each: isinstance(each[1], Traced)))


def narrowed(value: Any) -> Any:
    """`value`, or if it is a choice with one option left on this path, that option."""
    if type(value) is Choice and len(value.possible()) == 1:
        return split(value, lambda option: option)
    return value


def _choices(value: Any, in_lists: bool) -> Iterator[Choice]:
    cls = type(value)
    if cls is Choice:
        yield value
    elif cls is slice:
        yield from _choices((value.start, value.stop, value.step), in_lists)
    elif cls is tuple or (in_lists and cls is list):
        for item in value:
            yield from _choices(item, in_lists)


def replaced(value: Any, replace: Callable[[Choice], Any], in_lists: bool) -> Any:
    cls = type(value)
    if cls is Choice:
        return replace(value)
    if next(_choices(value, in_lists), None) is None:
        return value
    parts = (value.start, value.stop, value.step) if cls is slice else value
    parts = [replaced(part, replace, in_lists) for part in parts]
    return slice(*parts) if cls is slice else cls(parts)


def distribute(use: Callable[..., Any], operands: tuple[Any, ...], in_lists: bool) -> Any:
    """`use(*operands)` for each combination of the choices among them."""
    found = {id(choice): choice for choice in _choices(operands, in_lists)}
    if not found:
        return use(*operands)
    first, *_ = found.values()
    if len(found) > _MOST_CHOICES:
        raise TraceError(
            f"{len(found)} values whose types depend on the path taken meet in one operation",
            "Give each one type on all paths, for example 0.0 rather than 0.",
        )

    def with_option(option: Any) -> Any:
        decided = replaced(operands, lambda x: option if x is first else x, in_lists)
        return distribute(use, decided, in_lists)

    return split(first, with_option, (use, operands))


def _positional(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """`function` as one that takes the values of `kwargs` after `args`."""
    if not kwargs:
        return function

    def with_names(*values: Any) -> Any:
        return function(*values[: len(args)], **dict(zip(kwargs, values[len(args) :], strict=True)))

    return with_names


def intercept(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call `function` with each choice among the arguments replaced by its options in turn."""
    if not is_undecided():
        return function(*args, **kwargs)
    return distribute(_positional(function, args, kwargs), (*args, *kwargs.values()), False)


def operate(function: Callable[..., Any], *operands: Any) -> Any:
    """Apply an operator. Beside a NumPy value, the type of a number seldom matters."""
    if len(operands) == 2 and function not in _POWERS:
        left, right = operands
        compares = function in _COMPARISONS
        operands = _beside(left, right, compares), _beside(right, left, compares)
    return distribute(function, operands, False)


def _beside(value: Any, other: Any, compares: bool) -> Any:
    if type(value) is not Choice or value.common is None or not isinstance(other, NumPyValue):
        return value
    if compares and value.common.dtype.kind in "iu" and other.dtype.kind in "iu":
        return value.common
    expected = np.result_type(value.common.dtype, other.dtype)
    each = (np.result_type(option.__class__(), other.dtype) for option in value.options)
    return value.common if all(dtype == expected for dtype in each) else value


def attribute(choice: Choice, name: str) -> Any:
    def read(option: Any) -> Any:
        return getattr(_capture().owner(option), name)

    def invoke(option: Any, /, *args: Any, **kwargs: Any) -> Any:
        return call(read(option), *args, **kwargs)

    # A bound method cannot leave its branch, so the call has to go in as well.
    if any(callable(getattr(option.__class__, name, None)) for option in choice.options):
        return _Method(partial(intercept, invoke, choice))
    return split(choice, read)


class _Method:
    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._function(*args, **kwargs)


def truth(value: Any) -> bool | Value:
    """`bool(value)`, as a scalar of the graph if it is not known."""
    if type(value) is bool:
        return value
    if type(value) is Choice:
        value = split(value, as_bool) if value.common is None else value.common
    elif is_growing(value):
        return active_trace().at_most(1, growing.length_of(value))
    return array_truth(value)


def as_bool(value: Any) -> Any:
    outcome = truth(value)
    return TracedNumber(outcome) if isinstance(outcome, Value) else outcome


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
        if type(operand) is list and (settle := _as_one_dtype(operand)):
            return settle(use_instead)
    return distribute(use, operands, True)


def _as_one_dtype(items: list[Any]) -> Callable[[Callable[[Any], Any]], Any] | None:
    """Spares a list of numbers a branch for each choice in it: only the widest type counts."""
    choices = list(_choices(items, True))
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
        reduce(both, narrow, True),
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


def _join_arrays(
    function: Any, routed: Any, items: list[Any], axis: Any = 0, **options: Any
) -> Any:
    """`np.stack` or one of its kind, on a growing list."""

    def join(stack: Any) -> Any:
        if type(stack) is list:
            return routed(stack)
        if function is np.stack:
            return np.moveaxis(stack, 0, axis).copy()
        along = axis
        if function is not np.concatenate:
            rank, along = (
                _LEAST_RANKS[function],
                0 if function is np.vstack else int(stack.ndim > 2),
            )
            padding = (1,) * (rank + 1 - stack.ndim)
            stack = stack.reshape(stack.shape[:1] + padding + stack.shape[1:])
        if stack.ndim == 1:
            raise ValueError("zero-dimensional arrays cannot be concatenated")
        along = np.lib.array_utils.normalize_axis_index(along, stack.ndim - 1)
        count, *sizes = stack.shape
        sizes[along] *= count
        return np.moveaxis(stack, 0, along).copy().reshape(sizes)

    if options or axis is None:
        return routed(growing.spelled_out(items), axis=axis, **options)
    return growing.with_array(items, join)


_LEAST_RANKS: dict[Any, int] = {np.vstack: 2, np.hstack: 1}
_JOINERS = (np.stack, np.concatenate, *_LEAST_RANKS)


def _call_on_container(method: Any, /, *args: Any, **kwargs: Any) -> Any:
    items, name = method.__self__, method.__name__
    if is_growing(items) and name not in _KEEP_RUNS:
        if name == "pop":
            return growing.pop(items, *args)
        items[:] = growing.spelled_out(items)
    if name == "extend":
        return intercept(method, *(args if type(items) is list else map(growing.spelled_out, args)))
    return method(*args, **kwargs)


def guarded_call(function: Any, routed: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call `routed`, which is what a trace has for the library's `function`."""
    if not is_undecided() or any(function is each for each in _INDIFFERENT):
        return routed(*args, **kwargs)
    if type(function) is BuiltinMethodType and type(function.__self__) in (list, dict, deque):
        return _call_on_container(function, *args, **kwargs)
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
    use, operands = _positional(routed, args, kwargs), (*args, *kwargs.values())
    if _makes_arrays(function):
        return with_lists_settled(use, operands)
    return distribute(lambda *each: use(*map(growing.spelled_out, each)), operands, False)


def _unless_growing(function: Any, routed: Any, *args: Any) -> Any:
    is_length = function is len and is_growing(args[0])
    return from_size(growing.length_of(args[0])) if is_length else routed(*args)
