"""Normalisation layers."""

from __future__ import annotations

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from graphkiln.formats.onnx.ops.common import on_axis, widened, with_shape
from graphkiln.formats.onnx.ops.registry import Tensor, op
from graphkiln.formats.onnx.schemas import dtype_of
from graphkiln.frontend.composites.calls import standard_call
from graphkiln.frontend.errors import TraceError
from graphkiln.frontend.numpy_ops.arguments import as_axis
from graphkiln.frontend.tensor.backend import require
from graphkiln.ir.graph.standard_composites import LayerNorm


def _moments(x: Tensor, axes: tuple[int, ...]) -> tuple[Tensor, Tensor]:
    mean = x.mean(axes, keepdims=True)
    return mean, np.square(x - mean).mean(axes, keepdims=True)


def _per_channel(vector: Tensor, x: Tensor, name: str) -> Tensor:
    """For an input of rank 1, ONNX has one channel."""
    if x.ndim == 1:
        return with_shape(vector, 1, name).astype(x.dtype)
    return on_axis(with_shape(vector, x.shape[1], name).astype(x.dtype), 1, x.ndim)


@op("BatchNormalization", since=7)
def batch_normalization(
    data: Tensor,
    scale: Tensor,
    bias: Tensor,
    running_mean: Tensor,
    running_variance: Tensor,
    *,
    epsilon: float,
    momentum: float,
    outputs: int,
    training_mode: int = 0,
) -> tuple[Tensor, ...]:
    if outputs > 1 and not training_mode:
        raise TraceError("BatchNormalization gives its statistics only with training_mode=1")
    x, updated = widened(data), []
    running = running_mean, running_variance
    mean, variance = (_per_channel(vector, x, "a statistic") for vector in running)
    if training_mode:
        mean, variance = _moments(x, (0, *range(2, x.ndim)))
        for old, new in zip(running, (mean, variance), strict=True):
            updated.append(
                (old * momentum + new.reshape(old.shape) * (1 - momentum)).astype(old.dtype)
            )
    factor = _per_channel(scale, x, "scale") / np.sqrt(variance + epsilon)
    return ((x - mean) * factor + _per_channel(bias, x, "B")).astype(data.dtype), *updated


@op("InstanceNormalization", since=6)
def instance_normalization(data: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float) -> Tensor:
    x = widened(data)
    mean, variance = _moments(x, tuple(range(2, x.ndim)))
    factor = _per_channel(scale, x, "scale") / np.sqrt(variance + epsilon)
    return ((x - mean) * factor + _per_channel(bias, x, "B")).astype(data.dtype)


@op("GroupNormalization", since=21, ignores=("stash_type",))
def group_normalization(
    data: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float, num_groups: int
) -> Tensor:
    x = widened(data)
    groups = x.reshape(x.shape[0], num_groups, x.shape[1] // num_groups, *x.shape[2:])
    mean, variance = _moments(groups, tuple(range(2, groups.ndim)))
    x = ((groups - mean) / np.sqrt(variance + epsilon)).reshape(x.shape)
    return (x * _per_channel(scale, x, "scale") + _per_channel(bias, x, "bias")).astype(data.dtype)


@op("MeanVarianceNormalization")
def mean_variance_normalization(data: Tensor, *, axes: list[int], epsilon: float = 1e-9) -> Tensor:
    """Its schema's function takes the variance as a difference of squares, which cancels."""
    x = widened(data)
    mean, variance = _moments(x, tuple(axes or range(x.ndim)))
    return ((x - mean) / (np.sqrt(variance) + epsilon)).astype(data.dtype)


def _last_axes(x: Tensor, axis: int) -> tuple[int, ...]:
    return tuple(range(as_axis(axis, x.ndim), x.ndim))


@op("LayerNormalization")
def layer_normalization(
    data: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int,
    epsilon: float,
    stash_type: int,
    outputs: int,
) -> tuple[Tensor, ...]:
    axes, statistics = _last_axes(data, axis), list[Tensor]()

    def normalized() -> Tensor:
        x = widened(data)
        mean, variance = _moments(x, axes)
        factor = 1 / np.sqrt(variance + epsilon)
        statistics.extend([mean, factor][: outputs - 1])
        result = (x - mean) * factor * np.broadcast_to(widened(scale), x.shape)
        if bias is not None:
            result = result + np.broadcast_to(widened(bias), x.shape)
        return result.astype(data.dtype)

    result = standard_call(LayerNorm(data, scale, bias, axes, epsilon), normalized)
    return result, *(z.astype(dtype_of(stash_type)) for z in statistics)


@op("RMSNormalization", ignores=("stash_type",))
def rms_normalization(data: Tensor, scale: Tensor, *, axis: int, epsilon: float) -> Tensor:
    x = widened(data)
    factor = 1 / np.sqrt(np.square(x).mean(_last_axes(x, axis), keepdims=True) + epsilon)
    return (x * factor * np.broadcast_to(scale, x.shape)).astype(scale.dtype)


@op("LpNormalization")
def lp_normalization(data: Tensor, *, axis: int, p: int) -> Tensor:
    require(p in (1, 2), f"p must be 1 or 2, not {p}")
    x = widened(data)
    total = (abs(x) if p == 1 else x * x).sum(axis, keepdims=True)
    norm = total if p == 1 else np.sqrt(total)
    return np.where(norm == 0, 0, x / norm).astype(data.dtype)


@op("LRN")
def local_response_normalization(
    data: Tensor, *, alpha: float, beta: float, bias: float, size: int
) -> Tensor:
    x = widened(data)
    widths = [(0, 0), ((size - 1) // 2, size // 2), *[(0, 0)] * (x.ndim - 2)]
    windows = sliding_window_view(np.pad(x * x, widths), size, 1)
    return (x / (bias + alpha / size * windows.sum(-1)) ** beta).astype(data.dtype)
