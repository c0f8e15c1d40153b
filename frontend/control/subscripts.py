"""Subscripts of choices and growing lists, and of lists of numbers with a traced index."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from graphkiln.frontend.control import growing
from graphkiln.frontend.control.branch import branch
from graphkiln.frontend.control.calls import with_lists_settled
from graphkiln.frontend.control.context import current_context
from graphkiln.frontend.control.dispatch import (
    distribute,
    is_undecided,
    replaced,
    split,
    truth,
)
from graphkiln.frontend.control.forms import MOST_OPTIONS
from graphkiln.frontend.control.snapshot import forget_unused_originals
from graphkiln.frontend.control.undecided import Choice, is_growing, refuse_stray_runs
from graphkiln.frontend.structure import has_own_access
from graphkiln.frontend.values import Traced, TracedArray
from graphkiln.frontend.values.base import ops
from graphkiln.frontend.values.convert import unwrapped
from graphkiln.ir.floats import kind_of
from graphkiln.ir.types import DType

_LONGEST_TABLE = 32


class Subscripts:
    """Stands for `container` in one subscript. `route` gives what a trace has for a container."""

    __slots__ = ("_container", "_route")

    def __init__(self, container: Any, route: Callable[[Any], Any]) -> None:
        if is_undecided():
            refuse_stray_runs(container)
        self._container = container
        self._route = route

    def __getitem__(self, key: Any) -> Any:
        if not is_undecided():
            return _get(self._route, self._container, key)
        return distribute(partial(_get, self._route), (self._container, _plain_key(key)), False)

    def __setitem__(self, key: Any, value: Any) -> None:
        if type(self._container) is not TracedArray:
            forget_unused_originals()
        if not is_undecided():
            _set(value, self._container, key)
        else:
            distribute(partial(_set, value), (self._container, _plain_key(key)), False)

    def __delitem__(self, key: Any) -> None:
        if is_growing(self._container):
            growing.pop(self._container, key)
        else:
            del self._container[key]


def _get(route: Callable[[Any], Any], container: Any, key: Any) -> Any:
    if type(container) is TracedArray:
        if type(key) is tuple and any(map(is_growing, key)):
            return with_lists_settled(lambda *parts: container[parts], key)
        is_list = type(key) is list and is_undecided()
        return with_lists_settled(operator.getitem, (container, key)) if is_list else container[key]
    if is_growing(container):
        return growing.get_item(container, key)
    is_sequence = _is_unknown(key) and isinstance(container, list | tuple)
    if is_sequence and not has_own_access(container.__class__):
        if growing.is_numeric(container):
            return growing.get_item(list(container), key)
        # Where a loop can be unrolled instead, that serves a list of layers far better.
        if len(container) <= MOST_OPTIONS and not current_context().attempts:
            return growing.choose_item(list(container), key)
    if _is_unknown(key) and container.__class__ is dict and _is_table(container):
        return _look_up([*container.items()], key)
    return route(container)[key]


def _is_table(table: dict[Any, Any]) -> bool:
    is_short = len(table) <= _LONGEST_TABLE
    return is_short and growing.is_numeric([*table, *table.values()])


def _look_up(entries: list[tuple[Any, Any]], key: Any) -> Any:
    if not entries:
        raise KeyError(key)
    (candidate, value), *others = entries
    return branch(truth(key == candidate), lambda: value, partial(_look_up, others, key))


def _set(value: Any, container: Any, key: Any) -> None:
    if type(container) is TracedArray and is_undecided():
        with_lists_settled(operator.setitem, (container, key, _as_stored(value, container)))
    elif is_growing(container) or (
        type(container) is list and _is_unknown(key) and growing.is_numeric([*container, value])
    ):
        growing.set_item(container, key, value)
    else:
        container[key] = value


def _is_unknown(index: Any) -> bool:
    index = unwrapped(index)
    return isinstance(index, Traced) and index.known() is None


def _plain_key(key: Any) -> Any:
    """Any integer indexes as any other does."""

    def integer(choice: Choice) -> Any:
        is_integer = choice.common is not None and choice.common.dtype.kind in "iu"
        return choice.common if is_integer else choice

    return replaced(key, integer, False)


def _as_stored(value: Any, array: TracedArray) -> Any:
    """The common scalar of a choice, if `array` takes that as it would take each option."""
    if type(value) is not Choice or value.common is None:
        return value
    if kind_of(array.dtype) in "fcb" or array.dtype == value.common.dtype:
        return value.common
    # Converting each option first leaves one store, outside any branch.
    return split(value, partial(_as_element, array.dtype))


def _as_element(dtype: DType, number: Any) -> Any:
    holder = ops().call(np.empty, ((), dtype), {})
    holder[()] = number
    return holder[()]
