"""Fetches the row of a table that a later index picks, which no hardware can see coming."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from graphkiln.ir import kernel
from graphkiln.ir.core import Op, Value
from graphkiln.ir.graph.elementwise import Elementwise
from graphkiln.ir.loops.builder import LoopBuilder
from graphkiln.ir.loops.num import Num
from graphkiln.ir.sizes import is_nonnegative
from graphkiln.ir.target import Target
from graphkiln.lowering.loops.tiles import CACHE_LINE_BITS
from graphkiln.lowering.strides import buffer_of, is_direct

INDICES_AHEAD = 16
_LONGEST_CHAIN = 12


def index_load(gather: Op, target: Target) -> Op | None:
    """The one load that the offset of `gather` comes from, if its table outgrows the cache."""
    table = buffer_of(gather)
    if target.bare_metal or is_nonnegative(
        target.l2_bytes - table.type.size * table.dtype.itemsize
    ):
        return None
    pending, seen = list(gather.operands[1:]), set[Op]()
    while pending and len(seen) <= _LONGEST_CHAIN:
        if (op := pending.pop().producer) and op not in seen and op.operands + tuple(op.regions):
            seen.add(op)
            pending += op.operands if isinstance(op.kind, Elementwise) else ()
    match [op for op in seen if not isinstance(op.kind, Elementwise)]:
        case [load] if not pending and load.kind is kernel.load and is_direct(load):
            return load if load.result.dtype.kind in "iu" else None
    return None


def with_index(offset: Value, load: Op, index: Num, values: Mapping[Value, Num]) -> Num:
    """What `offset` would be if `load` had given `index`."""

    def again(value: Value) -> Num:
        op, number = value.producer, index
        if op is not load:
            if op is None or not isinstance(op.kind, Elementwise):
                return values[value]
            lower: Callable[..., Num] = op.kind.lower
            number = lower(*map(again, op.operands), **op.attrs)
        return number.as_unsigned(value.dtype.kind in "ub")

    return again(offset)


def fetch(b: LoopBuilder, memory: Value, at: Num, count: int) -> None:
    """A row seldom begins where a line of the cache does, and so ends in one more."""
    for line in (*range(0, count, CACHE_LINE_BITS // memory.type.element.bits), count - 1):
        b.prefetch(memory, at + line)
