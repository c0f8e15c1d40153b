"""Converts statements: arms and bodies become nested functions, which the runtime calls.

Such a function shares its variables with the function around it, and returns how it was left:
None at its end, or an `Exit` for `break`, `continue` and `return`.
"""

from __future__ import annotations

import ast
import copy
from collections.abc import Sequence
from enum import Enum
from typing import Any, TypeVar

from graphkiln.frontend.autograph.control_flow.expressions import ExpressionConverter, target_layout
from graphkiln.frontend.autograph.control_flow.liveness import Exits, Liveness
from graphkiln.frontend.autograph.control_flow.matches import has_inner_sequence, spell_out_matches
from graphkiln.frontend.autograph.control_flow.syntax import (
    assign,
    at,
    call,
    constant,
    define,
    lambda_,
    load,
    runtime,
)
from graphkiln.frontend.autograph.control_flow.usage import Usage, Usages, parameters

Definition = TypeVar("Definition", ast.FunctionDef, ast.AsyncFunctionDef)
Statements = list[ast.stmt]

_EXIT = "exit__"
_ITEM = "item__"
_JUMPS = (ast.Return, ast.Break, ast.Continue)


def convert_control_flow(node: Definition) -> Definition:
    """Convert `node` and the functions defined in it, in place."""
    _FunctionConverter(node).convert()
    return node


class _Place(Enum):
    """Where statements end up, which decides what becomes of their jumps."""

    FUNCTION = "at the top of the user's function"
    NESTED = "in a function that conversion made"
    FIXED = "in a statement that has to stay as it is, such as a loop that yields"


class _FunctionConverter:
    def __init__(self, node: ast.FunctionDef | ast.AsyncFunctionDef) -> None:
        self.node = node
        spell_out_matches(node.body)
        self.usages = Usages()
        self.usage = self.usages.of_all(node.body)
        self.movable = self.usage.is_movable
        if self.movable and self.usage.jumps and not _always_leaves(node.body):
            node.body.append(at(node.body[-1], ast.Return(None)))
        self.liveness = Liveness(node.body, self.usages)
        self.locals = (self.usage.writes | parameters(node.args)) - self.usage.declared.keys()
        unassigned = self.liveness.at_entry - parameters(node.args)
        self.uncertain = self.locals & (unassigned | self.usage.deleted)
        self.expressions = ExpressionConverter(self.usages, self.locals, self.uncertain)
        self.shared: set[str] = set()

    def convert(self) -> None:
        node = self.node
        start = 0 if ast.get_docstring(node, clean=False) is None else 1
        body = self._block(node.body[start:], _Place.FUNCTION if self.movable else _Place.FIXED)
        declared = [kind([name]) for name, kind in self.usage.declared.items()]
        # An annotation makes a name local, for `nonlocal` to refer to, and gives it no value.
        annotated = [
            ast.AnnAssign(ast.Name(name, ast.Store()), constant(...), None, 1)
            for name in sorted((self.shared | self.expressions.assigned) - parameters(node.args))
        ]
        node.body[start:] = [*declared, *annotated, *body]

    def _block(self, statements: Sequence[ast.stmt], place: _Place) -> Statements:
        converted: Statements = []
        for position, node in enumerate(statements):
            usage = self.usages.of(node)
            if not usage.jumps or place is _Place.FIXED:
                converted += self._statement(node, usage)
            elif isinstance(node, _JUMPS):
                return [*converted, self._jump(node, place)]
            else:
                setup, outcome = self._jumping(node, statements[position + 1 :])
                if place is _Place.FUNCTION:
                    outcome = call(node, "result", outcome)
                return [*converted, *setup, at(node, ast.Return(outcome))]
        return converted

    def _jump(self, node: ast.stmt, place: _Place) -> ast.stmt:
        if not isinstance(node, ast.Return):
            return at(node, ast.Return(runtime("BREAK" if type(node) is ast.Break else "CONTINUE")))
        value = self.expressions.visit(node.value or constant(None))
        node.value = value if place is _Place.FUNCTION else call(node, "returning", value)
        return node

    def _statement(self, node: ast.stmt, usage: Usage) -> Statements:
        """Convert a statement whose jumps, if it has any, stay Python's own."""
        movable = usage.is_movable and not usage.jumps
        match node:
            case ast.If() | ast.For() | ast.While() if movable:
                setup, outcome = self._construct(node)
                return [*setup, at(node, ast.Expr(outcome))]
            case ast.Global() | ast.Nonlocal():
                return [at(node, ast.Pass())]
            case ast.AnnAssign(ast.Name(name), _, value) if name in self.locals:
                self.shared.add(name)
                return [assign(node, name, self.expressions.visit(value)) if value else ast.Pass()]
            case ast.Assign(targets, value) if targets[1:] and any(map(target_layout, targets)):
                # A target that takes the value apart may get a copy, which the others must not.
                each = (at(node, ast.Assign([target], load(_ITEM))) for target in targets)
                return [*map(self.expressions.visit, (assign(node, _ITEM, value), *each))]
            case ast.AugAssign(ast.Name(name)) if name in self.uncertain:
                check = assign(node, name, self.expressions.visit(at(node, load(name))))
                return [check, self.expressions.visit(node)]
            case ast.Assert(test, message) if __debug__ and movable and not usage.writes:
                text = [lambda_(self.expressions.visit(message))] if message else []
                test = self.expressions.condition(test)
                return [at(node, ast.Expr(call(node, "assert_stmt", test, *text)))]
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                _convert_definitions(node)
                return [node]
        if not hasattr(node, "body") and not isinstance(node, ast.Match):
            return [self.expressions.visit(node)]
        for owner, field in _blocks_of(node):
            setattr(owner, field, self._block(getattr(owner, field), _Place.FIXED))
        return [self._header(node)]

    def _header(self, node: Any) -> ast.stmt:
        """Convert what a statement that stays in place has besides its blocks."""
        visit = self.expressions.visit
        match node:
            case ast.If(test) | ast.While(test):
                node.test = call(test, "truth", self.expressions.condition(test))
            case ast.For(iter=iterable):
                node.iter = visit(iterable)
                node.iter = self.expressions.iterable(node)
            case ast.With(items):
                for item in items:
                    item.context_expr = call(node, "Managed", visit(item.context_expr))
            case ast.Match(subject):
                nested = constant(any(has_inner_sequence(case.pattern) for case in node.cases))
                node.subject = call(subject, "match_subject", visit(subject), nested)
            case ast.Try() | ast.TryStar():
                _guard_handlers(node)
                return _guard_cleanup(node)
        converted: ast.stmt = node
        return converted

    def _jumping(self, node: ast.stmt, rest: Sequence[ast.stmt]) -> tuple[Statements, ast.expr]:
        """Convert a statement that may jump, with those after it, which run if it does not."""
        if isinstance(node, ast.If) and rest:
            exits = self.liveness.after[rest[-1]]
            if _always_leaves(node.body):
                return self._if(node, node.body, [*node.orelse, *rest], exits)
            if _always_leaves(node.orelse):
                return self._if(node, [*node.body, *rest], node.orelse, exits)
        setup, outcome = self._construct(node)
        return self._followed_by(setup, outcome, rest, "rest__")

    def _followed_by(
        self, setup: Statements, outcome: ast.expr, rest: Sequence[ast.stmt], name: str
    ) -> tuple[Statements, ast.expr]:
        if not rest:
            return setup, outcome
        # The jumps that skip `rest` end here as well.
        usage = self.usages.of_all(rest)
        dead = self._dead(usage.writes, self.liveness.after[rest[-1]], self.usage.jumps)
        setup = [*setup, self._nested(rest[0], name, rest)]
        return setup, call(rest[0], "then", outcome, load(name), **dead)

    def _construct(self, node: ast.stmt) -> tuple[Statements, ast.expr]:
        """The statements that prepare `node`, and the expression that gives how it was left."""
        match node:
            case ast.If(_, body, orelse):
                return self._if(node, body, orelse, self.liveness.after[node])
            case ast.For() | ast.While():
                return self._loop(node)
        for owner, field in _blocks_of(node):
            block = getattr(owner, field)
            if field == "finalbody":
                setattr(owner, field, self._block(block, _Place.FIXED))
            elif block:
                name = f"{field}__"
                if field == "orelse":
                    setup, outcome = self._followed_by([], load(_EXIT), block, name)
                else:
                    setup, outcome = (
                        [self._nested(node, name, block)],
                        call(node, "run", load(name)),
                    )
                setattr(owner, field, [*setup, assign(block[0], _EXIT, outcome)])
        return [assign(node, _EXIT, constant(None)), self._header(node)], load(_EXIT)

    def _if(
        self, node: ast.If, body: Statements, orelse: Statements, exits: Exits
    ) -> tuple[Statements, ast.expr]:
        usage = self.usages.of_all([*body, *orelse])
        arms = {"if_true__": body, "if_false__": orelse} if orelse else {"if_true__": body}
        setup = [self._nested(node, name, arm) for name, arm in arms.items()]
        dead = self._dead(usage.writes, exits, usage.jumps)
        test = self.expressions.condition(node.test)
        return setup, call(node, "if_stmt", test, *map(load, arms), **dead)

    def _loop(self, node: ast.For | ast.While) -> tuple[Statements, ast.expr]:
        exits = {**self.liveness.after[node], "next": self.liveness.between_passes[node]}
        keywords = self._dead(self.usages.of(node).writes, exits, ())
        if isinstance(node, ast.For):
            first = at(node, ast.Assign([node.target], load(_ITEM)))
            setup = [self._nested(node, "loop_body__", [first, *node.body], _ITEM)]
            name, source = "for_stmt", self.expressions.visit(node.iter)
        else:
            declarations = self._declarations(self.usages.of(node.test).writes)
            test = at(node, ast.Return(self.expressions.condition(node.test)))
            setup = [define(node, "loop_test__", [*declarations, test])]
            setup.append(self._nested(node, "loop_body__", node.body))
            name, source = "while_stmt", load("loop_test__")
        if node.orelse:
            setup.append(self._nested(node, "loop_else__", node.orelse))
            keywords["orelse"] = load("loop_else__")
        return setup, call(node, name, source, load("loop_body__"), **keywords)

    def _nested(
        self, origin: ast.stmt, name: str, statements: Sequence[ast.stmt], *parameters: str
    ) -> ast.stmt:
        declarations = self._declarations(self.usages.of_all(statements).writes)
        body = [*declarations, *self._block(statements, _Place.NESTED)]
        return define(origin, name, body, *parameters)

    def _declarations(self, assigned: set[str]) -> Statements:
        self.shared |= assigned & self.locals
        globals_ = {name for name in assigned if self.usage.declared.get(name) is ast.Global}
        groups = ((ast.Global, globals_), (ast.Nonlocal, assigned - globals_))
        return [kind(sorted(names)) for kind, names in groups if names]

    def _dead(self, assigned: set[str], exits: Exits, jumps: Any) -> dict[str, ast.expr]:
        """The keyword that tells, for each way out, which assigned variables nothing will read."""
        private = assigned & self.locals - self.usage.captured
        dead = {kind: private - exits[kind] - exits["raise"] for kind in ("next", *sorted(jumps))}
        names = {kind: tuple(sorted(each)) for kind, each in dead.items() if each}
        table = ast.Dict([*map(constant, names)], [*map(constant, names.values())])
        return {"dead": table} if names else {}


def _always_leaves(statements: Sequence[ast.stmt]) -> bool:
    last = statements[-1] if statements else None
    if isinstance(last, ast.If):
        return _always_leaves(last.body) and _always_leaves(last.orelse)
    return isinstance(last, (*_JUMPS, ast.Raise))


def _blocks_of(node: ast.stmt) -> list[tuple[ast.AST, str]]:
    """Where a compound statement keeps its lists of statements."""
    own = [(node, field) for field in ("body", "orelse", "finalbody") if hasattr(node, field)]
    clauses = (*getattr(node, "handlers", ()), *getattr(node, "cases", ()))
    return [*own, *((clause, "body") for clause in clauses)]


def _guard_handlers(node: ast.Try | ast.TryStar) -> None:
    """Make sure that handlers neither miss a run-time failure nor swallow a refusal."""

    caught = [copy.deepcopy(each.type) or load("BaseException") for each in node.handlers]
    if not caught:
        return
    guard = call(node, "Handled", lambda_(ast.Tuple(caught, ast.Load())))
    node.body = [at(node, ast.With([ast.withitem(guard)], node.body))]
    if isinstance(node, ast.Try):
        passing = ast.ExceptHandler(call(node, "refusal"), None, [ast.Raise()])
        node.handlers.insert(0, at(node, passing))


def _guard_cleanup(node: ast.Try | ast.TryStar) -> ast.stmt:
    """Make sure that a run-time failure skips nothing of `finally` that the caller could see."""
    if not node.finalbody:
        return node
    name = f"attempt{node.lineno}__"
    cleanup = ast.withitem(call(node, "cleanup", load(name)))
    node.finalbody = [at(node, ast.With([cleanup], node.finalbody))]
    return at(
        node, ast.With([ast.withitem(call(node, "Handled"), ast.Name(name, ast.Store()))], [node])
    )


def _convert_definitions(node: ast.stmt) -> None:
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
        _FunctionConverter(node).convert()
    elif isinstance(node, ast.ClassDef):
        for member in node.body:
            _convert_definitions(member)
