"""`gk.lite.load`: runs a model's operators on traced arrays."""

from __future__ import annotations

import linecache
import os
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from graphkiln.formats.errors import FormatError
from graphkiln.formats.imported import ImportedFunction, ImportedModel
from graphkiln.formats.lite.model import Model, Operator, Tensor, UnsupportedError
from graphkiln.formats.lite.operators import OPERATORS, Call
from graphkiln.formats.lite.operators.call import kind_of
from graphkiln.formats.lite.reader import read_model
from graphkiln.frontend.errors import TraceError, located_at
from graphkiln.frontend.function.decorator import Function
from graphkiln.frontend.specs import TensorSpec
from graphkiln.frontend.trace import Trace, active_trace
from graphkiln.frontend.values import TracedArray
from graphkiln.frontend.values.base import shape_text
from graphkiln.frontend.values.convert import as_ndarray
from graphkiln.frontend.values.terms import spread
from graphkiln.ir.core import Location
from graphkiln.ir.errors import IRError
from graphkiln.ir.types import TensorType

# What array code raises when the shapes, axes or scales that it is given do not fit together.
_MISFITS = (ArithmeticError, IndexError, MemoryError, TypeError, ValueError, IRError, TraceError)


def load(path: str | os.PathLike[str]) -> Function:
    """The model in a `.tflite` file, as a function from its inputs to a dict of its outputs.

    The inputs have the file's sizes, for which `get_concrete_function` can be given others.
    """
    model = read_model(Path(path).read_bytes(), os.fspath(path))
    inputs = {name: model.tensors[number] for name, number in model.inputs.items()}
    # Whatever is wrong with the file is found now, and not at the first call.
    with Trace() as trace:
        _Run(model).outputs(
            {
                name: TracedArray.of(trace.argument(TensorType(x.shape, x.dtype)))
                for name, x in inputs.items()
                if x.dtype is not None
            }
        )
    specs = {name: TensorSpec(x.shape, np.dtype(x.dtype), name) for name, x in inputs.items()}
    run = _Runner(model).run
    return ImportedFunction(ImportedModel(Path(path).stem, specs, run, resizable=True))


class _Runner(NamedTuple):
    model: Model

    def run(self, inputs: dict[str, Any]) -> dict[str, Any]:
        return _Run(self.model).outputs(inputs)


class _Arrays(dict[int, Any]):
    """By the tensors' numbers. Constants are added when they are first read."""

    def __init__(self, tensors: tuple[Tensor, ...]) -> None:
        super().__init__()
        self.tensors = tensors

    def __missing__(self, number: int) -> Any:
        tensor = self.tensors[number]
        if tensor.data is None:
            raise ValueError(f"the tensor {tensor.name!r} has no data, and nothing before makes it")
        return TracedArray.of(
            active_trace().adopt(np.require(tensor.data, requirements=["C", "A"]))
        )


class _Run:
    def __init__(self, model: Model) -> None:
        self.model = model
        self.arrays = _Arrays(model.tensors)
        self.unsupported: Counter[str] = Counter()
        self.has_own_sizes = True

    def outputs(self, inputs: dict[str, Any]) -> dict[str, Any]:
        model = self.model
        # Errors and dumps then show an operator as they would show a line of Python.
        listing = [f"operator {k} ({x.name})\n" for k, x in enumerate(model.operators)]
        linecache.cache[model.path] = (0, None, listing, model.path)
        for name, array in inputs.items():
            self.arrays[model.inputs[name]] = array
            self.has_own_sizes &= array.dims == model.tensors[model.inputs[name]].shape
        for position, operator in enumerate(model.operators):
            self.attempt(position, operator)
        for number in (*model.inputs.values(), *model.outputs.values()):
            if model.tensors[number].dtype is None:
                self.unsupported[f"an input or output of {model.tensors[number].type_name}"] += 1
        if self.unsupported:
            counted = sorted(self.unsupported.items())
            listed = ", ".join(f"{what} ({n} times)" if n > 1 else what for what, n in counted)
            raise self.error(f"these operators are not supported: {listed}")
        try:
            return {name: self.arrays[number] for name, number in model.outputs.items()}
        except ValueError as error:
            raise self.error(str(error)) from None

    def error(self, problem: str) -> ValueError:
        if self.has_own_sizes:
            return FormatError(self.model.path, problem)
        return ValueError(f"{self.model.path} cannot take inputs of these sizes: {problem}")

    def attempt(self, position: int, operator: Operator) -> None:
        """Goes on past an operator that is not supported, so that all of them are found."""
        try:
            with located_at(Location(self.model.path, position + 1)), np.errstate(all="ignore"):
                self.arrays.update(zip(operator.outputs, self.results(operator), strict=True))
            return
        except UnsupportedError as error:
            self.unsupported[f"{operator.name} {error}".strip()] += 1
        except _MISFITS as error:
            if not self.unsupported:
                cause = getattr(error, "cause", None) or str(error).partition("\n")[0]
                raise self.error(f"operator {position} ({operator.name}): {cause}") from None
        for number in operator.outputs:
            tensor = self.model.tensors[number]
            if tensor.dtype is not None:
                zero = active_trace().constant(0, tensor.dtype)
                self.arrays[number] = TracedArray.of(spread(zero, tensor.shape))

    def results(self, operator: Operator) -> list[Any]:
        if operator.name not in OPERATORS:
            raise UnsupportedError
        run, kinds = OPERATORS[operator.name]
        for number in (*operator.inputs, *operator.outputs):
            if number is not None and self.model.tensors[number].dtype is None:
                raise UnsupportedError(f"on {self.model.tensors[number].type_name}")
        call = Call(operator, self.model.tensors, self.arrays)
        if not call.outputs:
            raise ValueError("it has no output")
        if kind_of(call.tensor()) not in kinds:
            raise UnsupportedError(f"on {call.tensor().type_name}")
        given = run(call)
        results = list(map(as_ndarray, given if type(given) is list else [given]))
        if len(results) != len(call.outputs):
            raise ValueError(f"it has {len(call.outputs)} outputs, but gives {len(results)}")
        for result, tensor in zip(results, call.outputs, strict=True):
            if result.dtype != tensor.dtype or (self.has_own_sizes and not _fits(result, tensor)):
                raise ValueError(
                    f"it gives {result.dtype} of the shape {shape_text(result.dims)}, but the "
                    f"tensor {tensor.name!r} is {tensor.type_name} of the shape "
                    f"{shape_text(tensor.shape)}"
                )
        return results


def _fits(array: TracedArray, tensor: Tensor) -> bool:
    """A file gives no shape, or any size, where the converter did not know it."""
    if len(tensor.shape) != array.ndim:
        return not tensor.shape
    sizes = enumerate(zip(array.dims, tensor.shape, strict=True))
    return all(size == stated or axis in tensor.open_axes for axis, (size, stated) in sizes)
