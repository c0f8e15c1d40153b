"""Works out how neighbouring passes of a loop would run in the lanes of vectors, and what it gains.

The body is cut in two. What depends on no other pass runs for a group of passes at once. The rest,
such as adding to a total, then runs for each of them in order, so no result changes.
"""

from __future__ import annotations

from collections.abc import Container, Iterable, Sequence
from typing import NamedTuple

from graphkiln.ir import kernel
from graphkiln.ir.core import Op, Value, free_values
from graphkiln.ir.floats import kind_of
from graphkiln.ir.graph import control, sources
from graphkiln.ir.graph import elementwise as ew
from graphkiln.ir.sizes import Size, symbols_of
from graphkiln.ir.symbols import mentioned_symbols
from graphkiln.ir.target import Target
from graphkiln.lowering.loops.overlap import is_long_chain
from graphkiln.lowering.own_loops.independence import (
    Range,
    contested_buffers,
    range_of,
    slope,
    written_buffers,
)
from graphkiln.lowering.strides import ACCESSES, buffer_of, is_direct

_KINDS = (
    *ACCESSES,
    sources.constant,
    sources.size,
    control.bind,
    control.check,
    control.if_,
    control.while_,
    control.yield_,
)
_DIVISIONS = (ew.floor_divide, ew.remainder, ew.fmod)

# The body is compiled twice, which a long one does not repay.
_MOST_OPS = 400
GUESSED_PASSES = 20
_LEAST_GAIN = 1.5
# Ops that run in turn wait for each other, and a core does the independent ones meanwhile.
_LATENCY = 3
# Lanes that have left a loop wait for the others.
_WAITING = 1.5
# A branch around a loop may be taken by one lane in many.
_SELDOM = 4
# So short an inner loop waits for its own results, unless it has four vectors to work on.
_SHORT_BODY = 8
# A lane that walks along a row of its own costs more, and a set of the cache holds only a few rows.
_OWN_ROW, _MOST_ROWS = 0.5, 8


class Lockstep(NamedTuple):
    range: Range
    width: int
    gain: float
    together: list[Op]
    in_turn: list[Op]
    # The values and symbols that differ between lanes.
    varying: set[Value | str]
    # Those that may fail.
    checks: set[Op]
    # The checks and loops at which a group may give up, and leave its passes to the scalar loop.
    may_give_up: set[Op]

    @property
    def suits_llvm(self) -> bool:
        """Whether LLVM's own vectoriser does as well. It may reorder sums of integers."""
        values = (x for op in self.in_turn for x in op.results)
        has_order = written_buffers(self.in_turn) or any(kind_of(x.dtype) == "f" for x in values)
        return not (self.checks or has_order or has_depth(self.together + self.in_turn))


def plan_lockstep(
    loop: Op, target: Target, visible: Container[Value], needless: Container[Op]
) -> Lockstep | None:
    """The caller sees the `visible` buffers even if the call fails. `needless` checks cannot."""
    span, inner = range_of(loop), list(loop.regions[0].walk())
    if span is None or span.may_break or len(inner) > _MOST_OPS:
        return None
    if not all(isinstance(op.kind, ew.Elementwise) or op.kind in _KINDS for op in inner):
        return None
    checks = {op for op in inner if op.kind is control.check and op not in needless}
    together, in_turn = _cut(loop, span.counter, checks)
    lanes = _Lanes(loop, checks, _lanes_for(together, target))
    lanes.settle(together)
    if not _keeps_errors(loop, together, checks, lanes.may_give_up, visible):
        return None
    scalar, vector = lanes.costs(together, span.counter)
    rest = _LATENCY * sum(scalar_cost(x) for op in in_turn for x in op.walk())
    gain = max(scalar, rest) / (vector / lanes.count + rest + 1)
    width = lanes.count * _interleave(together)
    if lanes.walk_rows:
        width = min(width, _MOST_ROWS)
    while isinstance(span.extent, int) and width > lanes.count and span.extent < 4 * width:
        width //= 2
    if gain < _LEAST_GAIN or (isinstance(span.extent, int) and span.extent < 2 * width):
        return None
    return Lockstep(span, width, gain, together, in_turn, lanes.varying, checks, lanes.may_give_up)


def has_depth(ops: Iterable[Op]) -> bool:
    """Whether there is a loop or an elementary function."""
    return any(
        x.kind is control.while_ or (is_long_chain(x) and kind_of(x.result.dtype) == "f")
        for op in ops
        for x in op.walk()
    )


def _cut(loop: Op, index: str, checks: set[Op]) -> tuple[list[Op], list[Op]]:
    body = loop.regions[0]
    late: set[Value | str] = {*body.arguments[1:], *contested_buffers(loop, index)}
    written, is_checked = written_buffers([loop]), False
    together: list[Op] = []
    in_turn: list[Op] = []
    for op in body.ops[:-1]:
        inner, free = list(op.walk()), free_values(op)
        symbols = (name for x in inner for name in mentioned_symbols(x))
        # What follows a check may rely on it.
        if is_checked or not late.isdisjoint([*free, *symbols]):
            in_turn.append(op)
            late.update(op.results, written.intersection(free))
            late.update(x.attrs["symbol"] for x in inner if x.kind is control.bind)
            is_checked = is_checked or not checks.isdisjoint(inner)
        else:
            together.append(op)
    return together, in_turn


def _keeps_errors(
    loop: Op, together: list[Op], checks: set[Op], may_give_up: set[Op], visible: Container[Value]
) -> bool:
    """Later passes must leave no trace once an earlier one fails, or its group is run again."""

    def written_before(stops: set[Op], ops: Sequence[Op]) -> set[Value]:
        last = max((k for k, op in enumerate(ops) if not stops.isdisjoint(op.walk())), default=-1)
        return written_buffers(ops[: last + 1])

    early = checks.intersection(x for op in together for x in op.walk())
    redone = written_before(may_give_up, together)
    # A check that is the same in all lanes raises at once, before any op has had its turn.
    skipped = written_before(early - may_give_up, loop.regions[0].ops)
    ahead = written_buffers(together) if checks - early else set()
    read = {buffer_of(op) for op in loop.walk() if op.kind is kernel.load}
    return read.isdisjoint(redone) and not any(x in visible for x in redone | skipped | ahead)


def _lanes_for(ops: Sequence[Op], target: Target) -> int:
    values = [x for op in ops for inner in op.walk() for x in inner.results]
    floats = (max(x.dtype.itemsize, 4) for x in values if kind_of(x.dtype) == "f")
    return target.lanes(max(floats, default=8))


def _interleave(ops: Sequence[Op]) -> int:
    loops = [x for op in ops for x in op.walk() if x.kind is control.while_]
    work = sum(scalar_cost(x) for loop in loops[-1:] for x in loop.walk())
    return 4 if loops and work <= _SHORT_BODY else 2 if loops else 1


def _is_slow_division(op: Op) -> bool:
    """Vectors of integers are divided a lane at a time, unless a shift does it."""
    if op.kind not in _DIVISIONS or kind_of(op.result.dtype) == "f":
        return False
    source = op.operands[1].producer
    is_constant = source is not None and source.kind is sources.constant
    return not (source and is_constant and int(source.attrs["value"]).bit_count() == 1)


def scalar_cost(op: Op) -> float:
    """Without its regions."""
    if op.kind in _DIVISIONS and kind_of(op.result.dtype) != "f":
        return 8 if _is_slow_division(op) else 2
    if isinstance(op.kind, ew.Elementwise):
        return op.kind.cost
    return float(op.kind in (*ACCESSES, control.if_))


class _Lanes:
    def __init__(self, loop: Op, checks: set[Op], count: int) -> None:
        self.count, self._checks = count, checks
        self.varying: set[Value | str] = {loop.regions[0].arguments[0]}
        self.may_give_up: set[Op] = set()
        # Whether each walks along a row of its own, which `costs` finds out.
        self.walk_rows = False
        self._masked: set[Op] = set()

    def settle(self, ops: Sequence[Op]) -> None:
        known = 0
        while known != (known := len(self.varying)):
            self._mark(ops, masked=False)

    def _mark(self, ops: Sequence[Op], *, masked: bool) -> None:
        varying = self.varying
        for op in ops:
            varies = not varying.isdisjoint([*op.operands, *mentioned_symbols(op)])
            splits = splits_lanes(op, varying)
            if masked:
                self._masked.add(op)
            for region in op.regions:
                self._mark(region.ops, masked=masked or splits)
            if op.kind is control.while_:
                body = op.regions[0]
                slots = zip(
                    body.arguments, op.results, op.operands[1:], body.yielded[1:], strict=True
                )
                for argument, result, *origins in slots:
                    varying.update([argument, result] * (not varying.isdisjoint(origins)))
                # An endless loop in one pass must not hide the error of an earlier one.
                if self._checks and not op.attrs.get("counted") and (masked or splits):
                    self.may_give_up.add(op)
            elif op.kind is control.if_:
                arms = zip(op.results, *(arm.yielded for arm in op.regions), strict=True)
                varying.update(x for x, *origins in arms if not varying.isdisjoint(origins))
            elif op in self._checks and (masked or varies):
                self.may_give_up.add(op)
            elif varies and op.kind is control.bind:
                varying.add(op.attrs["symbol"])
            if splits or (varies and not op.regions):
                varying.update(op.results)

    def costs(self, ops: Sequence[Op], index: str, moving: str = "") -> tuple[float, float]:
        """For one pass, and for a vector of them. `moving` is the index of the loop around."""
        scalar = vector = 0.0
        for op in ops:
            span = range_of(op) if op.kind is control.while_ else None
            parts = [self.costs(x.ops, index, span.counter if span else moving) for x in op.regions]
            one, many = (sum(part[k] for part in parts) + scalar_cost(op) for k in (0, 1))
            splits = splits_lanes(op, self.varying)
            if op.kind is control.while_:
                passes = span.extent if span and isinstance(span.extent, int) else GUESSED_PASSES
                one, many = one * passes, many * passes * (_WAITING if splits else 1)
            elif op.kind is control.if_:
                if splits and any(x.kind is control.while_ for x in op.walk()):
                    many *= _SELDOM
                # A branch that the data decides is often guessed wrong.
                one, many = (one / 2 + 3, many + 2) if splits else (one / 2, many / 2)
            elif op.kind in ACCESSES:
                many = self._access_cost(op, index, moving)
            elif _is_slow_division(op):
                many *= 1.5 * self.count
            scalar, vector = scalar + one, vector + many
        return scalar, vector

    def _access_cost(self, op: Op, index: str, moving: str) -> float:
        step = lane_step(op, index, self.varying)
        if step in (0, 1):
            return 1
        each = 3 if step is None or op in self._masked else 1
        if step is not None and moving in symbols_of([op.attrs["at"]]):
            self.walk_rows = True
            return (each + _OWN_ROW) * self.count
        is_hoisted = each == 1 and moving and op.kind is kernel.load
        return 1 if is_hoisted else each * self.count


def splits_lanes(op: Op, varying: Container[Value | str]) -> bool:
    """Whether `op` is a branch or a loop in which the lanes may take different ways."""
    if op.kind is control.while_ and op.regions[0].yielded[0] in varying:
        return True
    return bool(op.regions) and op.operands[0] in varying


def lane_step(access: Op, index: str, varying: set[Value | str]) -> Size | None:
    """How far apart the elements of neighbouring lanes lie, if evenly."""
    at = access.attrs["at"]
    is_even = is_direct(access) and varying.isdisjoint(symbols_of([at]) - {index})
    return slope(at, index) if is_even else None
