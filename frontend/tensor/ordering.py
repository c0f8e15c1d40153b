"""Ops that sort, and that find the largest elements."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from graphkiln.frontend.tensor.backend import require, xp
from graphkiln.frontend.tensor.operands import as_array, integer
from graphkiln.frontend.tensor.tensor import Tensor, wrap

__all__ = ["argsort", "sort"]


def _order(array: Any, axis: int, direction: str) -> Any:
    """Equal elements keep their order, in either direction."""
    if direction not in ("ASCENDING", "DESCENDING"):
        raise ValueError(f"direction must be ASCENDING or DESCENDING, not {direction!r}")
    if direction == "ASCENDING":
        return xp.argsort(array, axis, kind="stable")
    backwards = xp.argsort(xp.flip(array, axis), axis, kind="stable")
    return array.shape[axis] - 1 - xp.flip(backwards, axis)


def argsort(
    values: Any,
    axis: Any = -1,
    direction: str = "ASCENDING",
    stable: bool = False,
    name: str | None = None,
) -> Tensor:
    return wrap(_order(as_array(values), integer(axis), direction).astype(np.int32))


def sort(
    values: Any, axis: Any = -1, direction: str = "ASCENDING", name: str | None = None
) -> Tensor:
    array, axis = as_array(values), integer(axis)
    return wrap(xp.take_along_axis(array, _order(array, axis, direction), axis))


class TopK(NamedTuple):
    values: Tensor
    indices: Tensor


def top_k(
    input: Any,
    k: Any = 1,
    sorted: bool = True,
    index_type: DTypeLike = np.int32,
    name: str | None = None,
) -> TopK:
    """The `k` largest elements along the last axis, largest first."""
    array, k = as_array(input), integer(k)
    require(array.ndim > 0, "top_k needs a tensor with at least one axis")
    require((k >= 0) & (k <= array.shape[-1]), "k must lie between 0 and the last axis's size")
    if type(k) is int and k == 1:
        indices = xp.argmax(array, axis=-1, keepdims=True)
    else:
        indices = _order(array, -1, "DESCENDING")[..., :k]
    return TopK(wrap(xp.take_along_axis(array, indices, -1)), wrap(indices.astype(index_type)))


def in_top_k(targets: Any, predictions: Any, k: Any, name: str | None = None) -> Tensor:
    """For each row, whether its target's score is finite and fewer than `k` scores beat it."""
    scores = as_array(predictions)
    own = xp.take_along_axis(scores, as_array(targets)[..., None], -1)
    return wrap((xp.sum(scores > own, axis=-1) < integer(k)) & xp.isfinite(own[..., 0]))
