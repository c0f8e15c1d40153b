"""The functions of a loaded model, which choose among their stored graphs."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from graphkiln.formats.imported import ImportedFunction, ImportedModel
from graphkiln.formats.saved_model.graph import SavedGraph
from graphkiln.formats.saved_model.trees import Slot
from graphkiln.formats.stubs import with_signature
from graphkiln.frontend import structure
from graphkiln.frontend.capture.active import current_capture, untraced
from graphkiln.frontend.capture.stand_ins import opened_deeply
from graphkiln.frontend.function import templates
from graphkiln.frontend.function.decorator import Function
from graphkiln.frontend.function.options import Options
from graphkiln.frontend.function.reports import value_text
from graphkiln.frontend.function.templates import SignatureError
from graphkiln.frontend.function.traces import Caller
from graphkiln.frontend.specs import TensorSpec
from graphkiln.frontend.state.variable import Variable
from graphkiln.frontend.tensor.tensor import TensorLike, wrap
from graphkiln.frontend.trace import current_trace
from graphkiln.frontend.values import Traced, TracedNumber
from graphkiln.ir.floats import kind_of

if TYPE_CHECKING:
    from graphkiln.frontend.function.concrete import ConcreteFunction


class LoadedFunction(Function):
    """Takes the arguments that the function was traced for before it was saved."""

    __slots__ = ()

    def __init__(
        self, name: str, signature: inspect.Signature, graphs: Sequence[SavedGraph]
    ) -> None:
        fastmath = any(graph.module.entry.attrs["fastmath"] for graph in graphs)
        run = partial(_without_empty, self._run, signature)
        super().__init__(with_signature(name, signature, run), Options(fastmath=fastmath))
        self._saved = (name, signature, graphs)
        self._callers: dict[SavedGraph, Caller] = {}

    @property
    def graphs(self) -> Sequence[SavedGraph]:
        return self._saved[2]

    def _run(self, parameters: dict[str, Any]) -> Any:
        parameters = {name: opened_deeply(x) for name, x in parameters.items()}
        if current_trace() is None:
            # There is no Python code to run eagerly.
            args, kwargs = self._concretes.traces.parameter_list.spread(parameters)
            return self.call_compiled(*args, **kwargs)
        graph = self._choose(parameters)
        given = templates.conform(self.__name__, parameters, graph.template)
        results = iter(graph.run([x for _, x in _filled(graph.arguments, given)]))
        return structure.map_leaves(
            lambda leaf: next(results) if isinstance(leaf, Slot) else leaf, graph.result
        )

    def _choose(self, parameters: Mapping[str, Any]) -> SavedGraph:
        """The graph that fits most closely. An only one explains a misfit better by itself."""
        candidates = [x for x in self.graphs if x.arguments.keys() == parameters.keys()]
        if len(candidates) == len(self.graphs) == 1:
            return candidates[0]
        outline = structure.map_leaves(_outline, dict(parameters))
        distances = {}
        for graph in candidates:
            try:
                with untraced():
                    converted = templates.conform(self.__name__, outline, graph.template)
            except SignatureError:
                continue
            distances[graph] = _distance(graph, parameters, outline, converted)
        if distances:
            return min(distances, key=distances.__getitem__)
        given = ", ".join(f"{name}={value_text(x)}" for name, x in outline.items())
        saved = "".join(f"\n  {signature_text(self.__name__, x)}" for x in self.graphs)
        raise SignatureError(
            f"the saved {self.__name__} has no graph for ({given}). It has{':' * bool(saved)}"
            f"{saved or ' none, since it was not called before it was saved'}",
            "Call it with such arguments before saving it, or give it an input_signature.",
        )

    def _miss(self, /, *args: Any, **kwargs: Any) -> Any:
        if current_capture() is not None:
            return super()._miss(*args, **kwargs)
        traces = self._concretes.traces
        given = traces.parameter_list.bind(args, kwargs)
        graph = self._choose(traces.parameter_list.complete(given, {}))
        # With the graph's own template, one compiled body serves all the sizes that it allows.
        if graph not in self._callers:
            self._callers.setdefault(graph, Caller(traces, self._dispatcher, graph.template, {}))
        return self._callers[graph].call(args, kwargs)

    def get_concrete_function(self, /, *args: Any, **kwargs: Any) -> ConcreteFunction:
        """Without arguments, the only graph."""
        if not args and not kwargs and len(self.graphs) == 1:
            return self.concrete_functions()[0]
        return super().get_concrete_function(*args, **kwargs)

    def concrete_functions(self) -> list[ConcreteFunction]:
        spread, found = self._concretes.traces.parameter_list.spread, []
        for graph in self.graphs:
            args, kwargs = spread(structure.map_leaves(_as_declared, graph.arguments))
            found.append(super().get_concrete_function(*args, **kwargs))
        return found

    def __reduce__(self) -> tuple[Any, ...]:
        return LoadedFunction, self._saved, tuple(graph.digest for graph in self.graphs)

    def __setstate__(self, digests: tuple[Any, ...]) -> None:
        variables = [variable for graph in self.graphs for variable in graph.variables]
        self.note_copy((self.__name__, str(self._saved[1]), digests), variables)


def signature_text(name: str, graph: SavedGraph) -> str:
    arguments = (f"{key}={x!r}" for key, x in graph.arguments.items() if x is not ...)
    return f"{name}({', '.join(arguments)}) -> {graph.result!r}"


def _as_declared(leaf: Any) -> Any:
    if not isinstance(leaf, Slot):
        return leaf
    return wrap(leaf.spec) if leaf.kind == "tensor" else leaf.spec


def _outline(leaf: Any) -> Any:
    """What is known of an argument before the call runs."""
    if type(leaf) is TracedNumber:
        return TensorSpec((), leaf.type.dtype, weak=True)
    if isinstance(leaf, (TensorLike, Traced, np.ndarray)) and kind_of(leaf.dtype) in "biufc":
        return TensorSpec([n if type(n) is int else None for n in leaf.shape], leaf.dtype)
    return leaf


def _filled(declared: Any, given: Any) -> list[tuple[Slot, Any]]:
    """Each slot of `declared`, with what `given` has in its place."""
    if isinstance(declared, Slot):
        return [(declared, given)]
    expected = structure.children(declared) or {}
    parts = (expected and structure.children(given)) or {}
    return [pair for key, part in expected.items() for pair in _filled(part, parts[key])]


def _distance(graph: SavedGraph, given: Any, outline: Any, converted: Any) -> tuple[int, ...]:
    pairs = zip(_filled(graph.arguments, outline), _filled(graph.arguments, converted), strict=True)
    filled = _filled(graph.arguments, dict(given))
    return (
        sum(before is not after for (_, before), (_, after) in pairs),
        # A function may go by the order of a dict, or tell a list from a tuple.
        sum(_nesting(x) != _nesting(outline[name]) for name, x in graph.arguments.items()),
        sum(isinstance(x, TensorLike) != (slot.kind == "tensor") for slot, x in filled),
        sum(
            type(n) is not int
            for slot, _ in filled
            for n in (*slot.spec.shape, slot.spec.weak or 0)
        ),
    )


def _nesting(tree: Any) -> str:
    return str(structure.flatten(tree)[1])


class _Flat(NamedTuple):
    """A graph as a model that takes and gives arrays by name."""

    graph: SavedGraph
    inputs: Sequence[str]
    outputs: Sequence[str]

    def run(self, given: dict[str, Any]) -> dict[str, Any]:
        results = self.graph.run([given[name] for name in self.inputs])
        return dict(zip(self.outputs, results, strict=True))


class Signature(ImportedFunction):
    """One graph that takes arrays by name or position, and gives a dict of them."""

    __slots__ = ()

    def __init__(
        self, name: str, graph: SavedGraph, inputs: Sequence[str], outputs: Sequence[str]
    ) -> None:
        flat = _Flat(graph, inputs, outputs)
        super().__init__(ImportedModel(name, _named(inputs, graph.inputs), flat.run))
        self._flat = flat

    def _outputs(self, given: dict[str, Any]) -> dict[str, Any]:
        return self._flat.run(given)

    @property
    def saved_graph(self) -> SavedGraph:
        return self._flat.graph

    @property
    def structured_input_signature(self) -> tuple[tuple[()], dict[str, TensorSpec]]:
        return (), dict(self._model.inputs)

    @property
    def structured_outputs(self) -> dict[str, TensorSpec]:
        return _named(self._flat.outputs, self._flat.graph.outputs)

    @property
    def variables(self) -> tuple[Variable, ...]:
        return tuple(self.saved_graph.variables)

    @property
    def trainable_variables(self) -> tuple[Variable, ...]:
        return tuple([variable for variable in self.variables if variable.trainable])

    def __getattr__(self, name: str) -> Any:
        if name in ("graph", "function_def", "inputs", "outputs", "dump", "name"):
            return getattr(self.get_concrete_function(), name)
        return super().__getattr__(name)

    def __reduce__(self) -> tuple[Any, ...]:
        return Signature, (self._model.name, *self._flat), self.saved_graph.digest

    def __setstate__(self, digest: Any) -> None:
        graph, inputs, outputs = self._flat
        self.note_copy((digest, *inputs, *outputs), graph.variables)


def _named(names: Sequence[str], slots: Sequence[Slot]) -> dict[str, TensorSpec]:
    pairs = zip(names, slots, strict=True)
    return {name: TensorSpec(x.spec.shape, x.spec.dtype, name) for name, x in pairs}


def _without_empty(
    run: Callable[[dict[str, Any]], Any], signature: inspect.Signature, parameters: dict[str, Any]
) -> Any:
    """A trace has no entry for `*args` or `**kwargs` that got nothing."""
    kinds = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
    return run(
        {k: x for k, x in parameters.items() if signature.parameters[k].kind not in kinds or x}
    )
