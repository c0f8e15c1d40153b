"""From random bits to samples.

NumPy's `log` and `sin` differ from ours in the last place. So these use only operations that are
correctly rounded, and give the same bits eagerly, compiled, and on every target.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from graphkiln.frontend.state.threefry import Stream
from graphkiln.frontend.tensor.backend import current_version, require, xp
from graphkiln.frontend.tensor.operands import as_array, as_floats, integer, integers
from graphkiln.frontend.tensor.tensor import Tensor, wrap
from graphkiln.ir.floats import float_limits, kind_of
from graphkiln.ir.types import DType

# A truncated normal keeps what lies within two standard deviations, which is this share.
_KEPT = math.erf(math.sqrt(2))
_LARGEST_LOG = -math.log(1 - _KEPT**2)


def _working(dtype: DTypeLike) -> tuple[DType, int]:
    """The dtype that samples of `dtype` are computed in, and its width."""
    if kind_of(np.dtype(dtype)) != "f":
        raise TypeError(f"these samples are floats, and cannot have dtype {np.dtype(dtype)}")
    working = np.result_type(dtype, np.float32)
    return working, 8 * working.itemsize


def _polynomial(x: Any, coefficients: Sequence[float]) -> Any:
    total: Any = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total = total * x + coefficient
    return total


def _log(x: Any) -> Any:
    """For positive normal numbers: the exponent, and the series of atanh for the rest."""
    digits, bits = np.finfo(x.dtype).nmant, x.view(f"i{x.dtype.itemsize}")
    exponent = (bits - int(np.array(math.sqrt(0.5), x.dtype).view(bits.dtype))) >> digits
    mantissa = (bits - (exponent << digits)).view(x.dtype)
    ratio = (mantissa - 1) / (mantissa + 1)
    series = _polynomial(ratio * ratio, [2 / (2 * k + 1) for k in range(digits // 5 + 1)])
    return exponent.astype(x.dtype) * math.log(2) + ratio * series


def _sin(x: Any) -> Any:
    """For `abs(x) <= pi / 2`."""
    terms = range(7 if x.dtype == np.float32 else 11)
    return x * _polynomial(x * x, [(-1) ** k / math.factorial(2 * k + 1) for k in terms])


def _fraction(bits: Any, digits: int, dtype: DType, *, centred: bool = False) -> Any:
    """The leading `digits` of `bits` as a float in [0, 1), or if `centred` in (0, 1]."""
    steps = (bits >> (8 * bits.dtype.itemsize - digits) & (1 << digits) - 1).astype(dtype)
    return (steps + 0.5 if centred else steps) * 2.0**-digits


def _scaled(standard: Any, mean: Any, stddev: Any, dtype: DTypeLike) -> Tensor:
    mean, stddev = as_array(mean, standard.dtype), as_array(stddev, standard.dtype)
    return wrap(xp.asarray(standard * stddev + mean, dtype))


def normal(stream: Stream, shape: Any, mean: Any, stddev: Any, dtype: DTypeLike) -> Tensor:
    """By the method of Box and Muller."""
    working, width = _working(dtype)
    first, second = stream.pair(integers(shape), width)
    radius = xp.sqrt(-2 * _log(_fraction(first, width - 1, working, centred=True)))
    angle = second.astype(working) * (math.pi / 2**width)
    return _scaled(radius * _sin(angle), mean, stddev, dtype)


@cache
def _inverse_erf(degree: int) -> list[float]:
    """`sqrt(2) * erfinv(x) / x` as a polynomial in `log(1 - x * x)`, scaled to [-1, 1]."""
    from statistics import NormalDist

    def exact(scaled: float) -> float:
        x = math.sqrt(-math.expm1(-(scaled + 1) / 2 * _LARGEST_LOG))
        return NormalDist().inv_cdf((1 + x) / 2) / x

    chebyshev: Any = np.polynomial.chebyshev
    fitted = chebyshev.chebinterpolate(lambda nodes: np.array([*map(exact, nodes)]), degree)
    return [*map(float, chebyshev.cheb2poly(fitted))]


def truncated_normal(
    stream: Stream, shape: Any, mean: Any, stddev: Any, dtype: DTypeLike
) -> Tensor:
    """By inverting the distribution function, so that nothing is drawn twice."""
    working, width = _working(dtype)
    x = stream.bits(integers(shape), width).astype(working) * (_KEPT / 2 ** (width - 1))
    scaled = _log((1 - x) * (1 + x)) * (-2 / _LARGEST_LOG) - 1
    standard = x * _polynomial(scaled, _inverse_erf(7 if width == 32 else 16))
    return _scaled(xp.clip(standard, -2, 2), mean, stddev, dtype)


def uniform(stream: Stream, shape: Any, minval: Any, maxval: Any, dtype: DTypeLike) -> Tensor:
    resolved: DType = np.dtype(dtype)
    shape = integers(shape)
    if resolved.kind in "iu":
        return wrap(_uniform_integers(stream, shape, minval, maxval, resolved))
    working, width = _working(dtype)
    fraction = _fraction(stream.bits(shape, width), float_limits(resolved).nmant, working)
    low, high = as_array(minval, dtype), as_array(1 if maxval is None else maxval, dtype)
    samples = xp.asarray(fraction * (xp.asarray(high, working) - low) + low, dtype)
    # Rounding may reach the upper end, which is excluded.
    return wrap(xp.where(samples == high, low, samples))


def _uniform_integers(
    stream: Stream, shape: tuple[Any, ...], minval: Any, maxval: Any, dtype: DType
) -> Any:
    if minval is None and maxval is None:
        return stream.bits(shape, max(32, 8 * dtype.itemsize)).astype(dtype)
    if minval is None or maxval is None:
        raise ValueError("random integers need minval and maxval, or None for both to get any")
    wide = dtype if dtype.itemsize == 8 else np.dtype(np.int64)
    low, high, limits = as_array(minval, wide), as_array(maxval, wide), np.iinfo(dtype)
    require(xp.all(low < high), "minval must be less than maxval")
    require(xp.all((low >= limits.min) & (high - 1 <= limits.max)), f"the range exceeds {dtype}")
    with np.errstate(over="ignore"):
        start = low.astype(np.uint64)
        offsets = stream.bits(shape, 64).astype(np.uint64) % (high.astype(np.uint64) - start)
        return (start + offsets).astype(dtype)


def keeps(stream: Stream, shape: Any, rate: Any) -> Any:
    """Bools that are False with the probability `rate`."""
    return _fraction(stream.bits(integers(shape), 32), 24, np.dtype(np.float32)) >= rate


def categorical(stream: Stream, logits: Any, num_samples: Any, dtype: DTypeLike | None) -> Tensor:
    """The position of the largest logit, once Gumbel noise has been added to each."""
    scores = as_floats(logits)
    if scores.ndim != 2:
        raise ValueError(f"logits must have the shape [batch, classes], not {scores.shape}")
    working, width = _working(scores.dtype)
    bits = stream.bits((scores.shape[0], integer(num_samples), scores.shape[1]), width)
    noise = _log(-_log(_fraction(bits, np.finfo(working).nmant, working, centred=True)))
    return wrap(xp.argmax(scores[:, None, :] - noise, axis=-1).astype(dtype or np.int64))


def shuffle(stream: Stream, value: Any) -> Tensor:
    array = as_array(value)
    if not array.ndim:
        return wrap(xp.copy(array))
    return wrap(array[xp.argsort(stream.bits(array.shape[:1], 64), kind="stable")])


def orthogonal(stream: Stream, shape: Any, gain: Any, dtype: DTypeLike) -> Tensor:
    """A matrix with orthonormal rows or columns, whose rows are all axes but the last."""
    *others, columns = sizes = integers(shape)
    rows = math.prod(others)
    samples = normal(stream, (max(rows, columns), min(rows, columns)), 0, 1, np.float64)
    q, r = current_version(np.linalg.qr)(as_array(samples))
    q = q * xp.sign(xp.diagonal(r)) * gain
    return wrap(xp.reshape(q.T if rows < columns else q, sizes).astype(dtype))
