"""Finds the traces of the functions to save, and describes their arguments and results."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from graphkiln.formats.saved_model import trees
from graphkiln.formats.saved_model.failures import Maker
from graphkiln.formats.saved_model.trees import Slot
from graphkiln.frontend import structure
from graphkiln.frontend.function import templates
from graphkiln.frontend.function.concrete import ConcreteFunction
from graphkiln.frontend.function.specialization import Kind, Returned
from graphkiln.frontend.function.standalone import Obstacle, ObstacleError, Standalone, standalones
from graphkiln.frontend.specs import UNKNOWN_RANK, TensorSpec
from graphkiln.frontend.tensor.tensor import unwrap
from graphkiln.ir.sizes import Symbolic


class SavedTrace(NamedTuple):
    """`arguments` and `result` have a Slot for each input and output of the graph."""

    standalone: Standalone
    arguments: dict[str, Any]
    result: Any
    errors: Mapping[str, Maker]

    @staticmethod
    def key(concrete: ConcreteFunction) -> Hashable:
        """Equal for the same trace on the same objects."""
        traced, parameters = concrete.trace
        declared = templates.template_of_trace(parameters, traced.inputs)
        return traced, *(id(x) for name, x in parameters.items() if name not in declared)


def traces_of(function: Any) -> list[ConcreteFunction]:
    if isinstance(function, ConcreteFunction):
        return [function]
    traces: list[ConcreteFunction] = function.concrete_functions()
    declared = templates.specs_in(function.input_signature)
    if not traces and any(spec.shape is UNKNOWN_RANK for spec in declared):
        # It has no one graph, and says so when it is asked for it.
        return [function.get_concrete_function()]
    return traces


def describe_trace(concrete: ConcreteFunction, standalone: Standalone) -> SavedTrace:
    traced, _ = concrete.trace
    result = None if traced.returned.obstacle else _result(traced.returned)
    return SavedTrace(standalone, _arguments(concrete), result, traced.errors)


def describe_traces(concretes: Iterable[ConcreteFunction]) -> dict[Hashable, SavedTrace]:
    """Raises one error for all that cannot be saved."""
    distinct = {SavedTrace.key(concrete): concrete for concrete in concretes}
    graphs = standalones([concrete.trace for concrete in distinct.values()], any_constants=True)
    described: dict[Hashable, SavedTrace] = {}
    obstacles: list[tuple[str, Obstacle]] = []
    for (key, concrete), standalone in zip(distinct.items(), graphs, strict=True):
        traced, _ = concrete.trace
        described[key] = trace = describe_trace(concrete, standalone)
        found = [Obstacle(text, traced.definition) for text in _unstorable(trace)]
        obstacles += [(concrete.name, x) for x in (*standalone.obstacles, *found)]
    if obstacles:
        raise ObstacleError(list(dict.fromkeys(obstacles)), "be saved")
    return described


def _unstorable(trace: SavedTrace) -> Iterator[str]:
    for verb, tree in ("takes", trace.arguments), ("returns", trace.result):
        try:
            trees.encode(tree)
        except trees.UnstorableError as error:
            yield f"{verb} {error}"
    inputs = len(trace.standalone.module.entry.body.arguments) - len(trace.standalone.variables)
    if len(trees.slots_in(trace.arguments)) != inputs:
        yield "takes arrays and other objects in one argument"


def _arguments(concrete: ConcreteFunction) -> dict[str, Any]:
    """An object that it was traced with is part of the graph, and is left out of calls."""
    traced, parameters = concrete.trace
    declared = templates.template_of_trace(parameters, traced.inputs)
    names = [name for name in concrete.call_signature.parameters if name in parameters]
    return {name: structure.map_leaves(_slot, declared.get(name, ...)) for name in names}


def _slot(leaf: Any) -> Any:
    if not isinstance(spec := unwrap(leaf), TensorSpec):
        return leaf
    kind: Kind = "number" if spec.weak else "array"
    return Slot(spec, kind if spec is leaf else "tensor")


def _result(returned: Returned) -> Any:
    leaves, nesting = structure.flatten(returned.structured)
    values = iter(returned.values)

    def slot(leaf: Any, kind: Kind) -> Any:
        if kind == "constant":
            return leaf
        value = next(values)
        described = leaf if isinstance(leaf, TensorSpec) else value
        shape = [_size(n) for n in value.shape[: len(described.shape)]]
        return Slot(TensorSpec(shape, described.dtype, weak=kind == "number"), kind)

    return nesting.rebuild(map(slot, leaves, returned.kinds))


def _size(size: Any) -> int | str | None:
    return size if not isinstance(size, Symbolic) else size.name or None
