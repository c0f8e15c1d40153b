"""Normalisation by means and variances."""

from __future__ import annotations

from typing import Any

import numpy as np

from graphkiln.frontend.tensor.backend import xp
from graphkiln.frontend.tensor.operands import as_array, as_floats, integers
from graphkiln.frontend.tensor.tensor import Tensor, wrap

__all__ = ["batch_normalization", "layer_normalization", "moments"]


def moments(
    x: Any, axes: Any, shift: None = None, keepdims: bool = False, name: str | None = None
) -> tuple[Tensor, Tensor]:
    """The mean and the variance along `axes`."""
    array, axes = as_floats(x), None if axes is None else integers(axes)
    wide = xp.asarray(array, np.result_type(array.dtype, np.float32))
    mean = xp.mean(wide, axis=axes, keepdims=True)
    variance = xp.mean(xp.square(wide - mean), axis=axes, keepdims=True)
    first, second = (xp.asarray(each, array.dtype) for each in (mean, variance))
    if not keepdims:
        first, second = xp.squeeze(first, axes), xp.squeeze(second, axes)
    return wrap(first), wrap(second)


def batch_normalization(
    x: Any,
    mean: Any,
    variance: Any,
    offset: Any,
    scale: Any,
    variance_epsilon: Any,
    name: str | None = None,
) -> Tensor:
    """`scale * (x - mean) / sqrt(variance + epsilon) + offset`. Scale and offset may be None."""
    array = as_floats(x)
    dtype = array.dtype
    factor = 1 / xp.sqrt(as_array(variance, dtype) + as_array(variance_epsilon, dtype))
    if scale is not None:
        factor = factor * as_array(scale, dtype)
    result = (array - as_array(mean, dtype)) * factor
    return wrap(result if offset is None else result + as_array(offset, dtype))


def layer_normalization(
    x: Any,
    gamma: Any = None,
    beta: Any = None,
    axis: Any = -1,
    epsilon: Any = 1e-3,
    name: str | None = None,
) -> Tensor:
    """Mean 0 and variance 1 along `axis`, then times `gamma` plus `beta`, which broadcast."""
    array = as_floats(x)
    result = as_array(
        batch_normalization(array, *moments(array, axis, keepdims=True), None, None, epsilon)
    )
    if gamma is not None:
        result = result * as_array(gamma, array.dtype)
    return wrap(result if beta is None else result + as_array(beta, array.dtype))
