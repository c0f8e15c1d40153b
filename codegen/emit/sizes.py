"""Working out symbolic sizes at run time, with a check for overflow."""

from __future__ import annotations

from collections.abc import Mapping
from functools import reduce

from graphkiln.codegen.emit.writer import Writer
from graphkiln.ir.sizes import Call, Size, Symbolic


class SizeWriter:
    """`overflowed` is the `i1` that tells whether any value so far is wrong."""

    def __init__(self, writer: Writer, symbols: Mapping[str, str]) -> None:
        self.overflowed = "false"
        self._let = writer.let
        self._factors = dict(symbols)

    def extent(self, size: Size) -> str:
        """`size`, or zero if that is negative: the function's own checks will then say why."""
        return self._let(f"call i64 @llvm.smax(i64 {self.value(size)}, i64 0)")

    def value(self, size: Size) -> str:
        if not isinstance(size, Symbolic):
            if abs(size) < 1 << 63:
                return str(size)
            self.overflowed = "true"
            return "0"
        terms = []
        for monomial, count in size.terms:
            scale = [] if count == 1 and monomial else [self.value(count)]
            terms.append(reduce(self._multiply, [*map(self._factor, monomial), *scale]))
        return reduce(self._add, terms)

    def _add(self, left: str, right: str) -> str:
        return self._checked("sadd", left, right)

    def _multiply(self, left: str, right: str) -> str:
        return self._checked("smul", left, right)

    def _checked(self, operation: str, left: str, right: str) -> str:
        let = self._let
        pair = let(f"call {{i64, i1}} @llvm.{operation}.with.overflow(i64 {left}, i64 {right})")
        overflowed = let(f"extractvalue {{i64, i1}} {pair}, 1")
        self.overflowed = let(f"or i1 {self.overflowed}, {overflowed}")
        return let(f"extractvalue {{i64, i1}} {pair}, 0")

    def _factor(self, factor: str) -> str:
        if isinstance(factor, Call) and factor not in self._factors:
            left, right = map(self.value, factor.arguments)
            if factor.function == "floordiv":
                value = self._floordiv(left, right)
            else:
                value = self._let(f"call i64 @llvm.s{factor.function}(i64 {left}, i64 {right})")
            self._factors[factor] = value
        return self._factors[factor]

    def _floordiv(self, left: str, right: str) -> str:
        let = self._let
        if right.isdigit() and int(right).bit_count() == 1:
            return let(f"ashr i64 {left}, {int(right).bit_length() - 1}")
        # Dividing by 0 or -1 can trap, and multiplying by them gives the answer.
        special = let(f"icmp ule i64 {let(f'add i64 {right}, 1')}, 1")
        divisor = let(f"select i1 {special}, i64 1, i64 {right}")
        dividend = self._multiply(left, let(f"select i1 {special}, i64 {right}, i64 1"))
        inexact = let(f"icmp ne i64 {let(f'srem i64 {dividend}, {divisor}')}, 0")
        negative = let(f"icmp slt i64 {let(f'xor i64 {dividend}, {divisor}')}, 0")
        correction = let(f"zext i1 {let(f'and i1 {inexact}, {negative}')} to i64")
        return let(f"sub i64 {let(f'sdiv i64 {dividend}, {divisor}')}, {correction}")
