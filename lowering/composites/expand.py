"""Replaces each composite op by its body, and what it returns by a fused lowering's results.

The body stays in any case, so its checks, prints and writes happen whatever the lowering does.
What only served its results is pruned later.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence

from graphkiln.ir.core import Block, Module, Op, Value, free_values
from graphkiln.ir.graph import standard_composites as standard
from graphkiln.ir.graph.composites import composite
from graphkiln.ir.graph.copier import Copier, symbols_bound_by, symbols_carried_by
from graphkiln.ir.graph.fused_lowerings import REGISTERED, Lowering, Site
from graphkiln.ir.graph.rule_builder import RuleBuilder
from graphkiln.ir.sizes import Symbolic, symbol
from graphkiln.ir.symbols import bare_symbols
from graphkiln.ir.target import Target
from graphkiln.lowering.composites.batch_norm import fold_into_weights
from graphkiln.lowering.composites.lstm import fuse_steps
from graphkiln.lowering.optimize.unmark import unmark

# Attention is not here, since `attention.py` fuses its ops whether they have a name or not.
BUILT_IN: dict[str, Lowering] = {
    standard.NAMES[standard.LSTM]: fuse_steps,
    standard.NAMES[standard.BatchNorm]: fold_into_weights,
}


def expand(module: Module, target: Target) -> Module:
    """`module` without composites and without marks."""
    module = unmark(module)
    if not any(op.kind is composite for op in module.entry.body.walk()):
        return module
    return unmark(_Expander(module.entry.body, target).module(module))


def _unused_symbols(body: Block) -> Iterator[Symbolic]:
    taken = set(bare_symbols(body.arguments))
    for op in body.walk():
        taken.update(symbols_bound_by(op), symbols_carried_by(op))
    names = (f"fused_{number}" for number in itertools.count())
    return (symbol(name) for name in names if name not in taken)


def _needs_intermediates(op: Op) -> bool:
    """Whether the body has to do a part of the work anyway, as it does for a gradient."""
    (body,), count = op.regions, op.attrs["returned"]
    needed, others = set(body.yielded[:count]), set(body.yielded[count:])
    for inner in reversed(body.ops[:-1]):
        if not needed.isdisjoint(inner.results):
            if not others.isdisjoint(inner.results):
                return True
            needed.update(free_values(inner))
    return False


class _Expander(Copier):
    def __init__(self, body: Block, target: Target) -> None:
        super().__init__(inlines=True)
        self._target = target
        self._symbols = _unused_symbols(body)
        self._uses = Counter(x for op in body.walk() for x in op.operands)
        self._shared: set[Value] = set()
        # The names whose lowerings are being expanded. Such a lowering may call the function.
        self._open: list[str] = []

    def op(self, op: Op) -> Op:
        copy = super().op(op)
        self._shared.update(self.values[x] for x in op.results if self._uses[x] > 1)
        return copy

    def inline(self, op: Op) -> list[Op]:
        ops, name = super().inline(op), op.attrs["name"]
        self._shared.update(self.values[x] for x in op.results if self._uses[x] > 1)
        returned = op.results[: op.attrs["returned"]]
        lowerings = [x for x in (REGISTERED.get(name), BUILT_IN.get(name)) if x is not None]
        if not lowerings or not returned or name in self._open or _needs_intermediates(op):
            return ops
        operands, given = ([*map(self.value, x)] for x in (op.operands, returned))
        for lowering in lowerings:
            b = RuleBuilder(Block(), lambda: next(self._symbols))
            b.location = op.location
            results = lowering(Site(op, operands, given, b, self._target, self._shared))
            if results is not None:
                return ops + self._adopt(name, b.block.ops, returned, results)
        return ops

    def _adopt(
        self, name: str, ops: Sequence[Op], returned: Sequence[Value], results: Sequence[Value]
    ) -> list[Op]:
        self._open.append(name)
        copies = self.ops(ops)
        self._open.pop()
        self.values.update(zip(returned, map(self.value, results), strict=True))
        return copies
