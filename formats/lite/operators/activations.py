"""Activations. On 8-bit integers the curved ones become tables of all 256 results."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from graphkiln.formats.lite import fixed_point
from graphkiln.formats.lite.fixed_point import Factor, clamp, limits_of, look_up, rescale, times
from graphkiln.formats.lite.model import UnsupportedError
from graphkiln.formats.lite.operators.call import (
    FLOAT,
    INTEGER,
    QUANTIZED,
    Call,
    activated,
    activation_limits,
    operator,
)
from graphkiln.frontend.composites.calls import standard_call
from graphkiln.frontend.tensor.backend import apply_primitive, require
from graphkiln.ir.core import Array
from graphkiln.ir.graph import elementwise
from graphkiln.ir.graph.standard_composites import GELU

_RELUS = {"RELU": 1, "RELU_N1_TO_1": 2, "RELU6": 3}


def _tabulated(call: Call, curve: Callable[[Array], Array]) -> Any:
    """`curve` takes int64 inputs less their zero point, and gives outputs less theirs."""
    low, high = limits_of(call.tensor().dtype)
    results = curve(np.arange(low, high + 1) - call.tensor().zero_point) + call.output.zero_point
    table = clamp(results, limits_of(call.output.dtype)).astype(call.output.dtype)
    return look_up(table, call.array().astype(np.int32) - low)


@operator(*_RELUS, on=FLOAT + QUANTIZED)
def relu(call: Call) -> Any:
    if not call.is_quantized:
        return activated(call.array(), _RELUS[call.name])
    source, output = call.tensor(), call.output
    factor, limits = (
        Factor.of(np.float64(source.scale) / output.scale),
        activation_limits(_RELUS[call.name], output),
    )
    return rescale(call.centered(), factor, output.zero_point, limits).astype(output.dtype)


def _two_slopes(call: Call, factor: float, below: Any, factor_below: float) -> Any:
    x = call.centered()
    above = call.requantized(x, Factor.of(factor))
    return np.where(x >= 0, above, call.requantized(below, Factor.of(factor_below)))


@operator("LEAKY_RELU", on=FLOAT + QUANTIZED)
def leaky_relu(call: Call) -> Any:
    x, slope = call.array(), np.float32(call.option("Alpha"))
    if not call.is_quantized:
        return np.where(x > 0, x, x * slope)
    if slope < 0:
        raise UnsupportedError("on integers with a negative slope")
    before, after = float(call.tensor().scale), float(call.output.scale)
    return _two_slopes(call, before / after, call.centered(), before * float(slope) / after)


@operator("PRELU", on=FLOAT + QUANTIZED)
def parametric_relu(call: Call) -> Any:
    x = call.array()
    if not call.is_quantized:
        return np.where(x >= 0, x, x * call.array(1))
    before, slope, after = (float(t.scale) for t in (call.tensor(0), call.tensor(1), call.output))
    below = call.centered(0) * call.centered(1)
    return _two_slopes(call, before / after, below, before * slope / after)


def _require_output(call: Call, scale: float, zero_point: int) -> None:
    """The integer kernels of these curves have one range of results, whatever the file says."""
    output = call.output
    if output.zero_point != zero_point or not math.isclose(output.scale, scale, rel_tol=0.002):
        needed = f"the scale 1/{1 / scale:.0f} and the zero point {zero_point}"
        raise UnsupportedError(f"whose output does not have {needed}")


def logistic_of(x: Any) -> Any:
    return 1 / (1 + np.exp(-x))


@operator("LOGISTIC", "TANH", on=FLOAT + QUANTIZED)
def sigmoid(call: Call) -> Any:
    is_tanh = call.name == "TANH"
    if not call.is_quantized:
        return (np.tanh if is_tanh else logistic_of)(call.array())
    mantissa, exponent = map(int, Factor.of(float(call.tensor().scale) * 2**27))
    low, high = limits_of(call.output.dtype)
    _require_output(call, *((1 / 128, low + 128) if is_tanh else (1 / 256, low)))

    def curve(x: Array) -> Array:
        radius = math.floor(15 * 2.0 ** (27 - exponent))
        inside = clamp(x, (-radius, radius)) << max(exponent, 0)
        q4 = fixed_point.shift_right(times(inside, mantissa), max(-exponent, 0))
        q0 = fixed_point.tanh(q4) if is_tanh else fixed_point.logistic(q4)
        steps = fixed_point.shift_right(q0, 24 if is_tanh else 23)
        return np.where(x <= -radius, low - high, np.where(x >= radius, high - low, steps))

    return _tabulated(call, curve)


@operator("HARD_SWISH", on=FLOAT + QUANTIZED)
def hard_swish(call: Call) -> Any:
    if not call.is_quantized:
        x = call.array()
        return x * clamp(x + 3, (0, 6)) / 6
    fine, int16 = call.tensor().scale / np.float32(128), limits_of(np.int16)

    def short(real: np.float32) -> tuple[int, int]:
        mantissa, exponent = map(int, Factor.of(real))
        return min((mantissa + 2**15) >> 16, int16[1]), exponent

    def curve(x: Array) -> Array:
        mantissa, exponent = short(fine / np.float32(3 / 32768))
        gate = clamp(x << (7 + max(exponent - 1, 0)), int16)
        gate = clamp(((gate * mantissa + 2**14) >> 15) << (exponent > 0), int16)
        gate = (fixed_point.shift_right(gate, max(-exponent, 0)) + 2**15) >> 1
        mantissa, exponent = short(fine / call.output.scale)
        if exponent > 0:
            raise ValueError("its output's scale is too small for its input's")
        product = gate * (((x << 7) * mantissa + 2**14) >> 15)
        result: Array = fixed_point.shift_right(np.sign(product) * (abs(product) >> 15), -exponent)
        return result

    return _tabulated(call, curve)


def _gelu(x: Any, call: Call) -> Any:
    arguments = GELU(x, bool(call.option("Approximate")))
    run = partial(_gelu_of, *arguments)
    return run() if call.is_quantized else standard_call(arguments, run)


def _gelu_of(x: Any, approximate: bool) -> Any:
    if approximate:
        return x * 0.5 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
    return x * 0.5 * apply_primitive(elementwise.erfc, x * -math.sqrt(0.5))


_CURVES: dict[str, Callable[[Any, Call], Any]] = {
    "ELU": lambda x, _: np.where(x < 0, np.expm1(x), x),
    "EXP": lambda x, _: np.exp(x),
    "GELU": _gelu,
}


@operator(*_CURVES, on=FLOAT + QUANTIZED)
def float_curve(call: Call) -> Any:
    """Its table is worked out in float32."""
    function = _CURVES[call.name]
    if not call.is_quantized:
        return function(call.array(), call)

    def curve(x: Array) -> Array:
        real = function(x.astype(np.float32) * call.tensor().scale, call)
        steps = clamp(real * (1 / call.output.scale), limits_of(np.int16))
        return np.asarray(fixed_point.round_away(steps), np.int64)

    return _tabulated(call, curve)


@operator("ABS", on=FLOAT + INTEGER + QUANTIZED)
def absolute(call: Call) -> Any:
    if not call.is_quantized:
        return abs(call.array())
    return call.requantized(
        abs(call.centered()), Factor.of(call.tensor().scale / call.output.scale)
    )


@operator("RSQRT", on=FLOAT + QUANTIZED)
def reciprocal_root(call: Call) -> Any:
    if not call.is_quantized:
        return 1 / np.sqrt(call.array())
    source, fine = call.tensor(), 20
    if source.zero_point > limits_of(source.dtype)[0]:
        require((call.array() >= source.zero_point).all(), "RSQRT of a negative number")
    mantissa, exponent = map(
        int, Factor.of(1 / np.float64(np.sqrt(source.scale) * call.output.scale))
    )
    if exponent > fine:
        raise ValueError("its scales are too small")

    def curve(x: Array) -> Array:
        root, places = fixed_point.inverse_root(np.maximum(x, 1))
        steps = times(times(1 << (fine - places), root), mantissa)
        return np.where(x > 0, fixed_point.shift_right(steps, fine - exponent), 2**16)

    return _tabulated(call, curve)


@operator("L2_NORMALIZATION", on=FLOAT)
def normalize(call: Call) -> Any:
    x = call.array()
    return call.clamped(x / np.maximum(np.sqrt(np.sum(x * x, -1, keepdims=True)), 1e-6))


@operator("LOG_SOFTMAX", on=FLOAT)
def log_softmax(call: Call) -> Any:
    x = call.array() - call.array().max(-1, keepdims=True)
    return x - np.log(np.exp(x).sum(-1, keepdims=True))


@operator("SOFTMAX", on=FLOAT + QUANTIZED)
def softmax(call: Call) -> Any:
    x, beta = call.array(), call.option("Beta")
    if not call.is_quantized:
        weights = np.exp((x - x.max(-1, keepdims=True)) * beta)
        return weights / weights.sum(-1, keepdims=True)
    if call.output.dtype not in (np.int8, np.uint8, np.int16):
        raise UnsupportedError(f"from integers to {call.output.type_name}")
    gaps = x.max(-1, keepdims=True).astype(np.int32) - x.astype(np.int32)
    weights = look_up(_exponentials(beta * float(call.tensor().scale)), gaps).astype(np.int64)
    # A Q12 of at least one, which is taken apart into a power of two and a number below two.
    total = fixed_point.shift_right(weights, 12).sum(-1, keepdims=True)
    power = np.sum(total >> np.arange(20, 48) > 0, -1, keepdims=True)
    reciprocal = fixed_point.one_over_one_plus(((total << 12) >> power) - 2**31)
    low, high = limits_of(call.output.dtype)
    _require_output(call, 1 / (high - low + 1), low)
    places = power + 31 - (high - low).bit_length()
    shares = fixed_point.shift_right(times(reciprocal, weights), places)
    return clamp(shares + low, (low, high)).astype(call.output.dtype)


def _exponentials(step: float) -> Array:
    """As a Q0, `exp(-step * gap)` for each gap that 8 bits allow."""
    if not step * 2**26 > 1:
        raise ValueError(f"beta times its input's scale is {step}, which is too small")
    mantissa, exponent = map(int, Factor.of(min(step * 2**26, fixed_point.ONE) / 4))
    gaps, radius = np.arange(256), (31 << 26) >> (exponent + 2)
    q5 = times(-np.minimum(gaps, radius) << (exponent + 2), mantissa)
    return np.where(gaps > radius, 0, fixed_point.exp_of_negative(q5, 5)).astype(np.int32)
