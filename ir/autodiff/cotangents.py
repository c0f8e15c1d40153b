"""Adds up the contributions to the cotangents of one block's values."""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence
from typing import TypeVar

from graphkiln.ir.core import Attrs, Value
from graphkiln.ir.graph import indexing, reductions, views
from graphkiln.ir.graph.contributions import AtIndices, Contribution, InWindow, Product
from graphkiln.ir.graph.rule_builder import RuleBuilder, window_along
from graphkiln.ir.sizes import Shape
from graphkiln.ir.types import TensorType

T = TypeVar("T", InWindow, Product)


class Cotangents:
    """Only `active` values have one. `sums` holds the part of each that has been computed."""

    def __init__(self, builder: RuleBuilder, active: Container[Value]) -> None:
        self.sums: dict[Value, Value] = {}
        self._builder = builder
        self._active = active
        self._waiting: dict[Value, list[InWindow | AtIndices | Product]] = {}

    def add(self, value: Value, contribution: Contribution) -> None:
        if contribution is None or value not in self._active:
            return
        if not isinstance(contribution, Value):
            self._waiting.setdefault(value, []).append(contribution)
            return
        # Where a value crosses the edge of a region, its sizes may go by other symbols.
        term, earlier = self._builder.reshape(contribution, value.shape), self.sums.get(value)
        self.sums[value] = term if earlier is None else self._builder.apply("add", earlier, term)

    def take(self, value: Value, kind: type[T], wanted: Callable[[T], bool]) -> list[T]:
        """Leave some contributions to the caller."""
        waiting = self._waiting.get(value, [])
        taken = [x for x in waiting if isinstance(x, kind) and wanted(x)]
        waiting[:] = [x for x in waiting if not any(x is each for each in taken)]
        return taken

    def total(self, value: Value) -> Value | None:
        """All that has been contributed so far. None if that is nothing."""
        b, waiting = self._builder, self._waiting.pop(value, [])
        for first, second in (x for x in waiting if isinstance(x, Product)):
            self.add(value, b.emit(reductions.matmul, b.transpose_matrices(first), second))
        windows = [x for x in waiting if isinstance(x, InWindow)]
        if value not in self.sums and (joined := _side_by_side(b, value.type, windows)):
            self.sums[value], windows = joined, []
        for term, window in windows:
            if value in self.sums:
                term = b.apply("add", b.emit(views.slice_, self.sums[value], **window), term)
            self.sums[value] = b.emit(indexing.update, self._so_far(value), term, **window)
        for term, indices in (x for x in waiting if isinstance(x, AtIndices)):
            target = self._so_far(value)
            self.sums[value] = b.emit(indexing.scatter, target, term, *indices, combine="add")
        return self.sums.get(value)

    def total_or_zeros(self, value: Value) -> Value:
        return self.total(value) or self._builder.full(value.type, 0)

    def _so_far(self, value: Value) -> Value:
        return self.sums.get(value) or self._builder.full(value.type, 0)


def _span(window: Attrs, shape: Shape, axis: int) -> tuple[int, int] | None:
    """The start and the length of a window that cuts nothing but a known part of `axis`."""
    start, size = window["starts"][axis], window["sizes"][axis]
    plain = window_along(shape, axis, start, size)
    is_plain = all(window[name] == plain[name] for name in ("starts", "steps", "sizes"))
    return (start, size) if is_plain and isinstance(start, int) and isinstance(size, int) else None


def _side_by_side(b: RuleBuilder, type_: TensorType, windows: Sequence[InWindow]) -> Value | None:
    """The sum of windows that do not overlap, such as the gates of an LSTM, written once."""
    for axis, length in enumerate(type_.shape if len(windows) > 1 else ()):
        spans = [_span(x.window, type_.shape, axis) for x in windows]
        placed = [(span, x) for span, x in zip(spans, windows, strict=True) if span is not None]
        if len(placed) < len(windows) or not isinstance(length, int):
            continue
        parts, end = [], 0
        for (start, size), (term, window) in sorted(placed, key=lambda each: each[0]):
            if start < end:
                return None
            parts += [_gap(b, type_, axis, start - end), b.reshape(term, window["sizes"])]
            end = start + size
        parts.append(_gap(b, type_, axis, length - end))
        return b.concatenate([x for x in parts if x.shape[axis]] or parts, axis)
    return None


def _gap(b: RuleBuilder, type_: TensorType, axis: int, size: int) -> Value:
    return b.full(type_._replace(shape=(*type_.shape[:axis], size, *type_.shape[axis + 1 :])), 0)
