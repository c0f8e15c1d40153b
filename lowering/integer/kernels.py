"""What both integer schedules need: the loops of a contraction, its tasks and its epilogue."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from graphkiln.ir import kernel
from graphkiln.ir.core import Op, Value
from graphkiln.ir.graph import elementwise
from graphkiln.ir.loops.num import Num
from graphkiln.ir.sizes import Size, ceildiv, floordiv, maximum, minimum, product
from graphkiln.ir.symbols import mentioned_symbols
from graphkiln.ir.types import I32
from graphkiln.lowering.kernels.spaces import Loop
from graphkiln.lowering.loops.contraction import Counter
from graphkiln.lowering.loops.lanes import Lanes
from graphkiln.lowering.loops.nests import NestEmitter
from graphkiln.lowering.loops.tasks import run_tasks
from graphkiln.lowering.work import work_in

_TASK_WORK = 500_000
_TASKS_PER_THREAD = 8


def task_count(emitter: NestEmitter, op: Op, weight: int = 1) -> Size:
    """`weight` is the cost of one of the op's products, beside that of one in a dot product."""
    threads = emitter.b.target.threads
    worth = floordiv(work_in([op]) * weight, _TASK_WORK) if threads > 1 else 1
    return emitter.name(maximum(minimum(emitter.name(worth), _TASKS_PER_THREAD * threads), 1))


def run_in_tasks(
    emitter: NestEmitter,
    loops: Sequence[Loop],
    tasks: Size,
    start: Callable[[], Callable[[], None]],
) -> None:
    """`start` is run in each task, and gives what is run for each index of `loops`."""
    b = emitter.b

    def nested(loops: Sequence[Loop], body: Callable[[], None]) -> None:
        def one_pass(index: Num) -> None:
            emitter.symbols[loops[0].name] = index
            nested(loops[1:], body)

        if loops:
            b.loop(0, emitter.size(loops[0].extent), 1, one_pass)
        else:
            body()

    if tasks == 1:
        nested(loops, start())
        return
    count = emitter.name(product(loop.extent for loop in loops))
    share = emitter.name(maximum(ceildiv(count, tasks), 1))

    def task(number: Num) -> None:
        body, first = start(), number * emitter.size(share)

        def one_pass(position: Num) -> None:
            Counter(emitter, loops).move_to(position)
            body()

        b.loop(first, (first + emitter.size(share)).min(emitter.size(count)), 1, one_pass)

    run_tasks(b, ceildiv(count, share), emitter.symbols, task)


class Epilogue:
    """Runs a contraction's body on a tile of sums that are still in registers.

    What does not depend on the row is done once for each column. A bias starts the sums.
    """

    def __init__(self, emitter: NestEmitter, op: Op, row: str, column: str) -> None:
        self.emitter, self.row, self.column = emitter, row, column
        body = op.regions[0]
        (self.sum,) = body.arguments
        varying, self.per_row, self.per_column = {self.sum}, [], []
        for inner in body.ops[:-1]:
            is_fixed = varying.isdisjoint(inner.operands) and row not in mentioned_symbols(inner)
            if is_fixed and inner.kind is not kernel.store:
                self.per_column.append(inner)
            else:
                self.per_row.append(inner)
                varying.update(inner.results)
        self.bias: Value | None = None
        match [inner for inner in self.per_row if self.sum in inner.operands]:
            case [Op(elementwise.add, [self.sum, bias]) as add] if bias not in varying:
                self.per_row.remove(add)
                self.sum, self.bias = add.result, bias
        self.for_bias = _needed_for(self.per_column, {self.bias} if self.bias else set())
        self.per_column = _needed_for(
            self.per_column, {x for op in self.per_row for x in op.operands}
        )

    def start(self, column: Num, width: int, lanes: int) -> Num:
        """The sums, in `lanes` lanes, of the `width` columns from `column` on."""
        emitter = self.emitter
        if self.bias is None:
            return emitter.b.constant(0, I32.with_lanes(lanes))
        emitter.symbols[self.column] = column
        emitter.run(self.for_bias, Lanes(self.column, width))
        bias = emitter.values[self.bias]
        if 1 < bias.type.lanes < lanes:
            return bias.shuffle([min(lane, width - 1) for lane in range(lanes)])
        return bias.spread(lanes)

    def finish(self, sums: Sequence[Num], row: Num, column: Num, width: int) -> None:
        """`sums` are those of consecutive rows."""
        emitter, lanes = self.emitter, Lanes(self.column, width)
        emitter.symbols[self.column] = column
        emitter.run(self.per_column, lanes)
        for offset, sum_ in enumerate(sums):
            emitter.symbols[self.row] = row + offset
            emitter.define(
                self.sum, sum_ if sum_.type.lanes == width else sum_.shuffle(range(width))
            )
            emitter.run(self.per_row, lanes)


def _needed_for(ops: Sequence[Op], wanted: set[Value]) -> list[Op]:
    needed = []
    for op in reversed(ops):
        if not wanted.isdisjoint(op.results):
            needed.append(op)
            wanted.update(op.operands)
    return needed[::-1]
