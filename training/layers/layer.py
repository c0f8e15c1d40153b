"""The base class of layers."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from graphkiln.frontend.specs import TensorSpec
from graphkiln.frontend.state import layer_support as support
from graphkiln.frontend.state.module import Module
from graphkiln.frontend.state.updates import in_dtype, require_shape
from graphkiln.frontend.state.variable import Variable
from graphkiln.frontend.tensor.tensor import Tensor
from graphkiln.ir.floats import kind_of
from graphkiln.training import initializers

__all__ = ["Input", "InputLayer", "Layer"]


def _marking_built(build: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(build)
    def build_and_mark(self: Layer, *args: Any, **kwargs: Any) -> None:
        build(self, *args, **kwargs)
        self.built = True

    return build_and_mark


class Layer(Module):
    """A subclass makes its weights in `build`, which runs before the first call, and has `call`.

    If `call` has a parameter `training`, it gets the value that the layers around it were given.
    """

    built = False
    dtype: np.dtype[Any] = np.dtype(np.float32)
    _trainable = True
    # Whether floats are cast to `dtype` on their way in.
    _casts_inputs = True
    _weights: tuple[Variable, ...] = ()
    # The variables that are trainable whenever the layer is.
    _learned: tuple[Variable, ...] = ()
    _untracked = ("_learned",)
    # The shape and dtype that it was told to expect, or else was first called on.
    _input: tuple[tuple[int | None, ...], np.dtype[Any]] | None = None

    def __init__(
        self,
        *,
        trainable: bool = True,
        name: str | None = None,
        dtype: DTypeLike | None = None,
        input_shape: Sequence[int | None] | None = None,
    ) -> None:
        super().__init__(name or support.numbered_name(type(self)))
        self._trainable = bool(trainable)
        if dtype is not None:
            self.dtype = np.dtype(dtype)
        if input_shape is not None:
            self._input = (None, *input_shape), self.dtype

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "build" in vars(cls):
            cls.build = _marking_built(cls.build)  # type: ignore[method-assign]

    def build(self, input_shape: Any) -> None:
        self.built = True

    def call(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} needs a `call` method")

    def _build_for(self, inputs: Any) -> None:
        self.build(support.shapes_of(inputs))

    def __call__(self, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(inputs, InputLayer):
            raise TypeError(
                "an Input only starts a Sequential: for other shapes of model, subclass Model"
            )
        inputs = support.as_inputs(inputs, self.dtype if self._casts_inputs else None)
        if not self.built:
            self._build_for(inputs)
            if self._input is None and isinstance(inputs, Tensor) and inputs.ndim:
                self._input = (None, *support.shapes_of(inputs)[1:]), inputs.dtype
        call = self.call
        names = support.parameter_names(call)
        if "training" in names[: min(len(args) + 1, names.index("*"))]:
            training = args[names.index("training") - 1]
        else:
            training = kwargs.pop("training", None)
            if training is None:
                training = support.is_training()
            if training is not None and "training" in names:
                kwargs["training"] = training
        with support.training_mode(training), support.group_of(self):
            return call(inputs, *args, **kwargs)

    def add_weight(
        self,
        shape: Sequence[int] | None = None,
        initializer: Any = None,
        dtype: DTypeLike | None = None,
        trainable: bool = True,
        *,
        name: str | None = None,
    ) -> Variable:
        name = f"{self.name}/{name or 'variable'}"
        sizes, dtype = () if shape is None else tuple(shape), self.dtype if dtype is None else dtype
        if None in sizes:
            raise ValueError(f"the variable {name!r} cannot have the unknown size in {sizes}")
        if initializer is None:
            initializer = "glorot_uniform" if kind_of(np.dtype(dtype)) == "f" else "zeros"
        values = initializers.get(initializer)(sizes, dtype=dtype)
        weight = Variable(
            values, trainable and self._trainable, name=name, dtype=dtype, shape=sizes
        )
        # Keras lists first the weights that can be trained.
        position = len(self._learned) if trainable else len(self._weights)
        self._weights = (*self._weights[:position], weight, *self._weights[position:])
        if trainable:
            self._learned = (*self._learned, weight)
        return weight

    @property
    def trainable(self) -> bool:
        return self._trainable

    @trainable.setter
    def trainable(self, trainable: bool) -> None:
        """Freezes or thaws the layers inside it too."""
        self._trainable = bool(trainable)
        for part in support.parts_of(self, Layer, nested=False):
            is_known = support.position_in(self._learned, part) is not None
            if isinstance(part, Variable) and part.trainable and not is_known:
                self._learned, is_known = (*self._learned, part), True
            if is_known or isinstance(part, Layer):
                part.trainable = trainable

    @property
    def weights(self) -> list[Variable]:
        return [x for x in support.parts_of(self, Module, nested=True) if isinstance(x, Variable)]

    @property
    def trainable_weights(self) -> list[Variable]:
        return [weight for weight in self.weights if weight.trainable]

    @property
    def non_trainable_weights(self) -> list[Variable]:
        return [weight for weight in self.weights if not weight.trainable]

    variables: Any = weights
    trainable_variables: Any = trainable_weights
    non_trainable_variables: Any = non_trainable_weights

    @property
    def input_spec(self) -> TensorSpec | None:
        """What it takes, with any batch size, if that is one array and is known."""
        return None if self._input is None else TensorSpec(*self._input)

    def get_weights(self) -> list[Any]:
        return [np.asarray(weight.numpy()) for weight in self.weights]

    def set_weights(self, weights: Sequence[Any]) -> None:
        """If any of them does not fit, none is set."""
        own = self.weights
        if len(weights) != len(own):
            hint = "" if self.built else ": build or call it first"
            raise ValueError(f"{self.name} has {len(own)} weights, not {len(weights)}{hint}")
        for weight, value in zip(own, weights, strict=True):
            require_shape(in_dtype(value, weight.dtype, weight._label), weight.shape, weight._label)
        for weight, value in zip(own, weights, strict=True):
            weight.assign(value, read_value=False)

    def count_params(self) -> int:
        return sum([math.prod(weight.shape) for weight in self.weights])

    def __repr__(self) -> str:
        return f"<{type(self).__name__} name={self.name}, built={self.built}>"


class InputLayer(Layer):
    """At the start of a Sequential, it has the model built at once."""

    def __init__(
        self,
        shape: Sequence[int | None] | None = None,
        batch_size: int | None = None,
        dtype: DTypeLike | None = None,
        *,
        name: str | None = None,
        input_shape: Sequence[int | None] | None = None,
    ) -> None:
        super().__init__(
            name=name, dtype=dtype, input_shape=input_shape if shape is None else shape
        )
        if self._input is None:
            raise ValueError("an Input needs a shape, which leaves out the batch")

    def call(self, inputs: Any) -> Any:
        return inputs


Input = InputLayer


def known_size(layer: Layer, shape: Any, axis: int, rank: int | None = None) -> int:
    """The size of an input that the shapes of a layer's weights follow from."""
    if not isinstance(shape, tuple | list) or not -len(shape) <= axis < len(shape):
        raise ValueError(f"{layer.name} needs one input with an axis {axis}, not the shape {shape}")
    if rank is not None and len(shape) != rank:
        raise ValueError(f"{layer.name} needs an input of rank {rank}, not of the shape {shape}")
    if shape[axis] is None:
        raise ValueError(f"{layer.name} needs to know the size of axis {axis} in {shape}")
    size: int = shape[axis]
    return size


def positive(value: Any, name: str) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < 1:
        raise ValueError(f"{name} must be a positive integer, not {value!r}")
    return int(value)
