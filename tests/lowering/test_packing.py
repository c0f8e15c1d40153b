import itertools
import random

from graphkiln.ir.sizes import evaluate, symbol
from graphkiln.lowering.loops.memory import _lay_out, _Need
from graphkiln.lowering.loops.packing import Extent, height, pack


def assert_apart(extents, offsets):
    for (a, at), (b, other) in itertools.combinations(zip(extents, offsets, strict=True), 2):
        apart_in_time = a.last < b.first or b.last < a.first
        assert apart_in_time or at + a.bytes <= other or other + b.bytes <= at
    assert min(offsets) >= 0


def most_alive(extents):
    times = range(max(x.last for x in extents) + 1)
    return max(sum(x.bytes for x in extents if x.first <= now <= x.last) for now in times)


def test_chains_with_scratch_are_packed_perfectly():
    choose = random.Random(0).randrange
    for _ in range(50):
        extents = [Extent(16 * choose(1, 99), k, k + 1) for k in range(25)]
        extents += [Extent(16 * choose(1, 30), k, k) for k in range(25)]
        offsets = pack(extents, unit=16, search=True)
        assert_apart(extents, offsets)
        assert height(extents, offsets) == most_alive(extents)


def test_buffers_never_overlap_whatever_their_sizes_turn_out_to_be():
    generator, n, m = random.Random(1), symbol("n"), symbol("m")
    for search in [False, True] * 10:
        needs = []
        for user in range(20):
            size = generator.randrange(1, 99) * generator.choice([1, n, n, n + 1, n * m])
            needs.append(_Need({user: 0}, size, user, user + generator.randrange(5)))
        offsets, end = _lay_out(needs, 16, search=search)
        for values in ({"n": 0, "m": 5}, {"n": 1, "m": 1}, {"n": 7, "m": 3}, {"n": 64, "m": 0}):
            extents = [Extent(evaluate(x.bytes, values), x.first, x.last) for x in needs]
            starts = [evaluate(offsets[user], values) for user in range(20)]
            assert_apart(extents, starts)
            assert not any(start % 16 for start in starts)
            assert height(extents, starts) <= evaluate(end, values)


def test_each_block_takes_the_lowest_room_that_the_larger_ones_leave():
    choose = random.Random(2).randrange
    for scale in (1, 1, 1, 2**70):
        firsts = [choose(40) for _ in range(60)]
        extents = [Extent(scale * choose(9), first, first + choose(12)) for first in firsts]
        offsets, placed = pack(extents), []
        assert_apart(extents, offsets)
        for extent, at in sorted(zip(extents, offsets, strict=True), key=lambda x: -x[0].bytes):
            others = [(start, start + x.bytes) for x, start in placed if x.meets(extent)]
            assert at == min(
                low
                for low in (0, *(stop for _, stop in others))
                if all(low + extent.bytes <= start or stop <= low for start, stop in others)
            )
            placed.append((extent, at))
