"""Layers that are made of layers."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from graphkiln.frontend.state.layer_support import parts_of
from graphkiln.frontend.tensor.constructors import zeros
from graphkiln.training.layers.layer import InputLayer, Layer

__all__ = ["Model", "Sequential"]

# What `build` takes for an unknown size other than the batch. It leaves room for strides.
_EXAMPLE_SIZE = 64


class _Sublayers:
    """Unlike a property, it gives way to an attribute of the same name."""

    def __get__(self, model: Layer | None, owner: type | None = None) -> Any:
        if model is None:
            return self
        return [part for part in parts_of(model, Layer, nested=False) if isinstance(part, Layer)]


class Model(Layer):
    """The base class for a model whose `call` uses the layers in its attributes."""

    layers: Any = _Sublayers()

    def build(self, input_shape: Any) -> None:
        """Unless a subclass has its own, this builds the layers by calling them on zeros."""
        if self._has_own_build():
            return
        sizes = [_EXAMPLE_SIZE if size is None else size for size in input_shape[1:]]
        if self._input is None:
            self._input = (None, *input_shape[1:]), self.dtype
        self.built = True
        self(zeros((input_shape[0] or 1, *sizes), self._input[1]), training=False)

    def _has_own_build(self) -> bool:
        return type(self).build is not Model.build

    def _build_for(self, inputs: Any) -> None:
        if self._has_own_build():
            super()._build_for(inputs)
        self.built = True

    def get_layer(self, name: str | None = None, index: int | None = None) -> Layer:
        found: list[Layer] = [x for x in self.layers if x.name == name]
        if index is None and not found:
            raise ValueError(f"{self.name} has no layer named {name!r}")
        layer: Layer = found[0] if index is None else self.layers[index]
        return layer

    def summary(self) -> None:
        """Print each layer with its number of parameters."""
        rows = [(f"{x.name} ({type(x).__name__})", x.count_params()) for x in self.layers]
        rows.append(("Total", self.count_params()))
        width = max(len(label) for label, _ in rows)
        print("\n".join(f"{label:{width}}  {count:12,}" for label, count in rows))


class Sequential(Model):
    """Calls its layers in turn. It is built at once if the first says what it takes."""

    _casts_inputs = False

    def __init__(
        self,
        layers: Iterable[Layer] | None = None,
        trainable: bool = True,
        name: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(name=name, **kwargs)
        self.layers = []
        for layer in layers or ():
            self._append(layer)
        self._rebuild()
        if not trainable:
            self.trainable = False

    def _append(self, layer: Layer) -> None:
        if not isinstance(layer, Layer):
            raise TypeError(f"a Sequential takes layers, not {layer!r}: wrap a function in Lambda")
        if not self.layers and layer._input is not None and not layer.built:
            self._input = layer._input
        if not isinstance(layer, InputLayer):
            self.layers = [*self.layers, layer]
        elif self.layers:
            raise ValueError("an Input can only be the first layer of a Sequential")

    def _rebuild(self) -> None:
        if self._input is not None and self.layers:
            self.build(self._input[0])

    def add(self, layer: Layer) -> None:
        self._append(layer)
        self._rebuild()

    def pop(self) -> Layer:
        layer: Layer = self.layers.pop()
        return layer

    def call(self, inputs: Any, training: Any = None) -> Any:
        for layer in self.layers:
            inputs = layer(inputs)
        return inputs
