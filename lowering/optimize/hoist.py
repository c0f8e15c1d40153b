"""Moves work that is the same in every pass of a loop to before the loop."""

from graphkiln.ir.core import Block, Func, Module, Op, Value
from graphkiln.ir.graph import control, indexing
from graphkiln.ir.graph.primitive import Primitive
from graphkiln.ir.symbols import mentioned_symbols, symbols_in

# These are safe only behind the check that stands before them, as is any op on symbolic sizes.
_GUARDED = (indexing.gather, indexing.scatter)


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
            block.ops += _take_invariants(regions[0])
        types = [result.type for result in op.results]
        block.ops.append(
            Op(op.kind, [new[x] for x in op.operands], types, op.attrs, regions, op.location)
        )
        new.update(zip(op.results, block.ops[-1].results, strict=True))
    return block


def _take_invariants(body: Block) -> list[Op]:
    varying = set(body.arguments)
    invariant, kept = [], []
    for op in body.ops:
        if varying.isdisjoint(op.operands) and _can_run_early(op):
            invariant.append(op)
        else:
            kept.append(op)
            varying.update(op.results)
    body.ops = kept
    return invariant


def _can_run_early(op: Op) -> bool:
    if not isinstance(op.kind, Primitive) or op.kind in _GUARDED or mentioned_symbols(op):
        return False
    return not any(symbols_in(x.shape) or 0 in x.shape for x in op.operands)
