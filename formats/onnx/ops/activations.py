"""Activation functions. The rarer ones are expanded from their schemas."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from graphkiln.formats.onnx.ops.common import one_of, ruler, widened
from graphkiln.formats.onnx.ops.elementwise import erf
from graphkiln.formats.onnx.ops.reductions import log_of_total
from graphkiln.formats.onnx.ops.registry import Tensor, op
from graphkiln.formats.onnx.ops.shapes import flatten
from graphkiln.frontend.composites.calls import standard_call
from graphkiln.frontend.numpy_ops.arguments import as_axis
from graphkiln.frontend.tensor import math as tensor_math
from graphkiln.frontend.tensor.tensor import unwrap
from graphkiln.ir.graph.standard_composites import GELU


@op("Relu")
def relu(x: Tensor) -> Tensor:
    return np.maximum(x, 0)


@op("Sigmoid")
def sigmoid(x: Tensor) -> Tensor:
    return unwrap(tensor_math.sigmoid(widened(x))).astype(x.dtype)


@op("Softplus")
def softplus(x: Tensor) -> Tensor:
    return unwrap(tensor_math.softplus(widened(x))).astype(x.dtype)


@op("Softsign")
def softsign(x: Tensor) -> Tensor:
    return x / (1 + abs(x))


@op("LeakyRelu")
def leaky_relu(x: Tensor, *, alpha: float) -> Tensor:
    return np.where(x < 0, x * alpha, x)


@op("PRelu", since=7)
def parametric_relu(x: Tensor, slope: Tensor) -> Tensor:
    return np.where(x < 0, x * slope, x)


@op("ThresholdedRelu")
def thresholded_relu(x: Tensor, *, alpha: float) -> Tensor:
    return np.where(x > alpha, x, 0)


@op("Shrink")
def shrink(x: Tensor, *, bias: float, lambd: float) -> Tensor:
    """Its schema's function would cut the fractions off the attributes if `x` holds integers."""
    return np.where(x < -lambd, x + bias, np.where(x > lambd, x - bias, 0)).astype(x.dtype)


@op("Elu")
def elu(x: Tensor, *, alpha: float) -> Tensor:
    return np.where(x < 0, alpha * np.expm1(x), x)


@op("Selu")
def selu(x: Tensor, *, alpha: float, gamma: float) -> Tensor:
    return gamma * elu(x, alpha=alpha)


@op("HardSigmoid")
def hard_sigmoid(x: Tensor, *, alpha: float, beta: float) -> Tensor:
    return np.clip(alpha * x + beta, 0, 1)


@op("Gelu")
def gelu(x: Tensor, *, approximate: str) -> Tensor:
    call = GELU(x, one_of(("none", "tanh"), approximate, "approximate") == "tanh")
    return standard_call(call, lambda: _gelu(*call))


def _gelu(x: Tensor, approximate: bool) -> Tensor:
    wide = widened(x)
    if approximate:
        curve = np.tanh(math.sqrt(2 / math.pi) * (wide + 0.044715 * (wide * wide * wide)))
    else:
        curve = erf(wide / math.sqrt(2))
    return (0.5 * wide * (1 + curve)).astype(x.dtype)


def _shifted(x: Tensor, axis: int) -> Tensor:
    """With the largest at zero, so that `exp` cannot overflow."""
    return x - x.max(axis, keepdims=True, initial=-np.inf)


@op("Softmax", since=13)
def softmax(x: Tensor, *, axis: int) -> Tensor:
    weights = np.exp(_shifted(x, axis))
    return weights / weights.sum(axis, keepdims=True)


@op("LogSoftmax", since=13)
def log_softmax(x: Tensor, *, axis: int) -> Tensor:
    shifted = _shifted(widened(x), axis)
    return (shifted - log_of_total(shifted, (axis,))).astype(x.dtype)


@op("Hardmax", since=13)
def hardmax(x: Tensor, *, axis: int) -> Tensor:
    if 0 in x.dims:
        return x
    return (ruler(x.shape[axis], axis, x.ndim) == x.argmax(axis, keepdims=True)).astype(x.dtype)


def _register_for_matrices(name: str, function: Callable[..., Tensor]) -> None:
    @op(name, until=12)
    def over_last_axes(x: Tensor, *, axis: int) -> Tensor:
        if as_axis(axis, x.ndim) == x.ndim - 1:
            return function(x, axis=-1)
        return function(flatten(x, axis=axis), axis=-1).reshape(x.shape)


_register_for_matrices("Softmax", softmax)
_register_for_matrices("LogSoftmax", log_softmax)
_register_for_matrices("Hardmax", hardmax)
