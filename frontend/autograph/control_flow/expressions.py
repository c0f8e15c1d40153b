"""Converts the expressions that decide something: `and`, `or`, `not`, `if` and comprehensions."""

from __future__ import annotations

import ast
from collections.abc import Callable, Collection
from typing import Any

from graphkiln.frontend.autograph.control_flow.syntax import at, call, constant, lambda_, load
from graphkiln.frontend.autograph.control_flow.usage import Usages, consumes_generator

_ORDERINGS = {
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
    ast.Eq: "==",
    ast.NotEq: "!=",
}
_SINK = "sink__"


class ExpressionConverter(ast.NodeTransformer):
    """`uncertain` names those of the `variables` that may be unbound where they are read."""

    def __init__(
        self, usages: Usages, variables: Collection[str] = (), uncertain: Collection[str] = ()
    ) -> None:
        self._variables = variables
        self.assigned: set[str] = set()
        self._usages = usages
        self._uncertain = uncertain

    def condition(self, node: ast.expr) -> ast.expr:
        """Convert an expression of which only the truth matters."""
        if isinstance(node, ast.BoolOp) and self._can_defer(*node.values[1:]):
            return self._short_circuit(node, lambda x: call(x, "truth", self.condition(x)))
        converted: ast.expr = self.visit(node)
        return converted

    def _can_defer(self, *nodes: ast.AST) -> bool:
        usage = self._usages.of_all(nodes)
        parts = (x for node in nodes for x in ast.walk(node)) if "walrus" in usage.traits else ()
        assigned = (part.target.id for part in parts if isinstance(part, ast.NamedExpr))
        return usage.is_movable and all(name in self._variables for name in assigned)

    def _short_circuit(self, node: ast.BoolOp, convert: Callable[[ast.expr], ast.expr]) -> ast.expr:
        first, *rest = map(convert, node.values)
        name = "and_" if isinstance(node.op, ast.And) else "or_"
        return call(node, name, first, *map(lambda_, rest))

    def visit_Constant(self, node: ast.Constant) -> ast.expr:
        return node

    def visit_Name(self, node: ast.Name) -> ast.expr:
        if node.id in self._uncertain and isinstance(node.ctx, ast.Load):
            return call(node, "bound", lambda_(node))
        return node

    def visit_NamedExpr(self, node: ast.NamedExpr) -> ast.AST:
        """In a lambda, `:=` would make a variable of the lambda's own."""
        if node.target.id not in self._variables:
            return self.generic_visit(node)
        self.assigned.add(node.target.id)
        return call(node, "assign", lambda_(load(node.target.id)), self.visit(node.value))

    def visit_Lambda(self, node: ast.Lambda) -> ast.expr:
        node.args = self.visit(node.args)
        node.body = ExpressionConverter(self._usages).visit(node.body)
        return node

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        if self._can_defer(*node.values[1:]):
            return self._short_circuit(node, self.visit)
        return self.generic_visit(node)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        if isinstance(node.op, ast.Not):
            return call(node, "not_", self.condition(node.operand))
        return self.generic_visit(node)

    def visit_IfExp(self, node: ast.IfExp) -> ast.AST:
        if not self._can_defer(node.body, node.orelse):
            return self.generic_visit(node)
        arms = [lambda_(self.visit(arm)) for arm in (node.body, node.orelse)]
        return call(node, "if_exp", self.condition(node.test), *arms)

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        operands = [node.left, *node.comparators]
        kinds = [type(op) for op in node.ops]
        is_ordering = _ORDERINGS.keys() >= set(kinds)
        # Python asks for the truth of the links of a chain, and of comparisons between items.
        if is_ordering and len(kinds) == 1 and ast.Constant not in map(type, operands):
            symbol = constant(_ORDERINGS[kinds[0]])
            return call(node, "compared", symbol, *map(self.visit, operands))
        if is_ordering and len(kinds) > 1 and self._can_defer(*node.comparators):
            first, *rest = map(self.visit, operands)
            symbols = constant(tuple(_ORDERINGS[kind] for kind in kinds))
            return call(node, "compare", symbols, first, *map(lambda_, rest))
        match node.ops, node.comparators:
            case [ast.Is() | ast.IsNot()], [ast.Constant(value=None)]:
                test = call(node, "is_none", self.visit(node.left))
            case [ast.In() | ast.NotIn()], _:
                test = call(node, "is_in", *map(self.visit, operands))
            case _:
                return self.generic_visit(node)
        return call(node, "not_", test) if kinds[0] in (ast.IsNot, ast.NotIn) else test

    def visit_Starred(self, node: ast.Starred) -> ast.expr:
        node.value = self.visit(node.value)
        if isinstance(node.ctx, ast.Load):
            node.value = call(node, "spelled_out", node.value)
        return node

    def visit_Assign(self, node: ast.Assign) -> ast.AST:
        layout = target_layout(node.targets[0])
        is_flat = isinstance(node.value, ast.Tuple) and layout and tuple not in map(type, layout)
        self.generic_visit(node)
        if layout is not None and not is_flat:
            node.value = call(node, "unpackable", node.value, constant(layout))
        return node

    def iterable(self, loop: ast.For | ast.comprehension) -> ast.expr:
        """What a loop that stays Python's own goes through, given its converted `iter`."""
        layout = None if getattr(loop, "is_async", False) else target_layout(loop.target)
        return call(loop.iter, "each_unpackable", loop.iter, constant(layout))

    def visit_ListComp(self, node: ast.ListComp) -> ast.AST:
        if self._can_be_loops(node):
            return call(node, "list_comprehension", self._producer(node))
        return self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        generator: Any = node.args[0] if consumes_generator(node) else None
        if generator is None or not self._can_be_loops(generator):
            return self.generic_visit(node)
        rest = [self.visit(argument) for argument in node.args[1:]]
        converted = call(node, "consume", node.func, self._producer(generator), *rest)
        converted.keywords = [self.visit(keyword) for keyword in node.keywords]
        return converted

    def visit_comprehension(self, node: ast.comprehension) -> ast.AST:
        self.generic_visit(node)
        node.iter = self.iterable(node)
        node.ifs = [call(test, "truth", test) for test in node.ifs]
        return node

    def _can_be_loops(self, node: ast.ListComp | ast.GeneratorExp) -> bool:
        """Closures made in a comprehension share its variables, which parameters would not be."""
        parts = [node.elt, *node.generators]
        plain = all(_is_plain_target(clause.target) for clause in node.generators)
        plain = plain and not isinstance(node.elt, ast.Starred)
        return (
            plain and self._can_defer(*parts) and "closure" not in self._usages.of_all(parts).traits
        )

    def _producer(self, node: ast.ListComp | ast.GeneratorExp) -> ast.expr:
        """A function that runs the comprehension's loops, and hands each element to a sink."""
        step: ast.expr = call(node.elt, "emit", load(_SINK), self.visit(node.elt))
        for clause in reversed(node.generators):
            for test in reversed(clause.ifs):
                step = call(test, "if_stmt", self.condition(test), lambda_(step))
            step = call(node, "for_stmt", self.visit(clause.iter), _receiver(clause.target, step))
        return lambda_(step, _SINK)


def target_layout(target: ast.expr) -> Any:
    """A target in the form that `unpackable` takes."""
    if isinstance(target, ast.Tuple | ast.List):
        return tuple(map(target_layout, target.elts))
    return "*" if isinstance(target, ast.Starred) else None


def _is_plain_target(target: ast.expr) -> bool:
    if isinstance(target, ast.Tuple | ast.List):
        return all(map(_is_plain_target, target.elts))
    return isinstance(target, ast.Name)


def _receiver(target: Any, body: ast.expr) -> ast.expr:
    """A function of one argument, which it binds to `target` for `body`."""
    if isinstance(target, ast.Name):
        return at(target, lambda_(body, target.id))
    names: list[str] = []
    for position, part in reversed(list(enumerate(target.elts))):
        name = getattr(part, "id", None)
        if name is None or name in names:
            name = f"part{position}__"
        if not isinstance(part, ast.Name):
            body = call(part, "emit", _receiver(part, body), load(name))
        names.insert(0, name)
    return call(target, "unpacking", lambda_(body, *names))
