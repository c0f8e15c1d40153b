"""What a piece of syntax does with the names of its function, and how it can leave."""

from __future__ import annotations

import ast
from collections.abc import Iterable
from typing import Any

# Builtins that run a generator expression at once, and whose work a graph loop can do.
CONSUMERS = frozenset({"sum", "any", "all", "min", "max", "list", "tuple", "next"})

_JUMPS = {ast.Return: "return", ast.Break: "break", ast.Continue: "continue"}
_NAMED = (ast.ExceptHandler, ast.MatchAs, ast.MatchStar)
_DEFERRED = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef, ast.GeneratorExp)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp)


def consumes_generator(node: ast.Call) -> bool:
    named = isinstance(node.func, ast.Name) and node.func.id in CONSUMERS
    return named and bool(node.args) and isinstance(node.args[0], ast.GeneratorExp)


class Usage:
    """`captured` names may be used at any later time, by a nested function or a generator."""

    __slots__ = ("captured", "declared", "deleted", "jumps", "reads", "traits", "writes")

    def __init__(self) -> None:
        self.reads: set[str] = set()
        self.writes: set[str] = set()
        self.deleted: set[str] = set()
        self.captured: set[str] = set()
        self.declared: dict[str, type[ast.Global | ast.Nonlocal]] = {}
        self.jumps: set[str] = set()
        # Among "suspends", "jumps from finally", "walrus" and "closure".
        self.traits: set[str] = set()

    @property
    def is_movable(self) -> bool:
        """Whether the code means the same in a nested function that declares what it assigns."""
        return self.traits.isdisjoint(("suspends", "jumps from finally"))

    def include(self, other: Usage) -> None:
        self.reads |= other.reads
        self.writes |= other.writes
        self.deleted |= other.deleted
        self.captured |= other.captured
        self.declared |= other.declared
        self.jumps |= other.jumps
        self.traits |= other.traits


class Usages:
    """Finds the usage of nodes. It remembers that of statements, as they were when first seen."""

    def __init__(self) -> None:
        self._known: dict[ast.AST, Usage] = {}

    def of(self, node: ast.AST) -> Usage:
        usage = self._known.get(node)
        if usage is None:
            usage = self._known[node] = Usage()
            self._add(node, usage)
        return usage

    def of_all(self, nodes: Iterable[ast.AST | None]) -> Usage:
        usage = Usage()
        for node in nodes:
            if node is not None:
                usage.include(self.of(node))
        return usage

    def _add(self, node: Any, usage: Usage) -> None:
        kind = type(node)
        if kind is ast.Name:
            _add_name(node, usage)
        elif kind in _DEFERRED:
            self._add_deferred(node, usage)
        elif kind in _COMPREHENSIONS:
            self._add_comprehension(node, usage)
        elif kind is ast.Call and consumes_generator(node):
            self._add_comprehension(node.args[0], usage)
            usage.include(self.of_all([node.func, *node.args[1:], *node.keywords]))
        elif kind is not ast.Constant:
            self._add_children(node, usage)
            _add_own(node, usage)
            if (kind is ast.Try or kind is ast.TryStar) and self.of_all(node.finalbody).jumps:
                usage.traits.add("jumps from finally")
            if kind is ast.For or kind is ast.While or kind is ast.AsyncFor:
                usage.jumps = usage.jumps & {"return"} | self.of_all(node.orelse).jumps

    def _add_children(self, node: ast.AST, usage: Usage) -> None:
        for child in ast.iter_child_nodes(node):
            if isinstance(child, ast.stmt):
                usage.include(self.of(child))
            elif child._fields or isinstance(child, ast.expr):
                self._add(child, usage)

    def _add_comprehension(self, node: Any, usage: Usage) -> None:
        inner = Usage()
        self._add_children(node, inner)
        own = self.of_all(clause.target for clause in node.generators).writes
        inner.reads -= own
        inner.writes -= own
        usage.include(inner)
        usage.include(self.of(node.generators[0].iter))

    def _add_deferred(self, node: Any, usage: Usage) -> None:
        inner = Usage()
        self._add_children(node, inner)
        usage.traits.add("closure")
        if isinstance(node, ast.GeneratorExp):
            self._add_comprehension(node, usage)
            usage.captured |= inner.reads | inner.writes | inner.captured
            return
        own: set[str] = set()
        if not isinstance(node, ast.ClassDef):
            own = parameters(node.args) | inner.writes - inner.declared.keys()
            usage.include(self.of_all([*node.args.defaults, *node.args.kw_defaults]))
        if not isinstance(node, ast.Lambda):
            usage.writes.add(node.name)
            usage.include(self.of_all(node.decorator_list))
        usage.captured |= (inner.reads | inner.captured | inner.declared.keys()) - own


def parameters(arguments: ast.arguments) -> set[str]:
    named = (*arguments.posonlyargs, *arguments.args, *arguments.kwonlyargs)
    return {each.arg for each in (*named, arguments.vararg, arguments.kwarg) if each}


def _add_name(node: ast.Name, usage: Usage) -> None:
    context = type(node.ctx)
    if context is not ast.Store:
        usage.reads.add(node.id)
    if context is not ast.Load:
        usage.writes.add(node.id)
    if context is ast.Del:
        usage.deleted.add(node.id)


def _add_own(node: Any, usage: Usage) -> None:
    """What `node` does besides what its children do."""
    kind = type(node)
    if kind in _JUMPS:
        usage.jumps.add(_JUMPS[kind])
    elif kind is ast.AugAssign and isinstance(node.target, ast.Name):
        usage.reads.add(node.target.id)
    elif kind in (ast.Yield, ast.YieldFrom, ast.Await, ast.AsyncFor, ast.AsyncWith) or (
        kind is ast.comprehension and node.is_async
    ):
        usage.traits.add("suspends")
    elif kind is ast.NamedExpr:
        usage.traits.add("walrus")
    elif kind is ast.Global or kind is ast.Nonlocal:
        usage.declared.update(dict.fromkeys(node.names, kind))
    elif kind is ast.alias:
        usage.writes.add(node.asname or node.name.partition(".")[0])
    elif kind in _NAMED and node.name:
        usage.writes.add(node.name)
        if kind is ast.ExceptHandler:
            usage.deleted.add(node.name)
    elif kind is ast.MatchMapping and node.rest:
        usage.writes.add(node.rest)
