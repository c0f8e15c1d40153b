"""Runs the nodes of a graph on traced values."""

from __future__ import annotations

import math
from collections import ChainMap
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from graphkiln.formats.onnx import ops
from graphkiln.formats.onnx.expansion import expand
from graphkiln.formats.onnx.graph import Graph, Node
from graphkiln.formats.onnx.schemas import ELEMENT_CODES, input_rules, output_groups
from graphkiln.formats.onnx.shape_arithmetic import on_sizes
from graphkiln.formats.onnx.values import is_constant
from graphkiln.frontend.errors import TraceError, located_at, mirrored
from graphkiln.frontend.state.scopes import grouped
from graphkiln.frontend.trace import Trace
from graphkiln.frontend.values import Traced, TracedArray, as_array
from graphkiln.frontend.values.convert import as_ndarray
from graphkiln.ir.core import Location
from graphkiln.ir.errors import IRError
from graphkiln.ir.floats import is_bfloat16
from graphkiln.ir.graph.interpreter import CheckFailedError, interpret
from graphkiln.ir.origins import Call
from graphkiln.ir.sizes import evaluate, symbols_of
from graphkiln.ir.types import DType

# Beyond this a constant that is larger than what it comes from is better computed where it is used.
_LARGEST_NEW_CONSTANT = 4096
_DEEPEST_PATH = 16
# What NumPy code raises when a node's attributes and inputs do not go together.
_MISUSES = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError, IRError)


class Scope:
    """The values of names. Ops are placed in `file` at their own line, unless `line` is given."""

    def __init__(
        self, file: str, values: ChainMap[str, Any] | None = None, line: int | None = None
    ) -> None:
        self._file = file
        self._values: ChainMap[str, Any] = ChainMap({"": None}) if values is None else values
        self._line = line

    def run(self, graph: Graph, inputs: Mapping[str, Any], line: int | None = None) -> list[Any]:
        """The outputs of `graph`, which can see the names of this scope."""
        values = self._values.new_child({**graph.constants, **inputs})
        inner = Scope(self._file, values, line or self._line)
        folders: dict[tuple[str, ...], Call] = {}
        for node in graph.nodes:
            # Exporters name a node by the path of its layer, such as /encoder/layer.0/MatMul.
            path = filter(None, node.name.split("/")[:-1][:_DEEPEST_PATH])
            with grouped(*path, node.op, shared=folders):
                results = inner._located(node, [values[name] for name in node.inputs])
            values.update(pair for pair in zip(node.outputs, results, strict=False) if pair[0])
        return [values[name] for name in graph.outputs]

    def _call(self, graph: Graph, *inputs: Any) -> list[Any]:
        if len(inputs) != len(graph.inputs):
            raise ValueError(f"a subgraph takes {len(graph.inputs)} inputs, not {len(inputs)}")
        return self.run(graph, dict(zip(graph.inputs, inputs, strict=True)))

    def _located(self, node: Node, inputs: list[Any]) -> list[Any]:
        with located_at(Location(self._file, self._line or node.line)):
            try:
                results = self._node(node, inputs)
            except TraceError:
                raise
            except _MISUSES as error:
                raise mirrored(ValueError, f"{node.op}: {error}") from error
            if len(results) < len(node.outputs):
                raise mirrored(ValueError, f"{node.op} has only {len(results)} outputs here")
        return results

    def _node(self, node: Node, inputs: list[Any]) -> list[Any]:
        if node.body is not None:
            return self.run(node.body, _named(node.body, inputs))
        groups = _checked_dtypes(node, inputs)
        if node.source is not None:
            body = expand(node, inputs, self._values if _subgraphs(node) else ())
            return self.run(body, _named(body, inputs), self._line or node.line)
        implementation = ops.find(node.op, node.opset)
        assert implementation is not None
        subgraphs = {name: partial(self._call, graph) for name, graph in _subgraphs(node).items()}
        apply = partial(implementation.apply, node.attrs | subgraphs, len(node.outputs))
        if any(map(is_bfloat16, groups.values())):
            apply = partial(_in_bfloat16, apply, node, groups)
        results = None
        if not subgraphs and not implementation.takes_raw_values:
            fold = partial(_folded, apply)
            is_foldable = all(x is None or is_constant(x) for x in inputs)
            results = fold(inputs) if is_foldable else on_sizes(node, inputs, fold)
        if results is None:
            results = apply(inputs)
        return [_of_possible_size(as_ndarray(x)) if isinstance(x, Traced) else x for x in results]


def _of_possible_size(x: TracedArray) -> TracedArray:
    """Sizes from a damaged file must not get as far as the offsets in kernels."""
    ones = dict.fromkeys(symbols_of(x.dims), 1)
    if math.prod(max(evaluate(n, ones), 1) for n in x.dims) * x.dtype.itemsize >= 2**62:
        raise ValueError(f"no tensor can have the shape {x.dims}")
    return x


def _subgraphs(node: Node) -> dict[str, Graph]:
    return {name: attr for name, attr in node.attrs.items() if isinstance(attr, Graph)}


def _named(function: Graph, inputs: Sequence[Any]) -> dict[str, Any]:
    """A call may leave out the last inputs of a function."""
    return dict.fromkeys(function.inputs) | dict(zip(function.inputs, inputs, strict=False))


def _checked_dtypes(node: Node, inputs: Sequence[Any]) -> dict[str, DType]:
    """The dtype of each group of inputs. NumPy would promote where ONNX refuses."""
    rules = input_rules(node.op, node.opset, node.domain)
    groups: dict[str, DType] = {}
    for position, value in enumerate(inputs):
        if value is None or type(value) is list:
            continue
        name, codes, group = rules[min(position, len(rules) - 1)]
        if value.dtype not in ELEMENT_CODES or ELEMENT_CODES[value.dtype] not in codes:
            raise ValueError(f"the input {name} cannot be {value.dtype} in opset {node.opset}")
        if group is not None and groups.setdefault(group, value.dtype) != value.dtype:
            raise ValueError(f"the input {name} is {value.dtype}, and must be {groups[group]}")
    return groups


def _in_bfloat16(
    apply: Any, node: Node, groups: dict[str, DType], inputs: Sequence[Any]
) -> list[Any]:
    """Some NumPy functions widen bfloat16, and ONNX's ops do not."""
    results: list[Any] = apply(inputs)
    names = output_groups(node.op, node.opset, node.domain)
    for position, result in enumerate(results):
        dtype = groups.get(names[min(position, len(names) - 1)] or "")
        if dtype is not None and is_bfloat16(dtype) and getattr(result, "dtype", dtype) != dtype:
            results[position] = result.astype(dtype)
    return results


def _folded(apply: Any, inputs: Sequence[Any]) -> list[Any] | None:
    """The results for constant inputs, which are traced apart so that they leave no ops behind."""
    limit = max(_LARGEST_NEW_CONSTANT, sum(x.size for x in inputs if x is not None))
    with Trace() as scratch:
        results = apply(inputs)
        if not all(isinstance(x, Traced) for x in results):
            return None
        values = [as_array(x).read() for x in results]
        if not all(type(x.type.size) is int and x.type.size <= limit for x in values):
            return None
        module = scratch.builder.finish("constant", values, inputs=())
    try:
        return [np.asarray(array, order="C") for array in interpret(module, ())]
    except CheckFailedError:
        # The check is due only if the node is reached.
        return None
