"""Arithmetic, comparisons, logic and casts."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from graphkiln.formats.onnx.ops.common import option, scalar, widened
from graphkiln.formats.onnx.ops.registry import Raw, Tensor, op
from graphkiln.formats.onnx.schemas import dtype_of
from graphkiln.formats.onnx.values import Sizes, is_constant, traced
from graphkiln.frontend.errors import TraceError
from graphkiln.frontend.tensor.backend import apply_primitive, require, xp
from graphkiln.frontend.trace import active_trace
from graphkiln.frontend.values import truth
from graphkiln.ir.floats import kind_of
from graphkiln.ir.graph import elementwise
from graphkiln.ir.graph.primitive import Primitive
from graphkiln.ir.types import BOOL, INT64, DType

_UFUNCS: dict[str, Any] = {
    **{name: getattr(np, name.lower()) for name in ("Abs", "Ceil", "Floor", "Sign", "Sqrt")},
    **{name: getattr(np, name.lower()) for name in ("Exp", "Expm1", "Log", "Log1p", "Reciprocal")},
    **{name: getattr(np, name.lower()) for name in ("Sin", "Cos", "Tan", "Sinh", "Cosh", "Tanh")},
    **{name: getattr(np, name.lower()) for name in ("Asin", "Acos", "Atan", "IsNaN", "Add")},
    **{name: getattr(np, name.lower()) for name in ("Asinh", "Acosh", "Atanh")},
    **{name: getattr(np, name.lower()) for name in ("Equal", "Less", "Greater")},
    **{name: getattr(np, f"logical_{name.lower()}") for name in ("Not", "And", "Or", "Xor")},
    **{f"Bitwise{x}": getattr(np, f"bitwise_{x.lower()}") for x in ("Not", "And", "Or", "Xor")},
    "Neg": np.negative,
    "Round": np.rint,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "LessOrEqual": np.less_equal,
    "GreaterOrEqual": np.greater_equal,
    "Where": np.where,
}
_VARIADIC: dict[str, Any] = {"Max": np.maximum, "Min": np.minimum, "Sum": np.add}
# Both matter for float8 alone.
_CAST_OPTIONS = ("saturate", "round_mode")


def _register(name: str, function: Callable[..., Any], *, is_variadic: bool) -> None:
    @op(name)
    def apply(*operands: Tensor) -> Tensor:
        return reduce(function, operands) if is_variadic else function(*operands)


for _name, _function in (_UFUNCS | _VARIADIC).items():
    _register(_name, _function, is_variadic=_name in _VARIADIC)


@op("Mean")
def mean(*operands: Tensor) -> Tensor:
    return reduce(np.add, operands) / len(operands)


@op("Div")
def divide(a: Tensor, b: Tensor) -> Tensor:
    if kind_of(a.dtype) == "f":
        return a / b
    return (a - np.fmod(a, b) if a.dtype.kind == "i" else a) // b


@op("Mod")
def modulo(a: Tensor, b: Tensor, *, fmod: int) -> Tensor:
    return np.fmod(a, b) if fmod else a % b


@op("Pow")
def power(x: Tensor, y: Tensor) -> Tensor:
    if kind_of(x.dtype) == "f" and (kind_of(y.dtype) != "f" or y.dtype.itemsize < x.dtype.itemsize):
        y = y.astype(x.dtype)
    if type(y.size) is int and y.size == 1 and (exponent := y.known()) is not None:
        # A scalar exponent is seen, and a small one multiplied out.
        x, y = x[(None,) * (y.ndim - x.ndim)], exponent.flat[0]
    return np.power(x, y).astype(x.dtype)


def _in_floats(primitive: Primitive, x: Tensor) -> Tensor:
    floats = widened(x) if kind_of(x.dtype) == "f" else x.astype(np.float64)
    return apply_primitive(primitive, floats).astype(x.dtype)


@op("Erf")
def erf(x: Tensor) -> Tensor:
    return _in_floats(elementwise.erf, x)


@op("Erfc")
def erfc(x: Tensor) -> Tensor:
    return _in_floats(elementwise.erfc, x)


@op("IsInf")
def is_infinite(x: Tensor, *, detect_negative: int, detect_positive: int) -> Tensor:
    return (x == np.inf) & bool(detect_positive) | (x == -np.inf) & bool(detect_negative)


@op("BitShift")
def shift(x: Tensor, y: Tensor, *, direction: str) -> Tensor:
    return option({"LEFT": np.left_shift, "RIGHT": np.right_shift}, direction, "direction")(x, y)


@op("Clip")
def clip(x: Tensor, min: Tensor | None = None, max: Tensor | None = None) -> Tensor:
    for limit, function in ((min, np.maximum), (max, np.minimum)):
        if limit is not None:
            x = function(x, scalar(limit).astype(x.dtype))
    return x


def _cast(value: Raw, dtype: DType) -> Raw:
    if value.dtype == dtype:
        return value
    if is_constant(value):
        with np.errstate(all="ignore"):
            return value.astype(dtype)
    if type(value) is not Sizes or dtype not in (INT64, np.int32):
        return traced(value).astype(dtype)
    for size in value.items.flat if dtype != INT64 else ():
        problem = "the size {} does not fit the int32 in which the model holds it"
        active_trace().check_order(size, 2**31 - 1, OverflowError, problem, size)
    return Sizes(value.items, dtype)


@op("Cast", since=6, ignores=_CAST_OPTIONS)
def cast(x: Raw, *, to: int) -> Raw:
    return _cast(x, dtype_of(to))


@op("CastLike", ignores=_CAST_OPTIONS)
def cast_like(x: Raw, target: Raw) -> Raw:
    return _cast(x, target.dtype)


@op("BitCast")
def bit_cast(x: Tensor, *, to: int) -> Tensor:
    dtype = dtype_of(to)
    require(dtype.itemsize == x.dtype.itemsize, f"{x.dtype} and {dtype} differ in width")
    return x.astype(dtype) if BOOL in (dtype, x.dtype) else x.view(dtype)


@op("Identity")
def identity(value: Raw) -> Raw:
    return value


@op("Dropout", since=7, until=9, ignores=("ratio",))
def dropout_with_float_mask(x: Tensor) -> tuple[Tensor, Tensor]:
    return x, np.ones_like(x)


@op("Dropout", since=10, ignores=("seed",))
def dropout(
    x: Tensor, ratio: Tensor | None = None, training_mode: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    if training_mode is not None:
        is_idle = ~scalar(training_mode) | (ratio is not None and scalar(ratio) == 0)
        problem = "Dropout in training mode draws random numbers, and is not supported"
        active_trace().check(truth(is_idle), TraceError, problem)
    return x, xp.ones(x.shape, BOOL)
