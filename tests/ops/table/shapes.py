import numpy as np
from ops.harness import also_on_complex, row
from ops.operands import FLOATS, NUMBERS, between, exact, special
from ops.table.elementwise import into, named

MATRIX, CUBE = [special("n", "m")], [special("n", 2, "m")]


def padded(mode, **options):
    return lambda f, x: (f(x, 1, mode, **options), f(x, ((0, 7), (4, 0)), mode, **options))


ROWS = also_on_complex(
    [
        row(
            [np.reshape, ".reshape()"],
            CUBE,
            lambda f, x: (f(x, -1), f(x, (2, x.shape[2], x.shape[0])), f(x.T, (-1, 2), order="F")),
            lambda f, x: f(x, (x.shape[0], -1)),
            lambda f, x: f(x, (7, -1)),
            lambda f, x: f(x, (-1, -1)),
        ),
        row(
            [np.ravel, ".ravel()", ".flatten()"], CUBE, lambda f, x: (f(x), f(x, "F"), f(x[:, 0].T))
        ),
        row(
            [np.transpose, ".transpose()"],
            CUBE,
            lambda f, x: (f(x), f(x, (1, -1, 0))),
            lambda f, x: f(x, (0, 1)),
        ),
        row([".T", ".mT", np.matrix_transpose, np.linalg.matrix_transpose], CUBE),
        row(
            [np.swapaxes, ".swapaxes()", np.moveaxis],
            CUBE,
            lambda f, x: f(x, 0, -1),
            lambda f, x: f(x, 0, 3),
        ),
        row(np.moveaxis, CUBE, lambda f, x: f(x, (0, 1), (-1, 0))),
        row(np.rollaxis, CUBE, lambda f, x: (f(x, 2), f(x, 0, 3), f(x, -1, 1))),
        row(np.expand_dims, MATRIX, lambda f, x: (f(x, -1), f(x, (0, 3)))),
        row(
            [np.squeeze, ".squeeze()"],
            [special(1, 3, 1), special("n", 1)],
            lambda f, x, y: (f(x), f(y, 1)),
            lambda f, x, y: f(y, 0),
        ),
        row(named("atleast_1d atleast_2d atleast_3d"), [special(), special("n"), *MATRIX]),
        row([np.flip, np.flipud, np.fliplr, np.rot90], CUBE),
        row([np.flip, np.rot90], CUBE, lambda f, x: f(x, -1)),
        row(
            np.broadcast_to,
            [special("m"), special("n", 1)],
            lambda f, x, y: (f(x, (2, len(y), len(x))), f(y, (len(y), len(x)))),
            lambda f, x, y: f(x, len(y)),
        ),
        row(
            np.broadcast_arrays,
            [special("m"), special("n", 1)],
            lambda f, x, y: f(x, y, 2),
            lambda f, x, y: f(x, y[:, 0]),
        ),
        row(
            np.broadcast_shapes,
            MATRIX,
            lambda f, x: f(x.shape, (2, 1, 1)),
            lambda f, x: f(x.shape, x.T.shape),
        ),
        row(
            [np.diagonal, ".diagonal()"], CUBE, lambda f, x: (f(x), f(x, 2, 0, 2), f(x, -1, -1, 0))
        ),
        row(
            np.lib.stride_tricks.sliding_window_view,
            MATRIX,
            lambda f, x: (f(x, (2, 3)), f(x, 3, 1)[:, ::2]),
        ),
        row(
            np.concatenate,
            [*MATRIX, special("k", "m"), special("n", 2, dtype="i2")],
            lambda f, x, y, z: (f([x, y, x]), f((x, z), axis=-1), f([x, z], None)),
            lambda f, x, y, z: f([x, x], dtype="f4"),
            lambda f, x, y, z: into(np.zeros((len(x) + len(y), x.shape[1])), f, [x, y]),
            lambda f, x, y, z: f([x, z]),
            lambda f, x, y, z: f([]),
        ),
        row(
            np.stack,
            MATRIX * 2,
            lambda f, x, y: (f([x, y]), f((x, y, x), -1)),
            lambda f, x, y: f([x, y.T]),
        ),
        row(
            named("hstack vstack dstack column_stack"),
            [special("n"), *MATRIX],
            lambda f, v, x: (f([v, v]), f([x, x])),
        ),
        row(np.append, MATRIX, lambda f, x: (f(x, 1), f(x, x, 1))),
        row(
            [np.split, np.array_split],
            [special("n", 6), special("m")],
            lambda f, x, y: (f(x, 3, axis=1), f(y, [2, -3, 40])),
            lambda f, x, y: f(y, 4),
        ),
        row(named("hsplit vsplit dsplit"), [special(2, 4, 6, "k")], lambda f, x: f(x, 2)),
        row(np.unstack, CUBE, lambda f, x: f(x, axis=1)),
        row(np.tile, MATRIX, lambda f, x: (f(x, 2), f(x, (2, 1, 3)), f(x[:, :1], x.shape))),
        row(
            [np.repeat, ".repeat()"],
            [*MATRIX, between(0, 4, "n")],
            lambda f, x, counts: (f(x, 2), f(x, 3, axis=0), f(x, counts, 0)),
            lambda f, x, counts: f(x, counts - 2, 0),
        ),
        row(
            np.roll,
            [*MATRIX, between(-9, 9)],
            lambda f, x, k: (f(x, 3), f(x, (1, -2), (0, 1)), f(x, k, 1)),
        ),
        row(
            np.pad,
            [exact("n", "m")],
            padded("constant"),
            lambda f, x: f(x, (2, 1), constant_values=((1, 2), (3, 4))),
            *map(padded, ("edge", "wrap", "reflect", "symmetric")),
            lambda f, x: f(x, -1),
            lambda f, x: f(x, 1, "sideways"),
        ),
        row(
            np.pad,
            [exact(4, 4)],
            padded("maximum", stat_length=2),
            padded("minimum"),
            lambda f, x: f(x, (2, 1), "mean"),
            lambda f, x: f(x, 2, "reflect", reflect_type="odd"),
            dtypes=NUMBERS,
            signed_zero=False,
        ),
        row(
            np.pad,
            [exact(3, 4)],
            padded("linear_ramp", end_values=(1, 2)),
            dtypes=FLOATS,
            epsilons=4,
        ),
    ]
)
