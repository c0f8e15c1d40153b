import operator

import numpy as np
from ops.harness import also_on_complex, row
from ops.operands import between, exact, mask, special, spiked
from ops.table.reductions import updated

MATRIX = [special("n", "m")]
at = np.s_


def incremented(x, index, y):
    x = x.copy()
    x[index] += y
    return x


def written_through(f, x, view, index, value):
    x = x.copy()
    f(view(x), index, value)
    return x


ROWS = also_on_complex(
    [
        row(
            operator.getitem,
            [*MATRIX, between(-4, 4), between(-20, 20)],
            lambda f, x, i, j: (
                f(x, at[1:, :-2]),
                f(x, at[::-1, None, 9:1:-3]),
                f(x, at[..., -4::2]),
            ),
            lambda f, x, i, j: (f(x, 0), f(x, at[:, -1]), f(x, (0, 0)), f(x, (0, 0, ...))),
            lambda f, x, i, j: (f(x, i), f(x, (i, i))),
            lambda f, x, i, j: (f(x, at[i:, :j]), f(x, at[:, j:i:-1]), f(x, at[:, j :: 2 * i + 1])),
            lambda f, x, i, j: f(x, 40),
            lambda f, x, i, j: f(x, (0, 0, 0)),
            lambda f, x, i, j: f(x, 1.0),
            lambda f, x, i, j: f(x, at[::0]),
        ),
        row(
            operator.getitem,
            [
                special(4, "m", 3),
                between(-3, 3, "n"),
                between(0, 3, "k", 1, dtype="u1"),
                mask(4, "m"),
            ],
            lambda f, x, i, j, m: (f(x, i), f(x, at[..., j]), f(x, at[i, :, j]), f(x, at[1, :, i])),
            lambda f, x, i, j, m: (f(x, [2, 0]), f(x, at[None, i, 1:]), f(x, []), f(x, True)),
            lambda f, x, i, j, m: (f(x, m), f(x, at[m, 1]), f(x, at[:, m[0]]), f(x, x > 1)),
            lambda f, x, i, j, m: f(x, i + 4),
            lambda f, x, i, j, m: f(x, i * 1.0),
            lambda f, x, i, j, m: f(x, m[:2]),
            lambda f, x, i, j, m: f(x, at[[0, 1], :, [0, 1, 2]]),
        ),
        row(
            operator.setitem,
            [*MATRIX, exact("m"), between(-4, 4)],
            lambda f, x, y, i: (updated(f, x, at[1:], y), updated(f, x, at[::-2, 1:], 1)),
            lambda f, x, y, i: (updated(f, x, at[1:], x[:-1]), updated(f, x, ..., y[None, None])),
            lambda f, x, y, i: (updated(f, x, i, y), updated(f, x, (i, -1), 2.5)),
            lambda f, x, y, i: written_through(f, x, lambda x: x.T[::2], at[:, 1:], y[::2, None]),
            lambda f, x, y, i: written_through(f, x, lambda x: x[1:].reshape(-1), at[1::3], 1),
            lambda f, x, y, i: written_through(f, x, lambda x: x[1:].ravel(), i, 1),
            lambda f, x, y, i: updated(f, x, ..., 300),
            lambda f, x, y, i: updated(f, x, ..., np.nan),
            lambda f, x, y, i: updated(f, x, at[:, :1], np.ones(3)),
        ),
        row(
            operator.setitem,
            [exact(4, "m"), between(-4, 4, "n"), exact("n", "m"), mask(4, "m")],
            lambda f, x, i, y, m: (updated(f, x, i, y), incremented(x, i, y)),
            lambda f, x, i, y, m: written_through(f, x, lambda x: x.T, at[1:, i], y.T[1:]),
            lambda f, x, i, y, m: (updated(f, x, m, 1), updated(f, x, m, x[::-1][m])),
            lambda f, x, i, y, m: (updated(f, x, at[:, m.all(0)], 1), incremented(x, m, x[m])),
            lambda f, x, i, y, m: updated(f, x, i - 3, 0),
        ),
        row(
            [np.take, ".take()"],
            [special(4, "m"), between(-4, 4, "n", 2)],
            lambda f, x, i: (
                f(x, i, 0),
                f(x, 1, 0),
                f(x, i * 3, 0, mode="wrap"),
                f(x, i, 0, mode="clip"),
            ),
            lambda f, x, i: f(x, i),
            lambda f, x, i: f(x, i + 4, 0),
        ),
        row(
            np.take_along_axis,
            [special("n", 4), between(-4, 4, "n", "k")],
            lambda f, x, i: f(x, i, 1),
        ),
        row(
            np.put_along_axis,
            [special("n", 4), between(0, 4, "n", 2)],
            lambda f, x, i: updated(f, x, i, 1, 1),
        ),
        row([np.nonzero, ".nonzero()", np.flatnonzero, np.argwhere], [spiked("n", "m")]),
        row(np.compress, [mask("n"), *MATRIX], lambda f, m, x: f(m, x, 0)),
        row(".compress()", [mask("n"), *MATRIX], lambda f, m, x: f(x, m, 0)),
        row(np.packbits, [exact("n", "m")], lambda f, x: (f(x), f(x, 0, "little"))),
        row(np.unpackbits, MATRIX, lambda f, x: (f(x), f(x, 0, bitorder="little"))),
        row(np.ndenumerate, [special(2, 2)], lambda f, x: list(f(x))),
        row(np.extract, [mask("n", "m"), *MATRIX]),
        row(
            [np.tril, np.triu],
            [special(2, "n", "m"), between(-2, 3)],
            lambda f, x, k: (f(x), f(x, k)),
        ),
        row(
            [np.diag, np.diagflat],
            [special("n"), special("k", 2)],
            lambda f, v, x: (f(v), f(v, -2), f(x, 1)),
        ),
        row(np.fill_diagonal, MATRIX, lambda f, x: (updated(f, x, 1), updated(f, x, [1, 0]))),
        row(".fill()", MATRIX, lambda f, x: updated(f, x, 3), lambda f, x: updated(f, x, -1)),
        row(
            np.copyto,
            [*MATRIX, exact("m"), mask("n", 1)],
            lambda f, x, y, m: updated(f, x, y, "same_kind", m),
            lambda f, x, y, m: updated(f, x, 1),
            lambda f, x, y, m: updated(f, x, 0.5),
        ),
    ]
)
