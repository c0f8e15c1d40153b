"""Programs on float16 and bfloat16, with operands that hold every value and every tie."""

import numpy as np
import pytest

import graphkiln as gk

HALVES = pytest.mark.parametrize("half", [gk.float16, gk.bfloat16], ids=str)


def every_value(half):
    return np.arange(2**16, dtype=np.uint16).view(half)


def _around_ties(half, wide):
    """Each half, each midpoint between two, and the nearest numbers on both sides of those."""
    with np.errstate(all="ignore"):
        values = every_value(half).astype(np.float64)
        # The step before the last finite number also leads to the midpoint beyond it.
        steps = np.diff(values, prepend=0) / 2
        ties = np.concatenate([values - steps, values + steps]).astype(wide)
        nan = np.array([-1], f"i{ties.itemsize}").view(wide)
        near = [np.nextafter(ties, wide(end)) for end in (-np.inf, np.inf)]
        return np.concatenate(
            [values.astype(wide), ties, *near, nan, [np.finfo(wide).max]], dtype=wide
        )


def _integers(dtype):
    """Around the ties of every magnitude."""
    limits = np.iinfo(dtype)
    ties = (
        sign * top << shift for sign in (1, -1) for top in (257, 259, 2049) for shift in range(64)
    )
    numbers = [tie + k for tie in ties for k in (-1, 0, 1)] + [0, 1, limits.min, limits.max]
    return np.array([n for n in numbers if limits.min <= n <= limits.max], dtype)


def operands_of_conversions(half):
    floats = [_around_ties(half, wide) for wide in (np.float32, np.float64)]
    return every_value(half), *floats, *map(_integers, "bhiIqQ")


def conversions(halves, single, double, i8, i16, i32, u32, i64, u64):
    others = (single, double, i8, i16, i32, u32, i64, u64)
    widened = [halves.astype(dtype) for dtype in (bool, gk.float16, gk.bfloat16, "f4", "f8")]
    return *widened, *[x.astype(halves.dtype) for x in others]


def chains(x, y):
    return (
        (x * y + x) / y - 0.1,
        np.sqrt(abs(x) * 3) * -y,
        np.maximum(x - y, 0.3) * np.floor(x),
        np.where(x < y, np.minimum(x, y), x * x) + y,
        (np.where(x < y, x.astype("f4") / 3, y).astype(x.dtype) * 3).astype("f4"),
        np.maximum(x.astype("f4"), 1.001).astype(x.dtype) - 1,
        np.sign(x) * np.copysign(y, x),
    )
