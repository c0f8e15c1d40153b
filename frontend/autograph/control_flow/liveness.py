"""Finds the variables whose values may still be read after each statement."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from typing import TypeAlias

from graphkiln.frontend.autograph.control_flow.usage import Usages

# The live names for each way to leave a statement: next, break, continue, return and raise.
Exits: TypeAlias = dict[str, set[str]]

_NOTHING_LIVE: Exits = {kind: set() for kind in ("next", "break", "continue", "return", "raise")}


class Liveness:
    """`at_entry` holds the names that may be read before they are assigned."""

    def __init__(self, body: Sequence[ast.stmt], usages: Usages) -> None:
        self._usages = usages
        self._exposed: dict[ast.stmt, set[str]] = {}
        self._recording = True
        self.after: dict[ast.stmt, Exits] = {}
        self.between_passes: dict[ast.stmt, set[str]] = {}
        self.at_entry = self._block(body, _NOTHING_LIVE)

    def _block(self, statements: Sequence[ast.stmt], exits: Exits) -> set[str]:
        live = exits["next"]
        for statement in reversed(statements):
            after = {**exits, "next": live}
            if self._recording:
                self.after[statement] = after
            live = self._before(statement, after) | exits["raise"]
        return live

    def _reads(self, *nodes: ast.AST | None) -> set[str]:
        return self._usages.of_all(nodes).reads

    def _before(self, node: ast.stmt, exits: Exits) -> set[str]:
        match node:
            case ast.If(test, body, orelse):
                arms = self._block(body, exits) | self._block(orelse, exits)
                return self._through(test, arms)
            case ast.For() | ast.AsyncFor() | ast.While():
                return self._loop(node, exits)
            case ast.Try() | ast.TryStar():
                return self._try(node, exits)
            case ast.With(items, body) | ast.AsyncWith(items, body):
                # A context manager may swallow an exception, and so skip the rest of the body.
                live = self._block(body, {**exits, "raise": exits["raise"] | exits["next"]})
                for item in reversed(items):
                    live = self._through(item, live)
                return live
            case ast.Match(subject, cases):
                live = exits["next"] | self._reads(subject)
                for case in cases:
                    guarded = self._block(case.body, exits) | self._reads(case.guard)
                    live |= self._through(case.pattern, guarded)
                return live
            case ast.Return(value):
                return exits["return"] | self._reads(value)
            case ast.Raise():
                return self._reads(node)
            case ast.Break():
                return exits["break"]
            case ast.Continue():
                return exits["continue"]
            case ast.AnnAssign(value=None):
                return exits["next"]
        return self._through(node, exits["next"])

    def _through(self, node: ast.AST, live: set[str]) -> set[str]:
        usage = self._usages.of(node)
        certain = "walrus" not in usage.traits or _starts_with_only_walrus(node)
        return (live - usage.writes if certain else live) | usage.reads

    def _loop(self, node: ast.For | ast.AsyncFor | ast.While, exits: Exits) -> set[str]:
        finished = self._block(node.orelse, exits)
        leaving = exits["next"] | exits["return"] | exits["raise"]
        between = self._exposed_in(node) | finished | leaving
        if isinstance(node, ast.While):
            before = self._through(node.test, between)
            between |= before
        else:
            before = between | self._reads(node.iter)
        if self._recording:
            self.between_passes[node] = between
            inside = {"next": between, "continue": between, "break": exits["next"]}
            self._block(node.body, {**exits, **inside})
        return before

    def _exposed_in(self, node: ast.For | ast.AsyncFor | ast.While) -> set[str]:
        """What a pass may read before it assigns it. Found once, so that nesting stays cheap."""
        if node not in self._exposed:
            recording, self._recording = self._recording, False
            live = self._block(node.body, _NOTHING_LIVE)
            self._recording = recording
            is_while = isinstance(node, ast.While)
            self._exposed[node] = live if is_while else self._through(node.target, live)  # type: ignore[union-attr]
        return self._exposed[node]

    def _try(self, node: ast.Try | ast.TryStar, exits: Exits) -> set[str]:
        if node.finalbody:
            final = self._block(node.finalbody, {**exits, "next": set().union(*exits.values())})
            final &= self._reads(*node.finalbody)
            exits = {kind: live | final for kind, live in exits.items()}
        raised = set(exits["raise"])
        for handler in node.handlers:
            raised |= self._block(handler.body, exits) - {handler.name} | self._reads(handler.type)
        succeeded = self._block(node.orelse, exits)
        return self._block(node.body, {**exits, "next": succeeded, "raise": raised})


def _starts_with_only_walrus(node: ast.AST) -> bool:
    """Whether `node` is like `(x := f()) > 0`, where the assignment cannot be skipped."""
    first = node.left if isinstance(node, ast.Compare) else node
    count = sum(isinstance(inner, ast.NamedExpr) for inner in ast.walk(node))
    return isinstance(first, ast.NamedExpr) and count == 1
