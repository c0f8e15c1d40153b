"""Where a loop polls for Ctrl-C: often enough to be stopped, and too seldom to be slowed."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

from graphkiln.ir import kernel
from graphkiln.ir.core import Op
from graphkiln.ir.graph import control
from graphkiln.ir.loops import helpers
from graphkiln.ir.loops.builder import LoopBuilder
from graphkiln.ir.loops.num import Num
from graphkiln.ir.types import I64
from graphkiln.lowering.loops.scalars import scans_an_array

# From whether to go on and the carried values, to the next ones.
Step: TypeAlias = Callable[..., list[Num]]

_COUNTED_PASSES = 1 << 16


def with_polls(b: LoopBuilder, loop: Op, one_pass: Step) -> Step:
    """A step of `loop` that makes one pass or more, and then polls."""
    innermost = not any(op.kind in (control.while_, kernel.launch) for op in loop.regions[0].walk())
    if innermost and (loop.attrs.get("short") or scans_an_array(loop)):
        return one_pass
    passes = _in_a_run(b, one_pass) if innermost and loop.attrs.get("counted") else one_pass

    def poll() -> None:
        b.call(helpers.POLL)

    def step(*state: Num) -> list[Num]:
        following = passes(*state)
        b.branch(following[0], poll)
        return following

    return step


def _in_a_run(b: LoopBuilder, one_pass: Step) -> Step:
    """An inner loop without a poll, which LLVM sees as a counted one and can vectorise."""

    def step(*state: Num) -> list[Num]:
        return b.loop_while(
            lambda left, again, *_: again & (left > 0),
            lambda left, *now: [left - 1, *one_pass(*now)],
            [b.constant(_COUNTED_PASSES, I64), *state],
        )[1:]

    return step
