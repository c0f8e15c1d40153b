"""Takes a view whose numbers a branch or a loop computes across the edge of that region.

The view has one link. Its outline is what stays the same: the source, and which axes move which.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from graphkiln.frontend.trace import active_trace
from graphkiln.frontend.values import View
from graphkiln.frontend.values.view import Axis
from graphkiln.ir.core import Value
from graphkiln.ir.sizes import Size, maximum, minimum


def outline(view: View) -> View:
    axes = [Axis(0, tuple([(k, 0) for k, _ in axis.moves])) for axis in view.axes]
    return view.with_axes(axes, (0,) * len(view.links[0].starts))


def _numbers(view: View) -> Iterator[Size]:
    """A symbol is never negative, so a step is the difference of two."""
    yield from view.links[0].starts
    for size, moves in view.axes:
        yield size
        for _, step in moves:
            # A step that is never taken could grow without bound.
            taken = step * minimum(maximum(size - 1, 0), 1)
            yield from (taken, -taken)


def count(view: View) -> int:
    return len(list(_numbers(view)))


def filling(view: View) -> list[Value]:
    return [active_trace().size_value(maximum(number, 0)) for number in _numbers(view)]


def filled(view: View, values: Sequence[Value]) -> View:
    """The view that has the outline `view`, and whose `filling` was `values`."""
    numbers = (active_trace().bind(value, "at") for value in values)
    starts = tuple([next(numbers) for _ in view.links[0].starts])
    axes = [
        Axis(next(numbers), tuple([(k, next(numbers) - next(numbers)) for k, _ in axis.moves]))
        for axis in view.axes
    ]
    return view.with_axes(axes, starts)
