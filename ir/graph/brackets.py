"""Composites in a graph that is still being traced.

There the body's ops stand in line between two brackets, so that writes, branches and gradients
treat them like any others. Once the graph is whole, `enclose` makes each pair one op.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from graphkiln.ir.core import Block, Op, OpKind, Value, free_values
from graphkiln.ir.graph import control, sources, views
from graphkiln.ir.graph.composites import composite
from graphkiln.ir.graph.copier import Copier

# Takes the given operands, and has the attributes `name`, `arguments` and `positional`.
opening = OpKind("graph.opening", lambda op: None)

# Takes what the call returns.
closing = OpKind("graph.closing", lambda op: None)


def enclose(block: Block, used_elsewhere: Iterable[Value] = ()) -> set[str]:
    """Replace the brackets in place, and give their names. Values used after a call stay valid."""
    names = {op.attrs["name"] for op in block.walk() if op.kind is opening}
    if names:
        _enclose(block, set(used_elsewhere))
    return names


def _enclose(block: Block, used_elsewhere: set[Value]) -> None:
    for region in (region for op in block.ops for region in op.regions):
        _enclose(region, used_elsewhere)
    old = _without_idle_views(block.ops, used_elsewhere)
    last_use = {x: position for position, op in enumerate(old) for x in free_values(op)}
    last_use |= dict.fromkeys(used_elsewhere, len(old))
    ops: list[Op] = []
    starts: list[int] = []
    for position, op in enumerate(old):
        if op.kind is opening:
            starts.append(len(ops))
        if op.kind is closing:
            start = starts.pop()
            first, *span = ops[start:]
            used = [x for inner in span for x in inner.results if last_use.get(x, 0) > position]
            ops[start:] = _one_op(first, span, op.operands, used)
        else:
            ops.append(op)
    block.ops = ops


def _without_idle_views(ops: Sequence[Op], used_elsewhere: set[Value]) -> list[Op]:
    """Tracing follows a call with views of its results, in case they are needed."""
    returned: set[Value] = set()
    for op in ops:
        if op.kind is closing:
            returned.update(op.operands)
    following: set[Op] = set()
    for op in ops:
        if isinstance(op.kind, views.View) and op.operands[0] in returned:
            following.add(op)
            returned.add(op.result)
    kept, used = [], set(used_elsewhere)
    for op in reversed(ops):
        if op not in following or op.result in used:
            kept.append(op)
            used.update(free_values(op))
    return kept[::-1]


def _one_op(
    first: Op, span: Sequence[Op], returned: Sequence[Value], used: Sequence[Value]
) -> list[Op]:
    """The composite, and then those of its ops that the rest of the graph happens to share."""
    inside = {x for op in span for x in op.results}
    shared = _shared_ops(span, [x for x in used if x not in returned], inside)
    repeated = {op.result for op in shared}
    results = [*returned, *(x for x in used if x not in returned and x not in repeated)]
    end = Op(control.yield_, results, location=first.location)
    whole = Block()
    whole.ops = [*span, end]
    outside = [x for x in free_values(Op(composite, regions=[whole])) if x not in first.operands]
    numbers = [x.producer for x in outside if x.producer and _is_number(x.producer)]
    operands = [*first.operands, *(x for x in outside if x.producer not in numbers)]

    body, copier = Block(x.type for x in operands), Copier()
    copier.values.update(reversed([*zip(operands, body.arguments, strict=True)]))
    body.ops = copier.ops([*numbers, *whole.ops])
    attrs = {**first.attrs, "given": len(first.operands), "returned": len(returned)}
    op = Op(composite, operands, (), attrs, [body], first.location)
    op.results = tuple(
        x if x in inside and x not in repeated and x not in results[:k] else Value(x.type)
        for k, x in enumerate(results)
    )
    for result in op.results:
        result.producer = op
    return [op, *shared]


def _is_number(op: Op) -> bool:
    return op.kind in (sources.constant, sources.size) and not op.result.shape


def _shared_ops(span: Sequence[Op], used: Sequence[Value], inside: set[Value]) -> list[Op]:
    """A trace makes each constant and view only once, wherever it is first needed."""
    free: set[Value] = set()
    for op in span:
        is_view = isinstance(op.kind, views.View)
        if op.kind in (sources.constant, sources.size) or (
            is_view and (op.operands[0] in free or op.operands[0] not in inside)
        ):
            free.add(op.result)
    wanted, shared = free.intersection(used), []
    for op in reversed(span):
        if not wanted.isdisjoint(op.results):
            shared.append(op)
            wanted.update(op.operands)
    return shared[::-1]
