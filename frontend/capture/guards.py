"""What must hold of the outside world for a trace to be right."""

from __future__ import annotations

import operator
import reprlib
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from graphkiln.codegen.call.plan import PlanBuilder
from graphkiln.frontend.capture.sources import Loader, Parameters, Source
from graphkiln.ir.floats import is_inexact_number


def same_constant(left: Any, right: Any) -> bool:
    """Equality under which `1`, `1.0` and `True` differ, as do `0.0` and `-0.0`."""
    if left is right:
        return True
    if type(left) is not type(right):
        return False
    if is_inexact_number(left):
        return np.asarray(left).tobytes() == np.asarray(right).tobytes()
    if isinstance(left, (tuple, list)):
        return len(left) == len(right) and (
            all(map(operator.is_, left, right)) or all(map(same_constant, left, right))
        )
    if type(left) is frozenset:
        return same_constant(tuple(left), tuple(right))
    return bool(left == right) and (not is_loosely_equal(left) or repr(left) == repr(right))


def is_loosely_equal(value: object) -> bool:
    """Whether `==` overlooks differences: of ranges, `{1}` from `{1.0}`, or of time zones."""
    name = type(value).__name__
    return name in ("range", "frozenset", "Decimal", "datetime", "time", "timezone")


def _shown(value: object) -> str:
    if isinstance(value, type):
        return value.__name__
    plain = value is None or isinstance(value, (int, float, complex, str, np.generic, np.dtype))
    return reprlib.repr(value) if plain else f"a {type(value).__name__}"


class Check(NamedTuple):
    """`holds` and `plan` take the objects or registers and then the expected value."""

    holds: Callable[..., bool]
    plan: Callable[..., None]
    change: Callable[..., str]


def _new_value(actual: object, expected: object) -> str:
    old, new = _shown(expected), _shown(actual)
    return "is another object" if old == new else f"was {old} and is {new}"


IS = Check(operator.is_, PlanBuilder.check_is, _new_value)
EQUALS = Check(same_constant, PlanBuilder.check_equals, _new_value)
ALIKE = Check(
    same_constant,
    lambda plan, actual, expected: plan.check_that(partial(same_constant, expected), actual),
    _new_value,
)
TYPE = Check(
    lambda actual, cls: type(actual) is cls,
    PlanBuilder.check_type,
    lambda actual, cls: f"was a {cls.__name__} and is {_shown(actual)}",
)
LENGTH = Check(
    lambda actual, length: len(actual) == length,
    PlanBuilder.check_length,
    lambda actual, length: f"had {length} items and has {len(actual)}",
)
KEYS = Check(
    lambda actual, keys: same_constant(tuple(actual), keys),
    PlanBuilder.check_keys,
    lambda actual, keys: f"had the keys {reprlib.repr(keys)} and has {reprlib.repr(tuple(actual))}",
)
ABSENT = Check(
    lambda actual, key: key not in actual,
    PlanBuilder.check_absent,
    lambda actual, key: f"has gained {key!r}",
)
SAME = Check(
    lambda first, second, _: first is second,
    lambda plan, first, second, _: plan.check_same(first, second),
    lambda *_: "are no longer one object",
)
# The expected value is a predicate. It runs as Python on each call, so these are the costly ones.
THAT = Check(
    lambda *operands: operands[-1](*operands[:-1]),
    lambda plan, *operands: plan.check_that(operands[-1], *operands[:-1]),
    lambda *_: "changed",
)


class Guard(NamedTuple):
    check: Check
    sources: tuple[Source, ...]
    expected: Any

    def violation(self, parameters: Parameters) -> str | None:
        """In words, how the guard fails. None if it holds."""
        try:
            objects = [source.fetch(parameters) for source in self.sources]
            if self.check.holds(*objects, self.expected):
                return None
            change = self.check.change(*objects, self.expected)
        except Exception:
            change = "is gone"
        return f"{' and '.join(map(str, self.sources[:3]))} {change}"

    def add_to(self, load: Loader) -> None:
        self.check.plan(load.plan, *map(load, self.sources), self.expected)


def all_distinct(*objects: object) -> bool:
    return len(set(map(id, objects))) == len(objects)
