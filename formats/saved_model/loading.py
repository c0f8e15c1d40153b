"""`gk.saved_model.load`."""

from __future__ import annotations

import inspect
import os
from pathlib import Path
from typing import Any

from graphkiln.formats import safetensors
from graphkiln.formats.documents import Document
from graphkiln.formats.errors import FormatError
from graphkiln.formats.limits import read_at_most
from graphkiln.formats.objects import object_graph, refuse_in_a_trace
from graphkiln.formats.saved_model import folder, trees
from graphkiln.formats.saved_model.functions import LoadedFunction, Signature
from graphkiln.formats.saved_model.graph import SavedGraph
from graphkiln.formats.saved_model.members import CallableModule, LoadedModule, LoadedObject
from graphkiln.frontend.state.variable import Variable
from graphkiln.ir.core import Array

SERVING = "serve"

_PARAMETER_KINDS = {
    name: getattr(inspect.Parameter, name.upper())
    for name in (
        "positional_only",
        "positional_or_keyword",
        "var_positional",
        "keyword_only",
        "var_keyword",
    )
}
_MOST_ITEMS = 1_000_000


def contains_saved_model(export_dir: str | os.PathLike[str]) -> bool:
    """Whether the folder has a manifest. Only `load` says whether the model is whole."""
    return folder.is_saved_model(Path(export_dir))


def load(export_dir: str | os.PathLike[str], tags: Any = None, *, mmap: bool = True) -> Any:
    """The saved object, with its functions, variables and `signatures`.

    None of the model's files is run as code. The weights stay in their file, which is mapped into
    memory, and a variable that changes does not change the file. With `mmap=False` they are read
    into this process's own memory, and nothing that happens to the files can affect the model.
    """
    refuse_in_a_trace("loading a model")
    if tags is not None and {*([tags] if isinstance(tags, str) else tags)} != {SERVING}:
        raise ValueError(f"every saved model has the one tag {SERVING!r}, not {tags!r}")
    return folder.read(Path(export_dir), lambda opened: _Loader(opened, mmap).root())


class _Loader:
    def __init__(self, opened: folder.Folder, mapped: bool) -> None:
        self._folder = opened
        self._manifest = manifest = opened.manifest
        with opened.open(manifest["weights"]) as file:
            self._arrays = safetensors.decode(file, mapped=mapped).arrays
        self._in_use: set[str] = set()
        self._variables = list(map(self._variable, manifest["variables"]))
        self._all = tuple(self._variables)
        self._graphs = list(map(self._graph, manifest["graphs"]))
        self._entries = list(manifest["objects"])
        self._made: dict[int, Any] = {}
        self._item_count = 0

    def root(self) -> LoadedModule:
        self._manifest["objects"].require(self._entries, "is empty")
        try:
            root = self._object(0)
        except RecursionError:
            self._manifest["objects"].fail("is nested too deeply")
        if not isinstance(root, LoadedModule):
            self._entries[0].fail("is not a module")
        signatures = self._manifest["signatures"].entries()
        root.signatures = {name: self._signature(name, x) for name, x in signatures.items()}
        self._hold_the_rest(root)
        return root

    def _hold_the_rest(self, root: LoadedModule) -> None:
        """A checkpoint, or a module around the model, finds only what some attribute leads to."""
        held = {id(node.value) for node in object_graph(root)}
        if rest := [variable for variable in self._variables if id(variable) not in held]:
            name = "_captured"
            while hasattr(root, name):
                name += "_"
            setattr(root, name, rest)

    def _variable(self, entry: Document) -> Variable:
        array = safetensors.array_named(entry, self._arrays)
        entry.require(entry["key"].text not in self._in_use, "has the memory of another variable")
        self._in_use.add(entry["key"].text)
        return Variable.adopt(array, entry["name"].text, entry["trainable"].flag)

    def _weight(self, key: Document) -> Array:
        key.require(key.text not in self._in_use, "is the memory of a variable")
        array = key.one_of(self._arrays)
        array.setflags(write=False)
        return array

    def _graph(self, entry: Document) -> SavedGraph:
        with self._folder.open(entry["file"]) as file:
            try:
                text = read_at_most(file).decode()
            except UnicodeDecodeError:
                raise FormatError(file.name, "it is not text") from None
        variables = [x.position_in(self._variables) for x in entry["variables"]]
        entry.require(len(set(map(id, variables))) == len(variables), "has a variable twice")
        weights = list(map(self._weight, entry["weights"]))
        return SavedGraph(entry, str(file.name), text, variables, weights)

    def _signature(self, name: str, entry: Document) -> Signature:
        graph = entry["graph"].position_in(self._graphs)
        inputs, outputs = ([x.text for x in entry[end]] for end in ("inputs", "outputs"))
        for names, slots in (inputs, graph.inputs), (outputs, graph.outputs):
            entry.require(len(names) == len(set(names)) == len(slots), "does not fit its graph")
        return Signature(graph.module.entry.name, graph, inputs, outputs)

    def _function(self, entry: Document) -> LoadedFunction:
        described = [
            (
                x["name"].text,
                x["kind"].one_of(_PARAMETER_KINDS),
                trees.decode(x["default"]) if "default" in x else inspect.Parameter.empty,
            )
            for x in entry["parameters"]
        ]
        name, graphs = entry["name"].text, [x.position_in(self._graphs) for x in entry["graphs"]]
        try:
            parameters = [inspect.Parameter(x, kind, default=value) for x, kind, value in described]
            function = LoadedFunction(name, inspect.Signature(parameters), graphs)
        except (ValueError, SyntaxError, IndexError) as error:
            entry["parameters"].fail(f"is not a list of parameters ({error})")
        names = {x.name for x in parameters}
        entry.require(all(names.issuperset(x.arguments) for x in graphs), "does not fit its graphs")
        return function

    def _children(self, entry: Document) -> dict[str, Any]:
        children = entry["children"].entries()
        for position in children.values():
            position.position_in(self._entries)
        return {name: self._object(position.size) for name, position in children.items()}

    def _object(self, position: int) -> Any:
        """One that can be part of a cycle is known before its members are made."""
        if position in self._made:
            return self._made[position]
        entry, made = self._entries[position], self._made
        match entry["is"].text:
            case "variable":
                made[position] = entry["variable"].position_in(self._variables)
            case "function":
                made[position] = self._function(entry)
            case "dict":
                made[position] = {}
                for name, child in self._children(entry).items():
                    key = trees.decode(entry["keys"][name])
                    entry.require(_is_hashable(key), "has a key that cannot be one")
                    made[position][key] = child
            case "list":
                made[position] = []
                made[position] += self._items(entry)
            case "tuple":
                made.setdefault(position, tuple(self._items(entry)))
            case "object":
                made[position] = LoadedObject()
                _attach(made[position], self._children(entry))
            case "module":
                cls = CallableModule if "__call__" in entry["children"] else LoadedModule
                module = made[position] = cls(entry["name"].text)
                _attach(module, self._children(entry))
                listed = (x.position_in(self._variables) for x in entry["variables"])
                module._saved_variables, module._model_variables = tuple(listed), self._all
            case _:
                entry["is"].fail("is no kind of object")
        return made[position]

    def _items(self, entry: Document) -> list[Any]:
        """What could not be saved leaves a None, so that the others keep their positions."""
        children, length = self._children(entry), entry["length"].size
        self._item_count += length
        entry.require(self._item_count <= _MOST_ITEMS, f"is over the limit of {_MOST_ITEMS} items")
        return [children.get(str(k)) for k in range(length)]


def _is_hashable(key: object) -> bool:
    try:
        hash(key)
    except TypeError:
        return False
    return True


def _attach(owner: Any, children: dict[str, Any]) -> None:
    """The names that the class needs for itself are not to be had."""
    for name, child in children.items():
        if name == "__call__":
            owner._saved_call = child
        elif not hasattr(type(owner), name):
            vars(owner)[name] = child
