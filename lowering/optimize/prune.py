"""Drops the ops, and the results of branches and loops, that no output or effect depends on."""

from __future__ import annotations

from graphkiln.ir.core import Block, Func, Module, Op, Value
from graphkiln.ir.graph import control
from graphkiln.ir.symbols import bare_symbols, mentioned_symbols
from graphkiln.ir.types import type_symbols


def prune(module: Module) -> Module:
    entry = module.entry
    pruner = _Pruner()
    pruner.survey(entry.body, None, set(bare_symbols(entry.body.arguments)))
    pruner.live.update(entry.body.arguments)
    pruner.mark()
    return Module(
        "graph", [Func(entry.name, pruner.copy(entry.body), entry.result_types, entry.attrs)]
    )


Node = Op | Value | str


class _Pruner:
    def __init__(self) -> None:
        self.needs: dict[Node, list[Node]] = {}
        self.pending: list[Node] = []
        self.live: set[Node] = set()
        self.new: dict[Value, Value] = {}

    def survey(self, block: Block, parent: Op | None, symbols: set[str]) -> None:
        """Record what each op, value and symbol needs. An op needs the op that it lies in."""
        symbols = set(symbols)
        self.survey_symbols(block.arguments, symbols)
        for op in block.ops if parent is None else block.ops[:-1]:
            needs = self.needs[op] = [parent] if parent else []
            if op.kind.effect:
                self.pending.append(op)
            if op.regions:
                needs.append(op.operands[0])
                self.survey_regions(op, symbols)
                continue
            needs += op.operands
            needs += mentioned_symbols(op)
            for result in op.results:
                self.needs[result] = [op]
            if op.kind is control.bind:
                symbols.add(op.attrs["symbol"])
                self.needs[op.attrs["symbol"]] = [op]

    def survey_symbols(self, values: tuple[Value, ...] | list[Value], symbols: set[str]) -> None:
        for value in values:
            for name in bare_symbols([value], symbols):
                symbols.add(name)
                self.needs.setdefault(name, []).append(value)

    def survey_regions(self, op: Op, symbols: set[str]) -> None:
        for region in op.regions:
            self.survey(region, op, symbols)
        self.survey_symbols(op.results, symbols)
        body = op.regions[0]
        if op.kind is control.while_:
            self.needs[op].append(body.yielded[0])
        for slot, result in enumerate(op.results):
            needs = self.needs[result] = [op, *type_symbols(result.type)]
            if op.kind is control.if_:
                needs += [arm.yielded[slot] for arm in op.regions]
            else:
                needs += [op.operands[slot + 1], body.yielded[slot + 1], body.arguments[slot]]
                self.needs[body.arguments[slot]] = [result]

    def mark(self) -> None:
        while self.pending:
            node = self.pending.pop()
            if node not in self.live:
                self.live.add(node)
                self.pending += self.needs.get(node, ())

    def copy(self, old: Block, yielded: list[Value] | None = None) -> Block:
        arguments = [x for x in old.arguments if x in self.live]
        block = Block(x.type for x in arguments)
        self.new.update(zip(arguments, block.arguments, strict=True))
        block.ops = [self.copy_op(op) for op in old.ops[:-1] if op in self.live]
        end = old.ops[-1]
        operands = [self.new[x] for x in (end.operands if yielded is None else yielded)]
        block.ops.append(Op(end.kind, operands, location=end.location))
        return block

    def copy_op(self, op: Op) -> Op:
        operands, results, regions = list(op.operands), list(op.results), []
        if op.regions:
            kept = [slot for slot, result in enumerate(results) if result in self.live]
            results = [results[slot] for slot in kept]
            if op.kind is control.while_:
                kept = [0, *(slot + 1 for slot in kept)]
                operands = [operands[slot] for slot in kept]
            regions = [self.copy(x, [x.yielded[slot] for slot in kept]) for x in op.regions]
        types = [result.type for result in results]
        new = Op(op.kind, [self.new[x] for x in operands], types, op.attrs, regions, op.location)
        self.new.update(zip(results, new.results, strict=True))
        return new
