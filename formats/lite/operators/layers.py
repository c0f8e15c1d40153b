"""Convolutions, dense layers and pooling.

The quantised ones are written as int32 code. Lowering finds their 8-bit operands.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from graphkiln.formats.lite.fixed_point import Factor, per_channel
from graphkiln.formats.lite.model import Tensor, UnsupportedError
from graphkiln.formats.lite.operators.arithmetic import dequantized
from graphkiln.formats.lite.operators.call import FLOAT, QUANTIZED, Call, operator
from graphkiln.frontend.tensor import windows
from graphkiln.ir.core import Array


def _padding(call: Call) -> str:
    if call.option("Padding") not in (0, 1):
        raise ValueError(f"there is no padding number {call.option('Padding')}")
    return "VALID" if call.option("Padding") else "SAME"


def _strides(call: Call) -> tuple[int, int]:
    return call.option("StrideH"), call.option("StrideW")


def _of_rank(call: Call, position: int, rank: int) -> Any:
    if (array := call.array(position)).ndim != rank:
        name = call.tensor(position).name
        raise ValueError(f"the tensor {name!r} has {array.ndim} axes, where {rank} are needed")
    return array


def _channel_scales(weights: Tensor, channels: int) -> Array:
    if not weights.is_quantized or weights.dtype == np.int16:
        raise UnsupportedError(f"on integers with weights of {weights.type_name}")
    assert weights.quantization is not None
    scales = weights.quantization.scales
    if len(scales) not in (1, channels):
        raise ValueError(f"its weights have {len(scales)} scales for {channels} channels")
    return scales


def layer_factor(source: Tensor, weights: Tensor, channels: int, scale: float) -> Factor:
    """From the sums of a layer to steps of `scale`."""
    scales = _channel_scales(weights, channels).astype(np.float64)
    return Factor.of(float(source.scale) * scales / scale)


def _float_weights(x: Any, tensor: Tensor) -> Any:
    """For a layer of floats, the interpreter takes bytes to be signed and to lie around zero."""
    if tensor.quantization is not None and tensor.quantization.zero_points.any():
        raise UnsupportedError("on floats with weights that have a zero point")
    # Converters from before int8 tensors declared such weights as uint8.
    return dequantized(x.astype(np.int8) if tensor.dtype == np.uint8 else x, tensor)


def operand(x: Any, tensor: Tensor, order: tuple[int, ...], *, as_integers: bool) -> Any:
    """Weights with their axes in `order`, which puts the channels last."""
    if not as_integers:
        return (_float_weights(x, tensor) if tensor.dtype != np.float64 else x).transpose(order)
    _channel_scales(tensor, tensor.shape[order[-1]])
    assert tensor.quantization is not None
    x = x.transpose(order).astype(np.int32)
    return x - per_channel(tensor.quantization.zero_points, x)


def _layer(
    call: Call,
    product: Callable[[Any, Any], Any],
    order: tuple[int, ...],
    positions: tuple[int, int, int] = (0, 1, 2),
) -> Any:
    """`positions` are those of the input, the weights and the bias among the operator's inputs."""
    source, weights, bias = positions
    is_quantized, tensor = call.tensor(source).is_quantized, call.tensor(weights)
    x = call.centered(source) if is_quantized else call.array(source)
    matrix = _of_rank(call, weights, len(order))
    sums = product(x, operand(matrix, tensor, order, as_integers=is_quantized))
    channels = sums.dims[-1]
    if call.has(bias):
        added = call.array(bias)
        if (added.type.size, added.dtype) != (channels, sums.dtype):
            needed = f"{sums.dtype}[{channels}]"
            raise ValueError(f"its bias is {added.dtype}{list(added.dims)}, not {needed}")
        sums = sums + added.reshape(-1)
    if not is_quantized:
        return call.clamped(sums)
    factor = layer_factor(call.tensor(source), tensor, channels, float(call.output.scale))
    return call.requantized(sums, factor)


@operator("CONV_2D", "DEPTHWISE_CONV_2D", on=FLOAT + QUANTIZED)
def convolution(call: Call) -> Any:
    dilation = call.option("DilationHFactor", 1), call.option("DilationWFactor", 1)
    _of_rank(call, 0, 4)

    def product(x: Any, filter_: Any) -> Any:
        return windows.convolve(x, filter_, _strides(call), _padding(call), dilation)

    # The shapes imply the depth multiplier, and some files state a wrong one.
    return _layer(call, product, (1, 2, 3, 0) if call.name == "CONV_2D" else (1, 2, 0, 3))


@operator("TRANSPOSE_CONV")
def transposed_convolution(call: Call) -> Any:
    if call.tensor(2).dtype not in (np.float32, np.int8, np.uint8):
        raise UnsupportedError(f"on {call.tensor(2).type_name}")
    _of_rank(call, 2, 4)
    sizes = call.sizes(0)[1:3]

    def product(x: Any, filter_: Any) -> Any:
        filter_ = filter_.swapaxes(2, 3)
        return windows.convolve_transposed(x, filter_, sizes, _strides(call), _padding(call))

    return _layer(call, product, (1, 2, 3, 0), (2, 1, 3))


@operator("FULLY_CONNECTED", on=FLOAT + QUANTIZED)
def fully_connected(call: Call) -> Any:
    if call.option("WeightsFormat"):
        raise UnsupportedError("with shuffled weights")

    def product(x: Any, matrix: Any) -> Any:
        return (x if call.option("KeepNumDims") else x.reshape(-1, matrix.shape[0])) @ matrix

    return _layer(call, product, (1, 0))


@operator("BATCH_MATMUL", on=FLOAT + QUANTIZED)
def batch_matmul(call: Call) -> Any:
    if call.is_quantized:
        x, y = call.centered(0), call.centered(1)
    else:
        x, y = call.array(0), _float_weights(call.array(1), call.tensor(1))
    x = x.swapaxes(-1, -2) if call.option("AdjX") else x
    sums = x @ (y.swapaxes(-1, -2) if call.option("AdjY") else y)
    if not call.is_quantized:
        return sums
    scale = float(call.tensor(0).scale) * float(call.tensor(1).scale)
    return call.requantized(sums, Factor.of(scale / float(call.output.scale)))


def _window(call: Call) -> tuple[int, int]:
    return call.option("FilterHeight"), call.option("FilterWidth")


@operator("MAX_POOL_2D")
def max_pool(call: Call) -> Any:
    x = _of_rank(call, 0, 4)
    return call.clamped(windows.max_pool(x, _window(call), _strides(call), _padding(call)))


@operator("AVERAGE_POOL_2D")
def average_pool(call: Call) -> Any:
    x, placement = _of_rank(call, 0, 4), (_window(call), _strides(call), _padding(call))
    if not call.is_quantized:
        return call.clamped(windows.average_pool(x, *placement))
    return call.clamped(integer_average(x, *placement))


def integer_average(x: Any, window: tuple[int, int], strides: tuple[int, int], padding: str) -> Any:
    """As int32, with halves rounded away from zero. The padding does not count."""
    sums = windows.sum_pool(x.astype(np.int32), window, strides, padding)
    counts: Any = math.prod(window)
    if padding != "VALID":
        ones = np.broadcast_to(np.ones_like(x, np.int32, shape=()), (1, *x.shape[1:3], 1))
        counts = windows.sum_pool(ones, window, strides, padding).astype(np.uint32)
    magnitude = ((abs(sums).astype(np.uint32) + counts // 2) // counts).astype(np.int32)
    return np.where(sums < 0, -magnitude, magnitude)
