"""Reduces any angle to `r + n pi/2`, with r within about pi/4 of zero and accurate to its end."""

import numpy as np

from graphkiln.codegen.elementary import coefficients
from graphkiln.codegen.elementary.arithmetic import (
    exact_product,
    exact_sum,
    format_of,
    has_fma,
    may_widen,
    nearest_integer,
    row,
    subtract_multiple,
)
from graphkiln.codegen.elementary.cold import patch
from graphkiln.ir.core import Array
from graphkiln.ir.loops.num import Num
from graphkiln.ir.types import F32, F64, I32, I64, INDEX

# Huge angles are multiplied by 2/pi in digits of this many bits: one before the point, and enough
# after it for the float64 that lies closest to a multiple of pi/2.
_DIGIT_BITS = 27
_DIGITS = 8
_UNIT = 2.0**-_DIGIT_BITS
_LEADING_ZEROS = 96


def reduce_angle(x: Num) -> tuple[Num, Num]:
    """The r of an `x` that is not negative, and an integer that ends in the last two bits of n."""
    n, _ = nearest_integer(x, 2 / np.pi)
    if has_fma(x):
        limit = 2.0**17 if x.type.bits == 32 else 2.0**40
        r = subtract_multiple(x, n, row(coefficients.HALF_PI, x))
    elif not may_widen(x):
        limit = 2.0**9
        r = _subtract_without_fma(x, n)
    else:
        limit = 2.0**16 if x.type.bits == 32 else 2.0**20
        r = _subtract_without_fma(x.convert(F64), n.convert(F64)).convert(x.type)
    r, n = patch(x > limit, [r, n], _reduce_huge_angle if may_widen(x) else _reduce_single, x)
    return r, nearest_integer(n, 1)[1]


def _subtract_without_fma(x: Num, n: Num) -> Num:
    """`x - n pi/2`, in parts so short that their products with n are exact."""
    first, second, third, last = row(coefficients.HALF_PI_SHORT, x)
    r, lost = exact_sum(x - n * first, n * -second)
    return r + (lost - n * third) - n * last


def _windows() -> Array:
    """The bits of 2/pi, in words of 64 that start 32 apart."""
    digits = "0" * (_LEADING_ZEROS // 4) + coefficients.TWO_OVER_PI
    words = [int(digits[start : start + 16], 16) for start in range(0, len(digits) - 8, 8)]
    return np.array(words, np.uint64)


def _reduce_huge_angle(x: Num) -> tuple[Num, Num]:
    """Payne and Hanek's reduction: earlier bits of 2/pi only add whole turns, so skip them."""
    b, (fraction_bits, bias) = x.builder, format_of(x)
    table = b.read_only("graphkiln_two_over_pi", _windows())
    mantissa = x.bits() & (1 << fraction_bits) - 1 | 1 << fraction_bits
    high, low = mantissa >> _DIGIT_BITS, mantissa & (1 << _DIGIT_BITS) - 1
    exponent = (x.bits() >> fraction_bits) - (bias + fraction_bits)
    last = exponent + (_LEADING_ZEROS + (_DIGITS - 2) * _DIGIT_BITS)

    def next_digit(step: Num, carry: Num, previous: Num, *digits: Num) -> list[Num]:
        position = last - step.convert(I64) * _DIGIT_BITS
        word = b.load(table, (position >> 5).convert(INDEX))
        factor = (word << (position & 31)).as_unsigned() >> 64 - _DIGIT_BITS
        column = low * factor + high * previous + carry
        # Digits of either sign put the fraction within a half of zero, with nothing to cancel.
        carry = column + (1 << _DIGIT_BITS - 1) >> _DIGIT_BITS
        digit = (column - (carry << _DIGIT_BITS)).convert(I32).convert(F64)
        newest, second, rest = digits
        return [carry, factor.as_unsigned(False), digit, newest, second + rest * _UNIT]

    start = [b.constant(0, I64)] * 2 + [x.like(0)] * 3
    _, _, n, first, rest = b.loop(0, _DIGITS, 1, next_digit, start)
    pi_high, pi_low = coefficients.HALF_PI_HALVES[64]
    r = (first * pi_high + (first * pi_low + rest * (_UNIT * np.pi / 2))) * _UNIT
    # `x - x` makes NaN of infinity.
    return r + (x - x), (n.convert(I32) & 3).convert(F64)


def _reduce_single(x: Num) -> tuple[Num, Num]:
    """The same without float64: the product with 96 bits of 2/pi keeps 62 after the point."""
    b, (fraction_bits, bias) = x.builder, format_of(x)
    table = b.read_only("graphkiln_two_over_pi_single", _windows()[:10])
    mantissa = (x.bits() & (1 << fraction_bits) - 1 | 1 << fraction_bits).convert(I64)
    first = (x.bits() >> fraction_bits) + (_LEADING_ZEROS - 2 - bias - fraction_bits)

    def next_word(number: Num, product: Num, _: Num) -> list[Num]:
        word = b.load(table, (first >> 5).convert(INDEX) + 2 - number)
        factor = (word << (first & 31).convert(I64)).as_unsigned() >> 32
        return [mantissa * factor + (product >> 32), product]

    top, middle = b.loop(0, 3, 1, next_word, [b.constant(0, I64)] * 2)
    turns = top << 32 | middle & (1 << 32) - 1
    n, fraction = turns + (1 << 61) >> 62, turns << 2
    # Three parts that convert exactly, since libgcc takes 64-bit integers through float64.
    high, rest = fraction + (1 << 39) >> 40, fraction << 24 >> 24
    parts = [part.convert(I32).convert(F32) for part in (high, rest >> 16, rest & (1 << 16) - 1)]
    head, tail = exact_sum(parts[0], parts[1] * 2.0**-24)
    pi_high, pi_low, _ = row(coefficients.HALF_PI, x)
    r, lost = exact_product(head, pi_high)
    r += lost + head * pi_low + (tail + parts[2] * 2.0**-40) * pi_high
    return r * 2.0**-24 + (x - x), (n.convert(I32) & 3).convert(F32)
