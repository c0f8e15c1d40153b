"""Checks the messages of a model, and turns them into graphs that can be traced."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from graphkiln.formats.errors import FormatError
from graphkiln.formats.onnx import ops
from graphkiln.formats.onnx.graph import Graph, Node
from graphkiln.formats.onnx.schemas import (
    ElementTypeError,
    dtype_of,
    find_schema,
    newest_opset,
    onnx,
)
from graphkiln.formats.onnx.tensors import Tensors
from graphkiln.ir.core import Array

# Functions that call each other twice can double the nodes at every level.
_MOST_NODES, _DEEPEST_CALL = 2_000_000, 50
# The attributes that name an element type, where 0 stands for the default.
_TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "output_datatype", "softmax_precision")
# Its schema's function draws random numbers.
_NOT_EXPANDED = ("Bernoulli",)
_NO_ARRAY = np.zeros(0)


class UnsupportedModelError(FormatError, NotImplementedError):
    """A valid model uses ops or types that cannot be compiled. The message lists them all."""


class Context(NamedTuple):
    """Where a node stands. `defined` has the names in scope, each with its array if it is constant.

    Inside a function, `bindings` has the attributes of the call.
    """

    opsets: Mapping[str, int]
    defined: ChainMap[str, Array | None]
    bindings: Mapping[str, Any] = {}
    depth: int = 0


def opsets_of(message: Any) -> dict[str, int]:
    """Of several versions of one domain, the highest holds."""
    return {_domain(x): x.version for x in sorted(message.opset_import, key=lambda x: x.version)}


def _domain(message: Any) -> str:
    return "" if message.domain == "ai.onnx" else str(message.domain)


class Reader:
    """Raises ValueError for what is malformed, and collects what is `unsupported`."""

    def __init__(self, tensors: Tensors | None = None, functions: Iterable[Any] = ()) -> None:
        self.unsupported: set[str] = set()
        # One line for each node, which errors and dumps show as the source.
        self.listing: list[str] = []
        # The values that compiled code cannot hold, with what they are.
        self.unusable: dict[str, str] = {}
        self._tensors = tensors or Tensors()
        self._functions = {(_domain(x), x.name, x.overload): x for x in functions}
        self._counts: dict[tuple[str, str, str], int] = {}

    def count_nodes(self, messages: Iterable[Any], depth: int = 0) -> int:
        """With the body of each function in its place. This refuses without expanding any."""
        count = 0
        for message in messages:
            key = (_domain(message), message.op_type, message.overload)
            if key in self._functions and key not in self._counts:
                if depth > _DEEPEST_CALL:
                    raise ValueError(f"the function {key[1]} calls itself, or is nested too deeply")
                self._counts[key] = self.count_nodes(self._functions[key].node, depth + 1)
            graphs = (x.g.node for x in message.attribute if x.type == x.GRAPH)
            count += 1 + self._counts.get(key, 0) + sum(self.count_nodes(x, depth) for x in graphs)
            _check_count(count)
        return count

    def graph(self, graph: Any, context: Context) -> Graph:
        inputs = tuple(value.name for value in graph.input)
        constants = {
            x.name: self._initializer(x.name, self._tensors.dense, x) for x in graph.initializer
        }
        for sparse in graph.sparse_initializer:
            name = sparse.values.name
            constants[name] = self._initializer(name, self._tensors.sparse, sparse)
        defined = context.defined.new_child({**constants, **dict.fromkeys(inputs)})
        outputs = [value.name for value in graph.output]
        nodes = self._nodes(graph.node, outputs, constants, context._replace(defined=defined))
        return Graph(inputs, tuple(outputs), constants, nodes)

    def function(self, function: Any, attributes: Iterable[Any], context: Context) -> Graph:
        """The body of `function` for a call with those attributes."""
        if context.depth > _DEEPEST_CALL:
            raise ValueError(f"the function {function.name} calls itself, or is nested too deeply")
        inner = Context(
            {**context.opsets, **opsets_of(function)},
            context.defined.new_child(dict.fromkeys(function.input)),
            {x.name: x for x in (*function.attribute_proto, *attributes)},
            context.depth + 1,
        )
        constants: dict[str, Array] = {}
        nodes = self._nodes(function.node, function.output, constants, inner)
        return Graph(tuple(function.input), tuple(function.output), constants, nodes)

    def _initializer(self, name: str, read: Any, tensor: Any) -> Array:
        try:
            array: Array = read(tensor)
        except ElementTypeError as error:
            self.unusable[name] = str(error)
            return _NO_ARRAY
        return array

    def _nodes(
        self,
        messages: Iterable[Any],
        outputs: Iterable[str],
        constants: dict[str, Array],
        context: Context,
    ) -> tuple[Node, ...]:
        """The nodes that compute. The results of the others are added to `constants`."""
        nodes, defined = [], context.defined
        for message in messages:
            try:
                node = self._node(message, context)
            except ValueError as error:
                label = f" {message.name!r}" if message.name else ""
                raise ValueError(f"in the {message.op_type} node{label}, {error}") from None
            if (constant := _constant_result(node, defined)) is not None:
                constants[node.outputs[0]] = constant
            else:
                nodes.append(node)
            defined.update(dict.fromkeys(filter(None, node.outputs), constant))
        for name in outputs:
            if name not in defined:
                raise ValueError(f"nothing computes the output {name!r}")
            if name in self.unusable:
                self.unsupported.add(f"the output {name!r} ({self.unusable[name]})")
        return tuple(nodes)

    def _node(self, message: Any, context: Context) -> Node:
        op, domain = str(message.op_type), _domain(message)
        inputs, outputs = _without_last_blanks(message.input), _without_last_blanks(message.output)
        label = f"{domain}.{op}".removeprefix(".")
        line = self._list(label, message)
        for name in filter(None, inputs):
            if name not in context.defined:
                raise ValueError(f"the input {name!r} is not computed by any node before it")
            if name in self.unusable:
                self.unsupported.add(f"{label} ({self.unusable[name]})")
        made = [name for name in outputs if name]
        if len(set(made)) < len(made) or any(name in context.defined.maps[0] for name in made):
            raise ValueError(f"one of the outputs {made} already has a value")
        attributes = _bound(message.attribute, context.bindings)
        node = Node(op, domain, context.opsets.get(domain, 0), inputs, outputs, {}, line)
        node = node._replace(name=str(message.name))
        if (function := self._functions.get((domain, op, message.overload))) is not None:
            if len(inputs) > len(function.input) or len(outputs) > len(function.output):
                raise ValueError("there are more inputs or outputs than the function has")
            graphs = {x.name: self.graph(x.g, context) for x in attributes if x.type == x.GRAPH}
            return node._replace(body=self.function(function, attributes, context), attrs=graphs)
        try:
            node.attrs.update((x.name, self._attribute(x, context)) for x in attributes)
            return self._standard(node, attributes, label)
        except ElementTypeError as error:
            self.unsupported.add(f"{label} ({error})")
            return node._replace(op="")

    def _list(self, label: str, message: Any) -> int:
        # A graph that is passed to a function is counted once, and may be used many times.
        _check_count(len(self.listing))
        inputs, outputs = (", ".join(map(str, x)) for x in (message.input, message.output))
        text = f"{outputs} = {label}({inputs})" + (f"  # {message.name}" if message.name else "")
        self.listing.append(text if text.isprintable() else ascii(text))
        return len(self.listing)

    def _standard(self, node: Node, attributes: Sequence[Any], label: str) -> Node:
        """`node` with the attributes that its implementation takes, or with its source."""
        if node.opset > (newest := newest_opset(node.domain) or node.opset):
            self.unsupported.add(f"opset {node.opset} (the onnx package knows {newest})")
            return node
        schema = find_schema(node.op, node.opset, node.domain)
        if schema is None:
            self.unsupported.add(label)
            return node
        _check_against(schema, node, attributes)
        for name in _TYPE_ATTRIBUTES:
            if node.attrs.get(name):
                dtype_of(node.attrs[name])
        if label == "Constant":
            if node.attrs.keys() & {"value_string", "value_strings"}:
                dtype_of(onnx.TensorProto.STRING)
            return node
        implementation = ops.find(label, node.opset)
        if implementation is None:
            has_function = schema.has_function or schema.has_context_dependent_function
            if not has_function or label in _NOT_EXPANDED:
                self.unsupported.add(label + f" of opset {node.opset}" * ops.has_any(label))
            source = onnx.NodeProto(
                op_type=node.op, input=node.inputs, output=node.outputs, attribute=attributes
            )
            return node._replace(source=source.SerializeToString())
        defaults = {x.name: _plain_attribute(x) for x in default_attributes(schema)}
        attrs = {}
        for name, value in (defaults | node.attrs).items():
            if name in implementation.parameters:
                attrs[name] = value
            elif name not in implementation.ignored and value != defaults.get(name):
                self.unsupported.add(f"{label} (the attribute {name})")
        if refusal := implementation.refusal(attrs):
            self.unsupported.add(f"{label} ({refusal})")
        if len(node.inputs) > implementation.most_inputs:
            self.unsupported.add(f"{label} (with {len(node.inputs)} inputs)")
        return node._replace(attrs=attrs)

    def _attribute(self, attribute: Any, context: Context) -> Any:
        match attribute.type:
            case attribute.GRAPH:
                return self.graph(attribute.g, context)
            case attribute.TENSOR:
                return self._tensors.dense(attribute.t)
            case attribute.SPARSE_TENSOR:
                return self._tensors.sparse(attribute.sparse_tensor)
        return _plain_attribute(attribute)


def _check_count(nodes: int) -> None:
    if nodes > _MOST_NODES:
        raise ValueError(f"the model has more than {_MOST_NODES} nodes")


def default_attributes(schema: Any) -> list[Any]:
    """The messages of those attributes that have defaults."""
    return [x.default_value for x in schema.attributes.values() if x.default_value.type]


def _plain_attribute(attribute: Any) -> Any:
    value = onnx.helper.get_attribute_value(attribute)
    if attribute.type == attribute.STRINGS:
        return [text.decode(errors="replace") for text in value]
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _without_last_blanks(names: Iterable[str]) -> tuple[str, ...]:
    kept = list(names)
    while kept and not kept[-1]:
        kept.pop()
    return tuple(kept)


def _bound(attributes: Iterable[Any], bindings: Mapping[str, Any]) -> list[Any]:
    """`attributes`, with those that refer to the enclosing function's given their values."""
    bound = []
    for attribute in attributes:
        if not attribute.ref_attr_name:
            bound.append(attribute)
        elif attribute.ref_attr_name in bindings:
            bound.append(copy := onnx.AttributeProto())
            copy.CopyFrom(bindings[attribute.ref_attr_name])
            copy.name = attribute.name
    return bound


def _check_against(schema: Any, node: Node, attributes: Sequence[Any]) -> None:
    if not schema.min_input <= len(node.inputs) <= schema.max_input:
        raise ValueError(f"there cannot be {len(node.inputs)} inputs")
    if not schema.min_output <= len(node.outputs) <= schema.max_output:
        raise ValueError(f"there cannot be {len(node.outputs)} outputs")
    for formal, name in zip(schema.inputs, node.inputs, strict=False):
        if not name and formal.option == formal.option.Single:
            raise ValueError(f"the input {formal.name} is missing")
    formals = schema.attributes
    for attribute in attributes:
        if attribute.name not in formals:
            raise ValueError(f"opset {node.opset} has no attribute {attribute.name!r}")
        if attribute.type != int(formals[attribute.name].type):
            raise ValueError(f"the attribute {attribute.name!r} has the wrong type")
    for name, formal in formals.items():
        if formal.required and name not in node.attrs:
            raise ValueError(f"the attribute {name!r} is missing")


def _constant_result(node: Node, defined: Mapping[str, Array | None]) -> Array | None:
    if node.domain or node.body or len(node.outputs) != 1:
        return None
    if node.op == "Identity" and node.inputs:
        return defined[node.inputs[0]]
    if node.op != "Constant":
        return None
    if len(node.attrs) != 1:
        raise ValueError(f"the Constant {node.outputs[0]!r} needs exactly one value")
    ((name, value),) = node.attrs.items()
    return np.asarray(value, np.int64 if "int" in name else np.float32 if "float" in name else None)
