"""The symbols of the C library, of the interpreter and of NumPy.

Take functions from `ctypes.pythonapi` by subscript: other libraries set its attributes' `argtypes`.
"""

from __future__ import annotations

import ctypes
import sys
from functools import cache

# Places in the table of NumPy's C API.
NUMPY_API = {
    "PyArray_GetNDArrayCVersion": 0,
    "PyArray_CopyInto": 50,
    "PyArray_NewFromDescr": 94,
    "PyDataMem_SetHandler": 304,
    "PyDataMem_DefaultHandler": 306,
}


@cache
def c_address(name: str) -> int:
    # On POSIX systems `pythonapi` is the whole process.
    return ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value or 0


def numpy_address(name: str) -> int:
    prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    capsule = sys.modules["numpy._core._multiarray_umath"]._ARRAY_API
    table = prototype(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, None)
    return ctypes.c_ssize_t.from_address(table + 8 * NUMPY_API[name]).value
