"""Normalisation layers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from graphkiln.frontend.state.layer_support import in_dtype
from graphkiln.frontend.tensor.nn.normalization import (
    batch_normalization,
    layer_normalization,
    moments,
)
from graphkiln.frontend.tensor.shapes import reshape
from graphkiln.training import initializers
from graphkiln.training.layers.basic import require_size
from graphkiln.training.layers.layer import Layer, known_size

__all__ = ["BatchNormalization", "LayerNormalization"]


class _Normalization(Layer):
    """It has a scale and an offset for each position along `axis`."""

    def __init__(
        self,
        axis: int | Sequence[int] = -1,
        epsilon: float = 1e-3,
        center: bool = True,
        scale: bool = True,
        beta_initializer: Any = "zeros",
        gamma_initializer: Any = "ones",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.axis, self.epsilon, self.center, self.scale = axis, epsilon, center, scale
        self.beta_initializer = initializers.get(beta_initializer)
        self.gamma_initializer = initializers.get(gamma_initializer)

    def _axes(self, rank: int) -> list[int]:
        given = [self.axis] if isinstance(self.axis, int) else self.axis
        return sorted([axis + rank if -rank <= axis < 0 else axis for axis in given])

    def build(self, input_shape: Any) -> None:
        axes = self._axes(len(input_shape))
        self._sizes = shape = tuple([known_size(self, input_shape, axis) for axis in axes])
        self.gamma = self.beta = None
        if self.scale:
            self.gamma = self.add_weight(shape, self.gamma_initializer, name="gamma")
        if self.center:
            self.beta = self.add_weight(shape, self.beta_initializer, name="beta")

    def _aligned(self, inputs: Any, *weights: Any) -> list[Any]:
        """The weights in shapes that broadcast with the inputs."""
        shape = [1] * inputs.ndim
        for axis, size in zip(self._axes(inputs.ndim), self._sizes, strict=True):
            require_size(self, inputs, axis, size)
            shape[axis] = size
        return [None if weight is None else reshape(weight, shape) for weight in weights]


class LayerNormalization(_Normalization):
    """Normalises each example along `axis`."""

    def call(self, inputs: Any) -> Any:
        gamma, beta = self._aligned(inputs, self.gamma, self.beta)
        x = in_dtype(inputs, self.dtype)
        return layer_normalization(x, gamma, beta, self._axes(x.ndim), self.epsilon)


class BatchNormalization(_Normalization):
    """In training it uses the batch's statistics, and otherwise their moving averages.

    A frozen layer always uses the averages.
    """

    def __init__(
        self,
        axis: int = -1,
        momentum: float = 0.99,
        epsilon: float = 1e-3,
        center: bool = True,
        scale: bool = True,
        beta_initializer: Any = "zeros",
        gamma_initializer: Any = "ones",
        moving_mean_initializer: Any = "zeros",
        moving_variance_initializer: Any = "ones",
        **kwargs: Any,
    ) -> None:
        super().__init__(
            axis, epsilon, center, scale, beta_initializer, gamma_initializer, **kwargs
        )
        self.momentum = momentum
        self.moving_mean_initializer = initializers.get(moving_mean_initializer)
        self.moving_variance_initializer = initializers.get(moving_variance_initializer)

    def build(self, input_shape: Any) -> None:
        super().build(input_shape)
        self.moving_mean = self.add_weight(
            self._sizes, self.moving_mean_initializer, trainable=False, name="moving_mean"
        )
        self.moving_variance = self.add_weight(
            self._sizes, self.moving_variance_initializer, trainable=False, name="moving_variance"
        )

    def call(self, inputs: Any, training: Any = None) -> Any:
        x = in_dtype(inputs, self.dtype)
        gamma, beta, mean, variance = self._aligned(
            x, self.gamma, self.beta, self.moving_mean, self.moving_variance
        )
        if training and self.trainable:
            others = [axis for axis in range(x.ndim) if axis not in self._axes(x.ndim)]
            mean, variance = moments(x, others, keepdims=True)
            for average, new in (self.moving_mean, mean), (self.moving_variance, variance):
                blend = average * self.momentum + reshape(new, -1) * (1 - self.momentum)
                average.assign(blend, read_value=False)
        return batch_normalization(x, mean, variance, beta, gamma, self.epsilon)
