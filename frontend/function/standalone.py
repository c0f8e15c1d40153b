"""The graph of a trace in the form that runs without Python."""

from __future__ import annotations

import numpy as np

from graphkiln.frontend.capture.sources import Parameters
from graphkiln.frontend.complex_parts import constant
from graphkiln.frontend.errors import TraceError
from graphkiln.frontend.function.specialization import Specialization
from graphkiln.frontend.split_complex import split_complex
from graphkiln.ir.core import Block, Module, Op, Value
from graphkiln.ir.graph import control, views
from graphkiln.ir.graph.builder import GraphBuilder


def standalone_module(specialization: Specialization, parameters: Parameters) -> Module:
    """Its inputs are the arguments' arrays in C order, and its outputs are the result's leaves."""
    entry, inputs = specialization.traced_module.entry, specialization.inputs
    if obstacle := _obstacle(specialization):
        callbacks = (op.location for op in entry.body.walk() if op.kind is control.callback)
        raise TraceError(
            f"{entry.name} cannot run without Python, because it {obstacle}",
            "Take what it needs as arguments, and return what it changes as arrays.",
            next(callbacks, specialization.definition),
        )
    builder = GraphBuilder(Block(x.type for x in inputs if x.argument))
    arguments, constants = iter(builder.block.arguments), {}
    new: dict[Value, Value] = {}
    for input_, old in zip(inputs, entry.body.arguments, strict=True):
        if input_.argument:
            value = next(arguments)
        else:
            array = input_.source.fetch(parameters)
            if id(array) not in constants:
                copy = np.array(array, input_.type.dtype, order="C")
                constants[id(array)] = array, constant(builder, copy)
            _, value = constants[id(array)]
        new[old] = builder.emit(views.transpose, value, order=input_.axes) if input_.axes else value
    builder.block.ops += [_copy(op, new) for op in entry.body.ops[:-1]]

    results = [new[value] for value in specialization.returned.values]
    written = [input_ for input_ in inputs if input_.written]
    contents = entry.body.yielded[len(entry.body.yielded) - len(written) :]
    for input_, old in zip(written, contents, strict=True):
        order = tuple(map(int, np.argsort(input_.axes or ())))
        results.append(builder.emit(views.transpose, new[old], order=order) if order else new[old])
    named = [(x, name) for x, name in zip(inputs, entry.attrs["inputs"], strict=True) if x.argument]
    module = builder.finish(
        entry.name,
        results,
        inputs=[name for _, name in named],
        written=[position for position, (x, _) in enumerate(named) if x.written],
        fastmath=entry.attrs["fastmath"],
    )
    return split_complex(module)


def _obstacle(specialization: Specialization) -> str | None:
    for store in specialization.epilogue.stores:
        return f"changes {store}"
    for key in specialization.callbacks.functions:
        return f"calls {key.rpartition('_')[0]} on each call"
    for input_ in specialization.inputs:
        if input_.written and not input_.argument:
            return f"writes to the captured array {input_.source}"
    return specialization.returned.obstacle


def _copy(op: Op, new: dict[Value, Value]) -> Op:
    regions = [Block(x.type for x in region.arguments) for region in op.regions]
    for region, old in zip(regions, op.regions, strict=True):
        new.update(zip(old.arguments, region.arguments, strict=True))
        region.ops = [_copy(inner, new) for inner in old.ops]
    operands, types = [new[x] for x in op.operands], [x.type for x in op.results]
    copy = Op(op.kind, operands, types, op.attrs, regions, op.location)
    new.update(zip(op.results, copy.results, strict=True))
    return copy
