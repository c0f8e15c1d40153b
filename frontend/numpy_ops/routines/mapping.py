"""NumPy's functions that call one of the user's, which is traced as the body of a loop."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from graphkiln.frontend.autograph.control_flow.loops import for_stmt
from graphkiln.frontend.autograph.control_flow.sequences import range_
from graphkiln.frontend.capture.runtime import callee
from graphkiln.frontend.control.branch import branch
from graphkiln.frontend.control.dispatch import intercept
from graphkiln.frontend.control.subscripts import Subscripts
from graphkiln.frontend.errors import mirrored
from graphkiln.frontend.numpy_ops.arguments import as_axis
from graphkiln.frontend.numpy_ops.registry import implements, unsupported
from graphkiln.frontend.trace import active_trace
from graphkiln.frontend.values import TracedArray, truth
from graphkiln.frontend.values.convert import as_ndarray


def _store(out: TracedArray, key: Any, value: Any) -> None:
    """`out[key] = value`, for a value whose type may depend on the path."""
    Subscripts(out, lambda array: array)[key] = value


def _store_result(out: TracedArray, compute: Callable[[Any], Any], position: Any) -> None:
    _store(out, position, compute(position))


def _require_some(count: Any, problem: str) -> None:
    active_trace().check(truth(count > 0), ValueError, problem)


def _of_row(function: Any, x: TracedArray, args: Any, kwargs: Any, position: Any) -> Any:
    index = []
    for size in reversed(x.shape[:-1]):
        position, own = position // size, position % size
        index.append(own)
    return callee(function)(x[tuple(reversed(index))], *args, **kwargs)


@implements(np.apply_along_axis)
def apply_along_axis(func1d: Any, axis: Any, arr: Any, *args: Any, **kwargs: Any) -> Any:
    x: Any = as_ndarray(arr)
    axis = as_axis(axis, x.ndim)
    x = np.moveaxis(x, axis, -1)
    count, compute = math.prod(x.shape[:-1]), partial(_of_row, func1d, x, args, kwargs)
    _require_some(count, "Cannot apply_along_axis when any iteration dimensions are 0")
    first = callee(np.asarray)(compute(0))
    if type(first) is not TracedArray:
        raise unsupported("np.apply_along_axis with results of several types", "Give them one.")
    out = callee(np.empty)((count, *first.shape), first.dtype)
    out[0] = first
    for_stmt(range_(1, count), partial(_store_result, out, compute))
    own = range(x.ndim - 1, x.ndim - 1 + first.ndim)
    return np.moveaxis(out.reshape(x.shape[:-1] + first.shape), own, range(axis, axis + first.ndim))


def _of_items(function: Any, columns: list[TracedArray], position: Any) -> Any:
    return callee(function)(*(column[position].item() for column in columns))


def _vectorized(function: Any, arrays: list[TracedArray], example: Any) -> TracedArray:
    if example.ndim:
        raise unsupported("np.vectorize with several results", "Write a loop.")
    arrays = list(callee(np.broadcast_arrays)(*arrays))
    out = callee(np.empty)(arrays[0].size, example.dtype)
    compute = partial(_of_items, function, [x.flatten() for x in arrays])
    for_stmt(range_(out.size), partial(_store_result, out, compute))
    return out.reshape(arrays[0].shape)  # type: ignore[no-any-return]


@implements(np.vectorize.__call__)
def vectorized_call(self: Any, *args: Any) -> Any:
    if self.excluded or self.signature or self.cache or not args or len(self.otypes or "") > 1:
        raise unsupported("np.vectorize with options other than one of otypes", "Write a loop.")
    arrays = [as_ndarray(x) for x in args]
    if self.otypes:
        example = callee(np.empty)((), self.otypes[0])
    else:
        for x in arrays:
            _require_some(x.size, "cannot call `vectorize` on size 0 inputs unless `otypes` is set")
        # As in NumPy, the first result decides the dtype of all.
        example = callee(np.asarray)(callee(self.pyfunc)(*(x[(0,) * x.ndim] for x in arrays)))
    return intercept(partial(_vectorized, self.pyfunc, arrays), example)


@implements(np.piecewise)
def piecewise(x: Any, condlist: Any, funclist: Any, *args: Any, **kwargs: Any) -> TracedArray:
    x = as_ndarray(x)
    conditions = callee(np.array)(condlist, dtype=bool)
    if not conditions.ndim or (x.ndim and not conditions[0].ndim):
        conditions = conditions[None]
    masks = [*conditions]
    if len(funclist) == len(masks) + 1:
        masks.append(~conditions.any(axis=0))
    elif len(funclist) != len(masks):
        count = len(masks)
        raise mirrored(
            ValueError,
            f"with {count} condition(s), either {count} or {count + 1} functions are expected",
        )
    out: TracedArray = np.zeros_like(x)
    for mask, piece in zip(masks, funclist, strict=True):
        if callable(piece):
            apply = partial(_apply_piece, out, mask, piece, x, args, kwargs)
            branch(truth(mask.any()), apply, lambda: None, [apply])
        else:
            _store(out, mask, piece)
    return out


def _apply_piece(out: TracedArray, mask: Any, piece: Any, x: Any, args: Any, kwargs: Any) -> None:
    _store(out, mask, callee(piece)(x[mask], *args, **kwargs))
