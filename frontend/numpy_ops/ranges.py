"""Arrays that are computed from their own indices: ranges, grids, triangles and diagonals."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from graphkiln.frontend.errors import mirrored, mirroring
from graphkiln.frontend.numpy_ops.arguments import as_operand, as_shape, optional_dtype, promoted
from graphkiln.frontend.numpy_ops.broadcasting import check_equal
from graphkiln.frontend.numpy_ops.constructors import array, astype, check_allocation, full
from graphkiln.frontend.numpy_ops.pointwise import where
from graphkiln.frontend.numpy_ops.python_numbers import int_term
from graphkiln.frontend.numpy_ops.reductions import reduce
from graphkiln.frontend.numpy_ops.registry import call, implements, unsupported
from graphkiln.frontend.numpy_ops.shapes import (
    broadcast_arrays,
    diagonal,
    diagonal_view,
    expand_dims,
    flatten,
    moveaxis,
)
from graphkiln.frontend.numpy_ops.subscripts import as_contents, assign, set_cyclically
from graphkiln.frontend.trace import active_trace
from graphkiln.frontend.values import Term, TracedArray, as_array, as_index, as_size, from_size
from graphkiln.frontend.values.convert import as_dtype, as_ndarray, unwrapped
from graphkiln.frontend.values.terms import positions
from graphkiln.ir.floats import working_dtype
from graphkiln.ir.sizes import Shape, Size
from graphkiln.ir.types import BOOL, FLOAT32, FLOAT64, INT64, DType


def counting(length: Size) -> Any:
    """`np.arange(length)`."""
    return TracedArray.of(positions((length,), 0).value)


def _range_length(start: Any, stop: Any, step: Any, dtype: DType) -> Size:
    if dtype == INT64:
        span, step = (call(int, (x,), {}) for x in (stop - start, step))
        forward = type(step) is int and step > 0
        count = (span + step - 1) // step if forward else -(-span // step)
    else:
        span = stop - start
        steps = call(float, (span / step,), {})
        # The start is in the range even if the quotient is too small for a float.
        has_start = (steps == 0) & (span != 0) & ((span > 0) == (step > 0))
        count = call(math.ceil, (steps,), {}) + call(int, (has_start,), {})
    return as_size(call(max, (count, 0), {}))


@implements(np.arange)
def arange(start: Any = None, stop: Any = None, step: Any = None, dtype: Any = None) -> TracedArray:
    if stop is None:
        start, stop = None, start
    if stop is None:
        raise mirrored(TypeError, "arange() requires stop to be specified.")
    given = [0 if start is None else start, stop, 1 if step is None else step]
    start, stop, step = given = list(map(unwrapped, given))
    natural = np.result_type(
        INT64,
        *(
            np.dtype(x.__class__) if isinstance(x, (int, float)) else as_array(x).dtype
            for x in given
        ),
    )
    with mirroring():
        length = _range_length(start, stop, step, natural)
    result = as_dtype(natural if dtype is None else dtype)
    check_allocation((length,), result)
    if result == BOOL:
        active_trace().check_order(length, 2, TypeError, "arange() of bools has at most 2 elements")
    if length == 0:
        return TracedArray.of(positions((0,), 0).cast(result).value)
    index = positions((length,), 0)
    if natural == INT64 and result.kind in "iu":
        as_contents(start, result)
        index = index if type(step) is int and step == 1 else index * int_term(as_index(step))
        index = index if type(start) is int and start == 0 else index + int_term(as_index(start))
        return TracedArray.of(index.cast(result).value)
    # NumPy steps by the difference of the first two elements, once they are rounded.
    working = FLOAT32 if result == BOOL else working_dtype(result)
    first, second = (
        Term(as_contents(x, result).read()).cast(working) for x in (start, start + step)
    )
    values = index.equals(1).where(second, first + index.cast(working) * (second - first))
    return TracedArray.of(index.equals(0).where(first, values).cast(result).value)


@implements(np.linspace)
def linspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: Any = 0,
) -> Any:
    count = as_size(num, "Number of samples must be non-negative.")
    check_allocation((count,), FLOAT64)
    working = promoted([as_operand(start), as_operand(stop), 1.0])
    first, last = array(start, working), array(stop, working)
    span: Any = last - first
    index = expand_dims(counting(count), range(1, span.ndim + 1))
    steps = as_array(from_size(count - 1 if endpoint else count))
    divisor = astype(np.maximum(steps, 1), working)
    step, position = span / divisor, astype(index, working)
    # A step that underflows to zero would lose the range.
    values = where(np.any(step == 0), position / divisor * span, position * step) + first
    if endpoint:
        values = where((index == steps) & (steps > 0), last, values)
    values = moveaxis(values, 0, axis)
    if (wanted := optional_dtype(dtype)) is not None:
        values = astype(np.floor(values) if wanted.kind in "iu" else values, wanted)
    if not retstep:
        return values
    undefined = isinstance(count, int) and count <= endpoint
    return values, math.nan if undefined else where(steps > 0, step, math.nan)[()]


@implements(np.logspace)
def logspace(
    start: Any, stop: Any, num: Any = 50, endpoint: bool = True, base: Any = 10.0, dtype: Any = None
) -> Any:
    if as_array(base).dims:
        raise unsupported("np.logspace with an array of bases", "Write base ** np.linspace(...).")
    values = np.power(base, linspace(start, stop, num, endpoint))
    return values if dtype is None else astype(values, dtype)


@implements(np.meshgrid)
def meshgrid(*xi: Any, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> Any:
    if indexing not in ("xy", "ij"):
        raise mirrored(ValueError, "Valid values for `indexing` are 'xy' and 'ij'.")
    places = list(range(len(xi)))
    if indexing == "xy":
        places[:2] = places[:2][::-1]
    lines = (call(np.reshape, (x, -1), {}) for x in xi)
    grids: Any = [
        expand_dims(x, [k for k in places if k != own])
        for x, own in zip(lines, places, strict=True)
    ]
    grids = grids if sparse else broadcast_arrays(*grids)
    return tuple(array(grid, order="C") for grid in grids) if copy else grids


@implements(np.indices)
def indices(dimensions: Any, dtype: Any = int, sparse: bool = False) -> Any:
    lines = [arange(from_size(length), dtype=dtype) for length in as_shape(dimensions)]
    grids = meshgrid(*lines, sparse=sparse, indexing="ij")
    return grids if sparse else array(grids, dtype)


def _offsets(shape: Shape, k: Any) -> tuple[Term, Term]:
    """For each element of a matrix, the number of its diagonal; and `k`."""
    check_allocation(shape, BOOL)
    return positions(shape, 1) - positions(shape, 0), int_term(as_index(k))


@implements(np.eye)
def eye(N: Any, M: Any = None, k: Any = 0, dtype: Any = float, order: str = "C") -> Any:
    offset, wanted = _offsets(as_shape((N, N if M is None else M)), k)
    return astype(TracedArray.of(offset.equals(wanted).value), dtype, order)


implements(np.identity)(lambda n, dtype=None: eye(n, dtype=dtype))


@implements(np.tri)
def tri(N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> Any:
    sizes = [call(max, (as_index(n), 0), {}) for n in (N, N if M is None else M)]
    offset, limit = _offsets(as_shape(sizes), k)
    return astype(TracedArray.of((offset <= limit).value), dtype)


def _triangle(m: Any, k: Any, *, is_lower: bool) -> Any:
    x = as_ndarray(m)
    if not x.dims:
        raise mirrored(TypeError, "a triangle needs an array of at least one dimension")
    offset, limit = _offsets((x.dims * 2)[-2:], k)
    kept = offset <= limit if is_lower else offset >= limit
    return where(TracedArray.of(kept.value), x, x.dtype.type(0))


implements(np.tril)(lambda m, k=0: _triangle(m, k, is_lower=True))
implements(np.triu)(lambda m, k=0: _triangle(m, k, is_lower=False))


@implements(np.diag)
def diag(v: Any, k: Any = 0) -> TracedArray:
    x: Any = as_ndarray(v)
    if x.ndim == 2:
        return diagonal(x, k)
    if x.ndim != 1:
        raise mirrored(ValueError, "Input must be 1- or 2-d.")
    side = x.shape[0] + abs(as_index(k))
    result = full((side, side), 0, x.dtype)
    assign(diagonal_view(result, k, 0, 1), x)
    return result


implements(np.diagflat)(lambda v, k=0: diag(flatten(v), k))


@implements(np.fill_diagonal)
def fill_diagonal(a: Any, val: Any) -> None:
    x = as_ndarray(a)
    if x.ndim < 2:
        raise mirrored(ValueError, "array must be at least 2-d")
    if x.ndim > 2:
        for size in x.dims:
            check_equal(size, x.dims[0], "All dimensions of input must be of equal length")
    while x.ndim > 1:
        x = diagonal_view(x, 0, 0, 1)
    set_cyclically(x, ..., val)


@implements(np.trace, method="trace")
def trace(
    a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1, dtype: Any = None, out: Any = None
) -> Any:
    return reduce(np.add, diagonal(a, offset, axis1, axis2), -1, dtype, out)
