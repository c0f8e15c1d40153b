"""The arrays that programs are called on."""

import numpy as np

LAYOUTS = ("F", "strided", "reversed", "unaligned")


def array(shape, dtype, values, seed, layout="C"):
    """`values` is "whole" for small integers, "wide" for any, and "special" for edge cases."""
    rng, dtype = np.random.default_rng(seed), np.dtype(dtype)
    if dtype.kind == "b":
        made = rng.random(shape) < 0.5
    elif values == "wide" and dtype.kind == "f":
        made = rng.standard_normal(shape)
    elif values == "wide":
        made = rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    else:
        made = rng.integers(0 if dtype.kind == "u" else -5, 7, shape)
    made = np.array(made, dtype)
    if dtype.kind == "f":
        made[(made == 0) & (rng.random(shape) < 0.5)] = -0.0
    if values == "special" and dtype.kind != "b" and made.size:
        # So few that most rows and columns have none, since one NaN hides a whole sum.
        count = max(2, int(made.size**0.4))
        made.flat[rng.integers(0, made.size, count)] = rng.choice(_edges(dtype), count)
    return _laid_out(made, layout) if made.ndim else made[()]


def _edges(dtype):
    if dtype.kind != "f":
        least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
        return np.array([least, least + 1, most, most - 1, most // 2 + 1, 0], dtype)
    info = np.finfo(dtype)
    return np.array([np.nan, np.inf, -np.inf, -0.0, -0.0, info.max, info.smallest_subnormal], dtype)


def _laid_out(x, layout):
    match layout:
        case "F":
            return np.asfortranarray(x)
        case "strided":
            return np.repeat(x, 2, axis=-1)[..., ::2]
        case "reversed":
            return x[::-1].copy()[::-1]
        case "unaligned":
            return np.frombuffer(bytearray(b"\0" + x.tobytes()), x.dtype, offset=1).reshape(x.shape)
        case "read-only":
            x.flags.writeable = False
    return x
