"""Turns matrix products that a register tile does not suit into sums, which fuse like any other."""

from graphkiln.ir.core import Module, Op, Value
from graphkiln.ir.graph import elementwise, reductions, views
from graphkiln.lowering.optimize.rewriter import Rewriter, Rules

_THIN_PRODUCTS = Rules()

# Multiplications in one matrix, below which packing costs more than it saves.
_SMALLEST_TILED = 1024


def decompose(module: Module) -> Module:
    if all(op.kind is not reductions.matmul or _is_tiled(op) for op in module.entry.body.walk()):
        return module
    return Rewriter([_THIN_PRODUCTS], share=False).rewrite(module)


def _is_tiled(op: Op) -> bool:
    sides = (*op.operands[0].shape[-2:], op.result.shape[-1])
    work = sides[0] * sides[1] * sides[2]
    return 1 not in sides and (not isinstance(work, int) or work >= _SMALLEST_TILED)


@_THIN_PRODUCTS.on(reductions.matmul)
def sum_of_products(b: Rewriter, op: Op) -> Value | None:
    if _is_tiled(op):
        return None
    left, right = op.operands
    rank, shape = left.type.rank, (*left.shape, right.shape[-1])
    left = b.emit(views.broadcast, left, shape=shape, axes=tuple(range(rank)))
    right = b.emit(views.broadcast, right, shape=shape, axes=(*range(rank - 2), rank - 1, rank))
    products = b.emit(elementwise.multiply, left, right)
    return b.emit(reductions.reduce, products, combine="add", axes=(rank - 1,))
