"""Binary search, and the functions that are built on it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from graphkiln.frontend.errors import mirrored, mirroring
from graphkiln.frontend.numpy_ops.broadcasting import resized
from graphkiln.frontend.numpy_ops.registry import unsupported
from graphkiln.frontend.numpy_ops.routines.common import as_numpy, folding, require, zeros
from graphkiln.frontend.numpy_ops.routines.loops import bit_length
from graphkiln.frontend.numpy_ops.routines.sorting import order_of
from graphkiln.frontend.trace import active_trace
from graphkiln.frontend.values import Term
from graphkiln.frontend.values.array import array_or_scalar
from graphkiln.frontend.values.loops import fold
from graphkiln.ir.floats import kind_of
from graphkiln.ir.graph import indexing
from graphkiln.ir.types import FLOAT64, INT64


def _precedes(x: Term, y: Term) -> Term:
    """In the order of `sort`, which has NaN last."""
    return x.equals(x) & ~(y <= x) if kind_of(x.dtype) == "f" else x < y


def insertion_points(table: Any, values: Any, *, after_equals: bool) -> Any:
    """All the values take each step of the search together, so that it runs in vectors."""
    dtype = np.result_type(table.dtype, values.dtype)
    if dtype.kind == "c":
        raise unsupported("a search among complex numbers", "Search their real parts.")
    found, (length,) = zeros(values.shape, INT64), table.dims
    if length == 0:
        return found[()]
    entries, sought = Term(table.read()).cast(dtype), Term(values.read()).cast(dtype)
    steps = bit_length(length)

    def narrow(number: Term, passed: Term) -> Sequence[Term]:
        probe = (passed + (number.like(1) << (steps - 1 - number))).min(length)
        entry = entries.apply(indexing.gather, probe - 1)
        is_passed = ~_precedes(sought, entry) if after_equals else _precedes(entry, sought)
        return [is_passed.where(probe, passed)]

    return array_or_scalar(fold(steps, narrow, Term(found.read()))[0].value)


def as_vector(x: Any, dtype: Any = None) -> Any:
    vector = as_numpy(x, dtype)
    if vector.ndim != 1:
        depth = "too deep" if vector.ndim else "of too small depth"
        raise mirrored(ValueError, f"object {depth} for desired array: it must be 1-dimensional")
    return vector


@folding(np.searchsorted, method="searchsorted")
def searchsorted(a: Any, v: Any, side: Any = "left", sorter: Any = None) -> Any:
    with mirroring():
        np.searchsorted([0], 0, side)
    table = as_vector(a)
    if sorter is not None:
        order = as_numpy(sorter)
        if order.ndim != 1 or order.dtype.kind not in "iu":
            raise mirrored(TypeError, "sorter must be a 1-dimensional array of integers")
        order = resized(order, table.dims, "sorter.size must equal a.size")
        require((order >= 0) & (order < table.size), ValueError, "Sorter index out of range.")
        table = table[order]
    return insertion_points(table, as_numpy(v), after_equals=side == "right")


@folding(np.digitize)
def digitize(x: Any, bins: Any, right: bool = False) -> Any:
    values, edges = as_numpy(x), as_vector(bins)
    if "c" in (values.dtype.kind, edges.dtype.kind):
        raise mirrored(TypeError, "x and bins may not be complex")
    earlier, later = edges[:-1].astype(FLOAT64), edges[1:].astype(FLOAT64)
    # The first two edges that differ set the direction, and count as falling if one is NaN.
    has_started = np.logical_or.accumulate(earlier != later)
    first_change = has_started & (np.cumsum(has_started) == 1)
    falls = np.any(first_change & ~(earlier < later))
    turns = np.where(falls, earlier < later, earlier > later)
    require(~turns, ValueError, "bins must be monotonically increasing or decreasing")
    found = insertion_points(np.where(falls, edges[::-1], edges), values, after_equals=not right)
    return np.where(falls, edges.size - found, found)[()]


def _as_safely(x: Any, dtype: Any) -> Any:
    if not np.can_cast(as_numpy(x).dtype, dtype):
        raise mirrored(TypeError, f"Cannot cast array data to {dtype} according to the rule 'safe'")
    return as_numpy(x, dtype)


@folding(np.interp)
def interp(
    x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None
) -> Any:
    dtype = np.result_type(as_numpy(fp).dtype, FLOAT64)
    points, knots = _as_safely(x, FLOAT64), as_vector(_as_safely(xp, FLOAT64))
    heights: Any = resized(as_vector(fp, dtype), knots.dims, "fp and xp are not of the same length")
    if period is not None:
        require(period != 0, ValueError, "period must be a non-zero value")
        period, left, right = abs(period), None, None
        points, knots = points % period, knots % period
        order = order_of(knots)
        knots, heights = knots[order], heights[order]
        knots = np.concatenate([knots[-1:] - period, knots, knots[:1] + period])
        heights = np.concatenate([heights[-1:], heights, heights[:1]])
    active_trace().check_order(1, knots.dims[0], ValueError, "array of sample points is empty")
    passed = insertion_points(knots, points, after_equals=True)
    below, above = np.maximum(passed - 1, 0), np.minimum(passed, knots.size - 1)
    x0, x1, y0, y1 = knots[below], knots[above], heights[below], heights[above]
    if dtype == FLOAT64:
        result = _on_line(points, x0, x1, y0, y1)
    else:
        result = zeros(points.shape, dtype)
        result.real[...] = _on_line(points, x0, x1, y0.real, y1.real)
        result.imag[...] = _on_line(points, x0, x1, y0.imag, y1.imag)
    result = np.where((points == x0) | (below == above), y0, result)
    if left is not None:
        result = np.where(points < knots[0], as_numpy(left, dtype), result)
    if right is not None:
        result = np.where(points > knots[-1], as_numpy(right, dtype), result)
    return np.where(np.isnan(points) & (knots.size > 1), points, result)[()]


def _on_line(x: Any, x0: Any, x1: Any, y0: Any, y1: Any) -> Any:
    slope = (y1 - y0) / (x1 - x0)
    from_left, from_right = slope * (x - x0) + y0, slope * (x - x1) + y1
    # An infinite end spoils the line that starts from it, but maybe not the other one.
    from_right = np.where(np.isnan(from_right) & (y0 == y1), y0, from_right)
    return np.where(np.isnan(from_left), from_right, from_left)
