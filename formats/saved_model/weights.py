"""Takes the large constants out of a graph, to be stored as arrays and not as text."""

from __future__ import annotations

import os

from graphkiln.ir.core import Array, Func, Location, Module, Op, Value, free_values
from graphkiln.ir.graph import sources
from graphkiln.ir.graph.composites import composite
from graphkiln.ir.graph.copier import Copier

_MOST_ELEMENTS_IN_TEXT = 16


def without_weights(module: Module) -> tuple[Module, list[Array]]:
    """A module with one more input for each of the arrays. Its locations name no folders."""
    entry = module.entry
    weights: dict[int, tuple[Array, Value]] = {}
    large = [
        op
        for op in entry.body.walk()
        if op.kind is sources.constant and op.attrs["value"].size > _MOST_ELEMENTS_IN_TEXT
    ]
    copier = Copier(dropped=set(large))
    for op in large:
        array = op.attrs["value"]
        _, copier.values[op.result] = weights.setdefault(id(array), (array, Value(op.result.type)))
    body = copier.block(entry.body)
    for op in reversed([op for op in body.walk() if op.kind is composite]):
        _pass_in_what_it_reads(op)
    for op in body.walk():
        op.location = op.location and Location(os.path.basename(op.location.file), op.location.line)
    body.arguments += [value for _, value in weights.values()]
    names = (*entry.attrs["inputs"], *(f"weight.{k}" for k in range(len(weights))))
    function = Func(entry.name, body, entry.result_types, {**entry.attrs, "inputs": names})
    return Module("graph", [function]), [array for array, _ in weights.values()]


def _pass_in_what_it_reads(op: Op) -> None:
    """The body of a composite sees nothing but its own arguments."""
    (body,), copier = op.regions, Copier()
    copier.values = {x: Value(x.type) for x in free_values(Op(composite, regions=[body]))}
    op.operands += tuple(copier.values)
    body.arguments += copier.values.values()
    body.ops = copier.ops(body.ops)
