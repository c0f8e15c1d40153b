"""Iteration spaces, and how an op's index maps to its operands'."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from graphkiln.ir.core import Op
from graphkiln.ir.graph import reductions, views
from graphkiln.ir.sizes import Shape, Size, symbol

REDUCTIONS = (reductions.reduce, reductions.argmax, reductions.argmin)


class Loop(NamedTuple):
    name: str
    extent: Size


def loops_over(shape: Shape, names: Iterator[str]) -> tuple[list[Loop], Shape]:
    """Loops that run through `shape`, and the index that they make. An axis of 1 needs none."""
    loops = {axis: Loop(next(names), size) for axis, size in enumerate(shape) if size != 1}
    index = tuple(symbol(loops[axis].name) if axis in loops else 0 for axis in range(len(shape)))
    return list(loops.values()), index


def reduced_axes(op: Op) -> tuple[int, ...]:
    return op.attrs["axes"] if op.kind is reductions.reduce else (op.attrs["axis"],)


def interleave(index: Shape, axes: tuple[int, ...], inserted: Shape) -> Shape:
    """`index` with `inserted` put in so that they stand at `axes`."""
    outer, inner = iter(index), iter(inserted)
    return tuple(next(inner if axis in axes else outer) for axis in range(len(index) + len(axes)))


def is_linear_view(op: Op) -> bool:
    """Whether `op` is a view whose index map is linear, as all are but a reshape that merges."""
    if op.kind is views.reshape:
        return views.split_groups(op.operands[0].shape, op.result.shape) is not None
    return isinstance(op.kind, views.View)


def source_index(op: Op, index: Shape) -> Shape:
    assert isinstance(op.kind, views.View)
    return op.kind.locate(index, op.operands[0].shape, **op.attrs)
