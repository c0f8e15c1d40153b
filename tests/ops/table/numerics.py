import numpy as np
from ops.harness import row
from ops.operands import BOOL, COMPLEX, FLOATS, NUMBERS, between, exact, spiked
from ops.table.elementwise import named

ROUNDED = {"epsilons": 8, "signed_zero": False}
# For sums of many terms, whose error goes by the size of the terms and not of the result.
SUMMED = {"epsilons": 256, "signed_zero": False}
INEXACT = ("f4", "f8", *COMPLEX)
# All integers become float64 before these routines begin.
SIGNALS = (*BOOL, "i2", *INEXACT)
LENGTH = [exact("w")]


def in_linalg(names):
    return [getattr(np.linalg, name) for name in names.split()]


def in_fft(names):
    return [getattr(np.fft, name) for name in names.split()]


def regular(x):
    """Well conditioned, with the large elements off the diagonal so that rows must be exchanged."""
    return x + 40 * np.eye(x.shape[-1], dtype=np.int8)[::-1]


def definite(x):
    return x @ x.mT.conj() + 40 * np.eye(x.shape[-1], dtype=np.int8)


ROWS = [
    row(
        [np.convolve, np.correlate],
        [spiked("w"), exact("m")],
        lambda f, x, y: (f(x, y), f(y, x, "same")),
        lambda f, x, y: (f(x, y, "same"), f(x, [1, 0, -1], "full")),
        lambda f, x, y: f(x, y, "wide"),
        dtypes=(*BOOL, *NUMBERS),
        signed_zero=False,
    ),
    row([np.convolve, np.correlate], [exact("k"), exact("m")], dtypes=COMPLEX, signed_zero=False),
    row(
        named("hanning hamming blackman bartlett"),
        LENGTH,
        lambda f, x: (f(len(x)), f(-2)),
        dtypes=("f8",),
        **ROUNDED,
        sampled=2,
    ),
    row(np.kaiser, LENGTH, lambda f, x: f(len(x), 8.6), dtypes=("f8",), epsilons=32),
    row(
        np.gradient,
        [exact("n", 6), between(1, 4, 6)],
        lambda f, x, steps: (f(x), f(x, 0.5, axis=0, edge_order=2)),
        lambda f, x, steps: f(x, 2, steps.cumsum(), edge_order=2),
        lambda f, x, steps: f(x, steps.cumsum(), axis=-1),
        lambda f, x, steps: f(x, 1, 2, 3),
        dtypes=(*NUMBERS, *COMPLEX),
        **ROUNDED,
    ),
    row(
        [np.trapezoid, *([np.trapz] if hasattr(np, "trapz") else [])],
        [exact("n", "m"), exact("n")],
        lambda f, y, x: (f(y), f(y, dx=0.5, axis=0), f(y, x, axis=0), f(y, y)),
        signed_zero=False,
    ),
    row(np.ediff1d, [spiked("n", "m"), spiked("k")], lambda f, x, y: (f(x), f(x, y, y))),
    row(
        np.unwrap,
        [between(0, 20, "n", "m", dtype=None)],
        lambda f, x: (f(x), f(x, 5, 0), f(x, period=6)),
        dtypes=("i2", "i8", *FLOATS),
    ),
    row(
        np.polyval,
        [exact("k"), exact("n", "m")],
        lambda f, p, x: (f(p, x), f([2, 0, 1], x), f(np.append(p, 1), 0.5)),
        **ROUNDED,
    ),
    row(np.polyder, [exact("k")], lambda f, p: (f(p), f(p, 2)), signed_zero=False),
    row(
        np.polyfit,
        [exact("w"), exact("w", 2)],
        lambda f, x, y: f(x + 3, y, 2, w=x * x + 1),
        lambda f, x, y: f(x, y[:0], 1),
        dtypes=("i4", "f4", "f8"),
        **SUMMED,
        sampled=0,
    ),
    row(np.vander, [exact("n")], lambda f, x: (f(x, 3), f(x, increasing=True)), **ROUNDED),
    row(
        np.cov,
        [exact(3, "m"), between(1, 4, "m")],
        lambda f, x, w: (
            f(x),
            f(x[0]),
            f(x[0], x[1], bias=True),
            f(x.T[[0, -1, 0]], None, False, ddof=2),
        ),
        lambda f, x, w: (f(x, fweights=w), f(x, fweights=w, aweights=w / 4)),
        lambda f, x, w: f(x, aweights=-w),
        **SUMMED,
    ),
    row(np.corrcoef, [exact(3, "m")], lambda f, x: (f(x), f(x[0]), f(x[0], x[1])), **SUMMED),
    row(
        in_linalg("inv det slogdet"),
        [exact("n", "n"), exact("k", 3, 3)],
        lambda f, x, stack: (f(regular(x)), f(regular(stack))),
        lambda f, x, stack: f(0 * x),
        lambda f, x, stack: f(stack[:, 1:]),
        dtypes=("i2", "f2", *INEXACT),
        **SUMMED,
        sampled=2,
    ),
    row(
        np.linalg.solve,
        [exact("n", "n"), exact(2, "n", "k"), exact(4, 4)],
        lambda f, a, b, tiny: (f(regular(a), b), f(regular(tiny), tiny[0])),
        lambda f, a, b, tiny: f(0 * tiny, tiny),
        lambda f, a, b, tiny: f(tiny, tiny[1:]),
        dtypes=("i2", "f2", *INEXACT),
        **ROUNDED,
    ),
    row(
        np.linalg.cholesky,
        [exact("n", "n"), exact("k", 3, 3)],
        lambda f, x, stack: (f(np.tril(definite(x))), f(np.triu(definite(stack)), upper=True)),
        lambda f, x, stack: f(-definite(x)),
        dtypes=("i8", *INEXACT),
        **ROUNDED,
    ),
    row(
        np.linalg.matrix_power,
        [exact(2, "k", "k")],
        lambda f, x: (f(x, 0), f(x, 1), f(x, 3)),
        lambda f, x: f(regular(x), -2),
        dtypes=("i8", *INEXACT),
        **ROUNDED,
    ),
    row(
        np.linalg.norm,
        [exact("n", 2, "m")],
        lambda f, x: (f(x), f(x, axis=0), f(x, 1, -1, True), f(x, 0, 1), f(x, 3, 1)),
        lambda f, x: (f(x, np.inf, 0), f(x[:, 0], np.inf), f(x, 1, (2, 0)), f(x[:, 0], "fro")),
        lambda f, x: (f(x, -np.inf, 0), f(x[:, 0], -1)),
        lambda f, x: f(x, 1),
        **ROUNDED,
    ),
    row(
        in_linalg("vector_norm matrix_norm"),
        [exact("n", 2, "m")],
        lambda f, x: (f(x), f(x, ord=1, keepdims=True)),
        **ROUNDED,
        sampled=1,
    ),
    row(
        np.linalg.matrix_norm,
        [exact(2, "n", "k")],
        lambda f, x: f(x, ord=2),
        lambda f, x: (f(x, ord=-2), f(x, ord="nuc", keepdims=True)),
        dtypes=INEXACT,
        **SUMMED,
        sampled=0,
    ),
    row(
        in_linalg("svdvals pinv matrix_rank"),
        [exact("n", "m")],
        dtypes=INEXACT,
        **SUMMED,
        sampled=1,
    ),
    row(np.linalg.cond, [exact(2, 3, "m")], dtypes=INEXACT, **SUMMED, sampled=0),
    row(
        np.linalg.svd,
        [exact("m", 2)],
        lambda f, x: f(x, compute_uv=False),
        dtypes=INEXACT,
        **SUMMED,
        sampled=0,
    ),
    row(np.linalg.eigvalsh, [exact("n", "n")], lambda f, x: f(x, "U"), dtypes=INEXACT, **SUMMED),
    row(np.linalg.lstsq, [exact("m", "k"), exact("m", 2)], dtypes=INEXACT, **SUMMED, sampled=0),
    row(
        np.linalg.qr,
        [exact("m", "n")],
        # A broadcast operand alone has rank 1, and then rounding chooses the other columns of Q.
        lambda f, x: f(x + 0.3 + 3 * np.eye(*x.shape, dtype=x.dtype)),
        lambda f, x: f((x + 0.3 + 3 * np.eye(*x.shape, dtype=x.dtype))[:3], "complete"),
        dtypes=INEXACT,
        **SUMMED,
    ),
    row(
        np.linalg.multi_dot,
        [exact("n", "k"), exact("k")],
        lambda f, x, v: (f([x.T, x, v]), f([v, x.T, x])),
        dtypes=SIGNALS,
        **SUMMED,
    ),
    row(in_linalg("outer cross"), [exact(3), exact(3)], dtypes=NUMBERS),
    row(in_linalg("diagonal trace"), [exact(2, "n", "m")], lambda f, x: f(x, offset=1)),
    row(
        in_fft("fft ifft rfft irfft hfft ihfft"),
        [exact(5, "m")],
        lambda f, x: f(x),
        lambda f, x: f(x, 12, 0, "ortho"),
        lambda f, x: f(x, 0),
        dtypes=SIGNALS,
        **SUMMED,
        sampled=2,
    ),
    row(
        in_fft("fft2 ifft2 rfft2 irfft2 fftn ifftn rfftn irfftn"),
        [exact(5, "k", 6)],
        lambda f, x: f(x, (4, -1), (0, 2), "forward"),
        lambda f, x: f(x[0]),
        dtypes=SIGNALS,
        **SUMMED,
        sampled=1,
    ),
    row(in_fft("fftfreq rfftfreq"), LENGTH, lambda f, x: (f(len(x)), f(6, 0.1)), dtypes=("f8",)),
    row(in_fft("fftshift ifftshift"), [exact("n", "m")], lambda f, x: (f(x), f(x, -1))),
]
