"""Copies ops of the `graph` dialect, with some values and symbols replaced."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Sequence
from typing import Any

from graphkiln.ir.core import Block, Func, Module, Op, Value
from graphkiln.ir.graph import control
from graphkiln.ir.graph.composites import composite
from graphkiln.ir.sizes import Size, Symbolic
from graphkiln.ir.symbols import replace_symbols


def _new_symbols(receivers: Sequence[Value], given: Sequence[Value]) -> list[str]:
    sizes = (zip(x.shape, y.shape, strict=True) for x, y in zip(receivers, given, strict=True))
    return [*dict.fromkeys(str(n) for pairs in sizes for n, other in pairs if n != other)]


def symbols_bound_by(op: Op) -> list[str]:
    """The symbols that are in scope after `op`, and not before it."""
    if op.kind is control.bind:
        return [op.attrs["symbol"]]
    if op.kind is composite:
        return [name for inner in op.regions[0].ops for name in symbols_bound_by(inner)]
    if op.kind is control.if_:
        return _new_symbols(op.results, op.regions[0].yielded)
    return _new_symbols(op.results, op.operands[1:]) if op.kind is control.while_ else []


def symbols_carried_by(op: Op) -> list[str]:
    """The symbols that the arguments of a loop's body bind."""
    is_loop = op.kind is control.while_
    return _new_symbols(op.regions[0].arguments, op.operands[1:]) if is_loop else []


class Copier:
    """What is not in `values` or `sizes` stands for itself.

    With `fresh_symbol`, the symbols that the copies bind get new names. An op in `dropped` is left
    out, and its results are its first operands. One that `inlines` puts the body of each composite
    in its place.
    """

    def __init__(
        self,
        fresh_symbol: Callable[[], Symbolic] | None = None,
        dropped: Container[Op] = (),
        *,
        inlines: bool = False,
    ) -> None:
        self.values: dict[Value, Value] = {}
        self.sizes: dict[str, Size] = {}
        self._fresh_symbol = fresh_symbol
        self._dropped = dropped
        self._inlines = inlines

    def value(self, old: Value) -> Value:
        return self.values.get(old, old)

    def sized(self, attr: Any) -> Any:
        return replace_symbols(attr, self.sizes) if self.sizes else attr

    def ops(self, old: Iterable[Op]) -> list[Op]:
        copies: list[Op] = []
        for op in old:
            if op in self._dropped:
                self.values.update(zip(op.results, map(self.value, op.operands), strict=False))
            elif self._inlines and op.kind is composite:
                copies += self.inline(op)
            else:
                copies.append(self.op(op))
        return copies

    def inline(self, op: Op) -> list[Op]:
        (body,) = op.regions
        self.values.update(zip(body.arguments, map(self.value, op.operands), strict=True))
        copies = self.ops(body.ops[:-1])
        self.values.update(zip(op.results, map(self.value, body.yielded), strict=True))
        return copies

    def block(self, old: Block) -> Block:
        block = Block(self.sized(x.type) for x in old.arguments)
        self.values.update(zip(old.arguments, block.arguments, strict=True))
        block.ops = self.ops(old.ops)
        return block

    def module(self, old: Module) -> Module:
        entry = old.entry
        function = Func(entry.name, self.block(entry.body), entry.result_types, entry.attrs)
        return Module(old.dialect, [function], old.data)

    def op(self, op: Op) -> Op:
        if self._fresh_symbol is not None:
            for name in (*symbols_carried_by(op), *symbols_bound_by(op)):
                self.sizes[name] = self._fresh_symbol()
        attrs = {name: self.sized(value) for name, value in op.attrs.items()}
        if op.kind is control.bind:
            attrs["symbol"] = str(self.sizes.get(attrs["symbol"], attrs["symbol"]))
        operands, regions = map(self.value, op.operands), [self.block(x) for x in op.regions]
        types = [self.sized(x.type) for x in op.results]
        copy = Op(op.kind, operands, types, attrs, regions, op.location)
        self.values.update(zip(op.results, copy.results, strict=True))
        return copy
