"""Follows an array back through its versions, which can all share one block of memory."""

from collections.abc import Iterator

from graphkiln.ir.core import Func, Value
from graphkiln.ir.graph import control, indexing, views

_KEEP_MEMORY = (indexing.update, indexing.scatter, views.reshape)


def versions(value: Value) -> Iterator[Value]:
    """`value`, and all that it is made from by updates, reshapes, branches and loops."""
    seen, pending = set(), [value]
    while pending:
        value = pending.pop()
        if value in seen:
            continue
        seen.add(value)
        yield value
        if (op := value.producer) is None:
            continue
        if op.kind in _KEEP_MEMORY:
            pending.append(op.operands[0])
        elif op.kind is control.if_:
            pending += [arm.yielded[op.results.index(value)] for arm in op.regions]
        elif op.kind is control.while_:
            slot, body = op.results.index(value), op.regions[0]
            pending += [body.arguments[slot], body.yielded[slot + 1], op.operands[slot + 1]]


def written_versions(function: Func) -> list[set[Value]]:
    """For each written argument, the values that are its contents at some time."""
    returned = function.body.yielded
    return [set(versions(x)) for x in returned[len(returned) - len(function.attrs["written"]) :]]
