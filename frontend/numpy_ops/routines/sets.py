"""`unique`, `isin` and the operations on sets."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from graphkiln.frontend.numpy_ops.arguments import as_axis
from graphkiln.frontend.numpy_ops.joining import concatenate
from graphkiln.frontend.numpy_ops.registry import implements, unsupported
from graphkiln.frontend.numpy_ops.routines.common import (
    as_numpy,
    empty,
    folding,
    never_empty,
    require,
)
from graphkiln.frontend.numpy_ops.routines.searching import insertion_points
from graphkiln.frontend.numpy_ops.routines.sorting import in_order, lexsort, order_of
from graphkiln.frontend.trace import suspended
from graphkiln.ir.types import BOOL, INT64

# With up to this many elements on one side, comparing all pairs is faster than a search.
_MOST_COMPARED = 32


def _run_starts(ordered: Any, *, equal_nan: bool) -> Any:
    """Whether each item along the first axis differs from the one before."""
    earlier, later = ordered[:-1], ordered[1:]
    differs = earlier != later
    if equal_nan and ordered.dtype.kind in "fc":
        differs &= ~np.isnan(earlier)
    starts = empty(ordered.shape[0], BOOL)
    starts[:1], starts[1:] = True, differs.any(1) if ordered.ndim > 1 else differs
    return starts


@folding(np.unique)
def unique(
    ar: Any,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: Any = None,
    *,
    equal_nan: bool = True,
    sorted: bool = True,
) -> Any:
    x = as_numpy(ar)
    k = None if axis is None else as_axis(axis, x.ndim)
    if k is None or x.ndim == 1:
        flat = x.flatten()
        order = order_of(flat) if return_index or return_inverse else None
        ordered = in_order(flat) if order is None else flat[order]
        starts = _run_starts(ordered, equal_nan=equal_nan)
        results, inverse_shape = [ordered[starts]], x.shape
    else:
        items = np.moveaxis(x, k, 0)
        rows = items.reshape(items.shape[0], math.prod(items.shape[1:]))
        order = lexsort(never_empty(rows).T[::-1])
        starts = _run_starts(rows[order], equal_nan=False)
        results, inverse_shape = [np.moveaxis(items[order[starts]], 0, k)], starts.shape
    if return_index:
        assert order is not None
        results.append(order[starts])
    if return_inverse:
        inverse = empty(starts.shape, INT64)
        inverse[order] = np.cumsum(starts) - 1
        results.append(inverse.reshape(inverse_shape))
    if return_counts:
        results.append(np.diff(starts.nonzero()[0], append=starts.size))
    return tuple(results) if results[1:] else results[0]


def _register_named_unique(function: Any, *options: bool) -> None:
    @implements(function)
    def named(x: Any) -> Any:
        with suspended():
            result_type = type(function([0]))
        return result_type(*unique(x, *options, equal_nan=False))


_register_named_unique(np.unique_all, True, True, True)
_register_named_unique(np.unique_inverse, False, True, False)
_register_named_unique(np.unique_counts, False, False, True)


@folding(np.isin)
def isin(
    element: Any,
    test_elements: Any,
    assume_unique: bool = False,
    invert: bool = False,
    *,
    kind: Any = None,
) -> Any:
    x, candidates = as_numpy(element), as_numpy(test_elements).flatten()
    kinds = {x.dtype.kind, candidates.dtype.kind}
    kind_fits = kind in (None, "sort") or (kind == "table" and kinds <= set("biu"))
    require(kind_fits, ValueError, "kind must be None, 'sort' or, for integers, 'table'")
    is_few = any(type(n) is int and n <= _MOST_COMPARED for n in (x.size, candidates.size))
    if is_few or "c" in kinds:
        found = (x[..., None] == candidates).any(-1)
    elif "f" not in kinds and np.result_type(x.dtype, candidates.dtype).kind == "f":
        raise unsupported("np.isin of uint64 and signed integers", "Give both one dtype.")
    else:
        table = in_order(candidates)
        place = insertion_points(table, x, after_equals=False)
        found = (place < table.size) & (never_empty(table)[np.minimum(place, table.size - 1)] == x)
    return as_numpy(~found if invert else found)


def _as_set(x: Any, assume_unique: bool) -> Any:
    return as_numpy(x).flatten() if assume_unique else unique(x)


@folding(np.union1d)
def union1d(ar1: Any, ar2: Any) -> Any:
    return unique(concatenate((ar1, ar2), axis=None))


@folding(np.intersect1d)
def intersect1d(ar1: Any, ar2: Any, assume_unique: bool = False) -> Any:
    both = in_order(np.append(_as_set(ar1, assume_unique), _as_set(ar2, assume_unique)))
    return both[:-1][both[:-1] == both[1:]]


@folding(np.setdiff1d)
def setdiff1d(ar1: Any, ar2: Any, assume_unique: bool = False) -> Any:
    kept = _as_set(ar1, assume_unique)
    return kept[isin(kept, ar2, invert=True)]


@folding(np.setxor1d)
def setxor1d(ar1: Any, ar2: Any, assume_unique: bool = False) -> Any:
    both = in_order(concatenate((ar1, ar2) if assume_unique else (unique(ar1), unique(ar2)), None))
    alone = _run_starts(both, equal_nan=False)
    alone[:-1] &= alone[1:]
    return both[alone]
