"""Runs a model's operators on traced arrays."""

from __future__ import annotations

import linecache
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from graphkiln.formats.errors import FormatError
from graphkiln.formats.lite.model import Model, Tensor, UnsupportedError
from graphkiln.formats.lite.operators import OPERATORS, Call
from graphkiln.formats.lite.operators.call import kind_of
from graphkiln.frontend.errors import TraceError, located_at
from graphkiln.frontend.state.scopes import grouped
from graphkiln.frontend.state.variable import Variable
from graphkiln.frontend.tensor.tensor import unwrap
from graphkiln.frontend.trace import active_trace
from graphkiln.frontend.values import TracedArray
from graphkiln.frontend.values.base import shape_text
from graphkiln.frontend.values.convert import as_ndarray
from graphkiln.frontend.values.terms import spread
from graphkiln.ir.core import Location
from graphkiln.ir.errors import IRError

# What array code raises when the shapes, axes or scales that it is given do not fit together.
_MISFITS = (ArithmeticError, IndexError, MemoryError, TypeError, ValueError, IRError, TraceError)
_DEEPEST_NESTING = 8
# Graphs that each call the next many times would be traced without end.
_MOST_OPERATORS, _TRACES_OF_A_CALL = 1_000_000, 3


def run_model(
    model: Model, state: Mapping[int, Variable], inputs: dict[str, Any]
) -> dict[str, Any]:
    """`state` has those tensors of the main graph, by number, that last from call to call."""
    return _Run(model, state).outputs(inputs)


class _Arrays(dict[int, Any]):
    """By the tensors' numbers. Constants are added when they are first read."""

    def __init__(self, tensors: tuple[Tensor, ...]) -> None:
        super().__init__()
        self.tensors = tensors

    def __missing__(self, number: int) -> Any:
        tensor = self.tensors[number]
        if tensor.data is None:
            raise ValueError(f"the tensor {tensor.name!r} has no data, and nothing before makes it")
        aligned = np.require(tensor.data, requirements=["C", "A"])
        return TracedArray.of(active_trace().adopt(aligned))


class _Run:
    def __init__(self, model: Model, state: Mapping[int, Variable]) -> None:
        self.model, self.state = model, state
        # What is not supported, by the graph and the position of its operator.
        self.unsupported: dict[tuple[int, int], str] = {}
        self.has_own_sizes = True
        self.lines = {
            (number, position): f"operator {position} ({operator.name})"
            + f" of graph {number}" * (number != model.main)
            for number, graph in enumerate(model.graphs)
            for position, operator in enumerate(graph.operators)
        }
        self.line_numbers = {place: line for line, place in enumerate(self.lines, 1)}

    def outputs(self, inputs: dict[str, Any]) -> dict[str, Any]:
        model, main = self.model, self.model.graphs[self.model.main]
        if self.unfolded(model.main, {}) > _MOST_OPERATORS:
            raise self.error(f"its graphs unfold to over the limit of {_MOST_OPERATORS} operators")
        # Errors and dumps then show an operator as they would show a line of Python.
        linecache.cache[model.path] = (0, None, [f"{x}\n" for x in self.lines.values()], model.path)
        tensors = [main.tensors[number] for number in main.inputs]
        arrays = [inputs.get(name) for name in model.inputs]
        self.has_own_sizes = all(
            array is None or array.dims == tensor.shape
            for array, tensor in zip(arrays, tensors, strict=True)
        )
        ends = [*tensors, *(main.tensors[number] for number in main.outputs)]
        try:
            results = self.graph((), model.main, arrays)
        except ValueError as error:
            if not self.unsupported and all(x.dtype is not None for x in ends):
                raise self.error(str(error)) from None
        counts = Counter(self.unsupported.values())
        counts.update({f"an input or output of {x.type_name}" for x in ends if x.dtype is None})
        if counts:
            listed = (
                f"{what} ({n} times)" if n > 1 else what for what, n in sorted(counts.items())
            )
            raise self.error(f"these operators are not supported: {', '.join(listed)}")
        return dict(zip(model.outputs, results, strict=True))

    def unfolded(self, number: int, counts: dict[tuple[int, int], int], depth: int = 0) -> int:
        """The operators of a graph, with those of the graphs that it calls in their places."""
        if depth > _DEEPEST_NESTING or number not in range(len(self.model.graphs)):
            return 0
        if (number, depth) not in counts:
            operators = self.model.graphs[number].operators
            options = (option for x in operators for option in x.options.items())
            called = (value for name, value in options if name.endswith("SubgraphIndex"))
            inner = sum(self.unfolded(x, counts, depth + 1) for x in called)
            counts[number, depth] = len(operators) + _TRACES_OF_A_CALL * inner
        return counts[number, depth]

    def error(self, problem: str) -> ValueError:
        if self.has_own_sizes:
            return FormatError(self.model.path, problem)
        return ValueError(f"{self.model.path} cannot take inputs of these sizes: {problem}")

    def graph(self, callers: tuple[int, ...], number: int, inputs: Sequence[Any]) -> list[Any]:
        """Goes on past an operator that is not supported, so that all of them are found."""
        if number in callers or len(callers) > _DEEPEST_NESTING:
            raise ValueError("its graphs call each other without end")
        if number not in range(len(self.model.graphs)):
            raise ValueError(f"there is no graph number {number}")
        graph = self.model.graphs[number]
        if len(inputs) != len(graph.inputs):
            raise ValueError(f"graph {number} takes {len(graph.inputs)} inputs, not {len(inputs)}")
        arrays, run_graph = _Arrays(graph.tensors), partial(self.graph, (*callers, number))
        arrays.update((k, x) for k, x in zip(graph.inputs, inputs, strict=True) if x is not None)
        state = {} if callers else self.state
        arrays.update((k, unwrap(variable)) for k, variable in state.items())
        for position, operator in enumerate(graph.operators):
            call, place = Call(operator, graph.tensors, arrays, run_graph), (number, position)
            results = self.attempt(call, place)
            if results is None:
                results = list(map(_stand_in, call.outputs))
            arrays.update(zip(operator.outputs, results, strict=True))
        for k, variable in state.items():
            variable.assign(arrays[k].reshape(tuple(variable.shape)))
        return [arrays[output] for output in graph.outputs]

    def attempt(self, call: Call, place: tuple[int, int]) -> list[Any] | None:
        location = Location(self.model.path, self.line_numbers[place])
        try:
            with located_at(location), grouped(call.name), np.errstate(all="ignore"):
                return self.results(call)
        except UnsupportedError as error:
            self.unsupported[place] = f"{call.name} {error}".strip()
        except _MISFITS as error:
            if not self.unsupported:
                cause = getattr(error, "cause", None) or str(error).partition("\n")[0]
                raise ValueError(f"{self.lines[place]}: {cause}") from None
        return None

    def results(self, call: Call) -> list[Any]:
        if call.name not in OPERATORS:
            raise UnsupportedError
        run, kinds = OPERATORS[call.name]
        for tensor in (*map(call.tensor, filter(call.has, range(call.count))), *call.outputs):
            if tensor.dtype is None:
                raise UnsupportedError(f"on {tensor.type_name}")
        if not call.outputs:
            raise ValueError("it has no output")
        if kind_of(call.tensor()) not in kinds:
            raise UnsupportedError(f"on {call.tensor().type_name}")
        if call.output.type_name == "int4" != call.tensor().type_name:
            # It is held as int8, whose limits the operator would keep to.
            raise UnsupportedError("to int4")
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


def _stand_in(tensor: Tensor) -> Any:
    return TracedArray.of(spread(active_trace().constant(0, tensor.dtype), tensor.shape))


def _fits(array: TracedArray, tensor: Tensor) -> bool:
    """A file gives no shape, or any size, where the converter did not know it."""
    if len(tensor.shape) != array.ndim:
        return not tensor.shape
    return all(
        size == stated or axis in tensor.open_axes or not isinstance(size, int)
        for axis, (size, stated) in enumerate(zip(array.dims, tensor.shape, strict=True))
    )
