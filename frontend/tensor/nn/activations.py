"""Activation functions, and the other steps of a layer that treat each element alone."""

from __future__ import annotations

from typing import Any

import numpy as np

from graphkiln.frontend.composites.calls import standard_call
from graphkiln.frontend.state import distributions, random
from graphkiln.frontend.tensor import recording
from graphkiln.frontend.tensor.backend import (
    is_traced,
    require,
    with_gradient_of,
    without_gradient,
    xp,
)
from graphkiln.frontend.tensor.math import erfc, rectified, sigmoid, softplus, tanh
from graphkiln.frontend.tensor.operands import (
    as_array,
    as_floats,
    integer,
    integers,
    owned_array,
    same_dtype,
)
from graphkiln.frontend.tensor.tensor import Tensor, unwrap, wrap
from graphkiln.ir.floats import kind_of
from graphkiln.ir.graph.standard_composites import GELU

# fmt: off
__all__ = [
    "bias_add", "dropout", "elu", "gelu", "leaky_relu", "log_softmax", "relu", "relu6", "selu",
    "sigmoid", "silu", "softmax", "softplus", "softsign", "swish", "tanh",
]
# fmt: on

_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805


def relu(features: Any, name: str | None = None) -> Tensor:
    return wrap(rectified(as_array(features)))


def _relu6(x: Any) -> Any:
    return with_gradient_of(lambda: x * ((x > 0) & (x < 6)), xp.minimum(xp.maximum(x, 0), 6))


def relu6(features: Any, name: str | None = None) -> Tensor:
    return wrap(recording.call(_relu6, as_array(features)))


def leaky_relu(features: Any, alpha: float = 0.2, name: str | None = None) -> Tensor:
    array = as_array(features)
    if kind_of(array.dtype) != "f":
        array = as_array(array, np.float32)
    return wrap(xp.where(array > 0, array, array * alpha))


def _elu(x: Any, alpha: float) -> Any:
    is_linear = x >= 0
    return xp.where(is_linear, x, alpha * xp.expm1(xp.where(is_linear, 0, x)))


def elu(features: Any, name: str | None = None) -> Tensor:
    return wrap(_elu(as_floats(features), 1))


def selu(features: Any, name: str | None = None) -> Tensor:
    return wrap(_SELU_SCALE * _elu(as_floats(features), _SELU_ALPHA))


def gelu(features: Any, approximate: bool = False, name: str | None = None) -> Tensor:
    call = GELU(as_floats(features), bool(approximate))
    return standard_call(call, lambda: _gelu(wrap(xp.copy(call.x)), call.approximate))


def _gelu(x: Tensor, approximate: bool) -> Tensor:
    if approximate:
        return 0.5 * x * (1 + tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * (x * x * x))))
    return 0.5 * x * erfc(x * -(0.5**0.5))


def silu(features: Any, beta: Any = 1.0) -> Tensor:
    x = as_floats(features)
    return wrap(x * as_array(sigmoid(x * as_array(beta, x.dtype))))


swish = silu


def softsign(features: Any, name: str | None = None) -> Tensor:
    x = as_floats(features)
    return wrap(x / (1 + xp.absolute(x)))


def shifted_logits(logits: Any, axis: Any) -> tuple[Any, int]:
    """Logits whose largest is zero, so that `exp` cannot overflow, and their axis."""
    array, axis = as_floats(logits), -1 if axis is None else integer(axis)
    return array - without_gradient(xp.max(array, axis=axis, keepdims=True, initial=-np.inf)), axis


def softmax(logits: Any, axis: Any = None, name: str | None = None) -> Tensor:
    shifted, axis = shifted_logits(logits, axis)
    weights = xp.exp(shifted)
    return wrap(weights / xp.sum(weights, axis=axis, keepdims=True))


def log_softmax(logits: Any, axis: Any = None, name: str | None = None) -> Tensor:
    shifted, axis = shifted_logits(logits, axis)
    return wrap(shifted - xp.log(xp.sum(xp.exp(shifted), axis=axis, keepdims=True)))


def bias_add(
    value: Any, bias: Any, data_format: str | None = None, name: str | None = None
) -> Tensor:
    """Add one number to each channel. Channels come last, unless `data_format` starts with NC."""
    x, offsets = same_dtype((value, bias))
    axis = 1 if data_format and data_format.startswith("NC") else x.ndim - 1
    require(offsets.ndim == 1 and 0 <= axis < x.ndim, "bias_add takes a tensor and a vector")
    require(offsets.shape[0] == x.shape[axis], "the bias needs one entry for each channel")
    return wrap(x + offsets[(..., *[None] * (x.ndim - 1 - axis))])


def dropout(
    x: Any, rate: Any, noise_shape: Any = None, seed: int | None = None, name: str | None = None
) -> Tensor:
    """Each element becomes zero with the probability `rate`. The others grow to make up for it."""
    if not is_traced(unwrap(rate)) and rate == 0:
        return wrap(owned_array(x))
    return random.draw(seed, dropped, x, rate, noise_shape)


def dropped(stream: Any, x: Any, rate: Any, noise_shape: Any) -> Tensor:
    array, rate = as_floats(x), as_array(rate, np.float64)
    require((rate >= 0) & (rate < 1), "the rate of dropout must lie in [0, 1)")
    shape = array.shape
    if noise_shape is not None:
        pairs = zip(shape[len(shape) - len(noise_shape) :], noise_shape, strict=True)
        shape = integers([own if size is None else size for own, size in pairs])
    kept = distributions.keeps(stream, shape, rate.astype(np.float32))
    scale = (1 / (1 - rate)).astype(array.dtype)
    return wrap(array * xp.broadcast_to(kept * scale, array.shape))
