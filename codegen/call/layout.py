"""Where CPython and NumPy keep what the native interpreter reads, and a check that it is so."""

from __future__ import annotations

import ctypes
import sys
import sysconfig
from functools import cache

import numpy as np

from graphkiln.codegen.runtime.process import numpy_address

# Words from the start of an object.
TYPE = 1
VALUE = 2  # of a float or a NumPy scalar
LENGTH = 2  # of a tuple or a list
LIST_ITEMS = 3  # the address of the items
TUPLE_ITEMS = tuple.__basicsize__ // 8  # the first item
ARRAY_DATA, ARRAY_RANK, ARRAY_SHAPE, ARRAY_STRIDES, _, ARRAY_DTYPE, ARRAY_FLAGS = range(2, 9)
DTYPE_SCALAR_TYPE, DTYPE_ITEMSIZE = 2, 5

# Bytes from the start of a dtype.
DTYPE_KIND, DTYPE_BYTE_ORDER = 24, 26

ALIGNED, WRITEABLE = 0x100, 0x400

_NUMPY_ABI_VERSION = 0x02000000


def _read(address: int, word: int, type_: type[ctypes._SimpleCData[int]] = ctypes.c_int64) -> int:
    return type_.from_address(address + 8 * word).value


@cache
def is_as_expected() -> bool:
    """No address is followed before the words around it have proved right."""
    if (
        sys.implementation.name != "cpython"
        or sys.byteorder != "little"
        or object.__basicsize__ != 16
        or sysconfig.get_config_var("Py_GIL_DISABLED")
    ):
        return False
    try:
        version = ctypes.PYFUNCTYPE(ctypes.c_uint)(numpy_address("PyArray_GetNDArrayCVersion"))()
    except (KeyError, AttributeError, ValueError):
        return False
    return version == _NUMPY_ABI_VERSION and _python_is_as_expected() and _numpy_is_as_expected()


def _python_is_as_expected() -> bool:
    number = 2.5
    items, more = (number, None, None), [number, None]
    return (
        _read(id(number), TYPE) == id(float)
        and _read(id(number), VALUE) == np.float64(number).view(np.int64)
        and (_read(id(items), LENGTH), _read(id(more), LENGTH)) == (3, 2)
        and _read(id(items), TUPLE_ITEMS) == id(number)
        and _read(_read(id(more), LIST_ITEMS), 0) == id(number)
    )


def _numpy_is_as_expected() -> bool:
    array, scalar = np.zeros((3, 5), ">i2"), np.int8(77)
    at, dtype = id(array), id(array.dtype)
    return (
        _read(at, ARRAY_DATA) == array.ctypes.data
        and _read(at, ARRAY_RANK, ctypes.c_int32) == 2
        and _read(at, ARRAY_DTYPE) == dtype
        and _read(at, ARRAY_FLAGS, ctypes.c_int32) == array.flags.num
        and array.flags.num & (ALIGNED | WRITEABLE) == ALIGNED | WRITEABLE
        and _read(_read(at, ARRAY_SHAPE), 1) == 5
        and _read(_read(at, ARRAY_STRIDES), 0) == 10
        and ctypes.string_at(dtype + DTYPE_KIND, 1) == b"i"
        and ctypes.string_at(dtype + DTYPE_BYTE_ORDER, 1) == b">"
        and _read(dtype, DTYPE_SCALAR_TYPE) == id(np.int16)
        and _read(dtype, DTYPE_ITEMSIZE) == 2
        and np.int8.__basicsize__ >= 8 * (VALUE + 1)
        and _read(id(scalar), VALUE, ctypes.c_int8) == 77
    )
