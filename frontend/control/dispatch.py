"""Carries out an operation on choices, as a branch for each of their options."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from graphkiln.frontend.control.branch import branch
from graphkiln.frontend.control.context import UNBOUND
from graphkiln.frontend.control.undecided import Choice, is_growing, length_of, refuse_stray_runs
from graphkiln.frontend.errors import TraceError
from graphkiln.frontend.trace import active_trace, current_trace
from graphkiln.frontend.values import (
    NumPyValue,
    Traced,
    TracedNumber,
)
from graphkiln.frontend.values import truth as array_truth
from graphkiln.ir.core import Value

_MOST_CHOICES = 6
_DICT_VIEWS: tuple[type, ...] = (type({}.keys()), type({}.values()), type({}.items()))
_COMPARISONS = (operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne)
_POWERS = (operator.pow, operator.ipow, round)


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


def choices_in(value: Any, in_lists: bool) -> Iterator[Choice]:
    cls = type(value)
    if cls is Choice:
        yield value
    elif cls is slice:
        yield from choices_in((value.start, value.stop, value.step), in_lists)
    elif cls is tuple or (in_lists and cls is list):
        for item in value:
            yield from choices_in(item, in_lists)


def replaced(value: Any, replace: Callable[[Choice], Any], in_lists: bool) -> Any:
    cls = type(value)
    if cls is Choice:
        return replace(value)
    if next(choices_in(value, in_lists), None) is None:
        return value
    parts = (value.start, value.stop, value.step) if cls is slice else value
    parts = [replaced(part, replace, in_lists) for part in parts]
    return slice(*parts) if cls is slice else cls(parts)


def distribute(use: Callable[..., Any], operands: tuple[Any, ...], in_lists: bool) -> Any:
    """`use(*operands)` for each combination of the choices among them."""
    found = {id(choice): choice for choice in choices_in(operands, in_lists)}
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


def positional(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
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
    return distribute(positional(function, args, kwargs), (*args, *kwargs.values()), False)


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


class ChoiceAttributes:
    """The attributes of a choice's options, with none of its own in the way."""

    __slots__ = ("_choice",)

    def __init__(self, choice: Choice) -> None:
        object.__setattr__(self, "_choice", choice)

    def __getattribute__(self, name: str) -> Any:
        return attribute(object.__getattribute__(self, "_choice"), name)

    def __setattr__(self, name: str, value: Any) -> None:
        choice = object.__getattribute__(self, "_choice")
        split(choice, lambda option: setattr(_capture().owner(option), name, value), [value])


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
        return active_trace().at_most(1, length_of(value))
    refuse_stray_runs(value)
    return array_truth(value)


def as_bool(value: Any) -> Any:
    outcome = truth(value)
    return TracedNumber(outcome) if isinstance(outcome, Value) else outcome
