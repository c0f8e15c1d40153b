"""Shuffles through a buffer: each element that comes in takes the place of a random one."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from graphkiln.frontend.data.blocks import Block, Blocks, Key, cut, joined, length, stacked
from graphkiln.frontend.data.stages import Downstream
from graphkiln.ir.core import Array


@dataclass(eq=False)
class Shuffle(Downstream):
    """The order depends on the seed and the number of the pass, and not on the blocks' sizes."""

    capacity: int
    seed: int
    reshuffles: bool
    _passes: Iterator[int] = field(default_factory=itertools.count, init=False)

    def blocks(self, key: Key, size: int) -> Blocks:
        number = next(self._passes) if self.reshuffles else 0
        random = np.random.default_rng([self.seed % 2**64, number])
        # Asked for this much, data in memory fills the buffer with a view.
        with self.source.reading(key, max(size, self.capacity)) as blocks:
            first = _at_least(self.capacity, blocks)
            if not first:
                return
            buffer, is_shared = self._arrays(cut(first, 0, self.capacity)), True
            for block in itertools.chain([cut(first, self.capacity)], blocks):
                if length(block):
                    if is_shared:
                        buffer, is_shared = [column.copy() for column in buffer], False
                    slots = (random.random(length(block)) * self.capacity).astype(np.int64)
                    yield self._columns(_exchange(buffer, slots, self._arrays(block)))
        order = random.permutation(length(buffer))
        for start in range(0, len(order), size):
            yield self._columns([column[order[start : start + size]] for column in buffer])

    def _arrays(self, block: Block) -> list[Array]:
        """Elements whose shapes may differ go in an array of objects."""
        return [
            stacked(column, x.dtype) if x.is_static else np.fromiter(column, object, len(column))
            for column, x in zip(block, self.layout.fields, strict=True)
        ]

    def _columns(self, arrays: list[Array]) -> Block:
        pairs = zip(arrays, self.layout.fields, strict=True)
        return [array if x.is_static else list(array) for array, x in pairs]


def _at_least(count: int, blocks: Blocks) -> Block:
    """The next blocks as one, which is shorter than `count` only if they have ended."""
    taken = []
    while count > 0 and (block := next(blocks, None)):
        taken.append(block)
        count -= length(block)
    return joined(taken)


def _exchange(buffer: list[Array], slots: Any, incoming: list[Array]) -> list[Array]:
    """Put each incoming element in its slot, as if one by one, and give what they displace."""
    order = np.argsort(slots, kind="stable")
    repeats = slots[order[1:]] == slots[order[:-1]]
    earlier, later = order[:-1][repeats], order[1:][repeats]
    last = order[np.append(~repeats, True)]
    displaced = [column[slots] for column in buffer]
    for column, new, old in zip(buffer, incoming, displaced, strict=True):
        old[later] = new[earlier]
        column[slots[last]] = new[last]
    return displaced
