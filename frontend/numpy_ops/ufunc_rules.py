"""Each elementwise ufunc in primitives, on operands that are already promoted and broadcast."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np

from graphkiln.frontend.numpy_ops import complex_rules
from graphkiln.frontend.trace import active_trace
from graphkiln.frontend.values import Term, loops
from graphkiln.frontend.values.terms import spread
from graphkiln.ir.floats import float_limits, is_bfloat16, is_half, kind_of, working_dtype
from graphkiln.ir.graph import elementwise as e
from graphkiln.ir.graph import marks, sources
from graphkiln.ir.types import BOOL, FLOAT16, FLOAT64, INT64

Rule = Callable[..., Any]


def _primitive(primitive: e.Elementwise, **by_kind: Rule) -> Rule:
    """`by_kind` has the rules for the kinds of dtype that the primitive does not take."""

    def rule(x: Term, *others: Term) -> Any:
        special = by_kind.get(x.dtype.kind)
        return special(x, *others) if special else x.apply(primitive, *others)

    return rule


def _same(x: Term) -> Term:
    return x


def in_float32(rule: Rule) -> Rule:
    """Like NumPy, compute on halves in float32 and round once."""

    @wraps(rule)
    def widened(*operands: Term) -> Term:
        result: Term = rule(*(x.cast(working_dtype(x.dtype)) for x in operands))
        return result.cast(operands[0].dtype)

    return widened


def _comparison(compare: Callable[[Any, Any], Any], on_terms: Rule) -> Rule:
    def rule(x: Term, y: Term) -> Any:
        if x.dtype == y.dtype:
            return on_terms(x, y)
        # An int64 and a uint64: a negative one is below every unsigned one.
        negative, order = (x < 0, (-1, 0)) if x.dtype.kind == "i" else (y < 0, (0, -1))
        return negative.where(compare(*order), on_terms(x.bitcast("u"), y.bitcast("u")))

    return rule


def _classifier(rule: Rule, for_integers: bool) -> Rule:
    def classify(x: Term) -> Any:
        if x.dtype.kind == "c":
            return rule(x.real) & rule(x.imag) if for_integers else rule(x.real) | rule(x.imag)
        return rule(x) if kind_of(x.dtype) == "f" else Term(active_trace().constant(for_integers))

    return classify


def _logical(combine: Rule) -> Rule:
    return lambda *operands: combine(*(x.cast(BOOL) for x in operands))


def _literal(x: Term) -> Any:
    """The number that `x` is, if it is plainly a constant scalar."""
    if x.dtype.kind == "c":
        return _literal(x.real) if _literal(x.imag) == 0 else None
    op = x.value.producer
    if op is not None and op.kind is sources.constant and not x.value.shape:
        return op.attrs["value"].item()
    return None


def _by_multiplying(x: Term, exponent: int) -> Term:
    if exponent == 1:
        return x
    half = _by_multiplying(x, exponent // 2)
    return half * half * x if exponent % 2 else half * half


def exact_power(x: Term, y: Term) -> Term:
    """As C's `pow`. Up to the fourth power, multiplying is within 2 ULP and overflows alike."""
    exponent = _literal(y)
    if exponent == 0:
        return x.like(1)
    if x.dtype.kind == "c":
        if exponent in range(1, 100):
            return _by_multiplying(x, int(exponent))
    elif kind_of(x.dtype) != "f":
        if exponent is not None and exponent > 0:
            return _by_multiplying(x, exponent)
        if x.dtype.kind == "i":
            # An exponent that meets no base is no error.
            signs = Term(spread((y >= 0).value, y.value.shape or x.value.shape))
            message = "Integers to negative integer powers are not allowed."
            signs.reduce("bitwise_and").require(ValueError, message)
    elif exponent in (1, 2, 3, 4):
        result: Term = in_float32(lambda x: _by_multiplying(x, int(exponent)))(x)
        return result
    elif exponent == -1:
        return 1 / x
    elif exponent == 0.5:
        return x.equals(-math.inf).where(math.inf, abs(x.apply(e.sqrt)))
    return x.apply(e.power, y)


def _power(x: Term, y: Term) -> Term:
    if kind_of(x.dtype) != "f" or is_half(x.dtype) or y.value.shape:
        return exact_power(x, y)
    # NumPy takes the square root for a scalar exponent of 0.5, which differs at -inf and -0.0.
    exponent = _literal(y)
    if exponent is None:
        return y.equals(0.5).where(x.apply(e.sqrt), x.apply(e.power, y))
    return x.apply(e.sqrt) if exponent == 0.5 else exact_power(x, y)


def _reciprocal(x: Term) -> Term:
    if x.dtype.kind == "c":
        return complex_rules.reciprocal(x)
    return 1 / x if kind_of(x.dtype) == "f" else (1 / x.cast(FLOAT64)).cast(x.dtype)


def _log_add_exp(exp: e.Elementwise, scale: float) -> Rule:
    @in_float32
    def rule(x: Term, y: Term) -> Term:
        rest = (-abs(x - y)).apply(exp).apply(e.log1p)
        larger = x.max(y) + (rest if scale == 1 else rest * scale)
        # Equal infinities have no difference.
        result = x.equals(y).where(x + math.log(2) * scale, larger)
        # The corners of `abs` and `max` would leave gaps in the derivatives where the two meet.
        high, low = (x > y).where(x, y), (x > y).where(y, x)
        gap = (x.equals(y) & abs(x).equals(math.inf)).where(0, low - high)
        return result.with_gradient_of(high + gap.apply(exp).apply(e.log1p) * scale)

    return rule


def _gcd(x: Term, y: Term) -> Term:
    """Euclid's algorithm on all elements together, until the last of them is done."""
    shape = x.value.shape or y.value.shape

    def state(a: Term, b: Term) -> list[Term]:
        return [b.differs(0).reduce("bitwise_or"), a, b]

    first, *start = state(*(Term(spread(abs(term).bitcast("u").value, shape)) for term in (x, y)))
    divisor, _ = loops.iterate(first, lambda a, b: state(b.equals(0).where(a, b), a % b), *start)
    return divisor.bitcast(x.dtype.kind)


def _lcm(x: Term, y: Term) -> Term:
    x_size, y_size = abs(x).bitcast("u"), abs(y).bitcast("u")
    return (x_size // _gcd(x, y).bitcast("u") * y_size).bitcast(x.dtype.kind)


def _bit_count(x: Term) -> Term:
    bits = abs(x).bitcast("u").cast(np.dtype(np.uint64))
    bits -= (bits >> 1) & 0x5555555555555555
    bits = (bits & 0x3333333333333333) + ((bits >> 2) & 0x3333333333333333)
    bits = (bits + (bits >> 4)) & 0x0F0F0F0F0F0F0F0F
    return ((bits * 0x0101010101010101) >> 56).cast(np.dtype(np.uint8))


def _heaviside(x: Term, at_zero: Term) -> Term:
    return x.is_nan().where(x, x.equals(0).where(at_zero, (x > 0).cast(x.dtype)))


def _next_after(x: Term, toward: Term) -> Term:
    bits = x.bitcast("i")
    moved = (x < toward).equals(x > 0).where(bits + 1, bits - 1).bitcast(x.dtype)
    smallest = x.like(float_limits(x.dtype).smallest_subnormal).apply(e.copysign, toward)
    moved = x.equals(toward).where(
        x if x.dtype == FLOAT16 else toward, x.equals(0).where(smallest, moved)
    )
    return (x.is_nan() | toward.is_nan()).where(math.nan, moved).with_gradient_of(x)


def _spacing(x: Term) -> Term:
    # NumPy measures float16 upward, and the others away from zero.
    down = x.bitcast("i") < 0 if is_bfloat16(x.dtype) else x < 0
    toward = x.like(math.inf) if x.dtype == FLOAT16 else down.where(x.like(-math.inf), math.inf)
    return (abs(x) < math.inf).where(_next_after(x, toward) - x, math.nan)


def _modf(x: Term) -> tuple[Term, Term]:
    whole = x.apply(e.trunc)
    return abs(x).equals(math.inf).where(0, x - whole).apply(e.copysign, x), whole


def _power_of_two(exponent: Term) -> Term:
    return ((exponent + 1023) << 52).bitcast("f")


def _frexp(x: Term) -> tuple[Term, Term]:
    wide = x.cast(FLOAT64)
    subnormal = abs(wide) < 2.0**-1022
    bits = subnormal.where(wide * 2.0**64, wide).bitcast("i")
    exponent = ((bits >> 52) & 0x7FF) - subnormal.where(bits.like(1022 + 64), 1022)
    fraction = ((bits & ~(0x7FF << 52)) | (1022 << 52)).bitcast("f").cast(x.dtype)
    fraction = fraction.with_gradient_of(x * (fraction / x).apply(marks.stop_gradient))
    ordinary = (abs(x) < math.inf) & x.differs(0)
    return ordinary.where(fraction, x), ordinary.where(exponent, 0).cast(np.dtype(np.int32))


def _ldexp(x: Term, shift: Term) -> Term:
    fraction, exponent = _frexp(x.cast(FLOAT64))
    scale = (shift.cast(INT64).max(-4000).min(4000) + exponent.cast(INT64)).max(-2000).min(2000)
    # The first product is exact, so that a subnormal result is rounded only once.
    first = scale >> 1
    return (fraction * _power_of_two(first) * _power_of_two(scale - first)).cast(x.dtype)


def _in_units(numerator: float, denominator: float) -> Rule:
    return in_float32(lambda x: x * (x.dtype.type(numerator) / x.dtype.type(denominator)))


RULES: dict[np.ufunc, Rule] = {
    getattr(np, name): _primitive(primitive)
    for name, primitive in e.ELEMENTWISE.items()
    if isinstance(getattr(np, name, None), np.ufunc)
}
RULES |= {
    getattr(np, kind.short_name): _primitive(kind, b=_same, i=_same, u=_same)
    for kind in (e.floor, e.ceil, e.trunc)
}
RULES |= {
    np.add: _primitive(e.add, b=operator.or_),
    np.multiply: _primitive(e.multiply, b=operator.and_),
    np.absolute: _primitive(e.absolute, b=_same),
    np.maximum: _primitive(e.maximum, b=operator.or_),
    np.minimum: _primitive(e.minimum, b=operator.and_),
    np.fmax: _primitive(e.fmax, b=operator.or_, i=Term.max, u=Term.max),
    np.fmin: _primitive(e.fmin, b=operator.and_, i=Term.min, u=Term.min),
    np.equal: _comparison(operator.eq, Term.equals),
    np.not_equal: _comparison(operator.ne, Term.differs),
    np.less: _comparison(operator.lt, operator.lt),
    np.less_equal: _comparison(operator.le, operator.le),
    np.greater: _comparison(operator.gt, operator.gt),
    np.greater_equal: _comparison(operator.ge, operator.ge),
    np.logical_and: _logical(operator.and_),
    np.logical_or: _logical(operator.or_),
    np.logical_xor: _logical(operator.xor),
    np.logical_not: _logical(operator.invert),
    np.isnan: _classifier(Term.is_nan, False),
    np.isinf: _classifier(lambda x: abs(x).equals(math.inf), False),
    np.isfinite: _classifier(lambda x: abs(x) < math.inf, True),
    np.signbit: lambda x: x.bitcast("i") < 0,
    np.positive: _same,
    np.conjugate: Term.conjugate,
    np.fabs: abs,
    np.square: lambda x: x * x,
    np.reciprocal: _reciprocal,
    np.power: _power,
    np.float_power: exact_power,
    np.divmod: lambda x, y: (x // y, x % y),
    np.logaddexp: _log_add_exp(e.exp, 1),
    np.logaddexp2: _log_add_exp(e.exp2, 1 / math.log(2)),
    np.gcd: _gcd,
    np.lcm: _lcm,
    np.bitwise_count: _bit_count,
    np.heaviside: _heaviside,
    np.nextafter: _next_after,
    np.spacing: _spacing,
    np.modf: _modf,
    np.frexp: _frexp,
    np.ldexp: _ldexp,
    np.deg2rad: _in_units(math.pi, 180),
    np.radians: _in_units(math.pi, 180),
    np.rad2deg: _in_units(180, math.pi),
    np.degrees: _in_units(180, math.pi),
}
