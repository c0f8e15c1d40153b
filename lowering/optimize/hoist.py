"""Moves work that is the same in every pass of a loop to before the loop."""

from graphkiln.ir.core import Block, Func, Module, Op, Value
from graphkiln.ir.graph import control
from graphkiln.ir.graph.invariants import take_invariants


def hoist(module: Module) -> Module:
    entry = module.entry
    if not any(op.regions for op in entry.body.ops):
        return module
    body = _copy(entry.body, {})
    return Module("graph", [Func(entry.name, body, entry.result_types, entry.attrs)])


def _copy(old: Block, new: dict[Value, Value]) -> Block:
    block = Block(x.type for x in old.arguments)
    new.update(zip(old.arguments, block.arguments, strict=True))
    for op in old.ops:
        regions = [_copy(region, new) for region in op.regions]
        if op.kind is control.while_:
            block.ops += take_invariants(regions[0])
        types = [result.type for result in op.results]
        block.ops.append(
            Op(op.kind, [new[x] for x in op.operands], types, op.attrs, regions, op.location)
        )
        new.update(zip(op.results, block.ops[-1].results, strict=True))
    return block
