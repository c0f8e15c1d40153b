"""`gk.saved_model.save`."""

from __future__ import annotations

import inspect
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from graphkiln.formats import safetensors
from graphkiln.formats.objects import Node, object_graph, refuse_in_a_trace
from graphkiln.formats.saved_model import failures, trees
from graphkiln.formats.saved_model.folder import Draft
from graphkiln.formats.saved_model.members import members
from graphkiln.formats.saved_model.signatures import chosen_signatures, named_ends
from graphkiln.formats.saved_model.traces import SavedTrace, describe_traces, traces_of
from graphkiln.formats.saved_model.weights import without_weights
from graphkiln.frontend.capture.wrapper import Wrapper
from graphkiln.frontend.function.concrete import ConcreteFunction
from graphkiln.frontend.function.decorator import Function, function
from graphkiln.frontend.specs import TensorSpec
from graphkiln.frontend.state.module import Module
from graphkiln.frontend.state.variable import Variable
from graphkiln.ir.core import Array
from graphkiln.ir.graph import control
from graphkiln.ir.text.printer import print_module
from graphkiln.ir.verifier import verify


def save(obj: Any, export_dir: str | os.PathLike[str], signatures: Any = None) -> None:
    """Write a function, or an object with its functions and variables, to a folder.

    Each function keeps the signatures that it has been traced for. `signatures` is a concrete
    function, a function with one signature, or a dict of those by name. A model that is already in
    the folder is replaced in one step.
    """
    refuse_in_a_trace("saving a model")
    root, extra = (Module("model"), {"__call__": obj}) if isinstance(obj, Wrapper) else (obj, {})
    spec = getattr(root, "input_spec", None)
    has_functions = any(isinstance(x, Wrapper) for x in members(root).values())
    if isinstance(spec, TensorSpec) and not has_functions and signatures is None:
        call = _traced_layer(root, spec)
        extra, signatures = {"__call__": call}, call.concrete_functions()[0]
    nodes = object_graph(root, lambda x: members(x) | (extra if x is root else {}))
    functions = {k: traces_of(x.value) for k, x in enumerate(nodes) if isinstance(x.value, Wrapper)}
    top = {name: functions[k] for name, k in nodes[0].children.items() if k in functions}
    named = chosen_signatures(obj, signatures, top)
    concretes = [*(x for each in functions.values() for x in each), *named.values()]
    if not concretes and not any(isinstance(node.value, Variable) for node in nodes):
        raise ValueError(
            f"there is nothing to save in {obj!r:.80}: it has no variable, and no gk.function that "
            "has been called or has an input_signature"
        )
    writer = _Writer(nodes, describe_traces(concretes))
    objects = [writer.describe(node, functions.get(k, [])) for k, node in enumerate(nodes)]
    if not isinstance(obj, Module):
        objects[0]["variables"] = list(range(len(writer.variables)))
    ends = {name: writer.signature(concrete) for name, concrete in named.items()}
    writer.write({"signatures": ends, "objects": objects}, Path(export_dir))


def _traced_layer(layer: Any, spec: TensorSpec) -> Function:
    """A layer has no `gk.function` of its own, but knows what it takes."""
    traced: Function = function(layer)
    for mode in ({}, {"training": False}, {"training": True}):
        traced.get_concrete_function(spec, **mode)
    return traced


class _Writer:
    def __init__(self, nodes: list[Node], traces: Mapping[Any, SavedTrace]) -> None:
        self._draft = Draft()
        self._arrays: dict[str, Array] = {}
        self._keys: dict[int, str] = {}
        self._traces = traces
        self._positions: dict[int, int] = {}
        self.variables: list[dict[str, Any]] = []
        frozen = _frozen(nodes)
        for node in nodes:
            if isinstance(node.value, Variable):
                self._variable(node.value, node.key, frozen=id(node.value) in frozen)
        self._graphs = list(map(self._graph, traces.values()))

    def _store(self, key: str, array: Array) -> str:
        while key in self._arrays:
            key += "_"
        self._arrays[key] = safetensors.storable(array)
        return key

    def _variable(self, variable: Variable, key: str = "", *, frozen: bool = False) -> int:
        if id(variable) not in self._positions:
            self._positions[id(variable)] = len(self.variables)
            entry = {
                "name": variable.name,
                "trainable": variable.trainable and not frozen,
                "key": self._store(key or f"captured/{len(self.variables)}", variable.numpy()),
                "complex": variable.dtype.kind == "c",
            }
            self.variables.append(entry)
        return self._positions[id(variable)]

    def _graph(self, trace: SavedTrace) -> dict[str, Any]:
        module, weights = without_weights(trace.standalone.module)
        # Loading verifies it too, and by then the source may be gone.
        verify(module)
        for array in weights:
            if id(array) not in self._keys:
                self._keys[id(array)] = self._store(f"constants/{len(self._keys)}", array)
        checks = (op for op in module.entry.body.walk() if op.kind is control.check)
        errors = dict.fromkeys(op.attrs["error"] for op in checks)
        return {
            "file": self._draft.add(module.entry.name, ".mlir", [print_module(module).encode()]),
            "arguments": {name: trees.encode(x) for name, x in trace.arguments.items()},
            "result": trees.encode(trace.result),
            "variables": list(map(self._variable, trace.standalone.variables)),
            "weights": [self._keys[id(array)] for array in weights],
            "errors": {key: failures.encode(trace.errors[key]) for key in errors},
        }

    def _position_of(self, concrete: ConcreteFunction) -> int:
        return [*self._traces].index(SavedTrace.key(concrete))

    def signature(self, concrete: ConcreteFunction) -> dict[str, Any]:
        inputs, outputs = named_ends(self._traces[SavedTrace.key(concrete)])
        return {"graph": self._position_of(concrete), "inputs": inputs, "outputs": outputs}

    def describe(self, node: Node, concretes: list[ConcreteFunction]) -> dict[str, Any]:
        value = node.value
        if isinstance(value, Variable):
            return {"is": "variable", "variable": self._variable(value)}
        if isinstance(value, Wrapper):
            wrapper: Any = value
            return {
                "is": "function",
                "name": getattr(wrapper, "__name__", None) or wrapper.name,
                "parameters": list(map(_parameter, wrapper.call_signature.parameters.values())),
                "graphs": list(dict.fromkeys(map(self._position_of, concretes))),
            }
        entry: dict[str, Any] = {"is": "object", "children": node.children}
        if isinstance(value, dict):
            keys = {str(key): trees.encode(key) for key in value if str(key) in node.children}
            return entry | {"is": "dict", "keys": keys}
        if isinstance(value, list | tuple):
            return entry | {
                "is": "list" if isinstance(value, list) else "tuple",
                "length": len(value),
            }
        if isinstance(value, Module):
            variables = list(map(self._variable, value.variables))
            return entry | {"is": "module", "name": value.name, "variables": variables}
        return entry if node.path else entry | {"is": "module", "name": "model"}

    def write(self, description: dict[str, Any], folder: Path) -> None:
        weights = self._draft.add("weights", ".safetensors", safetensors.encode(self._arrays, {}))
        rest = {"weights": weights, "variables": self.variables, "graphs": self._graphs}
        self._draft.write(description | rest, folder)


def _frozen(nodes: list[Node]) -> set[int]:
    """The ids of the variables that the modules holding them do not train."""
    modules = (node.value for node in nodes if isinstance(node.value, Module))
    return {id(variable) for module in modules for variable in module.non_trainable_variables}


def _parameter(parameter: inspect.Parameter) -> dict[str, Any]:
    entry: dict[str, Any] = {"name": parameter.name, "kind": parameter.kind.name.lower()}
    if parameter.default is not parameter.empty:
        try:
            entry["default"] = trees.encode(parameter.default)
        except trees.UnstorableError:
            entry["default"] = trees.encode(...)
    return entry
