"""The arguments of `np.linalg`: their dtypes, their shapes, and stacks of matrices."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from graphkiln.frontend.errors import mirrored
from graphkiln.frontend.numpy_ops.broadcasting import resized
from graphkiln.frontend.numpy_ops.routines.common import as_numpy, empty
from graphkiln.frontend.numpy_ops.routines.loops import each
from graphkiln.frontend.values import TracedArray, from_size
from graphkiln.frontend.values.terms import reshaped
from graphkiln.ir.sizes import Shape, product
from graphkiln.ir.types import FLOAT16, FLOAT64, DType


def as_matrices(a: Any) -> Any:
    x = as_numpy(a)
    if x.ndim < 2:
        problem = f"{x.ndim}-dimensional array given. Array must be at least two-dimensional"
        raise mirrored(LinAlgError, problem)
    return x


def as_square(a: Any) -> Any:
    x = as_matrices(a)
    side = x.dims[-1] if isinstance(x.dims[-1], int) else x.dims[-2]
    problem = "Last 2 dimensions of the array must be square"
    return resized(x, (*x.dims[:-2], side, side), problem, LinAlgError)


def result_dtype(*arrays: Any) -> DType:
    if any(x.dtype == FLOAT16 for x in arrays):
        raise mirrored(TypeError, "array type float16 is unsupported in linalg")
    return np.result_type(*(x.dtype if x.dtype.kind in "fc" else FLOAT64 for x in arrays))


def real_dtype(dtype: DType) -> DType:
    return np.finfo(dtype).dtype


def for_each_matrix(
    compute: Callable[..., Sequence[Any]], stacks: Sequence[Any], *kinds: tuple[Shape, DType]
) -> list[Any]:
    """Stacks of what `compute` gives, which has a shape and a dtype from `kinds` for each result.

    Like NumPy it computes in double precision, whatever the dtypes.
    """
    batch, working = stacks[0].dims[:-2], np.result_type(FLOAT64, *(x.dtype for x in stacks))
    count = math.prod(stacks[0].shape[:-2])

    def in_a_row(x: Any, shape: Shape) -> Any:
        return TracedArray.of(reshaped(x.read(), (product(batch), *shape)))

    sources = [in_a_row(x, x.dims[-2:]) for x in stacks]
    results = [empty((count, *map(from_size, shape)), dtype) for shape, dtype in kinds]

    def compute_one(k: Any) -> None:
        found = compute(*(source[k].astype(working) for source in sources))
        for result, part in zip(results, found, strict=True):
            result[k] = part

    each(count, compute_one, *results)
    return [TracedArray.of(reshaped(x.read(), batch + x.dims[1:]))[()] for x in results]
