"""Keeps storages equal that are one array in NumPy on some paths, and two on others.

After `u = a if c else b`, `u` has a storage of its own, linked to those of `a` and `b`. A write to
one leaves the others behind, and each catches up when it is next read. So a loop that swaps and
updates two arguments copies them back once, at the end.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import reduce
from operator import or_
from typing import TypeAlias

from graphkiln.frontend.control.context import Context, Journal, current_context
from graphkiln.frontend.control.leaves import outline
from graphkiln.frontend.errors import TraceError
from graphkiln.frontend.trace import active_trace
from graphkiln.frontend.values import Storage, Term, TracedArray, View, access
from graphkiln.frontend.values.terms import reshaped
from graphkiln.ir.core import Block, Location, Value
from graphkiln.ir.graph import control

# Whether two arrays are the same elements: certainly, if a scalar bool says so, or None when they
# may overlap in a way that is not followed.
Sameness: TypeAlias = "bool | Value | None"

_LOST_WRITES = "; what the loop has written to an argument under another name has not reached it"


class Link:
    """Where `same` is true, the view `mine` of one storage is the view `theirs` of `other`."""

    __slots__ = ("mine", "other", "reverse", "same", "theirs", "written_at")
    reverse: Link

    def __init__(self, mine: View, other: Storage, theirs: View, same: Value | None) -> None:
        self.mine = mine
        self.other = other
        self.theirs = theirs
        self.same = same
        self.written_at: Location | None = None

    def tell_other(self, context: Context) -> None:
        value, behind = context.state(self.other)
        if self.reverse not in behind:
            context.replace(self.other, value, (*behind, self.reverse))


class _Refresher:
    def __init__(self, storage: Storage) -> None:
        self.storage = storage

    def refresh(self) -> None:
        context, storage = current_context(), self.storage
        behind = context.behind.get(storage, ())
        for link in behind:
            if link.same is None:
                raise TraceError(
                    "this writes to an array that overlaps another on some paths through an "
                    "earlier branch or loop, and the other is used afterwards",
                    "Call .copy() where the second name or list item gets the array.",
                    link.written_at,
                )
        for link in behind:
            context.replace(storage, _caught_up(storage.value, link), (), written=True)


def _caught_up(stored: Value, link: Link) -> Value:
    trace, newer = active_trace(), link.other.read()
    assert link.same is not None
    with trace.inside(Block()) as shared:
        contents = reshaped(access.read(newer, link.theirs), link.mine.shape)
        trace.add(control.yield_, [access.write(stored, link.mine, contents, in_place=True)])
    with trace.inside(Block()) as separate:
        trace.add(control.yield_, [stored])
    return trace.add(control.if_, [link.same], [stored.type], [shared.block, separate.block]).result


def _before_check(ok: Value, check: Callable[[Value, str], None]) -> None:
    """A call that fails must leave in the caller's arrays what has been written so far."""
    context, trace = current_context(), active_trace()
    for storage, behind in list(context.behind.items()):
        flags = [Term(link.same) for link in behind if link.same is not None]
        if not storage.external or not flags or len(flags) < len(behind):
            continue
        if context.loop_depth:
            # The loop would have to carry the array, and so bring it up to date in each pass.
            check((Term(ok) | ~reduce(or_, flags)).value, _LOST_WRITES)
            continue
        with trace.inside(Block()) as passing:
            trace.add(control.yield_, [storage.value])
        with Journal() as journal, trace.inside(Block()) as failing:
            trace.add(control.yield_, [storage.read()])
        journal.undo()
        value = trace.add(control.if_, [ok], [storage.value.type], [passing.block, failing.block])
        context.replace(storage, value.result, behind, written=True)


def whole(storage: Storage) -> View:
    return View.whole(storage.value.shape)


def connect(storage: Storage, other: Storage, view: View | None, same: Value | None) -> Link:
    """Link all of `storage` to a view of `other`. Gives the link as `other` has it."""
    links = current_context().links
    active_trace().before_check = _before_check
    _watch(_reach_twins)
    forward = Link(whole(storage), other, view or whole(other), same)
    forward.reverse = backward = Link(forward.theirs, storage, forward.mine, same)
    backward.reverse = forward
    for owner, link in ((other, backward), (storage, forward)):
        owner.aliases = _Refresher(owner)
        links.setdefault(owner, []).append(link)
    return backward


def connect_distantly(storage: Storage, older: dict[Storage, None]) -> None:
    """As links that are not followed would. A chain of n joins has n² of these, few ever needed."""
    current_context().distant.setdefault(storage, {}).update(older)
    _watch(_reach_twins)
    _watch(_link_distant)


def _watch(watcher: Callable[[Storage], None]) -> None:
    if watcher not in (watchers := active_trace().watchers):
        watchers.insert(0, watcher)


def _neighbours(storage: Storage) -> list[Storage]:
    return [link.other for link in links_of(storage)] + distant_from(storage)


def _beside_twins(storage: Storage) -> Iterator[Storage]:
    """What it may overlap because one of its twins is linked to that."""
    return (x for twin in storage.twins for x in _neighbours(twin) if x is not storage)


def _reach_twins(storage: Storage) -> None:
    """A write also reaches what is one link and one uncertain view away, in either order."""
    linked = dict.fromkeys(_neighbours(storage))
    for other in (*_beside_twins(storage), *(twin for x in linked for twin in x.twins)):
        if other is not storage and other not in linked:
            other.lose_track()


def distant_from(storage: Storage) -> list[Storage]:
    distant = current_context().distant
    for closed in [x for x in distant if not x.region.open]:
        del distant[closed]
    newer = [x for x, older in distant.items() if storage in older]
    return [x for x in distant.get(storage, ()) if x.region.open] + newer


def _link_distant(storage: Storage) -> None:
    distant = current_context().distant
    for other in distant_from(storage):
        newer, older = (other, storage) if storage in distant.get(other, ()) else (storage, other)
        del distant[newer][older]
        connect(newer, older, None, None)


def links_of(storage: Storage) -> Iterator[Link]:
    return (link for link in current_context().links.get(storage, ()) if link.other.region.open)


def near_overlaps(array: TracedArray) -> Iterator[tuple[Storage, View, Sameness]]:
    yield array.storage, array.index_map, True
    # A reshape fits the other array only if that has this one's size on every path.
    is_plain = [link.source for link in array.index_map.links] == [array.index_map.base]
    for link in links_of(array.storage):
        if link.mine == array.index_map:
            yield link.other, link.theirs, link.same
        elif (
            link.mine.is_whole
            and link.other.external
            # The link of a list's column says only that the two overlap.
            and link.same is not None
            and (is_plain or link.mine.shape == link.theirs.shape)
        ):
            yield link.other, array.index_map.through(link.theirs), link.same
        else:
            yield link.other, link.theirs, None
    for other in (*array.storage.twins, *_beside_twins(array.storage)):
        yield other, whole(other), None


def overlaps(array: TracedArray) -> Iterator[tuple[Storage, View, Sameness]]:
    """Each view that may be the elements of `array`, starting with its own."""
    yield from near_overlaps(array)
    for other in distant_from(array.storage):
        yield other, whole(other), None


def are_one(first: TracedArray, second: TracedArray) -> bool | Value:
    """Whether two different traced arrays stand for one array, after a branch or a loop."""
    if not (first.crossed and second.crossed):
        return False
    if first.storage is second.storage:
        return _are_equal(first.index_map, second.index_map)
    found = [
        _both(link.same, _are_equal(link.theirs, second.index_map))
        for link in links_of(first.storage)
        if link.other is second.storage and link.mine == first.index_map and link.same is not None
    ]
    flags = [Term(flag) for flag in found if isinstance(flag, Value)]
    return reduce(or_, flags).value if flags else False


def _both(first: bool | Value, second: bool | Value) -> bool | Value:
    if isinstance(first, bool):
        return first and second
    return (second and first) if isinstance(second, bool) else (Term(first) & second).value


def _are_equal(first: View, second: View) -> bool | Value:
    if outline(first) != outline(second):
        return False
    each = map(active_trace().equal, first.sizes(), second.sizes())
    return reduce(_both, [True, *each])


def catch_up(storage: Storage) -> None:
    """Bring `storage` up to date now, unless that has to be refused."""
    behind = current_context().behind.get(storage, ())
    if behind and all(link.same is not None for link in behind):
        storage.read()
