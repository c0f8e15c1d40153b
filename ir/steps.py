"""The steps of a compilation, announced to whoever times them or shows progress."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ContextDecorator, ExitStack, contextmanager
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


class step(ContextDecorator):
    """A context or a decorator. Steps may lie inside each other. Watchers see no exception."""

    def __init__(self, name: str) -> None:
        self._name = name

    def _recreate_cm(self) -> step:
        return step(self._name)

    def __enter__(self) -> None:
        self._contexts = ExitStack()
        for watcher in _watchers.get():
            self._contexts.enter_context(watcher(self._name))

    def __exit__(self, *_: object) -> None:
        self._contexts.close()
