"""Builtins, operators and `math`. `.item()` makes a Python number that is known at run time."""

import math
import operator

from ops.harness import row
from ops.operands import FLOATS, INTEGERS, NUMBERS, SIGNED, between, exact, special, spiked


def in_math(names):
    return [getattr(math, name) for name in names.split()]


def on_items(f, *args):
    return f(*[x.item() for x in args])


def on_scalars(f, *args):
    return f(*[x[()] for x in args])


ONE, TWO = [special()], [special(), special()]
SMALL = [exact(), exact()]

ROWS = [
    row([float, bool, abs], ONE, on_scalars, lambda f, x: f(x)),
    row(
        [int, round, *in_math("floor ceil trunc")], [exact()], on_items, lambda f, x: f(x[()] * 1.5)
    ),
    row(
        round,
        [exact()],
        lambda f, x: (f(x.item() * 1.005, 2), f(x[()], 1), f(int(x) * 25, -1)),
        dtypes=NUMBERS,
    ),
    row(operator.index, [exact()], on_items, on_scalars, dtypes=NUMBERS),
    row(len, [special("n", "m")], lambda f, x: (f(x), f(x.T)), lambda f, x: f(x.sum())),
    row(
        [divmod, pow],
        SMALL,
        lambda f, x, y: f(x[()], abs(y)[()]),
        lambda f, x, y: f(x.item(), 2),
        ulps=8,
    ),
    row(pow, [between(0, 10**6)], lambda f, x: f(x.item(), 65537, 1000003), dtypes=("i8",)),
    row(
        sum,
        [exact("n", "m"), exact("k")],
        lambda f, x, v: (f(x), f(v, 0.5), f([v.sum(), 1])),
        signed_zero=False,
    ),
    row(
        [max, min],
        [spiked("n"), *TWO],
        lambda f, v, x, y: f(v),
        lambda f, v, x, y: (on_scalars(f, x, y), f(len(v), 3), f([x[()], y[()]], key=abs)),
        signed_zero=False,
    ),
    row([any, all], [spiked("n"), *SMALL], lambda f, v, x, y: (f(v), f([x, y > 0]))),
    row(".is_integer()", ONE, on_scalars, lambda f, x: f(float(x)), dtypes=NUMBERS),
    row(".bit_count()", ONE, on_scalars, on_items, dtypes=SIGNED),
    row([".bit_length()", ".conjugate()"], ONE, on_items, dtypes=SIGNED),
    row(in_math("sqrt fabs isnan isinf isfinite degrees radians modf frexp"), ONE, on_scalars),
    row(
        in_math("sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh cbrt erf erfc"),
        ONE,
        on_scalars,
        ulps=8,
    ),
    row(in_math("exp exp2 expm1 log log2 log10 log1p"), ONE, on_scalars, ulps=8),
    row(in_math("copysign fmod nextafter isclose"), TWO, on_scalars, dtypes=FLOATS),
    row(in_math("atan2 hypot pow log"), TWO, on_scalars, dtypes=FLOATS, ulps=16),
    row(math.gamma, ONE, on_scalars, ulps=32),
    row(math.lgamma, [exact()], lambda f, x: f(x.item() * 8.5 + 4.25), dtypes=NUMBERS, ulps=64),
    row(math.dist, [exact(3), exact(3)], ulps=4, dtypes=NUMBERS),
    row(math.ldexp, [*ONE, between(-1100, 1100)], on_items, dtypes=FLOATS),
    row(in_math("gcd lcm"), TWO, on_items, dtypes=("i1", "i4", "u2")),
    row(math.isqrt, ONE, on_items, dtypes=SIGNED),
    row(math.prod, [special("n", "m")], lambda f, x: f(x.shape), dtypes=INTEGERS),
]
