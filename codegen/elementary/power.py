"""Powers and the cube root. Both carry extra bits, so that a result that can be exact is exact."""

import math

from graphkiln.codegen.elementary import coefficients, exponential
from graphkiln.codegen.elementary.arithmetic import (
    clamp,
    exact_product,
    exact_sum,
    flip_sign,
    format_of,
    horner,
    leading_bits,
    may_widen,
    nearest_integer,
    polynomial,
    power_of_two,
    row,
    sign_bit,
    with_sign_of,
)
from graphkiln.codegen.elementary.exponential import LN2
from graphkiln.codegen.elementary.logarithm import decompose, is_unusual, normalize
from graphkiln.codegen.elementary.rounding import roundeven
from graphkiln.ir.loops.num import Num
from graphkiln.ir.types import F32, F64

# An exponent this large is an even integer, and takes any base but one out of range.
_HUGE_EXPONENT = 2.0**64


def _decompose_magnitude(x: Num) -> tuple[Num, Num]:
    normal, shift = normalize(abs(x))
    exponent, mantissa = decompose(normal)
    return exponent + shift, mantissa


def powf(x: Num, y: Num) -> Num:
    b = x.builder
    unusual = (is_unusual(x) | y.is_nan()).any()
    exponent, mantissa = b.branch(unusual, lambda: _decompose_magnitude(x), lambda: decompose(x))
    y = clamp(y, _HUGE_EXPONENT)
    widens = x.type.bits == 32 and may_widen(x)
    power = (_widened_power if widens else _two_part_power)(exponent, mantissa, y)
    return b.branch(unusual, lambda: [_special_cases(x, y, power)], lambda: [power])[0]


def _special_cases(x: Num, y: Num, power: Num) -> Num:
    """C's rules for `pow`, given the power of |x| where that is finite and not zero."""
    zero, infinite = x.equals(0), abs(x).equals(math.inf)
    power = (zero | infinite).where((zero ^ (y > 0)).where(x.like(math.inf), 0), power)
    whole, half = roundeven(y).equals(y), y * 0.5
    odd = whole & roundeven(half).differs(half)
    power = flip_sign(power, odd.where(sign_bit(x), 0))
    undefined = x.is_nan() | y.is_nan() | (x < 0) & ~infinite & ~whole
    return (x.equals(1) | y.equals(0)).where(1, undefined.where(math.nan, power))


def _widened_power(exponent: Num, mantissa: Num, y: Num) -> Num:
    """In float64, with polynomials only as long as a float32 result needs."""
    head = (mantissa - 1).convert(F64)
    s = head / (head + 2)
    series = horner(s * s, [term / LN2 for term in (2, 2 / 3, *coefficients.POW_LOG[32])])
    product = clamp(y.convert(F64) * s.multiply_add(series, exponent.convert(F64)), 256)
    n, biased = nearest_integer(product, 1, format_of(product).bias)
    terms = [term * LN2**power for power, term in enumerate((1, 1, *coefficients.EXP[32]))]
    return (horner(product - n, terms) * power_of_two(biased)).convert(F32)


def _long_log(exponent: Num, mantissa: Num) -> tuple[Num, Num]:
    """The logarithm as a sum of two floats, good to about 11 bits more than one."""
    head = mantissa - 1
    divisor, divisor_low = exact_sum(head.like(2), head)
    inverse = 1 / divisor
    s = head * inverse
    back, back_low = exact_product(s, divisor)
    s_low = s.multiply_add(-divisor_low, head - back - back_low) * inverse

    square, square_low = exact_product(s, s)
    cube, cube_low = exact_product(square, s)
    factor, factor_low = row(coefficients.TWO_THIRDS, s)
    cubic, cubic_low = exact_product(cube, factor)
    ln2, ln2_low = row(coefficients.LN2, s)
    partial, first_loss = exact_sum(exponent * ln2, s + s)
    total, second_loss = exact_sum(partial, cubic)

    low = exponent.multiply_add(ln2_low, first_loss + second_loss + cubic_low)
    low = square_low.multiply_add(s, cube_low).multiply_add(factor, low)
    # `s_low` times the slope of the series, 2 / (1 - s^2).
    low = s_low.multiply_add(horner(square, (2, 2, 2)), low)
    series = square.multiply_add(polynomial(square, row(coefficients.POW_LOG, s)), factor_low)
    return exact_sum(total, cube.multiply_add(series, low))


def _two_part_power(exponent: Num, mantissa: Num, y: Num) -> Num:
    logarithm, logarithm_low = _long_log(exponent, mantissa)
    product, product_low = exact_product(y, logarithm)
    product = clamp(product, exponential.saturation(y))
    # The low part is larger only where the product saturates.
    product_low = clamp(
        y.multiply_add(logarithm_low, product_low), 2.0 ** (-30 if y.type.bits == 64 else -14)
    )
    n, biased = exponential.reduce(product)
    ln2, ln2_low = row(coefficients.LN2, y)
    r_high, r_low = n.multiply_add(-ln2, product), n.multiply_add(-ln2_low, product_low)
    r = r_high + r_low
    head, loss = exact_sum(y.like(1), r_high)
    tail = (r * r).multiply_add(polynomial(r, row(coefficients.EXPM1, y)), loss + r_low)
    return exponential.scale(head + tail, biased)


def cbrt(x: Num) -> Num:
    """A guess so short that its cube is exact, and a series that corrects it."""
    fraction_bits, bias = format_of(x)
    exponent, mantissa = _decompose_magnitude(x)
    third, biased_third = nearest_integer(exponent, 1 / 3, bias)
    _, biased_rest = nearest_integer(third.multiply_add(-3, exponent), 1, bias)
    reduced = mantissa * power_of_two(biased_rest)
    guess = polynomial(reduced, row(coefficients.CBRT_GUESS, x))
    guess = leading_bits(guess, (fraction_bits + 1) // 3)
    cube = guess * guess * guess
    error = (reduced - cube) / cube
    root = (guess * error).multiply_add(polynomial(error, row(coefficients.CBRT, x)), guess)
    regular = (abs(x) > 0) & (abs(x) < math.inf)
    return regular.where(with_sign_of(root * power_of_two(biased_third), x), x)
