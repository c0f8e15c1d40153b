"""What the code of an operator is given, and the steps that most of them share."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from graphkiln.formats.lite import fixed_point
from graphkiln.formats.lite.fixed_point import Factor
from graphkiln.formats.lite.model import Operator, Tensor, UnsupportedError
from graphkiln.formats.lite.operators.sizes import MOST_ELEMENTS, as_indices, sizes_in
from graphkiln.frontend.values import TracedArray
from graphkiln.ir.core import Value
from graphkiln.ir.sizes import symbols_of

# The kinds of tensor, going by an operator's first input. QUANTIZED ones have 8 bits, WIDE ones 16.
FLOAT, INTEGER, QUANTIZED, WIDE = "f", "i", "q", "w"
ANY = FLOAT + INTEGER + QUANTIZED + WIDE

# By the schema's number: none, ReLU, ReLU from -1 to 1, and ReLU6.
_CLAMPS = ((-math.inf, math.inf), (0, math.inf), (-1, 1), (0, 6))
TANH = 4


class Implementation(NamedTuple):
    """`run` gives the array of the operator's output, or a list for several."""

    run: Callable[[Call], Any]
    kinds: str


OPERATORS: dict[str, Implementation] = {}


def operator(
    *names: str, on: str = ANY
) -> Callable[[Callable[[Call], Any]], Callable[[Call], Any]]:
    def register(run: Callable[[Call], Any]) -> Callable[[Call], Any]:
        OPERATORS.update(dict.fromkeys(names, Implementation(run, on)))
        return run

    return register


def kind_of(tensor: Tensor) -> str:
    assert tensor.dtype is not None
    if tensor.is_quantized:
        return QUANTIZED if tensor.dtype.itemsize == 1 else WIDE
    return FLOAT if tensor.dtype.kind == "f" else INTEGER


def quantized(real: Any, tensor: Tensor) -> Any:
    """The nearest numbers that `tensor` can hold, still as floats."""
    with np.errstate(all="ignore"):
        steps = fixed_point.clamp(real / tensor.scale, (-(2.0**30), 2.0**30))
        nearest = fixed_point.round_away(steps) + tensor.zero_point
    return fixed_point.clamp(nearest, fixed_point.limits_of(tensor.dtype))


def activation_limits(activation: int, tensor: Tensor) -> tuple[int, int]:
    low, high = (int(quantized(np.float32(x), tensor)) for x in _clamp_of(activation))
    return low, high


def _clamp_of(activation: int) -> tuple[float, float]:
    if not 0 <= activation < len(_CLAMPS):
        raise UnsupportedError(f"with the fused activation number {activation}")
    return _CLAMPS[activation]


def activated(x: Any, activation: int) -> Any:
    if activation == TANH and x.dtype.kind == "f":
        return np.tanh(x)
    low, high = _clamp_of(activation)
    x = x if low == -math.inf else np.maximum(x, low)
    return x if high == math.inf else np.minimum(x, high)


class Call:
    """One operator of a model, with the traced arrays of its inputs."""

    def __init__(
        self,
        operator_: Operator,
        tensors: tuple[Tensor, ...],
        arrays: dict[int, Any],
        run_graph: Callable[[int, Sequence[Any]], list[Any]],
    ) -> None:
        self.run_graph = run_graph
        self.name = operator_.name
        self.count = len(operator_.inputs)
        self.outputs = [tensors[number] for number in operator_.outputs]
        self._operator = operator_
        self._tensors = tensors
        self._arrays = arrays

    def has(self, position: int) -> bool:
        return position < self.count and self._operator.inputs[position] is not None

    def has_value(self, position: int) -> bool:
        """A variable has none, unless an operator or the caller has given it one."""
        return not self.tensor(position).is_variable or self._number(position) in self._arrays

    def update(self, position: int, array: Any) -> None:
        """Give a new value to an input that is a variable."""
        if self.tensor(position).is_variable:
            self._arrays[self._number(position)] = array

    def _number(self, position: int) -> int:
        number = self._operator.inputs[position] if position < self.count else None
        if number is None:
            raise ValueError(f"it lacks its input number {position}")
        return number

    def tensor(self, position: int = 0) -> Tensor:
        return self._tensors[self._number(position)]

    def array(self, position: int = 0) -> Any:
        return self._arrays[self._number(position)]

    @property
    def arrays(self) -> list[Any]:
        return [self.array(position) for position in range(self.count)]

    @property
    def output(self) -> Tensor:
        return self.outputs[0]

    @property
    def is_quantized(self) -> bool:
        return self.tensor().is_quantized

    def option(self, name: str, default: Any = 0) -> Any:
        return self._operator.options.get(name, default)

    @property
    def activation(self) -> int:
        return int(self.option("FusedActivationFunction"))

    def _parameters(self, position: int) -> Value:
        array: TracedArray = self.array(position)
        if array.dtype.kind not in "iu" or array.type.size not in range(MOST_ELEMENTS + 1):
            raise ValueError(f"its input number {position} must hold a few integers")
        return array.read()

    def integers(self, position: int) -> list[int]:
        """An input that sets axes or the like, and so must not depend on the model's inputs."""
        sizes = sizes_in(self._parameters(position))
        if sizes is None or symbols_of(sizes.flat):
            raise UnsupportedError(f"whose input number {position} is computed as it runs")
        return list(sizes.flat)

    def sizes(self, position: int) -> list[Any]:
        """An input as Python ints, which may be traced."""
        return as_indices(self._parameters(position))

    def centered(self, position: int = 0) -> Any:
        """A quantised input as int32, less its zero point."""
        return self.array(position).astype(np.int32) - self.tensor(position).zero_point

    def requantized(self, x: Any, factor: Factor) -> Any:
        """The output, from int32 that counts in `factor` times its steps."""
        limits = activation_limits(self.activation, self.output)
        scaled = fixed_point.rescale(x, factor, self.output.zero_point, limits)
        return scaled.astype(self.output.dtype)

    def clamped(self, x: Any) -> Any:
        """The output, from what it would be without the fused activation."""
        if not self.output.is_quantized:
            return activated(x, self.activation)
        limits = activation_limits(self.activation, self.output)
        return fixed_point.clamp(x, limits).astype(self.output.dtype)
