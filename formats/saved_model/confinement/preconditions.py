"""What each op that can be stored needs of its sizes, beyond what its type rule says."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Set
from typing import NamedTuple

from graphkiln.ir.core import Op, OpKind, require
from graphkiln.ir.graph import (
    control,
    convolution,
    host,
    indexing,
    marks,
    reductions,
    sources,
    views,
)
from graphkiln.ir.graph.elementwise import Elementwise
from graphkiln.ir.sizes import Shape, Size, is_nonnegative, symbols_of


class Precondition(NamedTuple):
    """No size in `slacks` may be negative, unless all those in `waiver` are zero or more."""

    problem: str
    slacks: tuple[Size, ...]
    waiver: tuple[Size, ...] | None = None


def preconditions(op: Op, given: Set[str]) -> Iterable[Precondition]:
    """Of an op without regions. A caller may turn the `given` symbols into constants.

    Each size of an operand or a result can be taken as zero or more.
    """
    if op.kind in _ALWAYS_SAFE or isinstance(op.kind, Elementwise | marks.Mark | host.HostOp):
        return ()
    require(op.kind in _RULES, f"{op.kind} cannot be stored")
    return _RULES[op.kind](op, given)


def _reshape(op: Op, given: Set[str]) -> Iterator[Precondition]:
    gain = op.result.type.size - op.operands[0].type.size
    yield Precondition("a reshape changes the number of elements", (gain, -gain))


def _window(op: Op, given: Set[str]) -> Iterator[Precondition]:
    """An empty axis excuses no other, since a load moves out of the loops that it does not need."""
    problem, window = "a slice leaves its array", op.attrs
    axes = zip(
        op.operands[0].shape, window["starts"], window["steps"], window["sizes"], strict=True
    )
    for length, start, step, size in axes:
        last = start + (size - 1) * step
        yield Precondition("a slice has a negative size", (size,))
        ends = [(start, last)] if is_nonnegative(step) else [(last, start), (start, last)]
        slacks = tuple(slack for low, high in ends for slack in (low, length - 1 - high))
        yield Precondition(problem, slacks, (-size,))
        if size != 0 and given >= symbols_of([step]):
            # With a constant step of zero, the load does not need this axis's loop either.
            yield Precondition(problem, (start, length - 1 - start), (step * step - 1,))


def _indexed(op: Op, given: Set[str]) -> Iterator[Precondition]:
    """Lowering holds each index within its axis, which is enough if the axis has an element."""
    indices = op.operands[1 if op.kind is indexing.gather else 2 :]
    lengths = op.operands[0].shape[: len(indices)]
    yield Precondition("an empty axis is indexed", _filled(lengths), (-indices[0].type.size,))


def _searched(op: Op, given: Set[str]) -> Iterator[Precondition]:
    length = op.operands[0].shape[op.attrs["axis"]]
    yield Precondition("an empty axis is searched", _filled((length,)))


def _sliding(op: Op, given: Set[str]) -> Iterator[Precondition]:
    first, last, result = op.operands[0].shape, op.operands[-1].shape, op.result.shape
    inputs, window, outputs = {
        convolution.convolve: (first[1:-1], last[:-2], result[1:-1]),
        convolution.convolve_transposed: (result[1:-1], last[:-2], first[1:-1]),
        convolution.convolve_filter: (first[1:-1], result[:-2], last[1:-1]),
    }.get(op.kind) or (first[1:-1], op.attrs["window"], result[1:-1])  # type: ignore[call-overload]
    geometry = convolution.Geometry.of(op.attrs)
    reaches = zip(geometry.high, geometry.overhang(inputs, window, outputs), strict=True)
    counts = (*geometry.low, *geometry.high, op.attrs.get("groups", 1))
    yield Precondition("a padding or a number of groups is negative", counts)
    yield Precondition("a spatial axis is empty", _filled((*inputs, *window, *outputs)))
    yield Precondition("a window leaves its padded input", tuple(a - b for a, b in reaches))


def _filled(shape: Shape) -> Shape:
    return tuple(size - 1 for size in shape)


def padded_shape(op: Op) -> Shape:
    """That of the largest array that lowering may make for an op with windows, and else ()."""
    if _RULES.get(op.kind) is not _sliding:
        return ()
    is_transposed = op.kind is convolution.convolve_transposed
    batch, *inputs, channels = (op.result if is_transposed else op.operands[0]).shape
    return batch, *map(sum, zip(op.attrs["low"], inputs, op.attrs["high"], strict=True)), channels


# An op that is in neither table is refused, so a new one cannot be forgotten.
_ALWAYS_SAFE = {
    *(sources.constant, sources.size, sources.iota, sources.empty),
    *(views.broadcast, views.transpose, indexing.concatenate),
    *(reductions.reduce, reductions.scan, reductions.matmul),
    *(control.check, host.string_op),
}
_RULES: dict[OpKind, Callable[[Op, Set[str]], Iterable[Precondition]]] = {
    views.reshape: _reshape,
    views.slice_: _window,
    indexing.update: _window,
    indexing.gather: _indexed,
    indexing.scatter: _indexed,
    reductions.argmax: _searched,
    reductions.argmin: _searched,
    convolution.convolve: _sliding,
    convolution.convolve_transposed: _sliding,
    convolution.convolve_filter: _sliding,
    convolution.pool: _sliding,
}
