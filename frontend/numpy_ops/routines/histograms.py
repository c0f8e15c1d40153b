"""Counting in bins, and reducing segments."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from graphkiln.frontend.errors import mirrored
from graphkiln.frontend.numpy_ops.arguments import (
    as_axis,
    as_operand,
    check_cast,
    delivered,
    promoted,
)
from graphkiln.frontend.numpy_ops.broadcasting import resized
from graphkiln.frontend.numpy_ops.ranges import linspace
from graphkiln.frontend.numpy_ops.reductions import COMBINERS, accumulator_dtype
from graphkiln.frontend.numpy_ops.registry import implements, unsupported
from graphkiln.frontend.numpy_ops.routines.common import (
    along,
    as_numpy,
    empty,
    folding,
    require,
    zeros,
)
from graphkiln.frontend.numpy_ops.routines.loops import each
from graphkiln.frontend.numpy_ops.routines.searching import as_vector, insertion_points
from graphkiln.frontend.trace import active_trace
from graphkiln.frontend.values import as_array, as_index, as_size, from_size
from graphkiln.frontend.values.convert import unwrapped
from graphkiln.ir.floats import is_bfloat16
from graphkiln.ir.sizes import product
from graphkiln.ir.types import FLOAT64, INT64


def _totals(bins: Any, count: Any, weights: Any) -> Any:
    """For each of `count` bins the number of items in it, or the sum of their weights."""
    if weights is None:
        weights = as_numpy(1)
    elif weights.dtype.kind in "fc":
        weights = weights.astype(np.result_type(weights.dtype, FLOAT64))
    totals = zeros(count, weights.dtype)
    np.add.at(totals, bins, weights)
    return totals


def _as_weights(weights: Any, x: Any) -> Any:
    if weights is None:
        return None
    return resized(as_numpy(weights), x.dims, "the weights should have the same shape as the data")


@implements(np.bincount)
def bincount(x: Any, /, weights: Any = None, minlength: Any = 0) -> Any:
    bins, weights = as_vector(x), _as_weights(weights, as_vector(x))
    check_cast(bins.dtype, INT64, "same_kind")
    bins = bins.astype(INT64)
    least = from_size(as_size(minlength, "'minlength' must not be negative"))
    require(bins.min(initial=0) >= 0, ValueError, "'list' argument must have no negative elements")
    if weights is not None:
        weights = weights.astype(FLOAT64, casting="safe")
    return _totals(bins, bins.max(initial=least - 1) + 1, weights)


def _outer_edges(x: Any, limits: Any) -> tuple[Any, Any]:
    if limits is not None:
        first, last = map(unwrapped, limits)
        require(first <= last, ValueError, "the range's max must be a number larger than its min")
    else:
        info: Any = np.iinfo(x.dtype) if x.dtype.kind in "iu" else None
        lowest, highest = (info.min, info.max) if info else (-np.inf, np.inf)
        first = np.where(x.size > 0, x.min(initial=highest), 0)[()]
        last = np.where(x.size > 0, x.max(initial=lowest), 1)[()]
    require(np.isfinite(first) & np.isfinite(last), ValueError, "the bins' range is not finite")
    margin = (first == last) * 0.5
    if limits is None and x.dtype.kind == "f":
        margin = margin.astype(x.dtype)
    return first - margin, last + margin


def _equal_edges(x: Any, bins: Any, limits: Any) -> Any:
    if isinstance(bins, str):
        raise unsupported(f"a histogram with bins={bins!r}", "Give their number, or their edges.")
    count = as_size(as_index(bins) - 1, "`bins` must be positive, when an integer") + 1
    edges = linspace(*_outer_edges(x, limits), from_size(count + 1))
    if (
        limits is None
        and edges.dtype != FLOAT64
        and not active_trace().facts.proves(product(x.dims) - 1)
    ):
        # Without data the range is two Python numbers, which are divided in double precision.
        return np.where(x.size > 0, edges, linspace(0, 1, edges.size).astype(edges.dtype))
    return edges


def _are_edges(bins: Any) -> bool:
    return not isinstance(bins, str) and as_array(bins).ndim > 0


def _given_edges(bins: Any) -> Any:
    edges = as_vector(bins)
    require(~(edges[:-1] > edges[1:]), ValueError, "`bins` must increase monotonically")
    return edges


def _as_data(a: Any) -> Any:
    x = as_numpy(a)
    if is_bfloat16(x.dtype):
        raise unsupported("a histogram of bfloat16", "Convert the data to float32.")
    if x.dtype.kind == "c":
        raise unsupported("a histogram of complex numbers", "Take their real parts or sizes.")
    return x.astype(np.uint8) if x.dtype.kind == "b" else x


def _searched_bins(x: Any, edges: Any) -> Any:
    """Counted from 1. The first and the last hold the values outside the edges."""
    return insertion_points(edges, x, after_equals=True) - (x == edges[-1])


def _computed_bins(x: Any, edges: Any) -> Any:
    """Like `_searched_bins` for edges at equal steps, of which arithmetic misses at most one."""
    x, first, last, count = x.astype(edges.dtype), edges[0], edges[-1], edges.size - 1
    is_inside = (x >= first) & (x <= last)
    scaled = (x.astype(FLOAT64) - first) / (last.astype(FLOAT64) - first) * count
    guess = np.minimum(np.where(is_inside, scaled, 0).astype(INT64), count - 1)
    found = guess + 1 - (x < edges[:-1][guess]) + (x >= edges[1:][guess])
    return np.where(is_inside, np.minimum(found, count), 0)


@implements(np.histogram_bin_edges)
def bin_edges(a: Any, bins: Any = 10, range: Any = None, weights: Any = None) -> Any:
    x = _as_data(a)
    _as_weights(weights, x)
    if _are_edges(bins):
        return _given_edges(bins)
    edges = _equal_edges(x, bins, range)
    dtype = promoted([x, *map(as_operand, () if range is None else range)])
    edges = edges.astype(dtype if dtype.kind == "f" else FLOAT64)
    require(edges[:-1] < edges[1:], ValueError, "Too many bins for data range.")
    return edges


@folding(np.histogram)
def histogram(
    a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> Any:
    x = _as_data(a)
    edges, weights = bin_edges(x, bins, range), _as_weights(weights, x)
    found = _searched_bins(x, edges) if _are_edges(bins) else _computed_bins(x, edges)
    counts = _totals(found, edges.size + 1, weights)[1:-1]
    counts = counts.astype(INT64 if weights is None else weights.dtype)
    return counts / np.diff(edges).astype(FLOAT64) / counts.sum() if density else counts, edges


@folding(np.histogram2d)
def histogram2d(
    x: Any, y: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> Any:
    first = as_vector(_as_data(x))
    second = resized(as_vector(_as_data(y)), first.dims, "x and y must have the same length.")
    columns = np.stack([first, second])
    is_pair = not isinstance(bins, (int, np.integer)) and len(bins) == 2
    edges = [
        _given_edges(given) if _are_edges(given) else _equal_edges(column, given, limits)
        for column, given, limits in zip(
            columns, bins if is_pair else (bins, bins), range or (None, None), strict=True
        )
    ]
    found = tuple(map(_searched_bins, columns, edges))
    weights = _as_weights(weights, first)
    weights = None if weights is None else weights.astype(FLOAT64, casting="safe")
    counts = _totals(found, [line.size + 1 for line in edges], weights)[1:-1, 1:-1].astype(FLOAT64)
    if density:
        counts = counts / np.diff(edges[0])[:, None] / np.diff(edges[1]) / counts.sum()
    return counts, *edges


def _reduce_segments(
    ufunc: np.ufunc, /, array: Any, indices: Any, axis: Any = 0, dtype: Any = None, out: Any = None
) -> Any:
    x, starts = as_numpy(array), as_vector(indices)
    if not x.ndim:
        raise mirrored(TypeError, "cannot reduceat on a scalar")
    k = as_axis(axis, x.ndim)
    starts = starts.astype(INT64, casting="unsafe" if starts.dims == (0,) else "safe")
    problem = f"index out-of-bounds in {ufunc.__name__}.reduceat"
    require((starts >= 0) & (starts < x.shape[k]), IndexError, problem)
    dtype = accumulator_dtype(ufunc, x, dtype, out)
    stops = np.maximum(np.append(starts, x.shape[k])[1:], starts + 1)
    result = empty((*x.shape[:k], starts.size, *x.shape[k + 1 :]), dtype)

    def reduce_one(number: Any) -> None:
        segment = x[along(k, slice(starts[number], stops[number]))]
        result[along(k, number)] = ufunc.reduce(segment, k, dtype)

    each(starts.size, reduce_one, result)
    return delivered(result, out)


for _ufunc in COMBINERS:
    implements(_ufunc.reduceat)(partial(_reduce_segments, _ufunc))
