"""Chooses the loops whose passes are shared between threads, or run in lanes, and emits them.

Threads take runs of passes as the strands of a fork, so that of several errors the first counts.
"""

from __future__ import annotations

from collections.abc import Container, Sequence
from typing import NamedTuple

from graphkiln.ir import kernel
from graphkiln.ir.core import Block, Op, Value, free_values
from graphkiln.ir.graph import control
from graphkiln.ir.loops import helpers
from graphkiln.ir.loops.num import Num
from graphkiln.ir.sizes import Size, ceildiv, maximum, symbols_of, total
from graphkiln.ir.target import Target
from graphkiln.ir.types import I64, BufferType
from graphkiln.lowering.loops.forks import fork
from graphkiln.lowering.loops.program import ProgramEmitter
from graphkiln.lowering.own_loops.divergence import (
    GUESSED_PASSES,
    Lockstep,
    has_depth,
    plan_lockstep,
    scalar_cost,
)
from graphkiln.lowering.own_loops.independence import (
    Range,
    contested_buffers,
    range_of,
    symbols_inside,
    written_buffers,
)
from graphkiln.lowering.own_loops.lockstep import run_groups
from graphkiln.lowering.work import is_tiny_buffer, work_in

# Passes may differ in length, so each thread gets several runs of them.
_TASKS_PER_THREAD = 8
# Simple instructions that repay waking the threads.
_TASK_WORK = 40_000
_ON_ONE_THREAD = (kernel.launch, kernel.swap, kernel.resize, kernel.callback, kernel.clock, fork)


class Passes(NamedTuple):
    """If threads share them, `work` is that of all."""

    range: Range
    lockstep: Lockstep | None
    work: Size | None
    # Whether it is inside another loop.
    is_repeated: bool


def plan_passes(
    body: Block, target: Target, visible: Container[Value], needless: Container[Op]
) -> dict[Op, Passes]:
    """The caller sees the `visible` buffers even if the call fails. `needless` checks cannot."""
    if target.bare_metal or target.index_bits < 64:
        return {}
    lockstep: dict[Op, Lockstep] = {}
    shared: dict[Op, Size] = {}

    def choose_lanes(ops: Sequence[Op]) -> dict[Op, Lockstep]:
        """At most one loop on each path."""
        found: dict[Op, Lockstep] = {}
        for op in ops:
            inner = choose_lanes([x for region in op.regions for x in region.ops])
            own = (
                plan_lockstep(op, target, visible, needless) if op.kind is control.while_ else None
            )
            is_best = own and all(own.gain > x.gain for x in inner.values())
            found |= {op: own} if own and is_best else inner
        return found

    def choose_threads(ops: Sequence[Op]) -> None:
        for op in (x for x in ops if x.kind in (control.while_, control.if_)):
            if op.kind is control.while_ and _may_share(op, visible, needless):
                work = _work([op], symbols_inside(op), lockstep)
                if not isinstance(work, int) or work >= _TASK_WORK:
                    shared[op] = work
                    continue
            choose_threads([x for region in op.regions for x in region.ops])

    if target.vector_bytes:
        lockstep = {op: x for op, x in choose_lanes(body.ops).items() if not x.suits_llvm}
    if target.threads > 1:
        choose_threads(body.ops)
    spans = {op: range_of(op) for op in (*lockstep, *shared)}
    loops = (op for op in body.walk() if op.kind is control.while_)
    inner = {op for loop in loops for op in loop.regions[0].walk()}
    return {
        op: Passes(x, lockstep.get(op), shared.get(op), op in inner) for op, x in spans.items() if x
    }


def _may_share(loop: Op, visible: Container[Value], needless: Container[Op]) -> bool:
    span, body = range_of(loop), loop.regions[0]
    if span is None or span.may_break or len(body.arguments) > 1 or not has_depth(body.ops):
        return False
    for op in body.walk():
        if op.kind in _ON_ONE_THREAD:
            return False
        # Only the stack gives each thread a buffer of its own.
        if op.kind is kernel.alloc and not is_tiny_buffer(op.result.type):
            return False
    may_fail = any(op.kind is control.check and op not in needless for op in body.walk())
    if may_fail and any(buffer in visible for buffer in written_buffers([loop])):
        return False
    return not contested_buffers(loop, span.counter)


def _work(ops: Sequence[Op], unknown: set[str], lockstep: dict[Op, Lockstep]) -> Size:
    def of(op: Op) -> Size:
        if op.kind not in (control.while_, control.if_):
            own = work_in([op]) if op.regions else int(scalar_cost(op))
            return own if unknown.isdisjoint(symbols_of([own])) else GUESSED_PASSES
        inner = _work([x for region in op.regions for x in region.ops], unknown, lockstep)
        if op.kind is control.if_:
            return inner
        span = range_of(op)
        is_known = span is not None and unknown.isdisjoint(symbols_of([span.extent]))
        passes = span.extent if span and is_known else GUESSED_PASSES
        gain = max(1, int(lockstep[op].gain)) if op in lockstep else 1
        return inner * ceildiv(passes, gain)

    return total(map(of, ops))


def emit_passes(entry: ProgramEmitter, loop: Op, plan: Passes) -> None:
    b, (entered, *state) = entry.b, (entry.values[x] for x in loop.operands)
    count = entered.where(b.exact_size(maximum(plan.range.extent, 1), entry.symbols), 0)

    def run(state: Sequence[Num], stop: Num) -> list[Num]:
        if plan.lockstep:
            state = run_groups(entry, loop, plan.lockstep, state, stop)
        return entry.loop(loop, [state[0] < stop, *state], stop)

    def share(is_long: Num | None = None) -> None:
        tasks = _TASKS_PER_THREAD * b.target.threads
        width = plan.lockstep.width if plan.lockstep else 1
        # Whole groups, so that no result depends on the number of threads.
        length = ((count - 1).as_unsigned().quotient(tasks * width).as_unsigned(False) + 1) * width
        if is_long is not None:
            b.call(helpers.SPREAD, is_long.value)
            length = is_long.where(length, count)

        def task(number: Num) -> None:
            b.call(helpers.POSITION, 0)
            start = (number.convert(I64) * length).as_unsigned().min(count).as_unsigned(False)
            run([start], start + (count - start).min(length))

        outside = dict(entry.memories)
        # Only the calling thread knows where a buffer has moved.
        buffers = (x for x in free_values(loop) if isinstance(x.type, BufferType))
        entry.memories.update({x: entry.memory(x) for x in buffers})
        b.parallel(tasks, task, strands=True)
        entry.memories = outside

    def alone() -> None:
        run(state, count)

    if plan.work is None:
        entry.define_all(loop.results, run(state, count))
        return
    if isinstance(plan.work, int):
        share()
    else:
        is_long = b.exact_size(plan.work, entry.symbols).as_unsigned() >= _TASK_WORK
        if plan.is_repeated:
            # Even on one thread a fork takes longer than a few passes, so a second copy pays.
            b.branch(is_long, share, alone)
        else:
            share(is_long)
    entry.define(loop.results[0], count)
