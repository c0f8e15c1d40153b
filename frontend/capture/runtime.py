"""What converted code calls as `gk__`. Outside a trace, each does nothing."""

from __future__ import annotations

from typing import Any

from graphkiln.frontend.autograph.pending import hooks
from graphkiln.frontend.capture.active import current_capture


def callee(function: Any) -> Any:
    capture = current_capture()
    return function if capture is None else capture.calls.callee(function)


def owner(value: Any) -> Any:
    capture = current_capture()
    return value if capture is None else capture.attributes.owner(value)


def container(value: Any) -> Any:
    capture = current_capture()
    if capture is None:
        return value
    if hooks.undecided():
        return hooks.guard_container(value, capture.calls.subscriptable)
    return capture.calls.subscriptable(value)


def same(left: Any, right: Any) -> Any:
    capture = current_capture()
    if capture is None:
        return left is right
    return _decided(capture.same, left, right)


def different(left: Any, right: Any) -> Any:
    capture = current_capture()
    if capture is None:
        return left is not right
    return _decided(lambda first, second: not capture.same(first, second), left, right)


def _decided(test: Any, left: Any, right: Any) -> Any:
    return hooks.intercept(test, left, right) if hooks.undecided() else test(left, right)
