"""The arguments that the table's rows are called with."""

from typing import NamedTuple

import ml_dtypes
import numpy as np

from support.compare import kind_of

BOOL = ("?",)
SIGNED = ("i1", "i2", "i4", "i8")
INTEGERS = (*SIGNED, "u1", "u2", "u4", "u8")
FLOATS = ("f2", "f4", "f8")
NUMBERS = (*INTEGERS, *FLOATS)
ALL = (*BOOL, *NUMBERS)
COMPLEX = ("c8", "c16")

# The sizes that the letters in a shape stand for: empty, single, and around each vector width.
# `w` is the length of one-dimensional operands; the longest holds every pair of special values.
SIZES = (
    {"n": 5, "m": 17, "k": 3, "w": 701},
    {"n": 0, "m": 3, "k": 2, "w": 0},
    {"n": 1, "m": 1, "k": 1, "w": 1},
    {"n": 3, "m": 0, "k": 0, "w": 7},
    {"n": 9, "m": 8, "k": 16, "w": 16},
    {"n": 15, "m": 33, "k": 7, "w": 65},
)


def special_values(dtype):
    if dtype.kind == "b":
        return np.array([False, True])
    if kind_of(dtype) == "f":
        info = ml_dtypes.finfo(dtype)
        sizes = [0, 0.1, 0.5, 1, 2, 2.5, 7, 1000, info.smallest_subnormal, info.max, np.inf]
        return np.array([*sizes, *(-size for size in map(float, sizes)), np.nan], dtype)
    info = np.iinfo(dtype)
    values = [0, 1, 2, 3, 7, 12, 33, 64, 100, info.bits - 1, info.max - 1, info.max]
    return np.array(values + [-1, -2, -7, -8, info.min + 1, info.min] * (info.min < 0), dtype)


def _special(rng, count, dtype, position):
    pool = special_values(dtype)
    if count < len(pool) ** 2:
        return rng.choice(pool, count)
    # The first two operands run through every pair; ordinary values fill the rest.
    pairs = pool[np.indices((len(pool),) * 2)[position % 2].ravel()]
    ordinary = rng.normal(size=count - len(pairs)) * (3 if kind_of(dtype) == "f" else 30)
    return np.concatenate([pairs, (abs(ordinary) if dtype.kind == "u" else ordinary).astype(dtype)])


def _exact(rng, count, dtype, position):
    if kind_of(dtype) == "f":
        return (rng.integers(-8, 9, count) / 4).astype(dtype)
    return rng.integers(-5 * (dtype.kind == "i"), 2 if dtype.kind == "b" else 9, count).astype(
        dtype
    )


def _spiked(rng, count, dtype, position):
    values = _exact(rng, count, dtype, position)
    spikes = [np.nan, np.inf, -np.inf, -0.0] if kind_of(dtype) == "f" else special_values(dtype)
    chosen = rng.random(count) < 0.08
    values[chosen] = rng.choice(spikes, chosen.sum())
    return values


class Operand(NamedTuple):
    """An array of the row's dtype, unless it has its own. A shape's letters are keys of `SIZES`."""

    shape: tuple
    make: object
    dtype: str | None = None

    def build(self, rng, sizes, dtype, position):
        shape = [sizes.get(size, size) for size in self.shape]
        count, dtype = int(np.prod(shape)), np.dtype(self.dtype or dtype)
        if dtype.kind != "c":
            return self.make(rng, count, dtype, position).reshape(shape)
        parts = [self.make(rng, count, np.finfo(dtype).dtype, position + k) for k in (0, 1)]
        return np.stack(parts, -1).view(dtype).reshape(shape)


def special(*shape, dtype=None):
    """NaN, infinities, signed zeros, subnormals and the range's ends, among ordinary values."""
    return Operand(shape, _special, dtype)


def exact(*shape, dtype=None):
    """Small multiples of 1/4, whose sums are the same in any order."""
    return Operand(shape, _exact, dtype)


def spiked(*shape):
    """Like `exact`, with a few special values that leave sums independent of their order."""
    return Operand(shape, _spiked)


def between(low, high, *shape, dtype="i8"):
    """Whole numbers in `range(low, high)`."""

    def make(rng, count, dtype, position):
        return rng.integers(low, high, count).astype(dtype)

    return Operand(shape, make, dtype)


def mask(*shape):
    return between(0, 2, *shape, dtype="?")


def _strided(x):
    wide = np.zeros([2 * size for size in x.shape], x.dtype)
    view = wide[(*[slice(None, None, -2)] * x.ndim, ...)]
    view[...] = x
    return view


def _broadcast(x):
    return np.broadcast_to(x[:1], x.shape) if x.ndim > 1 else np.broadcast_to(x, x.shape)


LAYOUTS = {
    "contiguous": lambda x: x,
    "transposed": lambda x: np.array(x, order="F"),
    "strided": _strided,
    "broadcast and read-only": _broadcast,
}
