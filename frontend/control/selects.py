"""Turns a branch whose arms are a few scalar instructions into straight-line code."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence

import numpy as np

from graphkiln.frontend.trace import active_trace
from graphkiln.frontend.values import Term
from graphkiln.ir.core import Array, Block, Op, Value, attrs_key
from graphkiln.ir.graph import control, sources
from graphkiln.ir.graph.elementwise import Elementwise
from graphkiln.ir.types import BOOL

_MOST_COST = 16


def _cost(op: Op) -> int:
    if op.kind is control.check:
        return 1
    if not op.results or op.results[0].shape:
        return _MOST_COST + 1
    if op.kind in (sources.constant, sources.size):
        return 0
    return op.kind.cost if isinstance(op.kind, Elementwise) else _MOST_COST + 1


def are_cheap(arms: Sequence[Block], results: Sequence[Value]) -> bool:
    """Whether running both arms is safe, and costs less than a branch that is hard to predict."""
    scalar = not any(value.shape for value in results)
    return scalar and sum(_cost(op) for arm in arms for op in arm.ops) <= _MOST_COST


def flatten(
    condition: Value,
    arms: Sequence[Block],
    results: Sequence[Sequence[Value]],
    given: Mapping[Value, Array],
) -> list[Value]:
    """Run both arms, and select their `results`. `given` has constants that hold in the first."""
    test, ops = Term(condition), active_trace().region.block.ops
    for arm, is_first in zip(arms, (True, False), strict=True):
        for op in arm.ops:
            if op.kind is control.check:
                excused = (~test if is_first else test) | op.operands[0]
                op.operands = (excused.value, *op.operands[1:])
            ops.append(op)
    meaning = _Meanings(given, [op for arm in arms for op in arm.ops if op.results])
    return [
        second if meaning[first] == meaning[second] else _select(test, first, second)
        for first, second in zip(*results, strict=True)
    ]


def _select(test: Term, first: Value, second: Value) -> Value:
    # Facts about sizes can be drawn from `&` and `|`.
    if first.dtype == BOOL:
        if _constant(second) is not None and not _constant(second):
            return (test & first).value
        if _constant(first):
            return (test | second).value
    return test.where(Term(first), Term(second)).value


def _constant(value: Value) -> Array | None:
    op = value.producer
    return op.attrs["value"] if op is not None and op.kind is sources.constant else None


class _Meanings:
    """For each scalar, a key that is equal only for scalars that are certainly equal."""

    def __init__(self, given: Mapping[Value, Array], ops: Sequence[Op]) -> None:
        self._constants = dict(given)
        self._keys: dict[Value, Hashable] = {}
        for op in ops:
            operands = [self._contents(operand) for operand in op.operands]
            if isinstance(op.kind, Elementwise) and all(x is not None for x in operands):
                with np.errstate(all="ignore"):
                    self._constants[op.result] = op.kind.eager(*operands, **op.attrs)
            else:
                self._keys[op.result] = (
                    op.kind,
                    attrs_key(op.attrs),
                    *map(self.__getitem__, op.operands),
                )

    def _contents(self, value: Value) -> Array | None:
        return self._constants[value] if value in self._constants else _constant(value)

    def __getitem__(self, value: Value) -> Hashable:
        contents = self._contents(value)
        if contents is None:
            return self._keys.get(value, value)
        return contents.dtype.str, contents.tobytes()
