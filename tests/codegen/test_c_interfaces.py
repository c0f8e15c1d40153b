"""What the native call path assumes is what the headers of CPython, NumPy and the system say."""

import ctypes
import re
import sysconfig
import warnings
from pathlib import Path

import numpy as np
import pytest

import graphkiln as gk
from graphkiln.codegen.call import layout, native
from graphkiln.codegen.runtime import pool, requests
from graphkiln.codegen.runtime.process import NUMPY_API, c_address
from support.c_programs import sh
from support.compare import assert_same
from support.tools import needs

PYTHON_HEADERS = Path(sysconfig.get_path("include"))
WORDS = {
    "PyObject, ob_type": layout.TYPE,
    "PyFloatObject, ob_fval": layout.VALUE,
    "PyVarObject, ob_size": layout.LENGTH,
    "PyListObject, ob_item": layout.LIST_ITEMS,
    "PyTupleObject, ob_item": layout.TUPLE_ITEMS,
    **{f"Py{x}ScalarObject, obval": layout.VALUE for x in ("Bool", "Byte", "Half", "Double")},
    "PyArrayObject_fields, data": layout.ARRAY_DATA,
    "PyArrayObject_fields, nd": layout.ARRAY_RANK,
    "PyArrayObject_fields, dimensions": layout.ARRAY_SHAPE,
    "PyArrayObject_fields, strides": layout.ARRAY_STRIDES,
    "PyArrayObject_fields, descr": layout.ARRAY_DTYPE,
    "PyArrayObject_fields, flags": layout.ARRAY_FLAGS,
    "PyArray_Descr, typeobj": layout.DTYPE_SCALAR_TYPE,
    "PyArray_Descr, elsize": layout.DTYPE_ITEMSIZE,
    "PyMethodDef, ml_flags": 2,
    "PyDataMem_Handler, allocator": 16,
}
VALUES = {
    **{f"offsetof({field})": 8 * word for field, word in WORDS.items()},
    "offsetof(PyArray_Descr, kind)": layout.DTYPE_KIND,
    "offsetof(PyArray_Descr, byteorder)": layout.DTYPE_BYTE_ORDER,
    "NPY_ARRAY_ALIGNED": layout.ALIGNED,
    "NPY_ARRAY_WRITEABLE": layout.WRITEABLE,
    "NPY_ABI_VERSION": layout._NUMPY_ABI_VERSION,
    "NPY_MAXDIMS": native._MAX_RANK,
    "Py_EQ": native._PY_EQ,
    "METH_FASTCALL | METH_KEYWORDS": native._METH_FASTCALL_KEYWORDS,
    **{f"sizeof(pthread_{x}_t) <= {8 * pool._LINE}": 1 for x in ("mutex", "cond")},
}


@needs("cc")
@pytest.mark.skipif(not (PYTHON_HEADERS / "Python.h").exists(), reason="needs Python.h")
def test_offsets_and_flags():
    lines = [
        "#define NPY_TARGET_VERSION NPY_2_0_API_VERSION",
        *[f"#include <{x}.h>" for x in ("Python", "numpy/arrayobject", "numpy/arrayscalars")],
        *[f"#include <{x}.h>" for x in ("pthread", "stddef")],
        *[f'_Static_assert(({x}) == {value}, "{x}");' for x, value in VALUES.items()],
    ]
    folders = f"-I{PYTHON_HEADERS}", f"-I{np.get_include()}"
    sh("cc", "-fsyntax-only", *folders, "-xc", "-", input="\n".join(lines).encode())


def test_places_in_numpys_table():
    header = Path(np.get_include(), "numpy/__multiarray_api.h").read_text()
    for name, place in NUMPY_API.items():
        assert int(re.search(rf"#define {name}\s.*?PyArray_API\[(\d+)\]", header, re.S)[1]) == place


def test_arrays_from_broadcast_arrays_are_read_without_a_warning():
    def add_row(rows, row):
        row += rows.sum(0)

    def outcome(function):
        row = np.arange(3.0)
        return function(np.broadcast_arrays(row, np.zeros((2, 1)))[0], row), row

    with warnings.catch_warnings(action="error"):
        for function in (add_row, lambda rows, row: rows + 1):
            assert_same(outcome(gk.function(function)), outcome(function))


def test_prototypes_that_other_libraries_declare_are_not_used(monkeypatch):
    """The attributes of `ctypes.pythonapi` are shared by the whole process."""
    for name in ("Py_IncRef", "mprotect"):
        monkeypatch.setattr(ctypes.pythonapi, name, ctypes.pythonapi[name], raising=False)
        getattr(ctypes.pythonapi, name).argtypes = [ctypes.POINTER(ctypes.c_int)]
    library = requests.program().load(c_address)
    assert library.address("ask_python")
