"""All that crosses the edge of a branch or a loop: values, written storages, and aliasing."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from graphkiln.frontend.capture.state import own_object
from graphkiln.frontend.control import aliases, moving_views
from graphkiln.frontend.control.aliases import Link, Sameness
from graphkiln.frontend.control.context import current_context
from graphkiln.frontend.control.forms import (
    NOTHING,
    Describer,
    UnjoinableError,
    copying_option,
    pack,
    shallow_copy,
    unify,
)
from graphkiln.frontend.control.leaves import Form, Packer, Unpacker
from graphkiln.frontend.control.paths import Path
from graphkiln.frontend.control.places import Contents
from graphkiln.frontend.control.snapshot import Copies, Snapshot
from graphkiln.frontend.errors import TraceError
from graphkiln.frontend.trace import Region, active_trace
from graphkiln.frontend.values import Storage, Term, View
from graphkiln.ir.core import Value
from graphkiln.ir.sizes import Size, symbols_of
from graphkiln.ir.types import BOOL, INT64, TensorType, scalar_type

# The key of what the traced action returns, beside those of the places that it changes.
RESULT = "the result"

# Each followed link costs a flag, and a long chain of joins would have very many.
_MOST_FOLLOWED_LINKS = 20


class Alias(NamedTuple):
    """The array at `position` may be `view` of an outer storage, or another position's array.

    If it `moves`, `view` is only an outline, whose starts, steps and sizes cross the edge too.
    """

    position: int
    target: Storage | int
    view: View | None
    followed: bool
    moves: bool = False

    @property
    def extra_values(self) -> int:
        return moving_views.count(self.view) if self.view and self.moves else 0


class Packed(NamedTuple):
    packer: Packer
    aliases: dict[Alias, Sameness]
    # The graph values that fill in the outline of each alias that moves.
    fillings: dict[Alias, list[Value]]
    # By position, the outer storages that are too far along a chain of joins to be followed.
    distant: dict[int, dict[Storage, None]]


@contextmanager
def _naming(key: Hashable) -> Iterator[None]:
    try:
        yield
    except UnjoinableError as error:
        raise TraceError(
            f"{key} {error} in a branch or loop on traced values",
            "Keep numbers and arrays in it, in the same structure on every path.",
        ) from None


class Crossing:
    """Grows until it covers every path. Its graph values are the forms', storages' and flags'."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self.context = current_context()
        self.forms: dict[Hashable, Form] = {}
        self.storages: dict[Storage, None] = {}
        self._repeated: dict[int, Any] = {}
        self._aliases: dict[Alias, None] = {}
        self._distant: dict[int, dict[Storage, None]] = {}
        # Outer storages that are not passed on, each with a link that it has yet to catch up with.
        self._behind: dict[tuple[Storage, Link | Alias | None], Link | Alias] = {}

    def widen(self, values: Mapping[Any, Any], region: Region | None) -> bool:
        """Cover `values`, as they are at the end of `region`. Tells whether that was a change."""
        describer = Describer(self.snapshot, region, self._repeated)
        changed = False
        for key, value in values.items():
            with _naming(key):
                changed |= self.cover(key, describer.form(value))
        return changed

    def detach_changed(self, values: dict[Any, Any], path: Path) -> list[tuple[Any, Any]]:
        """Put copies in `values` for the containers that `path` has changed and that cross as such.

        Gives the originals, by their keys.
        """
        places = {id(x.owner): x for x in path.changes if type(x) is Contents}
        detached, copies = [], {}
        for key, value in values.items():
            place = places.get(id(own_object(value)))
            if place is not None and copying_option(self.forms[key], value) is not None:
                if place not in copies:
                    place.set(path.changes[place])
                    copies[place] = shallow_copy(value)
                    place.set(self.snapshot.initial[place])
                values[key] = copies[place]
                detached.append((key, value))
        if detached:
            self.widen(values, path.region)
        return detached

    def cover(self, key: Hashable, form: Form) -> bool:
        known = self.forms.get(key)
        self.forms[key] = wider = unify(known or NOTHING, form)
        if wider is not known:
            # These go by positions, which have moved.
            self._aliases.clear()
            self._distant.clear()
            self._behind.clear()
        return wider is not known

    @property
    def extent(self) -> int:
        """A number that grows with all that is covered, but for the forms."""
        distant = sum(map(len, self._distant.values()))
        return len(self.storages) + len(self._aliases) + distant + len(self._behind)

    def pack(self, values: Mapping[Any, Any], path: Path | None = None) -> Packed:
        """Read `values` at the end of `path`, or before the region, and cover their aliasing."""
        packer = Packer()
        for key, form in self.forms.items():
            with _naming(key):
                pack(form, values[key], packer)
        changed = {id(x.owner) for x in (path.changes if path else ()) if type(x) is Contents}
        for _, original in packer.originals:
            if id(own_object(original)) in changed:
                # It has been packed as it was before the path.
                raise Copies.of(original).refusal
        packed = Packed(packer, {}, {}, {})
        self._find_aliases(packed, path.region if path else None)
        self._aliases.update(dict.fromkeys(packed.aliases))
        for position, distant in packed.distant.items():
            self._distant.setdefault(position, {}).update(distant)
        if path is not None:
            self.storages.update(dict.fromkeys(path.written))
            for storage, (_, behind) in path.storages.items():
                self._pass_on_lag(storage, behind, packed, path.region)
        return packed

    def _find_aliases(self, packed: Packed, region: Region | None) -> None:
        inner = region.symbols if region else set()
        positions: dict[Storage, list[int]] = {}
        for position, array in packed.packer.arrays.items():
            distant = aliases.distant_from(array.storage)
            for count, (storage, view, same) in enumerate(aliases.near_overlaps(array)):
                if count > _MOST_FOLLOWED_LINKS and not storage.external:
                    distant.append(storage)
                    continue
                for earlier in positions.get(storage, ()):
                    equal = packed.packer.arrays[earlier].index_map == view
                    _add_alias(packed, position, earlier, None, same if equal else None)
                if not _is_outside(storage, region):
                    continue
                visible = inner.isdisjoint(view.symbols)
                # A view of a view is another one in each pass of a loop.
                is_derived = storage.external and count > 0 and not array.index_map.is_whole
                can_move = len(view.links) == 1 and inner.isdisjoint(
                    symbols_of(view.links[0].source)
                )
                if same is None or (visible and not is_derived):
                    _add_alias(packed, position, storage, view, same)
                elif storage.external and can_move:
                    _add_moving_alias(packed, position, storage, view, same)
                else:
                    _add_alias(packed, position, storage, view, None)
            for storage in filter(positions.__contains__, distant):
                for earlier in positions[storage]:
                    _add_alias(packed, position, earlier, None, None)
            if outside := {x: None for x in distant if _is_outside(x, region)}:
                packed.distant[position] = outside
            positions.setdefault(array.storage, []).append(position)

    def _pass_on_lag(
        self, storage: Storage, behind: Sequence[Link], packed: Packed, region: Region
    ) -> None:
        """Let `storage` stay behind if the newer contents get out, and else have it catch up."""
        for link in behind:
            if link.same is None or _is_outside(link.other, region):
                # One link that is not followed says all that any number of them would.
                self._behind[storage, None if link.same is None else link] = link
                continue
            heirs = (
                Alias(position, storage, link.mine, followed=True)
                for position, array in packed.packer.arrays.items()
                if array.storage is link.other and array.index_map == link.theirs
            )
            heir = next((alias for alias in heirs if alias in packed.aliases), None)
            if heir is None:
                self.storages[storage] = None
            else:
                self._behind[storage, heir] = heir

    def graph_values(self, packed: Packed) -> list[Value]:
        trace = active_trace()
        values = [*packed.packer.values, *(storage.read() for storage in self.storages)]
        for alias in self._aliases:
            if alias.followed:
                flag = packed.aliases.get(alias, False)
                values.append(flag if isinstance(flag, Value) else trace.constant(bool(flag)))
                unused = (trace.size_value(0) for _ in range(alias.extra_values))
                values += packed.fillings.get(alias, unused)
        return values

    def new_types(self) -> list[TensorType]:
        return [
            *(leaf.new_type() for form in self.forms.values() for leaf in form.leaves()),
            *(storage.value.type for storage in self.storages),
            *(
                scalar_type(dtype)
                for alias in self._aliases
                if alias.followed
                for dtype in (BOOL, *[INT64] * alias.extra_values)
            ),
        ]

    def unpack(
        self, values: Sequence[Value], origins: Sequence[Packed], sizes: Mapping[int, Size]
    ) -> tuple[Any, Unpacker]:
        """Set every place and storage from `values`, which come from one of `origins`.

        Gives the result, and the unpacker. With no origins, they may come from any path.
        """
        unpacker = Unpacker(values, sizes)
        unpacked = {key: form.unpack(unpacker) for key, form in self.forms.items()}
        for storage in self.storages:
            self.context.replace(storage, unpacker.value(), (), written=True)
        links: dict[Link | Alias, Link] = {}
        for alias in self._aliases:
            flag = unpacker.value() if alias.followed else None
            filling = [unpacker.value() for _ in range(alias.extra_values)]
            if not origins or any(alias in origin.aliases for origin in origins):
                target, view = alias.target, alias.view
                view = moving_views.filled(view, filling) if view and alias.moves else view
                other = unpacker.storages[target] if isinstance(target, int) else target
                links[alias] = aliases.connect(unpacker.storages[alias.position], other, view, flag)
        for distant in [origin.distant for origin in origins] or [self._distant]:
            for position, older in distant.items():
                aliases.connect_distantly(unpacker.storages[position], older)
        for (storage, _), cause in self._behind.items():
            link = cause if isinstance(cause, Link) else links.get(cause)
            if link is not None and storage not in self.storages:
                link.reverse.tell_other(self.context)
        result = unpacked.pop(RESULT, None)
        for place, value in unpacked.items():
            self.snapshot.assign(place, value)
        return result, unpacker

    def copies(self, origins: Sequence[Packed], unpacker: Unpacker) -> Iterator[Copies]:
        """The mutable objects that have been unpacked as copies, and have another name too."""
        for origin in origins:
            for form, original in origin.packer.originals:
                copy = unpacker.copies.get(id(form))
                if self.snapshot.predates(original):
                    yield Copies.of(original) if copy is None else Copies.of(original, copy)
                elif copy is not None and self.is_repeated(original):
                    yield Copies.of(copy)

    def record_copies(self, origins: Sequence[Packed], unpacker: Unpacker) -> None:
        """After the region. A copy of a copy that was made in it is a copy of the same object."""
        successors = {
            id(original): unpacker.copies[id(form)]
            for origin in origins
            for form, original in origin.packer.originals
            if id(form) in unpacker.copies and not self.snapshot.predates(original)
        }
        earlier = [group.passed_on(successors) for group in self.context.copies]
        groups = (*self.copies(origins, unpacker), *earlier)
        # The earlier of two alike has seen more, and one alone lets an unused original be noticed.
        self.context.copies = list({group.ids: group for group in groups}.values())

    def is_repeated(self, container: object) -> bool:
        """Whether it was made in the region, and leaves it under two names."""
        return id(container) in self._repeated


def _is_outside(storage: Storage, region: Region | None) -> bool:
    return storage.region.open and (region is None or storage.region.depth < region.depth)


def _add_alias(
    packed: Packed, position: int, target: Storage | int, view: View | None, same: Sameness
) -> None:
    alias = Alias(position, target, None if same is None else view, followed=same is not None)
    _add_flag(packed, alias, same)


def _add_moving_alias(
    packed: Packed, position: int, target: Storage, view: View, same: bool | Value
) -> None:
    alias = Alias(position, target, moving_views.outline(view), followed=True, moves=True)
    filling = moving_views.filling(view)
    if alias in packed.fillings and isinstance(same, Value):
        pairs = zip(filling, packed.fillings[alias], strict=True)
        filling = [Term(same).where(Term(new), Term(old)).value for new, old in pairs]
    packed.fillings[alias] = filling
    _add_flag(packed, alias, same)


def _add_flag(packed: Packed, alias: Alias, same: Sameness) -> None:
    known = packed.aliases.get(alias)
    if isinstance(known, Value) and isinstance(same, Value):
        same = (Term(known) | same).value
    packed.aliases[alias] = True if known is True else same
