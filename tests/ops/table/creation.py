import numpy as np
from ops.harness import row
from ops.operands import ALL, FLOATS, NUMBERS, between, exact, special
from ops.table.elementwise import named

MATRIX = [special("n", "m")]
SIZED = [*MATRIX, between(0, 9)]


def filled(x):
    x[...] = 1
    return x


def with_flat_set(x, i):
    x = x.copy()
    x.T.flat[::2] = [1, 0, 1]
    x.flat[i] = 1
    return x


ROWS = [
    row(
        [np.zeros, np.ones],
        SIZED,
        lambda f, x, n: (f(x.shape, x.dtype), f((n, 2), order="F"), f(())),
        lambda f, x, n: f(n - 9),
        lambda f, x, n: f((n + 2**40, 2**40)),
        lambda f, x, n: f(n * 1.0),
    ),
    row(np.empty, SIZED, lambda f, x, n: filled(f((n, len(x)), x.dtype))),
    row(
        np.full,
        [*SIZED, special("m")],
        lambda f, x, n, v: (f(n, 2.5), f(x.shape, v), f((2, n), n, x.dtype)),
        lambda f, x, n, v: f(n, 300, x.dtype),
    ),
    row(
        [np.zeros_like, np.ones_like],
        SIZED,
        lambda f, x, n: (f(x), f(x.T, "i2"), f(x, shape=n), f(n)),
    ),
    row(np.empty_like, MATRIX, lambda f, x: filled(f(x.T))),
    row(np.full_like, SIZED, lambda f, x, n: (f(x, 2.5), f(x, n, "f4"))),
    row(
        [np.array, np.asarray, np.asanyarray, np.ascontiguousarray, np.asfortranarray],
        [*MATRIX, exact(2)],
        lambda f, x, v: (f(x), f(x.T, "f8"), f([x, x]), f(v[0]), f(x.shape)),
        lambda f, x, v: (f([[v[0], 1], [2.5, v[1]]]), f([v, (1, 0)], "f4"), f([1, 2], x.dtype)),
        lambda f, x, v: f([v, [1]]),
    ),
    row(np.asarray_chkfinite, [special("k")]),
    row(
        np.fromiter,
        [exact(3)],
        lambda f, x: (f(iter(x), "f4"), f(x, x.dtype, 2)),
        lambda f, x: f(x, "f4", 4),
    ),
    row([np.copy, ".copy()"], MATRIX, lambda f, x: (filled(f(x.T)), x, f(x, order="F"))),
    row(
        np.arange,
        [*MATRIX, between(1, 9)],
        lambda f, x, n: (f(len(x)), f(n, 20, 3), f(9, -n, -n), f(n, dtype="f4"), f(n, 0)),
        lambda f, x, n: (f(0.5, n, 0.3), f(n * 0.7), f(0.1, n, 0.7, dtype="f4")),
        lambda f, x, n: f(1, n + 2, 2, x.dtype),
        lambda f, x, n: f(0, 3, int(n) * 0),
        lambda f, x, n: (f(0, n, np.inf), f(0, n, -np.inf)),
    ),
    row(
        np.linspace,
        [exact(), exact("k"), between(0, 9)],
        lambda f, a, b, n: (f(a, 7.1, n), f(0, b, 4, False, axis=-1), f(-1, 1, 7, retstep=True)),
        lambda f, a, b, n: (f(a, 9, 1), f(-5, 9, n, dtype="i4")),
        lambda f, a, b, n: f(0, 1, n - 9),
        dtypes=NUMBERS,
    ),
    row(np.logspace, [exact()], lambda f, a: f(a, 2, 5), dtypes=FLOATS, ulps=8),
    row([np.eye, np.tri], SIZED, lambda f, x, n: (f(n), f(*x.shape, k=n - 4, dtype=x.dtype))),
    row(np.identity, SIZED, lambda f, x, n: (f(n), f(3, x.dtype))),
    row(
        np.meshgrid,
        [special("n"), special("m")],
        lambda f, x, y: (f(x, y), f(x, y, x, indexing="ij", sparse=True)),
    ),
    row(np.indices, MATRIX, lambda f, x: (f(x.shape), f((2, len(x)), "i2", sparse=True))),
    row(
        [*(np.dtype(dtype).type for dtype in ALL), np.longlong, np.ulonglong],
        [between(0, 120, 3, dtype=None)],
        lambda f, x: (f(x), f(x[0]), f(x[1].item()), f(2)),
        lambda f, x: f(int(x[0]) + 300),
    ),
    row(named("shape ndim size isscalar iterable iscomplexobj isrealobj"), MATRIX),
    row(np.result_type, MATRIX, lambda f, x: (f(x, 1.0).name, f(x, len(x)).name)),
    row(np.common_type, MATRIX, lambda f, x: np.dtype(f(x)).name),
    row(np.can_cast, MATRIX, lambda f, x: f(x, "f4")),
    row([".itemsize", ".nbytes", ".device"], MATRIX),
    row(".strides", [special(3, 4)], lambda f, x: (f(x), f(x.copy().T[::2]))),
    row(
        ".flat",
        [special(3, "m"), between(-3, 3)],
        lambda f, x, i: (f(x.T)[1::2], f(x)[i], np.sum(f(x > 0)), with_flat_set(x, i)),
    ),
    row(
        np.lib.stride_tricks.as_strided,
        [special(4, 5)],
        lambda f, x: f((y := x.copy())[1:], (2, 3, 2, 3), y.strides * 2),
    ),
    row(".flags", [special(3, 2)], lambda f, x: (f(x.copy()).c_contiguous, f(x.copy().T)["C"])),
    row(
        [".item()", ".tolist()"],
        [exact(1, 1), exact(2, 3)],
        lambda f, x, y: f(x),
        lambda f, x, y: f(y),
    ),
    row(".item()", [exact(2, 3)], lambda f, x: (f(x, 4), f(x, 1, -1))),
]
