"""Polynomials as arrays of coefficients, the highest power first."""

from __future__ import annotations

from typing import Any

import numpy as np

from graphkiln.frontend.errors import mirrored
from graphkiln.frontend.numpy_ops.arguments import promoted
from graphkiln.frontend.numpy_ops.broadcasting import broadcast_shapes
from graphkiln.frontend.numpy_ops.registry import implements
from graphkiln.frontend.numpy_ops.routines.common import (
    arange,
    as_numpy,
    empty,
    folding,
    require,
    zeros,
)
from graphkiln.frontend.numpy_ops.routines.linalg.spectra import lstsq
from graphkiln.frontend.numpy_ops.routines.loops import each
from graphkiln.frontend.values import from_size
from graphkiln.frontend.values.convert import static_int
from graphkiln.ir.types import INT64

# Up to this many coefficients, Horner's rule is written out and so becomes one kernel.
_MOST_UNROLLED_TERMS = 24


@implements(np.polyval)
def polyval(p: Any, x: Any) -> Any:
    coefficients, points = as_numpy(p), as_numpy(x)
    if not coefficients.ndim:
        raise mirrored(TypeError, "iteration over a 0-d array")
    if coefficients.dims[0] == 0:
        return np.zeros_like(points)
    shape = broadcast_shapes([points.dims, coefficients.dims[1:]])
    result = zeros(tuple(map(from_size, shape)), promoted([points, coefficients]))

    def horner(k: Any) -> None:
        result[...] = result * points + coefficients[k]

    each(coefficients.shape[0], horner, result, unroll=_MOST_UNROLLED_TERMS)
    return result[()]


@implements(np.vander)
def vander(x: Any, N: Any = None, increasing: bool = False) -> Any:
    points = as_numpy(x)
    require(points.ndim == 1, ValueError, "x must be a one-dimensional array or sequence.")
    dtype = np.promote_types(points.dtype, INT64)
    result = empty((points.size, points.size if N is None else N), dtype)
    powers = result if increasing else result[:, ::-1]
    powers[:, :1], powers[:, 1:] = 1, points[:, None]
    powers[:, 1:] = powers[:, 1:].cumprod(1)
    return result


@implements(np.polyder)
def polyder(p: Any, m: Any = 1) -> Any:
    coefficients, order = as_numpy(p), static_int(m, "as the order of a derivative")
    require(order >= 0, ValueError, "Order of derivative must be positive (see polyint)")
    for _ in range(order):
        coefficients = coefficients[:-1] * arange(coefficients.shape[0] - 1, 0, -1)
    return coefficients


@folding(np.polyfit)
def polyfit(x: Any, y: Any, deg: Any, rcond: Any = None, *, w: Any = None) -> Any:
    points, heights = as_numpy(as_numpy(x) + 0.0), as_numpy(as_numpy(y) + 0.0)
    require(deg >= 0, ValueError, "expected deg >= 0")
    problem = "x and w must be vectors, and y a vector or a matrix, all of one length above zero"
    weights = np.ones_like(points) if w is None else as_numpy(as_numpy(w) + 0.0)
    require(points.ndim == weights.ndim == 1 and heights.ndim in (1, 2), TypeError, problem)
    count = points.size
    require((count > 0) & (heights.shape[0] == count) & (weights.size == count), TypeError, problem)
    powers = vander(points, deg + 1) * weights[:, None]
    heights = heights if w is None else (heights.T * weights).T
    # Columns of one length make the problem as well conditioned as scaling can.
    scale = np.sqrt((powers * powers).sum(0))
    rcond = count * np.finfo(points.dtype).eps if rcond is None else rcond
    return (lstsq(powers / scale, heights, rcond)[0].T / scale).T
