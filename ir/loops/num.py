"""Registers with Python's operators, so that arithmetic in `loops` reads as arithmetic."""

from __future__ import annotations

import struct
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from graphkiln.ir.attributes import IntArray, Number, Verbatim
from graphkiln.ir.core import OpKind, Value
from graphkiln.ir.floats import bfloat16
from graphkiln.ir.loops import ops
from graphkiln.ir.types import I1, I64, INDEX, RegisterType

if TYPE_CHECKING:
    from graphkiln.ir.loops.builder import LoopBuilder

_FLOAT_FORMATS = {16: "<e", 32: "<f", 64: "<d"}


def encode(value: float, type_: RegisterType) -> Number:
    """`value` as a constant: rounded for a float type, wrapped for an integer one."""
    if type_.element == "bf16":
        return Number(int(np.array(value, bfloat16()).view(np.uint16)), type_)
    if type_.is_float:
        return Number(
            int.from_bytes(struct.pack(_FLOAT_FORMATS[type_.bits], value), "little"), type_
        )
    if type_.bits == 1:
        return Number(int(value) & 1, type_)
    half = 1 << type_.bits - 1
    return Number((int(value) + half) % (2 * half) - half, type_)


def decode(number: Number) -> float:
    if not number.type.is_float:
        return number.bits
    bits, width = (
        (number.bits << 16, 32)
        if number.type.element == "bf16"
        else (number.bits, number.type.bits)
    )
    value: float = struct.unpack(_FLOAT_FORMATS[width], bits.to_bytes(width // 8, "little"))[0]
    return value


class Num:
    """A scalar or a vector. Python numbers take its type, and scalars spread to meet vectors.

    `unsigned` chooses the meaning of comparing, dividing, shifting and converting integers.
    """

    __slots__ = ("builder", "unsigned", "value")

    def __init__(self, builder: LoopBuilder, value: Value, unsigned: bool = False) -> None:
        self.builder = builder
        self.value = value
        self.unsigned = unsigned

    @property
    def type(self) -> RegisterType:
        type_: RegisterType = self.value.type
        return type_

    @property
    def known(self) -> float | None:
        """The number in every lane, if this is a constant."""
        op = self.value.producer
        return decode(op.attrs["value"]) if op and op.kind is ops.constant else None

    def like(self, other: Operand) -> Num:
        """`other`, or a constant of this type if it is a Python number."""
        if isinstance(other, Num):
            return other
        return Num(self.builder, self.builder.constant(other, self.type).value, self.unsigned)

    def as_unsigned(self, unsigned: bool = True) -> Num:
        return Num(self.builder, self.value, unsigned)

    def spread(self, lanes: int) -> Num:
        if self.value.type.lanes == lanes:
            return self
        type_ = self.type.with_lanes(lanes)
        if (op := self.value.producer) and op.kind is ops.constant:
            return self._emit(ops.constant, (), type_, value=Number(op.attrs["value"].bits, type_))
        return self._emit(ops.broadcast, (self,), type_)

    def _emit(
        self, kind: OpKind, operands: tuple[Num, ...], type_: RegisterType, /, **attrs: object
    ) -> Num:
        value = self.builder.pure(kind, tuple([x.value for x in operands]), type_, attrs)
        return Num(self.builder, value, self.unsigned)

    def _aligned(self, others: tuple[Operand, ...]) -> tuple[Num, ...]:
        operands = (self, *map(self.like, others))
        lanes = {x.value.type.lanes for x in operands}
        return operands if len(lanes) == 1 else tuple([x.spread(max(lanes)) for x in operands])

    def apply(self, kind: OpKind, *others: Operand) -> Num:
        """The op `kind`, whose operands and result have one type."""
        operands = tuple([x.value for x in self._aligned(others)])
        value = self.builder.pure(kind, operands, operands[0].type, {})
        return Num(self.builder, value, self.unsigned)

    def _by_type(self, float_: OpKind, signed: OpKind, unsigned: OpKind) -> OpKind:
        return float_ if self.type.is_float else unsigned if self.unsigned else signed

    def _is_integer(self, value: int, other: Operand) -> bool:
        if not isinstance(other, Num):
            return other == value and not self.type.is_float
        return (
            other.known == value and other.type.lanes <= self.type.lanes and not self.type.is_float
        )

    def __add__(self, other: Operand) -> Num:
        if self._is_integer(0, other):
            return self
        if isinstance(other, Num) and other._is_integer(0, self):
            return other
        return self.apply(ops.addf if self.type.is_float else ops.addi, other)

    def __sub__(self, other: Operand) -> Num:
        if self._is_integer(0, other):
            return self
        return self.apply(ops.subf if self.type.is_float else ops.subi, other)

    def __mul__(self, other: Operand) -> Num:
        if self._is_integer(1, other):
            return self
        return self.apply(ops.mulf if self.type.is_float else ops.muli, other)

    def __truediv__(self, other: Operand) -> Num:
        return self.apply(ops.divf, other)

    def __and__(self, other: Operand) -> Num:
        return self.apply(ops.andi, other)

    def __or__(self, other: Operand) -> Num:
        return self.apply(ops.ori, other)

    def __xor__(self, other: Operand) -> Num:
        return self.apply(ops.xori, other)

    __radd__, __rmul__, __rand__, __ror__, __rxor__ = __add__, __mul__, __and__, __or__, __xor__

    def __rsub__(self, other: float) -> Num:
        return self.like(other) - self

    def __rtruediv__(self, other: float) -> Num:
        return self.like(other) / self

    def __lshift__(self, other: Operand) -> Num:
        return self.apply(ops.shli, other)

    def __rshift__(self, other: Operand) -> Num:
        return self.apply(ops.shrui if self.unsigned else ops.shrsi, other)

    def __neg__(self) -> Num:
        return self.apply(ops.negf) if self.type.is_float else 0 - self

    def __invert__(self) -> Num:
        return self ^ -1

    def __abs__(self) -> Num:
        if self.type.is_float:
            return self.apply(ops.absf)
        return self if self.unsigned else self.max(-self)

    def __bool__(self) -> bool:
        raise TypeError("a register has no value while compiling: use `where` or `branch`")

    def quotient(self, other: Operand) -> Num:
        """Integer division towards zero, by a divisor that is known to be safe."""
        return self.apply(ops.divui if self.unsigned else ops.divsi, other)

    def remainder(self, other: Operand) -> Num:
        """C's `%` and `fmod`: the result has the sign of `self`."""
        return self.apply(self._by_type(ops.remf, ops.remsi, ops.remui), other)

    def multiply_add(self, factor: Operand, addend: Operand) -> Num:
        """`self * factor + addend`, in one rounding where the target can."""
        if self.type.is_float and self.builder.target.fuses(self.type.bits):
            return self.apply(ops.fma, factor, addend)
        return self * factor + addend

    def _compare(self, other: Operand, float_: str, integer: str) -> Num:
        left, right = self._aligned((other,))
        if self.type.is_float:
            kind, predicate = ops.cmpf, ops.FLOAT_PREDICATES[float_]
        else:
            sign = "" if integer in ("eq", "ne") else "u" if self.unsigned else "s"
            kind, predicate = ops.cmpi, ops.INTEGER_PREDICATES[sign + integer]
        return self._emit(kind, (left, right), left.type.with_element(I1), predicate=predicate)

    def __lt__(self, other: Operand) -> Num:
        return self._compare(other, "olt", "lt")

    def __le__(self, other: Operand) -> Num:
        return self._compare(other, "ole", "le")

    def __gt__(self, other: Operand) -> Num:
        return self._compare(other, "ogt", "gt")

    def __ge__(self, other: Operand) -> Num:
        return self._compare(other, "oge", "ge")

    def equals(self, other: Operand) -> Num:
        return self._compare(other, "oeq", "eq")

    def differs(self, other: Operand) -> Num:
        return self._compare(other, "une", "ne")

    def is_nan(self) -> Num:
        return self._compare(self, "uno", "ne")

    def where(self, chosen: Operand, otherwise: Operand) -> Num:
        """`chosen` in the lanes where this mask is set. One of the two must be a `Num`."""
        model = chosen if isinstance(chosen, Num) else otherwise
        assert isinstance(model, Num)
        operands = self._aligned((model.like(chosen), model.like(otherwise)))
        return model._emit(ops.select, operands, operands[1].type)

    def min(self, other: Operand) -> Num:
        """The smaller one. For floats that is `other` if either is NaN, as on x86."""
        if self.type.is_float:
            return (self < other).where(self, other)
        return self.apply(ops.minui if self.unsigned else ops.minsi, other)

    def max(self, other: Operand) -> Num:
        """The larger one. For floats that is `other` if either is NaN, as on x86."""
        if self.type.is_float:
            return (self > other).where(self, other)
        return self.apply(ops.maxui if self.unsigned else ops.maxsi, other)

    def convert(self, element: RegisterType, *, unsigned: bool = False) -> Num:
        """The same number in another type. A float must lie in the range of an integer type."""
        old, new = self.type, self.type.with_element(element)
        if old == new:
            return self.as_unsigned(unsigned)
        if INDEX in (old.scalar, new.scalar):
            if I64 not in (old.scalar, new.scalar):
                return self.convert(I64).convert(element, unsigned=unsigned)
            kind = ops.index_cast
        elif old.is_float and new.is_float:
            kind = ops.extf if old.bits < new.bits else ops.truncf
        elif old.is_float:
            kind = ops.fptoui if unsigned else ops.fptosi
        elif new.is_float:
            kind = ops.uitofp if self.unsigned or old.bits == 1 else ops.sitofp
        elif old.bits < new.bits:
            kind = ops.extui if self.unsigned or old.bits == 1 else ops.extsi
        else:
            kind = ops.trunci
        return self._emit(kind, (self,), new).as_unsigned(unsigned)

    def bitcast(self, element: RegisterType) -> Num:
        new = self.type.with_element(element)
        return (self if new == self.type else self._emit(ops.bitcast, (self,), new)).as_unsigned(
            False
        )

    def bits(self) -> Num:
        """A float's bits, as a signed integer."""
        return self.bitcast(RegisterType(f"i{self.type.bits}"))

    def lane(self, position: int) -> Num:
        if self.type.lanes == 1:
            return self
        at = IntArray("i64", (position,))
        return self._emit(ops.extract, (self,), self.type.scalar, static_position=at)

    def shuffle(self, positions: range | list[int], other: Num | None = None) -> Num:
        """The lanes at `positions` of this vector followed by `other`."""
        if len(positions) == 1 and other is None:
            return self.lane(positions[0])
        operands = (self, self if other is None else other)
        mask = IntArray("i64", tuple(positions))
        return self._emit(ops.shuffle, operands, self.type.with_lanes(len(positions)), mask=mask)

    def any(self) -> Num:
        """Whether this mask is set in some lane."""
        if self.type.lanes == 1:
            return self
        return self._emit(ops.reduction, (self,), I1, kind=Verbatim("#vector.kind<or>"))


Operand: TypeAlias = Num | float
