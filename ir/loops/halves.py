"""Converts between halves and float32 in registers, leaving out the steps that change nothing.

What may be left out is proved from the few ops that lead to a register.
"""

from __future__ import annotations

from graphkiln.ir.core import Op, OpKind, Value
from graphkiln.ir.loops import ops
from graphkiln.ir.loops.num import Num
from graphkiln.ir.target import Target
from graphkiln.ir.types import BF16, F16, F32, I16, I32, RegisterType

# These give one of their operands, or change its sign, or clear some of its last bits.
_KEEP_THE_FORMAT = frozenset(
    {ops.select, ops.broadcast, ops.negf, ops.absf, ops.copysign}
    | {ops.floor, ops.ceil, ops.trunc, ops.roundeven}
)
# A NaN from these is an operand's or the CPU's own, so its lower half is as clear as theirs.
_ARITHMETIC = frozenset({ops.addf, ops.subf, ops.mulf, ops.divf, ops.sqrt})
_UPPER_HALF = -1 << 16
_LONGEST_PROOF = 24


def working_type(type_: RegisterType) -> RegisterType:
    return type_.with_element(F32) if type_.is_half else type_


def widens_quickly(element: RegisterType, target: Target) -> bool:
    """Whether that is cheap enough to be done each time that a number is multiplied."""
    in_hardware = target.has("f16c") or target.architecture == "aarch64"
    return not target.bare_metal and (element != F16 or in_hardware)


def widened(x: Num) -> Num:
    """`x` in float32 if it is a half, and else `x`."""
    if not x.type.is_half:
        return x
    b = x.builder
    if x.known is not None and x.known == x.known:
        return b.constant(x.known, working_type(x.type))
    if (wide := _exact_source(x.value)) is not None:
        return Num(b, wide)
    match x.value.producer:
        case Op(ops.broadcast, [scalar]):
            return widened(Num(b, scalar)).spread(x.type.lanes)
        case Op(ops.select, [test, *options]) if any(map(_exact_source, options)):
            return Num(b, test).where(*(widened(Num(b, option)) for option in options))
    return x.convert(F32)


def narrowed(x: Num, element: RegisterType) -> Num:
    """The half that is nearest to the float `x`."""
    if element != BF16 or x.type.scalar != F32:
        return x.convert(element)
    op = x.value.producer
    if op and op.kind in _ARITHMETIC and all(_fits(operand, BF16) for operand in op.operands):
        x = (carried_into_upper_half(x) & _UPPER_HALF).bitcast(F32)
    return upper_half(x.bits()) if _fits(x.value, BF16) else x.convert(BF16)


def carried_into_upper_half(x: Num) -> Num:
    """Bits whose upper half is the nearest bfloat16, with ties to even. A NaN may be spoilt."""
    bits = x.bitcast(I32).as_unsigned()
    return bits + (bits >> 16 & 1) + 0x7FFF


def upper_half(bits: Num) -> Num:
    return (bits.as_unsigned() >> 16).convert(I16).bitcast(BF16)


def _exact_source(half: Value) -> Value | None:
    """The float32 that `half` was made from, if no rounding was needed."""
    element, wide = half.type.scalar, _operand(half, ops.truncf)
    shifted = _operand(half, ops.bitcast, ops.trunci) if element == BF16 else None
    match shifted and shifted.producer:
        case Op(ops.shrui, [bits, distance]) if _is(distance, 16):
            wide = _operand(bits, ops.bitcast)
    return wide if wide and wide.type.scalar == F32 and _fits(wide, element) else None


def _operand(value: Value, *kinds: OpKind) -> Value | None:
    """What `value` was made from by a chain of these ops, the last one first."""
    for kind in kinds:
        if value.producer is None or value.producer.kind is not kind:
            return None
        value = value.producer.operands[0]
    return value


def _is(value: Value, number: int) -> bool:
    op = value.producer
    return op is not None and op.kind is ops.constant and op.attrs["value"].bits == number


def _fits(wide: Value, element: RegisterType) -> bool:
    """Whether each float32 in `wide` is sure to be a number of the type `element`."""
    pending = [wide]
    for _ in range(_LONGEST_PROOF):
        match pending.pop().producer:
            case Op(ops.extf, [source]) if source.type.scalar == element:
                pass
            case Op(ops.constant, _, {"value": number}) if _is_spelled_by(number.bits, element):
                pass
            case Op(ops.bitcast, [Value(producer=Op(ops.andi, [_, mask]))]) if element == BF16:
                if not _is(mask, _UPPER_HALF):
                    return False
            case Op(kind, operands) if kind in _KEEP_THE_FORMAT:
                pending += [x for x in operands if x.type.is_float]
            case _:
                return False
        if not pending:
            return True
    return False


def _is_spelled_by(bits: int, element: RegisterType) -> bool:
    """For the bits of a float32. float16's subnormals are not worth telling apart."""
    if element == BF16:
        return not bits & 0xFFFF
    exponent = (bits >> 23 & 0xFF) - 127
    return not bits & 0x1FFF and (-14 <= exponent <= 15 or not bits & 0x7FFFFFFF)
