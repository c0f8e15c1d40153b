"""Sine, cosine, tangent and their inverses."""

import math

from graphkiln.codegen.elementary import coefficients
from graphkiln.codegen.elementary.angles import reduce_angle
from graphkiln.codegen.elementary.arithmetic import (
    flip_sign,
    odd_series,
    polynomial,
    row,
    sign_bit,
    square_root,
    with_sign_of,
)
from graphkiln.ir.loops.num import Num


def _small_cos(r: Num) -> Num:
    square = r * r
    return square.multiply_add(polynomial(square, row(coefficients.COS, r)), 1)


def _to_sign(quadrant: Num, bit: int) -> Num:
    """One bit of `quadrant`, moved to the place of the sign."""
    top = quadrant.type.bits - 1
    return quadrant << top - bit & 1 << top


def _sine(r: Num, quadrant: Num) -> Num:
    value = (_to_sign(quadrant, 0) < 0).where(_small_cos(r), odd_series(r, coefficients.SIN))
    return flip_sign(value, _to_sign(quadrant, 1))


def sin(x: Num) -> Num:
    return with_sign_of(_sine(*reduce_angle(abs(x))), x)


def cos(x: Num) -> Num:
    r, quadrant = reduce_angle(abs(x))
    return _sine(r, quadrant + 1)


def tan(x: Num) -> Num:
    r, quadrant = reduce_angle(abs(x))
    tangent, sign = odd_series(r, coefficients.TAN), _to_sign(quadrant, 0)
    return flip_sign((sign < 0).where(1 / tangent, tangent), sign ^ sign_bit(x))


def _asin_parts(x: Num) -> tuple[Num, Num, Num]:
    """Where |x| is near one, and `head + tail`: acos|x| there and asin|x| elsewhere."""
    magnitude = abs(x)
    near_one = magnitude > 0.5
    square = near_one.where(magnitude.multiply_add(-0.5, 0.5), x * x)
    root = square_root(square)
    head = near_one.where(root + root, magnitude)
    return near_one, head, head * square * polynomial(square, row(coefficients.ASIN, x))


def _add_right_angles(count: Num, head: Num, tail: Num) -> Num:
    high, low, _ = row(coefficients.HALF_PI, head)
    return count.multiply_add(high, head) + count.multiply_add(low, tail)


def asin(x: Num) -> Num:
    near_one, head, tail = _asin_parts(x)
    # Both cases give the result's magnitude, the second one with a minus sign.
    return with_sign_of(abs(_add_right_angles(near_one.where(x.like(-1), 0), head, tail)), x)


def acos(x: Num) -> Num:
    near_one, head, tail = _asin_parts(x)
    negative = x < 0
    count = near_one.where(negative.where(x.like(-2), 0), negative.where(x.like(1), -1))
    return abs(_add_right_angles(count, head, tail))


def _first_octant(rise: Num, run: Num) -> tuple[Num, Num]:
    """Where the point lies above the diagonal, and its angle to the nearer axis."""
    steep = rise > run
    angle = odd_series(steep.where(run, rise) / steep.where(rise, run), coefficients.ATAN)
    # The diagonal includes the two points whose ratio is NaN.
    return steep, rise.equals(run).where((run > 0).where(run.like(math.pi / 4), 0), angle)


def _turn(count: Num, angle: Num) -> Num:
    high, low, _ = row(coefficients.HALF_PI, angle)
    return abs(count.multiply_add(high, count.multiply_add(low, angle)))


def atan(x: Num) -> Num:
    steep, angle = _first_octant(abs(x), x.like(1))
    return with_sign_of(_turn(steep.where(x.like(-1), 0), angle), x)


def atan2(y: Num, x: Num) -> Num:
    steep, angle = _first_octant(abs(y), abs(x))
    left = x.bits() < 0
    count = steep.where(left.where(x.like(1), -1), left.where(x.like(-2), 0))
    return with_sign_of(_turn(count, angle), y)
