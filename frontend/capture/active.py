"""The capture of the trace that this thread is running."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from graphkiln.frontend.trace import suspended

if TYPE_CHECKING:
    from graphkiln.frontend.capture.context import Capture


class _Thread(threading.local):
    capture: Capture | None = None


_thread = _Thread()


def current_capture() -> Capture | None:
    return _thread.capture


@contextmanager
def capturing(capture: Capture | None) -> Iterator[None]:
    outer, _thread.capture = _thread.capture, capture
    try:
        yield
    finally:
        _thread.capture = outer


@contextmanager
def untraced() -> Iterator[None]:
    """Run code on real objects, as it would run outside any decorated function."""
    with capturing(None), suspended():
        yield
