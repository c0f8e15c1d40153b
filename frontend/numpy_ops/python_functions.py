"""Python's builtins on traced values. Without one among the arguments, the real thing runs."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar

import numpy as np

from graphkiln.frontend.complex_parts import COMPLEX128
from graphkiln.frontend.errors import mirrored
from graphkiln.frontend.numpy_ops.arguments import as_operand, checked_cast, number_as, promoted
from graphkiln.frontend.numpy_ops.python_numbers import int_term, size_of
from graphkiln.frontend.numpy_ops.reductions import reduce
from graphkiln.frontend.numpy_ops.registry import call, implements, unsupported
from graphkiln.frontend.numpy_ops.ufunc_rules import RULES
from graphkiln.frontend.trace import active_trace
from graphkiln.frontend.values import (
    NumPyValue,
    Term,
    Traced,
    TracedArray,
    TracedNumber,
    TracedScalar,
    Undecided,
    as_index,
    as_traced,
    cast,
    contains_traced,
    from_size,
    truth,
)
from graphkiln.frontend.values.convert import only_element, unwrapped
from graphkiln.ir.core import Value
from graphkiln.ir.floats import kind_of
from graphkiln.ir.graph import elementwise
from graphkiln.ir.types import FLOAT64, INT64

F = TypeVar("F", bound=Callable[..., Any])


def overrides(real: Callable[..., Any]) -> Callable[[F], F]:
    """Register a function for the calls of `real` that have a traced argument."""

    def register(ours: F) -> F:
        @implements(real)
        @wraps(ours)
        def choose(*args: Any, **kwargs: Any) -> Any:
            traced = contains_traced(args) or contains_traced(list(kwargs.values()))
            return (ours if traced else real)(*args, **kwargs)

        return ours

    return register


def scalar_term(x: Any, *, may_be_complex: bool = False) -> Term:
    """The one element of a value that Python asks for a number."""
    x = unwrapped(x)
    if (x.__class__ is complex and not may_be_complex) or not isinstance(x, Traced):
        raise mirrored(TypeError, f"must be a real number, not {x.__class__.__name__}")
    problem = "only 0-dimensional arrays can be converted to Python scalars"
    if x.type.shape and np.lib.NumpyVersion(np.__version__) >= "2.4.0":
        raise mirrored(TypeError, problem, "Use .item(), or index the element.")
    return Term(only_element(x, TypeError, problem))


@overrides(int)
def to_int(x: Any, /) -> Any:
    x = unwrapped(x)
    if isinstance(x, (int, np.integer)):
        return as_index(x)
    return TracedNumber(checked_cast(scalar_term(x), INT64).value)


@overrides(float)
def to_float(x: Any, /) -> TracedNumber:
    return TracedNumber(cast(scalar_term(x).value, FLOAT64))


def complex_term(x: Any) -> Term:
    held = (
        scalar_term(x, may_be_complex=True)
        if contains_traced(x)
        else Term(number_as(x, COMPLEX128))
    )
    return held.cast(COMPLEX128)


@overrides(complex)
def to_complex(real: Any, imag: Any = 0) -> TracedNumber:
    z, w = complex_term(real), complex_term(imag)
    x = z.real - w.imag if isinstance(imag, (complex, np.complexfloating)) else z.real
    y = w.real + z.imag if isinstance(real, (complex, np.complexfloating)) else w.real
    return TracedNumber(Term.from_parts(x, y).value)


@overrides(bool)
def to_bool(x: Any, /) -> bool | TracedNumber:
    outcome = truth(x)
    return TracedNumber(outcome) if isinstance(outcome, Value) else outcome


overrides(operator.index)(as_index)


@implements(len)
def length(x: Any, /) -> Any:
    inner = unwrapped(x)
    return inner.shape[0] if isinstance(inner, TracedArray) and inner.dims else len(x)


@overrides(round)
def round_(number: Any, ndigits: Any = None) -> Any:
    if isinstance(number, np.ndarray | np.generic) and not hasattr(number.__class__, "__round__"):
        name = f"{number.__class__.__module__}.{number.__class__.__name__}"
        raise mirrored(TypeError, f"type {name} doesn't define __round__ method", "Use np.round.")
    if ndigits is None:
        is_float = isinstance(number, (float, np.floating))
        return to_int(
            TracedNumber(scalar_term(number).cast(FLOAT64).apply(elementwise.rint).value)
            if is_float
            else number
        )
    if isinstance(number, np.generic):
        return call(np.round, (number, ndigits), {})
    digits = operator.index(ndigits)
    if not isinstance(number, Traced):
        return round(number, digits)
    if isinstance(number, float):
        return TracedNumber(_round_float(Term(number.read()), digits).value)
    if digits >= 0:
        return to_int(number)
    quotient, rest = divmod(number, 10**-digits)
    return (quotient + (2 * rest + quotient % 2 > 10**-digits)) * 10**-digits


def _halves(x: Term) -> tuple[Term, Term]:
    """Two floats of 26 bits that sum to `x`, so that their products are exact."""
    scaled = x * (2.0**27 + 1)
    high = scaled - (scaled - x)
    return high, x - high


def _round_float(x: Term, digits: int) -> Term:
    """Python rounds the exact decimal value, where scaling first would round twice."""
    if not 0 <= digits <= 22:
        raise unsupported(f"round() of a Python float to {digits} digits", "Use np.round.")
    scale = x.like(10.0**digits)
    scaled = x * scale
    (a, b), (c, d) = _halves(x), _halves(scale)
    error = ((a * c - scaled) + a * d + b * c) + b * d
    nearest = scaled.apply(elementwise.rint)
    false_tie = abs(scaled - nearest).equals(0.5) & error.differs(0)
    nearest = false_tie.where(scaled + x.like(0.5).apply(elementwise.copysign, error), nearest)
    return (abs(scaled) < 2.0**53).where((nearest / scale).apply(elementwise.copysign, x), x)


@overrides(pow)
def power(base: Any, exp: Any, mod: Any = None) -> Any:
    if mod is None:
        return base**exp
    if type(exp) is not int or exp < 0:
        raise unsupported(
            "pow() with a modulus and a traced or negative exponent", "Write the loop out."
        )
    result, base = 1 % mod, base % mod
    for bit in f"{exp:b}":
        result = result * result % mod
        result = result * base % mod if bit == "1" else result
    return result


overrides(abs)(lambda x, /: abs(x))
overrides(divmod)(lambda x, y, /: divmod(x, y))


@overrides(sum)
def sum_(iterable: Any, /, start: Any = 0) -> Any:
    if not isinstance(iterable, TracedArray) or not iterable.dims or iterable.dims[0] == 0:
        return sum(iterable, start)
    total = start + reduce(np.add, iterable, 0, promoted([iterable, as_operand(start)]))
    # The sum of nothing is `start` itself, whatever the dtype and the shape of the rows.
    return _choose(from_size(iterable.dims[0]) > 0, total, start)


def _choose(condition: Any, chosen: Any, otherwise: Any) -> Any:
    """`chosen if condition else otherwise`."""
    # Control flow is built on the op set, so it is imported when it is needed.
    from graphkiln.frontend.control import dispatch
    from graphkiln.frontend.control.branch import branch

    outcome, kind = dispatch.truth(condition), chosen.__class__
    if not isinstance(outcome, Value):
        return chosen if outcome else otherwise
    if kind is not otherwise.__class__ or not issubclass(kind, (int, float, np.generic)):
        return branch(outcome, lambda: chosen, lambda: otherwise, (chosen, otherwise))
    value = Term(outcome).where(*(Term(as_traced(x).read()) for x in (chosen, otherwise))).value
    return TracedScalar(value) if issubclass(kind, np.generic) else TracedNumber(value)


def _register_extreme(
    real: Callable[..., Any], beats: Callable[[Any, Any], Any], skipping_nan: np.ufunc
) -> None:
    def of_array(x: TracedArray) -> Any:
        problem = f"{real.__name__}() iterable argument is empty"
        active_trace().check_order(1, x.dims[0], ValueError, problem)
        # Nothing beats a NaN in front, and a later one beats nothing.
        return _choose(x[0] != x[0], x[0], reduce(skipping_nan, x))

    def of_two(best: Any, other: Any) -> Any:
        if all(x.__class__ is int for x in (best, other)) and contains_traced([best, other]):
            sizes = size_of(best), size_of(other)
            if sizes[0] is not None and sizes[1] is not None:
                facts = active_trace().facts
                return from_size(
                    (facts.maximum if real is max else facts.minimum)(sizes[0], sizes[1])
                )
        return _choose(beats(other, best), other, best)

    @implements(real)
    def extreme(*args: Any, key: Any = None, **default: Any) -> Any:
        is_plain = len(args) == 1 and key is None and not default
        if is_plain and isinstance(args[0], TracedArray) and args[0].ndim == 1:
            return of_array(args[0])
        items = list(args[0] if len(args) == 1 else args)
        if not items or (
            key is None
            and not contains_traced(items)
            and not any(isinstance(x, Undecided) for x in items)
        ):
            return real(items, **default)
        best = items[0]
        if key is None:
            for other in items[1:]:
                best = of_two(best, other)
            return best
        score = key(best)
        for other in items[1:]:
            wins = beats(other_score := key(other), score)
            best, score = _choose(wins, other, best), _choose(wins, other_score, score)
        return best


_register_extreme(max, operator.gt, np.fmax)
_register_extreme(min, operator.lt, np.fmin)


def _register_quantifier(real: Callable[[Any], bool], ufunc: np.ufunc) -> None:
    @overrides(real)
    def quantifier(iterable: Any, /) -> Any:
        if isinstance(iterable, NumPyValue) and iterable.ndim == 1:
            return to_bool(reduce(ufunc, iterable))
        outcome: Any = real(())
        for item in iterable:
            outcome = outcome | to_bool(item) if real is any else outcome & to_bool(item)
        return outcome


_register_quantifier(any, np.logical_or)
_register_quantifier(all, np.logical_and)


@implements(method="is_integer")
@implements(method="number.is_integer")
def is_integer(x: Any) -> Any:
    term = scalar_term(x)
    return kind_of(term.dtype) != "f" or TracedNumber(
        (term - term.apply(elementwise.floor)).equals(0).value
    )


@implements(method="number.bit_length")
def bit_length(x: Any) -> TracedNumber:
    bits = abs(int_term(x)).bitcast("u")
    for shift in (1, 2, 4, 8, 16, 32):
        bits |= bits >> shift
    return TracedNumber(RULES[np.bitwise_count](bits).cast(INT64).value)


@implements(method="bit_count")
@implements(method="number.bit_count")
def bit_count(x: Any) -> Any:
    return to_int(call(np.bitwise_count, (x,), {}))
