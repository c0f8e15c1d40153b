import operator

import numpy as np
from ops.harness import row
from ops.operands import FLOATS, NUMBERS, between, exact, mask, special, spiked
from ops.table.elementwise import into, named

CUBE = [spiked("n", "m", "k")]
# NumPy sums float16 in float16 along some axes, and the sign of a largest zero is arbitrary.
ROUNDED = {"epsilons": 16, "signed_zero": False}


def updated(f, x, *args):
    x = x.copy()
    f(x, *args)
    return x


ROWS = [
    row(
        [np.sum, ".sum()", np.nansum],
        [*CUBE, mask("m", 1)],
        lambda f, x, m: (f(x), f(x, 1), f(x, axis=(0, -1), keepdims=True), f(x.T, 0)),
        lambda f, x, m: f(x, 1, where=m, initial=3),
        lambda f, x, m: f(x != 0, axis=(), dtype="f4"),
        lambda f, x, m: into(np.zeros(x.shape[1:]), f, x > 0, 0),
        lambda f, x, m: f(x, 3),
        lambda f, x, m: f(x, (1, 1)),
    ),
    row(
        [np.prod, ".prod()", np.nanprod],
        [spiked("n", 3)],
        lambda f, x: (f(x, 1), f(x[:2], keepdims=True), f(x[:4], 0, "f8", initial=2)),
        **ROUNDED,
    ),
    row(
        [np.max, np.amax, ".max()", np.min, np.amin, ".min()", np.nanmax, np.nanmin],
        [special("n", "m"), mask("m")],
        lambda f, x, m: f(x),
        lambda f, x, m: f(x, 0),
        lambda f, x, m: f(x, -1, keepdims=True, initial=1, where=m),
        signed_zero=False,
    ),
    row(
        [np.argmax, ".argmax()", np.argmin, ".argmin()", np.nanargmax, np.nanargmin],
        [spiked("n", "m")],
        lambda f, x: f(x),
        lambda f, x: f(x, 0),
        lambda f, x: f(x, axis=-1, keepdims=True),
    ),
    row(
        [np.any, ".any()", np.all, ".all()"],
        [spiked("n", "k"), mask("k")],
        lambda f, x, m: (f(x), f(x, 1), f(x > 1, 0, keepdims=True, where=m)),
    ),
    row(
        [np.count_nonzero, np.ptp],
        CUBE,
        lambda f, x: f(x * 1),
        lambda f, x: f(x * 1, (0, 2), keepdims=True),
    ),
    row(
        [np.mean, ".mean()", np.nanmean],
        [spiked("n", "m"), mask("m")],
        lambda f, x, m: (f(x % 9), f(x % 9, 0), f(x % 9, 1, "f8", keepdims=True, where=m)),
        **ROUNDED,
    ),
    row(
        [np.var, ".var()", np.std, ".std()", np.nanvar, np.nanstd],
        [spiked("n", "m"), mask("m")],
        lambda f, x, m: (f(x % 9), f(x % 9, 0, ddof=1), f(x % 9, -1, keepdims=True, where=m)),
        **ROUNDED,
    ),
    row(
        np.average,
        [exact("n", "m"), between(0, 4, "m")],
        lambda f, x, w: f(x, 0),
        lambda f, x, w: f(x, 1, w, returned=True),
        lambda f, x, w: f(x, weights=x * x),
        **ROUNDED,
    ),
    row(
        [np.cumsum, ".cumsum()", np.nancumsum, np.cumprod, ".cumprod()", np.nancumprod],
        [special("n", "m")],
        lambda f, x: (f(x), f(x, 0), f(x.T, -2, "f8")),
    ),
    row(
        [np.cumulative_sum, np.cumulative_prod],
        [special("n", "m")],
        lambda f, x: f(x, axis=1, include_initial=True),
        lambda f, x: f(x),
    ),
    row([np.trace, ".trace()"], CUBE, lambda f, x: (f(x), f(x, -1, 2, 0))),
    row(
        np.diff,
        [special("n", "m")],
        lambda f, x: (f(x), f(x, 2, 0), f(x, prepend=x.dtype.type(1), append=x)),
    ),
    row(
        [np.matmul, operator.matmul, np.dot, ".dot()"],
        [exact("n", "k"), exact("k", "m"), exact("k"), exact(2, "k", 3)],
        lambda f, x, y, v, z: (f(x, y), f(y.T, x.T), f(x, v), f(v, y), f(v, v)),
        lambda f, x, y, v, z: (f(x, z), f(z.mT, y), f(z.mT[:, None], z)),
        lambda f, x, y, v, z: f(x, 2.0),
        lambda f, x, y, v, z: f(z, z[:, :2, :1][:, :0]),
        signed_zero=False,
    ),
    row(
        [np.matmul, np.linalg.matmul],
        [spiked("n", "k"), exact("k", "m", dtype="f4")],
        dtypes=FLOATS,
        signed_zero=False,
    ),
    row(
        [np.vecdot, np.linalg.vecdot, np.inner, *named("matvec" * hasattr(np, "matvec"))],
        [exact(2, "n", "k"), exact("k")],
        signed_zero=False,
    ),
    row(
        named("vecmat" * hasattr(np, "vecmat")), [exact("k"), exact(2, "k", "m")], signed_zero=False
    ),
    row(np.vdot, [exact("n", "k"), exact("k", "n")], signed_zero=False),
    row([np.outer, np.kron], [special("n", 2), special("m")]),
    row(np.cross, [exact("n", 3), exact(3)], dtypes=NUMBERS),
    row(
        [np.tensordot, np.linalg.tensordot],
        [exact("n", "k", 2), exact("k", 2, "m")],
        lambda f, x, y: (f(x, y), f(x, y, axes=([2, 1], [1, 0])), f(x, y[:, 0, :2], axes=0)),
        signed_zero=False,
    ),
    row(
        np.einsum,
        [exact(2, "n", "k"), exact("k", "m"), exact("k", "k")],
        lambda f, x, y, s: (
            f("bnk,km->bnm", x, y),
            f("...k,km", x, y, optimize=True),
            f("bnk,bjk->jbn", x, x),
        ),
        lambda f, x, y, s: (f("ii", s), f("ii->i", s), f("ba", y), f("bnk->k", x)),
        lambda f, x, y, s: f("bik,kk,km,jm->bij", x, s, y, y, dtype="f8"),
        lambda f, x, y, s: (f("bnk,bnk", x, x), f("km,k->km", y, s.sum(0, s.dtype))),
        lambda f, x, y, s: f(x[:1], [..., 0, 1], x, [..., 2, 1], [..., 2, 0]),
        lambda f, x, y, s: f("ijk,ij", y, y),
        lambda f, x, y, s: f("ij->k", y),
        **ROUNDED,
    ),
]
