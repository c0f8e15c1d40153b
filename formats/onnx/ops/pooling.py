"""Pooling."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from graphkiln.formats.onnx.ops.common import least, lowest, most, ruler, widened, with_shape
from graphkiln.formats.onnx.ops.convolution import (
    Windows,
    channels_first,
    channels_last,
    place_windows,
    tap_positions,
)
from graphkiln.formats.onnx.ops.registry import Ints, Tensor, op
from graphkiln.frontend.tensor import windows
from graphkiln.frontend.tensor.backend import require, xp


def _rounded_up(x: Tensor, placed: Windows) -> Windows:
    """With the padding for a last window that overhangs, unless it would start in the padding."""
    pads = []
    each = zip(x.shape[2:], placed.pads, placed.spans, placed.strides, strict=True)
    for length, (low, high), span, step in each:
        last = least((length + low + high - span + step - 1) // step, (length + low - 1) // step)
        pads.append((low, most(last * step + span - length - low, 0)))
    return placed._replace(pads=pads)


def _placed(x: Tensor, kernel: Sequence[int], ceil_mode: int, placement: Any) -> Windows:
    placed = place_windows(x.shape[2:], kernel, **placement)
    return _rounded_up(x, placed) if ceil_mode and placement["auto_pad"] == "NOTSET" else placed


def _pooled(
    pool: Callable[..., Tensor], x: Tensor, kernel: Sequence[int], placed: Windows
) -> Tensor:
    return channels_first(
        pool(channels_last(x), kernel, placed.strides, placed.pads, placed.dilations)
    )


@op("MaxPool", forwards_to=place_windows)
def max_pool(
    x: Tensor,
    *,
    kernel_shape: Sequence[int],
    outputs: int,
    ceil_mode: int = 0,
    storage_order: int = 0,
    **placement: Any,
) -> tuple[Tensor, ...]:
    placed = _placed(x, kernel_shape, ceil_mode, placement)
    largest = _pooled(windows.max_pool, x, kernel_shape, placed)
    if outputs == 1:
        return (largest,)
    batch, channels, *lengths = x.shape
    counts, taps = largest.shape[2:], math.prod(kernel_shape)
    positions, is_inside = tap_positions(lengths, kernel_shape, counts, placed)
    values = x[(slice(None), slice(None), *positions)]
    top = largest[(slice(None), slice(None), *[None] * len(lengths))]
    is_largest = is_inside & ((values == top) | (values != values))
    first = is_largest.reshape(batch, channels, taps, *counts).argmax(2, keepdims=True)
    offsets = sum(
        position * math.prod(lengths[:axis] if storage_order else lengths[axis + 1 :])
        for axis, position in enumerate(positions)
    )
    offsets = np.take_along_axis(np.reshape(offsets, (1, 1, taps, *counts)), first, 2).squeeze(2)
    plane = ruler(batch, 0, x.ndim) * channels + ruler(channels, 1, x.ndim)
    return largest, plane * math.prod(lengths) + offsets


def _disputed(attrs: Mapping[str, Any]) -> str | None:
    """ONNX's reference counts what a last window overhangs, and ONNX Runtime does not.

    Without dilations PyTorch, where such models come from, settles that in favour of the second.
    """
    overhangs = attrs.get("ceil_mode") and attrs.get("count_include_pad")
    is_dilated = any(step > 1 for step in attrs.get("dilations", ()))
    return "ceil_mode with count_include_pad and dilations" if overhangs and is_dilated else None


@op("AveragePool", refuses=_disputed, forwards_to=place_windows)
def average_pool(
    x: Tensor,
    *,
    kernel_shape: Sequence[int],
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    **placement: Any,
) -> Tensor:
    placed = _placed(x, kernel_shape, ceil_mode, placement)
    if not count_include_pad:
        return _pooled(windows.average_pool, x, kernel_shape, placed)
    sums = _pooled(windows.sum_pool, widened(x), kernel_shape, placed)
    if not ceil_mode:
        return (sums / math.prod(kernel_shape)).astype(x.dtype)
    # The stated padding counts, and what a last window overhangs does not.
    stated = place_windows(x.shape[2:], kernel_shape, **placement).pads
    lengths = [length + sum(pads) for length, pads in zip(x.shape[2:], stated, strict=True)]
    overhangs = [(0, most(a[1] - b[1], 0)) for a, b in zip(placed.pads, stated, strict=True)]
    ones = xp.ones((1, 1, *lengths), sums.dtype)
    counts = _pooled(windows.sum_pool, ones, kernel_shape, placed._replace(pads=overhangs))
    return (sums / counts[(..., *map(slice, sums.shape[2:]))]).astype(x.dtype)


@op("LpPool", since=2, forwards_to=place_windows)
def lp_pool(
    x: Tensor, *, kernel_shape: Sequence[int], p: int, ceil_mode: int = 0, **placement: Any
) -> Tensor:
    placed = _placed(x, kernel_shape, ceil_mode, placement)
    sums = _pooled(windows.sum_pool, abs(widened(x)) ** p, kernel_shape, placed)
    return (sums ** (1 / p)).astype(x.dtype)


def _spatial_axes(x: Tensor) -> tuple[int, ...]:
    return tuple(range(2, x.ndim))


@op("GlobalAveragePool")
def global_average_pool(x: Tensor) -> Tensor:
    return x.mean(_spatial_axes(x), keepdims=True)


@op("GlobalMaxPool")
def global_max_pool(x: Tensor) -> Tensor:
    return x.max(_spatial_axes(x), keepdims=True, initial=lowest(x.dtype))


@op("GlobalLpPool", since=2)
def global_lp_pool(x: Tensor, *, p: int) -> Tensor:
    sums = (abs(widened(x)) ** p).sum(_spatial_axes(x), keepdims=True)
    return (sums ** (1 / p)).astype(x.dtype)


@op("MaxUnpool", forwards_to=place_windows)
def max_unpool(
    x: Tensor,
    indices: Tensor,
    shape: Ints | None = None,
    *,
    kernel_shape: Sequence[int],
    **placement: Any,
) -> Tensor:
    spans, strides, _, pads = place_windows(x.shape[2:], kernel_shape, **placement)
    if shape is None:
        each = zip(x.shape[2:], strides, spans, pads, strict=True)
        shape = [*x.shape[:2], *((n - 1) * step + span - sum(pad) for n, step, span, pad in each)]
    require(np.all(indices >= 0), "an index is negative")
    flat = xp.zeros(math.prod(shape), x.dtype)
    flat[with_shape(indices, x.shape, "I")] = x
    return flat.reshape(shape)
