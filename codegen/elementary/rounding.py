"""Rounding to an integer, for targets that have no instruction for it."""

from graphkiln.codegen.elementary.arithmetic import format_of, with_sign_of
from graphkiln.ir.loops.num import Num


def _nearest(magnitude: Num) -> Num:
    # Floats of this size have no bits after the point.
    whole = 2.0 ** format_of(magnitude).fraction_bits
    return (magnitude < whole).where(magnitude + whole - whole, magnitude)


def _down(x: Num, nearest: Num) -> Num:
    return nearest - (nearest > x).where(x.like(1), 0)


def roundeven(x: Num) -> Num:
    return with_sign_of(_nearest(abs(x)), x)


def trunc(x: Num) -> Num:
    return with_sign_of(_down(abs(x), _nearest(abs(x))), x)


def floor(x: Num) -> Num:
    return _down(x, roundeven(x))


def ceil(x: Num) -> Num:
    return -floor(-x)
