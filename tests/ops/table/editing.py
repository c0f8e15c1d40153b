import numpy as np
from ops.harness import row
from ops.operands import between, exact, mask, special
from ops.table.elementwise import named
from ops.table.ordering import changed

MATRIX = special("n", "m")


def subscript(maker):
    return type(maker).__getitem__


ROWS = [
    row(
        np.delete,
        [MATRIX, between(-3, 3, "k"), mask("m")],
        lambda f, x, at, where: (f(x, -1), f(x, 0, 1)),
        lambda f, x, at, where: (f(x, at, 0), f(x, slice(1, None, 2), 1), f(x, where, -1)),
        lambda f, x, at, where: f(x, 99, 0),
    ),
    row(
        np.insert,
        [MATRIX, between(-3, 3, 4), special("n")],
        lambda f, x, at, new: (f(x, 0, 1), f(x, at[0], new, 1), f(x, [1], new[:, None], 1)),
        lambda f, x, at, new: f(x, at, [1, 0, 0, 1], 1),
        lambda f, x, at, new: f(x, 99, 0, 0),
    ),
    row(
        np.trim_zeros,
        [between(0, 2, "m", dtype=None)],
        lambda f, x: (f(x), f(x, "f"), f(x, "b"), f(x ^ x if x.dtype == bool else x - x)),
    ),
    row(np.resize, [MATRIX], lambda f, x: (f(x, (3, 40)), f(x, x.shape[0]))),
    row(
        [np.put, ".put()"],
        [MATRIX, between(-9, 9, "k"), special(2)],
        changed(lambda f, x, at, values: f(x.T, at, values)),
        changed(lambda f, x, at, values: f(x, [200, -200], 1, "clip")),
        changed(lambda f, x, at, values: f(x, 999, 1)),
        sampled=1,
    ),
    row(
        [np.putmask, np.place],
        [MATRIX, mask("n", "m"), special("k")],
        changed(lambda f, x, where, values: f(x, where, values)),
        changed(lambda f, x, where, values: f(x, where, 1)),
    ),
    row(
        np.block,
        [MATRIX, special("m")],
        lambda f, x, y: (f([[x, x], [y, y]]), f([y, 1]), f(x)),
        lambda f, x, y: f([[x], y]),
    ),
    row(
        subscript(np.mgrid),
        [MATRIX],
        lambda f, x: (np.mgrid[: x.shape[0], 1:9:3], np.mgrid[-1:1:5j], np.mgrid[0:1:0.3, :2]),
        lambda f, x: np.ogrid[: x.shape[0], 0 : x.shape[1] : 4j],
        dtypes=("f4",),
    ),
    row(
        subscript(np.r_),
        [special("n"), MATRIX],
        lambda f, x, y: (np.r_[x, 1, x[::2]], np.r_[0:3, x, 0:1:3j], np.c_[x, y], np.r_[y, y]),
        lambda f, x, y: np.c_[y[None], y[None]],
    ),
    row(np.fromfunction, [MATRIX], lambda f, x: f(lambda i, j: x + i * j, x.shape, dtype=x.dtype)),
    row(np.ix_, [between(0, 9, "n"), mask("m")]),
    row(
        [np.tril_indices, np.triu_indices],
        [MATRIX],
        lambda f, x: (f(x.shape[0]), f(x.shape[0], 1, x.shape[1]), f(3, -1)),
        dtypes=("f4",),
    ),
    row(named("tril_indices_from triu_indices_from diag_indices_from"), [exact("n", "n")]),
    row(np.diag_indices, [MATRIX], lambda f, x: f(x.shape[0], 3), dtypes=("f4",)),
    row(
        np.unravel_index,
        [between(0, 24, "k"), exact("n", 4, "m")],
        lambda f, at, x: (f(at, x.shape), f(at, (2, 3, 4), "F"), f(5, (2, 3))),
        lambda f, at, x: f(-1, x.shape),
        dtypes=("f4",),
    ),
    row(
        np.ravel_multi_index,
        [between(0, 5, 2, "k")],
        lambda f, at: (f(at, (5, 7)), f((at[0], 1), (3, 2), ("wrap", "clip"), "F")),
        lambda f, at: f((at[0], 2), (5, 2)),
        dtypes=("i8",),
    ),
    row(
        np.apply_along_axis,
        [exact("n", "m")],
        lambda f, x: (f(np.flip, 0, x), f(lambda v: v.max() if v[0] > 0 else v.min(), -1, x)),
        lambda f, x: f(lambda v, k: np.stack([v] * k), 1, x[..., None], 2),
        dtypes=("i4", "f8"),
    ),
    row(
        np.vectorize.__call__,
        [exact("n", "m"), exact("m")],
        lambda f, x, y: np.vectorize(lambda a, b: (a + 0.5) * 1.5 if a > b else 0)(x, y),
        lambda f, x, y: f(np.vectorize(abs, otypes=[np.float32]), x),
        dtypes=("i4", "f8"),
    ),
    row(
        np.piecewise,
        [exact("n", "m"), exact("k")],
        lambda f, x, v: f(x, [x < 0, x > 2], [np.negative, lambda some: some.max(), 7]),
        lambda f, x, v: f(v, v > 0, [1]),
        lambda f, x, v: f(v, [v > 0], [1, 2, 3]),
        dtypes=("i4", "f8"),
    ),
]
