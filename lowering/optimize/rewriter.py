"""Rebuilds a graph in one forward walk, applying rules to each op as it is built."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TypeAlias

from graphkiln.ir.core import Block, Func, Module, Op, OpKind, Value, attrs_key
from graphkiln.ir.graph import control, indexing, sources
from graphkiln.ir.graph.builder import GraphBuilder
from graphkiln.ir.graph.primitive import Primitive
from graphkiln.ir.graph.versions import written_versions
from graphkiln.ir.origins import note_replacement

# Takes an op that is not in the graph yet. Gives a value of its type to use instead, or None.
Rule: TypeAlias = Callable[["Rewriter", Op], Value | None]


class Rules(dict[OpKind, list[Rule]]):
    def on(self, *kinds: OpKind) -> Callable[[Rule], Rule]:
        """A decorator that tries a rule on ops of the given kinds."""

        def register(rule: Rule) -> Rule:
            for kind in kinds:
                self.setdefault(kind, []).append(rule)
            return rule

        return register


def known_truth(value: Value) -> bool | None:
    op = value.producer
    return bool(op.attrs["value"]) if op and op.kind is sources.constant else None


class Rewriter(GraphBuilder):
    """With `share`, an op that is equal to an earlier one is built only once."""

    def __init__(self, rule_sets: Iterable[Rules], *, share: bool) -> None:
        super().__init__()
        self._rule_sets = tuple(rule_sets)
        self._share = share
        self._built: dict[object, Value] = {}
        self._new: dict[Value, Value] = {}
        self._writes: set[Op] = set()

    def rewrite(self, module: Module) -> Module:
        entry = module.entry
        makers = (value.producer for held in written_versions(entry) for value in held)
        self._writes = {
            op for op in makers if op and op.kind in (indexing.update, indexing.scatter)
        }
        body = self._region(entry.body)
        return Module("graph", [Func(entry.name, body, entry.result_types, entry.attrs)])

    def emit(self, primitive: Primitive, *operands: Value, **attrs: object) -> Value:
        type_ = primitive.infer(*[operand.type for operand in operands], **attrs)
        return self._offer(Op(primitive, operands, (type_,), attrs, (), self.location))

    def _offer(self, op: Op) -> Value:
        for rules in self._rule_sets:
            for rule in rules.get(op.kind, ()):
                if (value := rule(self, op)) is not None:
                    return value
        if (
            self._share
            and (earlier := self._built.setdefault(_key(op), op.result)) is not op.result
        ):
            return earlier
        self.block.ops.append(op)
        return op.result

    def _region(self, old: Block, fixed: dict[Value, Value] | None = None) -> Block:
        block, known = Block(x.type for x in old.arguments), len(self._built)
        self._new.update(zip(old.arguments, block.arguments, strict=True))
        self._new.update(fixed or {})
        with self.inside(block):
            for op in old.ops:
                self._copy(op)
        while len(self._built) > known:
            self._built.popitem()
        return block

    def _copy(self, op: Op) -> None:
        self.location = op.location
        operands = [self._new[operand] for operand in op.operands]
        types = [result.type for result in op.results]
        if op.kind is control.if_:
            results = self._branch(op, *operands)
        elif op.kind is control.while_:
            results = self._loop(op, operands)
        elif op.kind is control.check and known_truth(operands[0]):
            results = []
        elif isinstance(op.kind, Primitive) and op not in self._writes:
            results = [self._offer(Op(op.kind, operands, types, op.attrs, (), op.location))]
            note_replacement(op, results[0])
        else:
            # A write to the caller's array stays, since the caller sees it if a later check fails.
            results = list(self.add(op.kind, operands, types, **op.attrs).results)
        self._new.update(zip(op.results, results, strict=True))

    def _branch(self, op: Op, condition: Value) -> list[Value]:
        types = [result.type for result in op.results]
        if (truth := known_truth(condition)) is not None:
            arm = op.regions[0 if truth else 1]
            if [value.type for value in arm.yielded] == types:
                for inner in arm.ops[:-1]:
                    self._copy(inner)
                return [self._new[value] for value in arm.yielded]
        arms = [self._region(arm) for arm in op.regions]
        self.location = op.location
        results = self.add(op.kind, [condition], types, arms).results
        return [
            first if first is second and first.type == result.type else result
            for result, first, second in zip(results, arms[0].yielded, arms[1].yielded, strict=True)
        ]

    def _loop(self, op: Op, operands: list[Value]) -> list[Value]:
        body = op.regions[0]
        slots = zip(body.arguments, body.yielded[1:], operands[1:], op.results, strict=True)
        fixed = {
            argument: first
            for argument, following, first, result in slots
            if following is argument and first.type == argument.type == result.type
        }
        region = self._region(body, fixed)
        self.location = op.location
        loop = self.add(op.kind, operands, [x.type for x in op.results], [region], **op.attrs)
        return [
            fixed.get(x, result) for x, result in zip(body.arguments, loop.results, strict=True)
        ]


def _key(op: Op) -> object:
    return (op.kind, op.operands, attrs_key(op.attrs))
