"""Turns products, convolutions and pooling into contractions, or into reductions that fuse.

A contraction gets a schedule of its own. It is made wherever a register tile suits the shapes.
"""

from __future__ import annotations

from graphkiln.ir.core import Module, Op, Value
from graphkiln.ir.graph import convolution, elementwise, indexing, reductions, views
from graphkiln.ir.graph.convolution import Geometry
from graphkiln.ir.sizes import Shape, product, symbols_of
from graphkiln.ir.target import Target
from graphkiln.lowering.kernels.contractions import (
    Contraction,
    Padding,
    axes,
    contract,
    contraction_of,
    needed_padding,
    padded_axes,
    remap,
    remap_padded,
    with_shape,
)
from graphkiln.lowering.kernels.phases import by_phases, window_at
from graphkiln.lowering.optimize.rewriter import Rewriter, Rules

_RULES = Rules()

# Below these, packing and passing sums through scratch cost more than a tile saves.
_SHORTEST_SUM, _SMALLEST_PANEL, _FEWEST_MULTIPLICATIONS = 4, 32, 1024


def decompose(module: Module, target: Target) -> Module:
    if not any(op.kind in _RULES for op in module.entry.body.walk()):
        return module
    return _Decomposer(target).rewrite(module)


class _Decomposer(Rewriter):
    def __init__(self, target: Target) -> None:
        # A convolution and the gradient of its filter share their padded input.
        super().__init__([_RULES], share=True)
        self.target = target


def _target(b: Rewriter) -> Target:
    assert isinstance(b, _Decomposer)
    return b.target


def _suits_a_tile(form: Contraction, target: Target) -> bool:
    if target.bare_metal:
        # It has no room for a tile's code, nor for packed copies.
        return False
    in_right = symbols_of(form.right_index)
    *others, (columns, _) = zip(form.shape, axes(len(form.shape)), strict=True)
    rows = product(n for n, axis in others if in_right.isdisjoint(symbols_of((axis,))))
    summed = product(form.summed)
    needs = (
        (rows, 2),
        (columns, 2),
        (summed, _SHORTEST_SUM),
        (summed * columns, _SMALLEST_PANEL),
        (rows * summed * columns, _FEWEST_MULTIPLICATIONS),
    )
    return not any(isinstance(size, int) and size < least for size, least in needs)


@_RULES.on(reductions.matmul)
def multiply_matrices(b: Rewriter, op: Op) -> Value:
    left, right = op.operands
    if _suits_a_tile(form := contraction_of(op), _target(b)):
        return b.emit(contract, left, right, form=form, dtype=left.dtype)
    rank, shape = left.type.rank, (*left.shape, right.shape[-1])
    left = b.emit(views.broadcast, left, shape=shape, axes=tuple(range(rank)))
    right = b.emit(views.broadcast, right, shape=shape, axes=(*range(rank - 2), rank - 1, rank))
    products = b.emit(elementwise.multiply, left, right)
    return b.emit(reductions.reduce, products, combine="add", axes=(rank - 1,))


@_RULES.on(convolution.convolve, convolution.convolve_filter)
def convolve(b: Rewriter, op: Op) -> Value:
    return with_shape(b, _evaluate(b, op, contraction_of(op)), op.result.shape)


@_RULES.on(convolution.convolve_transposed)
def convolve_transposed(b: Rewriter, op: Op) -> Value:
    return by_phases(b, op, lambda form: _evaluate(b, op, form))


def _evaluate(b: Rewriter, op: Op, form: Contraction) -> Value:
    left, right = op.operands
    shape = form.shape + form.summed
    left = _windows(b, left, shape, form.left_index, form.padding, 0)
    right = b.emit(remap, right, shape=shape, index=form.right_index)
    products, summed = b.emit(elementwise.multiply, left, right), range(len(form.shape), len(shape))
    return b.emit(reductions.reduce, products, combine="add", axes=tuple(summed))


@_RULES.on(convolution.pool)
def pool(b: Rewriter, op: Op) -> Value:
    (x,), geometry, combine = op.operands, Geometry.of(op.attrs), op.attrs["combine"]
    window, sizes, rank = op.attrs["window"], op.attrs["sizes"], len(geometry.low)
    item, *places = axes(2 * rank + 2)
    outputs, channel, taps = tuple(places[:rank]), places[rank], tuple(places[rank + 1 :])
    elements = _windows(
        b,
        x,
        op.result.shape + window,
        (item, *geometry.positions(outputs, taps), channel),
        needed_padding(geometry, x.shape[1:-1], window, sizes),
        reductions.identity(combine, x.dtype),
    )
    combined = tuple(range(rank + 2, 2 * rank + 2))
    return b.emit(reductions.reduce, elements, combine=combine, axes=combined)


def _windows(
    b: Rewriter, x: Value, shape: Shape, index: Shape, padding: Padding, fill: float
) -> Value:
    """Testing for the padding is cheap if it is the same test for a whole vector of channels."""
    target, channels = _target(b), x.shape[-1]
    few_channels = isinstance(channels, int) and channels < target.lanes(x.dtype.itemsize)
    if padded_axes(padding) and (target.bare_metal or not few_channels):
        return b.emit(remap_padded, x, shape=shape, index=index, padding=padding, fill=fill)
    x, index = _padded(b, x, index, padding, fill)
    return b.emit(remap, x, shape=shape, index=index)


def _padded(
    b: Rewriter, x: Value, index: Shape, padding: Padding, fill: float
) -> tuple[Value, Shape]:
    """`x` inside its padding, and `index` for that. What computes `x` can write it there."""
    if not padded_axes(padding):
        return x, index
    lows = tuple(low for low, _ in padding)
    shape = tuple(low + n + high for n, (low, high) in zip(x.shape, padding, strict=True))
    frame = b.emit(views.broadcast, b.constant(fill, x.dtype), shape=shape, axes=())
    moved = tuple(at + low for at, low in zip(index, lows, strict=True))
    return b.emit(indexing.update, frame, x, **window_at(lows, x.shape)), moved
