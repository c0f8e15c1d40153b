"""Exponentials and the hyperbolic functions. None of them branches."""

import math

from graphkiln.codegen.elementary import coefficients
from graphkiln.codegen.elementary.arithmetic import (
    at_least,
    at_most,
    clamp,
    format_of,
    from_bits,
    horner,
    nearest_integer,
    polynomial,
    power_of_two,
    row,
    subtract_multiple,
    with_sign_of,
)
from graphkiln.ir.loops.num import Num

LN2 = math.log(2)


def saturation(x: Num) -> float:
    """The largest argument of `reduce`: twice as far out as where `exp` overflows."""
    return 2 * format_of(x).bias * LN2


def reduce(x: Num) -> tuple[Num, Num]:
    """The integer n nearest to `x / log(2)`, and n in the form that `scale` takes."""
    return nearest_integer(x, 1 / LN2, 2 * format_of(x).bias)


def remainder(x: Num, n: Num) -> Num:
    return subtract_multiple(x, n, row(coefficients.LN2, x))


def _factors(exponent: Num) -> tuple[Num, Num]:
    """Two floats whose product is 2^n, which a single float may be unable to hold."""
    half = exponent.as_unsigned() >> 1
    return power_of_two(half), power_of_two(exponent - half)


def scale(x: Num, exponent: Num) -> Num:
    """`x * 2^n`. At the lowest n both factors are zero, so no subnormal number arises."""
    first, second = _factors(exponent)
    return x * first * second


def _small_exp(r: Num) -> Num:
    return horner(r, (1, 1, polynomial(r, row(coefficients.EXP, r))))


def small_expm1(r: Num) -> Num:
    """`exp(r) - 1` up to `log(2) / 2`."""
    return (r * r).multiply_add(polynomial(r, row(coefficients.EXPM1, r)), r)


def exp(x: Num) -> Num:
    x = clamp(x, saturation(x))
    n, exponent = reduce(x)
    return scale(_small_exp(remainder(x, n)), exponent)


def exp2(x: Num) -> Num:
    limit = 2 * format_of(x).bias
    x = clamp(x, limit)
    n, exponent = nearest_integer(x, 1, limit)
    return scale(_small_exp((x - n) * LN2), exponent)


def expm1(x: Num) -> Num:
    fraction_bits, bias = format_of(x)
    bounded = at_most(at_least(x, -(fraction_bits + 4) * LN2), (bias + 2) * LN2)
    n, exponent = reduce(bounded)
    first, second = _factors(exponent)
    inverse = from_bits((2 * bias << fraction_bits) - second.bits())
    result = small_expm1(remainder(bounded, n)).multiply_add(first, first - inverse) * second
    return x.equals(0).where(x, result)


def tanh(x: Num) -> Num:
    """With |x| = n log(2) / 2 + r, the addition theorem needs only 2^n and a short r / tanh(r)."""
    fraction_bits, bias = format_of(x)
    magnitude = at_most(abs(x), (fraction_bits + 5) * LN2 / 2)
    n, exponent = nearest_integer(magnitude, 2 / LN2, bias - 1)
    # One part of log(2) is enough, since tanh flattens faster than n grows.
    r, half_power = n.multiply_add(-LN2 / 2, magnitude), power_of_two(exponent)
    square, below, above = r * r, half_power - 0.5, half_power + 0.5
    series = polynomial(square, row(coefficients.COTH, x))
    numerator = (below * square).multiply_add(series, r.multiply_add(above, below))
    # The denominator is the numerator plus something positive, so the ratio cannot exceed one.
    return with_sign_of(numerator / (numerator + square.multiply_add(series, 1 - r)), x)


def _hyperbolic(x: Num, sign: int) -> Num:
    """`(exp(|x|) + sign * exp(-|x|)) / 2`, from the even and the odd part of one polynomial."""
    fraction_bits, bias = format_of(x)
    magnitude = at_most(abs(x), (bias + 3) * LN2)
    n, exponent = reduce(magnitude)
    r = remainder(magnitude, n)
    square, terms = r * r, row(coefficients.EXPM1, x)
    even = square * horner(square, terms[::2])
    odd = (square * r).multiply_add(horner(square, terms[1::2]), r)
    # 2^(-2n) / 2, for as long as it is large enough to count.
    mirrored = power_of_two(nearest_integer(at_most(n, fraction_bits), -2, bias - 1)[1])
    even_weight, odd_weight = 0.5 + mirrored, 0.5 - mirrored
    if sign < 0:
        even_weight, odd_weight = odd_weight, even_weight
    return scale(odd.multiply_add(odd_weight, even * even_weight) + even_weight, exponent)


def sinh(x: Num) -> Num:
    return with_sign_of(_hyperbolic(x, -1), x)


def cosh(x: Num) -> Num:
    return _hyperbolic(x, 1)
