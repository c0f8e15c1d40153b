"""The square root, for formats that the hardware lacks. It rounds correctly."""

import math

from graphkiln.codegen.elementary.arithmetic import format_of, from_bits
from graphkiln.ir.loops.num import Num


def sqrt(x: Num) -> Num:
    """Long division in integers, a bit at a time. No root lies halfway between two floats."""
    fraction_bits, bias = format_of(x)
    one = 1 << fraction_bits
    # Scaling a subnormal by an even power of two keeps its root's digits.
    shift = fraction_bits + 2 & -2
    tiny = x < format_of(x).smallest_normal
    bits = tiny.where(x * 2.0**shift, x).bits()
    exponent = (bits >> fraction_bits) + bias - tiny.where(bits.like(shift), 0)
    significand = bits & one - 1 | one
    significand = (exponent & 1).differs(0).where(significand << 2, significand << 1)

    def next_bit(_: Num, rest: Num, twice_root: Num, bit: Num) -> list[Num]:
        trial = twice_root + bit
        fits = trial <= rest
        return [fits.where(rest - trial, rest) << 1, fits.where(trial + bit, twice_root), bit >> 1]

    start = [significand, bits.like(0), bits.like(2 * one)]
    _, twice_root, _ = x.builder.loop(0, fraction_bits + 2, 1, next_bit, start)
    root = from_bits((twice_root + 2 >> 2) + ((exponent >> 1) - 1 << fraction_bits))
    return ((x > 0) & (x < math.inf)).where(root, (x < 0).where(math.nan, x))
