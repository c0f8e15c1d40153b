"""Elementwise arithmetic, and conversions between floats and quantised integers."""

from __future__ import annotations

from functools import reduce
from typing import Any

import numpy as np

from graphkiln.formats.lite.fixed_point import Factor, per_channel, rescale
from graphkiln.formats.lite.model import Tensor, UnsupportedError
from graphkiln.formats.lite.operators.call import (
    FLOAT,
    INTEGER,
    QUANTIZED,
    WIDE,
    Call,
    operator,
    quantized,
)

# Terms are shifted up by this, so that bringing them to one scale loses nothing that matters.
_HEADROOM = 20

_PLAIN: dict[str, Any] = {
    "CEIL": np.ceil,
    "COS": np.cos,
    "EQUAL": np.equal,
    "FLOOR": np.floor,
    "FLOOR_DIV": np.floor_divide,
    "FLOOR_MOD": np.remainder,
    "GREATER": np.greater,
    "GREATER_EQUAL": np.greater_equal,
    "LESS": np.less,
    "LESS_EQUAL": np.less_equal,
    "LOG": np.log,
    "LOGICAL_AND": np.logical_and,
    "LOGICAL_NOT": np.logical_not,
    "LOGICAL_OR": np.logical_or,
    "NEG": np.negative,
    "NOT_EQUAL": np.not_equal,
    "POW": np.power,
    "ROUND": np.rint,
    "SIGN": np.sign,
    "SIN": np.sin,
    "SQRT": np.sqrt,
    "SQUARE": np.square,
}


@operator(*_PLAIN, on=FLOAT + INTEGER)
def plain(call: Call) -> Any:
    ufunc = _PLAIN[call.name]
    return ufunc(*map(call.array, range(ufunc.nin)))


@operator("ADD_N", on=FLOAT + INTEGER)
def add_all(call: Call) -> Any:
    return reduce(np.add, call.arrays)


@operator("MAXIMUM", "MINIMUM")
def extreme(call: Call) -> Any:
    return (np.maximum if call.name == "MAXIMUM" else np.minimum)(call.array(0), call.array(1))


@operator("SELECT_V2")
def select(call: Call) -> Any:
    return np.where(call.array(0), call.array(1), call.array(2))


@operator("CAST")
def cast(call: Call) -> Any:
    return call.array().astype(call.output.dtype)


def on_common_scale(
    terms: list[Any], scales: list[float], headroom: int = _HEADROOM
) -> tuple[list[Any], float]:
    """Terms that are int32 less their zero points, brought to one scale, and that scale."""
    common = 2 * max(scales)
    factors = [Factor.of(np.float64(scale) / common) for scale in scales]
    aligned = [rescale(x << headroom, factor) for x, factor in zip(terms, factors, strict=True)]
    return aligned, common / 2**headroom


def _aligned(call: Call, headroom: int = _HEADROOM) -> tuple[list[Any], float]:
    scales = [float(call.tensor(position).scale) for position in (0, 1)]
    return on_common_scale([call.centered(0), call.centered(1)], scales, headroom)


def _factor(call: Call, scale: float) -> Factor:
    return Factor.of(np.float64(scale) / np.float64(call.output.scale))


@operator("ADD", "SUB", on=FLOAT + INTEGER + QUANTIZED)
def add(call: Call) -> Any:
    combine = np.add if call.name == "ADD" else np.subtract
    if not call.is_quantized:
        return call.clamped(combine(call.array(0), call.array(1)))
    terms, scale = _aligned(call)
    return call.requantized(combine(*terms), _factor(call, scale))


@operator("SQUARED_DIFFERENCE", on=FLOAT + INTEGER + QUANTIZED)
def squared_difference(call: Call) -> Any:
    if not call.is_quantized:
        return np.square(call.array(0) - call.array(1))
    (x, y), scale = _aligned(call, headroom=7)
    return call.requantized(np.square(x - y), _factor(call, scale * scale))


@operator("MUL")
def multiply(call: Call) -> Any:
    if not call.is_quantized:
        return call.clamped(call.array(0) * call.array(1))
    scale = float(call.tensor(0).scale) * float(call.tensor(1).scale)
    return call.requantized(call.centered(0) * call.centered(1), _factor(call, scale))


@operator("DIV", on=FLOAT + INTEGER)
def divide(call: Call) -> Any:
    x, y = call.array(0), call.array(1)
    return call.clamped(x / y if x.dtype.kind == "f" else (x - np.fmod(x, y)) // y)


@operator("QUANTIZE", on=FLOAT + QUANTIZED + WIDE)
def quantize(call: Call) -> Any:
    if call.is_quantized:
        return call.requantized(call.centered(), _factor(call, float(call.tensor().scale)))
    if call.output.dtype not in (np.int8, np.uint8, np.int16):
        raise UnsupportedError(f"to {call.output.type_name}")
    return quantized(call.array(), call.output).astype(call.output.dtype)


def dequantized(x: Any, tensor: Tensor) -> Any:
    if tensor.quantization is None:
        return x.astype(np.float32)
    scales, zero_points, axis = tensor.quantization
    x = np.moveaxis(x, axis, -1) if len(scales) > 1 else x
    centered = x.astype(np.int32) - per_channel(zero_points, x)
    real = centered.astype(np.float32) * per_channel(scales, x, np.float32)
    return np.moveaxis(real, -1, axis) if len(scales) > 1 else real


@operator("DEQUANTIZE", on=FLOAT + QUANTIZED + WIDE)
def dequantize(call: Call) -> Any:
    return dequantized(call.array(), call.tensor())
