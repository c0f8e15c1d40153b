"""Spares a program's own loops the tests and branches that cost most in a pass over scalars."""

from __future__ import annotations

from collections.abc import Callable, Collection

from graphkiln.ir import kernel
from graphkiln.ir.core import Block, Op, OpKind, Value, free_values
from graphkiln.ir.graph import control, sources
from graphkiln.ir.graph import elementwise as ew
from graphkiln.ir.loops import ops
from graphkiln.ir.loops.num import Num
from graphkiln.ir.sizes import symbols_of
from graphkiln.ir.types import INT64
from graphkiln.lowering.work import work_in

# From a start this near zero, Python itself would take centuries to count to the end of an int64.
_LARGEST_START, _LARGEST_STEP, _OUT_OF_REACH = 2**60, 2, 2**62
# Less than a branch costs when it is guessed wrong.
_CHEAP_ARMS = 16


def _constant(value: Value) -> int | None:
    op = value.producer
    is_integer = op and op.kind is sources.constant and value.dtype == INT64
    return int(op.attrs["value"]) if op and is_integer else None


def _is_within(value: Value, limit: int) -> bool:
    return (number := _constant(value)) is not None and abs(number) <= limit


def needless_checks(body: Block) -> set[Op]:
    """Those against the overflow of an integer that only ever counts."""
    origins: dict[Value, tuple[Value, ...]] = {}
    checks = []
    for op in body.walk():
        if op.kind is control.while_:
            pairs = list(zip(op.operands[1:], op.regions[0].yielded[1:], strict=True))
            origins.update(zip((*op.results, *op.regions[0].arguments), pairs * 2, strict=True))
        elif op.kind is control.if_:
            arms = zip(*(arm.yielded for arm in op.regions), strict=True)
            origins.update(zip(op.results, arms, strict=True))
        elif op.kind is ew.select:
            origins[op.result] = op.operands[1:]
        elif op.kind in (ew.add, ew.subtract) and _is_within(op.operands[1], _LARGEST_STEP):
            origins[op.result] = op.operands[:1]
        elif op.kind is control.check and op.attrs["error"] == "OverflowError":
            checks.append(op)

    def counts(value: Value) -> bool:
        seen, pending = {value}, [value]
        while pending:
            value = pending.pop()
            if value not in origins and not _is_within(value, _LARGEST_START):
                return False
            pending += (new := set(origins.get(value, ())) - seen)
            seen |= new
        return True

    def always_holds(test: Op | None) -> bool:
        match test:
            case Op(ew.less_equal, [low, high]):
                is_below = (_constant(high) or 0) >= _OUT_OF_REACH and counts(low)
                return is_below or ((_constant(low) or 0) <= -_OUT_OF_REACH and counts(high))
        return False

    return {op for op in checks if always_holds(op.operands[0].producer)}


def _from_either_end(unsigned: Value) -> tuple[Value, Value] | None:
    """If `unsigned` has the bits of an index that may count from the end: its place, and itself."""
    match unsigned.producer:
        case Op(ew.bitcast, [Value(producer=Op(ew.select, [test, _, index])) as place]):
            match test.producer:
                case Op(ew.less, [tested, zero]) if tested is index and _constant(zero) == 0:
                    return (place, index) if unsigned.dtype.kind == "u" else None
    return None


def bounded_index(op: Op | None, kind: OpKind) -> tuple[Value, Value, Value] | None:
    """If `op` is of `kind`, on such an index and a bound: the place, the index and the bound."""
    found = _from_either_end(op.operands[0]) if op and op.kind is kind else None
    return (*found, op.operands[1]) if op and found else None


def scans_an_array(loop: Op) -> bool:
    """Whether each pass reads one step further along an array, so that its end ends the loop."""
    body = loop.regions[0]

    def stepped(value: Value) -> Value:
        match value.producer:
            case Op(ew.add | ew.subtract, [start, step]) if _constant(step):
                return start
        return value

    pairs = zip(body.arguments, body.yielded[1:], strict=True)
    counters = {x for x, following in pairs if following is not x and stepped(following) is x}
    read = symbols_of(op.attrs["at"] for op in body.ops if op.kind is kernel.load)
    places = {
        x.operands[0] for x in body.ops if x.kind is control.bind and x.attrs["symbol"] in read
    }
    tests = (op.operands[0].producer for op in body.ops if op.kind is control.check)
    outside = free_values(loop)
    return any(
        place in places and stepped(index) in counters and bound in outside
        for place, index, bound in filter(None, (bounded_index(x, ew.less) for x in tests))
    )


def by_one_test(index: Num, bound: Num, otherwise: Callable[[], Num]) -> Num:
    """`index` in the usual case, in which it counts from the start and lies below `bound`."""
    is_usual = index.as_unsigned() < bound.min(2**63 - 1)
    return index.builder.branch(~is_usual, lambda: [otherwise()], lambda: [index], rare=True)[0]


def sets_a_record(branch: Op) -> bool:
    """Whether `branch` keeps the extreme so far, which seldom changes once a loop is under way."""
    match branch.operands[0].producer:
        case Op(ew.less | ew.less_equal, compared):
            changes = zip(*(arm.yielded for arm in branch.regions), strict=True)
            return any(
                {new, old} == set(compared) and old.producer is None and old.dtype.kind == "f"
                for new, old in changes
            )
    return False


def conditional_sums(loop: Op, skipped: Collection[Op]) -> list[Op]:
    """The branches in `loop` that add to a float, and are better run with both their arms.

    Their tests depend on no earlier pass, so only the addition has to wait for the last one.
    """
    body = loop.regions[0]

    def is_fresh(value: Value, depth: int = 0) -> bool:
        if (op := value.producer) is None:
            return value not in body.arguments
        return not op.regions and depth < 4 and all(is_fresh(x, depth + 1) for x in op.operands)

    def is_harmless(op: Op) -> bool:
        if op.kind is control.if_:
            return is_fresh(op.operands[0])
        plain = (sources.constant, sources.size, control.bind, control.yield_)
        return isinstance(op.kind, ew.Elementwise) or op.kind in plain or op in skipped

    def adds_to_a_float(op: Op) -> bool:
        is_sum = op.kind in (ew.add, ew.subtract) and op.result.dtype.kind == "f"
        return is_sum and any(x in body.arguments for x in op.operands)

    found: list[Op] = []
    for op in body.ops:
        inner = list(op.walk()) if op.kind is control.if_ else []
        if any(map(adds_to_a_float, inner)) and all(map(is_harmless, inner)):
            work = work_in(inner)
            if isinstance(work, int) and work <= _CHEAP_ARMS:
                found += (x for x in inner if x.kind is control.if_)
    return found


def chosen(condition: Num, first: Num, second: Num) -> Num:
    """`first` or `second`. Of two sums with one term in common, only the other term is chosen."""
    for total, term in _terms(first):
        for other_total, other_term in _terms(second):
            if total is other_total and first.value is not second.value:
                return Num(first.builder, total) + condition.where(term, other_term)
    return condition.where(first, second)


def _terms(number: Num) -> list[tuple[Value, Num]]:
    """Ways to write a float as a sum, all of them exact."""
    if not number.type.is_float or number.type.bits < 32:
        return []
    b, ways = number.builder, [(number.value, number.like(-0.0))]
    match number.value.producer:
        case Op(ops.addf, [left, right]):
            ways += [(left, Num(b, right)), (right, Num(b, left))]
        case Op(ops.subf, [left, right]):
            ways.append((left, -Num(b, right)))
    return ways
