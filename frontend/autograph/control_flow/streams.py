"""What a compiled loop can run over without knowing the length, such as a dataset.

Such an object has a method `__graphkiln_cursor__`, which begins a pass and gives a `Cursor`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from graphkiln.frontend.control.branch import branch
from graphkiln.frontend.control.dispatch import truth
from graphkiln.frontend.errors import TraceError
from graphkiln.frontend.trace import active_trace
from graphkiln.frontend.values import TracedNumber, as_size
from graphkiln.ir.core import Value
from graphkiln.ir.sizes import Size


class Cursor:
    """A place in a pass, at first before the first item. The loop carries its `state`."""

    state: list[Any]

    def advance(self) -> Any:
        """Move on, and tell whether there is an item."""
        raise NotImplementedError

    def item(self) -> Any:
        raise NotImplementedError

    def close(self) -> None:
        """The loop has ended."""

    def advance_if(self, condition: bool | Value) -> bool | Value:
        return truth(branch(condition, self.advance, lambda: False, [self.state]))


def is_stream(iterable: Any) -> bool:
    return hasattr(type(iterable), "__graphkiln_cursor__")


def one_by_one() -> TraceError:
    return TraceError(
        "Python needs the elements of a dataset one by one, but they are not there until run time",
        "Use a `for` statement in a function that has source, with autograph=True, or next().",
    )


class PositionCursor(Cursor):
    """Goes through `at(0)`, `at(1)` and so on, up to `length` or for None without end."""

    def __init__(self, length: Size | None, at: Callable[[Size], Any]) -> None:
        self.state = [-1]
        self._length, self._at = length, at

    def advance(self) -> Any:
        self.state[0] += 1
        if self._length is None:
            return True
        within = active_trace().at_most(as_size(self.state[0]) + 1, self._length)
        return within if isinstance(within, bool) else TracedNumber(within)

    def item(self) -> Any:
        return self._at(as_size(self.state[0]))


class _ZipCursor(Cursor):
    def __init__(self, parts: Sequence[Cursor]) -> None:
        self.state = [part.state for part in parts]
        self._parts = parts

    def advance(self) -> Any:
        found: bool | Value = True
        for part in self._parts:
            found = part.advance_if(found)
        return found if isinstance(found, bool) else TracedNumber(found)

    def item(self) -> Any:
        return tuple([part.item() for part in self._parts])

    def close(self) -> None:
        for part in self._parts:
            part.close()


class Zipped:
    """What `zip` and `enumerate` give for a stream. It serves one loop."""

    def __init__(self, parts: Sequence[Callable[[], Cursor]]) -> None:
        self._parts: Sequence[Callable[[], Cursor]] | None = parts

    def __graphkiln_cursor__(self) -> Cursor:
        parts, self._parts = self._parts, None
        if parts is None:
            raise TraceError(
                "an iterator is used again after a compiled loop has run over it",
                "Call zip or enumerate in the `for` statement itself.",
            )
        return _ZipCursor([begin() for begin in parts])

    def __iter__(self) -> NoReturn:
        raise one_by_one()

    __next__ = __iter__
