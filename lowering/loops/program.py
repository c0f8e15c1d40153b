"""Emits a program's own branches, loops and checks, on scalars."""

from __future__ import annotations

from collections.abc import Sequence

from graphkiln.ir.core import Block, Op, Value
from graphkiln.ir.graph import control, elementwise
from graphkiln.ir.loops import helpers
from graphkiln.ir.loops.builder import LoopBuilder
from graphkiln.ir.loops.num import Num
from graphkiln.ir.signature import Failure
from graphkiln.ir.types import F64, I32, I64, INDEX
from graphkiln.lowering.loops import scalars
from graphkiln.lowering.loops.lanes import Lanes
from graphkiln.lowering.loops.nests import NestEmitter
from graphkiln.lowering.loops.polls import Step, with_polls
from graphkiln.lowering.loops.schedule import plan_vectors
from graphkiln.lowering.own_loops.independence import range_of

# Tiny arrays are often read an element at a time, and moving a few in and out of vectors is slower
# than computing on each.
_FEWEST_LANES = 4


class ProgramEmitter(NestEmitter):
    def __init__(self, b: LoopBuilder, body: Block, *, polls: bool) -> None:
        super().__init__(b, unroll=True)
        self.polls = polls
        self.failures: dict[Failure, int] = {}
        self.needless_checks = scalars.needless_checks(body)
        loops = (x for x in body.walk() if x.kind is control.while_ and not b.target.bare_metal)
        self.without_branches = {
            x for loop in loops for x in scalars.conditional_sums(loop, self.needless_checks)
        }
        # The old registers of values that have new ones until the current region ends.
        self.replaced: dict[Value, Num] = {}

    def emit(self, op: Op, lanes: Lanes) -> None:
        match op.kind:
            case control.bind:
                # A narrow `index` may not hold the value, which matters only if a kernel gets it.
                type_ = INDEX if self.b.target.index_bits == 64 else I64
                self.symbols[op.attrs["symbol"]] = self.values[op.operands[0]].convert(type_)
            case control.check:
                self.check(op)
            case control.if_:
                self.define_all(op.results, self.branch(op))
            case control.while_:
                self.define_all(op.results, self.loop(op, [self.values[x] for x in op.operands]))
            case _:
                super().emit(op, lanes)

    def define_all(self, values: Sequence[Value], numbers: Sequence[Num]) -> None:
        for value, number in zip(values, numbers, strict=True):
            self.define(value, number)

    def region(self, block: Block) -> list[Num]:
        plan = plan_vectors(block.ops, self.b.target)
        self.vectors |= {op: x for op, x in plan.items() if x.lanes >= _FEWEST_LANES}
        outside, self.replaced = self.replaced, {}
        self.run(block.ops[:-1])
        results = [self.values[value] for value in block.yielded]
        self.values.update(self.replaced)
        self.replaced = outside
        return results

    def branch(self, op: Op) -> list[Num]:
        (then, otherwise), condition = op.regions, self.values[op.operands[0]]
        if op not in self.without_branches:
            arms = (lambda: self.region(then), lambda: self.region(otherwise))
            rare = scalars.sets_a_record(op) and not self.b.target.bare_metal
            return self.b.branch(condition, *arms, rare=rare)
        pairs = zip(self.region(then), self.region(otherwise), strict=True)
        return [scalars.chosen(condition, *pair) for pair in pairs]

    def loop(self, op: Op, first: Sequence[Num], stop: Num | None = None) -> list[Num]:
        """From the operands `first` on. A loop over a range may be given a `stop` of its own."""
        body = op.regions[0]

        def one_pass(_: Num, *carried: Num) -> list[Num]:
            self.define_all(body.arguments, carried)
            again, *following = self.region(body)
            return [again if stop is None else following[0] < stop, *following]

        step = self.polling(op, one_pass, end=self._end_of(op) if stop is None else stop)
        return self.b.loop_while(lambda again, *_: again, step, first)[1:]

    def _end_of(self, loop: Op) -> Num | None:
        counted = range_of(loop)
        if counted is None or counted.may_break or not self._polls_here:
            return None
        return self.b.exact_size(counted.extent, self.symbols)

    @property
    def _polls_here(self) -> bool:
        # A poll is also where a strand learns that an earlier one has failed.
        return self.polls or self.b.is_in_a_task

    def polling(
        self, loop: Op, one_pass: Step, *, in_lanes: bool = False, end: Num | None = None
    ) -> Step:
        if not self._polls_here:
            return one_pass
        return with_polls(self.b, loop, one_pass, in_lanes=in_lanes, end=end)

    def fail_unless(self, check: Op) -> None:
        condition, *details = check.operands
        dtypes = tuple(detail.dtype for detail in details)
        failure = Failure(check.attrs["error"], check.attrs["message"], dtypes, check.location)
        self.require(self.values[condition], failure, [self.values[x] for x in details])

    def check(self, op: Op) -> None:
        if op in self.needless_checks:
            return
        bounded = scalars.bounded_index(op.operands[0].producer, elementwise.less)
        if bounded is None or self.b.target.bare_metal:
            self.fail_unless(op)
            return
        place, index, length = (self.values[value] for value in bounded)

        def from_the_end() -> Num:
            self.fail_unless(op)
            return place

        self.replaced.setdefault(bounded[0], place)
        self.define(bounded[0], scalars.by_one_test(index, length, from_the_end))

    def require(self, condition: Num, failure: Failure, numbers: Sequence[Num] = ()) -> None:
        code = self.b.constant(self.failures.setdefault(failure, len(self.failures) + 1), I32)

        def fail() -> None:
            words = [x.convert(F64).bits() if x.type.is_float else x.convert(I64) for x in numbers]
            words += [self.b.constant(0, I64)] * (helpers.FAILURE_DETAILS - len(words))
            self.b.call(helpers.FAIL, code, *words)

        self.b.branch(~condition, fail)
