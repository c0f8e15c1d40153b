"""NumPy's meaning of each elementwise op on registers, where one instruction does not give it."""

import math

import numpy as np

from graphkiln.ir.loops import ops
from graphkiln.ir.loops.halves import narrowed, widened
from graphkiln.ir.loops.num import Num
from graphkiln.ir.types import BF16, BOOL, F32, F64, I32, I64, DType, RegisterType, register_type


def maximum(x: Num, y: Num) -> Num:
    if not x.type.is_float:
        return x.max(y)
    if y.known is not None and not math.isnan(y.known):
        return y.max(x)
    return x.is_nan().where(x, x.max(y))


def minimum(x: Num, y: Num) -> Num:
    if not x.type.is_float:
        return x.min(y)
    if y.known is not None and not math.isnan(y.known):
        return y.min(x)
    return x.is_nan().where(x, x.min(y))


def fmax(x: Num, y: Num) -> Num:
    return y.is_nan().where(x, x.max(y))


def fmin(x: Num, y: Num) -> Num:
    return y.is_nan().where(x, x.min(y))


def strong_multiply(x: Num, y: Num) -> Num:
    product = x * y
    return (product.is_nan() & (x.equals(0) | y.equals(0))).where(0, product)


def logistic(x: Num) -> Num:
    # An exponent that is never positive cannot overflow.
    small = (-abs(x)).apply(ops.ELEMENTARY["exp"])
    return (x < 0).where(small, 1) / (small + 1)


def _safe_divisor(y: Num) -> tuple[Num, Num]:
    """`y` with 1 for the divisors that trap, which are 0 and -1, and where those were."""
    unsafe = y.equals(0) if y.unsigned else (y + 1).as_unsigned() < 2
    if y.known not in (None, 0, -1):
        return y, unsafe
    return unsafe.where(1, y), unsafe


def _signs_differ(remainder: Num, y: Num) -> Num:
    return remainder.differs(0) & ((remainder < 0) ^ (y < 0))


def fmod(x: Num, y: Num) -> Num:
    return x.remainder(y if x.type.is_float else _safe_divisor(y)[0])


def remainder(x: Num, y: Num) -> Num:
    rest = fmod(x, y)
    if x.unsigned:
        return rest
    rest = _signs_differ(rest, y).where(rest + y, rest)
    return rest.equals(0).where(x.like(0).apply(ops.copysign, y), rest) if x.type.is_float else rest


def floor_divide(x: Num, y: Num) -> Num:
    if x.type.is_float:
        return _floor_divide_floats(x, y)
    divisor, unsafe = _safe_divisor(y)
    quotient = x.quotient(divisor)
    if not x.unsigned:
        quotient = _signs_differ(x - quotient * divisor, y).where(quotient - 1, quotient)
    # Multiplying gives the answers for both 0 and -1.
    return unsafe.where(x * y, quotient)


def _floor_divide_floats(x: Num, y: Num) -> Num:
    # Flooring `x / y` would give 10 for `1 // 0.1`, so the exact remainder is taken out first.
    rest = x.remainder(y)
    quotient = (x - rest) / y
    quotient = _signs_differ(rest, y).where(quotient - 1, quotient)
    whole = quotient.apply(ops.floor)
    whole = (quotient - whole > 0.5).where(whole + 1, whole)
    whole = quotient.equals(0).where(x.like(0).apply(ops.copysign, x / y), whole)
    return y.equals(0).where(x / y, whole)


def power(x: Num, y: Num) -> Num:
    if x.type.is_float:
        return x.apply(ops.ELEMENTARY["powf"], y)
    lanes = max(x.type.lanes, y.type.lanes)

    def square(result: Num, base: Num, exponent: Num) -> list[Num]:
        return [(exponent & 1).differs(0).where(result * base, result), base * base, exponent >> 1]

    start = [value.spread(lanes) for value in (x.like(1), x, y.as_unsigned())]
    return x.builder.loop_while(lambda _, __, rest: rest.differs(0).any(), square, start)[0]


def hypot(x: Num, y: Num) -> Num:
    infinite = abs(x).equals(math.inf) | abs(y).equals(math.inf)
    if x.type.scalar == F32 and not x.builder.target.bare_metal:
        x, y = x.convert(F64), y.convert(F64)
        return infinite.where(math.inf, (x * x + y * y).apply(ops.sqrt).convert(F32))
    # Scaling by a power of two is exact, and keeps the squares finite and normal.
    larger = abs(x).max(abs(y))
    limit, factor = (2.0**50, 2.0**90) if x.type.scalar == F32 else (2.0**500, 2.0**600)
    scale = (larger > limit).where(1 / factor, (larger < 1 / limit).where(factor, x.like(1)))
    x, y = x * scale, y * scale
    return infinite.where(math.inf, x.multiply_add(x, y * y).apply(ops.sqrt) / scale)


def sign(x: Num) -> Num:
    if x.unsigned:
        return x.min(1)
    # Unlike NumPy, `ml_dtypes` keeps the sign of a zero.
    keeps_zero, stored, x = x.type.scalar == BF16, x.type.scalar, widened(x)
    result = (x > 0).where(1, (x < 0).where(-1, x if keeps_zero else x.equals(0).where(0, x)))
    return narrowed(result, stored) if stored.is_half else result


def _is_plain_distance(y: Num) -> bool:
    return y.known is not None and 0 <= y.known < y.type.bits


def left_shift(x: Num, y: Num) -> Num:
    if _is_plain_distance(y):
        return x << y
    return (y.as_unsigned() < x.type.bits).where(x << (y & x.type.bits - 1), 0)


def right_shift(x: Num, y: Num) -> Num:
    if _is_plain_distance(y):
        return x >> y
    shifted = x >> y.as_unsigned().min(x.type.bits - 1)
    return (y < x.type.bits).where(shifted, 0) if x.unsigned else shifted


def cast(x: Num, *, dtype: DType) -> Num:
    source, element = x.type.scalar, register_type(dtype)
    x = widened(x)
    if dtype == BOOL:
        return x.differs(0)
    if element.is_half:
        return narrowed(x if source.is_float else _before_rounding(x, element), element)
    if source.is_float and not element.is_float:
        x = _truncate(_zero_beyond(x, dtype) if source == BF16 else x, dtype)
    return x.convert(element, unsigned=dtype.kind == "u")


def _before_rounding(x: Num, half: RegisterType) -> Num:
    """A float that has the same nearest `half` as the integer `x`."""
    # Integers that float32 rounds are beyond float16's range.
    if half != BF16 or x.type.bits < 32:
        return x.convert(F32)
    wide, digits = (F32, 24) if x.type.bits == 32 else (F64, 53)
    # In a large one, the bits that the float may lack count only as being there or not.
    lost = (1 << x.type.bits - digits) - 1
    is_large = abs(x).as_unsigned() >= 1 << digits
    return is_large.where((x | (x & lost) + lost) & ~lost, x).convert(wide)


def _zero_beyond(x: Num, dtype: DType) -> Num:
    """`ml_dtypes` gives 0 for a number that an integer dtype cannot hold."""
    whole, limits = x.apply(ops.trunc), np.iinfo(dtype)
    return ((whole >= float(limits.min)) & (whole < float(limits.max + 1))).where(x, 0)


def _truncate(x: Num, dtype: DType) -> Num:
    """`x` as an integer that may be wider than `dtype`. Beyond its range, what x86-64 gives."""
    wide = I64 if dtype.itemsize == 8 or dtype == np.uint32 else I32
    limit = 2.0 ** (wide.bits - 1)

    def signed(x: Num) -> Num:
        return (abs(x) < limit).where(x, -limit).convert(wide)

    if dtype == np.uint64:
        return (x >= limit).where(signed(x - limit) ^ (1 << 63), signed(x))
    return signed(x)
