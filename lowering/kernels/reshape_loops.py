"""Changes to a freshly built nest, made in place: merging its loops, and making it a product."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from graphkiln.ir import kernel
from graphkiln.ir.core import Block, Op
from graphkiln.ir.graph import sources
from graphkiln.ir.sizes import Shape, Size, coefficient, substitute, symbol
from graphkiln.lowering.kernels.contractions import locate, padded_axes
from graphkiln.lowering.kernels.nest import Nest
from graphkiln.lowering.kernels.spaces import Loop, loops_over

_OFFSET_ATTRS = {kernel.load: "at", kernel.store: "at", sources.size: "value"}


def _offset_holders(block: Block) -> Iterator[tuple[Op, str]]:
    return ((op, _OFFSET_ATTRS[op.kind]) for op in block.walk() if op.kind in _OFFSET_ATTRS)


def _merge(outer: Loop, inner: Loop, body: Block, others: list[Size]) -> bool:
    """If all offsets run on evenly from one pass of `outer` to the next, leave `outer` out."""
    holders = list(_offset_holders(body))
    for offset in (*others, *(op.attrs[name] for op, name in holders)):
        if coefficient(offset, outer.name) != coefficient(offset, inner.name) * inner.extent:
            return False
    for op, name in holders:
        op.attrs[name] = substitute(op.attrs[name], {outer.name: 0})
    others[:] = [substitute(offset, {outer.name: 0}) for offset in others]
    return True


def _loop(op: Op) -> Loop:
    return Loop(op.attrs["index"], op.attrs["extent"])


def merge_loops(ops: Iterable[Op], others: list[Size]) -> None:
    """Turn nested loops over contiguous memory into one. `others` are offsets that count too."""
    for op in ops:
        if op.kind not in (kernel.for_, kernel.reduce):
            continue
        body = op.regions[0]
        merge_loops(body.ops, others)
        inner, end = body.ops[0], body.ops[-1]
        if len(body.ops) != 2 or inner.kind is not op.kind or inner.results != end.operands:
            continue
        how = "ordered" if op.kind is kernel.for_ else "combine"
        if op.attrs[how] != inner.attrs[how] or op.attrs[how] in ("argmax", "argmin"):
            continue
        if _merge(_loop(op), _loop(inner), inner.regions[0], others):
            op.attrs = {**inner.attrs, "extent": op.attrs["extent"] * inner.attrs["extent"]}
            op.regions = inner.regions


def _flatten(ops: list[Op]) -> tuple[list[Loop], list[Op]] | None:
    """The loops and other ops of a nest that is a single chain of unordered loops."""
    loops: list[Loop] = []
    plain: list[Op] = []
    while True:
        nested = [op for op in ops if op.regions]
        plain += (op for op in ops if not op.regions and op.kind is not kernel.yield_)
        if not nested:
            return loops, plain
        if len(nested) > 1 or nested[0].kind is not kernel.for_ or nested[0].attrs["ordered"]:
            return None
        loops.append(_loop(nested[0]))
        ops = nested[0].regions[0].ops


def as_epilogue(nest: Nest, at: Shape) -> list[Op] | None:
    """The nest as the epilogue of the one product that it reads, each element once, at `at`."""
    flat = _flatten(nest.ops)
    if flat is None or len(nest.products) != 1:
        return None
    (product,), (found, plain) = nest.products, flat
    wanted = [(position, n) for position, n in zip(at, product.value.shape, strict=True) if n != 1]
    by_position: dict[Size, Loop] = {symbol(loop.name): loop for loop in found}
    if len(wanted) != len(found) or set(wanted) != {(x, y.extent) for x, y in by_position.items()}:
        return None
    op = product.value.producer
    assert op is not None
    (left, right), form = op.operands, op.attrs["form"]
    summed, summed_at = loops_over(form.summed, nest.names)
    left_index = locate(form.left_index, at + summed_at)
    left_place = nest.places.address(left, left_index)
    right_place = nest.places.address(right, locate(form.right_index, at + summed_at))
    assert left_place and right_place

    body = Block()
    body.arguments, body.ops = [product.element], [*plain, Op(kernel.yield_)]
    loops, padded = [by_position[position] for position, _ in wanted], padded_axes(form.padding)
    offsets = [left_place.at, right_place.at, *(left_index[axis] for axis in padded)]
    # The last loop stays apart, since it is the one that runs across vectors.
    for outer in reversed(range(len(loops) - 2)):
        first, second = loops[outer : outer + 2]
        if _merge(first, second, body, offsets):
            loops[outer : outer + 2] = [Loop(second.name, first.extent * second.extent)]
    summed = summed or [Loop(next(nest.names), 1)]
    indices, extents = zip(*loops, *summed, strict=True)
    attrs = {"indices": indices, "extents": extents, "summed": len(summed)}
    attrs |= {"left_at": offsets[0], "right_at": offsets[1]}
    if padded:
        attrs["bounds"] = tuple(zip(offsets[2:], (left.shape[k] for k in padded), strict=True))
    attrs |= {name: x for name, x in op.attrs.items() if name not in ("form", "dtype")}
    buffers = (left_place.buffer, right_place.buffer)
    return [Op(kernel.contract, buffers, (), attrs, [body], op.location)]
