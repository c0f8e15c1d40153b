"""Ops that read an image between its pixels."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphkiln.formats.onnx.ops.common import one_of, option, ruler, widened, with_shape
from graphkiln.formats.onnx.ops.registry import Ints, Tensor, op
from graphkiln.formats.onnx.ops.resize import cubic_kernel, linear_kernel
from graphkiln.frontend.tensor.backend import require, xp
from graphkiln.frontend.values import as_index
from graphkiln.ir.types import INT64

# How many pixels on each side of a point count. Opset 16 has the names with "bi".
_SUPPORTS = {"nearest": 0, "linear": 1, "bilinear": 1, "cubic": 2, "bicubic": 2}


def _taps(
    position: Tensor, length: Any, support: int, padding: str, align_corners: int
) -> tuple[Tensor, Tensor]:
    """The pixels along one axis that count at each position, and their weights, in a new axis."""
    position = position[..., None]
    if support:
        taps = np.floor(position) + xp.arange(1 - support, support + 1).astype(position.dtype)
        distance = abs(taps - position)
        weights = linear_kernel(distance) if support == 1 else cubic_kernel(distance, -0.75)
    else:
        taps, weights = np.rint(position), np.ones_like(position)
    index = np.clip(taps, -(2.0**60), 2.0**60).astype(INT64)
    if padding == "zeros":
        weights = np.where((index >= 0) & (index < length), weights, 0)
    elif padding == "reflection":
        period = 2 * (length - align_corners)
        phase = index % period
        index = np.minimum(phase, period - (1 - align_corners) - phase)
    return np.minimum(np.maximum(index, 0), length - 1), weights


def _weighted_pixels(
    image: Tensor,
    leading: Sequence[Tensor],
    positions: Sequence[Tensor],
    support: int = 1,
    padding: str = "zeros",
    align_corners: int = 0,
) -> Tensor:
    """The terms of the sample at each point. `image` has its channels last.

    `leading` indexes the axes before the spatial ones. The result has the axes of the points, one
    of taps for each spatial axis, and the channels.
    """
    rank = len(positions)
    index, weight = [x[(..., *[None] * rank)] for x in leading], 1
    for axis, position in enumerate(positions):
        length = image.shape[len(leading) + axis]
        taps, weights = _taps(position, length, support, padding, align_corners)
        place = (..., *[None] * axis, slice(None), *[None] * (rank - 1 - axis))
        index, weight = [*index, taps[place]], weight * weights[place]
    return image[tuple(index)] * weight[..., None]  # type: ignore[index]


def _tap_axes(rank: int) -> tuple[int, ...]:
    return tuple(range(-1 - rank, -1))


@op("GridSample")
def grid_sample(
    x: Tensor, grid: Tensor, *, mode: str, padding_mode: str, align_corners: int
) -> Tensor:
    one_of(("zeros", "border", "reflection"), padding_mode, "padding_mode")
    rank, support = x.ndim - 2, option(_SUPPORTS, mode, "mode")
    grid = with_shape(widened(grid), (x.shape[0], *grid.shape[1 : rank + 1], rank), "grid")
    positions = []
    for axis, length in enumerate(x.shape[2:]):
        # A point has its coordinates in the order x, y, z.
        fraction = (grid[..., rank - 1 - axis] + 1) / 2
        positions.append(fraction * (length - 1) if align_corners else fraction * length - 0.5)
    batch, image = ruler(x.shape[0], 0, rank + 1), np.moveaxis(widened(x), 1, -1)
    terms = _weighted_pixels(
        image, [batch], positions, support, padding_mode, int(bool(align_corners))
    )
    return np.moveaxis(terms.sum(_tap_axes(rank)), -1, 1).astype(x.dtype)


@op("AffineGrid")
def affine_grid(theta: Tensor, size: Ints, *, align_corners: int) -> Tensor:
    batch, _, *lengths = size
    rank = len(lengths)
    matrices = with_shape(widened(theta), (batch, rank, rank + 1), "theta")
    matrices = matrices[(slice(None), *[None] * rank)]
    grid = matrices[..., rank]
    for axis, length in enumerate(lengths):
        steps = ruler(length, axis, rank + 1).astype(matrices.dtype)
        if align_corners:
            line = steps * 2 / np.maximum(length - 1, 1).astype(steps.dtype) - 1
        else:
            line = (steps * 2 + 1) / length - 1
        grid = grid + matrices[..., rank - 1 - axis] * line
    return grid.astype(theta.dtype)


@op("RoiAlign")
def roi_align(
    x: Tensor,
    rois: Tensor,
    batch_indices: Tensor,
    *,
    mode: str,
    output_height: int,
    output_width: int,
    sampling_ratio: int,
    spatial_scale: float,
    coordinate_transformation_mode: str = "output_half_pixel",
) -> Tensor:
    shifts = {"half_pixel": 0.5, "output_half_pixel": 0}
    shift = option(shifts, coordinate_transformation_mode, "the transformation")
    rois = with_shape(widened(rois), (batch_indices.size, 4), "rois") * spatial_scale - shift
    # The axes are the region, the bin's row and column, and the sample's row and column.
    rois = rois[:, :, None, None, None, None]
    positions, is_sample, is_inside, samples = [], True, True, 1
    for axis, bins in enumerate((output_height, output_width)):
        start, extent = rois[:, 1 - axis], rois[:, 3 - axis] - rois[:, 1 - axis]
        step = (extent if shift else np.maximum(extent, 1)) / bins
        count = np.full_like(step, sampling_ratio) if sampling_ratio > 0 else np.ceil(step)
        largest = (
            sampling_ratio if sampling_ratio > 0 else as_index(count.max(initial=1).astype(INT64))
        )
        sample = ruler(largest, 3 + axis, 5).astype(step.dtype)
        position = start + ruler(bins, 1 + axis, 5).astype(step.dtype) * step
        positions.append(position := position + (sample + 0.5) * step / np.maximum(count, 1))
        is_sample = is_sample & (sample < count)
        is_inside = is_inside & (position >= -1) & (position <= x.shape[2 + axis])
        samples = samples * np.maximum(count, 1)
    positions = [
        np.clip(p, 0, length - 1) for p, length in zip(positions, x.shape[2:], strict=True)
    ]
    batch = batch_indices[:, None, None, None, None]
    terms = _weighted_pixels(np.moveaxis(widened(x), 1, -1), [batch], positions, padding="border")
    return np.moveaxis(_pooled(terms, is_sample, is_inside, samples, mode), -1, 1).astype(x.dtype)


def _pooled(
    terms: Tensor, is_sample: Tensor, is_inside: Tensor, count: Tensor, mode: str
) -> Tensor:
    if one_of(("avg", "max"), mode, "mode") == "avg":
        values = np.where((is_sample & is_inside)[..., None], terms.sum(_tap_axes(2)), 0)
        return values.sum((3, 4)) / count[..., 0]
    values = np.where(is_inside[..., None], terms.max(_tap_axes(2)), 0)
    largest = np.where(is_sample[..., None], values, -np.inf).max((3, 4), initial=-np.inf)
    return np.where(is_sample.any((3, 4))[..., None], largest, 0)


@op("DeformConv", ignores=("kernel_shape",))
def deformable_convolution(
    x: Tensor,
    weights: Tensor,
    offsets: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    *,
    group: int,
    offset_group: int,
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
) -> Tensor:
    require(group > 0 and offset_group > 0, "a number of groups is not positive")
    (batch, channels, *spatial), (filters, _, *kernel) = x.shape, weights.shape
    rank, places = len(spatial), offsets.shape[2:]
    # The axes of the points are the batch, the group of offsets, the kernel's and the output's.
    points = (batch, offset_group, *kernel, *places)
    offsets = widened(offsets).reshape(batch, offset_group, *kernel, rank, *places)
    positions = []
    for axis in range(rank):
        reach = ruler(kernel[axis], 2 + axis, len(points)) * (dilations or [1] * rank)[axis]
        origin = ruler(places[axis], 2 + rank + axis, len(points)) * (strides or [1] * rank)[axis]
        regular = origin + reach - (pads or [0] * rank)[axis]
        positions.append(np.take(offsets, axis, 2 + rank) + regular.astype(offsets.dtype))
    image = widened(x).reshape(batch, offset_group, channels // offset_group, *spatial)
    leading = [ruler(size, axis, len(points)) for axis, size in enumerate(points[:2])]
    samples = _weighted_pixels(np.moveaxis(image, 2, -1), leading, positions).sum(_tap_axes(rank))
    if mask is not None:
        samples = samples * mask.reshape(*points, 1)
    depth = channels // group * math.prod(kernel)
    columns = np.moveaxis(samples, -1, 2).reshape(batch, group, depth, math.prod(places))
    result = widened(weights).reshape(group, filters // group, depth) @ columns
    result = result.reshape(batch, filters, *places)
    return (result if bias is None else result + bias.reshape(filters, *[1] * rank)).astype(x.dtype)
