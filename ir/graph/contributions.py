"""What a gradient rule gives for each operand.

A plain value has the operand's type, and None stands for zero. The other forms leave the work
undone, so that it can be done in place, or once for all the passes of a loop.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from graphkiln.ir.core import Attrs, Value


class InWindow(NamedTuple):
    """Zero, but for `value` in the `window` of an `update`."""

    value: Value
    window: Attrs


class AtIndices(NamedTuple):
    """Zero, with `value` added by a `scatter` at `indices`."""

    value: Value
    indices: Sequence[Value]


class Product(NamedTuple):
    """The matrix `first.T @ second`."""

    first: Value
    second: Value


Contribution: TypeAlias = Value | InWindow | AtIndices | Product | None
GradientRule: TypeAlias = Callable[..., Sequence[Contribution]]
