"""What converted code calls as `gk__`. Outside a trace, each does nothing."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from graphkiln.frontend.capture.active import current_capture
from graphkiln.frontend.control import hooks


def callee(function: Any) -> Any:
    capture = current_capture()
    return function if capture is None else capture.calls.callee(function)


def owner(value: Any) -> Any:
    capture = current_capture()
    return value if capture is None else capture.attributes.owner(value)


def container(value: Any) -> Any:
    capture = current_capture()
    return value if capture is None else hooks.guard_container(value, capture.calls.subscriptable)


def same(left: Any, right: Any) -> Any:
    capture = current_capture()
    return left is right if capture is None else hooks.intercept(capture.same, left, right)


def different(left: Any, right: Any) -> Any:
    return same(left, right) ^ True


_TESTS: dict[str, Callable[[Any, Any], Any]] = {
    "Is": same,
    "IsNot": different,
    "In": lambda item, container: item in container,
    "NotIn": lambda item, container: item not in container,
    "Eq": operator.eq,
    "NotEq": operator.ne,
    "Lt": operator.lt,
    "LtE": operator.le,
    "Gt": operator.gt,
    "GtE": operator.ge,
}


class Link:
    """An operand of a chain such as `a is b is c`, and the test before it, which `==` makes."""

    def __init__(self, test: str, operand: Any) -> None:
        self.test, self.operand = test, operand

    def __eq__(self, following: Any) -> Any:
        return _TESTS[following.test](self.operand, following.operand)
