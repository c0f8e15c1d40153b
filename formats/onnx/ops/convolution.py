"""Convolution. ONNX has the channels first; the transposes between two such ops cancel."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from graphkiln.formats.onnx.ops.common import least, most, one_of, ruler, with_shape
from graphkiln.formats.onnx.ops.registry import Ints, Tensor, op
from graphkiln.frontend.tensor import windows
from graphkiln.frontend.tensor.backend import require, xp


class Windows(NamedTuple):
    """For each spatial axis: how far a window reaches, and where the windows lie."""

    spans: Ints
    strides: Sequence[int]
    dilations: Sequence[int]
    pads: Sequence[tuple[Any, Any]]


def place_windows(
    lengths: Sequence[Any],
    kernel: Sequence[Any],
    *,
    auto_pad: str = "NOTSET",
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
) -> Windows:
    one_of(("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"), auto_pad, "auto_pad")
    rank = len(lengths)
    strides, dilations = strides or [1] * rank, dilations or [1] * rank
    pads = pads if pads and auto_pad == "NOTSET" else [0] * (2 * rank)
    counts = {len(kernel), len(strides), len(dilations), len(pads) / 2}
    require(rank > 0 and counts == {rank}, f"the attributes do not fit {rank} spatial axes")
    require(min(*strides, *dilations) > 0, "a stride or a dilation is not positive")
    spans = [(taps - 1) * step + 1 for taps, step in zip(kernel, dilations, strict=True)]
    pairs: list[tuple[Any, Any]] = list(zip(pads[:rank], pads[rank:], strict=True))
    if auto_pad.startswith("SAME"):
        each = zip(lengths, strides, spans, strict=True)
        pairs = [_halves((n - 1) // step * step + span - n, auto_pad) for n, step, span in each]
    return Windows(spans, strides, dilations, pairs)


def _halves(width: Any, auto_pad: str) -> tuple[Any, Any]:
    width = most(width, 0)
    low = width // 2 if auto_pad == "SAME_UPPER" else width - width // 2
    return low, width - low


def channels_last(x: Tensor) -> Tensor:
    return np.moveaxis(x, 1, -1)


def channels_first(x: Tensor) -> Tensor:
    return np.moveaxis(x, -1, 1)


def _as_filter(weights: Tensor, kernel_shape: Sequence[int]) -> Tensor:
    if kernel_shape:
        weights = with_shape(weights, (*weights.shape[:2], *kernel_shape), "W")
    return weights.transpose(*range(2, weights.ndim), 1, 0)


def _with_bias(y: Tensor, bias: Tensor | None) -> Tensor:
    return channels_first(y if bias is None else y + with_shape(bias, y.shape[-1], "B"))


@op("Conv", forwards_to=place_windows)
def convolve(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    group: int,
    kernel_shape: Sequence[int] = (),
    **placement: Any,
) -> Tensor:
    filter_ = _as_filter(weights, kernel_shape)
    _, strides, dilations, pads = place_windows(x.shape[2:], filter_.shape[:-2], **placement)
    return _with_bias(
        windows.convolve(channels_last(x), filter_, strides, pads, dilations, group), bias
    )


@op("ConvTranspose", forwards_to=place_windows)
def convolve_transposed(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    *,
    group: int,
    kernel_shape: Sequence[int] = (),
    output_padding: Sequence[int] = (),
    output_shape: Sequence[int] = (),
    **placement: Any,
) -> Tensor:
    filter_, rank = _as_filter(weights, kernel_shape), x.ndim - 2
    spans, strides, dilations, pads = place_windows(x.shape[2:], filter_.shape[:-2], **placement)
    auto_pad = placement["auto_pad"]
    sizes, crops, extensions = [], [], []
    for axis, length in enumerate(x.shape[2:]):
        reached = (length - 1) * strides[axis] + spans[axis]
        whole = reached + (output_padding or [0] * rank)[axis]
        if output_shape or auto_pad.startswith("SAME"):
            size = output_shape[axis - rank] if output_shape else length * strides[axis]
            low, _ = _halves(whole - size, auto_pad)
        else:
            low, size = pads[axis][0], whole - sum(pads[axis])
        # Less than a stride beyond the last window needs no op of its own.
        sizes.append(least(size, reached - low + strides[axis] - 1))
        crops.append((low, most(reached - low - size, 0)))
        extensions.append((0, size - sizes[-1]))
    y = windows.convolve_transposed(
        channels_last(x), filter_, sizes, strides, crops, dilations, group
    )
    return _with_bias(np.pad(y, [(0, 0), *extensions, (0, 0)]), bias)


def tap_positions(
    lengths: Sequence[Any], kernel: Sequence[Any], counts: Sequence[Any], placed: Windows
) -> tuple[list[Tensor], Tensor]:
    """Where each tap is along each spatial axis, and whether that is inside the image.

    The axes of the results are the kernel's, and then those that count the windows.
    """
    rank, positions, is_inside = len(lengths), [], True
    for axis, length in enumerate(lengths):
        origin = ruler(counts[axis], rank + axis, 2 * rank) * placed.strides[axis]
        reach = ruler(kernel[axis], axis, 2 * rank) * placed.dilations[axis]
        position = origin + reach - placed.pads[axis][0]
        is_inside = is_inside & (position >= 0) & (position < length)
        positions.append(np.clip(position, 0, length - 1))
    return positions, is_inside


@op("Col2Im", forwards_to=place_windows)
def columns_to_image(x: Tensor, lengths: Ints, kernel: Ints, **placement: Any) -> Tensor:
    for size in (*lengths, *kernel):
        require(size > 0, "a size of the image or of the block is not positive")
    placed = place_windows(lengths, kernel, **placement)
    each = zip(lengths, placed.pads, placed.spans, placed.strides, strict=True)
    counts = [(length + sum(pads) - span) // step + 1 for length, pads, span, step in each]
    batch, rows, _ = x.shape
    channels = rows // math.prod(kernel)
    positions, is_inside = tap_positions(lengths, kernel, counts, placed)
    blocks = np.where(is_inside, x.reshape(batch, channels, *kernel, *counts), 0)
    image = xp.zeros((batch, channels, *lengths), x.dtype)
    index: Any = (slice(None), slice(None), *positions)
    np.add.at(image, index, blocks)
    return image
