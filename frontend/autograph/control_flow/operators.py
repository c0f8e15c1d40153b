"""The expressions that decide something, on Python values and on traced ones."""

from __future__ import annotations

import operator
from collections import OrderedDict, defaultdict
from collections.abc import Callable
from functools import partial, reduce
from types import SimpleNamespace
from typing import Any

import numpy as np

from graphkiln.frontend import structure
from graphkiln.frontend.autograph.control_flow.exits import NEXT, Exit, Kind, if_stmt, returning
from graphkiln.frontend.autograph.control_flow.loops import for_stmt
from graphkiln.frontend.capture import library
from graphkiln.frontend.control import dispatch, growing
from graphkiln.frontend.control.branch import branch
from graphkiln.frontend.control.context import UNBOUND
from graphkiln.frontend.control.dispatch import as_bool, intercept, narrowed
from graphkiln.frontend.control.nesting import HOLDERS, holds_growing, refuse_growing_parts
from graphkiln.frontend.control.undecided import Choice, is_growing, length_of
from graphkiln.frontend.trace import active_trace, current_trace
from graphkiln.frontend.values import Term, TracedArray, TracedNumber, contains_traced, from_size
from graphkiln.frontend.values.convert import unwrapped
from graphkiln.ir.core import Value

Lazy = Callable[[], Any]

_COMPARISONS = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}


def _as_number(outcome: bool | Value) -> Any:
    return TracedNumber(outcome) if isinstance(outcome, Value) else outcome


def _negated(outcome: bool | Value) -> bool | Value:
    return (~Term(outcome)).value if isinstance(outcome, Value) else not outcome


def not_(value: Any) -> Any:
    return _as_number(_negated(dispatch.truth(value)))


def if_exp(test: Any, chosen: Lazy, otherwise: Lazy) -> Any:
    return branch(dispatch.truth(test), chosen, otherwise, (chosen, otherwise), is_written=True)


def _known_to_be(value: Any, outcome: bool) -> Any:
    """`value`, whose truth is `outcome`. For a bool that says it all."""
    return outcome if value.__class__ is bool else value


def and_(value: Any, *rest: Lazy) -> Any:
    if not rest:
        return value
    arms = lambda: and_(rest[0](), *rest[1:]), partial(_known_to_be, value, False)
    return branch(dispatch.truth(value), *arms, (*rest, (value,)))


def or_(value: Any, *rest: Lazy) -> Any:
    if not rest:
        return value
    arms = partial(_known_to_be, value, True), lambda: or_(rest[0](), *rest[1:])
    return branch(dispatch.truth(value), *arms, (*rest, (value,)))


def compare(symbols: tuple[str, ...], left: Any, *operands: Lazy) -> Any:
    """A chain such as `a < b <= c`."""
    right = operands[0]()
    outcome = compared(symbols[0], left, right)
    if len(symbols) == 1:
        return outcome
    arms = lambda: compare(symbols[1:], right, *operands[1:]), partial(_known_to_be, outcome, False)
    return branch(dispatch.truth(outcome), *arms, operands[1:])


def compared(symbol: str, left: Any, right: Any) -> Any:
    if type(left) is type(right) is list and not (left and right):
        return _COMPARISONS[symbol](from_size(length_of(left)), from_size(length_of(right)))
    left, right = growing.spelled_out(left), growing.spelled_out(right)
    for cls in (tuple, list):
        if _is_plain(left, cls) and _is_plain(right, cls) and _is_unknown([*left, *right]):
            return _by_items(symbol, [*left], [*right])
    if left.__class__ is right.__class__ and _compares_parts(left.__class__):
        refuse_growing_parts((left, right), "compared inside another object")
    return _COMPARISONS[symbol](left, right)


def _is_plain(value: Any, classes: Any) -> bool:
    return isinstance(value, classes) and not structure.has_own_access(value.__class__)


def _compares_parts(cls: type) -> bool:
    if structure.is_dataclass(cls):
        return library.is_dataclass_method(cls.__eq__)
    return cls in HOLDERS or cls in (dict, defaultdict, OrderedDict, SimpleNamespace)


def _is_unknown(items: list[Any]) -> bool:
    return contains_traced(items) or Choice in map(type, items) or holds_growing(items)


def _by_items(symbol: str, left: list[Any], right: list[Any]) -> Any:
    """Compare two sequences by the first items that differ."""
    if symbol in ("==", "!="):
        equal = len(left) == len(right)
        for pair in zip(left, right, strict=False):
            equal = and_(equal, partial(_matches, *pair))
        return equal if symbol == "==" else not_(equal)
    if not left or not right:
        return _COMPARISONS[symbol](len(left), len(right))
    later = partial(_by_items, symbol, left[1:], right[1:])
    return if_exp(_matches(left[0], right[0]), later, partial(compared, symbol, left[0], right[0]))


def _is_option(choice: Choice, value: object) -> bool | Value:
    tags = [tag for tag, option in choice.possible().items() if option is value]
    return active_trace().equal(choice.tag, tags[0]) if tags else False


def is_none(value: Any) -> Any:
    return _as_number(_is_option(value, None)) if type(value) is Choice else value is None


def is_in(item: Any, container: Any) -> Any:
    if Choice in (type(item), type(container)):
        return intercept(is_in, item, container)
    if type(unwrapped(container)) is TracedArray:
        return as_bool(np.any(container == item))
    if is_growing(container):
        return _is_in_growing(item, container)
    has_lists = type(container) in HOLDERS and holds_growing((item, container))
    is_plain = not (has_lists or contains_traced(item) or contains_traced(container))
    if is_plain or isinstance(container, str):
        return item in container
    if type(container) is range and item.__class__ is int:
        low, high = sorted((container.start, container[-1])) if container else (1, 0)
        return (low <= item) & (item <= high) & ((item - container.start) % container.step == 0)
    if not _is_plain(container, (*HOLDERS, set, frozenset, dict, range)):
        return item in container
    return reduce(operator.or_, (_matches(item, each) for each in container), False)


def _is_in_growing(item: Any, items: list[Any]) -> Any:
    def look_at(other: Any) -> Exit | None:
        return if_stmt(_matches(item, other), lambda: returning(None))

    return not_(_as_number((for_stmt(items, look_at) or NEXT).is_one_of(Kind.NEXT)))


def _matches(item: Any, other: Any) -> Any:
    return item is other or as_bool(compared("==", item, other))


def bound(read: Lazy) -> Any:
    """The local variable that `read` reads, which on some paths has no value."""
    try:
        value = read()
    except NameError:
        value = UNBOUND
    unbound = _is_option(value, UNBOUND) if type(value) is Choice else value is UNBOUND
    if unbound is False:
        return narrowed(value)

    def fail() -> None:
        (name,) = read.__code__.co_freevars
        raise UnboundLocalError(
            f"cannot access local variable '{name}' where it is not associated with a value"
        )

    return branch(unbound, fail, lambda: intercept(lambda option: option, value))


def assign(read: Any, value: Any) -> Any:
    """`variable := value`, for the variable that the function `read` reads."""
    read.__closure__[0].cell_contents = value
    return value


def match_subject(value: Any, has_inner_sequences: bool) -> Any:
    """Patterns test types directly, so they have to see the value that Python would."""
    value = growing.spelled_out(narrowed(value))
    if has_inner_sequences:
        refuse_growing_parts(value, "inside the subject of nested sequence patterns")
    return bool(value) if type(value) is Choice else value


def assert_stmt(test: Any, *message: Lazy) -> None:
    def fail() -> None:
        trace = current_trace()
        if trace is not None:
            trace.displaying += 1
        try:
            error = AssertionError(*(text() for text in message))
        finally:
            if trace is not None:
                trace.displaying -= 1
        raise error

    branch(dispatch.truth(test), lambda: None, fail, message)
