"""`gk.activations`: the functions that layers know by name."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from graphkiln.frontend.tensor.math import exp as exponential
from graphkiln.frontend.tensor.math import sigmoid, softplus, tanh
from graphkiln.frontend.tensor.nn.activations import (
    elu,
    gelu,
    leaky_relu,
    log_softmax,
    relu,
    relu6,
    selu,
    silu,
    softmax,
    softsign,
    swish,
)
from graphkiln.training.choices import chosen

# fmt: off
__all__ = [
    "elu", "exponential", "gelu", "get", "leaky_relu", "linear", "log_softmax", "relu", "relu6",
    "selu", "sigmoid", "silu", "softmax", "softplus", "softsign", "swish", "tanh",
]
# fmt: on


def linear(x: Any) -> Any:
    return x


_BY_NAME = {name: globals()[name] for name in __all__ if name != "get"}


def get(identifier: Any) -> Callable[..., Any]:
    activation: Callable[..., Any] = chosen(identifier or "linear", _BY_NAME, "activation")
    return activation
