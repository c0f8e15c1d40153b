import numpy as np
from ops.harness import row
from ops.operands import between, exact
from ops.table.reductions import updated

UFUNCS = {
    ufunc.__name__: ufunc
    for ufunc in vars(np).values()
    if isinstance(ufunc, np.ufunc) and not ufunc.signature and ufunc is not np.isnat
}.values()
UNARY = [ufunc for ufunc in UFUNCS if (ufunc.nin, ufunc.nout) == (1, 1)]
BINARY = [ufunc for ufunc in UFUNCS if (ufunc.nin, ufunc.nout) == (2, 1)]
CHAINING = [ufunc for ufunc in BINARY if ufunc is not np.ldexp]
# With AVX-512, NumPy's own `reduce` of these can combine only the first element and the last.
SKIPS_THE_MIDDLE = (np.power, np.arctan2)
# The ufuncs' own rows go through every dtype.
ROUNDED = {"dtypes": ("?", "i4", "u8", "f4"), "sampled": 10, "epsilons": 64, "signed_zero": False}
# Two applications to an element are enough to show their order, and keep rounding errors small.
TWICE = [0, 2, -4]

ROWS = [
    row(
        [f.outer for f in (*BINARY, np.divmod)],
        [exact("n"), between(0, 4, 2, "k", dtype=None)],
        **ROUNDED,
    ),
    row(
        [f.reduce for f in CHAINING if f not in SKIPS_THE_MIDDLE],
        [between(1, 4, 3, "m", dtype=None)],
        **ROUNDED,
    ),
    row([f.reduce for f in SKIPS_THE_MIDDLE], [between(1, 4, 2, "m", dtype=None)], **ROUNDED),
    row([f.accumulate for f in CHAINING], [between(1, 4, 3, "m", dtype=None)], **ROUNDED),
    row(
        [np.subtract.reduce, np.logaddexp.reduce],
        [exact("n", "k")],
        lambda f, x: f(x, -1, keepdims=True, initial=2),
        lambda f, x: f(x, None, "f8"),
        **ROUNDED,
    ),
    row(
        [f.at for f in UNARY],
        [between(2, 4, 4, "k", dtype=None)],
        lambda f, x: updated(f, x, TWICE),
        **ROUNDED,
    ),
    row(
        [f.at for f in BINARY],
        [exact(4, "k"), between(1, 3, 3, 1, dtype=None)],
        lambda f, x, y: updated(f, x, TWICE, y),
        **ROUNDED,
    ),
    row(
        [np.add.at, np.maximum.at],
        [exact(4, "m"), between(-4, 4, "n"), exact("n", "m")],
        updated,
        lambda f, x, i, y: updated(f, x.T, (slice(1, None), i), 1.5),
        lambda f, x, i, y: updated(f, x, 1, 2),
        signed_zero=False,
    ),
]
