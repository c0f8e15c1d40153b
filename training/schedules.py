"""`gk.optimizers.schedules`: learning rates as functions of the number of steps taken."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphkiln.frontend.tensor.constructors import cast
from graphkiln.frontend.tensor.tensor import constant

__all__ = [
    "CosineDecay",
    "ExponentialDecay",
    "LearningRateSchedule",
    "PiecewiseConstantDecay",
    "PolynomialDecay",
]


class LearningRateSchedule:
    def __call__(self, step: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} needs a __call__(step) method")


class _Decay(LearningRateSchedule):
    def __init__(self, initial_learning_rate: float, decay_steps: int) -> None:
        if decay_steps <= 0:
            raise ValueError(f"decay_steps must be positive, not {decay_steps}")
        self.initial_learning_rate, self.decay_steps = initial_learning_rate, decay_steps

    def _progress(self, step: Any) -> Any:
        return cast(step, np.float32) / self.decay_steps


class ExponentialDecay(_Decay):
    def __init__(
        self,
        initial_learning_rate: float,
        decay_steps: int,
        decay_rate: float,
        staircase: bool = False,
    ) -> None:
        super().__init__(initial_learning_rate, decay_steps)
        self.decay_rate, self.staircase = decay_rate, staircase

    def __call__(self, step: Any) -> Any:
        periods = np.floor(self._progress(step)) if self.staircase else self._progress(step)
        return self.initial_learning_rate * self.decay_rate**periods


class PolynomialDecay(_Decay):
    def __init__(
        self,
        initial_learning_rate: float,
        decay_steps: int,
        end_learning_rate: float = 1e-4,
        power: float = 1.0,
    ) -> None:
        super().__init__(initial_learning_rate, decay_steps)
        self.end_learning_rate, self.power = end_learning_rate, power

    def __call__(self, step: Any) -> Any:
        left = (1 - np.minimum(self._progress(step), 1)) ** self.power
        return (self.initial_learning_rate - self.end_learning_rate) * left + self.end_learning_rate


class CosineDecay(_Decay):
    """With a `warmup_target`, it first rises to that in a straight line, and decays from there."""

    def __init__(
        self,
        initial_learning_rate: float,
        decay_steps: int,
        alpha: float = 0.0,
        *,
        warmup_target: float | None = None,
        warmup_steps: int = 0,
    ) -> None:
        super().__init__(initial_learning_rate, decay_steps)
        self.alpha, self.warmup_target, self.warmup_steps = alpha, warmup_target, warmup_steps

    def _decayed(self, step: Any) -> Any:
        cosine = 0.5 * (1 + np.cos(math.pi * np.minimum(self._progress(step), 1)))
        return (1 - self.alpha) * cosine + self.alpha

    def __call__(self, step: Any) -> Any:
        first, peak, step = self.initial_learning_rate, self.warmup_target, cast(step, np.float32)
        if peak is None:
            return first * self._decayed(step)
        rising = first + (peak - first) * step / max(self.warmup_steps, 1)
        falling = peak * self._decayed(step - self.warmup_steps)
        return np.where(step < self.warmup_steps, rising, falling)


class PiecewiseConstantDecay(LearningRateSchedule):
    """`values[k]` holds up to and including the step `boundaries[k]`."""

    def __init__(self, boundaries: Sequence[int], values: Sequence[float]) -> None:
        if len(values) != len(boundaries) + 1:
            raise ValueError(f"{len(boundaries)} boundaries need {len(boundaries) + 1} values")
        self.boundaries, self.values = tuple(boundaries), tuple(values)

    def __call__(self, step: Any) -> Any:
        passed = np.sum(constant(self.boundaries, np.float64) < step)
        return constant(self.values, np.float32)[passed]
