"""`gk.nn`: activation functions."""

from __future__ import annotations

from typing import Any

import numpy as np

from graphkiln.frontend.tensor.backend import xp
from graphkiln.frontend.tensor.math import erfc, sigmoid, softplus, tanh
from graphkiln.frontend.tensor.operands import as_array, as_floats, integer
from graphkiln.frontend.tensor.tensor import Tensor, wrap

__all__ = ["gelu", "leaky_relu", "log_softmax", "relu", "sigmoid", "softmax", "softplus", "tanh"]


def relu(features: Any, name: str | None = None) -> Tensor:
    return wrap(xp.maximum(as_array(features), 0))


def leaky_relu(features: Any, alpha: float = 0.2, name: str | None = None) -> Tensor:
    array = as_array(features)
    if array.dtype.kind != "f":
        array = as_array(array, np.float32)
    return wrap(xp.where(array > 0, array, array * alpha))


def gelu(features: Any, approximate: bool = False, name: str | None = None) -> Tensor:
    x = wrap(xp.copy(as_floats(features)))
    if approximate:
        return 0.5 * x * (1 + tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * (x * x * x))))
    return 0.5 * x * erfc(x * -(0.5**0.5))


def _shifted(logits: Any, axis: Any) -> tuple[Any, int]:
    """Logits whose largest is zero, so that `exp` cannot overflow, and their axis."""
    array, axis = as_floats(logits), -1 if axis is None else integer(axis)
    return array - xp.max(array, axis=axis, keepdims=True, initial=-np.inf), axis


def softmax(logits: Any, axis: Any = None, name: str | None = None) -> Tensor:
    shifted, axis = _shifted(logits, axis)
    weights = xp.exp(shifted)
    return wrap(weights / xp.sum(weights, axis=axis, keepdims=True))


def log_softmax(logits: Any, axis: Any = None, name: str | None = None) -> Tensor:
    shifted, axis = _shifted(logits, axis)
    return wrap(shifted - xp.log(xp.sum(xp.exp(shifted), axis=axis, keepdims=True)))
