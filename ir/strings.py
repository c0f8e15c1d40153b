"""How a graph holds strings: as `uint16` codes, with one more axis than the strings have.

Along that last axis each byte `b` of a string is the code `b + 1`, and zeros fill the rest. So NUL
is a byte like any other, zeros are empty strings, and every primitive that moves numbers moves
strings. In Python, strings are `bytes` in an array of objects.
"""

from __future__ import annotations

import numpy as np

from graphkiln.ir.core import Array
from graphkiln.ir.types import DType

STRING: DType = np.dtype(object)
CODE: DType = np.dtype(np.uint16)


def dtype_name(dtype: DType) -> str:
    return "string" if dtype == STRING else str(dtype)


def encode(strings: Array) -> Array:
    """The codes of an array of `bytes`, as wide as the longest of them."""
    items = strings.ravel().tolist()
    lengths = np.fromiter(map(len, items), np.int64, len(items))
    width = int(lengths.max(initial=0))
    codes = np.zeros((len(items), width), CODE)
    codes[np.arange(width) < lengths[:, None]] = np.frombuffer(b"".join(items), np.uint8) + _ONE
    return codes.reshape(*strings.shape, width)


def decode(codes: Array) -> Array:
    """The inverse of `encode`, for codes of any width."""
    used = codes != 0
    joined = (codes[used] - _ONE).astype(np.uint8).tobytes()
    ends = np.cumsum(used.sum(-1)).tolist()
    items = (joined[start:end] for start, end in zip([0, *ends], ends, strict=False))
    return np.fromiter(items, STRING, len(ends)).reshape(codes.shape[:-1])


_ONE = np.uint16(1)
