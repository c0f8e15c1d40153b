"""C's `fmod`, which is always exact."""

import math

from graphkiln.codegen.elementary.arithmetic import (
    format_of,
    halves,
    has_fma,
    nearest_integer,
    power_of_two,
    with_sign_of,
)
from graphkiln.codegen.elementary.cold import patch
from graphkiln.ir.loops.num import Num


def remf(x: Num, y: Num) -> Num:
    fraction_bits, bias = format_of(x)
    dividend, divisor = abs(x), abs(y)
    ratio = dividend / divisor
    quotient, _ = nearest_integer(ratio, 1)
    if has_fma(x):
        rest = (-quotient).multiply_add(divisor, dividend)
        hard = ratio > 2.0 ** (fraction_bits - 2)
    else:
        # Both products have to be exact, and must not overflow.
        high, low = halves(divisor)
        rest = dividend - quotient * high - quotient * low
        hard = (ratio > 2.0 ** (fraction_bits // 2 - 2)) | (dividend > 2.0**bias) & (ratio >= 1)
    # A zero divisor and an infinite dividend have already given NaN.
    hard &= (divisor > 0) & (dividend < math.inf)
    rest = (dividend < divisor).where(dividend, rest + (rest < 0).where(divisor, 0))
    return with_sign_of(patch(hard, [rest], _long_division, dividend, divisor)[0], x)


def _unpack(x: Num) -> tuple[Num, Num]:
    """The biased exponent of a positive `x`, and its significand as an integer."""
    fraction_bits = format_of(x).fraction_bits
    exponent = (x.bits() >> fraction_bits).max(1)
    return exponent, (x.bits() - (exponent - 1 << fraction_bits)).as_unsigned()


def _long_division(x: Num, y: Num) -> list[Num]:
    """The remainder of finite numbers with `x >= y > 0`."""
    (x_exponent, dividend), (y_exponent, divisor) = _unpack(x), _unpack(y)

    def bring_down(rest: Num, bits: Num) -> list[Num]:
        # As far as a remainder can move left within an unsigned integer of the float's width.
        step = bits.min(x.type.bits - 1 - format_of(x).fraction_bits)
        return [(rest << step).remainder(divisor), bits - step]

    start = [dividend.remainder(divisor), x_exponent - y_exponent]
    rest, _ = x.builder.loop_while(lambda _, bits: bits > 0, bring_down, start)
    fraction = rest.as_unsigned(False).convert(x.type) * 2.0 ** -format_of(x).fraction_bits
    return [fraction * power_of_two(y_exponent)]
