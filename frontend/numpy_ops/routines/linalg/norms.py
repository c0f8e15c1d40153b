"""Norms of vectors and of matrices."""

from __future__ import annotations

from typing import Any

import numpy as np

from graphkiln.frontend.errors import mirrored
from graphkiln.frontend.numpy_ops.arguments import as_axes
from graphkiln.frontend.numpy_ops.registry import implements
from graphkiln.frontend.numpy_ops.routines.common import as_numpy
from graphkiln.frontend.numpy_ops.routines.linalg.spectra import svdvals
from graphkiln.frontend.numpy_ops.statistics import squared
from graphkiln.frontend.values import Traced
from graphkiln.ir.types import FLOAT64

Axes = tuple[int, ...]


def _as_inexact(x: Any) -> Any:
    array = as_numpy(x)
    return array if array.dtype.kind in "fc" else array.astype(FLOAT64)


def _as_order(order: Any) -> Any:
    return order.concrete("as the order of a norm") if isinstance(order, Traced) else order


def _largest(sizes: Any, axes: Axes) -> Any:
    # Since 2.3 NumPy gives zero for no elements, where it used to raise.
    start = {"initial": 0} if np.lib.NumpyVersion(np.__version__) >= "2.3.0" else {}
    return sizes.max(axes, keepdims=True, **start)


def _vector_norm(x: Any, order: Any, axes: Axes) -> Any:
    if isinstance(order, str):
        raise mirrored(ValueError, f"Invalid norm order '{order}' for vectors")
    if order is None or order == 2:
        return np.sqrt(squared(x).sum(axes, keepdims=True))
    sizes = abs(x)
    if order == np.inf:
        return _largest(sizes, axes)
    if order == -np.inf:
        return sizes.min(axes, keepdims=True)
    if order in (0, 1):
        return (sizes if order else (x != 0).astype(sizes.dtype)).sum(axes, keepdims=True)
    sizes **= order
    return sizes.sum(axes, keepdims=True) ** np.reciprocal(order, dtype=sizes.dtype)


def _matrix_norm(x: Any, order: Any, axes: Axes) -> Any:
    if order in (None, "fro", "f"):
        return _vector_norm(x, 2, axes)
    if order in (2, -2, "nuc"):
        values = svdvals(np.moveaxis(x, axes, (-2, -1)))[..., None]
        if order == "nuc":
            return np.moveaxis(values.sum(-2, keepdims=True), (-2, -1), axes)
        extreme = _largest(values, (-2,)) if order > 0 else values.min(-2, keepdims=True)
        return np.moveaxis(extreme, (-2, -1), axes)
    if order not in (1, -1, np.inf, -np.inf):
        raise mirrored(ValueError, "Invalid norm order for matrices.")
    summed, compared = axes if abs(order) == 1 else axes[::-1]
    sums = abs(x).sum(summed, keepdims=True)
    return _largest(sums, (compared,)) if order > 0 else sums.min(compared, keepdims=True)


def _finished(norms: Any, axes: Axes, keepdims: Any) -> Any:
    return norms if keepdims else np.squeeze(norms, axes).copy("K")[()]


@implements(np.linalg.norm)
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    array, order = _as_inexact(x), _as_order(ord)
    axes = as_axes(axis, array.ndim)
    if len(axes) == 1 or (axis is None and order is None):
        return _finished(_vector_norm(array, order, axes), axes, keepdims)
    if len(axes) != 2:
        raise mirrored(ValueError, "Improper number of dimensions to norm.")
    return _finished(_matrix_norm(array, order, axes), axes, keepdims)


@implements(np.linalg.vector_norm)
def vector_norm(x: Any, /, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Any:
    array = _as_inexact(x)
    axes = as_axes(axis, array.ndim)
    return _finished(_vector_norm(array, _as_order(ord), axes), axes, keepdims)


implements(np.linalg.matrix_norm)(
    lambda x, /, *, keepdims=False, ord="fro": norm(x, ord, (-2, -1), keepdims)
)
