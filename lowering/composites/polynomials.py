"""Multiplies out elementwise arithmetic, so that a formula is found however it is bracketed."""

from __future__ import annotations

import math
from collections.abc import Container, Hashable
from typing import NamedTuple, TypeAlias

from graphkiln.ir.core import Op, Value
from graphkiln.ir.graph import elementwise as ew
from graphkiln.ir.graph import reductions, views
from graphkiln.ir.sizes import Shape
from graphkiln.lowering.composites.rows import number_in, operand_index
from graphkiln.lowering.kernels.spaces import is_linear_view

_MOST_TERMS, _HIGHEST_POWER = 32, 3


class Element(NamedTuple):
    """One element of an array that is not multiplied out, or its reciprocal."""

    value: Value
    at: Shape
    inverted: bool = False


class Sum(NamedTuple):
    """One element of the sum of `value` along `axes`, however often the graph computes that."""

    value: Value
    axes: tuple[int, ...]
    at: Shape


Factor: TypeAlias = Element | Sum
# Each factor, with its power.
Monomial: TypeAlias = frozenset[tuple[Hashable, int]]


class Polynomial(dict[Monomial, float]):
    @staticmethod
    def of(item: Factor | float) -> Polynomial:
        if isinstance(item, tuple):
            return Polynomial({frozenset([(item, 1)]): 1.0})
        return Polynomial({frozenset(): item} if item else {})

    def __add__(self, other: Polynomial) -> Polynomial:
        sums = {x: self.get(x, 0) + other.get(x, 0) for x in self.keys() | other.keys()}
        return Polynomial({x: factor for x, factor in sums.items() if factor})

    def __sub__(self, other: Polynomial) -> Polynomial:
        return self + other * -1.0

    def __mul__(self, other: Polynomial | float) -> Polynomial:
        result, other = Polynomial(), other if isinstance(other, dict) else Polynomial.of(other)
        for first, left in self.items():
            for second, right in other.items():
                powers = dict(first)
                powers |= {x: powers.get(x, 0) + power for x, power in second}
                result += Polynomial({frozenset(powers.items()): left * right})
        return result

    @property
    def factors(self) -> set[Hashable]:
        return {factor for monomial in self for factor, _ in monomial}

    def is_close(self, other: Polynomial, tolerance: float) -> bool:
        """Whether they differ by no more than the rounding of their constants."""
        return self.keys() == other.keys() and all(
            math.isclose(x, other[monomial], rel_tol=tolerance) for monomial, x in self.items()
        )


class Expansion:
    """Multiplies out the `inner` ops. Of any others it only looks through views and constants."""

    def __init__(self, inner: Container[Op]) -> None:
        self._inner = inner
        self._found: dict[tuple[Value, Shape], Polynomial] = {}

    def __call__(self, value: Value, index: Shape) -> Polynomial:
        if (value, index) not in self._found:
            terms = self._expand(value, index)
            is_short = terms is not None and len(terms) <= _MOST_TERMS
            whole = Polynomial.of(Element(value, index))
            self._found[value, index] = terms if terms is not None and is_short else whole
        return self._found[value, index]

    def _expand(self, value: Value, index: Shape) -> Polynomial | None:
        if (op := value.producer) is None:
            return None
        if op not in self._inner:
            if (number := number_in(value)) is not None:
                return Polynomial.of(float(number))
            if op.kind is not views.broadcast:
                return None
        if op.kind is reductions.reduce and op.attrs["combine"] == "add":
            return Polynomial.of(Sum(op.operands[0], op.attrs["axes"], index))
        if not (is_linear_view(op) or isinstance(op.kind, ew.Elementwise)):
            return None
        x, *others = (self(x, operand_index(op, index, x)) for x in op.operands)
        return x if is_linear_view(op) else _arithmetic(op, x, *others)


def _arithmetic(op: Op, x: Polynomial, *others: Polynomial) -> Polynomial | None:
    number = number_in(op.operands[-1])
    match op.kind, others:
        case ew.negative, []:
            return x * -1.0
        case ew.add, [y]:
            return x + y
        case ew.subtract, [y]:
            return x - y
        case ew.multiply, [y]:
            return x * y
        case ew.divide, [_] if number:
            return x * (1 / number)
        case ew.divide, [y] if len(y.factors) == 1:
            (factor,) = y.factors
            if isinstance(factor, Element) and y == Polynomial.of(factor):
                return x * Polynomial.of(factor._replace(inverted=not factor.inverted))
        case ew.power, [_] if number in range(1, _HIGHEST_POWER + 1):
            return math.prod([x] * int(number or 0), start=Polynomial.of(1.0))
    return None
