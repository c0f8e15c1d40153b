"""Computes a few neighbours of a map side by side, so that they share their loads.

That pays where each reads many elements that the next one reads too, as under a small filter. The
stores come last, so LLVM finds the equal loads with nothing between them.
"""

from __future__ import annotations

from collections.abc import Sequence

from graphkiln.ir import kernel
from graphkiln.ir.core import Block, Op, Value
from graphkiln.ir.sizes import Size, is_nonnegative, symbol
from graphkiln.ir.target import Target
from graphkiln.lowering.loops.rebuilding import NestBuilder
from graphkiln.lowering.strides import is_in_place, jumps_along, moving_with, usual_stride
from graphkiln.lowering.work import LONGEST_WINDOW, MOST_WINDOW_WORK, work_in

_NEIGHBOURS = 4
_FEWEST_SHARED_LOADS = 6
# Less work does not repay compiling the copies.
_LEAST_WORK = 1 << 22


def jam_neighbours(ops: Sequence[Op], target: Target) -> list[Op]:
    if target.bare_metal or not target.vector_bytes:
        return list(ops)
    small = [is_nonnegative(_LEAST_WORK - work_in([op])) for op in ops]
    return [x for op, skip in zip(ops, small, strict=True) for x in ([op] if skip else _jammed(op))]


def _jammed(op: Op) -> list[Op]:
    if op.kind is not kernel.for_ or op.attrs["ordered"]:
        return [op]
    *before, inner, end = op.regions[0].ops if len(op.regions[0].ops) > 1 else [op, op]
    if inner is op or any(x.regions or x.kind in (kernel.store, kernel.alloc) for x in before):
        return [op]
    if inner.kind is kernel.for_ and _shares_loads(op, inner):
        return _Jammer(op.location).jam(op, before, inner)
    body = Block()
    body.ops = [*before, *_jammed(inner), end]
    return [Op(op.kind, (), (), op.attrs, [body], op.location)]


def _shares_loads(outer: Op, inner: Op) -> bool:
    along, moving = inner.attrs["index"], moving_with(outer)

    def shared(ops: Sequence[Op]) -> int:
        loads = (x for x in ops if x.kind is kernel.load and x not in moving)
        inside = (x.attrs["extent"] * shared(x.regions[0].ops) for x in ops if x.regions)
        return sum(usual_stride(x, along) == 1 for x in loads) + sum(inside)

    body = inner.regions[0]
    if (
        inner.attrs["ordered"]
        or is_in_place(outer)
        or any(jumps_along(x, along) for x in body.walk())
    ):
        return False
    windows = (x for x in body.walk() if x.regions or x.kind is kernel.alloc)
    if not all(
        x.kind is kernel.reduce and x.attrs["extent"] in range(LONGEST_WINDOW + 1) for x in windows
    ):
        return False
    is_short = is_nonnegative(2 * _NEIGHBOURS - 1 - outer.attrs["extent"])
    is_small = is_nonnegative(MOST_WINDOW_WORK - work_in(body.ops))
    return is_small and not is_short and shared(body.ops) >= _FEWEST_SHARED_LOADS


class _Jammer(NestBuilder):
    def jam(self, outer: Op, before: list[Op], inner: Op) -> list[Op]:
        """The loop over whole groups, and one over those that are left."""
        index, extent = outer.attrs["index"], outer.attrs["extent"]

        def emit(count: Size, positions: Sequence[Size]) -> None:
            neighbours = [(dict[Value, Value](), {index: at}) for at in positions]
            ops = inner.regions[0].ops[:-1]
            stores = [op for op in ops if op.kind is kernel.store]
            with self.inside(Block()) as group:
                for values, moved in neighbours:
                    self.copy(before, values, moved)
                with self.inside(Block()) as body:
                    for part in [op for op in ops if op not in stores], stores:
                        for values, moved in neighbours:
                            self.copy(part, values, moved)
                self.close(body, inner.attrs["index"], inner.attrs["extent"], jammed=True)
            if count != 0:
                self.close(group, index, count)

        groups, number = extent // _NEIGHBOURS, symbol(index)
        with self.inside(Block()) as loops:
            emit(groups, [number * _NEIGHBOURS + k for k in range(_NEIGHBOURS)])
            emit(extent - groups * _NEIGHBOURS, [groups * _NEIGHBOURS + number])
        return loops.ops
