"""Chooses the loops that become vectors: at most one on each path through a nest, by cost."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from graphkiln.ir import kernel
from graphkiln.ir.core import Op, Value
from graphkiln.ir.graph import sources
from graphkiln.ir.graph.elementwise import ELEMENTWISE, Elementwise
from graphkiln.ir.sizes import coefficient, symbols_of
from graphkiln.ir.target import Target
from graphkiln.ir.types import BOOL, FLOAT32
from graphkiln.lowering.loops.accumulate import factors_of
from graphkiln.lowering.loops.overlap import is_long_chain

LOOPS = (kernel.for_, kernel.reduce)

_GUESSED_EXTENT = 200
_COST_OF_FOLDING_LANES = 8
# Above this a body has enough independent work to hide the latency of its one accumulator.
_CHEAP_BODY = 12
_ROWS_AT_ONCE = 4
# On a microcontroller, a nest with more than this in it is not worth having once for each lane.
_SMALL_NEST = 64


class Vectors(NamedTuple):
    """Each pass of a loop handles `interleave` vectors of `lanes` elements.

    If `may_overlap`, running a pass twice does no harm, so the last one can reach back.
    """

    lanes: int
    interleave: int
    may_overlap: bool

    @property
    def width(self) -> int:
        return self.lanes * self.interleave


def plan_vectors(ops: Iterable[Op], target: Target) -> dict[Op, Vectors]:
    plan: dict[Op, Vectors] = {}
    for op in ops:
        if op.kind in LOOPS:
            plan |= _best(op, target)[1]
    return plan


def native_lanes(ops: Iterable[Op], target: Target) -> int:
    """As many elements as fill a register, going by the widest array that is read or written."""
    inner = [op for outer in ops for op in outer.walk()]
    widths = [x.dtype.itemsize for op in inner if op.kind is kernel.load for x in op.results]
    widths += [op.operands[0].dtype.itemsize for op in inner if op.kind is kernel.store]
    floats = [max(x.dtype.itemsize, 4) for op in inner for x in op.results if x.dtype.kind == "f"]
    if any(op.kind is sources.size or op.kind is kernel.reduce for op in inner):
        widths.append(
            min(4, max((x.dtype.itemsize for op in inner for x in op.results), default=1))
        )
    return target.lanes(max(floats or widths or [8]))


def _extent(op: Op) -> int:
    extent = op.attrs["extent"]
    return extent if isinstance(extent, int) else _GUESSED_EXTENT


def _best(loop: Op, target: Target) -> tuple[float, dict[Op, Vectors]]:
    body, extent = loop.regions[0].ops, _extent(loop)
    pass_cost = 1.0
    plan: dict[Op, Vectors] = {}
    for op in body:
        cost, inner = _best(op, target) if op.kind in LOOPS else (_scalar_cost(op), {})
        pass_cost += cost
        plan |= inner
    if loop.attrs.get("ordered") or extent < 2 or not _can_vectorize(loop):
        return extent * pass_cost, plan
    if target.bare_metal:
        lanes = min(_microcontroller_lanes(loop, target), extent)
    else:
        plan |= _rows_at_once(loop, plan)
        lanes = min(native_lanes(body, target), extent)
    body_cost = _vector_cost(body, loop.attrs["index"], lanes, set())
    cost = -(-extent // lanes) * (body_cost + 1)
    if loop.kind is kernel.reduce:
        cost += _COST_OF_FOLDING_LANES
    if lanes == 1 or cost >= extent * pass_cost:
        return extent * pass_cost, plan
    interleave = 1 if target.bare_metal else _interleave(loop, lanes)
    return cost, {loop: Vectors(lanes, interleave, not _is_in_place(loop))}


def _microcontroller_lanes(loop: Op, target: Target) -> int:
    """Helium flushes subnormals, so of all work on floats it gets only the sums of products.

    Without it those gain from lanes too: each is a register, and they share their loads.
    """
    inner = list(loop.walk())
    dtypes = {x.dtype for op in inner for x in op.results}
    sums = (op for op in inner if op.kind is kernel.reduce and op.result.dtype == FLOAT32)
    if any(map(factors_of, sums)) and sum(map(_scalar_cost, inner)) <= _SMALL_NEST:
        is_fixed_map = loop.kind is kernel.for_ and isinstance(loop.attrs["extent"], int)
        return 4 if target.has("mve.fp") or (target.has_fma and is_fixed_map) else 1
    if any(dtype.kind == "f" for dtype in dtypes):
        return 1
    return target.lanes(max((dtype.itemsize for dtype in dtypes), default=8))


def _rows_at_once(loop: Op, plan: dict[Op, Vectors]) -> dict[Op, Vectors]:
    """Long reductions of several rows run side by side: one stream cannot fill the memory bus."""
    nested = [op for op in loop.regions[0].walk() if op.regions]
    if loop.kind is not kernel.for_ or len(nested) != 1 or nested[0] not in plan:
        return {}
    (reduction,), cost = nested, sum(map(_scalar_cost, loop.walk()))
    is_large = _extent(loop) >= 4 * _ROWS_AT_ONCE and _extent(reduction) >= _GUESSED_EXTENT
    if reduction.attrs.get("combine") not in ELEMENTWISE or not is_large or cost > _CHEAP_BODY:
        return {}
    if _is_in_place(loop):
        return {}
    inner = plan[reduction]._replace(interleave=min(2, plan[reduction].interleave))
    return {loop: Vectors(1, _ROWS_AT_ONCE, may_overlap=True), reduction: inner}


def _can_vectorize(loop: Op) -> bool:
    """Scratch serves one pass at a time."""
    return not any(op.kind is kernel.alloc for op in loop.walk())


def _is_in_place(loop: Op) -> bool:
    inner = list(loop.walk())
    written = {op.operands[1] for op in inner if op.kind is kernel.store}
    return any(op.kind is kernel.load and op.operands[0] in written for op in inner)


def _interleave(loop: Op, lanes: int) -> int:
    """Several vectors at once hide the latency of accumulators and the cost of a short loop."""
    inner = [op for op in loop.walk() if not op.regions]
    cost = sum(map(_scalar_cost, inner))
    index = loop.attrs["index"]
    if any(coefficient(op.attrs.get("at", 0), index) not in (0, 1) for op in inner):
        return 1
    accumulates = any(op.kind is kernel.reduce for op in loop.walk())
    slow = sum(map(is_long_chain, inner))
    factor = 4 if (cost <= _CHEAP_BODY if accumulates else slow == 1) else 2
    if any(x.dtype == BOOL for op in inner for x in op.results) and lanes * factor > 64:
        factor = 1
    extent = loop.attrs["extent"]
    while (
        factor > 1
        and isinstance(extent, int)
        and extent % (factor * lanes)
        and extent < 8 * factor * lanes
    ):
        factor //= 2
    return factor


def _scalar_cost(op: Op) -> float:
    if isinstance(op.kind, Elementwise):
        return op.kind.cost
    return float(op.kind in (kernel.load, kernel.store))


def _vector_cost(ops: Iterable[Op], index: str, lanes: int, varying: set[Value]) -> float:
    total = 0.0
    for op in ops:
        if op.kind in LOOPS:
            total += _extent(op) * (_vector_cost(op.regions[0].ops, index, lanes, varying) + 1)
            varying.update(op.results)
        elif op.kind in (kernel.load, kernel.store):
            offsets = op.operands[1 if op.kind is kernel.load else 2 :]
            stride = coefficient(op.attrs["at"], index)
            if varying.isdisjoint(offsets) and stride in (0, 1, -1):
                total += 1
            else:
                # A symbolic stride is tested as the loop runs, and often turns out to be 1.
                total += 1.5 * lanes if isinstance(stride, int) else lanes
            if stride != 0 or not varying.isdisjoint(offsets):
                varying.update(op.results)
        else:
            total += _scalar_cost(op)
            uses_index = op.kind is sources.size and index in symbols_of((op.attrs["value"],))
            if uses_index or not varying.isdisjoint(op.operands):
                varying.update(op.results)
    return total
