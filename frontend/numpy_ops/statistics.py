"""Means, variances and other summaries, in the steps and the dtypes that NumPy takes."""

from __future__ import annotations

import inspect
from typing import Any

import numpy as np

from graphkiln.frontend.complex_parts import COMPLEX64
from graphkiln.frontend.errors import mirrored
from graphkiln.frontend.numpy_ops.arguments import (
    NO_VALUE,
    as_axes,
    as_operand,
    delivered,
    optional_dtype,
)
from graphkiln.frontend.numpy_ops.broadcasting import resized, stretched
from graphkiln.frontend.numpy_ops.reductions import reduce
from graphkiln.frontend.numpy_ops.registry import implements
from graphkiln.frontend.numpy_ops.shapes import expand_dims, transpose
from graphkiln.frontend.numpy_ops.ufuncs import apply_ufunc, map_elements
from graphkiln.frontend.values import NumPyValue, Term, TracedArray, as_array, from_size
from graphkiln.frontend.values.convert import as_ndarray
from graphkiln.frontend.values.terms import inverse
from graphkiln.ir.floats import kind_of, working_dtype
from graphkiln.ir.graph import elementwise
from graphkiln.ir.sizes import product
from graphkiln.ir.types import BOOL, FLOAT32, FLOAT64, INT64, DType


def _count(x: TracedArray, axis: Any, keepdims: Any, where: Any) -> Any:
    if where is True or where is NO_VALUE:
        return from_size(product(x.dims[k] for k in as_axes(axis, x.ndim)))
    return reduce(np.add, stretched(as_ndarray(where), x.dims), axis, INT64, None, keepdims)


def _divided(total: NumPyValue, count: Any, dtype: DType | None = None) -> Any:
    """`total / count` in the dtype of `total`, or rounded further to `dtype`."""
    real = FLOAT32 if working_dtype(total.dtype) in (FLOAT32, COMPLEX64) else FLOAT64

    def divide(x: Term, n: Term) -> Term:
        quotient = Term.from_parts(x.real / n, x.imag / n) if x.dtype.kind == "c" else x / n
        return quotient.cast(total.dtype).cast(total.dtype if dtype is None else dtype)

    return map_elements(
        divide, [total, count], [total.dtype if total.dtype.kind == "c" else real, real]
    )


@implements(np.mean, method="mean")
def mean(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    *,
    where: Any = True,
) -> NumPyValue:
    x, result_dtype = as_ndarray(a), optional_dtype(dtype)
    working = result_dtype
    if result_dtype is None:
        result_dtype = x.dtype if kind_of(x.dtype) in "fc" else FLOAT64
        working = working_dtype(result_dtype)
    total = reduce(np.add, x, axis, working, None, keepdims, NO_VALUE, where)
    return delivered(_divided(total, _count(x, axis, keepdims, where), result_dtype), out)


def squared(x: Any) -> Any:
    """`abs(x) ** 2`, with no root taken."""
    return x.real * x.real + x.imag * x.imag if x.dtype.kind == "c" else x * x


def _variance(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: Any = 0,
    keepdims: Any = False,
    *,
    where: Any = True,
    mean: Any = NO_VALUE,
    correction: Any = NO_VALUE,
) -> NumPyValue:
    x = as_ndarray(a)
    if correction is not NO_VALUE:
        if type(ddof) is not int or ddof:
            raise mirrored(ValueError, "ddof and correction can't be provided simultaneously.")
        ddof = correction
    if dtype is None and kind_of(x.dtype) not in "fc":
        dtype = FLOAT64
    if mean is NO_VALUE or mean is None:
        total = reduce(np.add, x, axis, dtype, None, True, NO_VALUE, where)
        mean = _divided(total, _count(x, axis, True, where))
    deviations = apply_ufunc(np.subtract, x, mean)
    squares = map_elements(squared, [deviations], [deviations.dtype])
    total = reduce(np.add, squares, axis, dtype, None, keepdims, NO_VALUE, where)
    freedom = _count(x, axis, keepdims, where) - ddof
    freedom = max(freedom, 0) if type(freedom) in (int, float) else np.maximum(freedom, 0)
    return delivered(_divided(total, freedom), out)


implements(np.var, method="var")(_variance)


@implements(np.std, method="std")
def std(
    a: Any, axis: Any = None, dtype: Any = None, out: Any = None, *args: Any, **kwargs: Any
) -> Any:
    variance = _variance(a, axis, dtype, None, *args, **kwargs)
    working = variance.dtype if kind_of(variance.dtype) in "fc" else FLOAT64

    def root(x: Term) -> Term:
        return x.apply(elementwise.sqrt).cast(variance.dtype)

    return delivered(map_elements(root, [variance], [working]), out)


std.__signature__ = inspect.signature(_variance)  # type: ignore[attr-defined]


@implements(np.average)
def average(
    a: Any, axis: Any = None, weights: Any = None, returned: bool = False, *, keepdims: Any = False
) -> Any:
    x = as_ndarray(a)
    result: Any
    if weights is None:
        result = mean(x, axis, keepdims=keepdims)
        # NumPy finds the count by this division, which raises if the result is empty.
        count = as_operand(from_size(product(x.dims)) / result.size)
        scale = map_elements(lambda n: n, [count], [result.dtype])
    else:
        w = _aligned_weights(as_ndarray(weights), x, axis)
        dtype = np.result_type(x.dtype, w.dtype, *([] if kind_of(x.dtype) in "fc" else [FLOAT64]))
        scale = reduce(np.add, w, axis, dtype, None, keepdims)
        nonzero = Term(scale.read()).differs(0).reduce("bitwise_and")
        nonzero.require(ZeroDivisionError, "Weights sum to zero, can't be normalized")
        weighted = apply_ufunc(np.multiply, x, w, dtype=dtype)
        result = reduce(np.add, weighted, axis, None, None, keepdims) / scale
    if returned and result.dims:
        scale = TracedArray.of(stretched(as_ndarray(scale), result.dims).read())
    return (result, scale) if returned else result


def _aligned_weights(w: TracedArray, x: TracedArray, axis: Any) -> TracedArray:
    if axis is None:
        return resized(
            w, x.dims, "Axis must be specified when shapes of a and weights differ", TypeError
        )
    problem = "Shape of weights must be consistent with shape of a along specified axis"
    if w.ndim == x.ndim:
        return resized(w, x.dims, problem)
    axes = as_axes(axis, x.ndim)
    w = transpose(resized(w, tuple(x.dims[k] for k in axes), problem), inverse(axes))
    return expand_dims(w, [k for k in range(x.ndim) if k not in axes])


@implements(np.ptp)
def peak_to_peak(a: Any, axis: Any = None, out: Any = None, keepdims: Any = False) -> Any:
    ends = [reduce(end, a, axis, None, None, keepdims) for end in (np.maximum, np.minimum)]
    return apply_ufunc(np.subtract, *ends, out=out)


@implements(np.count_nonzero)
def count_nonzero(a: Any, axis: Any = None, *, keepdims: Any = False) -> NumPyValue:
    nonzero = map_elements(lambda x: x, [as_array(a)], [BOOL])
    return reduce(np.add, nonzero, axis, INT64, None, keepdims)
