"""Gaussian elimination with partial pivoting, and Cholesky's factorisation, of one matrix."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from graphkiln.frontend.numpy_ops.routines.common import as_numpy, empty, require, zeros
from graphkiln.frontend.numpy_ops.routines.loops import each

# Up to this order and this many right-hand sides, each element is a scalar in a register.
_LARGEST_TINY_ORDER, _MOST_TINY_COLUMNS = 4, 8


def _is_tiny(a: Any, columns: Any = 0) -> bool:
    order = a.dims[0]
    if not (isinstance(order, int) and isinstance(columns, int)):
        return False
    return 0 < order <= _LARGEST_TINY_ORDER and columns <= _MOST_TINY_COLUMNS


def _size(x: Any) -> Any:
    """What LAPACK compares to choose a pivot."""
    return abs(x.real) + abs(x.imag) if x.dtype.kind == "c" else abs(x)


def _reciprocal(pivot: Any, *, must_be_regular: bool) -> Any:
    if must_be_regular:
        require(pivot != 0, LinAlgError, "Singular matrix")
        return 1 / pivot
    # The column below a zero pivot is zero too, and there is nothing to eliminate.
    return 1 / np.where(pivot == 0, 1, pivot)


def _eliminate_scalars(rows: list[list[Any]], *, must_be_regular: bool) -> Any:
    """Like `_eliminate`, with rows exchanged by selects, so that no index is computed.

    It rounds in OpenBLAS's order, Crout's, so that the same matrices meet a pivot of exactly zero.
    """

    def reduce_element(row: list[Any], j: int, k: int) -> None:
        if products := [row[m] * rows[m][j] for m in range(k)]:
            row[j] = row[j] - sum(products[1:], products[0])

    is_odd = as_numpy(False)
    for k, top in enumerate(rows):
        reduce_element(top, k, k)
        for row in rows[k + 1 :]:
            reduce_element(row, k, k)
            is_larger = _size(row[k]) > _size(top[k])
            is_odd = is_odd ^ is_larger
            for j, (x, y) in enumerate(zip(top, row, strict=True)):
                top[j], row[j] = np.where(is_larger, y, x), np.where(is_larger, x, y)
        for j in range(k + 1, len(top)):
            reduce_element(top, j, k)
        scale = _reciprocal(top[k], must_be_regular=must_be_regular)
        for row in rows[k + 1 :]:
            row[k] = row[k] * scale
    return is_odd


def _eliminate(rows: Any, *, must_be_regular: bool) -> Any:
    """Make the leading square of `rows` upper triangular, but leave anything below the diagonal.

    Gives whether rows were exchanged an odd number of times.
    """
    (order, width), is_odd = rows.shape, as_numpy(False)
    # With these copied out, the update of the other rows reads no element but the one it writes.
    top, factors = empty(width, rows.dtype), empty(order, rows.dtype)

    def clear_column(k: Any) -> None:
        best = k + np.argmax(_size(rows[k:, k]))
        is_odd[...] ^= best != k
        top[...] = rows[best]
        rows[best] = rows[k]
        rows[k] = top
        factors[k + 1 :] = rows[k + 1 :, k] * _reciprocal(top[k], must_be_regular=must_be_regular)
        rows[k + 1 :, k + 1 :] -= factors[k + 1 :, None] * top[k + 1 :]

    each(order, clear_column, rows, top, factors, is_odd)
    return is_odd


def pivots(a: Any) -> tuple[Any, Any]:
    """The diagonal of U in `P @ a == L @ U`, and whether the permutation P is odd."""
    if _is_tiny(a):
        scalars = [list(row) for row in a]
        is_odd = _eliminate_scalars(scalars, must_be_regular=False)
        return as_numpy([row[k] for k, row in enumerate(scalars)]), is_odd
    rows = a.copy()
    is_odd = _eliminate(rows, must_be_regular=False)
    return rows.diagonal(), is_odd


def _solve_scalars(a: Any, b: Any) -> Any:
    order, rows = len(a), [[*left, *right] for left, right in zip(a, b, strict=True)]
    _eliminate_scalars(rows, must_be_regular=True)
    x = empty(b.shape, b.dtype)
    for column in range(b.shape[1]):
        values = [row[order + column] for row in rows]
        for k in reversed(range(order)):
            x[k, column] = found = values[k] / rows[k][k]
            values[:k] = [
                value - row[k] * found for value, row in zip(values[:k], rows, strict=False)
            ]
    return x


def solution(a: Any, b: Any) -> Any:
    """The matrix x for which `a @ x == b`."""
    if _is_tiny(a, b.dims[1]):
        return _solve_scalars(a, b)
    order, rows = a.shape[0], np.concatenate([a, b], 1)
    _eliminate(rows, must_be_regular=True)
    x, known = empty(b.shape, b.dtype), empty(b.shape[1], b.dtype)

    def substitute(number: Any) -> None:
        k = order - 1 - number
        known[...] = (rows[k, k + 1 : order, None] * x[k + 1 :]).sum(0)
        x[k] = (rows[k, order:] - known) / rows[k, k]

    each(order, substitute, x, known)
    return x


def _root(pivot: Any) -> Any:
    require(~(pivot.real <= 0), LinAlgError, "Matrix is not positive definite")
    return np.sqrt(pivot.real)


def cholesky_factor(a: Any) -> Any:
    """The lower triangular L for which `L @ L.T.conj() == a`. Reads the lower triangle of `a`."""
    order = a.shape[0]
    lower, column = zeros(a.shape, a.dtype), empty(order, a.dtype)

    def next_column(k: Any) -> None:
        column[k:] = a[k:, k] - (lower[k:, :k] * lower[k, :k].conj()).sum(1)
        lower[k, k] = root = _root(column[k])
        lower[k + 1 :, k] = column[k + 1 :] / root

    each(order, next_column, lower, column, unroll=_LARGEST_TINY_ORDER)
    return lower
