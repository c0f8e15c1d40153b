"""Turns a module of any stage into a diagram.

Edges follow values. From the `kernel` stage on they also follow memory, from the op that last wrote
a buffer to each op that touches it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from graphkiln.ir import kernel
from graphkiln.ir.core import TERMINATORS, Block, Func, Location, Module, Op, Value
from graphkiln.ir.graph import control, sources
from graphkiln.ir.graph.composites import composite
from graphkiln.ir.loops import helpers, ops
from graphkiln.ir.origins import Call, calls_of, parts_of
from graphkiln.ir.signature import Signature
from graphkiln.ir.types import BufferType, MemRefType, Type
from graphkiln.viewer import labels
from graphkiln.viewer.nodes import Edge, Kind, Node, Wire

_NEW_MEMORY = (kernel.alloc, ops.alloca, ops.view)
_CONSTANTS = (sources.constant, kernel.constant, ops.get_global)
_LITERALS = (ops.constant, sources.size)
_WRITES = (
    *(kernel.store, kernel.swap, kernel.resize),
    *(ops.store, ops.vector_store, ops.masked_store, ops.scatter),
)
_BRANCHES = (control.if_, ops.if_)
_REGION_NAMES = {
    control.if_: ("then", "else"),
    ops.if_: ("then", "else"),
    ops.while_: ("test", "body"),
    kernel.attend: ("weights", "mask"),
}

# Gives the array that a store fills, from its location and the buffer's type.
ArrayOf = Callable[[Location | None, Type], Type]


class _Place(NamedTuple):
    """Where a block's ops go. `calls` are those already drawn around it; None allows no more."""

    group: Node
    calls: list[Call] | None
    locations: dict[Op, Location | None]


class Flow(NamedTuple):
    """`updates` are the outputs that are the new contents of inputs."""

    root: Node
    edges: list[Edge]
    inputs: list[Node]
    updates: list[Node]


def follow(module: Module, array_of: ArrayOf) -> Flow:
    return _Follower(module, array_of).entry()


def _is_memory(value: Value) -> bool:
    return isinstance(value.type, BufferType | MemRefType)


class _Follower:
    def __init__(self, module: Module, array_of: ArrayOf) -> None:
        self.module = module
        self.array_of = array_of
        self.edges: dict[Edge, None] = {}
        self.values: dict[Value, list[Wire]] = {}
        self.writers: dict[Value, list[Wire]] = {}
        self.aliases: dict[Value, Value] = {}
        # Scalar constants and sizes are written on the ops that use them.
        self.literals: dict[Value, str] = {}
        self.groups: dict[tuple[Node, Call], Node] = {}
        # The arguments that each function of the `loops` stage writes, once it has been drawn.
        self.written: dict[Func, list[int]] = {}

    def entry(self) -> Flow:
        entry = self.module.entry
        root = Node("call", entry.name)
        inputs, outputs, updates = self.interface(entry)

        def end(kind: Kind, name: str, type_: Type, value: Value) -> Node:
            node = root.add(Node(kind, name))
            node.types = labels.type_text(type_)
            node.text = f"{name}: {node.types}"
            if kind == "input":
                self.define(value, [Wire(node, 0, type_)])
            else:
                self.connect([value], node)
            return node

        starts = [end("input", *x) for x in inputs]
        self.block(entry.body, _Place(root, [], {}))
        ends = [end("output", *x) for x in (*outputs, *updates)]
        return Flow(root, list(self.edges), starts, ends[len(outputs) :])

    def interface(self, entry: Func) -> tuple[list[tuple[str, Type, Value]], ...]:
        """The name, type and value of each input, each output and each update."""
        arguments = entry.body.arguments
        if self.module.dialect == "graph":
            names, written = entry.attrs["inputs"], entry.attrs["written"]
            inputs = [(name, x.type, x) for name, x in zip(names, arguments, strict=True)]
            results = [(x.type, x) for x in entry.body.yielded]
        else:
            signature = Signature.of(entry)
            sizes = signature.sizes if self.module.dialect == "loops" else ()
            rest = iter(arguments)
            inputs = [(name, x.type, x) for name, x in zip(sizes, rest, strict=False)]
            inputs += [(x.name, x.type, next(rest)) for x in signature.inputs]
            written = [k for k, x in enumerate(signature.inputs, len(sizes)) if x.written]
            results = [(x, next(rest)) for x in signature.outputs]
            results += [inputs[k][1:] for k in written]
        count = len(results) - len(written)
        titles = [f"output {k}" for k in range(count)] if count != 1 else ["output"]
        titles += [f"new {inputs[k][0]}" for k in written]
        named = [(name, *x) for name, x in zip(titles, results, strict=True)]
        return inputs, named[:count], named[count:]

    def resolved(self, value: Value) -> Value:
        return self.aliases.get(value, value)

    def wires(self, value: Value) -> list[Wire]:
        return (self.writers if _is_memory(value) else self.values).get(self.resolved(value), [])

    def define(self, value: Value, wires: list[Wire]) -> None:
        (self.writers if _is_memory(value) else self.values)[self.resolved(value)] = wires

    def connect(self, operands: Iterable[Value], target: Node) -> None:
        self.edges.update((Edge(wire, target), None) for x in operands for wire in self.wires(x))

    def group_for(self, op: Op, place: _Place) -> Node:
        group = place.group
        if place.calls is not None:
            for call in calls_of(op.location):
                if call not in place.calls:
                    if (group, call) not in self.groups:
                        self.groups[group, call] = group.add(Node("call", call.name, call.site))
                    group = self.groups[group, call]
        return group

    def node(self, kind: Kind, op: Op, place: _Place, group: Node | None = None) -> Node:
        literals = [self.literals.get(self.resolved(x)) for x in op.operands]
        label = labels.label_of(op, literals)
        node = Node(kind, label, place.locations.get(op, op.location), op)
        operands = zip(literals, op.operands, strict=True)
        node.text = labels.op_text(op, [text or labels.type_text(x.type) for text, x in operands])
        node.types = labels.types_text(x.type for x in op.results)
        return (group or self.group_for(op, place)).add(node)

    def leaf(self, op: Op, place: _Place, written: Sequence[Value] = ()) -> Node:
        node = self.node("constant" if op.kind in _CONSTANTS else "op", op, place)
        self.connect(op.operands, node)
        location = node.location
        if op.kind is kernel.store and (producer := op.operands[0].producer):
            location = place.locations.get(producer, producer.location)
        types = [x.type for x in op.results] + [self.array_of(location, x.type) for x in written]
        for slot, value in enumerate([*op.results, *written]):
            self.define(value, [Wire(node, slot, types[slot])])
        node.types = labels.types_text(types)
        return node

    def block(self, block: Block, place: _Place) -> None:
        for op in block.ops:
            if op.kind in TERMINATORS:
                continue
            if op.kind in _NEW_MEMORY:
                self.define(op.result, [])
            elif op.kind is ops.cast:
                self.aliases[op.result] = self.resolved(op.operands[0])
            elif op.kind in _LITERALS or (op.kind is sources.constant and not op.result.shape):
                self.literals[op.result] = labels.attribute_text(op.attrs["value"])
            elif op.kind in (kernel.launch, ops.call):
                self.call(op, place)
            elif op.kind is composite:
                self.composite(op, place)
            elif op.regions:
                self.regions(op, place)
            elif op.kind is kernel.callback:
                self.leaf(op, place, op.operands[len(op.attrs["inputs"]) :])
            else:
                self.leaf(
                    op, place, [x for x in op.operands if op.kind in _WRITES and _is_memory(x)]
                )

    def call(self, op: Op, place: _Place) -> None:
        """A function of the `loops` stage is long, so only its first call unfolds."""
        function = self.module.functions[op.attrs["callee"].name]
        if function.name.startswith(helpers.CALLBACK_PREFIX):
            self.leaf(op, place, list(filter(_is_memory, op.operands)))
            return
        if function in self.written or not function.body.ops:
            node = self.leaf(op, place, [op.operands[k] for k in self.written.get(function, ())])
        else:
            node = self.node("call", op, place)
            self.inline(op, function, node)
        node.label = function.name.removeprefix(f"{self.module.entry.name}.")
        if function.body.ops and place.calls is not None:
            node.kind = "kernel"

    def inline(self, op: Op, function: Func, group: Node) -> None:
        body, before = function.body, list(map(self.wires, op.operands))
        self.aliases.update(zip(body.arguments, map(self.resolved, op.operands), strict=True))
        parts = parts_of(op.location) if op.kind is kernel.launch else ()
        self.block(body, _Place(group, None, dict(zip(body.walk(), parts, strict=False))))
        for result, value in zip(op.results, body.yielded, strict=True):
            self.define(result, self.wires(value))
        if op.kind is ops.call:
            after = zip(before, map(self.wires, op.operands), strict=True)
            self.written[function] = [k for k, (old, new) in enumerate(after) if old != new]

    def composite(self, op: Op, place: _Place) -> None:
        (body,), group = op.regions, self.node("call", op, place)
        group.label = op.attrs["name"]
        self.aliases.update(zip(body.arguments, map(self.resolved, op.operands), strict=True))
        self.block(body, _Place(group, (place.calls or []) + calls_of(op.location), {}))
        self.aliases.update(zip(op.results, map(self.resolved, body.yielded), strict=True))

    def regions(self, op: Op, place: _Place) -> None:
        """A group, in which a first leaf takes the operands, and a last one gives the results."""
        group = self.node("control", op, place)
        inside = place
        if place.calls is not None:
            inside = place._replace(calls=place.calls + calls_of(op.location))
        head, taken = None, [x for region in op.regions for x in region.arguments]
        if taken or any(map(self.wires, op.operands)):
            head = self.node("op", op, place, group)
            head.types = labels.types_text(x.type for x in taken or op.operands)
            self.connect(op.operands, head)
            for slot, value in enumerate(taken):
                self.define(value, [Wire(head, slot, value.type)])
            if op.kind is kernel.attend:
                result = op.operands[-1]
                self.define(result, [Wire(head, 0, self.array_of(head.location, result.type))])
        before = dict(self.writers) if op.kind in _BRANCHES else None
        results: list[list[Wire]] = [[] for _ in op.results]
        ends = []
        for region, name in zip(op.regions, _REGION_NAMES.get(op.kind, [""]), strict=True):
            holder = group.add(Node("control", name, group.location)) if name else group
            if before is not None:
                self.writers = dict(before)
            self.block(region, inside._replace(group=holder))
            ends.append(self.writers)
            if region.yielded:
                end = self.node("op", region.ops[-1], place, holder)
                end.location = end.location or group.location
                end.types = group.types
                self.connect(region.yielded, end)
                for slot, result in enumerate(op.results if name != "body" else ()):
                    results[slot].append(Wire(end, slot, result.type))
        if before is not None:
            for buffer, wires in ends[0].items():
                self.writers[buffer] = list(dict.fromkeys(wires + ends[1].get(buffer, [])))
        for result, wires in zip(op.results, results, strict=True):
            self.define(result, wires)
