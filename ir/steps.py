"""The steps of a compilation, announced to whoever times them or shows progress."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import ContextVar
from typing import TypeAlias

# Takes the name of a step, and gives a context in which the step runs.
Watcher: TypeAlias = Callable[[str], AbstractContextManager[object]]

_watchers: ContextVar[tuple[Watcher, ...]] = ContextVar("watchers", default=())


@contextmanager
def watching(watcher: Watcher) -> Iterator[None]:
    """Tell `watcher` of the steps that this thread takes."""
    token = _watchers.set((*_watchers.get(), watcher))
    try:
        yield
    finally:
        _watchers.reset(token)


@contextmanager
def step(name: str) -> Iterator[None]:
    """A context or a decorator. Steps may lie inside each other."""
    with ExitStack() as contexts:
        for watcher in _watchers.get():
            contexts.enter_context(watcher(name))
        yield
