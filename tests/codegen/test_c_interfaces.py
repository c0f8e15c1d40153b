"""What the native call path assumes is what the headers of CPython, NumPy and the system say."""

import re
import sysconfig
from pathlib import Path

import numpy as np
import pytest

from graphkiln.codegen.call import layout, native
from graphkiln.codegen.runtime import pool
from graphkiln.codegen.runtime.process import NUMPY_API
from support.c_programs import sh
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
