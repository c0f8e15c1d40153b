"""Which values a gradient passes through."""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator, Mapping

from graphkiln.ir.core import Op, Value
from graphkiln.ir.floats import kind_of
from graphkiln.ir.graph import control, elementwise, marks
from graphkiln.ir.graph.primitive import Primitive


def is_differentiable(value: Value) -> bool:
    return kind_of(value.dtype) in "fc"


def _dependencies(op: Op) -> Iterator[tuple[Iterable[Value], Iterable[Value]]]:
    """Pairs of some values, and others that each depend on all of those."""
    if op.kind is control.if_:
        for slot, result in enumerate(op.results):
            yield [arm.yielded[slot] for arm in op.regions], [result]
    elif op.kind is control.while_:
        (body,) = op.regions
        for slot, result in enumerate(op.results):
            yield (op.operands[slot + 1], body.yielded[slot + 1]), (body.arguments[slot], result)
    elif op.kind in (marks.custom_gradient, marks.redirect_gradient):
        yield op.operands[len(op.results) :], op.results
    elif not isinstance(op.kind, Primitive) or op.kind.vjp is not None:
        yield op.operands, op.results


def forward_ops(ops: Iterable[Op]) -> Iterator[Op]:
    """`ops` and all that runs inside them, which the region of a custom gradient does not."""
    for op in ops:
        yield op
        for region in op.regions if op.kind is not marks.custom_gradient else ():
            yield from forward_ops(region.ops)


class Flow:
    """How the floats of `ops` depend on each other. The ops in `ignored` give constants.

    `arms` are values that a `select` takes somewhere beyond these ops.
    """

    def __init__(
        self, ops: Iterable[Op], ignored: Container[Op] = (), arms: Iterable[Value] = ()
    ) -> None:
        self.ignored = ignored
        self._arms = tuple(arms)
        self._users: dict[Value, list[Value]] = {}
        self._inputs: dict[Value, list[Value]] = {}
        self._selects: list[Op] = []
        for op in forward_ops(ops):
            if op in ignored:
                continue
            if op.kind is elementwise.select:
                self._selects.append(op)
            for inputs, outputs in _dependencies(op):
                for output in filter(is_differentiable, outputs):
                    for value in filter(is_differentiable, inputs):
                        self._users.setdefault(value, []).append(output)
                        self._inputs.setdefault(output, []).append(value)

    def downstream(self, values: Iterable[Value]) -> set[Value]:
        return _reach(values, self._users)

    def upstream(self, values: Iterable[Value]) -> set[Value]:
        return _reach(values, self._inputs)

    def masked(self, active: Container[Value]) -> set[Value]:
        """The values that reach an active one through the arm of a `select`."""
        arms = (x for op in self._selects if op.result in active for x in op.operands)
        return self.upstream([*arms, *self._arms])


def _reach(start: Iterable[Value], edges: Mapping[Value, list[Value]]) -> set[Value]:
    found, pending = set(), list(start)
    while pending:
        if (value := pending.pop()) not in found:
            found.add(value)
            pending += edges.get(value, ())
    return found
