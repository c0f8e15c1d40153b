"""Threefry-2x32 with 20 rounds (Salmon et al., 2011): 64 random bits from a key and a counter.

It needs only 32-bit additions, shifts and xors, which every target and vector unit has.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from graphkiln.frontend.tensor.backend import xp

_ROTATIONS = (13, 15, 26, 6), (17, 29, 16, 24)
_PARITY = 0x1BD11BDA


def threefry(key: tuple[Any, Any], counter: tuple[Any, Any]) -> tuple[Any, Any]:
    """All the words are uint32."""
    keys = (*key, key[0] ^ key[1] ^ _PARITY)
    with np.errstate(over="ignore"):
        x, y = counter[0] + keys[0], counter[1] + keys[1]
        for group in range(1, 6):
            for distance in _ROTATIONS[(group - 1) % 2]:
                x = x + y
                y = x ^ ((y << distance) | (y >> (32 - distance)))
            x, y = x + keys[group % 3], y + (keys[(group + 1) % 3] + group)
    return x, y


def _halves(wide: Any) -> tuple[Any, Any]:
    return (wide >> 32).astype(np.uint32), wide.astype(np.uint32)


def _joined(high: Any, low: Any) -> Any:
    return high.astype(np.int64) << 32 | low.astype(np.int64)


def fold_in(key: Any, data: Any) -> Any:
    """A new key from two int64s."""
    return _joined(*threefry(_halves(key), _halves(data)))


class Stream:
    """Gives each element that is drawn the next value of `counter`. It and `key` are int64."""

    def __init__(self, key: Any, counter: Any) -> None:
        self._key = _halves(key)
        self.counter = counter

    def words(self, shape: tuple[Any, ...]) -> tuple[Any, Any]:
        for size in shape:
            if type(size) is int and size < 0:
                raise ValueError(f"a shape cannot have the size {size}")
        count = math.prod(shape)
        with np.errstate(over="ignore"):
            positions = xp.reshape(xp.arange(count, dtype=np.int64), shape) + self.counter
            self.counter = self.counter + count
        return threefry(self._key, _halves(positions))

    def bits(self, shape: tuple[Any, ...], width: int) -> Any:
        """Signed integers of 32 or 64 random bits."""
        first, second = self.words(shape)
        return (first ^ second).astype(np.int32) if width == 32 else _joined(first, second)

    def pair(self, shape: tuple[Any, ...], width: int) -> tuple[Any, Any]:
        """Two independent draws of `bits`."""
        if width == 64:
            return self.bits(shape, 64), self.bits(shape, 64)
        first, second = self.words(shape)
        return first.astype(np.int32), second.astype(np.int32)
