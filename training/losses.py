"""`gk.losses`. A function gives one loss for each example, and a class also reduces them."""

from __future__ import annotations

from typing import Any

import numpy as np

from graphkiln.frontend.state.layer_support import in_dtype
from graphkiln.frontend.tensor.backend import require
from graphkiln.frontend.tensor.math import reduce_mean, reduce_sum
from graphkiln.frontend.tensor.nn import entropies
from graphkiln.frontend.tensor.tensor import convert_to_tensor

# fmt: off
__all__ = [
    "MAE", "MSE", "BinaryCrossentropy", "CategoricalCrossentropy", "Huber", "Loss",
    "MeanAbsoluteError", "MeanSquaredError", "SparseCategoricalCrossentropy", "binary_crossentropy",
    "categorical_crossentropy", "huber", "mae", "mean_absolute_error", "mean_squared_error", "mse",
    "sparse_categorical_crossentropy",
]
# fmt: on

# Probabilities are kept this far from 0 and 1.
_EPSILON = 1e-7


def _floats(values: Any) -> Any:
    tensor = convert_to_tensor(values)
    return tensor if tensor.dtype.kind == "f" else in_dtype(tensor, np.dtype("float32"))


def _paired(y_true: Any, y_pred: Any) -> tuple[Any, Any]:
    """Of one dtype. Targets [n] go with predictions [n, 1], and the other way round."""
    predicted = _floats(y_pred)
    wanted: Any = in_dtype(y_true, predicted.dtype)
    if wanted.ndim == predicted.ndim - 1:
        require(predicted.shape[-1] == 1, "the targets lack an axis that the predictions have")
        wanted = wanted[..., None]
    elif wanted.ndim == predicted.ndim + 1:
        require(wanted.shape[-1] == 1, "the predictions lack an axis that the targets have")
        predicted = predicted[..., None]
    return wanted, predicted


def _per_example(losses: Any) -> Any:
    return reduce_mean(losses, -1) if losses.ndim else losses


def mean_squared_error(y_true: Any, y_pred: Any) -> Any:
    wanted, predicted = _paired(y_true, y_pred)
    return _per_example(np.square(predicted - wanted))


def mean_absolute_error(y_true: Any, y_pred: Any) -> Any:
    wanted, predicted = _paired(y_true, y_pred)
    return _per_example(abs(predicted - wanted))


mse = MSE = mean_squared_error
mae = MAE = mean_absolute_error


def huber(y_true: Any, y_pred: Any, delta: float = 1.0) -> Any:
    wanted, predicted = _paired(y_true, y_pred)
    error = abs(predicted - wanted)
    near = np.minimum(error, delta)
    return _per_example(near * (error - 0.5 * near))


def binary_crossentropy(
    y_true: Any, y_pred: Any, from_logits: bool = False, label_smoothing: float = 0.0
) -> Any:
    wanted, predicted = _paired(y_true, y_pred)
    if label_smoothing:
        wanted = wanted * (1 - label_smoothing) + 0.5 * label_smoothing
    if from_logits:
        return _per_example(entropies.sigmoid_cross_entropy_with_logits(wanted, predicted))
    chance = np.clip(predicted, _EPSILON, 1 - _EPSILON)
    return _per_example(-(wanted * np.log(chance) + (1 - wanted) * np.log(1 - chance)))


def _logits(y_pred: Any, from_logits: bool, axis: int) -> Any:
    """With the classes last."""
    scores = np.moveaxis(_floats(y_pred), axis, -1)
    return scores if from_logits else np.log(np.clip(scores, _EPSILON, 1 - _EPSILON))


def categorical_crossentropy(
    y_true: Any,
    y_pred: Any,
    from_logits: bool = False,
    label_smoothing: float = 0.0,
    axis: int = -1,
) -> Any:
    logits = _logits(y_pred, from_logits, axis)
    wanted: Any = in_dtype(y_true, logits.dtype)
    wanted = np.moveaxis(wanted, axis, -1)
    if label_smoothing:
        wanted = wanted * (1 - label_smoothing) + label_smoothing / logits.shape[-1]
    return entropies.softmax_cross_entropy_with_logits(wanted, logits)


def sparse_categorical_crossentropy(
    y_true: Any, y_pred: Any, from_logits: bool = False, *, axis: int = -1
) -> Any:
    logits, classes = _logits(y_pred, from_logits, axis), in_dtype(y_true, np.dtype("int64"))
    if classes.ndim == logits.ndim:
        require(classes.shape[axis] == 1, "the labels must be class numbers, and not one-hot rows")
        classes = classes.squeeze(axis)
    return entropies.sparse_softmax_cross_entropy_with_logits(classes, logits)


class Loss:
    """A subclass has `call(y_true, y_pred)`. By default its losses are averaged."""

    def __init__(
        self, name: str | None = None, reduction: str | None = "sum_over_batch_size"
    ) -> None:
        if reduction not in ("sum_over_batch_size", "mean", "sum", "none", None):
            raise ValueError(f"reduction is sum_over_batch_size, sum or none, not {reduction!r}")
        self.name, self.reduction = name, reduction

    def call(self, y_true: Any, y_pred: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} needs a `call` method")

    def __call__(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> Any:
        losses = self.call(convert_to_tensor(y_true), convert_to_tensor(y_pred))
        if sample_weight is not None:
            weights: Any = in_dtype(sample_weight, losses.dtype)
            if weights.ndim > losses.ndim:
                weights = weights.squeeze(-1)
            losses = losses * weights[(..., *[None] * (losses.ndim - weights.ndim))]
        if self.reduction in ("none", None):
            return losses
        return reduce_sum(losses) if self.reduction == "sum" else reduce_mean(losses)


class MeanSquaredError(Loss):
    def call(self, y_true: Any, y_pred: Any) -> Any:
        return mean_squared_error(y_true, y_pred)


class MeanAbsoluteError(Loss):
    def call(self, y_true: Any, y_pred: Any) -> Any:
        return mean_absolute_error(y_true, y_pred)


class Huber(Loss):
    def __init__(self, delta: float = 1.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.delta = delta

    def call(self, y_true: Any, y_pred: Any) -> Any:
        return huber(y_true, y_pred, self.delta)


class BinaryCrossentropy(Loss):
    def __init__(
        self, from_logits: bool = False, label_smoothing: float = 0.0, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.from_logits, self.label_smoothing = from_logits, label_smoothing

    def call(self, y_true: Any, y_pred: Any) -> Any:
        return binary_crossentropy(y_true, y_pred, self.from_logits, self.label_smoothing)


class CategoricalCrossentropy(Loss):
    def __init__(
        self, from_logits: bool = False, label_smoothing: float = 0.0, axis: int = -1, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.from_logits, self.label_smoothing, self.axis = from_logits, label_smoothing, axis

    def call(self, y_true: Any, y_pred: Any) -> Any:
        smoothing = self.label_smoothing
        return categorical_crossentropy(y_true, y_pred, self.from_logits, smoothing, self.axis)


class SparseCategoricalCrossentropy(Loss):
    def __init__(self, from_logits: bool = False, *, axis: int = -1, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.from_logits, self.axis = from_logits, axis

    def call(self, y_true: Any, y_pred: Any) -> Any:
        return sparse_categorical_crossentropy(y_true, y_pred, self.from_logits, axis=self.axis)
