"""Python's own arithmetic on numbers that are known only at run time.

An int that outgrows 64 bits raises OverflowError, and a result whose type would depend on the
values (`2 ** -1`, `(-1.0) ** 0.5`) raises TraceError.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from graphkiln.frontend.complex_parts import COMPLEX128
from graphkiln.frontend.errors import TraceError, mirrored, mirroring
from graphkiln.frontend.numpy_ops.arguments import number_as
from graphkiln.frontend.numpy_ops.ufunc_rules import RULES, exact_power
from graphkiln.frontend.numpy_ops.ufuncs import COMPARISONS
from graphkiln.frontend.trace import active_trace
from graphkiln.frontend.values import Term, TracedNumber, as_traced, from_size
from graphkiln.frontend.values.base import OPERATORS
from graphkiln.ir.core import Value
from graphkiln.ir.graph import elementwise
from graphkiln.ir.sizes import Size, Symbolic
from graphkiln.ir.types import FLOAT64, INT64

_TOO_LARGE = "a Python int outgrew the 64 bits of compiled code; use a float, or np.int64 to wrap"
_MIXED_MODE = (np.add, np.subtract, np.multiply, np.divide)
_BITWISE = (np.bitwise_and, np.bitwise_or, np.bitwise_xor)
_INTEGER_ONLY = (*_BITWISE, np.left_shift, np.right_shift, np.invert)
_DIVISIONS = (np.divide, np.floor_divide, np.remainder)
_ON_COMPLEX = (
    *(np.add, np.subtract, np.multiply, np.divide, np.power),
    *(np.negative, np.positive, np.absolute, np.equal, np.not_equal),
)
_INT64_MIN, _INT64_MAX = -(2**63), 2**63 - 1


def python_arithmetic(ufunc: np.ufunc, *operands: Any) -> Any:
    """The Python operator that `ufunc` is named for, on Python numbers, traced or not."""
    if ufunc is np.divmod:
        return tuple(python_arithmetic(part, *operands) for part in (np.floor_divide, np.remainder))
    if any(isinstance(x, complex) for x in operands):
        return TracedNumber(_on_complex(ufunc, operands).value)
    if ufunc in _BITWISE and all(isinstance(x, bool) for x in operands):
        return TracedNumber(RULES[ufunc](*(Term(as_traced(x).read()) for x in operands)).value)
    if any(isinstance(x, float) for x in operands):
        if ufunc in _INTEGER_ONLY:
            raise mirrored(TypeError, f"unsupported operand type for {ufunc.__name__}: 'float'")
        return TracedNumber(_on_floats(ufunc, operands).value)
    if ufunc in COMPARISONS and any(type(x) is int and not _fits(x) for x in operands):
        return OPERATORS[ufunc](*(x if type(x) is int else 0 for x in operands))
    if ufunc in (np.bitwise_and, np.remainder) and type(y := operands[1]) is int and y > _INT64_MAX:
        # Code that wraps by hand works until the number is large.
        (int_term(operands[0]) >= 0).require(OverflowError, _TOO_LARGE)
        return operands[0] & (y if ufunc is np.bitwise_and else -1) % 2**63
    sizes = [size_of(x) for x in operands]
    if None not in sizes and (result := _on_sizes(ufunc, sizes)) is not None:
        return result
    exponent = sizes[-1] if ufunc is np.power else None
    if ufunc is np.divide or (exponent is not None and active_trace().facts.proves(-exponent - 1)):
        return TracedNumber(_on_floats(ufunc, operands).value)
    return TracedNumber(_on_ints(ufunc, [int_term(x) for x in operands], sizes).value)


def _fits(number: int) -> bool:
    return _INT64_MIN <= number <= _INT64_MAX


def size_of(number: Any) -> Size | None:
    return number.symbolic if isinstance(number, TracedNumber) else int(number)


def int_term(number: Any) -> Term:
    return Term(as_traced(number if isinstance(number, TracedNumber) else int(number)).read()).cast(
        INT64
    )


def _on_sizes(ufunc: np.ufunc, sizes: list[Any]) -> Any:
    """The result as a size or from what is known of sizes, where that is possible."""
    trace = active_trace()
    x, y = sizes[0], sizes[-1]
    if ufunc in COMPARISONS:
        outcome = _compare_sizes(ufunc, x, y)
        return TracedNumber(outcome) if isinstance(outcome, Value) else outcome
    if ufunc in (np.add, np.subtract, np.multiply):
        result = OPERATORS[ufunc](x, y)
    elif ufunc in (np.floor_divide, np.remainder) and trace.facts.proves(y - 1):
        result = OPERATORS[ufunc](x, y)
        if ufunc is np.remainder and isinstance(result, Symbolic):
            trace.facts.assume(result)
            trace.facts.assume(y - 1 - result)
    elif ufunc is np.power and isinstance(y, int) and 0 <= y <= 4:
        result = math.prod([x] * y)
    elif ufunc in (np.negative, np.positive, np.absolute):
        result = (
            -x
            if ufunc is np.negative
            else x
            if ufunc is np.positive
            else trace.facts.maximum(x, -x)
        )
    else:
        return None
    if isinstance(result, int) or _fits(trace.facts.magnitude(result)):
        return from_size(result) if _is_simple(result) else None
    if ufunc not in (np.add, np.subtract, np.multiply) or not _is_simple(result):
        return None
    # Polynomials are evaluated modulo 2 ** 64, so one whose result fits is exact.
    _on_ints(
        ufunc, [Term.of_size(size) if _is_held(size) else int_term(size) for size in sizes], sizes
    )
    return from_size(result) if all(_fits(count) for _, count in result.terms) else None


def _is_held(size: Size) -> bool:
    return isinstance(size, Symbolic) or _fits(size)


def _is_simple(size: Size) -> bool:
    """Arithmetic that goes on and on, as in a hash, is cheaper as plain ops."""
    return isinstance(size, int) or sum(len(f) + 8 for term, _ in size.terms for f in term) < 160


def _compare_sizes(ufunc: np.ufunc, x: Size, y: Size) -> bool | Value:
    trace = active_trace()
    if ufunc in (np.greater, np.greater_equal):
        x, y = y, x
    if ufunc in (np.less_equal, np.greater_equal):
        return trace.at_most(x, y)
    outcome = trace.at_most(y, x) if ufunc in (np.less, np.greater) else trace.equal(x, y)
    if ufunc is np.equal:
        return outcome
    return not outcome if isinstance(outcome, bool) else (~Term(outcome)).value


def _check_divisor(y: Term, message: str) -> None:
    trace = active_trace()
    known = trace.known(y.value)
    trace.check(y.differs(0).value if known is None else bool(known), ZeroDivisionError, message)


def _check_unwrapped(result: Term, estimate: Term) -> None:
    """Wrapping moves a result by a multiple of 2 ** 64, far more than an estimate is off."""
    (abs(estimate - result.cast(FLOAT64)) < 2.0**62).require(OverflowError, _TOO_LARGE)


def _linear_range(ufunc: np.ufunc, constant: int) -> tuple[int, int]:
    """The operands for which adding, subtracting or multiplying by `constant` fits."""
    if ufunc is not np.multiply:
        shift = constant if ufunc is np.add else -constant
        return _INT64_MIN - shift, _INT64_MAX - shift
    if constant == 0:
        return _INT64_MIN, _INT64_MAX
    low, high = (_INT64_MIN, _INT64_MAX)[:: 1 if constant > 0 else -1]
    return -(-low // constant), high // constant


def _on_ints(ufunc: np.ufunc, terms: list[Term], sizes: list[Size | None]) -> Term:
    if ufunc in (np.add, np.multiply) and isinstance(sizes[0], int):
        terms, sizes = terms[::-1], sizes[::-1]
    x, y, constant = terms[0], terms[-1], sizes[-1]
    if ufunc in _DIVISIONS:
        _check_divisor(y, "integer division or modulo by zero")
    elif ufunc in (np.left_shift, np.right_shift):
        (y >= 0).require(ValueError, "negative shift count")
    elif ufunc is np.power:
        problem = "an int to the negative power {} is a float; make the base a float"
        (y >= 0).require(TraceError, problem, y)
    result: Term = RULES[ufunc](*terms)
    fits = None
    if ufunc in (np.add, np.subtract, np.multiply) and isinstance(constant, int):
        low, high = _linear_range(ufunc, constant)
        for bound, within in ((low, Term.__ge__), (high, Term.__le__)):
            if _INT64_MIN < bound < _INT64_MAX:
                within(x, bound).require(OverflowError, _TOO_LARGE)
    elif ufunc is np.add:
        fits = ((x ^ result) & (y ^ result)) >= 0
    elif ufunc is np.subtract:
        fits = ((x ^ y) & (x ^ result)) >= 0
    elif ufunc in (np.multiply, np.power):
        _check_unwrapped(result, RULES[ufunc](x.cast(FLOAT64), y.cast(FLOAT64)))
    elif ufunc in (np.negative, np.absolute):
        fits = x.differs(_INT64_MIN)
    elif ufunc is np.floor_divide and (constant == -1 or not isinstance(constant, int)):
        fits = x.differs(_INT64_MIN) | y.differs(-1)
    elif ufunc is np.left_shift:
        fits = (result >> y).equals(x)
    if fits is not None:
        fits.require(OverflowError, _TOO_LARGE)
    return result


def is_finite(x: Term) -> Term:
    return abs(x) < math.inf


def _on_floats(ufunc: np.ufunc, operands: tuple[Any, ...]) -> Term:
    with mirroring():
        terms = [Term(number_as(x, FLOAT64)) for x in operands]
    x, y = terms[0], terms[-1]
    if ufunc in COMPARISONS:
        return _compare_exactly(RULES[ufunc], operands, terms)
    if ufunc in _DIVISIONS:
        _check_divisor(y, "division by zero")
    if ufunc is not np.power:
        result: Term = RULES[ufunc](*terms)
        return result
    ordinary = is_finite(x) & is_finite(y)
    (~(ordinary & x.equals(0) & (y < 0))).require(
        ZeroDivisionError, "0.0 cannot be raised to a negative power"
    )
    (~(ordinary & (x < 0) & y.differs(y.apply(elementwise.floor)))).require(
        TraceError, "the Python float {} to the power {} is complex; use np.power for NaN", x, y
    )
    result = exact_power(x, y)
    (~ordinary | is_finite(result)).require(OverflowError, "Numerical result out of range")
    return result


def _mixed_mode(ufunc: np.ufunc, x: Term, y: Term, *, real_first: bool) -> Term:
    """From Python 3.14 on, a real operand has no imaginary zero, which shows in signs and NaNs."""
    rule = RULES[ufunc]
    if ufunc is np.multiply and real_first:
        return _mixed_mode(ufunc, y, x, real_first=False)
    if real_first:
        result: Term = rule(Term.from_parts(x.real, x.real.like(-0.0)), y)
        return result
    is_scaling = ufunc in (np.multiply, np.divide)
    return Term.from_parts(rule(x.real, y.real), rule(x.imag, y.real) if is_scaling else x.imag)


def _on_complex(ufunc: np.ufunc, operands: tuple[Any, ...]) -> Term:
    if ufunc not in _ON_COMPLEX:
        raise mirrored(TypeError, f"unsupported operand type for {ufunc.__name__}: 'complex'")
    terms = [Term(number_as(x, COMPLEX128)) for x in operands]
    x, y = terms[0], terms[-1]
    if ufunc is np.divide:
        _check_divisor(y, "complex division by zero")
    is_real = [not isinstance(operand, complex) for operand in operands]
    if sys.version_info >= (3, 14) and any(is_real) and ufunc in _MIXED_MODE:
        return _mixed_mode(ufunc, x, y, real_first=is_real[0])
    result: Term = RULES[ufunc](*terms)
    if ufunc is np.power:
        undefined = x.equals(0) & (y.imag.differs(0) | (y.real < 0))
        (~undefined).require(ZeroDivisionError, "0.0 to a negative or complex power")
        (~RULES[np.isinf](result)).require(OverflowError, "complex exponentiation")
    elif ufunc is np.absolute:
        (~RULES[np.isfinite](x) | is_finite(result)).require(
            OverflowError, "absolute value too large"
        )
    return result


def _compare_exactly(
    compare: Callable[[Term, Term], Term], operands: tuple[Any, ...], terms: list[Term]
) -> Term:
    """An int beyond 2 ** 53 may differ from a float that it rounds to."""
    rounded = compare(*terms)
    integers = [isinstance(x, int) for x in operands]
    if not any(integers) or any(type(x) in (int, float) and abs(x) < 2**53 for x in operands):
        return rounded
    integer, rounded_integer = operands[integers.index(True)], terms[integers.index(True)]
    if isinstance(integer, TracedNumber):
        high = int_term(integer) & ~0xFFFFFFFF
        low = (int_term(integer) - high).cast(FLOAT64)
        excess = high.cast(FLOAT64) - rounded_integer + low
    else:
        excess = rounded_integer.like(float(integer - int(float(integer))))
    tie_break = compare(*(excess if is_integer else excess.like(0) for is_integer in integers))
    return terms[0].equals(terms[1]).where(tie_break, rounded)
