"""Arithmetic notation for gradient rules."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, TypeAlias

from graphkiln.ir.core import Value

if TYPE_CHECKING:
    from graphkiln.ir.graph.rule_builder import RuleBuilder

Operand: TypeAlias = "Formula | float"


def _both_ways(name: str) -> tuple[Callable[[Formula, Operand], Formula], ...]:
    return (lambda x, y: x.apply(name, y)), (lambda x, y: x.like(y).apply(name, x))


class Formula:
    """A value whose operators emit the elementwise primitives. A number takes its dtype."""

    __slots__ = ("builder", "value")

    def __init__(self, builder: RuleBuilder, value: Value) -> None:
        self.builder = builder
        self.value = value

    def like(self, other: Operand) -> Formula:
        if isinstance(other, Formula):
            return other
        return Formula(self.builder, self.builder.constant(other, self.value.dtype))

    def apply(self, name: str, *others: Operand) -> Formula:
        operands = [self.like(other).value for other in others]
        return Formula(self.builder, self.builder.apply(name, self.value, *operands))

    def where(self, chosen: Formula, otherwise: Operand) -> Formula:
        return self.apply("select", chosen, chosen.like(otherwise))

    def equals(self, other: Operand) -> Formula:
        return self.apply("equal", other)

    def differs(self, other: Operand) -> Formula:
        return self.apply("not_equal", other)

    def __neg__(self) -> Formula:
        return self.apply("negative")

    def __invert__(self) -> Formula:
        return self.apply("invert")

    __add__, __radd__ = _both_ways("add")
    __sub__, __rsub__ = _both_ways("subtract")
    __mul__, __rmul__ = _both_ways("multiply")
    __truediv__, __rtruediv__ = _both_ways("divide")
    __or__, __ror__ = _both_ways("bitwise_or")
    __lt__, __gt__ = _both_ways("less")
