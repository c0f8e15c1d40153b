"""Resizing images."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from graphkiln.formats.lite.model import UnsupportedError
from graphkiln.formats.lite.operators.call import FLOAT, QUANTIZED, Call, operator

# On integers, a position between two pixels counts in this many parts.
_PARTS = 1024


def _sides(call: Call) -> Iterator[tuple[int, int, int, int]]:
    """Each axis, its old and new lengths, and 1 if its steps are counted between its two ends."""
    for axis, new in zip((1, 2), call.integers(1), strict=True):
        old = call.array().dims[axis]
        if not isinstance(old, int):
            raise UnsupportedError("of an image that has no fixed size")
        yield axis, old, new, int(call.option("AlignCorners") and new > 1)


def _counting(x: Any, length: int, dtype: Any) -> Any:
    """0, 1, 2, ... as a traced array, so that a length from a damaged file allocates nothing."""
    return np.cumsum(np.ones_like(x, dtype, shape=length), dtype=dtype) - 1


@operator("RESIZE_NEAREST_NEIGHBOR")
def resize_nearest(call: Call) -> Any:
    x, corners, centers = call.array(), call.option("AlignCorners"), call.option("HalfPixelCenters")
    for axis, old, new, ends in _sides(call):
        step = np.float32(old - ends) / np.float32(new - ends)
        places = (_counting(x, new, np.float32) + (0.5 if centers else 0)) * step
        nearest = np.floor(places + (0.5 if corners else 0)).astype(np.int64)
        x = np.take(x, nearest, axis, mode="clip")
    return x


@operator("RESIZE_BILINEAR", on=FLOAT + QUANTIZED)
def resize_bilinear(call: Call) -> Any:
    x, centers = call.array(), int(call.option("HalfPixelCenters"))
    x, whole = (x.astype(np.int32), _PARTS) if call.is_quantized else (x, 1)
    for axis, old, new, ends in _sides(call):
        if call.is_quantized:
            step = (_PARTS * (old - ends) + (new - ends) // 2) // (new - ends)
            places = _counting(x, new, np.int32) * step + centers * (step // 2 - _PARTS // 2)
        else:
            ratio = np.float32(old - ends) / np.float32(new - ends)
            places = (_counting(x, new, np.float32) + centers / 2) * ratio - centers / 2
        places = np.maximum(places, 0)
        first, share = (places // whole).astype(np.int64), (places % whole).astype(x.dtype)
        low, high = (np.take(x, at, axis, mode="clip") for at in (first, first + (share > 0)))
        share = share.reshape(-1, *[1] * (x.ndim - 1 - axis))
        x = low * (whole - share) + high * share
    if not call.is_quantized:
        return x
    return (np.sign(x) * ((abs(x) + _PARTS**2 // 2) // _PARTS**2)).astype(call.output.dtype)
