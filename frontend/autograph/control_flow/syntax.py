"""Builds the few kinds of syntax that converted code is made of."""

from __future__ import annotations

import ast
from collections.abc import Iterable
from typing import Any, TypeVar

RUNTIME = "flow__"

Node = TypeVar("Node", bound=ast.AST)


def at(origin: Any, node: Node) -> Node:
    """Place `node` at the start of `origin`, so that errors in it name that line."""
    placed: Any = node
    placed.lineno = placed.end_lineno = origin.lineno
    placed.col_offset = placed.end_col_offset = origin.col_offset
    return node


def load(name: str) -> ast.Name:
    return ast.Name(name, ast.Load())


def assign(origin: ast.AST, name: str, value: ast.expr) -> ast.stmt:
    return at(origin, ast.Assign([ast.Name(name, ast.Store())], value))


def runtime(name: str) -> ast.expr:
    return ast.Attribute(load(RUNTIME), name, ast.Load())


def call(origin: ast.AST, name: str, *arguments: ast.expr, **keywords: ast.expr) -> ast.Call:
    named = [ast.keyword(key, value) for key, value in keywords.items()]
    return at(origin, ast.Call(runtime(name), list(arguments), named))


def constant(value: Any) -> ast.expr:
    return ast.Constant(value)


def _parameters(names: Iterable[str]) -> ast.arguments:
    return ast.arguments([], [ast.arg(name) for name in names], None, [], [], None, [])


def lambda_(body: ast.expr, *parameters: str) -> ast.expr:
    return ast.Lambda(_parameters(parameters), body)


def define(origin: ast.AST, name: str, body: list[ast.stmt], *parameters: str) -> ast.stmt:
    fields: dict[str, Any] = {"name": name, "args": _parameters(parameters), "body": body}
    if "type_params" in ast.FunctionDef._fields:
        fields["type_params"] = []
    return at(origin, ast.FunctionDef(**fields, decorator_list=[]))
