"""`gk.lite.quantize`."""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graphkiln.codegen.executable import load
from graphkiln.codegen.targets import jit_target
from graphkiln.formats.documents import Document
from graphkiln.formats.lite.quantization.layers import PRODUCTS, Limits, Plan
from graphkiln.formats.lite.quantization.report import (
    Comparison,
    LayerReport,
    OutputReport,
    Report,
)
from graphkiln.formats.lite.quantization.rewrite import Rewritten, rewrite
from graphkiln.formats.lite.quantization.samples import batches_of
from graphkiln.formats.objects import refuse_in_a_trace
from graphkiln.formats.saved_model import failures, trees
from graphkiln.formats.saved_model.functions import LoadedFunction
from graphkiln.formats.saved_model.graph import SavedGraph
from graphkiln.formats.saved_model.traces import SavedTrace, describe_trace
from graphkiln.formats.saved_model.weights import without_weights
from graphkiln.frontend.function.concrete import ConcreteFunction
from graphkiln.frontend.function.standalone import Standalone
from graphkiln.ir.core import RETURN, Array, Block, Func, Module, Op, Value
from graphkiln.ir.graph import control, reductions, sources
from graphkiln.ir.graph.builder import GraphBuilder
from graphkiln.ir.graph.copier import Copier
from graphkiln.ir.text.printer import print_module
from graphkiln.lowering.optimize.prune import prune
from graphkiln.lowering.pipeline import lower

Batches = Sequence[Sequence[Array]]


class QuantizedFunction(LoadedFunction):
    """Takes and gives the floats that the original does. `report` has each layer's error."""

    __slots__ = ()

    def __init__(
        self, name: str, signature: inspect.Signature, graphs: Sequence[SavedGraph], report: Report
    ) -> None:
        super().__init__(name, signature, graphs)
        self.input_signature = self._concretes.traces.parameter_list.spread(graphs[0].template)[0]
        self.report = report

    def __reduce__(self) -> tuple[Any, ...]:
        return QuantizedFunction, (*self._saved, self.report)


def quantize(concrete_function: Any, samples: Any) -> QuantizedFunction:
    """A function whose dense and convolutional layers compute in int8.

    `samples` are typical inputs, which set the range of each layer: one array of examples, or an
    iterable of calls' arguments, or a function that gives one. Weights are taken as they are now.
    """
    refuse_in_a_trace("quantising a function")
    concrete = _concrete(concrete_function)
    trace = describe_trace(concrete, concrete.standalone())
    function = lower(_frozen(trace.standalone), jit_target(), "optimized").entry
    plan = Plan(function.body)
    if not plan.layers:
        raise ValueError(
            f"{function.name} has nothing to quantise: no product or convolution of floats, "
            "outside loops and branches, has constant weights. Capture the weights or keep them "
            "in Variables, instead of passing them as arguments."
        )
    for layer in plan.layers.values():
        if not np.isfinite(layer.weights).all():
            raise ValueError(f"the weights of {_described(layer.op)} hold NaN or infinity")
    batches = batches_of(samples, function)
    probed = [*plan.layers, *(x for x in plan.narrow - plan.layers.keys() if plan.is_rescaled(x))]
    count = len(function.result_types)
    exact = _compiled(_returning(function, [*function.body.yielded, *probed]))
    rewritten = rewrite(function, plan, _spans(probed, lambda x: exact(x)[count:], batches))
    entry = rewritten.module.entry
    module = _returning(entry, entry.body.yielded[:count], function.attrs["written"])

    comparisons, rounded = [Comparison() for _ in entry.result_types], _compiled(rewritten.module)
    for batch in batches:
        for comparison, *results in zip(comparisons, exact(batch), rounded(batch), strict=False):
            comparison.add(*results)
    outputs = zip(trees.leaf_names(trace.result), comparisons, strict=False)
    converted = {layer.op for layer in plan.layers.values()}
    products = (op for op in function.body.walk() if op.kind in PRODUCTS and op not in converted)
    report = Report(
        _layer_reports(plan, rewritten, comparisons[count:]),
        tuple(OutputReport(name, x.relative, x.largest) for name, x in outputs),
        tuple(_described(op) for op in products if op.result.dtype.kind == "f"),
        _constant_bytes(function),
        _constant_bytes(module.entry),
    )
    return QuantizedFunction(
        function.name, concrete.call_signature, [_graph(module, trace)], report
    )


def _concrete(function: Any) -> ConcreteFunction:
    if isinstance(function, ConcreteFunction):
        return function
    traces = function.concrete_functions() if hasattr(function, "concrete_functions") else []
    if len(traces) != 1:
        raise TypeError(
            f"quantize needs one graph, and {function!r:.80} has {len(traces) or 'none'}.\n"
            "Pass gk.function(f).get_concrete_function(gk.TensorSpec(...), ...)."
        )
    concrete: ConcreteFunction = traces[0]
    return concrete


def _frozen(standalone: Standalone) -> Module:
    """The graph with the variables' present values as constants, and each composite as its body."""
    entry, copier = standalone.module.entry, Copier(inlines=True)
    count = len(entry.body.arguments) - len(standalone.variables)
    if changed := [standalone.variables[k - count] for k in entry.attrs["written"] if k >= count]:
        raise ValueError(
            f"{entry.name} changes the variable {changed[0].name!r}, so it cannot be quantised. "
            "Trace the model for inference, with training=False."
        )
    b = GraphBuilder(Block(x.type for x in entry.body.arguments[:count]))
    constants = [b.constant(np.array(variable.numpy())) for variable in standalone.variables]
    copier.values.update(zip(entry.body.arguments, b.block.arguments + constants, strict=True))
    b.block.ops += copier.ops(entry.body.ops)
    attrs = {**entry.attrs, "inputs": entry.attrs["inputs"][:count]}
    return Module("graph", [Func(entry.name, b.block, entry.result_types, attrs)])


def _returning(function: Func, results: Sequence[Value], written: Sequence[int] = ()) -> Module:
    body = Block()
    body.arguments, body.ops = (
        function.body.arguments,
        [*function.body.ops[:-1], Op(RETURN, results)],
    )
    attrs = {**function.attrs, "written": tuple(written)}
    return prune(Module("graph", [Func(function.name, body, [x.type for x in results], attrs)]))


def _compiled(module: Module) -> Callable[[Sequence[Array]], Sequence[Array]]:
    return load(lower(prune(module), jit_target()), jit_target()).run


def _spans(
    values: Sequence[Value], run: Callable[[Sequence[Array]], Sequence[Array]], batches: Batches
) -> dict[Value, Limits]:
    spans = dict.fromkeys(values, (0.0, 0.0))
    for batch in batches:
        for value, array in zip(values, run(batch), strict=True):
            low, high = spans[value]
            spans[value] = float(array.min(initial=low)), float(array.max(initial=high))
            if not np.isfinite(spans[value]).all():
                raise ValueError("a sample holds NaN or infinity, or leads to it in a layer")
    return spans


def _kind(op: Op) -> str:
    return "dense" if op.kind is reductions.matmul else "conv"


def _place(op: Op) -> str:
    return f"{os.path.basename(op.location.file)}:{op.location.line}" if op.location else ""


def _described(op: Op) -> str:
    return f"the {op.kind.name.removeprefix('graph.')} at {_place(op)}"


def _layer_reports(
    plan: Plan, rewritten: Rewritten, comparisons: Sequence[Comparison]
) -> tuple[LayerReport, ...]:
    reports: list[LayerReport] = []
    for layer, errors in zip(plan.layers.values(), comparisons, strict=True):
        name, place = f"{_kind(layer.op)}_{len(reports)}", _place(layer.op)
        scale, zero = rewritten.steps.get(layer.result) or (None, None)
        measured = errors.relative, errors.largest
        reports.append(LayerReport(name, place, layer.weights.shape, scale, zero, *measured))
    return tuple(reports)


def _constant_bytes(function: Func) -> int:
    arrays = (op.attrs["value"] for op in function.body.walk() if op.kind is sources.constant)
    return sum(array.nbytes for array in arrays)


def _graph(module: Module, trace: SavedTrace) -> SavedGraph:
    """In the form of a loaded model, which can be called, composed, saved and pickled."""
    bare, weights = without_weights(module)
    errors = {op.attrs["error"] for op in bare.entry.body.walk() if op.kind is control.check}
    entry = {
        "arguments": {name: trees.encode(x) for name, x in trace.arguments.items()},
        "result": trees.encode(trace.result),
        "errors": {key: failures.encode(trace.errors[key]) for key in errors},
    }
    name = module.entry.name
    return SavedGraph(Document(entry, name), name, print_module(bare), (), weights)
