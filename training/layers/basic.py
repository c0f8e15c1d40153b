"""Dense layers, embeddings, and the layers without weights."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graphkiln.frontend.state.generator import Generator
from graphkiln.frontend.state.layer_support import in_dtype
from graphkiln.frontend.state.random import new_seed
from graphkiln.frontend.tensor.backend import require
from graphkiln.frontend.tensor.linalg import matmul
from graphkiln.frontend.tensor.nn.activations import dropped, leaky_relu, relu, softmax
from graphkiln.frontend.tensor.nn.sequences import embedding_lookup
from graphkiln.frontend.tensor.shapes import reshape
from graphkiln.training import activations, initializers
from graphkiln.training.layers.layer import Layer, known_size, positive

# fmt: off
__all__ = [
    "Activation", "Dense", "Dropout", "Embedding", "Flatten", "Lambda", "LeakyReLU", "ReLU",
    "Reshape", "Softmax",
]
# fmt: on


class Dense(Layer):
    """`activation(inputs @ kernel + bias)` along the last axis."""

    def __init__(
        self,
        units: int,
        activation: Any = None,
        use_bias: bool = True,
        kernel_initializer: Any = "glorot_uniform",
        bias_initializer: Any = "zeros",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.units, self.use_bias = positive(units, "units"), use_bias
        self.activation = activations.get(activation)
        self.kernel_initializer = initializers.get(kernel_initializer)
        self.bias_initializer = initializers.get(bias_initializer)

    def build(self, input_shape: Any) -> None:
        shape = known_size(self, input_shape, -1), self.units
        self.kernel = self.add_weight(shape, self.kernel_initializer, name="kernel")
        self.bias = None
        if self.use_bias:
            self.bias = self.add_weight(shape[1:], self.bias_initializer, name="bias")

    def call(self, inputs: Any) -> Any:
        features, units = self.kernel.shape
        require_size(self, inputs, -1, features)
        rows = in_dtype(inputs, self.dtype)
        if inputs.ndim > 2:
            # One tall product is faster than a stack of them, and so is its gradient.
            rows = reshape(rows, (math.prod(inputs.shape[:-1]), features))
        outputs = matmul(rows, self.kernel)
        if self.bias is not None:
            outputs = outputs + self.bias
        if inputs.ndim > 2:
            outputs = reshape(outputs, (*inputs.shape[:-1], units))
        return self.activation(outputs)


def require_size(layer: Layer, inputs: Any, axis: int, size: int) -> None:
    fits = -inputs.ndim <= axis < inputs.ndim and inputs.shape[axis] == size
    require(fits, f"this {type(layer).__name__} was built for inputs of size {size} on axis {axis}")


class Embedding(Layer):
    """Gives a vector for each integer in `range(input_dim)`."""

    def __init__(
        self,
        input_dim: int,
        output_dim: int,
        embeddings_initializer: Any = "uniform",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.input_dim = positive(input_dim, "input_dim")
        self.output_dim = positive(output_dim, "output_dim")
        self.embeddings_initializer = initializers.get(embeddings_initializer)

    def build(self, input_shape: Any = None) -> None:
        shape = self.input_dim, self.output_dim
        self.embeddings = self.add_weight(shape, self.embeddings_initializer, name="embeddings")

    def call(self, inputs: Any) -> Any:
        ids = inputs if inputs.dtype.kind in "iu" else in_dtype(inputs, np.dtype("int32"))
        return embedding_lookup(self.embeddings, ids)


class Dropout(Layer):
    """It has a generator of its own, which a checkpoint of the model includes."""

    def __init__(
        self, rate: float, noise_shape: Any = None, seed: int | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        if not 0 <= rate < 1:
            raise ValueError(f"the rate of dropout must lie in [0, 1), not {rate}")
        self.rate, self.noise_shape = rate, noise_shape
        self.generator = Generator.from_seed(new_seed() if seed is None else seed)

    def call(self, inputs: Any, training: Any = False) -> Any:
        if training and self.rate != 0:
            return self.generator.draw(dropped, inputs, self.rate, self.noise_shape)
        return inputs


class Flatten(Layer):
    def call(self, inputs: Any) -> Any:
        return reshape(inputs, (inputs.shape[0], math.prod(inputs.shape[1:])))


class Reshape(Layer):
    """`target_shape` leaves out the batch, and may have one -1."""

    def __init__(self, target_shape: Sequence[int], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.target_shape = tuple(target_shape)

    def call(self, inputs: Any) -> Any:
        rest = math.prod(inputs.shape[1:]) // max(abs(math.prod(self.target_shape)), 1)
        return reshape(
            inputs, (inputs.shape[0], *[rest if n == -1 else n for n in self.target_shape])
        )


class Activation(Layer):
    def __init__(self, activation: Any, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.activation = activations.get(activation)

    def call(self, inputs: Any) -> Any:
        return self.activation(inputs)


class Lambda(Layer):
    def __init__(self, function: Callable[[Any], Any], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.function = function

    def call(self, inputs: Any) -> Any:
        return self.function(inputs)


class ReLU(Layer):
    def __init__(
        self,
        max_value: float | None = None,
        negative_slope: float = 0.0,
        threshold: float = 0.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.max_value, self.negative_slope, self.threshold = max_value, negative_slope, threshold

    def call(self, inputs: Any) -> Any:
        if self.negative_slope == 0 and self.threshold == 0:
            outputs: Any = relu(inputs)
        else:
            below = self.negative_slope * (inputs - self.threshold)
            outputs = np.where(inputs > self.threshold, inputs, below)
        return outputs if self.max_value is None else np.minimum(outputs, self.max_value)


class LeakyReLU(Layer):
    def __init__(self, negative_slope: float = 0.3, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.negative_slope = negative_slope

    def call(self, inputs: Any) -> Any:
        return leaky_relu(inputs, self.negative_slope)


class Softmax(Layer):
    def __init__(self, axis: int = -1, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.axis = axis

    def call(self, inputs: Any) -> Any:
        return softmax(inputs, self.axis)
