"""What is sure to hold at one place in a graph, given the checks and branches that lead there."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from graphkiln.frontend.facts import Facts
from graphkiln.ir.core import Op, OpKind, Value
from graphkiln.ir.graph import elementwise as ew
from graphkiln.ir.graph import sources
from graphkiln.ir.sizes import Monomial, Size, Symbolic, symbol, terms_of
from graphkiln.ir.types import INT64, scalar_type

LARGEST_INTEGER = 2**63 - 1

_ARITHMETIC: dict[OpKind, Callable[[Size, Size], Size]] = {
    ew.add: operator.add,
    ew.subtract: operator.sub,
    ew.multiply: operator.mul,
}
_DEEPEST = 5


class Range(NamedTuple):
    """Sizes that an integer is no less than, and no more than."""

    lows: tuple[Size, ...] = ()
    highs: tuple[Size, ...] = ()


class Knowledge:
    """It takes each symbol to lie in its range, and no `graph.size` to overflow."""

    def __init__(self, outer: Knowledge | None = None) -> None:
        self._facts: Facts = Facts(outer._facts if outer else None)
        # The search for a proof is short, and might miss even these.
        self._assumed: set[Size] = set(outer._assumed if outer else ())
        self._sizes: dict[Value, Size] = dict(outer._sizes if outer else {})
        self._ranges: dict[Value, Range] = dict(outer._ranges if outer else {})
        self._products: dict[Monomial, int] = dict(outer._products if outer else {})

    def assume(self, slack: Size) -> None:
        """Take `slack >= 0` as true."""
        self._assumed.add(slack)
        self._facts.assume(slack)

    def given(self, slacks: Iterable[Size]) -> Knowledge:
        inner = Knowledge(self)
        for slack in slacks:
            inner.assume(slack)
        return inner

    def proves(self, slack: Size) -> bool:
        if not isinstance(slack, Symbolic):
            return slack >= 0
        if slack in self._assumed or self._facts.proves(slack):
            return True
        least = (
            count if not term else -abs(count) * self.largest(term)
            for term, count in slack.terms
            if not (term and self._facts.proves(Symbolic(((term, count),))))
        )
        return sum(least) >= 0

    def largest(self, term: Monomial) -> int:
        """A bound on the absolute value of a product."""
        bound = math.prod(self._facts.magnitude(symbol(factor)) for factor in term)
        return min(bound, self._products.get(term, bound))

    def limit(self, term: Monomial, largest: int) -> None:
        self._products[term] = largest

    def size_of(self, value: Value, depth: int = _DEEPEST) -> Size | None:
        """The size that equals `value`. Arithmetic that may wrap around has none."""
        op = value.producer
        if value in self._sizes or op is None or value.type != scalar_type(INT64):
            return self._sizes.get(value)
        if op.kind is sources.constant:
            return int(op.attrs["value"])
        if op.kind is sources.size:
            size: Size = op.attrs["value"]
            return size
        if op.kind not in _ARITHMETIC or not depth:
            return None
        left, right = (self.size_of(operand, depth - 1) for operand in op.operands)
        if left is None or right is None:
            return None
        size = _ARITHMETIC[op.kind](left, right)
        reach = sum(abs(count) * self.largest(term) for term, count in terms_of(size))
        return size if reach <= LARGEST_INTEGER else None

    def range_of(self, value: Value) -> Range:
        size = self.size_of(value)
        return self._ranges.get(value, Range()) if size is None else Range((size,), (size,))

    def narrow(self, value: Value, range_: Range) -> None:
        lows, highs = self._ranges.get(value, Range())
        self._ranges[value] = Range(lows + range_.lows, highs + range_.highs)

    def bind(self, name: Symbolic, value: Value) -> None:
        lows, highs = self.range_of(value)
        for slack in (*(name - low for low in lows), *(high - name for high in highs)):
            self.assume(slack)
        if self.size_of(value) is None:
            self._sizes[value] = name

    def assume_condition(self, condition: Value, *, holds: bool = True) -> None:
        for low, high, gap in self._orders(condition, holds, _DEEPEST):
            least, most = self._side(low), self._side(high)
            if least is not None and most is not None:
                self.assume(most - least - gap)
            elif least is not None and isinstance(high, Value):
                self.narrow(high, Range(lows=(least + gap,)))
            elif most is not None and isinstance(low, Value):
                self.narrow(low, Range(highs=(most - gap,)))

    def slacks(self, condition: Value) -> Iterator[Size]:
        """Sizes that are zero or more if `condition` holds."""
        for low, high, gap in self._orders(condition, True, _DEEPEST):
            least, most = self._side(low), self._side(high)
            if least is not None and most is not None:
                yield most - least - gap

    def _side(self, side: Value | int) -> Size | None:
        return side if isinstance(side, int) else self.size_of(side)

    def _orders(
        self, condition: Value, holds: bool, depth: int
    ) -> Iterator[tuple[Value | int, Value, int]]:
        """Triples of int64 with `low + gap <= high`, if the scalar `condition` is `holds`."""
        op = condition.producer
        if op is None or not depth:
            return
        if op.kind is ew.invert:
            yield from self._orders(op.operands[0], not holds, depth - 1)
        elif op.kind is (ew.bitwise_and if holds else ew.bitwise_or):
            for operand in op.operands:
                yield from self._orders(operand, holds, depth - 1)
        elif op.kind in (ew.less, ew.less_equal):
            low, high = op.operands if holds else op.operands[::-1]
            yield from self._ordered(low, high, int((op.kind is ew.less) == holds))
        elif op.kind is (ew.equal if holds else ew.not_equal) and op.operands[0].dtype == INT64:
            yield op.operands[0], op.operands[1], 0
            yield op.operands[1], op.operands[0], 0

    def _ordered(
        self, low: Value, high: Value, gap: int
    ) -> Iterator[tuple[Value | int, Value, int]]:
        match low.producer, high.producer:
            case _ if low.dtype == INT64:
                yield low, high, gap
            case Op(ew.bitcast, [index]), Op(ew.bitcast, [length]) if low.dtype.kind == "u":
                # Without its sign, a negative index is above any length.
                size = self.size_of(length)
                if index.dtype == INT64 and size is not None and self.proves(size):
                    yield 0, index, 0
                    yield index, length, gap
