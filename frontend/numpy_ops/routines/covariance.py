"""Covariance and correlation matrices."""

from __future__ import annotations

from typing import Any

import numpy as np

from graphkiln.frontend.errors import TraceError, mirrored
from graphkiln.frontend.numpy_ops.broadcasting import resized
from graphkiln.frontend.numpy_ops.registry import implements
from graphkiln.frontend.numpy_ops.routines.common import as_numpy, require, zeros
from graphkiln.ir.types import FLOAT64


def _variables(m: Any, y: Any, rowvar: bool, dtype: Any) -> Any:
    """A row for each variable, and a column for each observation."""
    given = [as_numpy(x) for x in (m, y) if x is not None]
    if any(x.ndim > 2 for x in given):
        raise mirrored(ValueError, "the observations have more than 2 dimensions")
    if dtype is None:
        dtype = np.result_type(FLOAT64, *(x.dtype for x in given))
    parts = []
    for position, x in enumerate(given):
        # NumPy takes a single row for one variable whatever `rowvar` says, or did so before 2.2.
        keeps_one_row = position > 0 or np.lib.NumpyVersion(np.__version__) < "2.2.0"
        turns = not rowvar and x.ndim == 2 and not (keeps_one_row and x.dims[0] == 1)
        if turns and keeps_one_row:
            require(x.shape[0] != 1, TraceError, "an unknown number of observations cannot be 1")
        parts.append(as_numpy(x.T if turns else x, dtype, ndmin=2))
    return np.concatenate(parts) if parts[1:] else parts[0]


def _as_weights(weights: Any, x: Any, name: str) -> Any:
    problem = f"incompatible numbers of samples and {name}"
    vector: Any = resized(as_numpy(weights, FLOAT64), x.dims[1:], problem, RuntimeError)
    require(~(vector < 0), ValueError, f"{name} cannot be negative")
    return vector


@implements(np.cov)
def cov(
    m: Any,
    y: Any = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: Any = None,
    fweights: Any = None,
    aweights: Any = None,
    *,
    dtype: Any = None,
) -> Any:
    x = _variables(m, y, rowvar, dtype)
    if x.dims[0] == 0:
        return zeros((0, 0), FLOAT64)
    ddof = int(not bias) if ddof is None else ddof
    require(ddof % 1 == 0, ValueError, "ddof must be integer")
    weights = None
    if fweights is not None:
        require(as_numpy(fweights, FLOAT64) % 1 == 0, TypeError, "fweights must be integer")
        weights = _as_weights(fweights, x, "fweights")
    if aweights is not None:
        aweights = _as_weights(aweights, x, "aweights")
        weights = aweights if weights is None else weights * aweights
    centred = (x - np.average(x, 1, weights, keepdims=True)).astype(x.dtype, casting="same_kind")
    if weights is None:
        freedom, weighted = x.shape[1] - ddof, centred
    else:
        total, weighted = weights.sum(), centred * weights
        freedom = total - ddof * (1 if aweights is None else (weights * aweights).sum() / total)
    result = centred @ weighted.T.conj()
    result *= 1 / np.maximum(as_numpy(freedom, FLOAT64), 0)
    return _without_lone_variable(result)


def _without_lone_variable(matrix: Any) -> Any:
    """NumPy drops the axes if there is one variable, so an unknown number must not be that."""
    if matrix.dims == (1, 1):
        return matrix.reshape(())
    problem = "np.cov of one variable has no axes, so the number of variables cannot be unknown"
    require(matrix.shape[0] != 1, TraceError, problem)
    return matrix


@implements(np.corrcoef)
def corrcoef(x: Any, y: Any = None, rowvar: bool = True, *, dtype: Any = None) -> Any:
    result = cov(x, y, rowvar, dtype=dtype)
    if not result.ndim:
        return result / result
    deviation = np.sqrt(result.diagonal().real)
    result = result / deviation[:, None] / deviation
    for part in (result.real, result.imag) if result.dtype.kind == "c" else (result,):
        np.clip(part, -1, 1, out=part)
    return result
