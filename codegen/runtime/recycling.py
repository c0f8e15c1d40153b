"""This process's list of spare `blocks`, and arrays that lie in them."""

from __future__ import annotations

import ctypes
import math
import mmap
import os
import sys
from collections.abc import Sequence

import numpy as np

from graphkiln.codegen.runtime.process import c_address, numpy_address
from graphkiln.ir.core import Array
from graphkiln.ir.types import DType

_MOST_SPARE_BYTES = 1 << 30

# Threads that come at once may each make one, and then all use the first.
_recyclers: list[Recycler] = []


class Recycler:
    def __init__(self) -> None:
        from graphkiln.codegen.runtime import blocks  # A first call does without it.

        self.library = library = blocks.program().load(c_address)
        self._blocks = blocks
        self._state = state = (ctypes.c_int64 * 8).from_address(library.address("state"))
        memory = os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE
        state[blocks.MOST_BYTES] = min(memory // 8, _MOST_SPARE_BYTES)
        if sys.modules["numpy._core._multiarray_umath"]._get_madvise_hugepage():
            state[blocks.HUGE_PAGE_ADVICE] = getattr(mmap, "MADV_HUGEPAGE", 0)

        word, value = ctypes.c_ssize_t, ctypes.py_object
        new_capsule = ctypes.PYFUNCTYPE(value, word, word, word)(c_address("PyCapsule_New"))
        self.handler = new_capsule(library.address("handler"), library.address("capsule"), 0)
        self.default_handler = value.from_address(numpy_address("PyDataMem_DefaultHandler")).value
        self._set_handler = ctypes.PYFUNCTYPE(value, value)(numpy_address("PyDataMem_SetHandler"))
        self._trim = ctypes.PYFUNCTYPE(word, word, word, word)(library.address("trim"))
        # Native calls may still use it while the interpreter shuts down.
        ctypes.pythonapi["Py_IncRef"](value(self.handler))
        os.register_at_fork(after_in_child=self._after_fork)

    @property
    def spare_bytes(self) -> int:
        return int(self._state[self._blocks.SPARE_BYTES])

    def empty(self, shape: Sequence[int], dtype: DType) -> Array:
        """As `np.empty`. A handler that the user has set stays in charge."""
        if math.prod(shape) * dtype.itemsize < self._blocks.SMALLEST_RESULT:
            return np.empty(shape, dtype)
        previous = self.default_handler
        try:
            if (previous := self._set_handler(self.handler)) is not self.default_handler:
                self._set_handler(previous)
            return np.empty(shape, dtype)
        finally:
            self._set_handler(previous)

    def release(self) -> None:
        self._trim(0, 0, 0)

    def _after_fork(self) -> None:
        """Spare pages would only be copied, and a list that was being changed cannot be trusted."""
        state, blocks = self._state, self._blocks
        if state[blocks.LOCKED]:
            state[blocks.FIRST] = 0
        state[blocks.LOCKED] = state[blocks.HAS_SWEEPER] = 0
        self.release()


def recycler() -> Recycler:
    if not _recyclers:
        _recyclers.append(Recycler())
    return _recyclers[0]


def release() -> None:
    """Free all spare memory."""
    if _recyclers:
        _recyclers[0].release()
