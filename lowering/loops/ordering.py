"""Reorders the loops of a map to suit the memory that it reads.

Where arrays run along different loops, the loop of the strided ones goes innermost, where
`staging.py` transposes its blocks. A long one is cut into bands, so that few rows are open at once.
"""

from __future__ import annotations

from collections.abc import Sequence

from graphkiln.ir import kernel
from graphkiln.ir.core import Block, Op
from graphkiln.ir.sizes import Size, ceildiv, is_nonnegative, minimum, symbol
from graphkiln.ir.target import Target
from graphkiln.lowering.kernels.spaces import Loop
from graphkiln.lowering.loops.rebuilding import NestBuilder
from graphkiln.lowering.strides import buffer_of, jumps_along, runs_along, usual_stride

_BAND, _SHORT_LOOP = 256, 8

# The new loops, and the old indices that have another meaning in them.
_Order = tuple[list[Loop], dict[str, Size]]


def reorder_loops(ops: Sequence[Op], target: Target) -> list[Op]:
    if target.bare_metal or not target.vector_bytes:
        return list(ops)
    return [_reordered(op, target) for op in ops]


def _chain(op: Op) -> tuple[list[Loop], list[list[Op]]]:
    """The outer loops that may change places, and the other ops in each."""
    loops: list[Loop] = []
    levels: list[list[Op]] = []
    while op.kind is kernel.for_ and not op.attrs["ordered"]:
        if levels:
            levels[-1].pop()
        loops.append(Loop(op.attrs["index"], op.attrs["extent"]))
        levels.append(op.regions[0].ops[:-1])
        *before, op = levels[-1] or op.regions[0].ops
        if any(x.regions or not x.results or x.kind is kernel.alloc for x in before):
            break
    return loops, levels


def _reordered(op: Op, target: Target) -> Op:
    loops, levels = _chain(op)
    if len(loops) < 2:
        return op
    choose = _for_shared_rows if any(x.regions for x in levels[-1]) else _for_transposes
    order, moved = choose(loops, levels[-1], target)
    if order is loops:
        return op
    builder = NestBuilder(op.location)

    def nest(loops: Sequence[Loop]) -> Op:
        with builder.inside(Block()) as body:
            if loops[1:]:
                nest(loops[1:])
            else:
                builder.copy([x for level in levels for x in level], {}, moved)
        return builder.close(body, *loops[0])

    return nest(order)


def _for_shared_rows(loops: list[Loop], body: list[Op], target: Target) -> _Order:
    """A short loop whose passes all reduce the rows of one large array goes inside theirs."""
    *outer, short, rows = loops
    if not isinstance(short.extent, int) or short.extent > _SHORT_LOOP:
        return loops, {}
    for reduction in (op for op in body if op.kind is kernel.reduce):
        for op in reduction.regions[0].ops:
            if runs_along(op, reduction.attrs["index"]) and jumps_along(op, rows.name):
                size = rows.extent * reduction.attrs["extent"] * buffer_of(op).dtype.itemsize
                if usual_stride(op, short.name) == 0 and not is_nonnegative(target.l2_bytes - size):
                    return [*outer, rows, short], {}
    return loops, {}


def _for_transposes(loops: list[Loop], body: list[Op], target: Target) -> _Order:
    *outer, last = loops
    jumping = [x for x in body if jumps_along(x, last.name)]
    across = max(outer, key=lambda loop: sum(runs_along(x, loop.name) for x in jumping))
    if not any(runs_along(x, across.name) for x in jumping):
        return loops, {}
    lanes = target.lanes(max(buffer_of(x).dtype.itemsize for x in jumping))
    is_short = isinstance(last.extent, int) and last.extent < lanes
    pair, others = [last, across], [loop for loop in outer if loop != across]
    moved: dict[str, Size] = {}
    if is_short:
        pair.reverse()
    elif not isinstance(across.extent, int) or across.extent > _BAND:
        band = Loop(f"{across.name}_band", ceildiv(across.extent, _BAND))
        first = symbol(band.name) * _BAND
        moved[across.name] = first + symbol(across.name)
        others.append(band)
        pair[1] = Loop(across.name, minimum(_BAND, across.extent - first))
    return [*others, *pair], moved
