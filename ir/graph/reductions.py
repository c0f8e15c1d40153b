"""Primitives that combine elements along axes."""

from __future__ import annotations

import math
from functools import partial

import numpy as np

from graphkiln.ir.core import Array, require
from graphkiln.ir.graph.elementwise import ELEMENTWISE
from graphkiln.ir.graph.primitive import Primitive, checked_axes
from graphkiln.ir.types import BOOL, FLOAT16, INT64, DType, TensorType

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
            return -math.inf if dtype.kind == "f" else np.iinfo(dtype).min
        case "minimum":
            return math.inf if dtype.kind == "f" else np.iinfo(dtype).max
    require(combine in ("fmax", "fmin"), f"cannot reduce with {combine}")
    return math.nan


def check_combiner(combine: str, dtype: DType) -> None:
    scalar = TensorType((), dtype)
    require(ELEMENTWISE[combine].infer(scalar, scalar) == scalar, f"{combine} changes the dtype")


def _without(x: TensorType, axes: Axes, dtype: DType) -> TensorType:
    checked_axes(axes, x.rank)
    return TensorType(tuple(n for axis, n in enumerate(x.shape) if axis not in axes), dtype)


def _reduce_type(x: TensorType, *, combine: str, axes: Axes) -> TensorType:
    check_combiner(combine, x.dtype)
    identity(combine, x.dtype)
    require(x.dtype != FLOAT16, "float16 is reduced in float32")
    return _without(x, axes, x.dtype)


def _reduce(x: Array, *, combine: str, axes: Axes) -> Array:
    start = x.dtype.type(identity(combine, x.dtype))
    return np.asarray(getattr(np, combine).reduce(x, axes, x.dtype, initial=start))


# `combine` names an elementwise op that has an identity. Elements are combined in any order.
reduce = Primitive("reduce", _reduce_type, _reduce)


def _position_type(x: TensorType, *, axis: int) -> TensorType:
    require(x.dtype not in (BOOL, FLOAT16), f"{x.dtype} is widened before it is searched")
    return _without(x, (axis,), INT64)


def _position(name: str, x: Array, *, axis: int) -> Array:
    return np.asarray(getattr(x, name)(axis), INT64)


# The first position of the extreme, which is NaN if there is one. The axis must not be empty.
argmax = Primitive("argmax", _position_type, partial(_position, "argmax"))
argmin = Primitive("argmin", _position_type, partial(_position, "argmin"))


def _scan_type(x: TensorType, *, combine: str, axis: int) -> TensorType:
    check_combiner(combine, x.dtype)
    checked_axes((axis,), x.rank)
    return x


# The running results of any elementwise op of two operands, strictly from first to last.
scan = Primitive(
    "scan",
    _scan_type,
    lambda x, *, combine, axis: getattr(np, combine).accumulate(x, axis, x.dtype),
)


def _matmul_type(x: TensorType, y: TensorType) -> TensorType:
    require(x.dtype == y.dtype and x.dtype not in (BOOL, FLOAT16), "wrong dtypes in matmul")
    fits = x.rank == y.rank >= 2 and (*x.shape[:-2], x.shape[-1]) == y.shape[:-1]
    require(fits, f"cannot multiply {x.shape} by {y.shape}")
    return TensorType((*x.shape[:-1], y.shape[-1]), x.dtype)


# Matrices in the last two axes; the axes before them are equal.
matmul = Primitive("matmul", _matmul_type, np.matmul)
