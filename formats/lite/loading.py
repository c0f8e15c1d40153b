"""`gk.lite.load`."""

from __future__ import annotations

import os
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from graphkiln.formats.errors import FormatError
from graphkiln.formats.imported import ImportedFunction, ImportedModel
from graphkiln.formats.lite.interpreter import run_model
from graphkiln.formats.lite.model import Model, Tensor
from graphkiln.formats.lite.reader import read_model
from graphkiln.frontend.function.decorator import Function
from graphkiln.frontend.specs import TensorSpec
from graphkiln.frontend.state.variable import Variable
from graphkiln.frontend.trace import Trace
from graphkiln.frontend.values import TracedArray
from graphkiln.ir.core import Array
from graphkiln.ir.types import DType, TensorType


def load(path: str | os.PathLike[str], *, stateful: bool = False) -> Function:
    """The model in a `.tflite` file, as a function from its inputs to a dict of its outputs.

    The inputs have the file's sizes, for which `get_concrete_function` can be given others. Each
    call starts an LSTM afresh, unless the model is `stateful`.
    """
    return as_function(read_model(os.fspath(path)), stateful=stateful)


def as_function(model: Model, *, stateful: bool = False) -> Function:
    # Whatever is wrong with the file is found now, and not at the first call.
    with Trace() as trace:
        values = {name: trace.argument(TensorType(*x)) for name, x in _inputs(model).items()}
        run_model(model, {}, {name: TracedArray.of(value) for name, value in values.items()})
    if stateful:
        return StatefulModel(model, _new_state(model))
    return ImportedFunction(_imported(model, {}))


class StatefulModel(ImportedFunction):
    """Carries the state of its LSTMs from one call to the next, as TFLite's interpreters do."""

    __slots__ = ()

    def __init__(self, model: Model, state: dict[int, Variable]) -> None:
        super().__init__(_imported(model, state))
        self._parts = model, state

    def reset_all_variables(self) -> None:
        model, state = self._parts
        for number, variable in state.items():
            variable.assign(_reset_value(model.graphs[model.main].tensors[number]))

    def __reduce__(self) -> tuple[Any, ...]:
        return StatefulModel, self._parts


def _inputs(model: Model) -> dict[str, tuple[tuple[int, ...], DType]]:
    main = model.graphs[model.main]
    return {
        name: (main.tensors[number].shape, dtype)
        for name, number in zip(model.inputs, main.inputs, strict=True)
        if (dtype := main.tensors[number].dtype) is not None
    }


def _imported(model: Model, state: dict[int, Variable]) -> ImportedModel:
    specs = {name: TensorSpec(*x, name) for name, x in _inputs(model).items()}
    run = partial(run_model, model, state)
    return ImportedModel(Path(model.path).stem, specs, run, resizable=True)


def _new_state(model: Model) -> dict[int, Variable]:
    main = model.graphs[model.main]
    if any(x.is_variable for graph in model.graphs if graph is not main for x in graph.tensors):
        raise FormatError(model.path, "stateful=True is not supported for state in a second graph")
    return {
        number: Variable.adopt(_reset_value(tensor), tensor.name, trainable=False)
        for number, tensor in enumerate(main.tensors)
        if tensor.is_variable and tensor.dtype is not None and number not in main.inputs
    }


def _reset_value(tensor: Tensor) -> Array:
    return np.full(tensor.shape, tensor.zero_point if tensor.is_quantized else 0, tensor.dtype)
