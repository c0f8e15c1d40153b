import operator

import numpy as np
from ops.harness import row
from ops.operands import ALL, FLOATS, INTEGERS, NUMBERS, between, exact, mask, special, spiked


def named(names):
    return [getattr(np, name) for name in names.split()]


def into(out, f, *args, **kwargs):
    return f(*args, out=out, **kwargs) is out, out


def in_place(f, x, y):
    x = x.copy()
    view = x[::-1]
    return f(x, y) is x, view


ONE, TWO = [special("w")], [special("w"), special("w")]
# Our functions are within 4 ULP of the truth, and NumPy's within 4 too.
ELEMENTARY = {"ulps": 8}
COMPARISONS = named("equal not_equal less less_equal greater greater_equal")

ROWS = [
    row(named("negative positive absolute fabs sign square sqrt conjugate invert"), ONE),
    row(named("floor ceil trunc rint fix modf frexp spacing bitwise_count logical_not"), ONE),
    row(named("isnan isinf isfinite isposinf isneginf deg2rad radians rad2deg degrees"), ONE),
    row(np.signbit, [exact("w")], lambda f, x: f(x), lambda f, x: f(x * -0.0)),
    row(np.reciprocal, ONE, lambda f, x: f(np.where(x == 0, x.dtype.type(1), x))),
    row(named("exp exp2 expm1 log log2 log10 log1p cbrt sin cos tan"), ONE, **ELEMENTARY),
    row(named("sinh cosh tanh arcsin arccos arctan arcsinh arccosh arctanh"), ONE, **ELEMENTARY),
    row(np.sinc, [exact("w")], dtypes=("i4", "f4", "f8"), epsilons=8, signed_zero=False),
    row(named("add subtract multiply divide floor_divide remainder fmod divmod"), TWO),
    row(named("bitwise_and bitwise_or bitwise_xor left_shift right_shift gcd lcm"), TWO),
    row(named("logical_and logical_or logical_xor heaviside"), TWO),
    row(named("copysign nextafter"), TWO),
    row(named("maximum minimum fmax fmin"), TWO, signed_zero=False),
    row(named("arctan2 hypot float_power"), TWO, **ELEMENTARY),
    row(named("logaddexp logaddexp2"), TWO, epsilons=4, signed_zero=False),
    row(np.ldexp, [special("w"), between(-1100, 1100, "w", dtype="i4")]),
    row(
        COMPARISONS,
        TWO,
        lambda f, x, y: f(x, y),
        lambda f, x, y: (f(x, 300), f(-1, x), f(x, 2**64)),
    ),
    row(
        COMPARISONS[:3],
        [special("w"), special("w", dtype="u8")],
        lambda f, x, y: (f(x, y), f(y, x)),
    ),
    row(
        [np.power, operator.pow],
        TWO,
        lambda f, x, y: f(x, y),
        lambda f, x, y: f(x, y % 9),
        lambda f, x, y: (f(x, 2), f(x, 3), f(x, 0), f(x, 4.0), f(2.0, y)),
        lambda f, x, y: f(x, -1),
        **ELEMENTARY,
    ),
    row(
        operator.pow,
        [special(32)],
        lambda f, x: f(x, 0.5),
        lambda f, x: (f(-abs(x[0]) - np.inf, 0.5), f(x[1] * -0.0, 0.5)),
        dtypes=FLOATS,
        **ELEMENTARY,
    ),
    # Promotion, broadcasting and the keywords are common to all ufuncs.
    row(
        [np.add, np.divide],
        [special("n", "m"), exact("m", dtype="f4"), exact("n", 1, dtype="i2"), mask("n", "m")],
        lambda f, x, y, z, m: (f(x, y), f(z, x), f(x.T, z.T)),
        lambda f, x, y, z, m: (f(x, 2), f(2.5, x), f(x, True), f(x, np.float64(2))),
        lambda f, x, y, z, m: f(x, 300),
        lambda f, x, y, z, m: f(x, -1),
        lambda f, x, y, z, m: f(x, z, dtype="f8", order="F"),
        lambda f, x, y, z, m: f(x, y, dtype="i4"),
        lambda f, x, y, z, m: into(x.copy(), f, x, z),
        lambda f, x, y, z, m: into(np.ones(x.shape), f, y, 1, where=m),
        lambda f, x, y, z, m: into(np.ones(3), f, x, np.ones((2, 1, 1))),
    ),
    row(
        [operator.iadd, operator.itruediv, operator.iand, operator.ifloordiv],
        [special("n", "m"), exact("m")],
        in_place,
        lambda f, x, y: in_place(f, x, 0.5),
        lambda f, x, y: in_place(f, x, x[::-1]),
    ),
    row(
        np.where,
        [special("n", "m"), exact("m"), mask("n", 1)],
        lambda f, x, y, m: (f(m, x, y), f(x, y, 0), f(m, 1.5, x), f(m, 1, 0), f(True, 1, 2.0)),
        lambda f, x, y, m: f(m),
    ),
    row(
        [np.choose, ".choose()"],
        [between(0, 3, "n", 1), special("m")],
        lambda f, i, x: (
            f(i, [x, 1, x[::-1]]),
            f(i - 1, [x, 0], mode="wrap"),
            f(i, [x, 0], mode="clip"),
        ),
    ),
    row(np.select, TWO, lambda f, x, y: f([x > 2, y > 1], [x, y], 3)),
    row(
        [np.clip, ".clip()"],
        [special("w"), exact("w")],
        lambda f, x, y: (f(x, 1, 5), f(x, y, 3), f(x, -0.5, 2.5), f(x, -300, 300)),
        lambda f, x, y: (f(x, None, y), f(x, 2, None), f(x, max=2)),
        lambda f, x, y: into(x.copy(), f, x, 1, y),
        signed_zero=False,
    ),
    row(
        [np.round, np.around, ".round()"],
        ONE,
        lambda f, x: f(x),
        lambda f, x: f(x, 2),
        lambda f, x: f(x % 100, -1),
    ),
    row(np.nan_to_num, ONE, lambda f, x: (f(x), f(x, nan=3, posinf=4.0, neginf=-5))),
    row(
        [np.isclose, np.allclose],
        TWO,
        lambda f, x, y: (f(x, y), f(x, x, equal_nan=True), f(x, 2, rtol=0.25, atol=0)),
    ),
    row(
        np.array_equal,
        [spiked("n"), spiked("k")],
        lambda f, x, y: (f(x, y), f(x, x), f(x, x + 0, equal_nan=True), f(x, x[None])),
    ),
    row([np.real, np.imag, ".real", ".imag", ".conj()", ".conjugate()"], ONE, dtypes=NUMBERS),
    row(
        [np.astype, ".astype()"],
        [special("w"), between(0, 120, "w", dtype=None)],
        lambda f, x, y: [f(x, dtype) for dtype in ("?", *FLOATS)],
        lambda f, x, y: [f(y * 1.04, dtype) for dtype in ("i1", "u4", "i8")],
    ),
    row(".astype()", ONE, lambda f, x: [f(x, dtype) for dtype in INTEGERS], dtypes=INTEGERS),
    row(".astype()", ONE, lambda f, x: f(x, "f4", casting="safe"), dtypes=ALL),
    row(".view()", ONE, lambda f, x: (f(x), f(x, f"u{x.itemsize}"))),
]
