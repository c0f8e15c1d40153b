"""What is known about sizes at one point of a trace, so that provable checks can be left out."""

from __future__ import annotations

import math
from collections.abc import Iterator

from graphkiln.ir import sizes
from graphkiln.ir.sizes import (
    SYMBOL_LIMIT,
    Call,
    Monomial,
    Size,
    Symbolic,
    is_nonnegative,
    terms_of,
)

_SEARCH_STEPS = 40


def _term(monomial: Monomial, count: int = 1) -> Size:
    return Symbolic(((monomial, count),)) if monomial else count


def _calls(size: Size) -> Iterator[tuple[Call, int, Size]]:
    """Each call that is a term on its own, with its coefficient and the other terms."""
    for monomial, count in terms_of(size):
        if len(monomial) == 1 and isinstance(call := monomial[0], Call):
            yield call, count, size - _term(monomial, count)


class Facts:
    """Sizes that are known to be at least zero."""

    __slots__ = ("_by_term", "_limits", "_steps", "_verdicts")

    def __init__(self, outer: Facts | None = None) -> None:
        self._by_term: dict[tuple[Monomial, bool], tuple[tuple[Size, int], ...]] = {}
        self._limits: dict[str, int] = {}
        self._verdicts: dict[Size, bool] = {}
        self._steps = 0
        if outer is not None:
            self._by_term.update(outer._by_term)
            self._limits.update(outer._limits)

    def assume(self, size: Size) -> None:
        """Take `size >= 0` as true."""
        if not isinstance(size, Symbolic) or is_nonnegative(size):
            return
        self._verdicts = {}
        for monomial, count in size.terms:
            key = (monomial, count > 0)
            self._by_term[key] = ((size, abs(count)), *self._by_term.get(key, ()))
            if count < 0 and len(monomial) == 1 and not isinstance(name := monomial[0], Call):
                limit = self.magnitude(size - _term(monomial, count))
                self._limits[name] = min(limit, self._limits.get(name, SYMBOL_LIMIT))
        for call, count, rest in _calls(size):
            left, right = call.arguments
            if call.function == "floordiv":
                if count > 0 and isinstance(right, int) and right > 0:
                    self.assume(left * count + rest * right)
                continue
            both = (call.function == "min") == (count > 0)
            for case, other in ((left, right), (right, left)):
                if both or is_nonnegative(-(rest + other * count) - 1):
                    self.assume(rest + case * count)

    def proves(self, size: Size) -> bool:
        """Whether `size >= 0` follows. The search is short, so it may miss a proof."""
        if not isinstance(size, Symbolic):
            return size >= 0
        if size not in self._verdicts:
            self._steps = _SEARCH_STEPS
            self._verdicts[size] = self._search(size, 4)
        return self._verdicts[size]

    def proves_equal(self, left: Size, right: Size) -> bool:
        return left == right or (self.proves(left - right) and self.proves(right - left))

    def _search(self, size: Size, depth: int) -> bool:
        if is_nonnegative(size):
            return True
        self._steps -= 1
        if not isinstance(size, Symbolic) or depth == 0 or self._steps < 0:
            return False
        if any(self._search(rest, depth - 1) for rest in self._eliminations(size)):
            return True
        for call, count, rest in _calls(size):
            left, right = call.arguments
            if call.function != "floordiv":
                quantifier = any if (call.function == "max") == (count > 0) else all
                return quantifier(self._search(rest + x * count, depth) for x in (left, right))
            if isinstance(right, int) and right > 0:
                bound = left if count < 0 else left - right + 1
                # Sizes are integers, so a multiple of `right` above `-right` is at least zero.
                return self._search(rest * right + bound * count + right - 1, depth)
        return False

    def _eliminations(self, size: Symbolic) -> Iterator[Size]:
        """Sizes with one term fewer, each of which is at least zero only if `size` is."""
        variable = [term for term in size.terms if term[0]]
        for monomial, count in [term for term in variable if term[1] < 0][:1] or variable:
            for fact, scale in self._by_term.get((monomial, count > 0), ())[:4]:
                yield size * scale - fact * abs(count)
            if len(monomial) == 2:
                for factor, other in (monomial, monomial[::-1]):
                    if is_nonnegative(multiplier := _term((other,), abs(count))):
                        for fact, scale in self._by_term.get(((factor,), count > 0), ())[:2]:
                            yield size * scale - fact * multiplier

    def minimum(self, left: Size, right: Size) -> Size:
        if self.proves(right - left):
            return left
        return right if self.proves(left - right) else sizes.minimum(left, right)

    def maximum(self, left: Size, right: Size) -> Size:
        if self.proves(left - right):
            return left
        return right if self.proves(right - left) else sizes.maximum(left, right)

    def at_least_zero(self, size: Size) -> Size:
        """`max(size, 0)`, in a form that makes the lengths of `x[1:][1:]` and `x[2:]` equal."""
        for call, count, rest in _calls(size):
            if call.function == "max" and count == 1:
                for case, other in (call.arguments, call.arguments[::-1]):
                    if self.proves(-(rest + other)):
                        return self.at_least_zero(rest + case)
        return self.maximum(size, 0)

    def magnitude(self, size: Size) -> int:
        """A bound on the absolute value of `size`."""

        def of_factor(factor: str) -> int:
            if isinstance(factor, Call):
                return max(map(self.magnitude, factor.arguments))
            return self._limits.get(factor, SYMBOL_LIMIT)

        return sum(abs(n) * math.prod(map(of_factor, term)) for term, n in terms_of(size))
