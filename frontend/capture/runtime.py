"""What converted code calls as `gk__`. Outside a trace, each does nothing."""

from __future__ import annotations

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
