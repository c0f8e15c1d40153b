"""`gk.math`: elementwise ops, reductions and scans, with TensorFlow's names and arguments."""

from __future__ import annotations

import builtins
from collections.abc import Callable
from typing import Any, Protocol, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from graphkiln.frontend.tensor import recording
from graphkiln.frontend.tensor.backend import (
    apply_primitive,
    current_version,
    with_gradient_of,
    without_gradient,
    xp,
)
from graphkiln.frontend.tensor.norms import l2_normalize as l2_normalize
from graphkiln.frontend.tensor.operands import (
    apply_ufunc,
    as_array,
    as_floats,
    integer,
    integers,
    matched,
    owned_array,
    same_dtype,
)
from graphkiln.frontend.tensor.ordering import in_top_k as in_top_k
from graphkiln.frontend.tensor.ordering import top_k as top_k
from graphkiln.frontend.tensor.parts import unsorted_segment_sum as unsorted_segment_sum
from graphkiln.frontend.tensor.tensor import Tensor, wrap
from graphkiln.ir.graph import elementwise

# fmt: off
__all__ = [
    "abs", "acos", "acosh", "add", "add_n", "argmax", "argmin", "asin", "asinh", "atan", "atan2",
    "atanh", "ceil", "clip_by_value", "cos", "cosh", "count_nonzero", "cumprod", "cumsum", "divide",
    "divide_no_nan", "equal", "erf", "erfc", "exp", "expm1", "floor", "floordiv", "floormod",
    "greater", "greater_equal", "is_finite", "is_inf", "is_nan", "less", "less_equal", "log",
    "log1p", "logical_and", "logical_not", "logical_or", "logical_xor", "maximum", "minimum", "mod",
    "multiply", "negative", "not_equal", "pow", "reciprocal", "reduce_all", "reduce_any",
    "reduce_logsumexp", "reduce_max", "reduce_mean", "reduce_min", "reduce_prod", "reduce_std",
    "reduce_sum", "reduce_variance", "rint", "round", "rsqrt", "sigmoid", "sign", "sin", "sinh",
    "softplus", "sqrt", "square", "squared_difference", "subtract", "tan", "tanh", "truediv",
]
# fmt: on

_Op = TypeVar("_Op", bound=Callable[..., Tensor])


class _Unary(Protocol):
    def __call__(self, x: Any, name: str | None = None) -> Tensor: ...


class _Binary(Protocol):
    def __call__(self, x: Any, y: Any, name: str | None = None) -> Tensor: ...


def _named(op: _Op, name: str, ufunc: np.ufunc) -> _Op:
    op.__name__ = op.__qualname__ = name
    op.__doc__ = f"`np.{ufunc.__name__}` on tensors."
    return op


def _unary(ufunc: np.ufunc, public_name: str | None = None) -> _Unary:
    def op(x: Any, name: str | None = None) -> Tensor:
        return wrap(apply_ufunc(ufunc, x))

    return _named(op, public_name or ufunc.__name__, ufunc)


def _binary(ufunc: np.ufunc, public_name: str | None = None) -> _Binary:
    def op(x: Any, y: Any, name: str | None = None) -> Tensor:
        return wrap(apply_ufunc(ufunc, x, y))

    return _named(op, public_name or ufunc.__name__, ufunc)


add = _binary(np.add)
subtract = _binary(np.subtract)
multiply = _binary(np.multiply)
divide = truediv = _binary(np.divide)
floordiv = _binary(np.floor_divide, "floordiv")
floormod = mod = _binary(np.remainder, "floormod")
pow = _binary(np.power, "pow")

abs = _unary(np.absolute, "abs")
negative = _unary(np.negative)
sign = _unary(np.sign)
square = _unary(np.square)
sqrt = _unary(np.sqrt)
reciprocal = _unary(np.reciprocal)
floor = _unary(np.floor)
ceil = _unary(np.ceil)
rint = _unary(np.rint)
exp = _unary(np.exp)
expm1 = _unary(np.expm1)
log = _unary(np.log)
log1p = _unary(np.log1p)
sin = _unary(np.sin)
cos = _unary(np.cos)
tan = _unary(np.tan)
sinh = _unary(np.sinh)
cosh = _unary(np.cosh)
tanh = _unary(np.tanh)
asin = _unary(np.arcsin, "asin")
acos = _unary(np.arccos, "acos")
atan = _unary(np.arctan, "atan")
asinh = _unary(np.arcsinh, "asinh")
acosh = _unary(np.arccosh, "acosh")
atanh = _unary(np.arctanh, "atanh")

equal = _binary(np.equal)
not_equal = _binary(np.not_equal)
less = _binary(np.less)
less_equal = _binary(np.less_equal)
greater = _binary(np.greater)
greater_equal = _binary(np.greater_equal)
is_nan = _unary(np.isnan, "is_nan")
is_inf = _unary(np.isinf, "is_inf")
is_finite = _unary(np.isfinite, "is_finite")
logical_and = _binary(np.logical_and)
logical_or = _binary(np.logical_or)
logical_xor = _binary(np.logical_xor)
logical_not = _unary(np.logical_not)


def _first_of_equals(extreme: np.ufunc, x: Any, y: Any) -> Any:
    """As in TensorFlow, all of the gradient goes to `x` where the two are equal."""
    result = current_version(extreme)(x, y)

    def model() -> Any:
        is_first = (result == x).astype(result.dtype)
        return x * is_first + y * (1 - is_first)

    return with_gradient_of(model, result)


def maximum(x: Any, y: Any, name: str | None = None) -> Tensor:
    return wrap(recording.call(_first_of_equals, np.maximum, *matched(x, y)))


def minimum(x: Any, y: Any, name: str | None = None) -> Tensor:
    return wrap(recording.call(_first_of_equals, np.minimum, *matched(x, y)))


def atan2(y: Any, x: Any, name: str | None = None) -> Tensor:
    return wrap(apply_ufunc(np.arctan2, y, x))


def round(x: Any, name: str | None = None) -> Tensor:
    """Round halves to even. Integers stay as they are."""
    return wrap(xp.round(owned_array(x)))


def rsqrt(x: Any, name: str | None = None) -> Tensor:
    return wrap(1 / xp.sqrt(as_array(x)))


def erf(x: Any, name: str | None = None) -> Tensor:
    return wrap(apply_primitive(elementwise.erf, as_floats(x)))


def erfc(x: Any, name: str | None = None) -> Tensor:
    return wrap(apply_primitive(elementwise.erfc, as_floats(x)))


def sigmoid(x: Any, name: str | None = None) -> Tensor:
    return wrap(apply_primitive(elementwise.logistic, as_floats(x)))


def rectified(x: Any) -> Any:
    """`maximum(x, 0)` for an array, with a slope of 0 at the corner."""
    if type(x) is recording.Recorded:
        return recording.call(rectified, x)
    result = xp.maximum(x, 0)
    return with_gradient_of(lambda: x * (result > 0), result)


def softplus_excess(x: Any) -> Any:
    """What `softplus` adds to `rectified`. Both count 0 as negative, so their sum is smooth."""
    return xp.log1p(xp.exp(x * xp.where(x > 0, -1, 1).astype(x.dtype)))


def softplus(features: Any, name: str | None = None) -> Tensor:
    array = as_floats(features)
    return wrap(rectified(array) + softplus_excess(array))


def squared_difference(x: Any, y: Any, name: str | None = None) -> Tensor:
    return square(subtract(x, y))


def divide_no_nan(x: Any, y: Any, name: str | None = None) -> Tensor:
    """`x / y`, but 0 where `y` is 0."""
    dividend, divisor = same_dtype((x, y))
    zero = divisor == 0
    return wrap(xp.where(zero, 0, apply_ufunc(np.divide, dividend, xp.where(zero, 1, divisor))))


def add_n(inputs: Any, name: str | None = None) -> Tensor:
    first, *rest = same_dtype(list(inputs))
    return wrap(builtins.sum(rest, start=xp.copy(first)))


def clip_by_value(
    t: Any, clip_value_min: Any, clip_value_max: Any, name: str | None = None
) -> Tensor:
    values, low, high = matched(t, clip_value_min, clip_value_max)
    below = recording.call(_first_of_equals, np.minimum, values, high)
    return wrap(recording.call(_first_of_equals, np.maximum, below, low))


def _axes(axis: Any) -> tuple[int, ...] | None:
    return None if axis is None else integers(axis)


def _kept_dtype(array: Any) -> Any:
    """Sums keep the dtype. Bools, which TensorFlow refuses, are counted as NumPy counts them."""
    return None if array.dtype.kind == "b" else array.dtype


class _Reduction(Protocol):
    def __call__(
        self, input_tensor: Any, axis: Any = None, keepdims: bool = False, name: str | None = None
    ) -> Tensor: ...


def _reduction(reduce: Callable[..., Any]) -> _Reduction:
    """The public op for `reduce(array, axis=..., keepdims=...)`."""

    def op(
        input_tensor: Any, axis: Any = None, keepdims: bool = False, name: str | None = None
    ) -> Tensor:
        return wrap(reduce(as_array(input_tensor), axis=_axes(axis), keepdims=keepdims))

    op.__name__ = op.__qualname__ = reduce.__name__
    op.__doc__ = reduce.__doc__
    return op


@_reduction
def reduce_sum(array: Any, **over: Any) -> Any:
    return xp.sum(array, dtype=_kept_dtype(array), **over)


@_reduction
def reduce_prod(array: Any, **over: Any) -> Any:
    return xp.prod(array, dtype=_kept_dtype(array), **over)


@_reduction
def reduce_mean(array: Any, **over: Any) -> Any:
    """The mean of integers is an integer, rounded towards zero."""
    if array.dtype.kind not in "iu":
        return xp.mean(array, **over)
    total = xp.sum(array, **over)
    count = xp.maximum(xp.sum(xp.ones_like(array), **over), 1)
    return xp.asarray((total - xp.fmod(total, count)) // count, dtype=array.dtype)


def _extremes(dtype: np.dtype[Any]) -> tuple[float, float]:
    if dtype.kind in "iu":
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    return (False, True) if dtype.kind == "b" else (-np.inf, np.inf)


@_reduction
def reduce_max(array: Any, **over: Any) -> Any:
    """The maximum of no elements is the dtype's lowest value."""
    return xp.max(array, initial=_extremes(array.dtype)[0], **over)


@_reduction
def reduce_min(array: Any, **over: Any) -> Any:
    """The minimum of no elements is the dtype's highest value."""
    return xp.min(array, initial=_extremes(array.dtype)[1], **over)


@_reduction
def reduce_all(array: Any, **over: Any) -> Any:
    return xp.all(array, **over)


@_reduction
def reduce_any(array: Any, **over: Any) -> Any:
    return xp.any(array, **over)


@_reduction
def reduce_variance(array: Any, **over: Any) -> Any:
    return xp.var(array, **over)


@_reduction
def reduce_std(array: Any, **over: Any) -> Any:
    return xp.std(array, **over)


@_reduction
def reduce_logsumexp(array: Any, axis: Any, keepdims: bool) -> Any:
    array = as_floats(array)
    peak = xp.max(array, axis=axis, keepdims=True, initial=-np.inf)
    shift = without_gradient(xp.where(xp.isfinite(peak), peak, 0))
    result = xp.log(xp.sum(xp.exp(array - shift), axis=axis, keepdims=True)) + shift
    return result if keepdims else xp.squeeze(result, axis=axis)


def count_nonzero(
    input: Any,
    axis: Any = None,
    keepdims: bool = False,
    dtype: DTypeLike = np.int64,
    name: str | None = None,
) -> Tensor:
    return wrap(xp.sum(as_array(input) != 0, axis=_axes(axis), keepdims=keepdims, dtype=dtype))


def _position(find: Any, input: Any, axis: Any, dtype: DTypeLike) -> Tensor:
    return wrap(xp.asarray(find(as_array(input), axis=0 if axis is None else integer(axis)), dtype))


def argmax(
    input: Any, axis: Any = None, output_type: DTypeLike = np.int64, name: str | None = None
) -> Tensor:
    """Unlike NumPy's, this runs along axis 0 by default."""
    return _position(xp.argmax, input, axis, output_type)


def argmin(
    input: Any, axis: Any = None, output_type: DTypeLike = np.int64, name: str | None = None
) -> Tensor:
    """Unlike NumPy's, this runs along axis 0 by default."""
    return _position(xp.argmin, input, axis, output_type)


def _scan(scan: Any, identity: int, x: Any, axis: Any, exclusive: bool, reverse: bool) -> Tensor:
    array = xp.moveaxis(as_array(x), integer(axis), -1)
    order = np.s_[..., :: -1 if reverse else 1]
    result = scan(array[order], axis=-1, dtype=_kept_dtype(array))
    if exclusive:
        result = xp.concatenate([xp.full_like(result[..., :1], identity), result[..., :-1]], -1)
    return wrap(xp.moveaxis(result[order], -1, integer(axis)))


def cumsum(
    x: Any, axis: Any = 0, exclusive: bool = False, reverse: bool = False, name: str | None = None
) -> Tensor:
    return _scan(xp.cumsum, 0, x, axis, exclusive, reverse)


def cumprod(
    x: Any, axis: Any = 0, exclusive: bool = False, reverse: bool = False, name: str | None = None
) -> Tensor:
    return _scan(xp.cumprod, 1, x, axis, exclusive, reverse)
