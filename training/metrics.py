"""`gk.metrics`: running totals in variables, with Keras's names and arguments."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from graphkiln.frontend.state.layer_support import in_dtype
from graphkiln.frontend.state.module import Module
from graphkiln.frontend.state.variable import Variable
from graphkiln.frontend.tensor.backend import require
from graphkiln.frontend.tensor.constructors import ones_like, zeros, zeros_like
from graphkiln.frontend.tensor.math import divide_no_nan, reduce_sum
from graphkiln.frontend.tensor.tensor import convert_to_tensor
from graphkiln.training import initializers, losses

# fmt: off
__all__ = [
    "Accuracy", "BinaryAccuracy", "CategoricalAccuracy", "Mean", "MeanAbsoluteError",
    "MeanSquaredError", "Metric", "SparseCategoricalAccuracy", "Sum",
]
# fmt: on


class Metric(Module):
    """A subclass makes its variables with `add_weight`, and has `update_state` and `result`."""

    def __init__(self, name: str | None = None, dtype: DTypeLike | None = None) -> None:
        super().__init__(name)
        self.dtype = np.dtype(np.float32 if dtype is None else dtype)

    def add_weight(
        self,
        shape: Any = (),
        initializer: Any = None,
        dtype: DTypeLike | None = None,
        name: str | None = None,
    ) -> Variable:
        make = zeros if initializer is None else initializers.get(initializer)
        values = make(tuple(shape), dtype=self.dtype if dtype is None else dtype)
        return Variable(values, False, name=f"{self.name}/{name or 'variable'}")

    add_variable = add_weight

    def update_state(self, *args: Any, **kwargs: Any) -> None:
        raise NotImplementedError(f"{type(self).__name__} needs an `update_state` method")

    def result(self) -> Any:
        raise NotImplementedError(f"{type(self).__name__} needs a `result` method")

    def reset_state(self) -> None:
        for variable in self.variables:
            variable.assign(zeros_like(variable), read_value=False)

    def reset_states(self) -> None:
        self.reset_state()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        self.update_state(*args, **kwargs)
        return self.result()


def _weighted(values: Any, sample_weight: Any, dtype: Any) -> tuple[Any, Any]:
    """The values and a weight for each. Axes that the weights lack are averaged first."""
    numbers: Any = in_dtype(values, dtype)
    if sample_weight is None:
        return numbers, ones_like(numbers)
    weights: Any = in_dtype(sample_weight, dtype)
    if weights.ndim > numbers.ndim:
        weights = weights.squeeze(-1)
    elif weights.ndim < numbers.ndim:
        numbers = numbers.mean(tuple(range(weights.ndim, numbers.ndim)))
    return numbers, np.broadcast_to(weights, numbers.shape)


class Sum(Metric):
    def __init__(self, name: str | None = None, dtype: DTypeLike | None = None) -> None:
        super().__init__(name, dtype)
        self.total = self.add_weight(name="total")

    def update_state(self, values: Any, sample_weight: Any = None) -> None:
        numbers, weights = _weighted(values, sample_weight, self.dtype)
        self.total.assign_add(reduce_sum(numbers * weights), read_value=False)

    def result(self) -> Any:
        return self.total.read_value()


class Mean(Metric):
    def __init__(self, name: str | None = None, dtype: DTypeLike | None = None) -> None:
        super().__init__(name, dtype)
        self.total, self.count = self.add_weight(name="total"), self.add_weight(name="count")

    def update_state(self, values: Any, sample_weight: Any = None) -> None:
        numbers, weights = _weighted(values, sample_weight, self.dtype)
        self.total.assign_add(reduce_sum(numbers * weights), read_value=False)
        self.count.assign_add(reduce_sum(weights), read_value=False)

    def result(self) -> Any:
        return divide_no_nan(self.total, self.count)


class _MeanScore(Mean):
    def _score(self, y_true: Any, y_pred: Any) -> Any:
        raise NotImplementedError

    def update_state(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> None:  # type: ignore[override]
        scores = self._score(convert_to_tensor(y_true), convert_to_tensor(y_pred))
        super().update_state(scores, sample_weight)


def _matches(wanted: Any, found: Any) -> Any:
    """Labels [n] go with [n, 1], and are never broadcast against each other."""
    if wanted.ndim == found.ndim + 1:
        wanted = wanted.squeeze(-1)
    elif found.ndim == wanted.ndim + 1:
        found = found.squeeze(-1)
    require(wanted.ndim == found.ndim, "the labels and the predictions differ in rank")
    return wanted == found


class Accuracy(_MeanScore):
    def _score(self, y_true: Any, y_pred: Any) -> Any:
        return _matches(y_true, y_pred)


class BinaryAccuracy(_MeanScore):
    def __init__(
        self, name: str | None = None, dtype: DTypeLike | None = None, threshold: float = 0.5
    ) -> None:
        super().__init__(name, dtype)
        self.threshold = threshold

    def _score(self, y_true: Any, y_pred: Any) -> Any:
        return _matches(y_true, y_pred > self.threshold)


class CategoricalAccuracy(_MeanScore):
    def _score(self, y_true: Any, y_pred: Any) -> Any:
        return _matches(y_true.argmax(-1), y_pred.argmax(-1))


class SparseCategoricalAccuracy(_MeanScore):
    def _score(self, y_true: Any, y_pred: Any) -> Any:
        return _matches(y_true, y_pred.argmax(-1))


class MeanSquaredError(_MeanScore):
    def _score(self, y_true: Any, y_pred: Any) -> Any:
        return losses.mean_squared_error(y_true, y_pred)


class MeanAbsoluteError(_MeanScore):
    def _score(self, y_true: Any, y_pred: Any) -> Any:
        return losses.mean_absolute_error(y_true, y_pred)
