"""The partial derivatives of elementwise ops, where one line does not give them.

Each takes the result and then the operands, and gives a slope for each operand.
"""

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

from graphkiln.ir.graph.formula import Formula

# A formula of bools is 1 where it is true, and None is 0.
Slope: TypeAlias = Formula | float | None
Slopes: TypeAlias = Callable[..., Sequence[Slope]]


def power(out: Formula, x: Formula, y: Formula) -> list[Slope]:
    by_base = y.apply("strong_multiply", x.apply("power", y - 1))
    return [by_base, out * x.equals(0).where(x.like(1), x).apply("log")]


def remainder(out: Formula, x: Formula, y: Formula) -> list[Slope]:
    return [1, ((out - x) / y).apply("rint")]


def extreme(out: Formula, x: Formula, y: Formula) -> list[Slope]:
    """Equal operands get half each, which keeps `maximum(x, 0) + log1p(exp(-abs(x)))` smooth."""
    share = x.equals(y).where(x.like(0.5), 1)
    return [x.equals(out).where(share, 0), y.equals(out).where(share, 0)]


def hypot(out: Formula, *sides: Formula) -> list[Slope]:
    return [side.apply("strong_multiply", 1 / out) for side in sides]


def arctan2(out: Formula, y: Formula, x: Formula) -> list[Slope]:
    radius = y.apply("hypot", x)
    return [x / radius / radius, -y / radius / radius]


def arcsin(out: Formula, x: Formula) -> list[Formula]:
    return [1 / ((1 - x) * (1 + x)).apply("sqrt")]


def arccosh(out: Formula, x: Formula) -> list[Slope]:
    return [1 / ((x - 1).apply("sqrt") * (x + 1).apply("sqrt"))]


def erf(out: Formula, x: Formula) -> list[Formula]:
    return [(-(x * x)).apply("exp") * (2 / math.sqrt(math.pi))]
