"""Arithmetic on complex numbers. The rows of ops that only move elements include them too."""

import cmath
import operator

import numpy as np
from ops.harness import row
from ops.operands import COMPLEX, between, exact, mask, special
from ops.table.elementwise import COMPARISONS, in_place, named
from ops.table.python import on_items
from ops.table.reductions import updated

ONE, TWO = [exact("w")], [exact("w"), exact("w")]
ROUNDED = {"dtypes": COMPLEX, "epsilons": 16, "signed_zero": False}


def with_parts_set(x):
    x = x.copy()
    x.imag = x.real[::-1]
    x.real[1:] *= 2
    x[::2].imag[:1] = 7
    return x, x.real, x.T.imag


ROWS = [
    row(
        named("negative conjugate rint isnan isinf isfinite logical_not real imag nan_to_num"),
        [special("w")],
        dtypes=COMPLEX,
    ),
    row([np.isreal, np.iscomplex, ".conj()"], [special("w")], dtypes=("f4", *COMPLEX)),
    row(np.reciprocal, [special("w")], dtypes=COMPLEX, ulps=2),
    row([np.absolute, np.angle], [special("w")], dtypes=("i2", "f4", *COMPLEX), ulps=8),
    row(
        np.sqrt, [special("w")], lambda f, z: f(np.where(np.isnan(z), 1, z)), dtypes=COMPLEX, ulps=8
    ),
    row(
        named("square sign exp exp2 expm1 log log2 log10 log1p sin cos tan"),
        ONE,
        **ROUNDED,
    ),
    row(named("sinh cosh tanh arcsin arccos arctan arcsinh arccosh arctanh"), ONE, **ROUNDED),
    row(
        [np.add, np.subtract, np.maximum, np.fmin, *COMPARISONS],
        [special("w")] * 2,
        dtypes=COMPLEX,
        signed_zero=False,
    ),
    row(
        [np.multiply, np.divide, np.power, np.isclose],
        [*TWO, exact("w", dtype="f4")],
        lambda f, z, w, x: (f(z, w), f(x, 1j), f(z, 2), f(0.5 + 1j, x), f(z, x)),
        **ROUNDED,
    ),
    row(
        operator.imul,
        [exact("n"), exact("n", dtype="f4")],
        in_place,
        lambda f, z, x: in_place(f, x, z),
        **ROUNDED,
    ),
    row(np.round, ONE, lambda f, z: f(z * 1.01, 1), **ROUNDED),
    row(".real", [special("n", "m")], lambda f, z: with_parts_set(z), dtypes=COMPLEX),
    row(
        ".astype()",
        ONE,
        lambda f, z: [f(z, dtype) for dtype in ("?", "i4", "f8", *COMPLEX)],
        dtypes=("i1", "f2", *COMPLEX),
    ),
    row(
        named("sum mean var std max min prod cumsum cumprod nansum any argmax"),
        [exact("n", "k")],
        lambda f, z: f(z),
        lambda f, z: f(z, 1),
        **ROUNDED,
    ),
    row(
        np.sum,
        [exact("n", "m"), mask("m")],
        lambda f, z, m: f(z, 1, where=m, initial=1j),
        **ROUNDED,
    ),
    row([np.matmul, np.dot, np.vecdot, np.outer], [exact("n", "k"), exact("k")], **ROUNDED),
    row(np.vdot, TWO, **ROUNDED),
    row(
        np.einsum,
        [exact("n", "k"), exact("k", "k", dtype="f4")],
        lambda f, z, x: f("ik,kk,jk", z, x, z),
        **ROUNDED,
    ),
    row(np.add.at, [exact(4), between(-4, 4, "n"), exact("n")], updated, **ROUNDED),
    row(
        [np.complex64, np.complex128, complex],
        [exact()],
        on_items,
        lambda f, x: f(x[()]),
        dtypes=("f4", *COMPLEX),
    ),
    row(complex, [exact(), exact()], on_items, dtypes=("i4", "f8", *COMPLEX)),
    row(
        [abs, cmath.sqrt, cmath.exp, cmath.log, cmath.sin, cmath.cos, cmath.phase, cmath.polar],
        [exact()],
        on_items,
        lambda f, z: f(1 / (z.item() * 2j - 1) ** 2),
        **ROUNDED,
    ),
]
