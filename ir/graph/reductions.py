"""Primitives that combine elements along axes."""

from __future__ import annotations

import math
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from graphkiln.ir.core import Array, Value, require
from graphkiln.ir.floats import is_half, kind_of
from graphkiln.ir.graph.contributions import Contribution, Product
from graphkiln.ir.graph.elementwise import ELEMENTWISE
from graphkiln.ir.graph.primitive import Primitive, checked_axes
from graphkiln.ir.sizes import Size, product
from graphkiln.ir.types import BOOL, INT64, DType, TensorType

if TYPE_CHECKING:
    from graphkiln.ir.graph.rule_builder import RuleBuilder

Axes = tuple[int, ...]


def identity(combine: str, dtype: DType) -> float:
    """What `combine` gives for no elements."""
    match combine:
        case "add" | "bitwise_or" | "bitwise_xor":
            return 0
        case "multiply":
            return 1
        case "bitwise_and":
            return 1 if dtype == BOOL else -1 if dtype.kind == "i" else np.iinfo(dtype).max
        case "maximum":
            return -math.inf if kind_of(dtype) == "f" else np.iinfo(dtype).min
        case "minimum":
            return math.inf if kind_of(dtype) == "f" else np.iinfo(dtype).max
    require(combine in ("fmax", "fmin"), f"cannot reduce with {combine}")
    return math.nan


def is_summable(dtype: DType) -> bool:
    """The others are widened before a product or a search."""
    return dtype != BOOL and not is_half(dtype)


def check_combiner(combine: str, dtype: DType) -> None:
    scalar = TensorType((), dtype)
    require(ELEMENTWISE[combine].infer(scalar, scalar) == scalar, f"{combine} changes the dtype")


def combiner_vjp(b: RuleBuilder, combine: str, grad: Value, left: Value, right: Value) -> list[Any]:
    """The cotangents of both operands of one application of `combine`."""
    kind = ELEMENTWISE[combine]
    given = kind.vjp(b, grad, b.emit(kind, left, right), left, right) if kind.vjp else (None, None)
    return [x or b.full(grad.type, 0) for x in given]


def _without(x: TensorType, axes: Axes, dtype: DType) -> TensorType:
    checked_axes(axes, x.rank)
    return TensorType(tuple(n for axis, n in enumerate(x.shape) if axis not in axes), dtype)


def _reduce_type(x: TensorType, *, combine: str, axes: Axes) -> TensorType:
    check_combiner(combine, x.dtype)
    identity(combine, x.dtype)
    require(not is_half(x.dtype), f"{x.dtype} is reduced in float32")
    return _without(x, axes, x.dtype)


def _reduce(x: Array, *, combine: str, axes: Axes) -> Array:
    start = x.dtype.type(identity(combine, x.dtype))
    return np.asarray(getattr(np, combine).reduce(x, axes, x.dtype, initial=start))


def _reduce_vjp(
    b: RuleBuilder, grad: Value, out: Value, x: Value, *, combine: str, axes: Axes
) -> list[Value]:
    kept = [axis for axis in range(x.type.rank) if axis not in axes]
    if combine == "add":
        return [b.spread(grad, x.shape, kept)]
    if combine == "multiply":
        others = _product_of_the_others(b, x, [*kept, *axes], len(kept))
        return [b.apply("strong_multiply", b.spread(grad, x.shape, kept), others)]
    # The elements that are the extreme share its cotangent.
    chosen = b.cast(b.apply("equal", x, b.spread(out, x.shape, kept)), x.dtype)
    share = b.apply("divide", grad, (b.formula(b.sum(chosen, axes)).apply("maximum", 1)).value)
    return [b.apply("strong_multiply", b.spread(share, x.shape, kept), chosen)]


def _product_of_the_others(b: RuleBuilder, x: Value, order: list[int], kept: int) -> Value:
    """Dividing the whole product by each element would fail for zeros."""
    moved = b.transpose(x, order)
    outer, length = moved.shape[:kept], product(moved.shape[kept:])

    def of_those_before(rows: Value) -> Value:
        ones = b.full(TensorType((*outer, 1), x.dtype), 1)
        joined = b.concatenate([ones, rows], kept)
        return b.part(b.emit(scan, joined, combine="multiply", axis=kept), kept, 0, length)

    rows = b.reshape(moved, (*outer, length))
    after = b.flip(of_those_before(b.flip(rows, kept)), kept)
    others = b.reshape(b.apply("multiply", of_those_before(rows), after), moved.shape)
    return b.transpose(others, [*map(order.index, sorted(order))])


# `combine` names an elementwise op that has an identity. Elements are combined in any order.
reduce = Primitive("reduce", _reduce_type, _reduce, _reduce_vjp)


def _position_type(x: TensorType, *, axis: int) -> TensorType:
    require(is_summable(x.dtype), f"{x.dtype} is widened before it is searched")
    return _without(x, (axis,), INT64)


def _position(name: str, x: Array, *, axis: int) -> Array:
    return np.asarray(getattr(x, name)(axis), INT64)


# The first position of the extreme, which is NaN if there is one. The axis must not be empty.
argmax = Primitive("argmax", _position_type, partial(_position, "argmax"), vjp=None)
argmin = Primitive("argmin", _position_type, partial(_position, "argmin"), vjp=None)


def _scan_type(x: TensorType, *, combine: str, axis: int) -> TensorType:
    check_combiner(combine, x.dtype)
    checked_axes((axis,), x.rank)
    return x


def _scan_vjp(
    b: RuleBuilder, grad: Value, out: Value, x: Value, *, combine: str, axis: int
) -> list[Value]:
    if combine == "add":
        return [b.flip(b.emit(scan, b.flip(grad, axis), combine="add", axis=axis), axis)]
    last = x.shape[axis] - 1

    def step_back(number: Size, grad: Value) -> list[Value]:
        k = last - number
        operands = b.part(grad, axis, k), b.part(out, axis, k - 1), b.part(x, axis, k)
        earlier, own = combiner_vjp(b, combine, *operands)
        earlier = b.apply("add", b.part(grad, axis, k - 1), earlier)
        return [b.with_part(b.with_part(grad, own, axis, k), earlier, axis, k - 1)]

    return [*b.repeat(last, step_back, grad)]


# The running results of any elementwise op of two operands, strictly from first to last.
scan = Primitive(
    "scan",
    _scan_type,
    lambda x, *, combine, axis: getattr(np, combine).accumulate(x, axis, x.dtype),
    _scan_vjp,
)


def _matmul_type(x: TensorType, y: TensorType) -> TensorType:
    require(x.dtype == y.dtype and is_summable(x.dtype), "wrong dtypes in matmul")
    fits = x.rank == y.rank >= 2 and (*x.shape[:-2], x.shape[-1]) == y.shape[:-1]
    require(fits, f"cannot multiply {x.shape} by {y.shape}")
    return TensorType((*x.shape[:-1], y.shape[-1]), x.dtype)


def _matmul_vjp(b: RuleBuilder, grad: Value, out: Value, x: Value, y: Value) -> list[Contribution]:
    flip, rank = b.transpose_matrices, x.type.rank
    if b.masked:
        x, y = _where_it_counts(b, x, grad, rank - 1), _where_it_counts(b, y, grad, rank - 2)
    if rank == 2:
        return [Product(flip(grad), flip(y)), Product(x, grad)]
    return [b.emit(matmul, grad, flip(y)), b.emit(matmul, flip(x), grad)]


def _where_it_counts(b: RuleBuilder, factor: Value, grad: Value, axis: int) -> Value:
    """`factor` without the infinities and NaN of the rows or columns whose cotangent is zero.

    Such an element spoils its whole row or column of the product, so all of that is masked.
    """
    used = b.emit(reduce, b.formula(grad).differs(0).value, combine="bitwise_or", axes=(axis,))
    others = [k for k in range(factor.type.rank) if k != axis]
    elements = b.formula(factor)
    kept = b.formula(b.spread(used, factor.shape, others)) | (elements.apply("absolute") < math.inf)
    return kept.where(elements, 0).value


# Matrices in the last two axes; the axes before them are equal.
matmul = Primitive("matmul", _matmul_type, np.matmul, _matmul_vjp)
