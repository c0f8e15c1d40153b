"""Joins maps that follow each other over one shape into one kernel with several results.

An optimiser's moments and weights, or the gates of a recurrent cell, then take one pass through
memory. What one map hands to the next stays in a register.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from graphkiln.ir import kernel
from graphkiln.ir.core import Block, Op, OpKind, Value
from graphkiln.ir.graph import control
from graphkiln.ir.graph.primitive import Primitive
from graphkiln.ir.sizes import (
    Size,
    coefficient,
    contiguous_strides,
    is_nonnegative,
    product,
    symbol,
    total,
)
from graphkiln.ir.symbols import replace_symbols
from graphkiln.lowering.kernels.spaces import Loop
from graphkiln.lowering.strides import WIDEST_SHUFFLED_STRIDE, buffer_of, is_direct, usual_stride

# Holds a kernel's ops in its region, until they become a function.
nest = OpKind("kernel.nest", lambda op: None, effect=True, regions=1)

# Beyond these, registers run out, and streams of memory crowd each other out of the cache.
_MOST_OPS, _MOST_BUFFERS = 200, 24
# One long loop is cut into rows only if they fill vectors.
_ROW_MULTIPLE, _LONG_ROW = 16, 128


class _Map(NamedTuple):
    """`levels` are the ops before each of the loops, and then those in the innermost."""

    loops: list[Loop]
    levels: list[list[Op]]

    @property
    def ops(self) -> Iterator[Op]:
        return (op for level in self.levels for op in level)

    @property
    def accesses(self) -> list[Op]:
        return [op for op in self.ops if op.kind in (kernel.load, kernel.store)]


def _as_map(op: Op) -> _Map | None:
    """If `op` is one chain of loops, whose innermost takes short steps through memory."""
    found, ops = _Map([], []), op.regions[0].ops
    while ops[-1].kind is kernel.for_ and not ops[-1].attrs["ordered"]:
        found.levels.append(ops[:-1])
        found.loops.append(Loop(ops[-1].attrs["index"], ops[-1].attrs["extent"]))
        if not (ops := ops[-1].regions[0].ops[:-1]):
            return None
    found.levels.append(ops)
    if not found.loops or any(x.regions or x.kind is kernel.alloc for x in found.ops):
        return None
    for access in found.accesses:
        # Maps that each fill one of a few columns fill whole vectors together.
        step = usual_stride(access, found.loops[-1].name)
        if step not in range(WIDEST_SHUFFLED_STRIDE + 1) or not is_direct(access):
            return None
    return found


def _over(source: _Map, loops: list[Loop]) -> _Map | None:
    """A copy of `source` that runs through `loops`, with the same values."""
    extents, levels = tuple(loop.extent for loop in loops), source.levels
    positions: list[Size] = [symbol(loop.name) for loop in loops]
    if tuple(loop.extent for loop in source.loops) != extents:
        row = extents[-1]
        fills_vectors = isinstance(row, int) and (row % _ROW_MULTIPLE == 0 or row >= _LONG_ROW)
        if [loop.extent for loop in source.loops] != [product(extents)] or not fills_vectors:
            return None
        strides = zip(positions, contiguous_strides(extents), strict=True)
        positions = [total(position * stride for position, stride in strides)]
        levels = [levels[0], *[[] for _ in loops[1:]], levels[1]]
    moved = {loop.name: at for loop, at in zip(source.loops, positions, strict=True)}

    def copy(op: Op) -> Op:
        attrs = {name: replace_symbols(x, moved) for name, x in op.attrs.items()}
        new = Op(op.kind, op.operands, (), attrs, (), op.location)
        new.results = op.results
        return new

    return _Map(loops, [list(map(copy, level)) for level in levels])


def _never_meet(first: Size, second: Size, loops: list[Loop]) -> bool:
    """Whether two offsets are apart in all passes, as those of parts that lie side by side."""
    gap = first - second
    walk = [(coefficient(first, loop.name), loop.extent) for loop in reversed(loops)]
    if not isinstance(gap, int):
        return False
    # From the inside out, `span` is how far the loops so far reach.
    span: Size = 1
    gap = abs(gap)
    is_apart = gap >= 1
    for step, extent in walk:
        if not is_nonnegative(step - span):
            return False
        is_apart = is_apart and is_nonnegative(step - span - gap)
        span += (extent - 1) * step
        is_apart = is_apart or is_nonnegative(gap - span)
    return is_apart


def _joined(first: _Map, second: _Map) -> _Map | None:
    buffers = [set(map(buffer_of, x.accesses)) for x in (first, second)]
    if buffers[0].isdisjoint(buffers[1]) or len(buffers[0] | buffers[1]) > _MOST_BUFFERS:
        return None
    loops = max(first.loops, second.loops, key=len)
    before, after = first if first.loops is loops else _over(first, loops), _over(second, loops)
    if before is None or after is None or len([*before.ops, *after.ops]) > _MOST_OPS:
        return None
    stored: dict[Value, Value] = {}
    earlier = before.accesses
    for late in after.accesses:
        for early in earlier:
            if buffer_of(early) is not buffer_of(late) or kernel.store not in (
                early.kind,
                late.kind,
            ):
                continue
            if early.attrs["at"] != late.attrs["at"]:
                if not _never_meet(early.attrs["at"], late.attrs["at"], loops):
                    return None
            elif late.kind is kernel.load:
                stored[late.result] = early.operands[0]
    for op in after.ops:
        op.operands = tuple(stored.get(x, x) for x in op.operands)
    levels = zip(before.levels, after.levels, strict=True)
    return _Map(
        loops, [x + [op for op in y if stored.keys().isdisjoint(op.results)] for x, y in levels]
    )


def _nest_of(source: _Map) -> list[Op]:
    for op in source.ops:
        for result in op.results:
            result.producer = op
    ops = source.levels[-1]
    for loop, outer in zip(source.loops[::-1], source.levels[-2::-1], strict=True):
        body = Block()
        body.ops = [*ops, Op(kernel.yield_)]
        attrs = {"index": loop.name, "extent": loop.extent, "ordered": False}
        ops = [*outer, Op(kernel.for_, (), (), attrs, [body], ops[-1].location)]
    return ops


def _can_pass(op: Op, source: _Map) -> bool:
    """Whether `source` may run after `op` instead of before it."""
    if op.kind is kernel.load:
        return not any(
            x.kind is kernel.store and buffer_of(x) is buffer_of(op) for x in source.accesses
        )
    return isinstance(op.kind, Primitive) or op.kind in (
        kernel.alloc,
        kernel.constant,
        control.bind,
    )


def join_siblings(body: Block) -> None:
    """Join the `nest` ops of a function in place, and drop the buffers that then have no reader."""
    handed_on = {x for x in _join_in(body) if x.producer and x.producer.kind is kernel.alloc}
    uses = (op for op in body.walk() if op.kind is not kernel.store)
    if unread := handed_on.difference(x for op in uses for x in op.operands):
        _drop(body, unread)


def _join_in(block: Block) -> Iterator[Value]:
    """Gives the buffers that a map has read, and that the one before it has written."""
    absorbed: set[Op] = set()
    last: tuple[Op, _Map] | None = None
    for op in block.ops:
        if op.kind is not nest:
            for region in op.regions:
                yield from _join_in(region)
            last = last if last and _can_pass(op, last[1]) else None
            continue
        own = _as_map(op)
        if last and own and (both := _joined(last[1], own)):
            absorbed.add(last[0])
            written = {buffer_of(x) for x in last[1].accesses if x.kind is kernel.store}
            yield from (
                buffer_of(x)
                for x in own.accesses
                if x.kind is kernel.load and buffer_of(x) in written
            )
            own, op.regions[0].ops = both, _nest_of(both)
        last = own and (op, own)
    block.ops = [op for op in block.ops if op not in absorbed]


def _drop(block: Block, buffers: set[Value]) -> None:
    block.ops = [op for op in block.ops if buffers.isdisjoint(op.operands + op.results)]
    for region in (region for op in block.ops for region in op.regions):
        _drop(region, buffers)
