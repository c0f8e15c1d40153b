"""Workspaces, kept between calls so that their pages stay mapped.

A call takes one off the list and puts it back, so concurrent and nested calls each have their own.
"""

from __future__ import annotations

from contextlib import suppress

import numpy as np

from graphkiln.ir.core import Array

ALIGNMENT = 64

spare: list[Array] = []


def take(size: int) -> Array:
    """At least `size` aligned bytes, to be appended to `spare` afterwards."""
    with suppress(IndexError):
        if len(memory := spare.pop()) >= size:
            return memory
        del memory
    if size >= 1 << 62:
        raise MemoryError(f"cannot allocate a workspace of {size} bytes")
    memory = np.empty(size + ALIGNMENT, np.uint8)
    return memory[-memory.ctypes.data % ALIGNMENT :]
