"""Splits a loop's body in two, so that each pass prepares the arguments of the next.

An elementary function is a long chain of dependent instructions, and a core can look only so far
past it. Work that leads into the chain makes it longer, unless that work is for another pass.
"""

from collections.abc import Collection, Sequence

from graphkiln.ir import kernel
from graphkiln.ir.core import Op, Value
from graphkiln.ir.graph.elementwise import Elementwise
from graphkiln.ir.sizes import is_nonnegative
from graphkiln.lowering.work import work_in

_LONG_CHAIN = 20
_SHORTEST_LEAD = 2


def is_long_chain(op: Op) -> bool:
    return isinstance(op.kind, Elementwise) and op.kind.cost >= _LONG_CHAIN


def work_to_do_early(body: Sequence[Op]) -> tuple[list[Op], list[Value]]:
    """The ops that lead into the first long chain, and the values that it takes from them."""
    chain = next(filter(is_long_chain, body), None)
    if chain is None or any(op.regions for op in body):
        return [], []
    arguments = [x for x in dict.fromkeys(chain.operands) if x.producer in body]
    early = _needed(body, set(arguments), ())
    return (early, arguments) if is_nonnegative(work_in(early) - _SHORTEST_LEAD) else ([], [])


def needed_for_effects(body: Sequence[Op], given: Collection[Value]) -> Sequence[Op]:
    """What is left to do in `body` when the values in `given` are there already."""
    if not given:
        return body
    stores = [op for op in body if op.kind is kernel.store]
    return _needed(body, {x for op in stores for x in op.operands}, given) + stores


def _needed(body: Sequence[Op], wanted: set[Value], given: Collection[Value]) -> list[Op]:
    needed = []
    for op in reversed(body):
        if any(result in wanted and result not in given for result in op.results):
            needed.append(op)
            wanted.update(op.operands)
    return needed[::-1]
