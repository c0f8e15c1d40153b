"""Moves elements between the lanes of vectors, in steps that are single instructions."""

from __future__ import annotations

from collections.abc import Sequence

from graphkiln.ir.loops.num import Num

# Shuffles are cheapest if no element leaves its part of a register, which has this many bits.
PART_BITS = 128


def joined(vectors: Sequence[Num]) -> Num:
    """Vectors of one type, end to end. The last is repeated up to a power of two."""
    while len(vectors) > 1:
        pairs = zip(vectors[::2], [*vectors[1::2], vectors[-1]], strict=False)
        vectors = [x.shuffle(range(2 * x.type.lanes), y) for x, y in pairs]
    return vectors[0]


def interleaved(vectors: Sequence[Num]) -> Num:
    """The first lane of each vector, then the second of each, and so on."""
    lanes = vectors[0].type.lanes
    order = [number * lanes + lane for lane in range(lanes) for number in range(len(vectors))]
    return joined(vectors).shuffle(order)


def transposed(vectors: Sequence[Num]) -> list[Num]:
    """Transposes each of the squares that lie side by side in a power of two of vectors."""
    side, lanes = len(vectors), vectors[0].type.lanes
    half = side // 2
    low = [x + k + y for x in range(0, lanes, side) for k in range(half) for y in (0, lanes)]
    high = [lane + half for lane in low]
    for _ in range(half.bit_length()):
        pairs = zip(vectors[:half], vectors[half:], strict=True)
        vectors = [x.shuffle(order, y) for x, y in pairs for order in (low, high)]
    return list(vectors)
