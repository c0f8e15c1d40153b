"""The cofactors of one matrix, which are the slopes of its determinant even if it is singular."""

from __future__ import annotations

from typing import Any

import numpy as np

from graphkiln.frontend.numpy_ops.ranges import eye
from graphkiln.frontend.numpy_ops.routines.common import arange, as_numpy, zeros
from graphkiln.frontend.numpy_ops.routines.loops import each


def cofactors(a: Any) -> Any:
    if a.dims == (2, 2):
        return _of_two(a)
    if a.dims == (3, 3):
        return np.stack([np.cross(a[1], a[2]), np.cross(a[2], a[0]), np.cross(a[0], a[1])])
    return _by_elimination(a)


def _of_two(a: Any) -> Any:
    return as_numpy([[a[1, 1], -a[1, 0]], [-a[0, 1], a[0, 0]]])


def _by_elimination(a: Any) -> Any:
    """Complete pivoting makes `left @ a @ right` diagonal, but for a last block of order two.

    Zero pivots then come last, and nothing is divided by them. An identity of order two is added
    to the matrix, so that there is such a block whatever its size.
    """
    count = a.shape[0]
    order, is_odd = count + 2, as_numpy(False)
    identity, places = eye(order, dtype=a.dtype), arange(order)
    middle, left, right = identity.copy(), identity.copy(), identity.copy()
    middle[:count, :count] = a

    def clear_cross(k: Any) -> None:
        is_open = places >= k
        best = np.argmax(np.where(is_open[:, None] & is_open, abs(middle), -1))
        rows, columns = (
            np.where(places == k, n, np.where(places == n, k, places)) for n in divmod(best, order)
        )
        is_odd[...] ^= (rows[k] != k) ^ (columns[k] != k)
        moved, by_rows, by_columns = middle[rows][:, columns], left[rows], right[:, columns]
        pivot = np.where(moved[k, k] == 0, 1, moved[k, k])
        below = np.where(places > k, moved[:, k] / pivot, 0)[:, None]
        beside = np.where(places > k, moved[k] / pivot, 0)
        middle[...] = moved - below * moved[k]
        left[...] = by_rows - below * by_rows[k]
        right[...] = by_columns - by_columns[:, k, None] * beside

    each(count, clear_cross, middle, left, right, is_odd)
    pivots, last = middle.diagonal()[:count], middle[count:, count:]
    others = np.where(places[:count, None] == places[:count], 1, pivots).prod(1)
    inner = zeros((order, order), a.dtype)
    inner[:count, :count] = np.diag(others * (last[0, 0] * last[1, 1] - last[0, 1] * last[1, 0]))
    inner[count:, count:] = pivots.prod() * _of_two(last)
    return np.where(is_odd, -1, 1) * (left.T @ inner @ right.T)[:count, :count]
