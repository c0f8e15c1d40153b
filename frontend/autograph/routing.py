"""Sends calls, attributes, subscripts and `is` through the tracer.

Only the operand is wrapped: `f(x)` becomes `gk__.callee(f)(x)`. The operation itself is still
Python's, and so are the order of evaluation, `+=`, name mangling and the frames of a traceback.
"""

from __future__ import annotations

import ast

RUNTIME, FLOW_RUNTIME = "gk__", "flow__"


def _runtime_call(name: str, place: ast.expr, *arguments: ast.expr) -> ast.expr:
    function = ast.Attribute(ast.Name(RUNTIME, ast.Load()), name, ast.Load())
    call = ast.Call(function, list(arguments), [])
    for node in (function.value, function, call):
        ast.copy_location(node, place)
    return call


def _is_generated(node: ast.expr) -> bool:
    """Whether it names something that the conversion of control flow has brought in."""
    if isinstance(node, ast.Attribute):
        return isinstance(node.value, ast.Name) and node.value.id == FLOW_RUNTIME
    return False


class Route(ast.NodeTransformer):
    def visit_Call(self, node: ast.Call) -> ast.expr:
        self.generic_visit(node)
        if not _is_generated(node.func):
            node.func = _runtime_call("callee", node.func, node.func)
        return node

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        if not _is_generated(node):
            node.value = _runtime_call("owner", node.value, self.visit(node.value))
        return node

    def visit_Subscript(self, node: ast.Subscript) -> ast.expr:
        self.generic_visit(node)
        node.value = _runtime_call("container", node.value, node.value)
        return node

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        self.generic_visit(node)
        match node:
            case ast.Compare(comparators=[ast.Constant(value=None)]):
                pass
            case ast.Compare(left=left, ops=[ast.Is() | ast.IsNot() as test], comparators=[right]):
                name = "same" if isinstance(test, ast.Is) else "different"
                return _runtime_call(name, node, left, right)
            case ast.Compare(ops=tests) if {ast.Is, ast.IsNot} & set(map(type, tests)):
                names = ["", *(type(test).__name__ for test in tests)]
                node.left, *node.comparators = (
                    _runtime_call("Link", x, ast.copy_location(ast.Constant(name), x), x)
                    for name, x in zip(names, [node.left, *node.comparators], strict=True)
                )
                node.ops = [ast.Eq() for _ in tests]
        return node

    def visit_match_case(self, node: ast.match_case) -> ast.match_case:
        # A pattern is no expression, even where it looks like one.
        node.guard = node.guard and self.visit(node.guard)
        node.body = [self.visit(statement) for statement in node.body]
        return node

    def visit_Constant(self, node: ast.Constant) -> ast.expr:
        return node


class SpellOutSuper(ast.NodeTransformer):
    """Gives `super()` its arguments, which it could not find once it is moved into a branch."""

    def __init__(self) -> None:
        self.receiver: str | None = None

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        outer = self.receiver
        self.receiver = next((x.arg for x in node.args.posonlyargs + node.args.args), None)
        self.generic_visit(node)
        self.receiver = outer
        return node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        match node:
            case ast.Call(func=ast.Name(id="super"), args=[]) if self.receiver:
                names = (ast.Name(name, ast.Load()) for name in ("__class__", self.receiver))
                node.args = [ast.copy_location(name, node) for name in names]
        return self.generic_visit(node)
