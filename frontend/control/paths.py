"""Traces code into a region of its own, and leaves all state as it was."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from graphkiln.frontend.control.context import Journal, StorageState
from graphkiln.frontend.control.failures import can_wait
from graphkiln.frontend.control.places import Place
from graphkiln.frontend.control.snapshot import Snapshot
from graphkiln.frontend.trace import Region, active_trace
from graphkiln.frontend.values import Storage
from graphkiln.ir.core import Block


class Path:
    """What `action` did: its `result` or its `error`, and the state that it left."""

    region: Region

    def __init__(
        self, snapshot: Snapshot, action: Callable[[], Any], block: Block | None = None
    ) -> None:
        self.result: Any = None
        self.error: BaseException | None = None
        self.changes: dict[Place, Any] = {}
        journal = Journal()
        try:
            with journal, active_trace().inside(block or Block()) as self.region:
                try:
                    self.result = action()
                except BaseException as error:
                    if not can_wait(error):
                        raise
                    self.error = error
            self.changes = snapshot.changes()
        finally:
            self.storages: dict[Storage, StorageState] = journal.undo()
            snapshot.restore()
        changed = (x for x, (value, _) in self.storages.items() if value is not x.value)
        self.written = [storage for storage in changed if storage in journal.written]
        self._context = journal.context

    def _set_storages(self) -> None:
        for storage, state in self.storages.items():
            self._context.replace(storage, *state)

    @contextmanager
    def resumed(self) -> Iterator[None]:
        """Go on building at the end of this path."""
        journal = Journal()
        try:
            with journal, active_trace().inside(self.region):
                self._set_storages()
                yield
        finally:
            journal.undo()

    def keep(self) -> Any:
        """Make it as if the action had run in the current region."""
        active_trace().region.block.ops += self.region.block.ops
        self.region.merge()
        self._set_storages()
        for place, value in self.changes.items():
            place.set(value)
        if self.error is not None:
            raise self.error
        return self.result
