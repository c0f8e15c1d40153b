"""Solving, inverting, determinants, and products of matrices."""

from __future__ import annotations

from functools import reduce
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from graphkiln.frontend.numpy_ops.broadcasting import (
    broadcast_shapes,
    replaced,
    resized,
    stretched,
)
from graphkiln.frontend.numpy_ops.ranges import eye
from graphkiln.frontend.numpy_ops.registry import implements
from graphkiln.frontend.numpy_ops.routines.common import as_numpy, folding, require
from graphkiln.frontend.numpy_ops.routines.linalg.cofactors import cofactors
from graphkiln.frontend.numpy_ops.routines.linalg.elimination import (
    cholesky_factor,
    pivots,
    solution,
)
from graphkiln.frontend.numpy_ops.routines.linalg.stacks import (
    as_square,
    for_each_matrix,
    real_dtype,
    result_dtype,
)
from graphkiln.frontend.numpy_ops.routines.loops import with_backward
from graphkiln.frontend.trace import suspended
from graphkiln.frontend.values.convert import static_int


@folding(np.linalg.solve)
def solve(a: Any, b: Any) -> Any:
    x, given = as_square(a), as_numpy(b)
    dtype = result_dtype(x, given)
    require(given.ndim > 0, ValueError, "solve: the right-hand side has no dimensions")
    y = given[:, None] if given.ndim == 1 else given
    problem = "solve: the right-hand side must have as many rows as the matrix"
    y = resized(y, replaced(y.dims, y.ndim - 2, x.dims[-1]), problem)
    batch = broadcast_shapes([x.dims[:-2], y.dims[:-2]])
    stacks = [stretched(z, batch + z.dims[-2:]) for z in (x, y)]
    (result,) = for_each_matrix(lambda a, b: [solution(a, b)], stacks, (y.dims[-2:], dtype))
    return result[..., 0].copy() if given.ndim == 1 else result


@folding(np.linalg.inv)
def inv(a: Any) -> Any:
    def invert(matrix: Any) -> list[Any]:
        return [solution(matrix, eye(matrix.shape[0], dtype=matrix.dtype))]

    x = as_square(a)
    return for_each_matrix(invert, [x], (x.dims[-2:], result_dtype(x)))[0]


def _sign_and_logarithm(matrix: Any) -> list[Any]:
    diagonal, is_odd = pivots(matrix)
    is_singular, sizes = np.any(diagonal == 0), abs(diagonal)
    signs = diagonal / sizes if matrix.dtype.kind == "c" else np.where(diagonal < 0, -1.0, 1.0)
    sign = np.where(is_odd, -signs.prod(), signs.prod())
    return [np.where(is_singular, 0, sign), np.where(is_singular, -np.inf, np.log(sizes).sum())]


@implements(np.linalg.slogdet)
def slogdet(a: Any) -> Any:
    x = as_square(a)
    dtype = result_dtype(x)
    with suspended():
        result_type = type(np.linalg.slogdet([[1]]))
    kinds = ((), dtype), ((), real_dtype(dtype))
    return result_type(*for_each_matrix(_sign_and_logarithm, [x], *kinds))


@folding(np.linalg.det)
def det(a: Any) -> Any:
    def determinant(matrix: Any) -> list[Any]:
        # Unlike a product of pivots, this overflows only if the result does.
        sign, logarithm = _sign_and_logarithm(matrix)
        value = sign * np.exp(logarithm)
        return [with_backward(value, matrix, lambda grad: grad * cofactors(matrix).conj())]

    x = as_square(a)
    return for_each_matrix(determinant, [x], ((), result_dtype(x)))[0]


@folding(np.linalg.cholesky)
def cholesky(a: Any, /, *, upper: bool = False) -> Any:
    def factor(matrix: Any) -> list[Any]:
        return [cholesky_factor(matrix.T).T if upper else cholesky_factor(matrix)]

    x = as_square(a)
    return for_each_matrix(factor, [x], (x.dims[-2:], result_dtype(x)))[0]


@implements(np.linalg.matrix_power)
def matrix_power(a: Any, n: Any) -> Any:
    x, exponent = as_square(a), static_int(n, "as the exponent of a matrix")
    if exponent == 0:
        result = np.empty_like(x)
        result[...] = eye(x.shape[-1], dtype=x.dtype)
        return result
    squares = [inv(x) if exponent < 0 else x]
    while len(squares) < abs(exponent).bit_length():
        squares.append(squares[-1] @ squares[-1])
    return reduce(np.matmul, [square for k, square in enumerate(squares) if abs(exponent) >> k & 1])


@implements(np.linalg.multi_dot)
def multi_dot(arrays: Any) -> Any:
    factors = [as_numpy(x) for x in arrays]
    require(len(factors) >= 2, ValueError, "Expecting at least two arrays.")
    if len(factors) > 2:
        ranks = [x.ndim for x in factors]
        fits = set(ranks[1:-1]) == {2} and {ranks[0], ranks[-1]} <= {1, 2}
        require(fits, LinAlgError, "all arrays but a first or last vector must be two-dimensional")
    # A vector at the end keeps every product small.
    if factors[-1].ndim == 1:
        return reduce(lambda right, left: np.dot(left, right), reversed(factors))
    return reduce(np.dot, factors)


@implements(np.linalg.outer)
def outer(x1: Any, x2: Any, /) -> Any:
    x, y = as_numpy(x1), as_numpy(x2)
    require(x.ndim == y.ndim == 1, ValueError, "Input arrays must be one-dimensional")
    return np.outer(x, y)


implements(np.linalg.cross)(lambda x1, x2, /, *, axis=-1: np.cross(as_numpy(x1), x2, axis=axis))
implements(np.linalg.diagonal)(lambda x, /, *, offset=0: as_numpy(x).diagonal(offset, -2, -1))
implements(np.linalg.trace)(
    lambda x, /, *, offset=0, dtype=None: as_numpy(x).trace(offset, -2, -1, dtype)
)
