"""The error function and its complement."""

from graphkiln.codegen.elementary import coefficients, exponential
from graphkiln.codegen.elementary.arithmetic import (
    at_most,
    exact_product,
    format_of,
    nearest_integer,
    polynomial,
    power_of_two,
    row,
    with_sign_of,
)
from graphkiln.codegen.elementary.exponential import LN2, small_expm1
from graphkiln.ir.loops.num import Num

# By format: from here on, erf rounds to one and erfc to zero. The polynomials reach this far.
_ERF_LIMIT = {32: 4.0, 64: 6.0}
_ERFC_LIMIT = {32: 10.25, 64: 27.5}


def erf(x: Num) -> Num:
    """`1 - exp(-w)` for a polynomial w: one formula for all arguments, and never above one."""
    magnitude = at_most(abs(x), _ERF_LIMIT[x.type.bits])
    w = magnitude.multiply_add(polynomial(magnitude, row(coefficients.ERF, x)), magnitude)
    n, exponent = nearest_integer(w, -1 / LN2, format_of(x).bias)
    power = power_of_two(exponent)
    # One part of log(2) is enough, since the exponential fades faster than n grows.
    rest = small_expm1(n.multiply_add(-LN2, -w))
    return with_sign_of((-rest).multiply_add(power, 1 - power), x)


def erfc(x: Num) -> Num:
    """`exp(-x^2) (1 + p) / (1 + 2 x)` for a small polynomial p, mirrored for negative `x`."""
    magnitude = at_most(abs(x), _ERFC_LIMIT[x.type.bits])
    square, square_low = exact_product(magnitude, magnitude)
    n, exponent = exponential.reduce(-square)
    q = small_expm1(exponential.remainder(-square, n) - square_low)
    u = magnitude / (magnitude + 4)
    p = u * polynomial(u - 0.5, row(coefficients.ERFC, x))
    excess = p.multiply_add(q, q) + p
    twice = magnitude + magnitude
    divisor = 1 + twice
    lost = twice - (divisor - 1)
    numerator = 1 + (excess - (1 + excess) * lost / divisor)
    result = exponential.scale(numerator / divisor, exponent)
    return (x < 0).where(2 - result, result)
