"""Chooses the loops that become vectors: at most one on each path through a nest, by cost."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from graphkiln.ir import kernel
from graphkiln.ir.core import Op, Value
from graphkiln.ir.floats import kind_of
from graphkiln.ir.graph import sources
from graphkiln.ir.graph.elementwise import ELEMENTWISE, Elementwise
from graphkiln.ir.sizes import is_nonnegative, symbols_of
from graphkiln.ir.target import Target
from graphkiln.ir.types import BOOL, FLOAT32
from graphkiln.lowering.loops.accumulate import factors_of
from graphkiln.lowering.loops.overlap import is_long_chain
from graphkiln.lowering.strides import (
    ACCESSES,
    WIDEST_SHUFFLED_STRIDE,
    crosswise,
    interleaved_stores,
    is_in_place,
    jumps_along,
    moving_with,
    usual_stride,
)

LOOPS = (kernel.for_, kernel.reduce)

_GUESSED_EXTENT, _FEW_PASSES = 200, 4
_COST_OF_FOLDING_LANES = 8
_COST_OF_TRANSPOSING = 3
# Above this a body has enough independent work to hide the latency of its one accumulator.
_CHEAP_BODY = 12
_ROWS_AT_ONCE = 4
# On a microcontroller, a nest with more than this in it is not worth having once for each lane.
_SMALL_NEST = 64


class Vectors(NamedTuple):
    """Each pass of a loop handles `interleave` vectors of `lanes` elements.

    If `may_overlap`, running a pass twice does no harm, so the last one can reach back. With
    `shuffles`, elements that lie apart are moved in whole vectors where they can be.
    """

    lanes: int
    interleave: int
    may_overlap: bool
    shuffles: bool = False

    @property
    def width(self) -> int:
        return self.lanes * self.interleave


def plan_vectors(ops: Iterable[Op], target: Target, *, shuffles: bool = False) -> dict[Op, Vectors]:
    shuffles = shuffles and not target.bare_metal
    plan: dict[Op, Vectors] = {}
    for op in ops:
        if op.kind in LOOPS:
            plan |= _best(op, target, shuffles)[1]
    return plan


def native_lanes(ops: Iterable[Op], target: Target) -> int:
    """As many elements as fill a register, going by the widest array that is read or written."""
    inner = [op for outer in ops for op in outer.walk()]
    widths = [x.dtype.itemsize for op in inner if op.kind is kernel.load for x in op.results]
    widths += [op.operands[0].dtype.itemsize for op in inner if op.kind is kernel.store]
    floats = [
        max(x.dtype.itemsize, 4) for op in inner for x in op.results if kind_of(x.dtype) == "f"
    ]
    if any(op.kind is sources.size or op.kind is kernel.reduce for op in inner):
        widths.append(
            min(4, max((x.dtype.itemsize for op in inner for x in op.results), default=1))
        )
    return target.lanes(max(floats or widths or [8]))


def _extent(op: Op) -> int:
    extent = op.attrs["extent"]
    if isinstance(extent, int):
        return extent
    return 1 if is_nonnegative(_FEW_PASSES - extent) else _GUESSED_EXTENT


def _best(loop: Op, target: Target, shuffles: bool) -> tuple[float, dict[Op, Vectors]]:
    body, extent = loop.regions[0].ops, _extent(loop)
    pass_cost = 1.0
    plan: dict[Op, Vectors] = {}
    for op in body:
        cost, inner = _best(op, target, shuffles) if op.kind in LOOPS else (_scalar_cost(op), {})
        pass_cost += cost
        plan |= inner
    if loop.attrs.get("ordered") or extent < 2 or not _can_vectorize(loop):
        return extent * pass_cost, plan
    if target.bare_metal:
        lanes = min(_microcontroller_lanes(loop, target), extent)
    else:
        plan |= _rows_at_once(loop, plan)
        lanes = min(native_lanes(body, target), extent)
    index = loop.attrs["index"]
    shuffled = _shuffled_accesses(loop) if shuffles and lanes.bit_count() == 1 else {}
    body_cost = _vector_cost(body, index, lanes, set(), shuffled)
    if shuffles and lanes.bit_count() > 1:
        body_cost *= 2  # Such a vector is moved in pieces.
    cost = -(-extent // lanes) * (body_cost + 1)
    if loop.kind is kernel.reduce:
        cost += _COST_OF_FOLDING_LANES * (1 if loop.attrs["combine"] in ELEMENTWISE else 4)
    if lanes == 1 or cost >= extent * pass_cost:
        return extent * pass_cost, plan
    interleave = 1 if target.bare_metal else _interleave(loop, lanes)
    return cost, {loop: Vectors(lanes, interleave, not is_in_place(loop), bool(shuffled))}


def _shuffled_accesses(loop: Op) -> dict[Op, float]:
    """What those cost that jump from lane to lane, but can still be moved in whole vectors."""
    index, costs = loop.attrs["index"], dict[Op, float]()
    jumping = [op for op in loop.walk() if jumps_along(op, index)]
    if not jumping:
        return costs
    for op in jumping:
        stride = usual_stride(op, index)
        if (
            op.kind is kernel.load
            and isinstance(stride, int)
            and abs(stride) <= WIDEST_SHUFFLED_STRIDE
        ):
            costs[op] = abs(stride)
    moved = [x for op in loop.regions[0].walk() if op.regions for x in crosswise(op, index)]
    moved += interleaved_stores(loop.regions[0].ops, index)
    return costs | dict.fromkeys(moved, _COST_OF_TRANSPOSING)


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
    if any(kind_of(dtype) == "f" for dtype in dtypes):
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
    if is_in_place(loop):
        return {}
    inner = plan[reduction]._replace(interleave=min(2, plan[reduction].interleave))
    return {loop: Vectors(1, _ROWS_AT_ONCE, may_overlap=True), reduction: inner}


def _can_vectorize(loop: Op) -> bool:
    """Scratch serves one pass at a time, and all lanes must go through the same inner loops."""
    extents = symbols_of(op.attrs["extent"] for op in loop.walk() if op.regions)
    return loop.attrs["index"] not in extents and all(
        op.kind is not kernel.alloc for op in loop.walk()
    )


def _interleave(loop: Op, lanes: int) -> int:
    """Several vectors at once hide the latency of accumulators and the cost of a short loop."""
    inner = [op for op in loop.walk() if not op.regions]
    cost = sum(map(_scalar_cost, moving_with(loop)))
    index = loop.attrs["index"]
    is_strided = any(op.kind in ACCESSES and usual_stride(op, index) not in (0, 1) for op in inner)
    if is_strided or "jammed" in loop.attrs:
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


def _vector_cost(
    ops: Iterable[Op], index: str, lanes: int, varying: set[Value], shuffled: Mapping[Op, float]
) -> float:
    total = 0.0
    for op in ops:
        if op.kind in LOOPS:
            total += _extent(op) * (
                _vector_cost(op.regions[0].ops, index, lanes, varying, shuffled) + 1
            )
            varying.update(op.results)
        elif op.kind in (kernel.load, kernel.store):
            offsets = op.operands[1 if op.kind is kernel.load else 2 :]
            stride = usual_stride(op, index)
            if op in shuffled:
                total += shuffled[op]
            elif varying.isdisjoint(offsets) and stride in (0, 1, -1):
                total += 1
            else:
                total += 1.5 * lanes
            if stride != 0 or not varying.isdisjoint(offsets):
                varying.update(op.results)
        else:
            total += _scalar_cost(op)
            uses_index = op.kind is sources.size and index in symbols_of((op.attrs["value"],))
            if uses_index or not varying.isdisjoint(op.operands):
                varying.update(op.results)
    return total
