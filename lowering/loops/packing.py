"""Places blocks of memory so that those alive at the same time do not overlap."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

_STEPS_PER_BLOCK, _SPARE_STEPS = 8, 2000
_ATTEMPTS = 6


class Extent(NamedTuple):
    """`bytes` that are in use from the time `first` to the time `last`, both included."""

    bytes: int
    first: int
    last: int

    def meets(self, other: Extent) -> bool:
        return self.first <= other.last and other.first <= self.last


def peak(extents: Sequence[Extent]) -> int:
    """The most bytes that are alive at once, which no placing can beat."""
    changes = [(x.first, x.bytes) for x in extents] + [(x.last + 1, -x.bytes) for x in extents]
    return max(accumulate(change for _, change in sorted(changes)), default=0)


def height(extents: Sequence[Extent], offsets: Sequence[int]) -> int:
    return max((at + x.bytes for x, at in zip(extents, offsets, strict=True)), default=0)


def pack(extents: Sequence[Extent], *, unit: int = 1, search: bool = False) -> list[int]:
    """The offset of each. All bytes and offsets are multiples of `unit`.

    To `search` takes longer, and as a rule reaches the peak.
    """
    best, low = _largest_first(extents), peak(extents)
    for attempt in range(_ATTEMPTS * search):
        high = height(extents, best)
        if low >= high:
            break
        limit = (low + high) // (2 * unit) * unit if attempt else low
        if (found := _fit(extents, limit)) is None:
            low = limit + unit
        else:
            best = found
    return best


def _largest_first(extents: Sequence[Extent]) -> list[int]:
    """From the largest down, each at the lowest offset that is free for its whole life."""
    offsets = [0] * len(extents)
    # The bytes and the life of each, in order of offset. NumPy searches thousands in microseconds.
    fits = sum(x.bytes for x in extents) < 1 << 63
    placed = np.zeros((4, len(extents)), np.int64 if fits else object)
    largest_first = sorted(enumerate(extents), key=lambda pair: -pair[1].bytes)
    for count, (number, extent) in enumerate(largest_first):
        starts, stops, firsts, lasts = placed[:, :count]
        meets = (firsts <= extent.last) & (lasts >= extent.first)
        free_from = np.concatenate(([0], np.maximum.accumulate(stops[meets])))
        gaps = np.flatnonzero(starts[meets] - free_from[:-1] >= extent.bytes)
        offsets[number] = offset = int(free_from[gaps[0] if len(gaps) else -1])
        at = starts.searchsorted(offset, "right")
        placed[:, at + 1 : count + 1] = placed[:, at:count]
        placed[:, at] = offset, offset + extent.bytes, extent.first, extent.last
    return offsets


def _fit(extents: Sequence[Extent], limit: int) -> list[int] | None:
    """Offsets that keep all below `limit`, if a short search finds any.

    Blocks are placed as they are born, against whatever lives longest, be it an end of the memory.
    So a chain of layers alternates between the two ends, and the free space stays in one piece.
    """
    order = sorted(range(len(extents)), key=lambda k: (extents[k].first, -extents[k].last))
    offsets = [0] * len(extents)
    forever = max(x.last for x in extents) + 1

    def choices(number: int, alive: list[int]) -> Iterator[int]:
        size = extents[number].bytes
        walls = sorted((offsets[k], offsets[k] + extents[k].bytes, extents[k].last) for k in alive)
        walls = [(0, 0, forever), *walls, (limit, limit, forever)]
        found = []
        for (_, start, below), (stop, _, above) in pairwise(walls):
            if stop - start >= size:
                found += [(-below, stop - start, start), (-above, stop - start, stop - size)]
        return iter(dict.fromkeys(offset for *_, offset in sorted(found)))

    path: list[tuple[list[int], Iterator[int]]] = [([], choices(order[0], []))]
    for _ in range(_STEPS_PER_BLOCK * len(extents) + _SPARE_STEPS):
        (alive, options), number = path[-1], order[len(path) - 1]
        if (offset := next(options, None)) is None:
            path.pop()
            if not path:
                break
            continue
        offsets[number] = offset
        if len(path) == len(order):
            return offsets
        following = order[len(path)]
        alive = [k for k in (*alive, number) if extents[k].meets(extents[following])]
        path.append((alive, choices(following, alive)))
    return None
