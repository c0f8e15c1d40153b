"""Finds the ops that give the same result in every pass of a loop."""

from collections.abc import Callable

from graphkiln.ir.core import Block, Op
from graphkiln.ir.graph import indexing
from graphkiln.ir.graph.primitive import Primitive
from graphkiln.ir.symbols import mentioned_symbols, symbols_in

# These are safe only behind the check that stands before them, as is any op on symbolic sizes.
_GUARDED = (indexing.gather, indexing.scatter)


def can_run_early(op: Op) -> bool:
    if not isinstance(op.kind, Primitive) or op.kind in _GUARDED or mentioned_symbols(op):
        return False
    return not any(symbols_in(x.shape) or 0 in x.shape for x in op.operands)


def take_invariants(body: Block, is_safe: Callable[[Op], bool] = can_run_early) -> list[Op]:
    """Remove the ops that may as well stand before the loop, and give them."""
    varying = set(body.arguments)
    invariant, kept = [], []
    for op in body.ops:
        if varying.isdisjoint(op.operands) and is_safe(op):
            invariant.append(op)
        else:
            kept.append(op)
            varying.update(op.results)
    body.ops[:] = kept
    return invariant
