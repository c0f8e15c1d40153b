"""The running state of a reduction, in scalars or in the lanes of vectors."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from graphkiln.ir.core import Op, Value
from graphkiln.ir.graph.elementwise import ELEMENTWISE, multiply
from graphkiln.ir.graph.reductions import identity
from graphkiln.ir.loops.builder import LoopBuilder
from graphkiln.ir.loops.num import Num
from graphkiln.ir.types import F64, FLOAT32, I32, I64, register_type

State = Sequence[Num]


def accumulator(b: LoopBuilder, op: Op) -> Accumulator:
    combine = op.attrs["combine"]
    if combine in ("argmax", "argmin"):
        return Position(b, op)
    is_single_sum = combine == "add" and op.result.dtype == FLOAT32
    if is_single_sum and b.target.bare_metal:
        return CompensatedSum(b, op, combine)
    return Accumulator(b, op, combine)


def factors_of(reduction: Op) -> Sequence[Value] | None:
    """The two factors, if `reduction` is a sum of products of floats."""
    (element,) = reduction.regions[0].yielded
    source = element.producer
    is_float_sum = reduction.attrs["combine"] == "add" and element.dtype.kind == "f"
    return source.operands if is_float_sum and source and source.kind is multiply else None


def _folded(state: State, lanes: int, merge: Callable[[State, State], State]) -> State:
    left_over: list[State] = []
    while (count := state[0].type.lanes) > lanes:
        half = count // 2
        if count % 2:
            left_over.append([x.lane(count - 1) for x in state])
        low, high = ([x.shuffle(range(k, k + half)) for x in state] for k in (0, half))
        state = merge(low, high)
    for other in left_over:
        state = merge(state, other)
    return state


class Accumulator:
    """Combines elements with an elementwise op. The state has a total for each of `rows`."""

    def __init__(self, b: LoopBuilder, op: Op, combine: str, rows: int = 1) -> None:
        self.rows = rows
        (self.element,) = op.regions[0].yielded
        self.builder = b
        self.combine = ELEMENTWISE[combine].lower
        dtype = self.element.dtype
        start = b.constant(identity(combine, dtype), register_type(dtype))
        self.identity = start.as_unsigned(dtype.kind in "ub")
        # Long sums of floats are taken in blocks, so that rounding errors do not pile up.
        self.is_float_sum = combine == "add" and dtype.kind == "f"
        self.factors = factors_of(op)

    def start(self, lanes: int) -> State:
        return [self.identity.spread(lanes)] * self.rows

    def take(self, state: State, inputs: Sequence[Num], position: Num, fresh: Num | None) -> State:
        """Take in an element, or the product of two factors. Only the `fresh` lanes count."""
        (total,) = state
        if len(inputs) == 2:
            taken = inputs[0].multiply_add(inputs[1], total)
        else:
            taken = self.combine(total, inputs[0])
        return [taken if fresh is None else fresh.where(taken, total)]

    def merge(self, first: State, second: State) -> State:
        return [self.combine(x, y) for x, y in zip(first, second, strict=True)]

    def widen(self, state: State) -> State:
        """The state in which blocks are merged."""
        return [x.convert(F64) for x in state] if self.is_float_sum else state

    def absorb(self, wide: State, block: State) -> State:
        return self.merge(wide, self.widen(block))

    def narrow(self, state: State) -> State:
        return [x.convert(self.identity.type) for x in state] if self.is_float_sum else state

    def fold(self, state: State, lanes: int) -> State:
        """Merge lanes until `lanes` are left."""
        return _folded(state, lanes, self.merge)

    def result(self, state: State) -> Num:
        return state[0]


class CompensatedSum(Accumulator):
    """Where float64 is slow or missing, blocks are merged as a total and what rounding took."""

    def widen(self, state: State) -> State:
        return [state[0], state[0].like(0)]

    def absorb(self, wide: State, block: State) -> State:
        (total, lost), (part,) = wide, block
        following = total + part
        taken = following - total
        return [following, lost + ((total - (following - taken)) + (part - taken))]

    def narrow(self, state: State) -> State:
        # What was lost is NaN once the total is infinite.
        total, lost = state
        return [lost.is_nan().where(total, total + lost)]


class Position(Accumulator):
    """Keeps the extreme so far, and the first place where it stood. NaN beats everything.

    With an `origin`, places count from there, in lanes that are no wider than they need be.
    """

    def __init__(self, b: LoopBuilder, op: Op, origin: Num | None = None) -> None:
        self.largest, self.origin = op.attrs["combine"] == "argmax", origin
        super().__init__(b, op, "maximum" if self.largest else "minimum")
        is_narrow = origin is not None and self.element.dtype.itemsize < 8
        self.position_type = I32 if is_narrow else I64

    def start(self, lanes: int) -> State:
        return [*super().start(lanes), self.builder.constant(0, self.position_type).spread(lanes)]

    def beats(self, challenger: Num, best: Num) -> Num:
        if not best.type.is_float:
            return challenger > best if self.largest else challenger < best
        return ~(challenger <= best if self.largest else challenger >= best) & best.equals(best)

    def take(self, state: State, inputs: Sequence[Num], position: Num, fresh: Num | None) -> State:
        (best, where), (element,) = state, inputs
        wins = self.beats(element, best) if fresh is None else self.beats(element, best) & fresh
        return [wins.where(element, best), wins.where(position, where)]

    def merge(self, first: State, second: State) -> State:
        ties = ~self.beats(first[0], second[0]) & (second[1] < first[1])
        wins = self.beats(second[0], first[0]) | ties
        return [wins.where(new, old) for old, new in zip(first, second, strict=True)]

    def fold(self, state: State, lanes: int) -> State:
        """The extreme first, and then the least of its places."""
        (best, where), width = state, state[0].type.lanes
        if width == lanes:
            return state
        (extreme,) = _folded([best], lanes, super().merge)
        repeated = extreme.shuffle([k % lanes for k in range(width)]) if lanes > 1 else extreme
        where = self.beats(repeated, best).where((1 << where.type.bits - 1) - 1, where)
        return [extreme, *_folded([where], lanes, lambda x, y: [x[0].min(y[0])])]

    def result(self, state: State) -> Num:
        return state[1]
