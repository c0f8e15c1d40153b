"""Cross-entropies, computed from logits so that none overflows or takes the log of zero."""

from __future__ import annotations

from typing import Any

from graphkiln.frontend.tensor.backend import require, xp
from graphkiln.frontend.tensor.math import rectified, softplus_excess
from graphkiln.frontend.tensor.nn.activations import log_softmax, shifted_logits
from graphkiln.frontend.tensor.operands import as_array, as_floats, integer
from graphkiln.frontend.tensor.tensor import Tensor, wrap

__all__ = [
    "l2_loss",
    "sigmoid_cross_entropy_with_logits",
    "softmax_cross_entropy_with_logits",
    "sparse_softmax_cross_entropy_with_logits",
]


def _require_shape(labels: Any, shape: tuple[Any, ...], what: str) -> None:
    problem = f"the labels must have the shape of {what}"
    require(labels.ndim == len(shape), f"{problem}, of rank {len(shape)} and not {labels.ndim}")
    for axis, (size, wanted) in enumerate(zip(labels.shape, shape, strict=True)):
        require(size == wanted, f"{problem}, but differ along axis {axis}")


def softmax_cross_entropy_with_logits(
    labels: Any, logits: Any, axis: Any = -1, name: str | None = None
) -> Tensor:
    """For each row, of which `labels` has the probabilities."""
    logs = as_array(log_softmax(logits, axis))
    weights = as_array(labels, logs.dtype)
    _require_shape(weights, logs.shape, "the logits")
    return wrap(-xp.sum(weights * logs, axis=integer(axis)))


def sparse_softmax_cross_entropy_with_logits(
    labels: Any, logits: Any, name: str | None = None
) -> Tensor:
    """For each row, of which `labels` has the class's number."""
    (shifted, _), classes = shifted_logits(logits, -1), as_array(labels)
    if classes.dtype.kind not in "iu":
        raise TypeError(f"the labels must be integers, not {classes.dtype}")
    _require_shape(classes, shifted.shape[:-1], "the logits without their last axis")
    in_range = (classes >= 0) & (classes < shifted.shape[-1])
    require(xp.all(in_range), "a label is negative, or not less than the number of classes")
    chosen = xp.take_along_axis(shifted, classes[..., None], -1)[..., 0]
    return wrap(xp.log(xp.sum(xp.exp(shifted), axis=-1)) - chosen)


def sigmoid_cross_entropy_with_logits(labels: Any, logits: Any, name: str | None = None) -> Tensor:
    """For each element, of which `labels` has the probability."""
    x = as_floats(logits)
    weights = as_array(labels, x.dtype)
    _require_shape(weights, x.shape, "the logits")
    return wrap(rectified(x) - x * weights + softplus_excess(x))


def l2_loss(t: Any, name: str | None = None) -> Tensor:
    return wrap(xp.sum(xp.square(as_floats(t))) / 2)
