"""Gives each buffer of the entry function its memory.

Buffers that are never alive together share. A tiny one goes on the stack, one whose size follows
from the inputs' sizes in the workspace, and any other in a slot of heap memory.
"""

from __future__ import annotations

from bisect import insort
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from graphkiln.ir import kernel
from graphkiln.ir.core import Block, Op, Value, require
from graphkiln.ir.graph import control
from graphkiln.ir.sizes import Size, evaluate, is_nonnegative, maximum, round_up, symbols_of
from graphkiln.lowering.work import is_tiny_buffer

ALIGNMENT = 64

# A buffer, or the launch that needs scratch while it runs.
User = Value | Op


class MemoryPlan(NamedTuple):
    offsets: dict[User, Size]
    slots: dict[User, int]
    workspace_bytes: Size
    # Buffers in the workspace whose offsets change as the function runs.
    swapped: list[Value]


class _Need(NamedTuple):
    user: User
    bytes: Size
    first: int
    last: int


def plan_memory(body: Block, entry_sizes: Iterable[str], scratch: Mapping[Op, Size]) -> MemoryPlan:
    """`scratch` has the bytes that each launch needs for itself."""
    lifetimes, entry_sizes = _Lifetimes(), frozenset(entry_sizes)
    lifetimes.walk(body)
    swapped = list(dict.fromkeys(buffer for pair in lifetimes.swaps for buffer in pair))
    require(all(x in lifetimes.spans for x in swapped), "a swapped buffer must come from an alloc")
    lifetimes.join_swapped()
    static: list[_Need] = []
    symbolic: list[_Need] = []
    heap: list[_Need] = []
    for user, (first, last) in lifetimes.spans.items():
        if isinstance(user, Op):
            size, resizable = scratch[user], False
        else:
            size = user.type.size * user.dtype.itemsize
            resizable = kernel.is_resizable(user)
        if not resizable and (size == 0 if isinstance(user, Op) else is_tiny_buffer(user.type)):
            continue
        need = _Need(user, round_up(size, ALIGNMENT), first, last)
        if resizable or not symbols_of((size,)) <= entry_sizes:
            heap.append(need)
        else:
            (static if isinstance(size, int) else symbolic).append(need)
    offsets, end = _pack(static)
    for size, needs in _share(symbolic):
        offsets.update((need.user, end) for need in needs)
        # A size may be negative on a path that never allocates it.
        end += maximum(size, 0)
    slots = {
        need.user: slot
        for slot, (_, needs) in enumerate(_share(need._replace(bytes=0) for need in heap))
        for need in needs
    }
    require(all(x in offsets for x in swapped), "a swapped buffer must lie in the workspace")
    return MemoryPlan(offsets, slots, end, swapped)


class _Lifetimes:
    def __init__(self) -> None:
        self.now = 0
        self.spans: dict[User, tuple[int, int]] = {}
        self.swaps: list[tuple[Value, ...]] = []

    def walk(self, block: Block) -> set[Value]:
        """Returns the buffers that `block` uses."""
        used: set[Value] = set()
        for op in block.ops:
            start = self.now = self.now + 1
            if op.kind in (kernel.alloc, kernel.launch):
                self.spans[op if op.kind is kernel.launch else op.result] = (start, start)
            elif op.kind is kernel.swap:
                self.swaps.append(op.operands)
            touched = {operand for operand in op.operands if operand in self.spans}
            inside = set().union(*map(self.walk, op.regions))
            used |= touched | inside
            if op.kind is not control.if_:
                # What a loop uses from before it must last through every pass.
                touched |= {buffer for buffer in inside if self.spans[buffer][0] < start}
            for buffer in touched:
                self.spans[buffer] = (self.spans[buffer][0], self.now)
        return used

    def join_swapped(self) -> None:
        changed = True
        while changed:
            changed = False
            for first, second in self.swaps:
                starts, ends = zip(self.spans[first], self.spans[second], strict=True)
                changed |= self.spans[first] != self.spans[second]
                self.spans[first] = self.spans[second] = (min(starts), max(ends))


def _pack(needs: list[_Need]) -> tuple[dict[User, Size], Size]:
    """From the largest down, each at the lowest offset that is free for its whole life."""
    offsets: dict[User, Size] = {}
    # The bytes and the life of each, in order of offset.
    placed: list[tuple[int, int, int, int]] = []
    for need in sorted(needs, key=lambda need: -evaluate(need.bytes, {})):
        size = evaluate(need.bytes, {})
        offset = 0
        for start, stop, first, last in placed:
            if offset + size <= start:
                break
            if stop > offset and first <= need.last and need.first <= last:
                offset = stop
        offsets[need.user] = offset
        insort(placed, (offset, offset + size, need.first, need.last))
    return offsets, max((x[1] for x in placed), default=0)


def _share(needs: Iterable[_Need]) -> list[tuple[Size, list[_Need]]]:
    """Groups with disjoint lives, whose sizes can be compared without knowing their values."""
    groups: list[tuple[Size, list[_Need]]] = []
    for need in sorted(needs, key=lambda need: need.first):
        free = [k for k, (_, members) in enumerate(groups) if members[-1].last < need.first]
        choices = [
            *((k, need.bytes) for k in free if groups[k][0] == need.bytes),
            *((k, groups[k][0]) for k in free if is_nonnegative(groups[k][0] - need.bytes)),
            *((k, need.bytes) for k in free if is_nonnegative(need.bytes - groups[k][0])),
        ]
        if choices:
            position, size = choices[0]
            groups[position] = (size, [*groups[position][1], need])
        else:
            groups.append((need.bytes, [need]))
    return groups
