"""Reductions, running totals, and the search for the largest elements."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from graphkiln.formats.onnx.ops.common import (
    along,
    are_static,
    by_axis,
    choose,
    counted_from_front,
    for_axis,
    highest,
    lowest,
    most,
    only,
    widened,
)
from graphkiln.formats.onnx.ops.registry import Ints, Tensor, op
from graphkiln.formats.onnx.ops.shapes import squeeze
from graphkiln.frontend.numpy_ops.arguments import as_axis
from graphkiln.frontend.tensor.backend import require, xp
from graphkiln.ir.floats import kind_of
from graphkiln.ir.types import INT64

Axes = tuple[int, ...]


def _sum(x: Tensor, axes: Axes) -> Tensor:
    return x.sum(axes, x.dtype)


def _mean(x: Tensor, axes: Axes) -> Tensor:
    return x.sum(axes) / math.prod(x.shape[axis] for axis in axes)


def log_of_total(shifted: Tensor, axes: Axes) -> Tensor:
    """`log(sum(exp(shifted)))` where the largest is zero. Its 1 would swallow small terms."""
    ones = (shifted == 0).astype(shifted.dtype)
    rest = (np.exp(shifted) - ones).sum(axes, keepdims=True)
    return np.log1p(rest + (ones.sum(axes, keepdims=True) - 1))


def _floats(x: Tensor) -> Tensor:
    """A sum of integers may not fit where its root or its logarithm does."""
    return x if kind_of(x.dtype) == "f" else x.astype(np.float64)


def _log_sum_exp(x: Tensor, axes: Axes) -> Tensor:
    x = _floats(x)
    top = x.max(axes, keepdims=True, initial=-np.inf)
    top = np.where(np.isfinite(top), top, 0)
    return (log_of_total(x - top, axes) + top).squeeze(axes)


_REDUCTIONS: dict[str, Callable[[Tensor, Axes], Tensor]] = {
    "Sum": _sum,
    "Mean": _mean,
    "Prod": lambda x, axes: x.prod(axes, x.dtype),
    "Max": lambda x, axes: x.max(axes, initial=lowest(x.dtype)),
    "Min": lambda x, axes: x.min(axes, initial=highest(x.dtype)),
    "L1": lambda x, axes: _sum(abs(x), axes),
    "L2": lambda x, axes: np.sqrt(_sum(np.square(_floats(x)), axes)),
    "SumSquare": lambda x, axes: _sum(x * x, axes),
    "LogSum": lambda x, axes: np.log(_sum(_floats(x), axes)),
    "LogSumExp": _log_sum_exp,
}


def _offsets(sizes: Ints, shape: Ints) -> Tensor:
    """Where the elements of the corner `sizes` of an array of `shape` are, counted in C order."""
    rest = xp.arange(math.prod(sizes))
    offsets = xp.zeros(rest.shape, INT64)
    for axis in reversed(range(len(shape))):
        size = most(sizes[axis], 1)
        offsets, rest = offsets + rest % size * math.prod(shape[axis + 1 :]), rest // size
    return offsets


def _register(name: str, function: Callable[[Tensor, Axes], Tensor]) -> None:
    @op(f"Reduce{name}")
    def reduce(
        data: Tensor, axes: Ints | None = None, *, keepdims: int, noop_with_empty_axes: int = 0
    ) -> Tensor:
        x = widened(data)
        axes = counted_from_front(
            axes or ([] if noop_with_empty_axes else [*range(x.ndim)]), x.ndim
        )
        if are_static(axes):
            result = function(x, tuple(axes)).astype(data.dtype)
            return np.expand_dims(result, axes) if keepdims else result
        # Each row of this matrix holds the elements that make one of the result.
        is_reduced = by_axis(axes, [1] * len(axes), [0] * x.ndim)
        kept = [choose(flag == 1, 1, n) for flag, n in zip(is_reduced, x.shape, strict=True)]
        reduced = [choose(flag == 1, n, 1) for flag, n in zip(is_reduced, x.shape, strict=True)]
        matrix = x.reshape(-1)[_offsets(kept, x.shape)[:, None] + _offsets(reduced, x.shape)]
        result = function(matrix, (1,)).astype(data.dtype).reshape(kept)
        return result if keepdims else squeeze(result, axes)


for _name, _function in _REDUCTIONS.items():
    _register(_name, _function)


def _register_search(name: str, search: Callable[..., Any]) -> None:
    @op(name)
    def position(x: Tensor, *, axis: int, keepdims: int, select_last_index: int = 0) -> Tensor:
        if not select_last_index:
            return search(x, axis, keepdims=bool(keepdims))
        return x.shape[axis] - 1 - search(np.flip(x, axis), axis, keepdims=bool(keepdims))


_register_search("ArgMax", np.argmax)
_register_search("ArgMin", np.argmin)


def _register_running(name: str, ufunc: np.ufunc) -> None:
    @op(name)
    def running(x: Tensor, axis: Ints, *, exclusive: int, reverse: int) -> Tensor:
        def along_one(k: int) -> Tensor:
            terms = np.flip(x, k) if reverse else x
            if exclusive:
                first = xp.full((*x.shape[:k], 1, *x.shape[k + 1 :]), ufunc.identity, x.dtype)
                terms = np.concatenate([first, terms], k)[along(k, slice(x.shape[k]))]
            totals = ufunc.accumulate(terms, k, x.dtype)
            return np.flip(totals, k) if reverse else totals

        return for_axis(only(axis, "axis"), x.ndim, along_one)


_register_running("CumSum", np.add)
_register_running("CumProd", np.multiply)


@op("TopK", ignores=("sorted",))
def top_k(x: Tensor, k: Ints, *, axis: int, largest: int = 1) -> tuple[Tensor, Tensor]:
    axis, count = as_axis(axis, x.ndim), only(k, "K")
    require((count >= 0) & (count <= x.shape[axis]), "K is not within the size of the axis")
    if largest:
        # Of equal elements the first must come first.
        ascending = np.argsort(np.flip(x, axis), axis, kind="stable")
        order = x.shape[axis] - 1 - np.flip(ascending, axis)
    else:
        order = np.argsort(x, axis, kind="stable")
    order = order[along(axis, slice(count))]
    return np.take_along_axis(x, order, axis), order
