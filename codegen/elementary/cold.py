"""Rare, long computations, kept out of line: scalar, and compiled once per module."""

from collections.abc import Callable, Sequence

from graphkiln.codegen.elementary.arithmetic import may_widen
from graphkiln.ir.core import Func
from graphkiln.ir.loops.builder import LoopBuilder
from graphkiln.ir.loops.num import Num
from graphkiln.ir.types import F32, F64, INDEX, MemRefType, RegisterType

Routine = Callable[..., Sequence[Num]]


def patch(needed: Num, results: Sequence[Num], routine: Routine, *operands: Num) -> list[Num]:
    """`results`, with those of `routine(*operands)` in the lanes where they are `needed`.

    The routine sees ones in the other lanes, and float64 wherever that is at hand.
    """
    b, lanes = needed.builder, needed.type.lanes
    element = F64 if may_widen(operands[0]) else F32

    def recompute() -> list[Num]:
        rows = b.stack_memory(element, lanes * max(len(operands), len(results)))
        for number, operand in enumerate(operands):
            b.store(needed.where(operand, 1).convert(element), rows, number * lanes)
        b.call(_over_lanes(b, routine, len(operands), element), rows, lanes)
        return [
            needed.where(b.load(rows, number * lanes, lanes).convert(result.type), result)
            for number, result in enumerate(results)
        ]

    return b.branch(needed.any(), recompute, lambda: results)


def _over_lanes(caller: LoopBuilder, routine: Routine, arity: int, element: RegisterType) -> Func:
    """A function of rows of operands and their length, which overwrites them with the results."""
    name = f"graphkiln{routine.__name__}_{element}"
    if name in caller.module.functions:
        return caller.module.functions[name]
    b = LoopBuilder(caller.module, caller.target, name, [MemRefType(element), INDEX])
    rows = b.arguments[0]
    lanes = Num(b, b.arguments[1])

    def one_lane(lane: Num) -> None:
        results = routine(*[b.load(rows, lanes * number + lane) for number in range(arity)])
        for number, result in enumerate(results):
            b.store(result, rows, lanes * number + lane)

    b.loop(0, lanes, 1, one_lane)
    b.function.attrs["cold"] = True
    return b.finish()
