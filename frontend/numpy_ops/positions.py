"""Indices and slice bounds as positions within an axis."""

from __future__ import annotations

from typing import Any

import numpy as np

from graphkiln.frontend.errors import mirrored
from graphkiln.frontend.trace import active_trace
from graphkiln.frontend.values import NumPyValue, Term, TracedArray, TracedNumber, as_index
from graphkiln.frontend.values.convert import as_ndarray
from graphkiln.frontend.values.loops import fold, layer, with_layer
from graphkiln.frontend.values.terms import reshaped, spread
from graphkiln.frontend.values.view import Cut
from graphkiln.ir.core import Value
from graphkiln.ir.graph import elementwise, sources, views
from graphkiln.ir.sizes import Size, ceildiv, product
from graphkiln.ir.types import BOOL, INT64

# Knowing indices only saves a check at run time, which is not worth any amount of memory.
_MOST_KNOWN = 2**24


def _out_of_bounds(axis: int) -> str:
    return f"index {{}} is out of bounds for axis {axis} with size {{}}"


def _size_or_none(index: int | TracedNumber) -> Size | None:
    return index.symbolic if isinstance(index, TracedNumber) else index


def _from_either_end(index: Term, length: Size) -> Term:
    match index.value.producer:
        case op if op and op.kind is elementwise.cast and op.operands[0].dtype.kind == "u":
            return index
    return (index < 0).where(index + length, index)


def _is_within(index: Term, length: Size) -> Term:
    return index.bitcast("u") < Term.of_size(length).bitcast("u")


def position(index: int | TracedNumber, length: Size, axis: int) -> Size:
    """Where in an axis the scalar `index` points, after a check that it does."""
    trace, size = active_trace(), _size_or_none(index)
    if size is not None:
        if trace.facts.proves(size):
            trace.check_order(size, length - 1, IndexError, _out_of_bounds(axis), size, length)
            return size
        if trace.facts.proves(-size - 1):
            trace.check_order(-length, size, IndexError, _out_of_bounds(axis), size, length)
            return size + length
    assert isinstance(index, TracedNumber)
    given = Term(index.read())
    key = ("position", given.value, length)
    found: Size | None = trace.recall(key)
    if found is None:
        counted = _from_either_end(given, length)
        _is_within(counted, length).require(IndexError, _out_of_bounds(axis), given, length)
        found = trace.remember(key, trace.bind(counted.value, "i"))
        trace.facts.assume(length - 1 - found)
    return found


def checked_positions(indices: NumPyValue, length: Size, axis: int) -> NumPyValue:
    """Like `position`, for an array of indices."""
    trace, given = active_trace(), Term(indices.read())
    key = ("positions", given.value, length)
    found: Value | None = trace.recall(key)
    if found is None:
        found = trace.remember(key, _checked(given.cast(INT64), length, axis).value)
    return TracedArray.of(found)


def _checked(given: Term, length: Size, axis: int) -> Term:
    trace, op = active_trace(), given.value.producer
    if op and op.kind is sources.iota and trace.facts.proves(length - op.attrs["length"]):
        return given
    known = trace.known(given.value, most=_MOST_KNOWN)
    if 0 in given.value.shape:
        return given
    if known is not None:
        low, high = int(known.min()), int(known.max())
        trace.check_order(high, length - 1, IndexError, _out_of_bounds(axis), high, length)
        trace.check_order(-length, low, IndexError, _out_of_bounds(axis), low, length)
        return given if low >= 0 else _from_either_end(given, length)
    if _is_cut_from_valid_positions(given.value, length):
        return given
    low_end, high_end = given.reduce("minimum"), given.reduce("maximum")
    culprit = (high_end < length).where(low_end, high_end)
    within = (high_end < length) & (low_end >= -length)
    within.require(IndexError, _out_of_bounds(axis), culprit, length)
    return _from_either_end(given, length)


def _is_cut_from_valid_positions(indices: Value, length: Size) -> bool:
    """Whether `indices` is a view of a constant that holds nothing but positions in the axis."""
    while indices.producer is not None and isinstance(indices.producer.kind, views.View):
        (indices,) = indices.producer.operands
    known = active_trace().known(indices, most=_MOST_KNOWN)
    if known is None or not known.size or known.min() < 0:
        return False
    return active_trace().facts.proves(length - 1 - int(known.max()))


def _clamped(bound: Term, length: Size, lowest: Term) -> Term:
    return _from_either_end(bound, length).max(lowest).min(lowest + length)


def _slice_bound(bound: int | TracedNumber, length: Size, lowest: int, *, is_low: bool) -> Size:
    """A bound counted from the start of the axis, within `lowest` and `length + lowest`.

    It is not clamped on the side where the slice would be empty, which keeps lengths simple.
    """
    trace, size = active_trace(), _size_or_none(bound)
    facts = trace.facts
    if isinstance(size, int):
        size = max(-(2**62), min(size, 2**62))
    if size is not None and facts.proves(size):
        return size if is_low else facts.minimum(size, length + lowest)
    if size is not None and facts.proves(-size - 1):
        return facts.at_least_zero(size + length - lowest) + lowest if is_low else size + length
    assert isinstance(bound, TracedNumber)
    given = Term(bound.read())
    key = ("bound", given.value, length, lowest)
    found: Size | None = trace.recall(key)
    if found is None:
        clamped = _clamped(given, length, given.like(lowest))
        found = trace.remember(key, trace.bind((clamped + 1 if lowest else clamped).value, "k"))
        facts.assume(length - found)
    return found + lowest


def cut_of(item: slice, length: Size) -> Cut:
    start, stop, step = (
        x if x is None else as_index(x) for x in (item.start, item.stop, item.step)
    )
    stride = 1 if step is None else _size_or_none(step)
    if stride == 0:
        raise mirrored(ValueError, "slice step cannot be zero")
    if type(length) is int and not any(isinstance(x, TracedNumber) for x in (start, stop, step)):
        chosen = range(length)[start:stop:step]
        return Cut(chosen.start, chosen.step, len(chosen)) if chosen else Cut(0, 1, 0)
    facts = active_trace().facts
    if stride is not None and facts.proves(stride - 1):
        first = 0 if start is None else _slice_bound(start, length, 0, is_low=True)
        end = length if stop is None else _slice_bound(stop, length, 0, is_low=False)
        count = ceildiv(facts.at_least_zero(end - first), stride)
    elif stride is not None and facts.proves(-stride - 1):
        first = length - 1 if start is None else _slice_bound(start, length, -1, is_low=False)
        end = -1 if stop is None else _slice_bound(stop, length, -1, is_low=True)
        count = ceildiv(facts.at_least_zero(first - end), -stride)
    else:
        return _cut_in_either_direction(start, stop, step, length)
    facts.assume(count)
    return Cut(0, 1, 0) if count == 0 else Cut(first, stride, count)


def _cut_in_either_direction(start: Any, stop: Any, step: Any, length: Size) -> Cut:
    trace, stride = active_trace(), Term(step.read())
    stride.differs(0).require(ValueError, "slice step cannot be zero")
    backward = stride < 0
    lowest = -backward.cast(INT64)

    def bound(given: Any, default_is_high: Term) -> Term:
        if given is None:
            return default_is_high.where(lowest + length, lowest)
        term = Term(given.read()) if isinstance(given, TracedNumber) else stride.like(given)
        return _clamped(term, length, lowest)

    first = bound(start, backward)
    count = (-((first - bound(stop, ~backward)) // stride)).max(0)
    # Symbols are never negative, so the step is bound with the length added.
    raised_step = stride.max(-length).min(length) + length
    origin, raised, size = (trace.bind(x.value, "k") for x in (first.max(0), raised_step, count))
    trace.facts.assume(length - size)
    return Cut(origin, raised - length, size)


def true_positions(mask: NumPyValue) -> list[TracedArray]:
    """The indices along each axis of the elements that are not zero."""
    trace, value = active_trace(), mask.read()
    found: list[Value] | None = trace.recall(("nonzero", value))
    if found is None:
        known = trace.known(value)
        found = _compact(value) if known is None else list(map(trace.constant, np.nonzero(known)))
        trace.remember(("nonzero", value), found)
    return [TracedArray.of(indices) for indices in found]


def _compact(mask: Value) -> list[Value]:
    trace, length = active_trace(), product(mask.shape)
    chosen = Term(reshaped(mask, (length,))).cast(BOOL)

    # Every position is stored, with no branch, and the next overwrites one that is not chosen.
    def store(position: Term, taken: Term, room: Term) -> list[Term]:
        is_chosen = layer(chosen, 0, trace.bind(position.value, "i")).cast(INT64)
        return [taken + is_chosen, with_layer(room, 0, trace.bind(taken.value), position)]

    room = Term(trace.emit(sources.empty, shape=(length,), dtype=INT64))
    taken, filled = fold(Term.of_size(length), store, Term.of_size(0), room)
    count = trace.bind(taken.value)
    trace.facts.assume(length - count)
    flat = Term(cut(TracedArray.of(filled.value), 0, 0, count).read())
    found = []
    for size in reversed(mask.shape[1:]):
        found.append(flat % size)
        flat //= size
    return [spread(term.value, (count,)) for term in (flat, *reversed(found))]


def cut(x: NumPyValue, axis: int, start: Size, size: Size | None, step: Size = 1) -> TracedArray:
    """A window of one axis that is known to lie within it. A size of None drops the axis."""
    array = as_ndarray(x)
    return array.viewed(array.index_map.cut({axis: Cut(0 if size == 0 else start, step, size)}))
