"""Floating-point building blocks that the elementary functions share.

Nothing here converts between 64-bit integers and floats or shifts a 64-bit integer arithmetically,
since AVX2 can do neither.
"""

from collections.abc import Sequence
from typing import NamedTuple

from graphkiln.codegen.elementary.coefficients import Table
from graphkiln.ir.loops import ops
from graphkiln.ir.loops.num import Num, Operand
from graphkiln.ir.types import RegisterType


class Format(NamedTuple):
    """An IEEE 754 binary format."""

    fraction_bits: int
    bias: int

    @property
    def smallest_normal(self) -> float:
        return 2.0 ** (1 - self.bias)

    @property
    def rounder(self) -> float:
        """Adding this rounds a small number to an integer, and leaves it in the lowest bits."""
        return 1.5 * 2.0**self.fraction_bits

    @property
    def infinity_bits(self) -> int:
        return 2 * self.bias + 1 << self.fraction_bits


FORMATS = {16: Format(10, 15), 32: Format(23, 127), 64: Format(52, 1023)}


def format_of(x: Num) -> Format:
    return FORMATS[x.type.bits]


def row(table: Table, x: Num) -> tuple[float, ...]:
    """The numbers of `table` that suit the format of `x`."""
    return table[x.type.bits]


def has_fma(x: Num) -> bool:
    return x.builder.target.fuses(x.type.bits)


def may_widen(x: Num) -> bool:
    """Whether float64 is at hand: on a microcontroller it is slow, and its routines are large."""
    return x.type.bits == 64 or not x.builder.target.bare_metal


def from_bits(bits: Num) -> Num:
    return bits.bitcast(RegisterType(f"f{bits.type.bits}"))


def sign_bit(x: Num) -> Num:
    return x.bits() & 1 << x.type.bits - 1


def flip_sign(x: Num, sign: Num) -> Num:
    """`x`, negated where the integer `sign` has its top bit, the only one that it may have."""
    return from_bits(x.bits() ^ sign)


def with_sign_of(magnitude: Num, x: Num) -> Num:
    return flip_sign(magnitude, sign_bit(x))


def square_root(x: Num) -> Num:
    return x.apply(ops.sqrt)


def at_most(x: Num, limit: float) -> Num:
    """`x` or `limit`, whichever is less. NaN stays NaN."""
    return x.like(limit).min(x)


def at_least(x: Num, limit: float) -> Num:
    return x.like(limit).max(x)


def clamp(x: Num, limit: float) -> Num:
    return at_most(at_least(x, -limit), limit)


def nearest_integer(x: Num, factor: float, offset: int = 0) -> tuple[Num, Num]:
    """The integer n nearest to `x * factor`, and bits whose low end is `n + offset`."""
    rounder = format_of(x).rounder + offset
    shifted = x + rounder if factor == 1 else x.multiply_add(factor, rounder)
    return shifted - rounder, shifted.bits()


def power_of_two(biased: Num) -> Num:
    """The float whose exponent field is the low end of `biased`."""
    return from_bits(biased << format_of(biased).fraction_bits)


def polynomial(x: Num, coefficients: Sequence[Operand]) -> Num:
    """A long one takes its terms in pairs, which halves its latency."""
    if len(coefficients) < 7:
        return horner(x, coefficients)
    pairs = [horner(x, coefficients[i : i + 2]) for i in range(0, len(coefficients), 2)]
    return polynomial(x * x, pairs)


def horner(x: Num, coefficients: Sequence[Operand]) -> Num:
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total.multiply_add(x, coefficient)
    return total


def odd_series(x: Num, table: Table) -> Num:
    """x + x^3 P(x^2)"""
    square = x * x
    return (square * x).multiply_add(polynomial(square, row(table, x)), x)


def subtract_multiple(x: Num, count: Num, parts: Sequence[float]) -> Num:
    """`x - count * sum(parts)`, one part at a time, so that the leading digits cancel exactly."""
    for part in parts:
        x = count.multiply_add(-part, x)
    return x


def exact_sum(larger: Num, smaller: Num) -> tuple[Num, Num]:
    """The rounded sum, and what rounding lost. `larger` may also be zero."""
    total = larger + smaller
    return total, smaller - (total - larger)


def leading_bits(x: Num, count: int) -> Num:
    """`x`, cut off after `count` significant bits."""
    return from_bits(x.bits() & -1 << format_of(x).fraction_bits + 1 - count)


def halves(x: Num) -> tuple[Num, Num]:
    high = leading_bits(x, (format_of(x).fraction_bits + 1) // 2)
    return high, x - high


def exact_product(x: Num, y: Operand) -> tuple[Num, Num]:
    """The rounded product, and what rounding lost."""
    product = x * y
    if has_fma(x):
        return product, x.multiply_add(y, -product)
    (x_high, x_low), (y_high, y_low) = halves(x), halves(x.like(y))
    return product, x_high * y_high - product + x_high * y_low + x_low * y_high + x_low * y_low
