"""Holds Python's cycle collector back while many objects are made and few can be freed.

It would walk the same ops, or the same new modules, again and again: for a large graph, that is a
quarter of the compile time. What has become garbage is still young afterwards, and goes at once.
"""

from __future__ import annotations

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager

_is_paused = False


@contextmanager
def collector_paused() -> Iterator[None]:
    """A context or a decorator, for our own code only. Of several threads, the first decides."""
    global _is_paused
    if not gc.isenabled():
        yield
        return
    try:
        _is_paused = True
        gc.disable()
        yield
    finally:
        _resume()


@contextmanager
def importing() -> Iterator[None]:
    """For our modules, once: all objects so far join the oldest generation unexamined."""
    with collector_paused():
        yield
        # Thawing would also undo a freeze of the user's.
        if not gc.get_freeze_count():
            gc.freeze()
            gc.unfreeze()


def _resume() -> None:
    global _is_paused
    _is_paused = False
    gc.enable()


def _resume_in_child() -> None:
    """The thread that has paused it may not exist there."""
    if _is_paused:
        _resume()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_resume_in_child)
