"""Quantised ops. Products are plain int32 code, in which lowering finds the narrow operands."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from graphkiln.formats.onnx.ops.common import (
    along,
    highest,
    lowest,
    on_axis,
    scalar,
    widened,
    with_shape,
)
from graphkiln.formats.onnx.ops.convolution import convolve, place_windows
from graphkiln.formats.onnx.ops.registry import Tensor, op
from graphkiln.formats.onnx.schemas import dtype_of
from graphkiln.frontend.numpy_ops.arguments import as_axis
from graphkiln.frontend.tensor.backend import xp
from graphkiln.ir.types import FLOAT32, DType

_UINT8 = np.dtype(np.uint8)


def _is_single(parameter: Tensor) -> bool:
    return (parameter.size == 1) is True


def _spread(parameter: Tensor, x: Tensor, axis: int, block_size: int = 0) -> Tensor:
    """A scale or a zero point: for all of `x`, for each place on an axis, or for each block."""
    if block_size:
        axis = as_axis(axis, x.ndim)
        blocks = xp.arange(x.shape[axis]) // block_size
        return with_shape(parameter[along(axis, blocks)], x.shape, "a blocked scale or zero point")
    if _is_single(parameter):
        return scalar(parameter)
    return on_axis(with_shape(parameter, x.shape[axis], "a scale or a zero point"), axis, x.ndim)


def _quantized(ratio: Tensor, zero: Tensor | None, dtype: DType) -> Tensor:
    steps = np.rint(widened(ratio))
    if zero is not None:
        steps = steps + zero.astype(steps.dtype)
    return np.clip(steps, lowest(dtype), highest(dtype)).astype(dtype)


def _centred(x: Tensor, zero: Tensor | None) -> Tensor:
    return x.astype(np.int32) if zero is None else x.astype(np.int32) - zero.astype(np.int32)


@op("QuantizeLinear", ignores=("saturate",))
def quantize(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
) -> Tensor:
    dtype = dtype_of(output_dtype) if output_dtype else _UINT8 if zero is None else zero.dtype
    working = dtype_of(precision) if precision else scale.dtype
    ratio = x.astype(working) / _spread(scale, x, axis, block_size).astype(working)
    return _quantized(ratio, zero if zero is None else _spread(zero, x, axis, block_size), dtype)


@op("DequantizeLinear")
def dequantize(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Tensor:
    steps = _centred(x, zero if zero is None else _spread(zero, x, axis, block_size))
    result = steps.astype(FLOAT32) * _spread(scale, x, axis, block_size)
    return result.astype(dtype_of(output_dtype) if output_dtype else scale.dtype)


@op("DynamicQuantizeLinear")
def quantize_dynamically(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    low, high = x.min(initial=0), x.max(initial=0)
    scale = np.where(high == low, 1, (high - low) / 255)
    zero = _quantized(-low / scale, None, _UINT8)
    return _quantized(x / scale, zero, _UINT8), scale, zero


def _by_row(parameter: Tensor | None) -> Tensor | None:
    if parameter is None or parameter.ndim > 1:
        return parameter
    return scalar(parameter) if _is_single(parameter) else parameter[:, None]


@op("MatMulInteger")
def integer_matmul(
    a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None
) -> Tensor:
    return _centred(a, _by_row(a_zero)) @ _centred(b, b_zero)


@op("QLinearMatMul")
def quantized_matmul(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
) -> Tensor:
    factor = widened(_by_row(a_scale)) * widened(b_scale) / widened(_by_row(y_scale))
    sums = integer_matmul(a, b, a_zero, b_zero)
    return _quantized(sums.astype(FLOAT32) * factor, _by_row(y_zero), y_zero.dtype)


@op("ConvInteger", forwards_to=place_windows)
def integer_convolution(
    x: Tensor,
    weights: Tensor,
    x_zero: Tensor | None = None,
    w_zero: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    group: int,
    kernel_shape: Sequence[int] = (),
    **placement: Any,
) -> Tensor:
    x = _centred(x, x_zero if x_zero is None else scalar(x_zero))
    weights = _centred(weights, w_zero if w_zero is None else _spread(w_zero, weights, 0))
    return convolve(x, weights, bias, group=group, kernel_shape=kernel_shape, **placement)


@op("QLinearConv", forwards_to=place_windows)
def quantized_convolution(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    weights: Tensor,
    w_scale: Tensor,
    w_zero: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
    bias: Tensor | None = None,
    *,
    group: int,
    kernel_shape: Sequence[int] = (),
    **placement: Any,
) -> Tensor:
    sums = integer_convolution(
        x, weights, x_zero, w_zero, bias, group=group, kernel_shape=kernel_shape, **placement
    )
    factor = scalar(x_scale) * _spread(w_scale, sums, 1) / scalar(y_scale)
    return _quantized(sums.astype(FLOAT32) * factor, scalar(y_zero), y_zero.dtype)
