"""The QR factorisation, by LAPACK's reflections, so that the signs are NumPy's too."""

from __future__ import annotations

from typing import Any

import numpy as np

from graphkiln.frontend.numpy_ops.ranges import eye
from graphkiln.frontend.numpy_ops.registry import implements, unsupported
from graphkiln.frontend.numpy_ops.routines.common import empty, zeros
from graphkiln.frontend.numpy_ops.routines.linalg.stacks import (
    as_matrices,
    for_each_matrix,
    result_dtype,
)
from graphkiln.frontend.numpy_ops.routines.loops import each
from graphkiln.frontend.numpy_ops.statistics import squared
from graphkiln.frontend.trace import active_trace, suspended
from graphkiln.frontend.values import from_size


def _reflect(block: Any, normal: Any, weight: Any, products: Any) -> None:
    """Multiply by `I - weight * outer(normal, normal.conj())`. `products` is room for a row."""
    products[...] = weight * (normal.conj()[:, None] * block).sum(0)
    block -= normal[:, None] * products


def _factors(matrix: Any, count: Any, inner: Any) -> tuple[Any, Any]:
    """Q and R after `count` reflections, with `inner` as the size that they share."""
    (height, width), dtype = matrix.shape, matrix.dtype
    r, q = matrix.copy(), eye(height, inner, dtype=dtype)
    normals, weights = zeros((count, height), dtype), empty(count, dtype)
    r_row, q_row, negated = empty(width, dtype), empty(inner, dtype), zeros(inner, bool)

    def clear_column(k: Any) -> None:
        first, rest = r[k, k], r[k + 1 :, k]
        largest = abs(r[k:, k]).max(initial=0)
        image = -np.copysign(largest * np.sqrt(squared(r[k:, k] / largest).sum()), first.real)
        is_clear = ~np.any(rest != 0) & (first.imag == 0)
        # LAPACK leaves a clear column alone. To have slopes, it is reflected and negated again.
        stays = is_clear & ~((largest > 0) & (largest < np.inf))
        negated[k] = is_clear & ~stays
        weights[k] = np.where(stays, 0, (image - first) / image)
        normals[k, k], normals[k, k + 1 :] = 1, np.where(stays, 0, rest / (first - image))
        r[k, k] = np.where(stays, first, image)
        _reflect(r[k:, k + 1 :], normals[k, k:], weights[k].conj(), r_row[k + 1 :])

    def accumulate(number: Any) -> None:
        k = count - 1 - number
        _reflect(q[k:, k:], normals[k, k:], weights[k], q_row[k:])

    each(count, clear_column, r, normals, weights, r_row, negated)
    each(count, accumulate, q, q_row)
    r = np.triu(np.where(negated[:, None], 0 - r[:inner], r[:inner]))
    return np.where(negated, 0 - q, q), r


@implements(np.linalg.qr)
def qr(a: Any, mode: str = "reduced") -> Any:
    if mode not in ("reduced", "complete", "r"):
        raise unsupported(f"np.linalg.qr with mode={mode!r}", "Use 'reduced', 'complete' or 'r'.")
    x = as_matrices(a)
    (height, width), dtype = x.dims[-2:], result_dtype(x)
    count = active_trace().facts.minimum(height, width)
    inner = height if mode == "complete" else count
    q, r = for_each_matrix(
        lambda matrix: _factors(matrix, from_size(count), from_size(inner)),
        [x],
        ((height, inner), dtype),
        ((inner, width), dtype),
    )
    with suspended():
        result_type = type(np.linalg.qr([[1]]))
    return r if mode == "r" else result_type(q, r)
