"""Ops that make tensors from sizes and numbers."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from graphkiln.frontend.tensor.backend import is_traced, without_gradient, xp
from graphkiln.frontend.tensor.operands import (
    as_array,
    integer,
    integers,
    natural_dtype,
    owned_array,
    unwrap,
)
from graphkiln.frontend.tensor.string_arrays import is_string_dtype
from graphkiln.frontend.tensor.tensor import Tensor, wrap
from graphkiln.ir.floats import kind_of
from graphkiln.ir.strings import STRING

__all__ = [
    "cast",
    "eye",
    "fill",
    "identity",
    "linspace",
    "one_hot",
    "ones",
    "ones_like",
    "range",
    "stop_gradient",
    "zeros",
    "zeros_like",
]


def cast(x: Any, dtype: DTypeLike, name: str | None = None) -> Tensor:
    array = as_array(x)
    if array.dtype == STRING or is_string_dtype(dtype):
        return Tensor(x, dtype)
    return wrap(array.astype(dtype))


def identity(input: Any, name: str | None = None) -> Tensor:
    return wrap(owned_array(input))


def stop_gradient(input: Any, name: str | None = None) -> Tensor:
    """`input`, as a constant in every gradient."""
    return wrap(without_gradient(owned_array(input)))


def zeros(shape: Any, dtype: DTypeLike = np.float32, name: str | None = None) -> Tensor:
    return fill(shape, "") if is_string_dtype(dtype) else wrap(xp.zeros(integers(shape), dtype))


def ones(shape: Any, dtype: DTypeLike = np.float32, name: str | None = None) -> Tensor:
    return wrap(xp.ones(integers(shape), dtype))


def fill(dims: Any, value: Any, name: str | None = None) -> Tensor:
    return wrap(xp.full(integers(dims), as_array(value)))


def zeros_like(input: Any, dtype: DTypeLike | None = None, name: str | None = None) -> Tensor:
    array = as_array(input)
    if array.dtype == STRING or is_string_dtype(dtype):
        return zeros(array.shape, STRING if dtype is None else dtype)
    return wrap(xp.zeros_like(array, dtype))


def ones_like(input: Any, dtype: DTypeLike | None = None, name: str | None = None) -> Tensor:
    return wrap(xp.ones_like(as_array(input), dtype))


def eye(
    num_rows: Any,
    num_columns: Any = None,
    batch_shape: Any = None,
    dtype: DTypeLike = np.float32,
    name: str | None = None,
) -> Tensor:
    shape = integers((num_rows, num_rows if num_columns is None else num_columns))
    batch = () if batch_shape is None else integers(batch_shape)
    return wrap(xp.broadcast_to(xp.eye(*shape, dtype=dtype), batch + shape))


def range(
    start: Any,
    limit: Any = None,
    delta: Any = 1,
    dtype: DTypeLike | None = None,
    name: str | None = None,
) -> Tensor:
    """The numbers from `start` up to `limit`, or from 0 up to `start`, in steps of `delta`."""
    bounds = (0, start, delta) if limit is None else (start, limit, delta)
    if not is_traced(unwrap(delta)) and delta == 0:
        raise ValueError("the step of a range cannot be 0")
    # Any float outranks any integer, and so int64 with float32 gives float32.
    widest = max(map(natural_dtype, bounds), key=lambda t: (kind_of(t) == "f", t.itemsize))
    dtype = widest if dtype is None else np.dtype(dtype)
    if "f" not in (kind_of(widest), kind_of(dtype)):
        return wrap(xp.arange(*integers(bounds), dtype=dtype))
    # TensorFlow counts the steps in the result's precision.
    exact = dtype if kind_of(dtype) == "f" else widest
    first, last, step = (as_array(bound, exact) for bound in bounds)
    count = xp.ceil((last - first) / step).astype(np.int64)
    return cast(first + xp.arange(count).astype(exact) * step, dtype)


def linspace(start: Any, stop: Any, num: Any, name: str | None = None, axis: int = 0) -> Tensor:
    dtype = natural_dtype((start, stop))
    dtype = dtype if kind_of(dtype) == "f" else np.dtype(np.float64)
    ends = (as_array(end, dtype) for end in (start, stop))
    return wrap(xp.linspace(*ends, integer(num), dtype=dtype, axis=axis))


def one_hot(
    indices: Any,
    depth: Any,
    on_value: Any = None,
    off_value: Any = None,
    axis: int | None = None,
    dtype: DTypeLike | None = None,
    name: str | None = None,
) -> Tensor:
    """An index outside `range(depth)` gives `off_value` everywhere."""
    if dtype is None:
        dtype = natural_dtype([value for value in (on_value, off_value) if value is not None])
    on = as_array(1 if on_value is None else on_value, dtype)
    off = as_array(0 if off_value is None else off_value, dtype)
    hot = as_array(indices)[..., None] == xp.arange(integer(depth))
    return wrap(xp.moveaxis(xp.where(hot, on, off), -1, -1 if axis is None else axis))
