"""Turns matrix products that a register tile does not suit into sums, which fuse like any other."""

from graphkiln.ir.core import Module, Op, Value
from graphkiln.ir.graph import elementwise, reductions, views
from graphkiln.ir.target import Target
from graphkiln.lowering.optimize.rewriter import Rewriter, Rules

_THIN_PRODUCTS, _ALL_PRODUCTS = Rules(), Rules()

# Below these, packing and passing sums through scratch cost more than a tile saves.
_SHORTEST_SUM, _SMALLEST_PANEL, _FEWEST_MULTIPLICATIONS = 4, 32, 1024


def decompose(module: Module, target: Target) -> Module:
    if target.bare_metal:
        return Rewriter([_ALL_PRODUCTS], share=False).rewrite(module)
    if all(op.kind is not reductions.matmul or _is_tiled(op) for op in module.entry.body.walk()):
        return module
    return Rewriter([_THIN_PRODUCTS], share=False).rewrite(module)


def _is_tiled(op: Op) -> bool:
    (rows, summed), columns = op.operands[0].shape[-2:], op.result.shape[-1]
    needs = (
        (rows, 2),
        (columns, 2),
        (summed, _SHORTEST_SUM),
        (summed * columns, _SMALLEST_PANEL),
        (rows * summed * columns, _FEWEST_MULTIPLICATIONS),
    )
    return not any(isinstance(size, int) and size < least for size, least in needs)


@_THIN_PRODUCTS.on(reductions.matmul)
def thin_product(b: Rewriter, op: Op) -> Value | None:
    return None if _is_tiled(op) else sum_of_products(b, op)


@_ALL_PRODUCTS.on(reductions.matmul)
def sum_of_products(b: Rewriter, op: Op) -> Value:
    left, right = op.operands
    rank, shape = left.type.rank, (*left.shape, right.shape[-1])
    left = b.emit(views.broadcast, left, shape=shape, axes=tuple(range(rank)))
    right = b.emit(views.broadcast, right, shape=shape, axes=(*range(rank - 2), rank - 1, rank))
    products = b.emit(elementwise.multiply, left, right)
    return b.emit(reductions.reduce, products, combine="add", axes=(rank - 1,))
