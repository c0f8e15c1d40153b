"""Conversions to and from halves, for which LLVM would otherwise call a run-time library."""

from graphkiln.codegen.elementary.arithmetic import FORMATS, flip_sign, format_of, from_bits
from graphkiln.ir.loops.halves import carried_into_upper_half, upper_half
from graphkiln.ir.loops.num import Num
from graphkiln.ir.types import F16, F32, I16, I32, RegisterType

_HALF, _SINGLE = FORMATS[16], FORMATS[32]
_SIGN = 0x8000
_QUIET_NAN, _QUIET_SINGLE = 0x7E00, 0x7FC00000
_SMALLEST_SUBNORMAL = 2.0**-24


def widen(x: Num, element: RegisterType) -> Num:
    bits = x.bits().as_unsigned().convert(I32)
    magnitude = bits & _SIGN - 1
    rebias = _SINGLE.bias - _HALF.bias << _SINGLE.fraction_bits
    # The top exponent field is twice as far above float16's as the others are.
    offset = (magnitude < _HALF.infinity_bits).where(bits.like(rebias), 2 * rebias)
    normal = from_bits((magnitude << _SINGLE.fraction_bits - _HALF.fraction_bits) + offset)
    subnormal = magnitude.convert(F32) * _SMALLEST_SUBNORMAL
    result = (magnitude < 1 << _HALF.fraction_bits).where(subnormal, normal)
    return flip_sign(result, (bits & _SIGN) << 16).convert(element)


def narrow(x: Num) -> Num:
    """The nearest float16, rounded once, with ties to even."""
    fraction_bits, bias = format_of(x)
    dropped = fraction_bits - _HALF.fraction_bits
    magnitude = abs(x).min(2.0 ** (_HALF.bias + 1))
    bits = magnitude.bits().as_unsigned()
    rebiased = bits - (bias - _HALF.bias << fraction_bits)
    normal = rebiased + ((1 << dropped - 1) - 1) + (bits >> dropped & 1) >> dropped
    # Next to this number, floats are as far apart as subnormal float16s, so adding it rounds.
    subnormal = (magnitude + _SMALLEST_SUBNORMAL * 2.0**fraction_bits).bits()
    result = x.is_nan().where(
        _QUIET_NAN, (magnitude < _HALF.smallest_normal).where(subnormal, normal)
    )
    sign = x.bits().as_unsigned() >> x.type.bits - 16 & _SIGN
    return from_bits((result | sign).convert(I16))


def narrow_in_hardware(x: Num) -> Num:
    return _rounded_to_odd(x).convert(F16)


def widen_bfloat16(x: Num, element: RegisterType) -> Num:
    return from_bits(x.bits().as_unsigned().convert(I32) << 16).convert(element)


def narrow_to_bfloat16(x: Num) -> Num:
    x = x if x.type.scalar == F32 else _rounded_to_odd(x)
    quiet = x.bits() & _SIGN << 16 | _QUIET_SINGLE
    return upper_half(x.is_nan().where(quiet, carried_into_upper_half(x)))


def _rounded_to_odd(x: Num) -> Num:
    """A float32 whose last bit is set if it is not `x`, so that both have one nearest half."""
    nearest = x.convert(F32)
    back = nearest.convert(x.type)
    toward_zero = nearest.bits() - (abs(back) > abs(x)).convert(I32)
    return from_bits(toward_zero | back.differs(x).convert(I32))
