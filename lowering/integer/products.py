"""Rewrites integer products whose operands are bytes in disguise.

    sum((a - za) * (b - zb)) = sum(a * b) - za * sum(b) - zb * sum(a - za)

The first term is the contraction. Its padding holds `za`. The second joins the bias, and the third
is needed only for weights that are not centred on zero. All wraps around as the original does.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from graphkiln.ir.core import Module, Op, Value
from graphkiln.ir.graph import convolution, indexing, reductions, views
from graphkiln.ir.graph import elementwise as ew
from graphkiln.ir.graph.convolution import Geometry
from graphkiln.ir.recipes import converted
from graphkiln.ir.sizes import Shape, Size, is_nonnegative, product, symbols_of
from graphkiln.ir.target import Target
from graphkiln.lowering.constants import known
from graphkiln.lowering.integer.operands import (
    INT8,
    INT32,
    UINT8,
    Narrow,
    along_last_axis,
    as_signed,
    is_zero,
    narrowed,
    one_matrix,
    spread,
    wrapped,
)
from graphkiln.lowering.integer.tiles import DEPTHWISE, as_twins, choose_tile, packed
from graphkiln.lowering.kernels.contractions import (
    Contraction,
    axes,
    contract,
    needed_padding,
    padded_axes,
)
from graphkiln.lowering.kernels.phases import window_at
from graphkiln.lowering.optimize.fold import FOLDING
from graphkiln.lowering.optimize.hoist import hoist
from graphkiln.lowering.optimize.prune import prune
from graphkiln.lowering.optimize.rewriter import Rewriter, Rules
from graphkiln.lowering.optimize.simplify import ALGEBRA

_RULES = Rules()
_PRODUCTS = (reductions.matmul, convolution.convolve)
# Weights that are not constant are laid out on each call, which must serve this many rows, terms
# and columns.
_FEWEST_FOR_PACKING = 4
# So many products of bytes cannot overflow an int32.
_LONGEST_EXACT_SUM = 2**15
_WIDEST_DEPTHWISE_WINDOW = 64


def narrow_products(module: Module, target: Target) -> Module:
    ops = module.entry.body.walk()
    if not any(op.kind in _PRODUCTS and op.result.dtype.kind in "iu" for op in ops):
        return module
    return hoist(prune(_Narrower(target).rewrite(module)))


class _Narrower(Rewriter):
    def __init__(self, target: Target) -> None:
        super().__init__([_RULES, ALGEBRA, FOLDING], share=True)
        self.target = target


def _is_suitable(op: Op, weights: Shape) -> bool:
    """`weights` are the sizes of the summed axes, and then the number of columns."""
    if op.result.dtype.kind not in "iu" or symbols_of(weights) or 0 in op.result.shape + weights:
        return False
    return op.result.dtype.itemsize <= 4 or is_nonnegative(
        _LONGEST_EXACT_SUM - product(weights[:-1])
    )


def _left_operand(b: Rewriter, x: Value) -> Narrow | None:
    found = narrowed(b, x)
    return found if found and not found.zero.shape else None


def _swapped(b: Rewriter, x: Value) -> Value:
    rank = x.type.rank
    return b.emit(views.transpose, x, order=(*range(rank - 2), rank - 1, rank - 2))


@_RULES.on(reductions.matmul)
def multiply_matrices(b: Rewriter, op: Op) -> Value | None:
    x, weights = op.operands[0], one_matrix(op.operands[1])
    if not _is_suitable(op, weights.shape[-2:]):
        return None
    if known(one_matrix(x)) is not None and known(weights) is None and narrowed(b, weights):
        turned = [_swapped(b, op.operands[1]), _swapped(b, one_matrix(x))]
        shape = (*x.shape[:-2], *turned[1].shape[-2:])
        kept = tuple(range(len(shape) - turned[1].type.rank, len(shape)))
        turned[1] = b.emit(views.broadcast, turned[1], shape=shape, axes=kept)
        return _swapped(b, b.emit(reductions.matmul, *turned))
    if (left := _left_operand(b, x)) is None:
        return None
    *batch, row, _, k = axes(x.type.rank + 1)
    form = Contraction(op.result.shape, x.shape[-1:], (*batch, row, k), (), ())
    rows = x.shape[-2] if weights.type.rank > 2 else product(x.shape[:-1])
    return _dense(b, left, weights, form, rows, 1, {})


@_RULES.on(convolution.convolve)
def convolve(b: Rewriter, op: Op) -> Value | None:
    (x, weights), groups, geometry = op.operands, op.attrs["groups"], Geometry.of(op.attrs)
    if not _is_suitable(op, weights.shape) or not isinstance(groups, int):
        return None
    if (left := _left_operand(b, x)) is None:
        return None
    *window, inputs, columns = weights.shape
    shape, rank = op.result.shape, len(window)
    item, *places = axes(2 * rank + 3)
    outputs, column, taps, term = places[:rank], places[rank], places[rank + 1 : -1], places[-1]
    # In the left index, the column counts as the number of its group.
    channel = term + (column * inputs if groups > 1 else 0)
    index = (item, *geometry.positions(tuple(outputs), tuple(taps)), channel)
    padding = needed_padding(geometry, x.shape[1:-1], tuple(window), shape[1:-1])
    form = Contraction(shape, (*window, inputs), index, (*taps, term, column), padding)
    attrs: dict[str, Any] = {"fill": 0}
    if padded_axes(padding):
        if (fill := _as_byte(b, left)) is None:
            return None
        if (number := known(fill)) is None:
            left, form = _inside_padding(b, left, form, fill)
        else:
            attrs["fill"] = int(number)
    is_wide = not all(is_nonnegative(_WIDEST_DEPTHWISE_WINDOW - taps) for taps in window)
    if groups == 1 or inputs != 1 or is_wide:
        # Only where windows are single elements that follow each other do whole images merge.
        is_flat = set(window) | set(geometry.strides) <= {1} and not padded_axes(padding)
        sizes = [n for n in shape[:-1] if n != 1]
        rows = product(sizes if is_flat else sizes[-1:])
        return _dense(b, left, weights, form, rows, groups, attrs)
    return _depthwise(b, left, weights, form, {**attrs, "group": columns // groups})


def _as_byte(b: Rewriter, left: Narrow) -> Value | None:
    """The zero point in the dtype of the bytes, if it is sure to fit."""
    dtype = left.bytes.dtype
    match left.zero.producer:
        case Op(ew.cast, [source]) if source.dtype == dtype:
            return source
    number = known(left.zero)
    fits = number is not None and np.iinfo(dtype).min <= int(number) <= np.iinfo(dtype).max
    return b.emit(ew.cast, left.zero, dtype=dtype) if fits else None


def _inside_padding(
    b: Rewriter, left: Narrow, form: Contraction, fill: Value
) -> tuple[Narrow, Contraction]:
    x, lows = left.bytes, tuple(low for low, _ in form.padding)
    shape = tuple(low + n + high for n, (low, high) in zip(x.shape, form.padding, strict=True))
    frame = b.emit(views.broadcast, fill, shape=shape, axes=())
    framed = b.emit(indexing.update, frame, x, **window_at(lows, x.shape))
    index = tuple(at + low for at, low in zip(form.left_index, lows, strict=True))
    return left._replace(bytes=framed), form._replace(left_index=index, padding=())


def _dense(
    b: Rewriter,
    left: Narrow,
    weights: Value,
    form: Contraction,
    rows: Size,
    groups: int,
    attrs: dict[str, Any],
) -> Value | None:
    assert isinstance(b, _Narrower)
    is_constant, columns = known(weights) is not None, weights.shape[-1] // groups
    assert isinstance(columns, int)
    batch_axes = weights.type.rank - len(form.summed) - 1
    sizes = (product(form.shape[batch_axes:-1]), product(form.summed), columns)
    is_thin = any(isinstance(size, int) and size < _FEWEST_FOR_PACKING for size in sizes)
    if (is_thin and not is_constant) or (right := as_signed(b, weights)) is None:
        return None
    tile = choose_tile(rows, columns, known(right.bytes), b.target)
    panels = packed(b, right.bytes, batch_axes, groups, tile)
    if (contents := known(panels)) is not None:
        panels = b.constant(
            as_twins(contents) if tile.twins else converted(contents, contents.dtype)
        )
    lift = 128 * (tile.is_unsigned - (left.bytes.dtype == UINT8))
    sums = b.emit(
        contract,
        left.bytes,
        panels,
        form=form._replace(right_index=(*form.left_index[:batch_axes], 0)),
        dtype=INT32,
        **attrs,
        **tile.to_attrs(),
        columns=weights.shape[-1],
        group=columns,
        lift=lift,
        aligned=contents is not None,
    )
    lifted = b.emit(ew.add, left.zero, wrapped(b, lift, left.zero))
    sums = _less_zero_point(b, sums, lifted, right.bytes, batch_axes)
    if is_zero(right.zero):
        return sums
    # The sum of each window, for all columns at once unless they see different channels.
    width = 1 if groups == 1 else weights.shape[-1]
    ones = b.constant(np.ones((*weights.shape[batch_axes:-1], width), weights.dtype))
    totals = _dense(
        b, left, ones, form._replace(shape=(*form.shape[:-1], width)), rows, groups, attrs
    )
    assert totals is not None
    totals = b.emit(views.broadcast, totals, shape=sums.shape, axes=tuple(range(sums.type.rank)))
    return b.emit(ew.subtract, sums, b.emit(ew.multiply, totals, spread(b, right.zero, sums)))


def _depthwise(
    b: Rewriter, left: Narrow, weights: Value, form: Contraction, attrs: dict[str, Any]
) -> Value | None:
    if weights.dtype.itemsize > 4:
        return None
    if (array := known(weights)) is not None:
        fitting = (x for x in (INT8, np.int16) if np.array_equal(array.astype(x), array))
        weights = b.constant(converted(array, np.dtype(next(fitting, array.dtype))))
    # With bounds on every spatial axis, the kernel says which taps slide along with which loops.
    rank = left.bytes.type.rank
    form = form._replace(padding=((0, 0), *[(0, 1)] * (rank - 2), (0, 0)))
    sums = b.emit(contract, left.bytes, weights, form=form, dtype=INT32, dot=DEPTHWISE, **attrs)
    return _less_zero_point(b, sums, left.zero, weights, 0)


def _less_zero_point(
    b: Rewriter, sums: Value, zero: Value, weights: Value, batch_axes: int
) -> Value:
    sums = b.emit(ew.cast, sums, dtype=zero.dtype)
    if is_zero(zero):
        return sums
    summed = tuple(range(batch_axes, weights.type.rank - 1))
    wide = b.emit(ew.cast, weights, dtype=zero.dtype)
    totals = b.emit(reductions.reduce, wide, combine="add", axes=summed)
    correction = b.emit(ew.multiply, totals, b.emit(ew.negative, zero))
    kept = (*range(batch_axes), sums.type.rank - 1)
    return b.emit(ew.add, sums, b.emit(views.broadcast, correction, shape=sums.shape, axes=kept))


@_RULES.on(ew.add)
def join_biases(b: Rewriter, op: Op) -> Value | None:
    match op.operands[0].producer:
        case Op(ew.add, [Value(producer=Op(kind)) as sums, first]) if kind is contract:
            parts = [part for x in (first, op.operands[1]) if (part := along_last_axis(b, x))]
            if len(parts) == 2:
                return b.emit(ew.add, sums, spread(b, b.emit(ew.add, *parts), sums))
    return None
