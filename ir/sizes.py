"""Sizes and offsets: integers, or polynomials over symbols that get their values at run time.

Every symbol stands for a non-negative integer. Polynomials are kept in one canonical form, so `==`
says that two sizes are certainly equal, and `!=` only that they may differ.
"""

from __future__ import annotations

import ast
import math
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from numbers import Integral
from typing import TypeAlias

from graphkiln.ir.errors import IRError

Monomial: TypeAlias = tuple[str, ...]
NO_SYMBOLS: frozenset[str] = frozenset()

# No address space is larger, and sums of a few sizes below this cannot overflow 64 bits.
SYMBOL_LIMIT = 2**47
# A product of sums grows exponentially, and a file can ask for one in a few bytes.
_MOST_TERMS, _LONGEST_TEXT = 2**14, 2**16


class Call(str):
    """A factor that is no polynomial: `min`, `max` or `floordiv`. It compares as its text."""

    function: str
    arguments: tuple[Size, Size]

    @staticmethod
    def of(function: str, left: Size, right: Size) -> Symbolic:
        call = Call(f"{function}({left}, {right})")
        call.function, call.arguments = function, (left, right)
        return Symbolic((((call,), 1),))


class Symbolic:
    """A size that is not a constant: a sum of integer multiples of products of factors."""

    __slots__ = ("_hash", "symbols", "terms")

    def __init__(self, terms: tuple[tuple[Monomial, int], ...]) -> None:
        self.terms = terms
        self._hash = hash(terms)
        names: set[str] = set()
        for monomial, _ in terms:
            for factor in monomial:
                if isinstance(factor, Call):
                    names |= symbols_of(factor.arguments)
                else:
                    names.add(factor)
        self.symbols = frozenset(names)

    @property
    def name(self) -> str | None:
        """The symbol's name, if this size is one bare symbol."""
        match self.terms:
            case (((factor,), 1),) if not isinstance(factor, Call):
                return factor
        return None

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Symbolic) and self.terms == other.terms

    def __bool__(self) -> bool:
        raise IRError(f"the size {self} is not known until run time")

    def __add__(self, other: Size) -> Size:
        if not isinstance(other, _OPERANDS):
            return NotImplemented
        if other == 0:
            return self
        return _collect((*self.terms, *terms_of(other)))

    __radd__ = __add__

    def __mul__(self, other: Size) -> Size:
        if not isinstance(other, _OPERANDS):
            return NotImplemented
        if other == 1:
            return self
        if len(self.terms) * len(terms_of(other)) > _MOST_TERMS:
            raise IRError(f"a product of sizes is over the limit of {_MOST_TERMS} terms")
        return _collect(
            (tuple(sorted(left + right)), a * b)
            for left, a in self.terms
            for right, b in terms_of(other)
        )

    __rmul__ = __mul__

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Size) -> Size:
        return self + -other

    def __rsub__(self, other: Size) -> Size:
        return -self + other

    def __floordiv__(self, other: Size) -> Size:
        return floordiv(self, other) if isinstance(other, _OPERANDS) else NotImplemented

    def __rfloordiv__(self, other: Size) -> Size:
        return floordiv(other, self) if isinstance(other, _OPERANDS) else NotImplemented

    def __mod__(self, other: Size) -> Size:
        return self - floordiv(self, other) * other

    def __rmod__(self, other: Size) -> Size:
        return other - floordiv(other, self) * self

    def __repr__(self) -> str:
        text = ""
        for monomial, count in sorted(self.terms, key=lambda term: (not term[0], term[1] < 0)):
            factors = monomial if monomial and abs(count) == 1 else (str(abs(count)), *monomial)
            sign = (" - " if count < 0 else " + ") if text else ("-" if count < 0 else "")
            text += sign + "*".join(factors)
        return text


Size: TypeAlias = int | Symbolic
Shape: TypeAlias = tuple[Size, ...]
_OPERANDS = (int, Symbolic, Integral)


def symbol(name: str) -> Symbolic:
    """The size called `name`, which must be an ASCII Python identifier."""
    return Symbolic((((name,), 1),))


def terms_of(size: Size) -> tuple[tuple[Monomial, int], ...]:
    if isinstance(size, Symbolic):
        return size.terms
    return (((), size),) if size else ()


def _collect(terms: Iterable[tuple[Monomial, int]]) -> Size:
    counts: dict[Monomial, int] = {}
    for monomial, count in terms:
        counts[monomial] = counts.get(monomial, 0) + count
    kept = sorted(term for term in counts.items() if term[1])
    if not kept or not kept[-1][0]:
        return kept[0][1] if kept else 0
    return Symbolic(tuple(kept))


def symbols_of(sizes: Iterable[Size]) -> frozenset[str]:
    found = NO_SYMBOLS
    for size in sizes:
        if isinstance(size, Symbolic):
            found |= size.symbols
    return found


def product(sizes: Iterable[Size]) -> Size:
    result: Size = 1
    for size in sizes:
        result = result * size
    return result


def total(sizes: Iterable[Size]) -> Size:
    return _collect(term for size in sizes for term in terms_of(size))


def contiguous_strides(shape: Shape) -> Shape:
    """Strides of a C-contiguous array, in elements."""
    strides: list[Size] = []
    stride: Size = 1
    for size in reversed(shape):
        strides.append(stride)
        stride = stride * size
    return tuple(reversed(strides))


def is_nonnegative(size: Size) -> bool:
    """Whether `size` is provably at least zero."""
    if not isinstance(size, Symbolic):
        return size >= 0
    if all(count > 0 and all(map(_factor_is_nonnegative, term)) for term, count in size.terms):
        return True
    return _nonnegative_by_cases(size)


def _factor_is_nonnegative(factor: str) -> bool:
    if not isinstance(factor, Call):
        return True
    quantifier = any if factor.function == "max" else all
    return quantifier(map(is_nonnegative, factor.arguments))


@lru_cache(maxsize=4096)
def _nonnegative_by_cases(size: Symbolic) -> bool:
    """Try each argument in the place of the first `min` or `max` that is a term on its own."""
    if len(repr(size)) > 200:  # The search is exponential in the number of calls.
        return False
    for monomial, count in size.terms:
        if len(monomial) == 1 and isinstance(call := monomial[0], Call):
            if call.function == "floordiv":
                continue
            rest = size - Symbolic(((monomial, count),))
            quantifier = any if (call.function == "max") == (count > 0) else all
            return quantifier(is_nonnegative(rest + count * case) for case in call.arguments)
    return False


def minimum(left: Size, right: Size) -> Size:
    if is_nonnegative(right - left):
        return left
    if is_nonnegative(left - right):
        return right
    return Call.of("min", *sorted((left, right), key=str))


def maximum(left: Size, right: Size) -> Size:
    if is_nonnegative(left - right):
        return left
    if is_nonnegative(right - left):
        return right
    return Call.of("max", *sorted((left, right), key=str))


def floordiv(dividend: Size, divisor: Size) -> Size:
    """Division that rounds down. Dividing by zero gives zero, so sizes never trap."""
    if divisor == 0 or dividend == 0:
        return 0
    if isinstance(divisor, Symbolic):
        return Call.of("floordiv", dividend, divisor)
    if not isinstance(dividend, Symbolic):
        return dividend // divisor
    whole = _collect((term, n // divisor) for term, n in dividend.terms if n % divisor == 0)
    rest = dividend - whole * divisor
    if not isinstance(rest, Symbolic):
        return whole + rest // divisor
    common = math.gcd(divisor, *(count for _, count in rest.terms))
    reduced = _collect((term, count // common) for term, count in rest.terms)
    return whole + Call.of("floordiv", reduced, divisor // common)


def ceildiv(dividend: Size, divisor: Size) -> Size:
    return floordiv(dividend + divisor - 1, divisor)


def round_up(size: Size, multiple: int) -> Size:
    return ceildiv(size, multiple) * multiple


def exact_quotient(dividend: Size, divisor: Size) -> Size | None:
    """The `q` with `q * divisor == dividend` for all values, if `divisor` is a single term."""
    if dividend == divisor:
        return 1
    if len(terms_of(divisor)) != 1:
        return None
    ((factors, scale),) = terms_of(divisor)
    quotient = []
    for monomial, count in terms_of(dividend):
        remaining = list(monomial)
        for factor in factors:
            if factor not in remaining:
                return None
            remaining.remove(factor)
        if count % scale:
            return None
        quotient.append((tuple(remaining), count // scale))
    return _collect(quotient)


def coefficient(size: Size, name: str) -> Size:
    """How much `size` grows with each step of the symbol `name`, in which it must be linear."""
    if not isinstance(size, Symbolic) or name not in size.symbols:
        return 0
    return _collect(
        (tuple(factor for factor in monomial if factor != name), count)
        for monomial, count in size.terms
        if name in monomial
    )


FUNCTIONS: dict[str, Callable[[Size, Size], Size]] = {
    "min": minimum,
    "max": maximum,
    "floordiv": floordiv,
}


def substitute(size: Size, values: Mapping[str, Size]) -> Size:
    """`size` with the given symbols replaced."""
    if not isinstance(size, Symbolic) or size.symbols.isdisjoint(values):
        return size

    def replace(factor: str) -> Size:
        if isinstance(factor, Call):
            return FUNCTIONS[factor.function](*(substitute(x, values) for x in factor.arguments))
        return values[factor] if factor in values else symbol(factor)

    return total(count * product(map(replace, monomial)) for monomial, count in size.terms)


def evaluate(size: Size, values: Mapping[str, int]) -> int:
    result = substitute(size, values)
    if isinstance(result, Symbolic):
        raise IRError(f"no value for {', '.join(sorted(result.symbols))} in the size {size}")
    return result


def parse_size(text: str) -> Size:
    """The inverse of `str` on sizes."""

    room = 8 * len(text)

    def multiply(left: Size, right: Size) -> Size:
        nonlocal room
        room -= len(terms_of(left)) * len(terms_of(right))
        if room < 0:
            raise IRError(f"{text!r:.80} multiplies out to over the limit of 8 terms a character")
        return left * right

    def read(node: ast.expr) -> Size:
        match node:
            case ast.Constant(value=int(number)):
                return int(number)
            case ast.Name(id=name) if name.isascii():
                return symbol(name)
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                return -read(operand)
            case ast.BinOp(left=left, op=ast.Add(), right=right):
                return read(left) + read(right)
            case ast.BinOp(left=left, op=ast.Sub(), right=right):
                return read(left) - read(right)
            case ast.BinOp(left=left, op=ast.Mult(), right=right):
                return multiply(read(left), read(right))
            case ast.Call(func=ast.Name(id=name), args=[left, right]) if name in FUNCTIONS:
                return FUNCTIONS[name](read(left), read(right))
        raise IRError(f"{text!r:.80} is not a size")

    if len(text) > _LONGEST_TEXT:
        raise IRError(f"a size is over the limit of {_LONGEST_TEXT} characters")
    try:
        return read(ast.parse(text, mode="eval").body)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise IRError(f"{text!r:.80} is not a size") from None
