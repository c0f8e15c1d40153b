"""What follows from singular values: ranks, pseudo-inverses and least squares.

Singular vectors and eigenvectors are left out, since their signs are LAPACK's own choice.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from graphkiln.frontend.numpy_ops.arguments import NO_VALUE
from graphkiln.frontend.numpy_ops.broadcasting import replaced, resized
from graphkiln.frontend.numpy_ops.ranges import eye
from graphkiln.frontend.numpy_ops.registry import unsupported
from graphkiln.frontend.numpy_ops.routines.common import as_numpy, folding, require
from graphkiln.frontend.numpy_ops.routines.linalg.jacobi import decomposed
from graphkiln.frontend.numpy_ops.routines.linalg.stacks import (
    as_matrices,
    as_square,
    for_each_matrix,
    real_dtype,
    result_dtype,
)
from graphkiln.frontend.numpy_ops.statistics import squared
from graphkiln.frontend.trace import active_trace
from graphkiln.frontend.values import from_size
from graphkiln.ir.types import FLOAT64


def _longer_side(x: Any) -> Any:
    return from_size(active_trace().facts.maximum(*x.dims[-2:]))


@folding(np.linalg.svdvals)
def svdvals(x: Any, /) -> Any:
    stack = as_matrices(x)
    kind = (active_trace().facts.minimum(*stack.dims[-2:]),), real_dtype(result_dtype(stack))
    return for_each_matrix(lambda matrix: [decomposed(matrix).singular_values], [stack], kind)[0]


@folding(np.linalg.svd)
def svd(a: Any, full_matrices: bool = True, compute_uv: bool = True) -> Any:
    if compute_uv:
        raise unsupported("np.linalg.svd with singular vectors, whose signs are LAPACK's choice,")
    return svdvals(a)


@folding(np.linalg.eigvalsh)
def eigvalsh(a: Any, UPLO: str = "L") -> Any:
    def eigenvalues(matrix: Any) -> list[Any]:
        below = np.tril(matrix if UPLO.upper() == "L" else matrix.T, -1)
        hermitian = below + below.T.conj() + np.diag(matrix.diagonal().real)
        # All eigenvalues are above minus this, so the shifted ones are singular values.
        bound = abs(hermitian).sum(1).max(initial=0)
        shift = np.where(bound == 0, 1, 1.125 * bound)
        shifted = hermitian + shift * eye(matrix.shape[0])
        return [decomposed(shifted).singular_values[::-1] - shift]

    require(UPLO.upper() in ("L", "U"), ValueError, "UPLO argument must be 'L' or 'U'")
    x = as_square(a)
    return for_each_matrix(eigenvalues, [x], (x.dims[-1:], real_dtype(result_dtype(x))))[0]


@folding(np.linalg.matrix_rank)
def matrix_rank(A: Any, tol: Any = None, *, rtol: Any = None) -> Any:
    require(tol is None or rtol is None, ValueError, "`tol` and `rtol` can't be both set.")
    x = as_numpy(A)
    if x.ndim < 2:
        raise unsupported("np.linalg.matrix_rank of a vector", "Write int(x.any()).")
    values = svdvals(x)
    if tol is None:
        rtol = _longer_side(x) * np.finfo(values.dtype).eps if rtol is None else rtol
        tol = values.max(-1, initial=0) * rtol
    return np.count_nonzero(values > as_numpy(tol)[..., None], axis=-1)


@folding(np.linalg.cond)
def cond(x: Any) -> Any:
    values = svdvals(x)
    require(as_numpy(x).size > 0, LinAlgError, "cond is not defined on empty arrays")
    ratio = values[..., 0] / values[..., -1]
    return np.where(np.isnan(ratio), np.inf, ratio)[()]


@folding(np.linalg.pinv)
def pinv(a: Any, rcond: Any = None, *, rtol: Any = NO_VALUE) -> Any:
    require(rcond is None or rtol is NO_VALUE, ValueError, "`rtol` and `rcond` can't be both set.")
    x = as_matrices(a)
    if rcond is None:
        rcond = _longer_side(x) * np.finfo(x.dtype).eps if rtol is None else rtol
    cutoff = as_numpy(1e-15 if rcond is NO_VALUE else rcond)
    if cutoff.ndim:
        raise unsupported("np.linalg.pinv with an array of cutoffs", "Pass one number.")

    def invert(matrix: Any) -> list[Any]:
        return [decomposed(matrix, with_rotation=True).pseudo_inverse(cutoff)]

    return for_each_matrix(invert, [x], (x.dims[:-3:-1], result_dtype(x)))[0]


@folding(np.linalg.lstsq)
def lstsq(a: Any, b: Any, rcond: Any = None) -> Any:
    matrix, given = as_numpy(a), as_numpy(b)
    require(matrix.ndim == 2 and given.ndim in (1, 2), LinAlgError, "lstsq takes two matrices")
    dtype, (height, width) = result_dtype(matrix, given), matrix.shape
    fitted = replaced(given.dims, 0, matrix.dims[0])
    given = resized(given, fitted, "Incompatible dimensions", LinAlgError)
    epsilon, real = np.finfo(FLOAT64).eps, real_dtype(dtype)
    rcond = epsilon * _longer_side(matrix) if rcond is None else as_numpy(rcond, FLOAT64)
    cutoff = np.where((rcond > 0) & (rcond < 1), rcond, epsilon / 2)
    parts = decomposed(matrix.astype(np.result_type(matrix.dtype, FLOAT64)), with_rotation=True)
    x, rank = parts.pseudo_inverse(cutoff) @ given, parts.kept(cutoff).sum(dtype=np.int32)
    residuals = np.atleast_1d(squared(given - matrix @ x).sum(0))
    residuals = residuals[: residuals.size * ((rank == width) & (height > width))]
    return x.astype(dtype), residuals.astype(real), rank, parts.singular_values.astype(real)
