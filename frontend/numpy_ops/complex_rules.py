"""What the primitives that compute would give for complex operands, in terms of their parts."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from graphkiln.frontend.values import Term, loops
from graphkiln.frontend.values.terms import ON_COMPLEX, spread
from graphkiln.ir.graph import elementwise as e
from graphkiln.ir.graph import indexing, reductions
from graphkiln.ir.graph.primitive import Primitive
from graphkiln.ir.types import INT64

join = Term.from_parts


def _rule(*primitives: Primitive) -> Callable[[Callable[..., Term]], Callable[..., Term]]:
    def register(rule: Callable[..., Term]) -> Callable[..., Term]:
        ON_COMPLEX.update(dict.fromkeys(primitives, rule))
        return rule

    return register


def _by_part(primitive: Primitive, z: Term, *others: Term, **attrs: Any) -> Term:
    """Operands that are not complex, such as indices, go to both parts."""
    return join(
        z.real.apply(primitive, *(x.real for x in others), **attrs),
        z.imag.apply(primitive, *(x.imag if x.dtype.kind == "c" else x for x in others), **attrs),
    )


def _bilinear(primitive: Primitive, z: Term, w: Term) -> Term:
    a, b, c, d = z.real, z.imag, w.real, w.imag
    return join(
        a.apply(primitive, c) - b.apply(primitive, d), a.apply(primitive, d) + b.apply(primitive, c)
    )


for _primitive in (e.add, e.subtract, e.negative, e.rint, indexing.scatter):
    _rule(_primitive)(partial(_by_part, _primitive))
for _primitive in (e.multiply, reductions.matmul):
    _rule(_primitive)(partial(_bilinear, _primitive))


def _signed_like(size: Term, sign: Term) -> Term:
    return size.apply(e.copysign, sign)


def _scaled(z: Term, factor: Term | float) -> Term:
    return join(z.real * factor, z.imag * factor)


def _times_i(z: Term) -> Term:
    return join(-z.imag, z.real)


def _over_i(z: Term) -> Term:
    return join(z.imag, -z.real)


def _is_infinite(x: Term) -> Term:
    return abs(x).equals(math.inf)


def _as_divisor(w: Term) -> tuple[Term, Term, Term, Term]:
    """Smith's method, as in NumPy: dividing by the larger part first keeps the rest in range."""
    is_flat = abs(w.real) >= abs(w.imag)
    large, small = is_flat.where(w.real, w.imag), is_flat.where(w.imag, w.real)
    ratio = small / large
    return is_flat, large, ratio, large + small * ratio


def reciprocal(z: Term) -> Term:
    """Dividing 1 would differ from NumPy in the signs of zeros, and in where it overflows."""
    is_flat, _, ratio, divisor = _as_divisor(z)
    result = join(is_flat.where(1, ratio) / divisor, -is_flat.where(ratio, 1) / divisor)
    if np.lib.NumpyVersion(np.__version__) >= "2.6.0":
        return z.equals(0).where(complex(math.inf, math.nan), result)
    return result


@_rule(e.divide)
def _divide(z: Term, w: Term) -> Term:
    is_flat, large, ratio, divisor = _as_divisor(w)
    a, b = z.real, z.imag
    quotient = is_flat.where(join(a + b * ratio, b - a * ratio), join(a * ratio + b, b * ratio - a))
    by_zero = join(a / abs(large), b / abs(large))
    return large.equals(0).where(by_zero, _scaled(quotient, 1 / divisor))


_rule(e.equal)(lambda z, w: z.real.equals(w.real) & z.imag.equals(w.imag))
_rule(e.not_equal)(lambda z, w: z.real.differs(w.real) | z.imag.differs(w.imag))
_rule(e.absolute)(lambda z: z.real.apply(e.hypot, z.imag))


def _precedes(primitive: Primitive, z: Term, w: Term) -> Term:
    """By the real parts, and then by the imaginary ones."""
    by_real = (z.real < w.real) & ~(z.imag.is_nan() | w.imag.is_nan())
    return by_real | (z.real.equals(w.real) & z.imag.apply(primitive, w.imag))


for _primitive in (e.less, e.less_equal):
    _rule(_primitive)(partial(_precedes, _primitive))
_rule(e.maximum)(lambda z, w: (z.is_nan() | (z >= w)).where(z, w))
_rule(e.minimum)(lambda z, w: (z.is_nan() | (z <= w)).where(z, w))
_rule(e.fmax)(lambda z, w: (w.is_nan() | (z >= w)).where(z, w))
_rule(e.fmin)(lambda z, w: (w.is_nan() | (z <= w)).where(z, w))


@_rule(e.sign)
def _sign(z: Term) -> Term:
    size = abs(z)

    def part(x: Term) -> Term:
        unit = _is_infinite(x).where(_signed_like(x.like(1), x), 0)
        return _is_infinite(size).where(unit, size.equals(0).where(0, x / size))

    both_infinite = _is_infinite(z.real) & _is_infinite(z.imag)
    return both_infinite.where(
        z.like(complex(math.nan, math.nan)), join(part(z.real), part(z.imag))
    )


def _in_range(z: Term) -> tuple[Term, Term]:
    """`z * factor ** 2`, whose size is neither subnormal nor near overflow, and that `factor`."""
    limits = np.finfo(z.real.dtype)
    size = abs(z.real).max(abs(z.imag))
    factor = (size > limits.max / 4).where(
        0.5, (size < limits.tiny * 4).where(size.like(2.0**30), 1)
    )
    return _scaled(z, factor * factor), factor


@_rule(e.sqrt)
def _sqrt(z: Term) -> Term:
    w, factor = _in_range(z)
    large = ((abs(w.real) + abs(w)) * 0.5).apply(e.sqrt) / factor
    small = large.equals(0).where(0, abs(z.imag) / (large * 2))
    is_left = z.real < 0
    root = join(is_left.where(small, large), _signed_like(is_left.where(large, small), z.imag))
    return _is_infinite(z.imag).where(join(abs(z.imag), z.imag), root)


def _product_or_zero(scale: Term, wave: Term) -> Term:
    """A zero times an overflow is still zero."""
    return wave.equals(0).where(wave * _signed_like(scale.like(1), scale), scale * wave)


@_rule(e.exp)
def _exp(z: Term) -> Term:
    # The size may overflow where neither part does, so beyond that it is applied in two halves.
    is_huge = z.real > math.log(np.finfo(z.real.dtype).max) - 1
    size = is_huge.where(z.real * 0.5, z.real).apply(e.exp)
    again = is_huge.where(size, 1)
    cos, sin = z.imag.apply(e.cos), z.imag.apply(e.sin)
    result = join(size * cos * again, z.imag.equals(0).where(z.imag, size * sin * again))
    vanishes = z.real.equals(-math.inf) & cos.is_nan()
    return vanishes.where(0, result)


@_rule(e.expm1)
def _expm1(z: Term) -> Term:
    x, y, half = z.real, z.imag, (z.imag * 0.5).apply(e.sin)
    return join(
        x.apply(e.expm1) * y.apply(e.cos) - half * half * 2, x.apply(e.exp) * y.apply(e.sin)
    )


@_rule(e.log)
def _log(z: Term) -> Term:
    w, factor = _in_range(z)
    size = abs(w).apply(e.log) - factor.apply(e.log) * 2
    large, small = abs(z.real).max(abs(z.imag)), abs(z.real).min(abs(z.imag))
    near_one = ((large - 1) * (large + 1) + small * small).apply(e.log1p) * 0.5
    return join(
        ((large > 0.7) & (large < 1.5)).where(near_one, size), z.imag.apply(e.arctan2, z.real)
    )


_rule(e.exp2)(lambda z: _exp(_scaled(z, math.log(2))))
_rule(e.log2)(lambda z: _scaled(_log(z), 1 / math.log(2)))
_rule(e.log10)(lambda z: _scaled(_log(z), 1 / math.log(10)))
_rule(e.log1p)(lambda z: _log(join(z.real + 1, z.imag)))


def _hyperbolic(first: Primitive, second: Primitive, z: Term) -> Term:
    x, y = z.real, z.imag
    return join(x.apply(first) * y.apply(e.cos), _product_or_zero(x.apply(second), y.apply(e.sin)))


_sinh = _rule(e.sinh)(partial(_hyperbolic, e.sinh, e.cosh))
_cosh = _rule(e.cosh)(partial(_hyperbolic, e.cosh, e.sinh))


@_rule(e.tanh)
def _tanh(z: Term) -> Term:
    """Kahan's form, which has no cancellation. Far from the imaginary axis the result is 1."""
    x = z.real.max(-40).min(40)
    tan, sinh = z.imag.apply(e.tan), x.apply(e.sinh)
    secant_squared = tan * tan + 1
    divisor = secant_squared * sinh * sinh + 1
    far = (z.imag * 2).apply(e.sin) * (abs(z.real) * -2).apply(e.exp) * 2
    near = join(secant_squared * x.apply(e.cosh) * sinh / divisor, tan / divisor)
    return (abs(z.real) > 20).where(join(_signed_like(x.like(1), x), far), near)


def _roots_around(z: Term) -> tuple[Term, Term]:
    """The square roots of `1 - z` and `1 + z`, from which Kahan gets the inverse functions."""
    return _sqrt(join(1 - z.real, -z.imag)), _sqrt(join(z.real + 1, z.imag))


@_rule(e.arcsin)
def _arcsin(z: Term) -> Term:
    s, t = _roots_around(z)
    across = (s.real * t.imag - s.imag * t.real).apply(e.arcsinh)
    return join(z.real.apply(e.arctan2, s.real * t.real - s.imag * t.imag), across)


@_rule(e.arccos)
def _arccos(z: Term) -> Term:
    s, t = _roots_around(z)
    across = (t.real * s.imag - t.imag * s.real).apply(e.arcsinh)
    return join(s.real.apply(e.arctan2, t.real) * 2, across)


@_rule(e.arccosh)
def _arccosh(z: Term) -> Term:
    angle = _arccos(z)
    return join(abs(angle.imag), _signed_like(angle.real, z.imag))


@_rule(e.arctanh)
def _arctanh(z: Term) -> Term:
    x, y = abs(z.real), z.imag
    size = (x * 4 / ((1 - x) * (1 - x) + y * y)).apply(e.log1p) * 0.25
    return join(
        _signed_like(size, z.real), (y * 2).apply(e.arctan2, (1 - x) * (x + 1) - y * y) * 0.5
    )


_rule(e.cos)(lambda z: _cosh(_times_i(z)))
for _primitive, _counterpart in (
    (e.sin, _sinh),
    (e.tan, _tanh),
    (e.arctan, _arctanh),
    (e.arcsinh, _arcsin),
):
    _rule(_primitive)(lambda z, counterpart=_counterpart: _over_i(counterpart(_times_i(z))))


@_rule(e.power)
def _power(z: Term, w: Term) -> Term:
    """As in NumPy, a whole exponent below 100 is applied by multiplying."""
    whole = w.imag.equals(0) & (abs(w.real) < 100) & w.real.equals(w.real.apply(e.floor))
    count = whole.where(abs(w.real), 0).cast(INT64)
    product, square = z.like(1), z
    for bit in range(7):
        product = (count & (1 << bit)).differs(0).where(product * square, product)
        square = square * square
    result = whole.where((w.real < 0).where(1 / product, product), _exp(w * _log(z)))
    of_zero = (w.real > 0).where(z.like(0), complex(math.nan, math.nan))
    return w.equals(0).where(1, z.equals(0).where(of_zero, result))


@_rule(reductions.scan)
def _scan(z: Term, *, combine: str, axis: int) -> Term:
    if combine == "add":
        return _by_part(reductions.scan, z, combine=combine, axis=axis)
    return loops.running(z, axis, lambda a, b: a.apply(e.ELEMENTWISE[combine], b))


@_rule(reductions.reduce)
def _reduce(z: Term, *, combine: str, axes: tuple[int, ...]) -> Term:
    if combine == "add":
        return _by_part(reductions.reduce, z, combine=combine, axes=axes)
    start = z.like(reductions.identity(combine, z.real.dtype))
    start = start if combine == "multiply" else join(start.real, start.real)
    for axis in reversed(axes):
        shape = z.value.shape
        front = Term(spread(start.value, (*shape[:axis], 1, *shape[axis + 1 :])))
        joined = front.apply(indexing.concatenate, z, axis=axis)
        z = loops.layer(_scan(joined, combine=combine, axis=axis), axis, shape[axis])
    return z
