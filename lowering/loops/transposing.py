"""Reorders a map whose arrays run along different loops, so that each is moved in whole vectors.

The loop along which the strided arrays run goes innermost, where `staging.py` transposes its
blocks. A long one is cut into bands, so that few rows of memory are open at once.
"""

from __future__ import annotations

from collections.abc import Sequence

from graphkiln.ir import kernel
from graphkiln.ir.core import Block, Op
from graphkiln.ir.sizes import Size, ceildiv, minimum, symbol
from graphkiln.ir.target import Target
from graphkiln.lowering.kernels.spaces import Loop
from graphkiln.lowering.loops.rebuilding import NestBuilder
from graphkiln.lowering.strides import buffer_of, jumps_along, runs_along

_BAND = 256


def order_for_transposes(ops: Sequence[Op], target: Target) -> list[Op]:
    if target.bare_metal or not target.vector_bytes:
        return list(ops)
    return [_reordered(op, target) if op.kind is kernel.for_ else op for op in ops]


def _chain(op: Op) -> tuple[list[Loop], list[list[Op]]] | None:
    """The loops of a plain map, and the other ops in each."""
    loops: list[Loop] = []
    levels: list[list[Op]] = []
    while op.kind is kernel.for_ and not op.attrs["ordered"]:
        body = op.regions[0].ops[:-1]
        loops.append(Loop(op.attrs["index"], op.attrs["extent"]))
        if not any(x.regions for x in body):
            return loops, [*levels, body]
        *before, op = body
        if any(x.regions or not x.results or x.kind is kernel.alloc for x in before):
            break
        levels.append(before)
    return None


def _reordered(op: Op, target: Target) -> Op:
    if (chain := _chain(op)) is None:
        return op
    (*outer, last), levels = chain
    jumping = [x for x in levels[-1] if jumps_along(x, last.name)]
    across = max(
        outer, key=lambda loop: sum(runs_along(x, loop.name) for x in jumping), default=None
    )
    if across is None or not any(runs_along(x, across.name) for x in jumping):
        return op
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
    builder = NestBuilder(op.location)

    def nest(loops: Sequence[Loop]) -> Op:
        with builder.inside(Block()) as body:
            if loops[1:]:
                nest(loops[1:])
            else:
                builder.copy([x for level in levels for x in level], {}, moved)
        return builder.close(body, *loops[0])

    return nest([*others, *pair])
