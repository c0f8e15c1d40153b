"""The symbols of the C library and of the interpreter."""

from __future__ import annotations

import ctypes
from functools import cache


@cache
def c_address(name: str) -> int:
    # On POSIX systems `pythonapi` is the whole process.
    return ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value or 0
