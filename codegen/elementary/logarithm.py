"""Logarithms and the inverse hyperbolic functions."""

import math

from graphkiln.codegen.elementary import coefficients
from graphkiln.codegen.elementary.arithmetic import (
    at_least,
    format_of,
    from_bits,
    polynomial,
    row,
    square_root,
    with_sign_of,
)
from graphkiln.ir.loops import ops
from graphkiln.ir.loops.num import Num, encode


def is_unusual(x: Num) -> Num:
    """Whether `x` is anything but a positive, normal, finite number, in one signed comparison."""
    smallest, top = 1 << format_of(x).fraction_bits, 1 << x.type.bits - 1
    return x.bits() + (top - smallest) > format_of(x).infinity_bits - smallest - top - 1


def normalize(x: Num) -> tuple[Num, Num]:
    """`x` with subnormals scaled up, and the exponent that undoes this."""
    shift = format_of(x).fraction_bits
    tiny = x < format_of(x).smallest_normal
    return tiny.where(x * 2.0**shift, x), tiny.where(x.like(-shift), 0)


def decompose(x: Num) -> tuple[Num, Num]:
    """The e and m of a positive, normal `x = 2^e m`, with m from sqrt(1/2) to sqrt(2)."""
    fraction_bits, bias = format_of(x)
    lowest = encode(math.sqrt(0.5), x.type).bits
    moved = x.bits() + ((bias << fraction_bits) - lowest)
    mantissa = from_bits((moved & (1 << fraction_bits) - 1) + lowest)
    rounder = format_of(x).rounder
    biased = from_bits(moved.as_unsigned() >> fraction_bits | encode(rounder, x.type).bits)
    return biased - (rounder + bias), mantissa


def _split(x: Num) -> tuple[Num, Num, Num]:
    """`log(x) = e log(2) + head + tail`. Where the logarithm is not finite, e is its value."""

    def unusual() -> tuple[Num, Num]:
        normal, shift = normalize(x)
        exponent, mantissa = decompose(normal)
        exponent = (x < math.inf).where(exponent + shift, x)
        return (x > 0).where(exponent, x.equals(0).where(x.like(-math.inf), math.nan)), mantissa

    exponent, mantissa = x.builder.branch(is_unusual(x).any(), unusual, lambda: decompose(x))
    head = mantissa - 1
    s = head / (mantissa + 1)
    square = s * s
    # The series starts with 2s, which is `head - s * head`: so the largest term is exact.
    return (
        exponent,
        head,
        s * square.multiply_add(polynomial(square, row(coefficients.LOG, x)), -head),
    )


def _natural(exponent: Num, head: Num, tail: Num) -> Num:
    high, low = row(coefficients.LN2, head)
    return exponent.multiply_add(high, head + exponent.multiply_add(low, tail))


def _times(head: Num, tail: Num, factor: coefficients.Table) -> Num:
    high, low = row(factor, head)
    return head.multiply_add(high, head.multiply_add(low, tail * high))


def log(x: Num) -> Num:
    return _natural(*_split(x))


def log2(x: Num) -> Num:
    exponent, head, tail = _split(x)
    return exponent + _times(head, tail, coefficients.LOG2_E)


def log10(x: Num) -> Num:
    exponent, head, tail = _split(x)
    high, low = row(coefficients.LOG10_2, x)
    rest = exponent.multiply_add(low, _times(head, tail, coefficients.LOG10_E))
    return exponent.multiply_add(high, rest)


def _log1p(x: Num, doublings: Num | None = None) -> Num:
    """`log((1 + x) * 2^doublings)`, but for the sign of a zero."""
    total = 1 + x
    exponent, head, tail = _split(total)
    # What the sum lost. `max` drops the NaN that arises where the logarithm is infinite.
    lost = ((x - (total - 1)) / total).max(-1)
    return _natural(exponent if doublings is None else exponent + doublings, head, tail + lost)


def log1p(x: Num) -> Num:
    return _log1p(x).apply(ops.copysign, x)


def _log1p_or_log_of_twice(moderate: Num, x: Num) -> Num:
    """`log1p(moderate)`, or `log(2 x)` where `x` is so large that its square could overflow."""
    huge = x > 2.0 ** format_of(x).fraction_bits
    return _log1p(huge.where(x, moderate), huge.where(x.like(1), 0))


def asinh(x: Num) -> Num:
    magnitude, square = abs(x), x * x
    moderate = magnitude + square / (1 + square_root(x.multiply_add(x, 1)))
    return with_sign_of(_log1p_or_log_of_twice(moderate, magnitude), x)


def acosh(x: Num) -> Num:
    # Any negative excess down to -2 makes the root NaN.
    excess = at_least(x - 1, -1)
    moderate = excess + square_root(excess.multiply_add(excess, excess + excess))
    return _log1p_or_log_of_twice(moderate, x)


def atanh(x: Num) -> Num:
    magnitude = abs(x)
    twice = magnitude + magnitude
    # 2a / (1 - a). Near zero, most of it can be had without rounding.
    exact = (magnitude < 0.5).where(twice, 0)
    rest = (magnitude < 0.5).where(twice * magnitude, twice) / (1 - magnitude)
    return with_sign_of(_log1p(exact + rest) * 0.5, x)
