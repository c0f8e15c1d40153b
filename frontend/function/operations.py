"""A read-only view of a graph, in TensorFlow's terms."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple, Self

from graphkiln.ir.core import Block, Module, Op, Value
from graphkiln.ir.graph.composites import arguments_of, composite
from graphkiln.ir.types import DType

# The others are the primitive's name in CamelCase.
_TYPES = {
    "absolute": "Abs",
    "add": "AddV2",
    "broadcast": "BroadcastTo",
    "callback": "PyFunc",
    "check": "Assert",
    "concatenate": "ConcatV2",
    "constant": "Const",
    "divide": "RealDiv",
    "floor_divide": "FloorDiv",
    "format": "StringFormat",
    "gather": "GatherNd",
    "iota": "Range",
    "matmul": "MatMul",
    "multiply": "Mul",
    "negative": "Neg",
    "power": "Pow",
    "print": "PrintV2",
    "remainder": "FloorMod",
    "select": "SelectV2",
    "slice": "StridedSlice",
    "subtract": "Sub",
}


class SymbolicTensor(NamedTuple):
    """One result of an operation. A size that is not known until run time is None."""

    name: str
    shape: tuple[int | None, ...]
    dtype: DType
    op: Operation


class Operation:
    """One node of a graph. Those inside a branch or a loop have its name as a prefix.

    A composite has its own name as its type. Its operations are not the graph's, but its `body`.
    """

    __slots__ = ("_attrs", "body", "inputs", "name", "outputs", "type")

    def __init__(
        self, name: str, type_: str, inputs: Iterable[SymbolicTensor], attrs: dict[str, Any]
    ) -> None:
        self.name = name
        self.type = type_
        self.inputs = tuple(inputs)
        self.outputs: list[SymbolicTensor] = []
        self.body: list[Operation] = []
        self._attrs = attrs

    def get_attr(self, name: str) -> Any:
        if name not in self._attrs:
            raise ValueError(f"the operation {self.name} has no attribute {name!r}")
        return self._attrs[name]

    def __repr__(self) -> str:
        return f"<gk.Operation {self.name!r} type={self.type}>"


class Graph:
    """Inputs are `Placeholder` operations, and outputs are `Identity` ones."""

    def __init__(self, module: Module) -> None:
        entry = module.entry
        self.name = entry.name
        self._operations: list[Operation] = []
        self._tensors: dict[Value, SymbolicTensor] = {}
        self._names: Counter[str] = Counter()
        self.inputs = [
            self._add(name, "Placeholder", (), [argument]).outputs[0]
            for name, argument in zip(entry.attrs["inputs"], entry.body.arguments, strict=True)
        ]
        self._add_block(entry.body, "")
        self.outputs = [
            self._add("Identity", "Identity", [value], [Value(value.type)]).outputs[0]
            for value in entry.body.yielded
        ]

    def get_operations(self) -> list[Operation]:
        return list(self._operations)

    def get_operation_by_name(self, name: str) -> Operation:
        return {operation.name: operation for operation in self._operations}[name]

    def as_graph_def(self) -> GraphDef:
        return GraphDef(
            [Node(x.name, x.type, [tensor.name for tensor in x.inputs]) for x in self._operations]
        )

    def _add_block(self, block: Block, prefix: str) -> None:
        for op in block.ops[:-1]:
            if op.kind is composite:
                self._add_composite(op, prefix)
                continue
            name = op.kind.name.removeprefix("graph.")
            type_ = _TYPES.get(name) or name.title().replace("_", "")
            operation = self._add(prefix + name, type_, op.operands, op.results, op.attrs)
            roles = ("then", "else") if len(op.regions) == 2 else ("body",)
            for role, region in zip(roles, op.regions, strict=False):
                inside = f"{operation.name}/{role}/"
                for argument in region.arguments:
                    self._add(f"{inside}carried", "Enter", (), [argument])
                self._add_block(region, inside)

    def _add_composite(self, op: Op, prefix: str) -> None:
        (body,), name, inputs = (
            op.regions,
            op.attrs["name"],
            [self._tensors[x] for x in op.operands],
        )
        attrs = {"_implements": name, **arguments_of(op, lambda x: inputs[x.position])}
        operation = self._add(prefix + name, name, op.operands, op.results, attrs)
        self._tensors.update(zip(body.arguments, inputs, strict=True))
        outer, self._operations = self._operations, operation.body
        self._add_block(body, f"{operation.name}/")
        self._operations = outer

    def _add(
        self,
        name: str,
        type_: str,
        operands: Iterable[Value],
        results: Iterable[Value],
        attrs: dict[str, Any] | None = None,
    ) -> Operation:
        unique = name
        while self._names[unique]:
            unique = f"{name}_{self._names[name]}"
            self._names[name] += 1
        self._names[unique] += 1
        operation = Operation(unique, type_, (self._tensors[x] for x in operands), attrs or {})
        for position, value in enumerate(results):
            shape = tuple(size if isinstance(size, int) else None for size in value.shape)
            tensor = SymbolicTensor(f"{unique}:{position}", shape, value.dtype, operation)
            self._tensors[value] = tensor
            operation.outputs.append(tensor)
        self._operations.append(operation)
        return operation


class Signature(NamedTuple):
    name: str
    input_arg: list[SymbolicTensor]
    output_arg: list[SymbolicTensor]


class Node(NamedTuple):
    name: str
    op: str
    input: list[str]


class GraphDef(NamedTuple):
    node: list[Node]


class FunctionDef(str):
    """The graph's text, with the two fields of TensorFlow's message that describe a function."""

    __slots__ = ("node_def", "signature")
    signature: Signature
    node_def: list[Node]

    def __new__(cls, module: Module) -> Self:
        from graphkiln.ir.text.printer import print_module

        self, graph = super().__new__(cls, print_module(module)), Graph(module)
        self.signature = Signature(graph.name, graph.inputs, graph.outputs)
        self.node_def = [node for node in graph.as_graph_def().node if node.op != "Placeholder"]
        return self
