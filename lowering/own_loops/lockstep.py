"""Emits groups of a loop's passes in the lanes of vectors, with masks where their ways part.

A group in which a check fails gives up. The scalar loop then runs its passes again, and so raises
the error of the first. Memory is only touched while some lane is active.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TypeAlias

from graphkiln.ir import kernel
from graphkiln.ir.core import Block, Op, Value, free_values
from graphkiln.ir.graph import control
from graphkiln.ir.graph.elementwise import less, minimum
from graphkiln.ir.loops.num import Num
from graphkiln.ir.types import BOOL, I1, I8, I64, INDEX
from graphkiln.lowering.loops.lanes import Lanes, load_lanes, store_lanes
from graphkiln.lowering.loops.nests import NestEmitter
from graphkiln.lowering.loops.program import ProgramEmitter
from graphkiln.lowering.loops.scalars import bounded_index
from graphkiln.lowering.own_loops.divergence import (
    Lockstep,
    has_depth,
    lane_step,
    splits_lanes,
)
from graphkiln.lowering.strides import ACCESSES, buffer_of, usual_stride

# After so many passes of a loop that may be endless, a group gives up.
_PATIENCE = 1 << 22

# Some values, followed by whether the group has given up.
Outcome: TypeAlias = list[Num]


def run_groups(
    entry: ProgramEmitter, loop: Op, plan: Lockstep, state: Sequence[Num], stop: Num
) -> list[Num]:
    """From the carried `state` on, for as long as whole groups fit below `stop`."""
    b, width = entry.b, plan.width

    def one_group(_: Num, first: Num, *carried: Num) -> list[Num]:
        group = _Group(entry, loop, plan, first)
        *results, gave_up = group.guarded(plan.together, group.handed_on)
        following = b.branch(
            gave_up,
            lambda: [first, *carried],
            lambda: [first + width, *group.in_turn(results, carried)],
            rare=True,
        )
        return [~gave_up & (following[0] <= stop - width), *following]

    step = entry.polling(loop, one_group, in_lanes=True)
    return b.loop_while(lambda again, *_: again, step, [state[0] <= stop - width, *state])[1:]


def _both(mask: Num | None, other: Num) -> Num:
    return other if mask is None else mask & other


class _Group(NestEmitter):
    """It defines values and symbols for `entry`, which defines them anew for scalars."""

    def __init__(self, entry: ProgramEmitter, loop: Op, plan: Lockstep, first: Num) -> None:
        super().__init__(entry.b)
        self.values, self.symbols = entry.values, entry.symbols
        self.entry, self.plan, self.first, self.width = entry, plan, first, plan.width
        self.body = body = loop.regions[0]
        self.mask: Num | None = None
        self.no = self.b.constant(0, I1)
        self.used = {x for op in body.walk() for x in op.operands}
        self.define(body.arguments[0], first + self.b.lane_numbers(self.width).convert(I64))

        self.rest = Block()
        self.rest.ops = [op for op in plan.together if op.kind is control.bind] + plan.in_turn
        self.rest.ops.append(Op(control.yield_, body.yielded[2:]))
        wanted = [x for op in self.rest.ops for x in free_values(op)]
        for op in self.rest.walk():
            # The entry tests such an index by what it was made from.
            test = op.operands[0].producer if op.kind is control.check else None
            wanted += bounded_index(test, less) or bounded_index(op, minimum) or ()
        made = {x for op in plan.together for x in op.results}
        self.wanted = [x for x in dict.fromkeys(wanted) if x in made]

    def handed_on(self) -> list[Num]:
        return [self.values[x] for x in self.wanted]

    def in_turn(self, results: Sequence[Num], carried: Sequence[Num]) -> list[Num]:
        """Run the rest of the body for each pass."""
        b, cells = self.b, dict[Value, Value]()
        if not self.plan.in_turn and not carried:
            return []
        for value, number in zip(self.wanted, results, strict=True):
            self.define(value, number)
            if number.type.lanes > 1:
                stored = number.convert(I8) if value.dtype == BOOL else number
                cells[value] = b.stack_memory(stored.type.scalar, self.width)
                b.store(stored, cells[value], 0)

        def one_pass(lane: Num, *state: Num) -> list[Num]:
            for value, memory in cells.items():
                number = b.load(memory, lane)
                self.define(value, number.differs(0) if value.dtype == BOOL else number)
            self.entry.define_all(self.body.arguments, [self.first + lane.convert(I64), *state])
            return self.entry.region(self.rest)

        return b.loop(0, self.width, 1, one_pass, carried)

    def when(self, condition: Num, body: Callable[[], Outcome], gave_up: Num) -> Outcome:
        """That of `body`, or else zeros and `gave_up`."""
        models: Outcome = []

        def then() -> Outcome:
            models.extend(body())
            return models

        return self.b.branch(condition, then, lambda: [*(x.like(0) for x in models[:-1]), gave_up])

    def guarded(self, ops: Sequence[Op], results: Callable[[], list[Num]]) -> Outcome:
        gave_up = self.no
        for position, op in enumerate(ops):
            if gave_up is not self.no and self.needs_guard(op):
                return self.when(~gave_up, partial(self.guarded, ops[position:], results), gave_up)
            self.b.location = op.location or self.b.location
            if (failed := self.step(op)) is not None:
                gave_up = failed if gave_up is self.no else gave_up | failed
        return [*results(), gave_up]

    def needs_guard(self, op: Op) -> bool:
        """Whether `op` may only run if the checks before it have passed, and a lane is active."""
        return any(
            x.kind in (*ACCESSES, control.while_)
            or (x in self.plan.checks and x not in self.plan.may_give_up)
            for x in op.walk()
        )

    def step(self, op: Op) -> Num | None:
        """Whether the group gives up in `op`, if it may."""
        if op.regions:
            slots = [k for k, x in enumerate(op.results) if x in self.used]
            *numbers, failed = (self.loop if op.kind is control.while_ else self.branch)(op, slots)
            self.entry.define_all([op.results[k] for k in slots], numbers)
            return None if self.plan.may_give_up.isdisjoint(op.walk()) else failed
        if op in self.plan.may_give_up:
            return _both(self.mask, ~self.values[op.operands[0]]).any()
        if op in self.plan.checks:
            self.entry.fail_unless(op)
        elif op.kind is control.bind:
            self.symbols[op.attrs["symbol"]] = self.values[op.operands[0]].convert(INDEX)
        elif op.kind in ACCESSES:
            self.access(op)
        elif op.kind is not control.check:
            self.emit(op, Lanes("", self.width))
        return None

    def shaped(self, receiver: Value, value: Value) -> Num:
        return self.values[value].spread(self.width if receiver in self.plan.varying else 1)

    @contextmanager
    def masked(self, mask: Num | None) -> Iterator[None]:
        outer, self.mask = self.mask, mask
        yield
        self.mask = outer

    def branch(self, op: Op, slots: Sequence[int]) -> Outcome:
        def run(arm: Block) -> Outcome:
            return self.guarded(
                arm.ops[:-1], lambda: [self.shaped(op.results[k], arm.yielded[k]) for k in slots]
            )

        def for_lanes(arm: Block, chosen: Num) -> Outcome:
            with self.masked(mask := _both(self.mask, chosen.spread(self.width))):
                if any(map(self.needs_guard, arm.ops)) or has_depth(arm.ops):
                    return self.when(mask.any(), partial(run, arm), self.no)
                return run(arm)

        (then, otherwise), test = op.regions, self.values[op.operands[0]]
        if not splits_lanes(op, self.plan.varying):
            return self.b.branch(test, partial(run, then), partial(run, otherwise))
        (*first, failed), (*second, also) = for_lanes(then, test), for_lanes(otherwise, ~test)
        return [*map(test.where, first, second), failed | also]

    def loop(self, op: Op, slots: Sequence[int]) -> Outcome:
        """Lanes that have left go on computing, and each keeps what it had when it left."""
        body, splits = op.regions[0], splits_lanes(op, self.plan.varying)
        count, entered = len(body.arguments), self.values[op.operands[0]]
        firsts = list(map(self.shaped, body.arguments, op.operands[1:]))
        state = [entered, self.no, self.b.index(_PATIENCE), *firsts]
        if splits:
            active = _both(self.mask, entered.spread(self.width))
            kept = [firsts[k].spread(self.width) for k in slots]
            state = [active.any(), *state[1:], active, *kept]

        def one_pass(_: Num, __: Num, patience: Num, *carried: Num) -> list[Num]:
            def results() -> list[Num]:
                following = map(self.shaped, body.arguments, body.yielded[1:])
                return [self.values[body.yielded[0]], *following]

            self.entry.define_all(body.arguments, carried[:count])
            with self.masked(carried[count] if splits else self.mask):
                again, *following, gave_up = self.guarded(body.ops[:-1], results)
            if splits:
                active, *kept = carried[count:]
                newest = [following[k] for k in slots]
                following += [active & again, *map(active.where, newest, kept)]
                again = following[count].any()
            if op in self.plan.may_give_up:
                patience -= 1
                gave_up |= patience.equals(0)
            return [again & ~gave_up, gave_up, patience, *following]

        step = self.entry.polling(op, one_pass, in_lanes=True)
        _, gave_up, _, *last = self.b.loop_while(lambda again, *_: again, step, state)
        return [*(last[count + 1 :] if splits else [last[k] for k in slots]), gave_up]

    def access(self, op: Op) -> None:
        b, index, width, mask = self.b, self.plan.range.counter, self.width, self.mask
        step, lanes = lane_step(op, index, self.plan.varying), Lanes("", width)
        if step is None or (mask is not None and step not in (0, 1)):
            (memory, at, _), stride = self.place(op, lanes), None
        else:
            memory, stride = self.memory(buffer_of(op)), self.size(step)
            at = b.size(op.attrs["at"], {**self.symbols, index: self.first.convert(INDEX)})
        if op.kind is kernel.store:
            number = self.values[op.operands[0]].spread(width)
            number = number.convert(I8) if op.operands[0].dtype == BOOL else number
            if stride is None:
                b.scatter(number, memory, at, mask)
            elif mask is None:
                store_lanes(b, number, memory, at, stride, lanes)
            else:
                b.store(number, memory, at, mask)
            return
        if stride is None:
            number = b.gather(memory, at, mask)
        elif mask is None or step == 0:
            number = load_lanes(b, memory, at, stride, lanes, usual_stride(op, index))
        else:
            number = b.load(memory, at, width, mask)
        self.define(op.result, number.differs(0) if op.result.dtype == BOOL else number)

    def memory(self, buffer: Value) -> Value:
        return self.entry.memory(buffer)
