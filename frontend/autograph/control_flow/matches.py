"""Rewrites each `match` that only compares its subject with values as a chain of `if`s."""

from __future__ import annotations

import ast
from typing import Any

from graphkiln.frontend.autograph.control_flow.syntax import assign, at, constant, load


def spell_out_matches(statements: list[Any]) -> None:
    """In place, leaving out the functions that `statements` define."""
    for position, node in reversed(list(enumerate(statements))):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            continue
        for field in ("body", "orelse", "finalbody", "handlers", "cases"):
            spell_out_matches(getattr(node, field, []))
        if isinstance(node, ast.Match) and all(_compares(case.pattern) for case in node.cases):
            statements[position : position + 1] = _as_ifs(node)


def has_inner_sequence(pattern: ast.pattern) -> bool:
    """Whether it tests the length of a part of its subject."""
    if isinstance(pattern, ast.MatchOr | ast.MatchAs):
        parts = (x for x in ast.iter_child_nodes(pattern) if isinstance(x, ast.pattern))
        return any(map(has_inner_sequence, parts))
    return any(type(x) is ast.MatchSequence and x is not pattern for x in ast.walk(pattern))


def _compares(pattern: ast.pattern) -> bool:
    match pattern:
        case ast.MatchOr(patterns):
            return all(map(_compares, patterns))
        case ast.MatchValue() | ast.MatchSingleton(None) | ast.MatchAs(None, None):
            return True
    return False


def _as_ifs(node: ast.Match) -> list[ast.stmt]:
    subject = f"subject{node.lineno}__"
    chain: list[ast.stmt] = []
    for case in reversed(node.cases):
        test = _test(case.pattern, subject)
        if case.guard is not None:
            test = at(case.guard, ast.BoolOp(ast.And(), [test, case.guard]))
        chain = [at(case.pattern, ast.If(test, case.body, chain))]
    return [assign(node, subject, node.subject), *chain]


def _test(pattern: ast.pattern, subject: str) -> ast.expr:
    test, value = constant(True), at(pattern, load(subject))
    match pattern:
        case ast.MatchOr(patterns):
            test = ast.BoolOp(ast.Or(), [_test(each, subject) for each in patterns])
        case ast.MatchValue(expected):
            test = ast.Compare(value, [ast.Eq()], [expected])
        case ast.MatchSingleton():
            test = ast.Compare(value, [ast.Is()], [constant(None)])
    return at(pattern, test)
