"""Lowers `update`: as stores in place where it can, and else with as little copying as it can."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from graphkiln.ir.core import Attrs, Op, Value
from graphkiln.ir.graph import views
from graphkiln.ir.sizes import Shape, is_nonnegative, maximum, minimum
from graphkiln.lowering.kernels.ownership import Ownership, is_plain_allocation
from graphkiln.lowering.kernels.writer import Destination, dense

# The window must leave no more than this of each axis for its frame to count as thin.
_THICKEST_FRAME = 8


def update_window(memory: Ownership, op: Op, live: Iterable[Value]) -> Value:
    """The buffer that holds the result of `op`."""
    (target, value), window, writer = op.operands, op.attrs, memory.writer
    buffer = memory.claim(target, op.result, live)
    shape = views.window_type(target.type, **window).shape
    if writer.write_in_place(value, shape, _inside(buffer, target.shape, window)):
        return buffer
    if not is_plain_allocation(buffer) or not _has_thin_frame(target.shape, window):
        writer.write(value, shape, _inside(buffer, target.shape, window))
        return buffer
    # A stencil: the window goes straight to a second buffer, and only the frame is copied.
    buffer = writer.allocate(target.type.size, target.dtype)
    *sides, left, right = (_part(target, x, buffer) for x in _frame(target.shape, window))
    for part, destination in sides:
        writer.write(part, part.shape, destination)
    # The ends of a row are written with it, while its cache lines are at hand.
    writer.write_rows((value, _inside(buffer, target.shape, window)), left, right)
    return buffer


def _inside(buffer: Value, shape: Shape, window: Attrs) -> Destination:
    return lambda index: dense(buffer, shape)(views.slice_.locate(index, shape, **window))


def _has_thin_frame(shape: Shape, window: Attrs) -> bool:
    margins = (n - size for n, size in zip(shape, window["sizes"], strict=True))
    is_thin = all(is_nonnegative(x) and is_nonnegative(_THICKEST_FRAME - x) for x in margins)
    return is_thin and set(window["steps"]) == {1} and not window["dropped"]


def _frame(shape: Shape, window: Attrs) -> Iterator[Attrs]:
    """Windows that cover all but `window`, once each."""
    starts, sizes = window["starts"], window["sizes"]
    # Only a window with elements is sure to start inside the array.
    if not all(is_nonnegative(size - 1) for size in sizes):
        axes = zip(starts, sizes, shape, strict=True)
        starts = tuple(maximum(minimum(start, n - size), 0) for start, size, n in axes)
    for axis, length in enumerate(shape):
        stop, later = starts[axis] + sizes[axis], shape[axis + 1 :]
        for start, size in (0, starts[axis]), (stop, length - stop):
            side_starts = (*starts[:axis], start, *[0] * len(later))
            yield {**window, "starts": side_starts, "sizes": (*sizes[:axis], size, *later)}


def _part(array: Value, window: Attrs, buffer: Value) -> tuple[Value, Destination]:
    """A window of `array`, and the same one of `buffer`."""
    part = Op(views.slice_, [array], [views.window_type(array.type, **window)], window).result
    return part, _inside(buffer, array.shape, window)
