"""The integer arithmetic of TensorFlow Lite Micro, rounding for rounding.

It is array code: on real arrays it makes tables while tracing, and on traced ones it is compiled.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from graphkiln.frontend.values import Term, Traced, TracedArray
from graphkiln.frontend.values.convert import as_ndarray
from graphkiln.frontend.values.terms import spread
from graphkiln.ir.core import Array
from graphkiln.ir.graph import indexing

ONE = 2**31 - 1


def round_away(x: Any) -> Any:
    """C's `round`. Adding a half would be wrong just below one."""
    whole = np.trunc(x)
    return whole + np.trunc((x - whole) * 2)


class Factor(NamedTuple):
    """`mantissa / 2**31 * 2**exponent`, for all elements or for each channel on the last axis."""

    mantissa: Array
    exponent: Array

    @staticmethod
    def of(real: ArrayLike) -> Factor:
        real = np.asarray(real, np.float64)
        if not np.all((real >= 0) & (real < 2.0**30)):
            raise ValueError(f"its scales give the impossible factor {np.max(real)}")
        fraction, exponent = np.frexp(real)
        mantissa = round_away(fraction * 2**31).astype(np.int64)
        carries = mantissa >> 31
        mantissa, exponent = mantissa >> carries, exponent + carries
        return Factor(np.where(exponent < -31, 0, mantissa), np.where(exponent < -31, 0, exponent))


def per_channel(values: ArrayLike, x: Any, dtype: DTypeLike = np.int32) -> Any:
    """`values` as an operand beside `x`: one number, or one for each position on its last axis."""
    values = np.asarray(values).astype(dtype).reshape(-1)
    if np.all(values == values[0]):
        return values[0]
    if not isinstance(x, Traced):
        return values
    # Once it is spread out, what is done to it is not folded into a second, wider constant.
    return TracedArray.of(spread(as_ndarray(values).read(), x.type.shape))


def rescale(
    x: Any, factor: Factor, zero_point: int = 0, limits: tuple[int, int] | None = None
) -> Any:
    """`x * factor + zero_point` within `limits`, all in int32.

    It rounds twice: halves up after the mantissa, and halves away from zero after the exponent.
    """
    # No mantissa at all is the same as a shift that leaves nothing.
    mantissa = np.where(factor.mantissa == 0, 2**30, factor.mantissa)
    places = np.where(factor.mantissa == 0, 32, np.maximum(-factor.exponent, 0))
    if np.any(factor.exponent > 0):
        x = x * per_channel(1 << np.maximum(factor.exponent, 0), x)
    x = _times_mantissa(x, mantissa)
    if places.min() >= 2:
        # How a negative half is rounded cannot matter if the limits cut off all that is negative.
        if limits is None or limits[0] < zero_point:
            x = x + (x >> 31)
        x = ((x >> _amount(places - 1, x)) + (2 * zero_point + 1)) >> 1
    else:
        if places.max() > 0:
            halves = (x + (x >> 31)) >> _amount(np.maximum(places - 1, 0), x)
            rounded = halves - (halves >> 1)
            x = rounded if places.min() else np.where(per_channel(places, x) > 0, rounded, x)
        x = x + zero_point
    return x if limits is None else clamp(x, limits)


def _amount(places: Array, x: Any) -> Any:
    """The mask changes nothing, but it spares the shift a test of its range."""
    return per_channel(places, x, np.uint8).astype(np.int32) & 31


def _times_mantissa(x: Any, mantissa: Array) -> Any:
    """In terms of the upper half of a 64-bit product, for which most CPUs have an instruction."""
    if np.all(mantissa == 2**30):
        return x - (x >> 1)
    # Twice a large mantissa wraps around, which loses exactly `x`.
    doubled = per_channel(2 * mantissa, x)
    upper = ((x.astype(np.int64) * doubled.astype(np.int64) + 2**31) >> 32).astype(np.int32)
    return upper + x * per_channel(mantissa >= 2**30, x)


def clamp(x: Any, limits: tuple[Any, Any]) -> Any:
    return np.minimum(np.maximum(x, limits[0]), limits[1])


def limits_of(dtype: Any) -> tuple[int, int]:
    return int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)


def look_up(table: Array, positions: Any) -> Any:
    """`table[positions]`, for positions that are known to lie in it."""
    if not isinstance(positions, Traced):
        return table[positions]
    indices = as_ndarray(positions).astype(np.int64).read()
    return TracedArray.of(Term(as_ndarray(table).read()).apply(indexing.gather, indices).value)


# What follows takes and gives int64 arrays of 32-bit numbers. "Qn" has n bits before the point.


def times(x: Any, y: Any) -> Any:
    """The product of a Qm and a Qn, which is a Q(m + n)."""
    return (x * y + 2**30) >> 31


def shift_right(x: Any, places: Any) -> Any:
    """Halves are rounded away from zero."""
    return (2 * x + (x >> 63) + (1 << places)) >> (places + 1)


def _shift_left(x: Any, places: int) -> Any:
    return clamp(x << places, limits_of(np.int32))


def _fixed(real: float, whole_bits: int = 0) -> int:
    return round(math.ldexp(real, 31 - whole_bits))


def exp_of_negative(x: Array, whole_bits: int) -> Array:
    """From a number that is at most zero, with up to five whole bits, to a Q0."""
    quarter = 1 << (29 - whole_bits)
    fraction = (x & (quarter - 1)) - quarter
    # A Taylor series around -1/8.
    y = (fraction << whole_bits) + _fixed(1 / 8)
    square = times(y, y)
    higher = shift_right(times(square, square), 2) + times(square, y)
    series = y + shift_right(times(higher, _fixed(1 / 3)) + square, 1)
    result = _fixed(math.exp(-1 / 8)) + times(_fixed(math.exp(-1 / 8)), series)
    for power in range(-2, whole_bits):
        is_set = (fraction - x) & (quarter << (power + 2))
        result = np.where(is_set, times(result, _fixed(math.exp(-(2.0**power)))), result)
    return np.where(x == 0, ONE, result)


def _two_over_one_plus(x: Any) -> Any:
    """From a Q0 that is at least zero to a Q2, by three of Newton's steps."""
    half = (x + 2**31) >> 1
    estimate = _fixed(48 / 17, 2) + times(half, _fixed(-32 / 17, 2))
    for _ in range(3):
        estimate = estimate + _shift_left(times(estimate, _fixed(1, 2) - times(half, estimate)), 2)
    return estimate


def one_over_one_plus(x: Any) -> Any:
    """From a Q0 that is at least zero to a Q0."""
    return _shift_left(_two_over_one_plus(x), 1)


def logistic(x: Array) -> Array:
    """From a Q4 to a Q0."""
    positive = one_over_one_plus(exp_of_negative(-abs(x), 4))
    return np.where(x == 0, _fixed(1 / 2), np.where(x > 0, positive, ONE - positive))


def tanh(x: Array) -> Array:
    """From a Q4 to a Q0."""
    positive = _shift_left(_two_over_one_plus(exp_of_negative(-abs(x), 5)) - _fixed(1, 2), 2)
    result: Array = np.sign(x) * positive
    return result


def inverse_root(x: Array) -> tuple[Array, Array]:
    """From whole numbers of up to 2**27 to a Q0, and by how many places to shift that right."""
    pairs = (29 - np.frexp(x)[1].astype(np.int64)) // 2
    half, estimate = shift_right((x << 2 * pairs) >> 1, 1), _fixed(1, 3)
    for _ in range(5):
        cube = _shift_left(times(times(estimate, estimate), estimate), 6)
        estimate = _shift_left(times(_fixed(1.5, 3), estimate) - times(half, cube), 3)
    root, places = times(estimate, _fixed(math.sqrt(0.5))), 11 - pairs
    root = np.where(x > 1, root << np.maximum(-places, 0), ONE)
    return root, np.where(x > 1, np.maximum(places, 0), 0)


def _logistic_knots() -> Array:
    """At steps of 1/24, each raised by half of what a line to the next knot misses midway."""
    curve = 65536 / (1 + np.exp(-np.arange(513) / 48))
    knots, midway, following = curve[:-1:2], curve[1::2], curve[2::2]
    raised = np.round(knots + (midway - (knots + following) / 2) / 2)
    return np.append(raised[:-1], 65535).astype(np.uint16)


def _interpolated(x: Any, fraction_bits: int, beyond: int) -> Any:
    knots, position = _logistic_knots(), abs(x) >> fraction_bits
    inside = np.minimum(position, 254)
    low, high = (look_up(knots, inside + k).astype(np.int32) for k in (0, 1))
    between = (low << fraction_bits) + (abs(x) & (2**fraction_bits - 1)) * (high - low)
    return np.where(position > 254, beyond, between)


def logistic16(x: Any) -> Any:
    """From an int32 that counts 1/12288ths to one that counts 1/32768ths."""
    y = _interpolated(x, 9, 0x7FFF << 10)
    return np.where(x >= 0, y + 2**9, 2**25 - y + (2**9 - 1)) >> 10


def tanh16(x: Any) -> Any:
    """From an int32 that counts 1/12288ths to one that counts 1/32768ths."""
    y = _interpolated(x, 8, 0xFFFF << 8) - 2**23
    return np.where(x >= 0, y + 2**7, (2**7 - 1) - y) >> 8
