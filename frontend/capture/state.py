"""Outer state under control flow: what an arm or a loop's body changed, and putting it back."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from types import CellType
from typing import Any, NamedTuple, TypeAlias

from graphkiln.frontend.capture.active import current_capture
from graphkiln.frontend.capture.containers import Collection
from graphkiln.frontend.capture.stand_ins import is_stand_in, real_of, subject_of
from graphkiln.frontend.capture.tables import MISSING, CellTable, Table

__all__ = [
    "MISSING",
    "Place",
    "adopted",
    "changes",
    "end_region",
    "held",
    "held_by_classes",
    "own_object",
    "snapshot",
]

_WHOLE = object()


class _Positions(NamedTuple):
    """The items of an outer list, set or deque."""

    collection: Collection

    def name(self, key: Any) -> str:
        source = self.collection.source
        return source.name if key is _WHOLE else f"{source}[{key}]"

    def get(self, key: Any) -> Any:
        items = self.collection.opened()
        return items.copy() if key is _WHOLE else items[key]

    def set(self, key: Any, value: Any) -> None:
        if key is _WHOLE:
            self.collection.refill(value)
        else:
            self.collection.opened()[key] = value


class _Appended(NamedTuple):
    """What has been appended to an outer list whose own items have not been read."""

    collection: Collection

    def name(self, key: Any) -> str:
        return self.collection.source.name

    def get(self, key: Any) -> Any:
        return self.collection.appended[:]

    def set(self, key: Any, value: Any) -> None:
        if self.collection.items is None:
            self.collection.appended = list(value)
        else:
            self.collection.refill([*self.collection.found, *value])


class Place(NamedTuple):
    holder: Table | _Positions | _Appended
    key: Any

    @property
    def whole(self) -> bool:
        """Whether the value is a copy of a whole list or set."""
        return self.key is _WHOLE

    @property
    def cell(self) -> CellType | None:
        return self.holder.cell if isinstance(self.holder, CellTable) else None

    def get(self) -> Any:
        return self.holder.get(self.key)

    def set(self, value: Any) -> None:
        self.holder.set(self.key, value)

    def __str__(self) -> str:
        return self.holder.name(self.key)


Snapshot: TypeAlias = dict[Any, Any]


def snapshot() -> Snapshot:
    capture = current_capture()
    if capture is None:
        return {}
    # Traced code holds an argument's dict as a real one, like a dict of its own.
    state: Snapshot = {x: x.changed() for x in capture.tables.values() if not x.private}
    for collection in capture.collections:
        if not collection.private and collection.base is not tuple:
            state[collection] = collection.current()
    return state


def changes(before: Snapshot) -> list[tuple[Place, Any, Any]]:
    """Each place that is not as it was at the snapshot, with its old and new values."""
    found: list[tuple[Place, Any, Any]] = []
    for holder, now in snapshot().items():
        if isinstance(holder, Collection):
            found += _changed_items(holder, before.get(holder, (None, [])))
        else:
            then = before.get(holder, {})
            for key in then | now:
                old = then[key] if key in then else holder.original(key)
                if (new := holder.get(key)) is not old:
                    if old is MISSING:
                        old = holder.inherited(key)
                    found.append((Place(holder, key), old, new))
    return found


def _are_same(old: list[Any], new: list[Any]) -> bool:
    return len(old) == len(new) and all(map(operator.is_, old, new))


def _changed_items(collection: Collection, then: Any) -> Iterator[tuple[Place, Any, Any]]:
    if collection.items is None:
        if collection.is_followed and not _are_same(then[1], collection.appended):
            yield Place(_Appended(collection), None), then[1], collection.appended[:]
        return
    old = collection.found + then[1] if then[0] is None else then[0]
    new, positions = list(collection.items), _Positions(collection)
    if _are_same(old, new):
        return
    if len(old) != len(new) or collection.base is set:
        kind = set if collection.base is set else list
        yield Place(positions, _WHOLE), kind(old), kind(new)
    else:
        pairs = enumerate(zip(old, new, strict=True))
        yield from ((Place(positions, k), x, y) for k, (x, y) in pairs if x is not y)


def held() -> Iterator[Any]:
    """The objects that traced code can reach through stand-ins and may change directly."""
    if (capture := current_capture()) is None:
        return
    for table in capture.tables.values():
        yield from [table.values] if table.private else table.changed().values()
    for collection in capture.collections:
        yield from [collection.items] if collection.private else collection.items or ()
        yield from collection.appended


def held_by_classes() -> Iterator[Any]:
    """The attributes of the classes that the trace has made."""
    if (capture := current_capture()) is not None:
        for cls in capture.attributes.own_classes:
            yield from vars(cls).values()


def end_region() -> None:
    """To be called at the end of an arm or a loop's body, before its changes are put back."""
    if (capture := current_capture()) is not None:
        capture.variables.end_region()


def own_object(value: Any) -> Any:
    """The object that the trace made and `value` stands in for, or else `value`."""
    return real_of(value) if is_stand_in(value) and subject_of(value).source is None else value


def adopted(instance: Any) -> Any:
    """What traced code holds of an object that has just been assembled."""
    capture = current_capture()
    return instance if capture is None else capture.calls.adopt(instance)
