"""Gives each symbol of a graph one meaning, so that what is known of it cannot go stale."""

from __future__ import annotations

from collections.abc import Iterable

from graphkiln.ir.core import Block, Module, Op
from graphkiln.ir.graph import control
from graphkiln.ir.graph.composites import composite
from graphkiln.ir.graph.copier import Copier
from graphkiln.ir.sizes import symbol
from graphkiln.ir.symbols import bare_symbols


def with_distinct_symbols(module: Module) -> Module:
    """A copy in which no name is bound twice, even in blocks that cannot see each other."""
    return _Renamer().module(module)


class _Renamer(Copier):
    def __init__(self) -> None:
        super().__init__()
        self._scope: set[str] = set()
        self._taken: set[str] = set()

    def _bind(self, names: Iterable[str]) -> None:
        for name in names:
            new = name
            while new in self._taken:
                new = f"{name}_{len(self._taken)}" if new == name else new + "_"
            self._taken.add(new)
            self._scope.add(name)
            if new != name:
                self.sizes[name] = symbol(new)

    def block(self, old: Block) -> Block:
        self._bind(bare_symbols(old.arguments, self._scope))
        return super().block(old)

    def op(self, op: Op) -> Op:
        if op.kind is control.bind:
            self._bind([op.attrs["symbol"]])
        if not op.regions or op.kind is composite:
            return super().op(op)
        outer, regions = self._scope, []
        for region in op.regions:
            self._scope = set(outer)
            regions.append(self.block(region))
        self._scope = outer
        self._bind(bare_symbols(op.results, outer))
        types = [self.sized(result.type) for result in op.results]
        copy = Op(op.kind, map(self.value, op.operands), types, op.attrs, regions, op.location)
        self.values.update(zip(op.results, copy.results, strict=True))
        return copy
