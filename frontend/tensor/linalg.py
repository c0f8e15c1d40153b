"""`gk.linalg`: products of tensors."""

from __future__ import annotations

from typing import Any

import numpy as np

from graphkiln.frontend.tensor.backend import current_version, xp
from graphkiln.frontend.tensor.norms import global_norm as global_norm
from graphkiln.frontend.tensor.norms import l2_normalize as l2_normalize
from graphkiln.frontend.tensor.operands import as_array, integer, integers, is_sequence, same_dtype
from graphkiln.frontend.tensor.parts import band_part as band_part
from graphkiln.frontend.tensor.tensor import Tensor, wrap

__all__ = ["einsum", "matmul", "matrix_transpose", "matvec", "norm", "tensordot"]


def _oriented(array: Any, transpose: bool, adjoint: bool) -> Any:
    if transpose and adjoint:
        raise ValueError("an operand is either transposed or adjoint, not both")
    if adjoint and array.dtype.kind == "c":
        array = xp.conjugate(array)
    return xp.swapaxes(array, -1, -2) if transpose or adjoint else array


def matmul(
    a: Any,
    b: Any,
    transpose_a: bool = False,
    transpose_b: bool = False,
    adjoint_a: bool = False,
    adjoint_b: bool = False,
    name: str | None = None,
) -> Tensor:
    left, right = same_dtype((a, b))
    left, right = _oriented(left, transpose_a, adjoint_a), _oriented(right, transpose_b, adjoint_b)
    return wrap(xp.matmul(left, right))


def matvec(
    a: Any, b: Any, transpose_a: bool = False, adjoint_a: bool = False, name: str | None = None
) -> Tensor:
    matrix, vector = same_dtype((a, b))
    return wrap(xp.matmul(_oriented(matrix, transpose_a, adjoint_a), vector[..., None])[..., 0])


def matrix_transpose(a: Any, name: str | None = None) -> Tensor:
    return wrap(xp.copy(xp.swapaxes(as_array(a), -1, -2)))


def einsum(
    equation: str, *inputs: Any, optimize: str = "greedy", name: str | None = None
) -> Tensor:
    result = xp.einsum(equation, *same_dtype(inputs), optimize=len(inputs) > 2 and optimize)
    # With one input the result may be a view of it.
    return wrap(xp.copy(result) if len(inputs) == 1 else result)


def tensordot(a: Any, b: Any, axes: Any, name: str | None = None) -> Tensor:
    axes = tuple(map(integers, axes)) if is_sequence(axes) else integer(axes)
    return wrap(xp.tensordot(*same_dtype((a, b)), axes))


def norm(
    tensor: Any,
    ord: str | float = "euclidean",
    axis: Any = None,
    keepdims: bool = False,
    name: str | None = None,
) -> Tensor:
    """A vector norm along `axis`, or of all elements. A pair of axes gives a matrix norm."""
    array, axes = as_array(tensor), None if axis is None else integers(axis)
    order = None if ord in ("euclidean", "fro") else ord
    if axes is not None:
        return wrap(current_version(np.linalg.norm)(array, order, axes, keepdims))
    result = current_version(np.linalg.norm)(xp.ravel(array), order)
    return wrap(xp.reshape(result, (1,) * array.ndim) if keepdims else result)
