"""Takes the large constants out of a graph, to be stored as arrays and not as text."""

from __future__ import annotations

import os

from graphkiln.ir.core import Array, Block, Func, Location, Module, Op, Value
from graphkiln.ir.graph import sources

_MOST_ELEMENTS_IN_TEXT = 16


def without_weights(module: Module) -> tuple[Module, list[Array]]:
    """A module with one more input for each of the arrays. Its locations name no folders."""
    entry = module.entry
    weights: dict[int, tuple[Array, Value]] = {}
    new: dict[Value, Value] = {}

    def copied(old: Block) -> Block:
        block = Block(x.type for x in old.arguments)
        new.update(zip(old.arguments, block.arguments, strict=True))
        for op in old.ops:
            if op.kind is sources.constant and op.attrs["value"].size > _MOST_ELEMENTS_IN_TEXT:
                array = op.attrs["value"]
                _, new[op.result] = weights.setdefault(id(array), (array, Value(op.result.type)))
                continue
            operands, types = [new[x] for x in op.operands], [x.type for x in op.results]
            place = op.location and Location(os.path.basename(op.location.file), op.location.line)
            copy = Op(op.kind, operands, types, op.attrs, list(map(copied, op.regions)), place)
            new.update(zip(op.results, copy.results, strict=True))
            block.ops.append(copy)
        return block

    body = copied(entry.body)
    body.arguments += [value for _, value in weights.values()]
    names = (*entry.attrs["inputs"], *(f"weight.{k}" for k in range(len(weights))))
    function = Func(entry.name, body, entry.result_types, {**entry.attrs, "inputs": names})
    return Module("graph", [function]), [array for array, _ in weights.values()]
