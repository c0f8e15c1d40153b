"""Decides which arrays of a block are put in memory. The others are computed where they are read.

Walking backwards, each array learns at which indices, inside which loops, it is read. It is fused
into its reader if that computes no element twice. An array that one kernel reads several times, but
a row at a time, is kept in a scratch row. These are choices of speed alone: any plan is correct.
"""

from __future__ import annotations

import itertools
from typing import NamedTuple

from graphkiln.ir.core import Block, Op, Value, free_values
from graphkiln.ir.graph import indexing, recurrence, sources, views
from graphkiln.ir.graph.elementwise import Elementwise
from graphkiln.ir.sizes import Shape, is_nonnegative, product, symbols_of
from graphkiln.ir.target import Target
from graphkiln.lowering.kernels.contractions import attend, contract, remap, remap_padded
from graphkiln.lowering.kernels.spaces import (
    REDUCTIONS,
    Loop,
    interleave,
    is_linear_view,
    loops_over,
    reduced_axes,
    source_index,
)

# Bounds a kernel's size, and the recursion that builds it.
_LONGEST_CHAIN = 100
# How many simple ops are cheaper to repeat than to pass through memory.
_CHEAP_FROM_INDICES, _CHEAP_FROM_MEMORY, _CHEAP_FOR_A_ROW = 8, 1, 4
# Shorter rows leave vectors half empty, where the whole array would fill them.
_SHORTEST_SCRATCH_ROW = 16


class FusionPlan(NamedTuple):
    stored: set[Value]
    # For each array that is kept in scratch, the axes that the scratch spans.
    scratch_axes: dict[Value, tuple[int, ...]]


class _Read(NamedTuple):
    """Loops have unique names, and the first `outer` of them are those of the kernel's result."""

    position: Shape
    loops: tuple[Loop, ...]
    kernel: int
    outer: int

    def at(self, index: Shape) -> _Read:
        """The read of `index` from the same place, lifted out of the loops that it ignores."""
        names, loops = symbols_of(index), self.loops
        while loops and loops[-1].name not in names:
            loops = loops[:-1]
        return _Read(index, loops, self.kernel, self.outer)

    @property
    def repeats(self) -> bool:
        names = symbols_of(self.position)
        return any(loop.name not in names for loop in self.loops)


def plan_fusion(block: Block, target: Target) -> FusionPlan:
    return _Planner(block, target).plan


class _Planner:
    def __init__(self, block: Block, target: Target) -> None:
        self.target = target
        self.plan = FusionPlan(set(), {})
        self.names = (f"#{number}" for number in itertools.count())
        self.kernels = itertools.count()
        self.reads: dict[Value, set[_Read]] = {}
        self.depths: dict[Value, int] = {}
        self.in_memory: set[Value] = set()  # With any strides.
        self.dense: set[Value] = set()
        self.in_regions: set[Value] = set()
        self.picks_rows: set[Value] = set()
        self.costs = _repetition_costs(block)
        self.narrowed = _narrowed_sums(block)
        for op in reversed(block.ops):
            self.visit(op)

    def whole(self, shape: Shape) -> _Read:
        """The reads of a new kernel that runs through `shape`."""
        loops, index = loops_over(shape, self.names)
        return _Read(index, tuple(loops), next(self.kernels), len(loops))

    def read(self, value: Value, read: _Read, depth: int = 0) -> None:
        if value.shape:
            self.reads.setdefault(value, set()).add(read)
            self.depths[value] = max(depth + 1, self.depths.get(value, 0))

    def visit(self, op: Op) -> None:
        if op.regions:
            self.in_regions.update(free_values(op))
        elif op.kind in (indexing.update, indexing.scatter):
            self.dense.add(op.operands[0])
            for operand in op.operands[1:]:
                self.read(operand, self.whole(operand.shape))
        elif op.kind is views.reshape and not is_linear_view(op):
            self.dense.add(op.operands[0])
        elif is_fusible(op):
            self.place(op)
        elif addressed := addressed_operands(op):
            self.in_memory.update(addressed)
        else:
            for operand in op.operands:
                self.read(operand, self.whole(operand.shape))

    def place(self, op: Op) -> None:
        value = op.result
        reads, depth = self.reads.get(value, set()), self.depths.get(value, 0)
        if not value.shape:
            reads, depth = {self.whole(())}, 0
        elif self.needs_memory(op, depth) or not self.fuses(op, reads):
            row = None if self.needs_memory(op, depth) else self.scratch_row(op, reads)
            if row is None:
                self.plan.stored.add(value)
            reads, depth = {row or self.whole(value.shape)}, depth if row else 0
        elif isinstance(op.kind, views.View):
            for needs in (self.in_memory, self.in_regions):
                if value in needs:
                    needs.add(op.operands[0])
        for read in reads:
            self.read_operands(op, read, depth)

    def needs_memory(self, op: Op, depth: int) -> bool:
        value = op.result
        if value in self.dense or value in self.narrowed or depth > _LONGEST_CHAIN:
            return True
        if isinstance(op.kind, views.View):
            return False
        return value in self.in_memory or (value in self.in_regions and bool(op.operands))

    def fuses(self, op: Op, reads: set[_Read]) -> bool:
        if isinstance(op.kind, views.View):
            return True
        cost = self.costs.get(op.result)
        # A row that is picked straight from the caller's indices can be fetched ahead.
        if cost and (
            cost.is_cheap or (op.result in self.picks_rows and cost.work <= _CHEAP_FOR_A_ROW)
        ):
            return True
        if len(reads) != 1:
            return False
        (read,) = reads
        if op.kind in REDUCTIONS and len(read.loops) < read.outer:
            # Outside the innermost loop it can only be vectorised along its own last axis.
            along_rows = op.operands[0].type.rank - 1 in reduced_axes(op)
            return along_rows and bool(read.loops) and not read.repeats
        return not read.repeats

    def scratch_row(self, op: Op, reads: set[_Read]) -> _Read | None:
        """The read that fills a scratch row from which all of `reads` can be served."""
        if len({read.kernel for read in reads}) != 1 or op.kind is contract:
            return None
        value, first = op.result, next(iter(reads))
        for count in range(min(first.outer, *(len(read.loops) for read in reads)), 0, -1):
            outer = first.loops[:count]
            inner = {loop.name for read in reads for loop in read.loops[count:]}
            axes = tuple(
                axis
                for axis, at in enumerate(first.position)
                if symbols_of((at,)) & inner or any(read.position[axis] != at for read in reads)
            )
            fixed = tuple(at for axis, at in enumerate(first.position) if axis not in axes)
            if not symbols_of(fixed).issuperset(loop.name for loop in outer):
                continue
            row = tuple(value.shape[axis] for axis in axes)
            length, longest = product(row), self.target.l2_bytes // 4 // value.dtype.itemsize
            if isinstance(length, int) and not _SHORTEST_SCRATCH_ROW <= length <= longest:
                return None
            self.plan.scratch_axes[value] = axes
            loops, index = loops_over(row, self.names)
            return first._replace(position=interleave(fixed, axes, index), loops=(*outer, *loops))
        return None

    def read_operands(self, op: Op, read: _Read, depth: int) -> None:
        addressed = addressed_operands(op)
        self.in_memory.update(addressed)
        if isinstance(op.kind, views.View):
            self.read(op.operands[0], read.at(source_index(op, read.position)), depth)
        elif op.kind in REDUCTIONS:
            (source,), axes = op.operands, reduced_axes(op)
            loops, index = loops_over(tuple(source.shape[axis] for axis in axes), self.names)
            inside = read._replace(loops=(*read.loops, *loops))
            self.read(source, inside.at(interleave(read.position, axes, index)), depth)
        elif op.kind is indexing.gather:
            for indices in op.operands[1:]:
                if is_nonnegative(
                    product(op.result.shape[indices.type.rank :]) - _SHORTEST_SCRATCH_ROW
                ):
                    self.picks_rows.add(indices)
                self.read(indices, read.at(read.position[: indices.type.rank]), depth)
        elif not addressed:
            for operand in op.operands:
                self.read(operand, read, depth)


def addressed_operands(op: Op) -> tuple[Value, ...]:
    """The operands that `op` reads from memory, with any strides."""
    if op.kind in (contract, remap, remap_padded):
        return op.operands
    if op.kind in (attend, recurrence.lstm_steps):
        return tuple(x for x in op.operands if x.shape)
    return op.operands[:1] if op.kind is indexing.gather else ()


def is_fusible(op: Op) -> bool:
    """Whether one element of the result of `op` can be computed on its own."""
    kinds = (*REDUCTIONS, contract, remap_padded, indexing.gather, sources.iota, sources.empty)
    return isinstance(op.kind, Elementwise) or op.kind in kinds or is_linear_view(op)


def _narrowed_sums(block: Block) -> set[Value]:
    """Where the int32 sums of a product of bytes become narrow, which is the place to store them.

    A reader that cannot be their epilogue would otherwise have the sums themselves stored.
    """
    wide: set[Value] = set()
    narrow: set[Value] = set()
    for op in block.ops:
        if op.kind is contract and "dot" in op.attrs:
            wide.add(op.result)
        elif isinstance(op.kind, Elementwise | views.View) and not wide.isdisjoint(op.operands):
            is_narrow = op.result.dtype.kind in "iu" and op.result.dtype.itemsize < 4
            (narrow if is_narrow else wide).add(op.result)
    return narrow


class _Cost(NamedTuple):
    work: int
    loads: bool

    @property
    def is_cheap(self) -> bool:
        return self.work <= (_CHEAP_FROM_MEMORY if self.loads else _CHEAP_FROM_INDICES)


def _repetition_costs(block: Block) -> dict[Value, _Cost]:
    """For arrays of elementwise ops, the work in one element if nothing before them is stored."""
    costs: dict[Value, _Cost] = {}
    for op in block.ops:
        if op.kind in (sources.iota, sources.empty):
            costs[op.result] = _Cost(0, False)
        elif isinstance(op.kind, Elementwise | views.View):
            parts = [costs.get(x, _Cost(0, True)) for x in op.operands if x.shape]
            work = sum(part.work for part in parts)
            work += op.kind.cost if isinstance(op.kind, Elementwise) else 0
            cost = _Cost(min(work, 1000), any(part.loads for part in parts))
            # What is broadcast and not cheap is computed once, however often it is read.
            is_spread = (
                op.kind is views.broadcast and op.result.type.size != op.operands[0].type.size
            )
            costs[op.result] = _Cost(0, True) if is_spread and not cost.is_cheap else cost
    return costs
