"""Normalisation by means and variances."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from graphkiln.frontend.composites.calls import standard_call
from graphkiln.frontend.tensor.backend import xp
from graphkiln.frontend.tensor.operands import as_array, as_floats, integers
from graphkiln.frontend.tensor.tensor import Tensor, wrap
from graphkiln.ir.graph.standard_composites import BatchNorm, LayerNorm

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
    mean, variance, offset, scale = _like(array, mean, variance, offset, scale)
    call = BatchNorm(array, mean, variance, offset, scale, _small(array, variance_epsilon))
    return wrap(standard_call(call, partial(_normalized, *call)))


def _like(array: Any, *others: Any) -> list[Any]:
    return [None if x is None else as_array(x, array.dtype) for x in others]


def _small(array: Any, epsilon: Any) -> Any:
    """A Python float stays one, so that it is an attribute of the op."""
    return epsilon if type(epsilon) is float else as_array(epsilon, array.dtype)


def _normalized(x: Any, mean: Any, variance: Any, offset: Any, scale: Any, epsilon: Any) -> Any:
    factor = 1 / xp.sqrt(variance + as_array(epsilon, x.dtype))
    result = (x - mean) * (factor if scale is None else factor * scale)
    return result if offset is None else result + offset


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
    axes = (
        tuple(range(array.ndim))
        if axis is None
        else normalize_axis_tuple(integers(axis), array.ndim)
    )
    gamma, beta = _like(array, gamma, beta)
    call = LayerNorm(array, gamma, beta, axes, _small(array, epsilon))
    return wrap(standard_call(call, partial(_layer_norm, *call)))


def _layer_norm(x: Any, gamma: Any, beta: Any, axes: tuple[int, ...], epsilon: Any) -> Any:
    mean, variance = map(as_array, moments(x, axes, keepdims=True))
    result = _normalized(x, mean, variance, None, None, epsilon)
    result = result if gamma is None else result * gamma
    return result if beta is None else result + beta
