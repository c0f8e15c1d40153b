"""`math` and `cmath` on traced values. They give Python numbers, and raise Python's errors."""

from __future__ import annotations

import cmath
import math
import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from graphkiln.frontend.errors import mirrored
from graphkiln.frontend.numpy_ops.arguments import checked_cast, number_as
from graphkiln.frontend.numpy_ops.python_functions import (
    complex_term,
    overrides,
    scalar_term,
    to_int,
)
from graphkiln.frontend.numpy_ops.python_numbers import int_term, is_finite
from graphkiln.frontend.numpy_ops.ufunc_rules import RULES, Rule, exact_power
from graphkiln.frontend.values import Term, TracedNumber, as_index, contains_traced
from graphkiln.ir.graph import elementwise
from graphkiln.ir.types import FLOAT64, INT64

DOMAIN, RANGE = (ValueError, "math domain error"), (OverflowError, "math range error")


def as_float(x: Any) -> Term:
    return scalar_term(x).cast(FLOAT64) if contains_traced(x) else Term(number_as(x, FLOAT64))


def _number(term: Term) -> TracedNumber:
    return TracedNumber(term.value)


def _checked(
    rule: Rule,
    on_infinity: tuple[type[Exception], str] | None,
    convert: Callable[[Any], Term] = as_float,
) -> Callable[..., Term]:
    """As in CPython, a NaN from numbers is an error, and so is an infinity from finite ones."""

    def compute(*args: Any) -> Term:
        terms = [convert(x) for x in args]
        result: Term = rule(*terms)
        reduce(operator.or_, map(Term.is_nan, terms), result.equals(result)).require(*DOMAIN)
        if on_infinity:
            finite = reduce(operator.and_, map(RULES[np.isfinite], terms))
            (~finite | RULES[np.isfinite](result)).require(*on_infinity)
        return result

    return compute


def _register(function: Callable[..., Any], compute: Callable[..., Term]) -> None:
    overrides(function)(lambda *args: _number(compute(*args)))


def _unchecked(rule: Rule) -> Callable[..., Term]:
    return lambda *args: rule(*map(as_float, args))


def _rule(name: str) -> Rule:
    """That of the ufunc for the function `name` of `math`."""
    if name in ("erf", "erfc"):
        return lambda x: x.apply(elementwise.ELEMENTWISE[name])
    return RULES[getattr(np, name)]


for _name in (
    *("atan", "atan2", "asinh", "tanh", "cbrt", "erf", "erfc", "fabs", "copysign"),
    *("isnan", "isinf", "isfinite", "nextafter"),
):
    _register(getattr(math, _name), _unchecked(_rule(_name)))
for _names, _on_infinity in (
    (("sqrt", "sin", "cos", "tan", "asin", "acos", "acosh", "fmod"), None),
    (("log2", "log10", "log1p", "atanh"), DOMAIN),
    (("exp", "exp2", "expm1", "sinh", "cosh"), RANGE),
):
    for _name in _names:
        _register(getattr(math, _name), _checked(_rule(_name), _on_infinity))
_register(math.degrees, _unchecked(lambda x: x * (180 / math.pi)))
_register(math.radians, _unchecked(lambda x: x * (math.pi / 180)))
_register(math.hypot, _unchecked(lambda x, *rest: reduce(RULES[np.hypot], rest, abs(x))))


for _name, _on_infinity in (
    ("sqrt", None),
    ("log", DOMAIN),
    ("exp", RANGE),
    ("sin", RANGE),
    ("cos", RANGE),
):
    _register(getattr(cmath, _name), _checked(_rule(_name), _on_infinity, complex_term))


@overrides(cmath.phase)
def phase(z: Any, /) -> TracedNumber:
    term = complex_term(z)
    return _number(term.imag.apply(elementwise.arctan2, term.real))


@overrides(cmath.polar)
def polar(z: Any, /) -> tuple[Any, TracedNumber]:
    return abs(_number(complex_term(z))), phase(z)


@overrides(math.dist)
def dist(p: Any, q: Any, /) -> Any:
    if len(p) != len(q):
        raise mirrored(ValueError, "both points must have the same number of dimensions")
    gaps = (as_float(x) - as_float(y) for x, y in zip(p, q, strict=True))
    return _number(reduce(RULES[np.hypot], gaps, as_float(0.0)))


@overrides(math.log)
def log(x: Any, base: Any = None, /) -> Any:
    natural = _number(_checked(RULES[np.log], DOMAIN)(x))
    if base is None:
        return natural
    return natural / (log(base) if contains_traced(base) else math.log(base))


@overrides(math.pow)
def power(x: Any, y: Any, /) -> TracedNumber:
    base, exponent = as_float(x), as_float(y)
    (~(base.equals(0) & (exponent < 0) & is_finite(exponent))).require(*DOMAIN)
    return _number(_checked(exact_power, RANGE)(x, y))


def _register_rounding(primitive: elementwise.Elementwise) -> None:
    @overrides(getattr(math, primitive.short_name))
    def rounded(x: Any, /) -> Any:
        if primitive is elementwise.trunc and not hasattr(x.__class__, "__trunc__"):
            raise mirrored(
                TypeError, f"type {x.__class__.__name__} doesn't define __trunc__ method"
            )
        if isinstance(x, (int, np.integer)):
            return to_int(x)
        return _number(checked_cast(as_float(x).apply(primitive), INT64))


for _primitive in (elementwise.floor, elementwise.ceil, elementwise.trunc):
    _register_rounding(_primitive)


@overrides(math.modf)
def modf(x: Any, /) -> tuple[TracedNumber, ...]:
    return tuple(map(_number, RULES[np.modf](as_float(x))))


@overrides(math.frexp)
def frexp(x: Any, /) -> tuple[TracedNumber, TracedNumber]:
    fraction, exponent = RULES[np.frexp](as_float(x))
    return _number(fraction), _number(exponent.cast(INT64))


@overrides(math.ldexp)
def ldexp(x: Any, i: Any, /) -> TracedNumber:
    return _number(_checked(lambda term: RULES[np.ldexp](term, int_term(as_index(i))), RANGE)(x))


@overrides(math.isclose)
def isclose(a: Any, b: Any, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> TracedNumber:
    x, y, relative, absolute = map(as_float, (a, b, rel_tol, abs_tol))
    (~((relative < 0) | (absolute < 0))).require(ValueError, "tolerances must be non-negative")
    near = abs(x - y) <= (relative * abs(x).max(abs(y))).max(absolute)
    return _number(x.equals(y) | (is_finite(x) & is_finite(y) & near))


def _gcd(x: Any, y: Any) -> Any:
    # Only -2 ** 63 comes out negative, which `abs` then refuses.
    return abs(_number(RULES[np.gcd](int_term(as_index(x)), int_term(as_index(y)))))


def _lcm(x: Any, y: Any) -> Any:
    divisor = _gcd(x, y)
    return abs(as_index(x) // (divisor + (divisor == 0)) * as_index(y))


overrides(math.gcd)(lambda *integers: reduce(_gcd, integers[1:], abs(as_index(integers[0]))))
overrides(math.lcm)(lambda *integers: reduce(_lcm, integers[1:], abs(as_index(integers[0]))))
overrides(math.prod)(math.prod)


@overrides(math.isqrt)
def isqrt(n: Any, /) -> TracedNumber:
    square = int_term(as_index(n))
    (square >= 0).require(ValueError, "isqrt() argument must be nonnegative")
    # The float's root is never too small, and at most one too large.
    root = square.cast(FLOAT64).apply(elementwise.sqrt).cast(INT64)
    return _number(root - (root * root > square).cast(INT64))
