"""The LSTM, as one step and over a sequence."""

from __future__ import annotations

from typing import Any

from graphkiln.frontend.state.layer_support import in_dtype, precomputed
from graphkiln.frontend.tensor.constructors import zeros
from graphkiln.frontend.tensor.nn.sequences import lstm, lstm_cell
from graphkiln.frontend.tensor.shapes import concat
from graphkiln.training import activations, initializers
from graphkiln.training.layers.basic import Dropout
from graphkiln.training.layers.layer import Layer, known_size, positive

__all__ = ["LSTM", "LSTMCell"]


class LSTMCell(Layer):
    """`cell(inputs, [h, c])` gives the output and the next `[h, c]`."""

    def __init__(
        self,
        units: int,
        activation: Any = "tanh",
        recurrent_activation: Any = "sigmoid",
        use_bias: bool = True,
        kernel_initializer: Any = "glorot_uniform",
        recurrent_initializer: Any = "orthogonal",
        bias_initializer: Any = "zeros",
        unit_forget_bias: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.units = self.output_size = positive(units, "units")
        self.state_size = (self.units, self.units)
        self.activation = activations.get(activation)
        self.recurrent_activation = activations.get(recurrent_activation)
        self.use_bias, self.unit_forget_bias = use_bias, unit_forget_bias
        self.kernel_initializer = initializers.get(kernel_initializer)
        self.recurrent_initializer = initializers.get(recurrent_initializer)
        self.bias_initializer = initializers.get(bias_initializer)

    def _initial_bias(self, shape: tuple[int], dtype: Any) -> Any:
        if not self.unit_forget_bias:
            return self.bias_initializer(shape, dtype=dtype)
        first = self.bias_initializer((self.units,), dtype=dtype)
        forget = initializers.Ones()((self.units,), dtype)
        last = self.bias_initializer((2 * self.units,), dtype=dtype)
        return precomputed(concat, [first, forget, last], 0)

    def build(self, input_shape: Any) -> None:
        features, gates = known_size(self, input_shape, -1), 4 * self.units
        self.kernel = self.add_weight((features, gates), self.kernel_initializer, name="kernel")
        self.recurrent_kernel = self.add_weight(
            (self.units, gates), self.recurrent_initializer, name="recurrent_kernel"
        )
        self.bias = None
        if self.use_bias:
            self.bias = self.add_weight((gates,), self._initial_bias, name="bias")

    def get_initial_state(self, batch_size: Any) -> list[Any]:
        return [zeros((batch_size, size), self.dtype) for size in self.state_size]

    def _options(self) -> dict[str, Any]:
        return {
            "kernel": self.kernel,
            "recurrent_kernel": self.recurrent_kernel,
            "bias": self.bias,
            "activation": self.activation,
            "recurrent_activation": self.recurrent_activation,
        }

    def call(self, inputs: Any, states: Any) -> tuple[Any, list[Any]]:
        hidden, cell = lstm_cell(in_dtype(inputs, self.dtype), states, **self._options())
        return hidden, [hidden, cell]


class LSTM(Layer):
    """Takes [batch, time, features]. The arguments up to `unit_forget_bias` are the cell's."""

    def __init__(
        self,
        units: int,
        activation: Any = "tanh",
        recurrent_activation: Any = "sigmoid",
        use_bias: bool = True,
        kernel_initializer: Any = "glorot_uniform",
        recurrent_initializer: Any = "orthogonal",
        bias_initializer: Any = "zeros",
        unit_forget_bias: bool = True,
        *,
        dropout: float = 0.0,
        seed: int | None = None,
        return_sequences: bool = False,
        return_state: bool = False,
        go_backwards: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.cell = LSTMCell(
            units,
            activation,
            recurrent_activation,
            use_bias,
            kernel_initializer,
            recurrent_initializer,
            bias_initializer,
            unit_forget_bias,
            name=f"{self.name}/lstm_cell",
            dtype=self.dtype,
            trainable=self.trainable,
        )
        self.units, self.go_backwards = self.cell.units, go_backwards
        self.return_sequences, self.return_state = return_sequences, return_state
        # The same inputs are dropped at every step.
        self._dropout = (
            Dropout(dropout, (None, 1, None), seed, dtype=self.dtype) if dropout else None
        )

    def build(self, input_shape: Any) -> None:
        self.cell.build((None, known_size(self, input_shape, -1, 3)))

    def get_initial_state(self, batch_size: Any) -> list[Any]:
        return self.cell.get_initial_state(batch_size)

    def call(self, sequences: Any, initial_state: Any = None, mask: Any = None) -> Any:
        x = in_dtype(sequences, self.dtype)
        outputs, hidden, cell = lstm(
            x if self._dropout is None else self._dropout(x),
            initial_state=initial_state,
            mask=mask,
            go_backwards=self.go_backwards,
            **self.cell._options(),
        )
        result = outputs if self.return_sequences else hidden
        return (result, hidden, cell) if self.return_state else result
