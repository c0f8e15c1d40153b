import numpy as np
from ops.harness import row
from ops.operands import BOOL, FLOATS, INTEGERS, NUMBERS, between, exact, mask, special, spiked
from ops.table.elementwise import named

REAL = (*BOOL, *NUMBERS)
ROUNDED = {"epsilons": 4, "signed_zero": False}
METHODS = [
    *("lower", "higher", "nearest", "midpoint", "inverted_cdf", "averaged_inverted_cdf"),
    *("closest_observation", "interpolated_inverted_cdf", "hazen", "weibull"),
    *("median_unbiased", "normal_unbiased"),
]


def changed(call):
    """What a function that works in place gives, and what it makes of a copy of its operand."""
    return lambda f, x, *rest: (call(f, copy := x.copy(), *rest), copy)


def with_method(method):
    return lambda f, x: f(x, [0, 0.1, 0.25, 0.5, 0.77, 1], method=method)


ROWS = [
    # Equal elements may come in any order, and the two zeros are equal.
    row(np.sort, [special("n", "m")], lambda f, x: (f(x, 0), f(x, None)), signed_zero=False),
    row(
        [np.sort, np.argsort, ".argsort()"],
        [special("n", 2, "m")],
        lambda f, x: f(x, kind="stable"),
        lambda f, x: f(x, 0, stable=True),
        lambda f, x: f(x, 3),
        lambda f, x: f(x, kind="bubble"),
        sampled=2,
    ),
    row(".sort()", [special("n", "m")], changed(lambda f, x: f(x[::-1], 0, "stable"))),
    row(
        np.lexsort,
        [spiked(2, "n", "m"), mask("n", "m")],
        lambda f, x, y: (f(x), f((x[0], y), 0)),
        lambda f, x, y: f((x, y)),
    ),
    # Only the element at `kth` has a specified place.
    row(np.partition, [special("w")], lambda f, x: f(x, 3)[3], signed_zero=False),
    row(
        ".partition()",
        [special("w")],
        lambda f, x: (f(y := x.copy(), 3), y[3]),
        signed_zero=False,
        sampled=0,
    ),
    row(
        [np.argpartition, ".argpartition()"],
        [special("w")],
        lambda f, x: x[f(x, (2, -3))[[2, -3]]],
        signed_zero=False,
        sampled=1,
    ),
    row(
        [np.searchsorted, ".searchsorted()"],
        [special("m"), special("n", "k")],
        lambda f, x, v: (f(y := np.sort(x), v), f(y, v, "right"), f(y, 1), f(y, 0.5)),
        lambda f, x, v: f(x, v, sorter=np.argsort(x)),
        lambda f, x, v: f(v, x),
        dtypes=REAL,
        sampled=1,
    ),
    row(
        np.digitize,
        [spiked("n", "k"), exact("m")],
        lambda f, x, y: (f(x, edges := np.sort(y)), f(x, edges[::-1], True), f(1, edges)),
        lambda f, x, y: f(x, y),
        dtypes=REAL,
    ),
    row(
        np.interp,
        [spiked("w"), between(1, 4, "m"), spiked("m")],
        lambda f, x, steps, y: (f(x, knots := steps.cumsum() / 8 - 1, y), f(0.3, knots, y, -9, 9)),
        lambda f, x, steps, y: f(x, steps.cumsum() / 3, y, period=np.pi),
        lambda f, x, steps, y: f(x, steps, x),
    ),
    row(
        np.unique,
        [spiked("n", "m")],
        lambda f, x: (f(x), f(x, True, True, True), f(x, return_counts=True, equal_nan=False)),
        signed_zero=False,
    ),
    row(
        np.unique,
        [between(0, 2, "m", 2, "k", dtype=None)],
        lambda f, x: f(x, True, True, True, 0),
        lambda f, x: f(x, axis=-1),
        dtypes=REAL,
    ),
    row([np.unique_all, np.unique_inverse, np.unique_counts], [exact("n", "m")], sampled=1),
    row(
        np.isin,
        [spiked("n", "m"), spiked("w")],
        lambda f, x, y: (f(x, y[::19]), f(x, [1, 2.5], invert=True), f(1, y)),
    ),
    row(
        named("union1d intersect1d setdiff1d setxor1d"),
        [spiked("n", "k"), spiked("m")],
        signed_zero=False,
        sampled=1,
    ),
    row(np.union1d, [exact("n")], lambda f, x: f(x, 2), dtypes=("u1", "f4"), signed_zero=False),
    row(
        [np.median, np.nanmedian],
        [spiked("n", 2, 5)],
        lambda f, x: (f(x), f(x, 0), f(x, (0, 1), keepdims=True)),
        signed_zero=False,
    ),
    row(
        named("quantile percentile nanquantile nanpercentile"),
        [exact("w"), exact(5, 6)],
        lambda f, x, y: f(x, 0.3),
        lambda f, x, y: f(y, np.array([0, 0.5, 1]), 1, keepdims=True),
        lambda f, x, y: f(y, -1),
        dtypes=NUMBERS,
        **ROUNDED,
        sampled=1,
    ),
    row(np.quantile, [exact(10)], *map(with_method, METHODS), dtypes=("i4", "f8"), **ROUNDED),
    row(
        np.bincount,
        [between(0, 9, "w", dtype=None), exact("w", dtype="f4")],
        lambda f, x, w: (f(x), f(x, minlength=12), f(x[:0], minlength=2)),
        lambda f, x, w: f(np.append(x, np.uint8(3)), np.append(w, 1)),
        lambda f, x, w: f(np.append(x, -1)),
        dtypes=(*BOOL, *INTEGERS[:-1]),
    ),
    row(
        [np.histogram, np.histogram_bin_edges],
        [exact("n", "m")],
        lambda f, x: (f(x), f(x, 7, (-1, 2.5), weights=x)),
        lambda f, x: f(x, [-1, 0, 0, 0.75, 2]),
        lambda f, x: f(x, 0),
        lambda f, x: f(x, [1, 0]),
        dtypes=NUMBERS,
        sampled=1,
    ),
    row(
        np.histogram,
        [spiked("w")],
        lambda f, x: f(x, 4, (0, 2), density=True),
        lambda f, x: f(x),
        dtypes=FLOATS,
    ),
    row(
        np.histogram2d,
        [exact(40), exact(40)],
        lambda f, x, y: (f(x, y, 3), f(x, y, (4, [0, 1, 3]), [(0, 2), None], True, x)),
        dtypes=NUMBERS,
        **ROUNDED,
        sampled=0,
    ),
    row(
        [
            ufunc.reduceat
            for ufunc in named(
                "add multiply maximum minimum fmax fmin bitwise_and bitwise_or bitwise_xor "
                "logical_and logical_or logical_xor"
            )
        ],
        [exact("n", 4), between(0, 4, "k")],
        lambda f, x, starts: f(x, starts, 1),
        lambda f, x, starts: f(x.T, [0, 4]),
        signed_zero=False,
        sampled=2,
    ),
]
