"""Ops that are defined by the function in their schema."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterable, Sequence
from typing import Any

from graphkiln.formats.imported import SizesNeededError
from graphkiln.formats.onnx.graph import Graph, Node
from graphkiln.formats.onnx.reader import Context, Reader, default_attributes
from graphkiln.formats.onnx.schemas import ELEMENT_CODES, find_schema, newest_opset, onnx
from graphkiln.frontend.errors import TraceError
from graphkiln.ir.sizes import symbols_of


def expand(node: Node, inputs: Sequence[Any], visible: Iterable[str]) -> Graph:
    """The body of `node` for inputs of these types. Its subgraphs may use the `visible` names."""
    schema = find_schema(node.op, node.opset, node.domain)
    if schema.has_context_dependent_function:
        version = _closest(schema.context_dependent_function_opset_versions, node.opset)
        types = [_type_message(value).SerializeToString() for value in inputs]
        make = schema.get_context_dependent_function_with_opset_version
        try:
            body = make(version, node.source, types)
        except (onnx.shape_inference.InferenceError, RuntimeError) as error:
            raise ValueError(str(error)) from None
    else:
        body = schema.get_function_with_opset_version(
            _closest(schema.function_opset_versions, node.opset)
        )
    function, reader = onnx.FunctionProto.FromString(body), Reader()
    if not function.node:
        if any(symbols_of(getattr(value, "dims", ())) for value in inputs):
            raise SizesNeededError(f"the definition of {node.op} depends on sizes that vary")
        raise ValueError(f"{node.op} is not defined for these inputs and attributes")
    del function.output[len(node.outputs) :]
    attributes = [*default_attributes(schema), *onnx.NodeProto.FromString(node.source).attribute]
    context = Context(
        {"": newest_opset("") or 0, node.domain: node.opset}, ChainMap(dict.fromkeys(visible))
    )
    graph = reader.function(function, attributes, context)
    if reader.unsupported:
        needed = ", ".join(sorted(reader.unsupported))
        raise TraceError(f"{node.op} cannot be compiled here, since it needs {needed}")
    return graph


def _closest(versions: Sequence[int], opset: int) -> int:
    """A body states its own opsets, so one for a later opset serves if there is no other."""
    return max((version for version in versions if version <= opset), default=min(versions))


def _type_message(value: Any) -> Any:
    if value is None or (isinstance(value, list) and not value):
        return onnx.TypeProto()
    if isinstance(value, list):
        element = onnx.helper.make_tensor_type_proto(ELEMENT_CODES[value[0].dtype], None)
        return onnx.helper.make_sequence_type_proto(element)
    shape = [size if type(size) is int else None for size in value.shape]
    return onnx.helper.make_tensor_type_proto(ELEMENT_CODES[value.dtype], shape)
