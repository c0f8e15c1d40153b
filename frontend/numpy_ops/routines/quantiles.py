"""Medians, quantiles and percentiles, read from sorted rows."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from graphkiln.frontend.errors import mirroring
from graphkiln.frontend.numpy_ops.arguments import NO_VALUE, as_axes, delivered
from graphkiln.frontend.numpy_ops.registry import unsupported
from graphkiln.frontend.numpy_ops.routines.common import as_numpy, folding, never_empty, require
from graphkiln.frontend.numpy_ops.routines.sorting import in_order
from graphkiln.frontend.trace import suspended
from graphkiln.frontend.values.convert import unwrapped
from graphkiln.ir.floats import is_bfloat16, kind_of
from graphkiln.ir.types import INT64, DType


class _Samples(NamedTuple):
    """Sorted along the last axis, where the first `count` of each row take part."""

    ordered: Any
    count: Any
    # The rows whose result is NaN.
    spoiled: Any
    axes: tuple[int, ...]

    def at(self, position: Any) -> Any:
        """`position` broadcasts against the rows, and is clamped to the samples that take part."""
        index = np.maximum(np.minimum(position, self.count - 1), 0).astype(INT64)
        rows = np.expand_dims(self.ordered, tuple(range(index.ndim + 1 - self.ordered.ndim)))
        return np.take_along_axis(rows, index[..., None], -1)[..., 0]

    def finished(self, result: Any, out: Any, keepdims: Any) -> Any:
        result = as_numpy(result)
        if kind_of(result.dtype) in "fc":
            result = np.where(self.spoiled, result.dtype.type(np.nan), result)
        if keepdims is not NO_VALUE and keepdims:
            leading = result.ndim + 1 - self.ordered.ndim
            result = np.expand_dims(result, tuple(leading + k for k in self.axes))
        return delivered(result.copy()[()], out, "same_kind")


def _samples(x: Any, axis: Any, *, skips_nan: bool) -> _Samples:
    if skips_nan and is_bfloat16(x.dtype):
        raise unsupported("a median or a quantile of bfloat16 without its NaNs", "Use float32.")
    axes = as_axes(axis, x.ndim)
    kept = [k for k in range(x.ndim) if k not in axes]
    length = math.prod([x.shape[k] for k in axes])
    rows = x.transpose(*kept, *axes).reshape((*(x.shape[k] for k in kept), length))
    count = np.full_like(rows, length, INT64, shape=rows.shape[:-1])
    if skips_nan:
        count = as_numpy(np.count_nonzero(rows == rows, -1))
    spoiled = count == 0
    # NumPy does not look for NaN among bfloat16 samples.
    if not (skips_nan or is_bfloat16(x.dtype)):
        spoiled = spoiled | np.any(rows != rows, -1)
    return _Samples(never_empty(in_order(rows)), count, spoiled, axes)


def _register_median(function: Any, *, skips_nan: bool) -> None:
    @folding(function)
    def median(
        a: Any,
        axis: Any = None,
        out: Any = None,
        overwrite_input: bool = False,
        keepdims: Any = False,
    ) -> Any:
        samples = _samples(as_numpy(a), axis, skips_nan=skips_nan)
        low, high = samples.at((samples.count - 1) >> 1), samples.at(samples.count >> 1)
        middle = np.where(samples.count & 1, low, np.stack([low, high]).mean(0))
        return samples.finished(middle, out, keepdims)


def _plotting_position(alpha: float, beta: float) -> Callable[[Any, Any], Any]:
    return lambda n, q: n * q + (alpha + q * (1 - alpha - beta)) - 1


def _midpoint(position: Any) -> Any:
    return (np.floor(position) + np.ceil(position)) / 2


def _averaged(position: Any) -> Any:
    return np.where(position == np.floor(position), position + 0.5, np.ceil(position))


# Where the quantile q of n samples lies, for the methods that take one sample...
_PICKING: dict[str, Callable[[Any, Any], Any]] = {
    "lower": lambda n, q: np.floor((n - 1) * q),
    "higher": lambda n, q: np.ceil((n - 1) * q),
    "nearest": lambda n, q: np.rint((n - 1) * q),
    "inverted_cdf": lambda n, q: np.ceil(n * q - 1),
    "closest_observation": lambda n, q: np.rint(n * q) - 1,
}
# ...and for those that interpolate between two.
_INTERPOLATING: dict[str, Callable[[Any, Any], Any]] = {
    "linear": lambda n, q: (n - 1) * q,
    "midpoint": lambda n, q: _midpoint((n - 1) * q),
    "averaged_inverted_cdf": lambda n, q: _averaged(n * q - 1),
    "interpolated_inverted_cdf": _plotting_position(0, 1),
    "hazen": _plotting_position(0.5, 0.5),
    "weibull": _plotting_position(0, 0),
    "median_unbiased": _plotting_position(1 / 3, 1 / 3),
    "normal_unbiased": _plotting_position(3 / 8, 3 / 8),
}


def _result_dtype(function: Any, x: Any, q: Any, method: str) -> DType:
    """NumPy is asked, since the rule has changed between its versions."""
    q = unwrapped(q)
    is_weak = q.__class__ in (int, float)
    stand_in = q.__class__(0) if is_weak else np.zeros([1] * as_numpy(q).ndim, as_numpy(q).dtype)
    with suspended(), mirroring():
        dtype: DType = function(np.zeros(2, x.dtype), stand_in, method=method).dtype
    return dtype


def _interpolated(samples: _Samples, position: Any, dtype: DType) -> Any:
    below = np.floor(position)
    low, high = samples.at(below), samples.at(below + 1)
    gap, weight = high - low, position - below
    from_low = low + gap * weight.astype(dtype)
    return np.where(weight >= 0.5, high - gap * (1 - weight).astype(dtype), from_low)


def _register_quantile(function: Any, whole: int, *, skips_nan: bool) -> None:
    @folding(function)
    def quantile(
        a: Any,
        q: Any,
        axis: Any = None,
        out: Any = None,
        overwrite_input: bool = False,
        method: str = "linear",
        keepdims: Any = False,
    ) -> Any:
        x = as_numpy(a)
        dtype = _result_dtype(function, x, q, method)
        level = as_numpy(q) / whole
        problem = (
            f"{'Quantiles' if whole == 1 else 'Percentiles'} must be in the range [0, {whole}]"
        )
        require((level >= 0) & (level <= 1), ValueError, problem)
        if skips_nan and 0 in x.dims:
            return np.nanmean(x, axis, out=out, keepdims=keepdims)
        samples = _samples(x, axis, skips_nan=skips_nan)
        if not skips_nan:
            length = math.prod([x.shape[k] for k in samples.axes])
            require(length > 0, IndexError, "index -1 is out of bounds for axis 0 with size 0")
        level = np.expand_dims(level, tuple(range(-samples.count.ndim, 0)))
        count = samples.count.astype(np.result_type(level.dtype, np.float32))
        if method in _PICKING or kind_of(dtype) != "f":
            result = samples.at(_PICKING.get(method, _PICKING["lower"])(count, level))
        else:
            result = _interpolated(samples, _INTERPOLATING[method](count, level), dtype)
        return samples.finished(result.astype(dtype), out, keepdims)


for _prefix in ("", "nan"):
    _register_median(getattr(np, f"{_prefix}median"), skips_nan=bool(_prefix))
    _register_quantile(getattr(np, f"{_prefix}quantile"), 1, skips_nan=bool(_prefix))
    _register_quantile(getattr(np, f"{_prefix}percentile"), 100, skips_nan=bool(_prefix))
