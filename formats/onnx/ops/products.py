"""Matrix products."""

from __future__ import annotations

import numpy as np

from graphkiln.formats.onnx.ops.common import widened
from graphkiln.formats.onnx.ops.registry import Tensor, op
from graphkiln.frontend.tensor.backend import require


@op("MatMul")
def matmul(a: Tensor, b: Tensor) -> Tensor:
    return a @ b


@op("Gemm", ignores=("broadcast",))
def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float,
    beta: float,
    transA: int,
    transB: int,
) -> Tensor:
    require(b.ndim == 2, "B must be a matrix")
    result = widened(a.mT if transA and a.ndim > 1 else a) @ widened(b.T if transB else b)
    if alpha != 1:
        result = result * alpha
    if c is not None and beta != 0:
        term = np.broadcast_to(widened(c), result.shape)
        result = result + (term if beta == 1 else term * beta)
    return result.astype(a.dtype)


@op("Einsum")
def einsum(*operands: Tensor, equation: str) -> Tensor:
    result = np.einsum(equation.replace(" ", ""), *map(widened, operands))
    return result.astype(operands[0].dtype)


@op("Det")
def determinant(x: Tensor) -> Tensor:
    return np.linalg.det(widened(x)).astype(x.dtype)
