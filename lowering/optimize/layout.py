"""Computes what leads to a convolution or pooling with the channels last.

A model with its channels first has a transpose on each side of each such op. Moved back through
the ops between them, the one before a convolution meets the one after the last, and they cancel.
"""

from __future__ import annotations

from graphkiln.ir.core import Module, Op, Value
from graphkiln.ir.graph import convolution, indexing, views
from graphkiln.ir.graph.elementwise import Elementwise
from graphkiln.ir.graph.views import Axes
from graphkiln.lowering.optimize.rewriter import Rewriter
from graphkiln.lowering.optimize.simplify import ALGEBRA

# How many of an op's first operands are images.
_IMAGES = {
    convolution.convolve: 1,
    convolution.convolve_transposed: 1,
    convolution.convolve_filter: 2,
    convolution.pool: 1,
}


def choose_layouts(module: Module) -> Module:
    wanted: dict[Value, Axes] = {}
    moved: dict[Op, Axes] = {}
    for op in reversed(list(module.entry.body.walk())):
        for image in op.operands[: _IMAGES.get(op.kind, 0)]:  # type: ignore[call-overload]
            wanted[image] = tuple(range(image.type.rank))
        order = wanted.get(op.result) if len(op.results) == 1 else None
        if order is not None and (inner := _operand_order(op, order)) is not None:
            wanted |= {x: inner for x in op.operands if x.shape and x not in wanted}
            if list(order) != sorted(order) and op.kind is not views.transpose:
                moved[op] = order
    return _Mover(moved).rewrite(module) if moved else module


def _operand_order(op: Op, order: Axes) -> Axes | None:
    """The order of its operands' axes from which `op` can give its own in `order`."""
    if isinstance(op.kind, Elementwise) or op.kind is indexing.concatenate:
        return order
    if op.kind is views.transpose:
        return tuple(op.attrs["order"][axis] for axis in order)
    if op.kind is views.slice_ and not op.attrs["dropped"]:
        return order
    if op.kind is views.broadcast:
        return tuple(op.attrs["axes"].index(axis) for axis in order if axis in op.attrs["axes"])
    if op.kind is views.reshape:
        # It must only merge axes, or add or drop those of size 1.
        source = op.operands[0].shape
        if (groups := views.split_groups(op.result.shape, source)) is not None:
            merged = [k for axis in order for k in groups[axis]]
            return (*merged, *range(len(merged), len(source)))
    return None


class _Mover(Rewriter):
    def __init__(self, moved: dict[Op, Axes]) -> None:
        super().__init__([ALGEBRA], share=True)
        self._moved = moved

    def _copy(self, op: Op) -> None:
        if (order := self._moved.get(op)) is None:
            super()._copy(op)
            return
        self.location, attrs, inner = op.location, dict(op.attrs), _operand_order(op, order)
        operands = [self._new[x] for x in op.operands]
        operands = [self.emit(views.transpose, x, order=inner) if x.shape else x for x in operands]
        for name in attrs.keys() & {"shape", "starts", "steps", "sizes"}:
            attrs[name] = tuple(attrs[name][axis] for axis in order)
        if "axis" in attrs:
            attrs["axis"] = order.index(attrs["axis"])
        if "axes" in attrs:
            attrs["axes"] = tuple(sorted(map(order.index, attrs["axes"])))
        result = self.emit(op.kind, *operands, **attrs)  # type: ignore[arg-type]
        back = tuple(map(order.index, range(len(order))))
        self._new[op.result] = self.emit(views.transpose, result, order=back)
