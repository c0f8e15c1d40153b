"""Gives each buffer of the entry function its memory.

Buffers that are never alive together share. A tiny one goes on the stack, and one whose size
follows from the inputs' sizes in the workspace. Any other gets room there too if it has a limit,
and else a slot of heap memory. The strands of a fork are alive together, and each has a block of
its own for the buffers that only it uses.
"""

from __future__ import annotations

import math
from bisect import bisect_right
from collections.abc import Iterable, Mapping
from itertools import pairwise
from typing import NamedTuple

from graphkiln.ir import kernel
from graphkiln.ir.core import Block, Op, Value, require
from graphkiln.ir.graph import control
from graphkiln.ir.sizes import (
    Size,
    is_nonnegative,
    maximum,
    product,
    round_up,
    symbols_of,
    terms_of,
)
from graphkiln.ir.target import Target
from graphkiln.lowering.bounds import Limits
from graphkiln.lowering.loops.forks import fork
from graphkiln.lowering.loops.packing import Extent, height, pack
from graphkiln.lowering.work import is_tiny_buffer

# Sizes that cannot be compared share as their maximum, while that stays a short expression.
_LONGEST_SHARED_SIZE = 400

# A buffer, or the launch that needs scratch while it runs.
User = Value | Op


class MemoryPlan(NamedTuple):
    offsets: dict[User, Size]
    slots: dict[User, int]
    workspace_bytes: Size
    # Buffers in the workspace whose offsets change as the function runs.
    swapped: list[Value]
    # The elements set aside in the workspace for each user whose size depends on values.
    rooms: dict[User, Size]


class _Need(NamedTuple):
    """`places` has where within these `bytes` each of their users starts."""

    places: dict[User, Size]
    bytes: Size
    first: int
    last: int


class _Strand(NamedTuple):
    """The times of its ops, and of its whole fork."""

    first: int
    last: int
    fork_first: int
    fork_last: int


def plan_memory(
    body: Block,
    entry_sizes: Iterable[str],
    scratch: Mapping[Op, Size],
    target: Target,
    limits: Limits | None = None,
) -> MemoryPlan:
    """`scratch` has the bytes that each launch needs for itself. Exported code has `limits`."""
    lifetimes, entry_sizes = _Lifetimes(), frozenset(entry_sizes)
    lifetimes.walk(body)
    swapped = list(dict.fromkeys(buffer for pair in lifetimes.swaps for buffer in pair))
    require(all(x in lifetimes.born for x in swapped), "a swapped buffer must come from an alloc")
    lifetimes.join_swapped()
    needs: list[_Need] = []
    heap: list[_Need] = []
    rooms: dict[User, Size] = {}
    for user, born in lifetimes.born.items():
        first, last = lifetimes.spans.get(user, (born, born))
        if isinstance(user, Op):
            counts, itemsize, resizable = [scratch[user]], 1, False
            if counts == [0]:
                continue
        else:
            resizable, itemsize = kernel.is_resizable(user), user.dtype.itemsize
            counts = lifetimes.resized.get(user, [user.type.size])
            # A kernel needs it in memory anyway, and a microcontroller has little stack.
            off_stack = target.bare_metal and user in lifetimes.launched
            if is_tiny_buffer(user.type) and not (resizable or off_stack):
                continue
        count = counts[0]
        if resizable or not symbols_of(counts) <= entry_sizes:
            if (room := _room(counts, limits)) is None:
                # Reserving a slot may move it, so its life starts there and not at its first use.
                heap.append(lifetimes.widened(_Need({user: 0}, 0, born, last)))
                continue
            count = rooms[user] = room
        needs.append(_Need({user: 0}, count * itemsize, first, last))
    needs = _kept_apart(needs, lifetimes, target.alignment)
    offsets, end = _lay_out(needs, target.alignment, search=limits is not None)
    slots = {
        user: slot
        for slot, (_, members) in enumerate(_share(heap))
        for need in members
        for user in need.places
    }
    require(all(x in offsets for x in swapped), "a swapped buffer must lie in the workspace")
    return MemoryPlan(offsets, slots, end, swapped, rooms)


def plan_nest(nest: Op, alignment: int) -> tuple[dict[User, Size], Size]:
    """The offsets of the scratch rows in a kernel's loop nest, and the bytes of them all."""
    lifetimes = _Lifetimes()
    for region in nest.regions:
        lifetimes.walk(region)
    needs = [
        _Need({row: 0}, row.type.size * row.dtype.itemsize, *lifetimes.spans.get(row, (born, born)))
        for row, born in lifetimes.born.items()
        if isinstance(row, Value)
    ]
    return _lay_out(needs, alignment, search=True)


def _kept_apart(needs: list[_Need], lifetimes: _Lifetimes, alignment: int) -> list[_Need]:
    shared: list[_Need] = []
    private: dict[_Strand, list[_Need]] = {}
    for need in needs:
        if (strand := lifetimes.strand_at(need.first)) and need.last <= strand.last:
            private.setdefault(strand, []).append(need)
        else:
            shared.append(lifetimes.widened(need))
    for strand, own in private.items():
        places, size = _lay_out(own, alignment, search=False)
        shared.append(_Need(places, size, strand.fork_first, strand.fork_last))
    return shared


def _room(counts: list[Size], limits: Limits | None) -> Size | None:
    room: Size = 0
    for count in counts:
        if limits is None or (most := limits.room(count)) is None:
            return None
        room = maximum(room, most)
    return room


class _Lifetimes:
    """A buffer lives from its first use to its last."""

    def __init__(self) -> None:
        self.now = 0
        self.born: dict[User, int] = {}
        self.spans: dict[User, tuple[int, int]] = {}
        self.swaps: list[tuple[Value, ...]] = []
        self.resized: dict[Value, list[Size]] = {}
        self.launched: set[Value] = set()
        self.strands: list[_Strand] = []

    def walk(self, block: Block) -> set[Value]:
        """Returns the buffers that `block` uses."""
        used: set[Value] = set()
        for op in block.ops:
            start = self.now = self.now + 1
            if op.kind is fork:
                used |= self._walk_strands(op)
                continue
            if op.kind is kernel.alloc:
                self.born[op.result] = start
            elif op.kind is kernel.launch:
                self.born[op] = start
                self.launched.update(op.operands)
            elif op.kind is kernel.swap:
                self.swaps.append(op.operands)
            elif op.kind is kernel.resize:
                self.resized.setdefault(op.operands[0], []).append(product(op.attrs["shape"]))
            touched = {operand for operand in op.operands if operand in self.born}
            inside = set().union(*map(self.walk, op.regions))
            used |= touched | inside
            if op.kind is not control.if_:
                # What a loop uses from before it must last through every pass.
                touched |= {buffer for buffer in inside if self.born[buffer] < start}
            for buffer in touched:
                first, _ = self.spans.get(buffer, (start, start))
                self.spans[buffer] = (min(first, start), self.now)
        return used

    def _walk_strands(self, op: Op) -> set[Value]:
        used: set[Value] = set()
        ends = [self.now]
        for region in op.regions:
            used |= self.walk(region)
            ends.append(self.now)
        self.strands += [_Strand(a + 1, b, ends[0], ends[-1]) for a, b in pairwise(ends)]
        return used

    def strand_at(self, time: int) -> _Strand | None:
        count = bisect_right(self.strands, time, key=lambda strand: strand.first)
        return self.strands[count - 1] if count and time <= self.strands[count - 1].last else None

    def widened(self, need: _Need) -> _Need:
        """To the whole of any fork in which it starts or ends."""
        first, last = self.strand_at(need.first), self.strand_at(need.last)
        return need._replace(
            first=first.fork_first if first else need.first,
            last=last.fork_last if last else need.last,
        )

    def join_swapped(self) -> None:
        changed = True
        while changed:
            changed = False
            for first, second in self.swaps:
                starts, ends = zip(self.spans[first], self.spans[second], strict=True)
                changed |= self.spans[first] != self.spans[second]
                self.spans[first] = self.spans[second] = (min(starts), max(ends))


def _lay_out(needs: list[_Need], alignment: int, *, search: bool) -> tuple[dict[User, Size], Size]:
    """Sizes that are multiples of one expression, such as a batch's, are packed like constants."""
    families: dict[Size, list[tuple[int, _Need]]] = {}
    for need in needs:
        scale = math.gcd(*(count for _, count in terms_of(need.bytes)))
        if isinstance(need.bytes, int):
            families.setdefault(1, []).append((max(need.bytes + -scale % alignment, 0), need))
        else:
            families.setdefault(need.bytes // scale, []).append((scale, need))
    static = families.pop(1, [])
    extents = [Extent(size, need.first, need.last) for size, need in static]
    starts = pack(extents, unit=alignment, search=search)
    offsets: dict[User, Size] = {
        user: start + at
        for (_, need), start in zip(static, starts, strict=True)
        for user, at in need.places.items()
    }
    end: Size = height(extents, starts)
    blocks = []
    for unit, family in families.items():
        if len(family) > 2:
            # A size may be negative on a path that never allocates it.
            blocks.append(_pack_multiples(maximum(unit, 0), family, alignment, search=search))
        else:
            blocks += [need._replace(bytes=round_up(need.bytes, alignment)) for _, need in family]
    for size, members in _share(blocks):
        offsets.update((user, end + at) for need in members for user, at in need.places.items())
        end += maximum(size, 0)
    return offsets, end


def _pack_multiples(
    unit: Size, family: list[tuple[int, _Need]], alignment: int, *, search: bool
) -> _Need:
    """One block for needs of so many times `unit` bytes each."""
    extents = [Extent(scale, need.first, need.last) for scale, need in family]
    starts = pack(extents, search=search)
    # Aligning a start can push a buffer into those above it, which then move up by one step.
    steps: dict[int, int] = {}
    places: dict[User, Size] = {}
    for k in sorted(range(len(family)), key=starts.__getitem__):
        below = (j for j in steps if extents[j].meets(extents[k]))
        steps[k] = max((steps[j] + bool(starts[j] % alignment) for j in below), default=0)
        start = round_up(starts[k] * unit, alignment) + steps[k] * alignment
        places.update((user, start + at) for user, at in family[k][1].places.items())
    spare = max(step + bool(starts[k] % alignment) for k, step in steps.items()) * alignment
    size = round_up(height(extents, starts) * unit, alignment) + spare
    return _Need(places, size, min(x.first for x in extents), max(x.last for x in extents))


def _share(needs: Iterable[_Need]) -> list[tuple[Size, list[_Need]]]:
    """Groups with disjoint lives, each with the size of its largest."""
    groups: list[tuple[Size, list[_Need]]] = []
    for need in sorted(needs, key=lambda need: need.first):
        free = {
            k: size for k, (size, members) in enumerate(groups) if members[-1].last < need.first
        }
        choices = [
            *(k for k, size in free.items() if size == need.bytes),
            *(k for k, size in free.items() if is_nonnegative(size - need.bytes)),
            *(k for k, size in free.items() if is_nonnegative(need.bytes - size)),
            *(k for k, size in free.items() if len(f"{size}{need.bytes}") < _LONGEST_SHARED_SIZE),
        ]
        if choices:
            size, members = groups[choices[0]]
            groups[choices[0]] = (maximum(size, need.bytes), [*members, need])
        else:
            groups.append((need.bytes, [need]))
    return groups
