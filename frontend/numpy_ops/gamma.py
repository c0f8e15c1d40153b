"""`math.gamma` and `math.lgamma`, by the Lanczos approximation that CPython uses too."""

from __future__ import annotations

import math
from functools import reduce
from typing import Any

from graphkiln.frontend.numpy_ops.math_functions import DOMAIN, RANGE, as_float
from graphkiln.frontend.numpy_ops.python_functions import overrides
from graphkiln.frontend.numpy_ops.python_numbers import is_finite
from graphkiln.frontend.values import Term, TracedNumber
from graphkiln.ir.graph import elementwise

_G = 6.024680040776729583740234375
# Of x ** 0 to x ** 12. The denominator is x * (x + 1) * ... * (x + 11).
_NUMERATOR = (
    *(23531376880.41076, 42919803642.6491, 35711959237.35567, 17921034426.03721),
    *(6039542586.352028, 1439720407.3117216, 248874557.86205417, 31426415.585400194),
    *(2876370.6289353725, 186056.26539522348, 8071.672002365816, 210.82427775157936),
    2.5066282746310002,
)
# Below the first, gamma(x) is 1 / x. Above the second, it is beyond the floats.
_TINY, _HUGE = 1e-20, 200.0
_LARGEST_EXACT = 23


def _lanczos_sum(x: Term) -> Term:
    # Further out it is constant, and its two polynomials would overflow.
    x = x.min(1e20)
    numerator = reduce(lambda total, k: total * x + k, reversed(_NUMERATOR), x.like(0.0))
    return numerator / reduce(lambda total, k: total * (x + k), range(1, 12), x)


def _is_whole(x: Term) -> Term:
    return x.apply(elementwise.floor).equals(x)


def _sin_pi(x: Term) -> Term:
    nearest = x.apply(elementwise.rint)
    sine = ((x - nearest) * math.pi).apply(elementwise.sin)
    return _is_whole(nearest * 0.5).where(sine, -sine)


def _log(x: Term) -> Term:
    return x.apply(elementwise.log)


@overrides(math.gamma)
def gamma(number: Any, /) -> TracedNumber:
    x = as_float(number)
    (~(_is_whole(x) & (x <= 0))).require(*DOMAIN)
    size = abs(x).min(_HUGE)
    shifted = size + (_G - 0.5)
    lost = (size > _G - 0.5).where((shifted - size) - (_G - 0.5), (shifted - (_G - 0.5)) - size)
    factor = _lanczos_sum(size) / shifted.apply(elementwise.exp)
    factor += factor * (lost * _G / shifted)
    # The whole power overflows before the result does.
    root = shifted.apply(elementwise.power, size * 0.5 - 0.25)
    reflected = x.like(-math.pi) / _sin_pi(abs(x)) / size / factor / root / root
    result = (size < _TINY).where(x.like(1.0) / x, (x < 0).where(reflected, factor * root * root))
    for n in range(1, _LARGEST_EXACT + 1):
        result = x.equals(n).where(x.like(float(math.factorial(n - 1))), result)
    (is_finite(result) | ~is_finite(x)).require(*RANGE)
    return TracedNumber(result.value)


@overrides(math.lgamma)
def lgamma(number: Any, /) -> TracedNumber:
    x = as_float(number)
    (~(_is_whole(x) & (x <= 0) & is_finite(x))).require(*DOMAIN)
    size = abs(x)
    direct = _log(_lanczos_sum(size)) - _G + (size - 0.5) * (_log(size + (_G - 0.5)) - 1)
    reflected = x.like(math.log(math.pi)) - _log(abs(_sin_pi(size))) - _log(size) - direct
    result = (size < _TINY).where(-_log(size), (x < 0).where(reflected, direct))
    result = (x.equals(1) | x.equals(2)).where(x.like(0.0), result)
    (is_finite(result) | ~is_finite(x)).require(*RANGE)
    return TracedNumber(is_finite(x).where(result, size).value)
