"""Where a loop polls for Ctrl-C: often enough to be stopped, and too seldom to be slowed."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TypeAlias

from graphkiln.ir import kernel
from graphkiln.ir.core import Block, Op, Value
from graphkiln.ir.graph import control
from graphkiln.ir.loops import helpers
from graphkiln.ir.loops.builder import LoopBuilder
from graphkiln.ir.loops.num import Num
from graphkiln.ir.types import I64
from graphkiln.lowering.loops.scalars import scans_an_array
from graphkiln.lowering.own_loops.divergence import lane_step
from graphkiln.lowering.own_loops.independence import range_of, symbols_inside
from graphkiln.lowering.strides import ACCESSES
from graphkiln.lowering.work import work_in

# From whether to go on and the carried values, to the next ones.
Step: TypeAlias = Callable[..., list[Num]]

_COUNTED_PASSES = 1 << 16
# A poll's branch counts in a body of a few cycles, so copies of such a body share one.
_FEW_OPS, _LITTLE_WORK, _COPIED_OPS, _MOST_COPIES = 40, 80, 160, 8
# The emitter keeps a record of each of these.
_EMITTED_ONCE = (kernel.alloc, kernel.resize, kernel.callback)


def with_polls(
    b: LoopBuilder, loop: Op, one_pass: Step, *, in_lanes: bool = False, end: Num | None = None
) -> Step:
    """A step of `loop` that makes one pass or more, and then polls.

    A pass `in_lanes` does the work of many. With `end`, the loop goes on for just as long as its
    first carried value is below that.
    """
    copies = 1
    if not any(op.kind in (control.while_, kernel.launch) for op in loop.regions[0].walk()):
        if loop.attrs.get("short") or scans_an_array(loop) or _counts_along_an_array(loop):
            return one_pass
        if loop.attrs.get("counted"):
            one_pass = _in_a_run(b, one_pass) if end is None else _towards(b, one_pass, end)
        elif not in_lanes:
            copies = _copies_of(loop.regions[0])

    def poll() -> None:
        b.call(helpers.POLL)

    def passes(left: int, *state: Num) -> list[Num]:
        following = one_pass(*state)
        if left > 1:
            return b.branch(following[0], lambda: passes(left - 1, *following), lambda: following)
        b.branch(following[0], poll)
        return following

    return partial(passes, copies)


def _copies_of(body: Block) -> int:
    kinds, work = [op.kind for op in body.walk()], work_in(body.ops)
    is_short = len(kinds) <= _FEW_OPS and isinstance(work, int) and work <= _LITTLE_WORK
    if not is_short or any(kind in _EMITTED_ONCE for kind in kinds):
        return 1
    return min(_COPIED_OPS // len(kinds), _MOST_COPIES)


def _counts_along_an_array(loop: Op) -> bool:
    """Whether the counter moves an access of each pass, so that a buffer's size bounds the loop."""
    if (counted := range_of(loop)) is None:
        return False
    varying: set[Value | str] = {*symbols_inside(loop)}
    accesses = (op for op in loop.regions[0].ops if op.kind in ACCESSES)
    steps = (lane_step(op, counted.counter, varying) for op in accesses)
    return any(isinstance(step, int) and step != 0 for step in steps)


def _in_a_run(b: LoopBuilder, one_pass: Step) -> Step:
    """An inner loop without a poll, which LLVM sees as a counted one and can vectorise."""

    def step(*state: Num) -> list[Num]:
        return b.loop_while(
            lambda left, again, *_: again & (left > 0),
            lambda left, *now: [left - 1, *one_pass(*now)],
            [b.constant(_COUNTED_PASSES, I64), *state],
        )[1:]

    return step


def _towards(b: LoopBuilder, one_pass: Step, end: Num) -> Step:
    """A run that needs no count of its own, so that its passes are those of the plain loop."""

    def step(again: Num, counter: Num, *carried: Num) -> list[Num]:
        end_of_run = end.min(counter + _COUNTED_PASSES)

        def in_run(*state: Num) -> list[Num]:
            _, *following = one_pass(*state)
            return [following[0] < end_of_run, *following]

        _, *last = b.loop_while(lambda more, *_: more, in_run, [again, counter, *carried])
        return [last[0] < end, *last]

    return step
