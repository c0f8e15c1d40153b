"""Ops that scale tensors by their Euclidean norms."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

from graphkiln.frontend.tensor.backend import xp
from graphkiln.frontend.tensor.operands import as_array, as_floats, integers
from graphkiln.frontend.tensor.tensor import Tensor, wrap

__all__ = ["clip_by_global_norm", "clip_by_norm", "global_norm"]


def _squares(array: Any, axes: Any) -> Any:
    return xp.sum(array * array, axis=None if axes is None else integers(axes), keepdims=True)


def l2_normalize(
    x: Any, axis: Any = None, epsilon: float = 1e-12, name: str | None = None
) -> Tensor:
    array = as_floats(x)
    return wrap(array / xp.sqrt(xp.maximum(_squares(array, axis), epsilon)))


def clip_by_norm(t: Any, clip_norm: Any, axes: Any = None, name: str | None = None) -> Tensor:
    """`t`, scaled down where its norm along `axes` exceeds `clip_norm`."""
    array = as_floats(t)
    limit, norm = as_array(clip_norm, array.dtype), xp.sqrt(_squares(array, axes))
    fits = norm <= limit
    return wrap(array * xp.where(fits, 1, limit / xp.where(fits, 1, norm)))


def global_norm(t_list: Iterable[Any], name: str | None = None) -> Tensor:
    """The norm of all the tensors' elements together. None is passed over."""
    squares = [xp.sum(xp.square(as_floats(t))) for t in t_list if t is not None]
    return wrap(xp.sqrt(sum(squares, start=as_array(0.0))))


def clip_by_global_norm(
    t_list: Iterable[Any], clip_norm: Any, use_norm: Any = None, name: str | None = None
) -> tuple[list[Tensor | None], Tensor]:
    """The tensors, scaled alike to a global norm of at most `clip_norm`, and the norm they had.

    If that is not finite, they are all NaN.
    """
    arrays = [None if t is None else as_floats(t) for t in t_list]
    norm = as_floats(global_norm(arrays) if use_norm is None else use_norm)
    limit = as_array(clip_norm, norm.dtype)
    fits = norm <= limit
    scale = xp.where(
        xp.isfinite(norm), xp.where(fits, 1, limit / xp.where(fits, 1, norm)), math.nan
    )
    clipped = [None if x is None else wrap(x * scale.astype(x.dtype)) for x in arrays]
    return clipped, wrap(xp.copy(norm))
