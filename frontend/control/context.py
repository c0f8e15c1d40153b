"""What control flow keeps for the length of one trace."""

from __future__ import annotations

from collections.abc import Hashable
from enum import Enum
from typing import TYPE_CHECKING, Any, Self, TypeAlias

from graphkiln.frontend.errors import TraceError, user_location
from graphkiln.frontend.trace import Trace, active_trace
from graphkiln.frontend.values import Storage, TracedArray
from graphkiln.ir.core import Value

if TYPE_CHECKING:
    from graphkiln.frontend.control.aliases import Link
    from graphkiln.frontend.control.snapshot import Copies

StorageState: TypeAlias = "tuple[Value, tuple[Link, ...]]"


class Absent(Enum):
    UNBOUND = "a variable that has no value"
    DEAD = "a value that nothing will read"


UNBOUND, DEAD = Absent.UNBOUND, Absent.DEAD


class Context:
    def __init__(self, trace: Trace) -> None:
        self.journals: list[Journal] = []
        # For each storage, the others that may be the same memory, and those with newer contents.
        # Of two that are linked, the older comes first.
        self.links: dict[Storage, list[Link]] = {}
        self.behind: dict[Storage, tuple[Link, ...]] = {}
        # The older storages that each may overlap, and gets links to only if either is written.
        self.distant: dict[Storage, dict[Storage, None]] = {}
        # The arrays that are returned or stored outside the function.
        self.leaving: dict[Storage, list[TracedArray]] = {}
        # By their ids, those in the result that is being finished, each with what it has become.
        self.settled_arrays: dict[int, tuple[TracedArray, Any]] = {}
        # Whether any `Choice` or `Run` has been made, so that calls have to look out for them.
        self.undecided = False
        self.copies: list[Copies] = []
        # The containers whose copies the last loop has changed in their place.
        self.superseded: list[Copies] = []
        # How the inner loops of the current loop settled, which spares them attempts next time.
        self.settled: dict[Hashable, Any] = {}
        self.loop_depth = 0
        # The loops that have proved too long to run in Python, and those that had to run there.
        self.long_loops: set[Hashable] = set()
        self.refusals: dict[Hashable, TraceError] = {}
        # How many copies the unrolled loops around this point are making of it.
        self.unrolled = 1
        # How many passes have run in Python and computed nothing traced.
        self.passes = 0
        # How many of the loops around this point can be unrolled cheaply if it is refused.
        self.attempts = 0
        trace.watchers.append(self._before_write)

    def _before_write(self, storage: Storage) -> None:
        self.replace(storage, storage.value, (), written=True)
        for link in self.links.get(storage, ()):
            if link.other.region.open:
                link.reverse.written_at = user_location()
                link.tell_other(self)

    def state(self, storage: Storage) -> StorageState:
        return storage.value, self.behind.get(storage, ())

    def replace(
        self, storage: Storage, value: Value, behind: tuple[Link, ...], *, written: bool = False
    ) -> None:
        """Change the state of `storage` in a way that journals can undo."""
        for journal in self.journals:
            journal.before.setdefault(storage, self.state(storage))
            if written:
                journal.written[storage] = None
        storage.value, self.behind[storage] = value, behind


def current_context() -> Context:
    trace = active_trace()
    if trace.control is None:
        trace.control = Context(trace)
    context: Context = trace.control
    return context


class Journal:
    """While entered, records the first state of each storage that changes."""

    def __init__(self) -> None:
        self.context = current_context()
        self.before: dict[Storage, StorageState] = {}
        self.written: dict[Storage, None] = {}

    def __enter__(self) -> Self:
        self.context.journals.append(self)
        return self

    def __exit__(self, *_: object) -> None:
        self.context.journals.pop()

    def undo(self) -> dict[Storage, StorageState]:
        """Put back the storages that are still in scope, and give the states that they had."""
        undone = {}
        for storage, state in self.before.items():
            if storage.region.open:
                undone[storage] = self.context.state(storage)
                storage.value, self.context.behind[storage] = state
        return undone
