"""Decides from a graph whether its rows are independent, so that requests can be merged.

Each value is given a `Kind`, which says how it differs between a merged call and the calls that
it stands for. What no rule covers is `MIXED`, which may reach neither an output nor a check.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np

from graphkiln.ir.core import Block, Func, Op, Value
from graphkiln.ir.graph import control, convolution, host, indexing, marks, reductions, views
from graphkiln.ir.graph.composites import composite
from graphkiln.ir.graph.elementwise import ELEMENTWISE, Elementwise
from graphkiln.ir.graph.primitive import Primitive
from graphkiln.ir.graph.sources import empty
from graphkiln.ir.sizes import Shape, Size, Symbolic, exact_quotient, product, substitute, symbol
from graphkiln.ir.symbols import bare_symbols, mentioned_symbols, replace_symbols, symbols_in
from graphkiln.ir.types import BOOL


class Kind(Enum):
    # The same in every call.
    SHARED = auto()
    # One axis grows with the batch, and each row's part of it follows from that row alone.
    ROWS = auto()
    # Integers or bools that are no smaller, or no larger, in the merged call than in each part.
    GROWS = auto()
    SHRINKS = auto()
    MIXED = auto()


_OPPOSITE = {Kind.GROWS: Kind.SHRINKS, Kind.SHRINKS: Kind.GROWS}
_EXTREMES = {"maximum": Kind.GROWS, "minimum": Kind.SHRINKS}
_ANY_OR_ALL = {"bitwise_or": Kind.GROWS, "bitwise_and": Kind.SHRINKS}
# If their result has one axis that grows with the batch, they have kept the rows apart.
_KEEP_AXES_APART = (
    *(views.broadcast, views.transpose, empty, host.as_string, host.to_number, host.change_case),
    *(reductions.reduce, reductions.argmax, reductions.argmin, reductions.matmul),
)
_WINDOWS = (convolution.convolve, convolution.convolve_transposed, convolution.pool)
# No symbol of a graph has this name. With it, sizes simplify as they do for one row or more.
_MORE_ROWS = "more rows"


class RowsInteractError(Exception):
    """The message goes on from "it"."""


class SizeChecks(NamedTuple):
    """The checks that follow from the inputs' sizes, and the ops that lead to them."""

    ops: Sequence[Op]
    conditions: Sequence[Value]

    def pass_for(self, sizes: Mapping[str, int]) -> bool:
        values: dict[Value, Any] = {}
        try:
            with np.errstate(all="ignore"):
                for op in self.ops:
                    assert isinstance(op.kind, Primitive)
                    attrs = {name: replace_symbols(x, sizes) for name, x in op.attrs.items()}
                    values[op.result] = op.kind.eager(*[values[x] for x in op.operands], **attrs)
        except (ArithmeticError, ValueError):
            return False
        return all(values[condition] for condition in self.conditions)


def independent_rows(
    function: Func, arguments: Sequence[Value], outputs: Sequence[Value], known: Iterable[str]
) -> SizeChecks:
    """The checks for a request to pass, which need only the `known` sizes, before it is merged.

    Requests whose `arguments` differ only in their common first size then get from a merged call
    what they would get alone, unless that call fails.
    """
    leading = [x.shape[0] if x.shape else None for x in arguments]
    names = [size.name for size in leading if isinstance(size, Symbolic) and size.name]
    if not names or len(names) < len(leading):
        raise RowsInteractError("has an input whose first size is not open")
    analysis = _Analysis(names, bare_symbols(function.body.arguments), known)
    analysis.kinds.update(dict.fromkeys(function.body.arguments, Kind.SHARED))
    for value in arguments:
        analysis.kinds[value], analysis.rounds[value] = analysis.by_shape(value), 1
    analysis.block(function.body)
    for value in outputs:
        if not value.shape or analysis.batched(value.shape[0]) != analysis.batch:
            raise RowsInteractError("has an output whose first size is not that of the inputs")
        if analysis.kinds[value] is not Kind.ROWS:
            raise RowsInteractError("has an output whose rows may depend on each other")
    return analysis.size_checks()


class _Analysis:
    def __init__(self, leading: Iterable[str], given: Iterable[str], known: Iterable[str]) -> None:
        self.batch = symbol(_MORE_ROWS) + 1
        self.kinds: dict[Value, Kind] = {}
        self._leading: dict[str, Size] = dict.fromkeys(leading, self.batch)
        self._known = frozenset(known)
        self._steady = set(given)
        # Sizes that are found while running, and may differ in a merged call.
        self._unsteady: set[str] = set()
        # An axis that others were merged into goes through the batch this many times. A value
        # that is not here is the same all along its axis, so any number is right for it.
        self.rounds: dict[Value, Size] = {}
        self._from_sizes: dict[Value, Op] = {}
        self._conditions: dict[Value, None] = {}

    def size_checks(self) -> SizeChecks:
        needed, ops = set(self._conditions), []
        for value, op in reversed(self._from_sizes.items()):
            if value in needed:
                needed.update(op.operands)
                ops.append(op)
        return SizeChecks(ops[::-1], list(self._conditions))

    def batched(self, attr: Any) -> Any:
        return replace_symbols(attr, self._leading)

    def _varies(self, attr: Any) -> bool:
        symbols = symbols_in(self.batched(attr))
        return _MORE_ROWS in symbols or not self._unsteady.isdisjoint(symbols)

    def _axes(self, shape: Shape) -> list[int]:
        return [axis for axis, size in enumerate(shape) if self._varies(size)]

    def by_shape(self, value: Value) -> Kind:
        """The best that a value of this shape can be."""
        axes = self._axes(value.shape)
        if len(axes) != 1 or not self._unsteady.isdisjoint(symbols_in(value.shape)):
            return Kind.MIXED if axes else Kind.SHARED
        size = self.batched(value.shape[axes[0]])
        return Kind.ROWS if size == self.batch * substitute(size, {_MORE_ROWS: 0}) else Kind.MIXED

    def block(self, block: Block) -> None:
        for op in block.ops[:-1]:
            if op.kind is control.check:
                self._check(op)
            elif op.kind is control.bind:
                is_steady = self.kinds[op.operands[0]] is Kind.SHARED
                (self._steady if is_steady else self._unsteady).add(op.attrs["symbol"])
            elif marks.is_mark(op):
                self._pass_on(op.operands, op.results)
            elif op.kind is composite:
                self._pass_on(op.operands, op.regions[0].arguments)
                self.block(op.regions[0])
                self._pass_on(op.regions[0].yielded, op.results)
            elif op.kind in (control.if_, control.while_):
                self._control(op)
            elif op.has_effect:
                raise RowsInteractError("prints")
            else:
                self.kinds.update((result, self._kind(op, result)) for result in op.results)
                self._note_if_from_sizes(op)

    def _note_if_from_sizes(self, op: Op) -> None:
        is_scalar = isinstance(op.kind, Primitive) and not op.result.shape
        is_known = is_scalar and all(x in self._from_sizes for x in op.operands)
        if is_known and mentioned_symbols(op) <= self._known:
            self._from_sizes[op.result] = op

    def _check(self, op: Op) -> None:
        """A merged call that fails is run again in parts, so it only must not hide a failure."""
        condition = op.operands[0]
        if self.kinds[condition] in (Kind.SHARED, Kind.SHRINKS):
            return
        if condition not in self._from_sizes:
            raise RowsInteractError("checks something of all its rows together")
        self._conditions[condition] = None

    def _pass_on(self, values: Sequence[Value], receivers: Sequence[Value]) -> None:
        for value, receiver in zip(values, receivers, strict=False):
            self.kinds[receiver], self.rounds[receiver] = self._state(value)

    def _state(self, value: Value) -> tuple[Kind, Size]:
        return self.kinds[value], self.rounds.get(value, 1)

    def _join(self, values: Sequence[Value], receivers: Sequence[Value]) -> bool:
        """Whether the receivers, which other values have been passed to, get worse."""
        pairs = zip(values, receivers, strict=True)
        differing = (x for value, x in pairs if self._state(x) != self._state(value))
        worse = [x for x in differing if self.kinds[x] is not Kind.MIXED]
        self.kinds.update(dict.fromkeys(worse, Kind.MIXED))
        return bool(worse)

    def _control(self, op: Op) -> None:
        first, conditions = op.regions[0], [op.operands[0]]
        self._unsteady.update(bare_symbols([*first.arguments, *op.results], self._steady))
        if op.kind is control.if_:
            for arm in op.regions:
                self.block(arm)
            self._pass_on(first.yielded, op.results)
            self._join(op.regions[1].yielded, op.results)
        else:
            self._pass_on(op.operands[1:], first.arguments)
            self.block(first)
            while self._join(first.yielded[1:], first.arguments):
                self.block(first)
            self._pass_on(first.arguments, op.results)
            conditions.append(first.yielded[0])
        if any(self.kinds[x] is not Kind.SHARED for x in conditions):
            raise RowsInteractError("branches or loops on something of its rows")
        self.kinds.update((x, Kind.MIXED) for x in op.results if self.by_shape(x) is Kind.MIXED)

    def _kind(self, op: Op, result: Value) -> Kind:
        operands, best = {self.kinds[x] for x in op.operands}, self.by_shape(result)
        if best is Kind.ROWS and operands <= {Kind.SHARED, Kind.ROWS}:
            (axis,) = self._axes(result.shape)
            is_kept = self._keeps_rows(op, axis) and self._count_rounds(op, result, axis)
            return Kind.ROWS if is_kept else Kind.MIXED
        if best is not Kind.SHARED or self._varies(tuple(op.attrs.values())):
            return Kind.MIXED
        return Kind.SHARED if operands <= {Kind.SHARED} else self._bound(op)

    def _keeps_rows(self, op: Op, axis: int) -> bool:
        kind, attrs = op.kind, op.attrs
        if isinstance(kind, Elementwise) or kind in _KEEP_AXES_APART:
            return True
        if not op.operands:
            return False
        first, *others = op.operands
        if kind is views.reshape:
            return self.kinds[first] is Kind.ROWS
        if kind in (views.slice_, indexing.update):
            return self._takes_all_rows(first, attrs)
        if kind in (indexing.concatenate, reductions.scan):
            return bool(attrs["axis"] != axis)
        if kind is indexing.gather:
            return not self._varies(first.shape[: len(others)])
        if kind is indexing.scatter:
            indices = others[1:]
            return not self._varies((first.shape[: len(indices)], indices[0].shape))
        is_window = kind in _WINDOWS and axis == 0
        return is_window and not self._varies((*attrs.values(), *(x.shape for x in others)))

    def _count_rounds(self, op: Op, result: Value, axis: int) -> bool:
        """Whether the rows of all operands meet, and lie in rounds along the result's axis."""
        rows = [x for x in op.operands if self.kinds[x] is Kind.ROWS]
        if not rows:
            return True
        rounds, *others = {self.rounds[x] for x in rows if x in self.rounds} or {1}
        if op.kind is views.reshape:
            before = product(rows[0].shape[: self._axes(rows[0].shape)[0]]) * rounds
            left = exact_quotient(before, product(result.shape[:axis]))
            per_row = substitute(self.batched(result.shape[axis]), {_MORE_ROWS: 0})
            if left is None or left == 0 or exact_quotient(per_row, left) is None:
                return False
            rounds = left
        self.rounds[result] = rounds
        return not others

    def _takes_all_rows(self, whole: Value, window: Mapping[str, Any]) -> bool:
        axes = self._axes(whole.shape)
        parts = zip(window["starts"], window["steps"], window["sizes"], strict=True)
        for axis, part in enumerate(parts):
            if axis not in axes:
                if self._varies(part):
                    return False
                continue
            start, step, size = self.batched(part)
            # Where there is only one row, any step will do.
            step = substitute(step, {_MORE_ROWS: self.batch})
            if (start, step, size) != (0, 1, self.batched(whole.shape[axis])):
                return False
        return True

    def _bound(self, op: Op) -> Kind:
        """Of a value that sums up the rows. Checks of indices are made of these."""
        kinds = [self.kinds[x] for x in op.operands]
        dtype = op.operands[0].dtype
        if op.kind is reductions.reduce and kinds == [Kind.ROWS] and dtype.kind != "f":
            return (_ANY_OR_ALL if dtype == BOOL else _EXTREMES).get(
                op.attrs["combine"], Kind.MIXED
            )
        if op.kind in (ELEMENTWISE["less"], ELEMENTWISE["less_equal"], ELEMENTWISE["invert"]):
            kinds[0] = _OPPOSITE.get(kinds[0], kinds[0])
        elif dtype != BOOL or op.kind not in [ELEMENTWISE[name] for name in _ANY_OR_ALL]:
            return Kind.MIXED
        direction = set(kinds) - {Kind.SHARED}
        return direction.pop() if direction in ({Kind.GROWS}, {Kind.SHRINKS}) else Kind.MIXED
