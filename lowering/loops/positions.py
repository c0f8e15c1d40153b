"""Finds where an extreme stands, while keeping track of as few and as narrow places as it can."""

from __future__ import annotations

from typing import TYPE_CHECKING

from graphkiln.ir.core import Op
from graphkiln.ir.loops.num import Num
from graphkiln.ir.sizes import is_nonnegative
from graphkiln.ir.types import I64
from graphkiln.lowering.loops.accumulate import Accumulator, Position, State
from graphkiln.lowering.loops.lanes import Lanes
from graphkiln.lowering.work import work_in

if TYPE_CHECKING:
    from graphkiln.lowering.loops.nests import NestEmitter, Span

# A place within this many elements fits in 32 bits.
_LONGEST_SEARCH = 2**30
_SHORTEST_BLOCK, _PASSES_IN_A_BLOCK = 512, 8
# The most work in an element that is worth doing twice for one block.
_CHEAP_BODY = 8


def locate(emitter: NestEmitter, op: Op, total: Position, outer: Lanes) -> State:
    """The extreme in the span of `op` and its place, with a lane for each of `outer`."""
    b, span, extent = emitter.b, emitter.span(op), op.attrs["extent"]

    def over(part: Span, accumulator: Accumulator) -> State:
        spans = emitter.spans
        emitter.spans = spans if part is span else {**spans, op: part}
        state = emitter.reduce(op, accumulator, outer)
        emitter.spans = spans
        return state

    def search(part: Span) -> State:
        best, place = over(part, Position(b, op, origin=part.start))
        return [best, place.convert(I64) + part.start.convert(I64)]

    def block(start: Num, length: int) -> Span:
        return span._replace(start=start, stop=(start + length).min(span.stop))

    if length := _block_length(emitter, op):
        # The extreme alone is quicker to find. Only the first block that has it is searched.
        extreme = Accumulator(b, op, "maximum" if total.largest else "minimum")

        def scout(start: Num, best: Num, best_start: Num) -> State:
            (found,) = over(block(start, length), extreme)
            wins = total.beats(found, best)
            return [wins.where(found, best), wins.where(start, best_start)]

        stop = (span.stop - span.start > length).where(span.stop, span.start)
        _, start = b.loop(span.start, stop, length, scout, [extreme.identity, span.start])
        return search(block(start, length))
    if b.target.size_limit <= _LONGEST_SEARCH or is_nonnegative(_LONGEST_SEARCH - extent):
        return search(span)

    def one_search(start: Num, *state: Num) -> State:
        return total.merge(state, search(block(start, _LONGEST_SEARCH)))

    return b.loop(*span, _LONGEST_SEARCH, one_search, total.start(outer.width))


def _block_length(emitter: NestEmitter, op: Op) -> int:
    """Zero if `op` is better searched in one go."""
    if op not in emitter.vectors or emitter.b.target.bare_metal:
        return 0
    length = max(_SHORTEST_BLOCK, _PASSES_IN_A_BLOCK * emitter.vectors[op].width)
    is_cheap = is_nonnegative(_CHEAP_BODY - work_in(op.regions[0].ops))
    return length if is_cheap and not is_nonnegative(2 * length - op.attrs["extent"]) else 0
