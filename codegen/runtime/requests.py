"""How compiled code calls a Python function of three integers."""

from __future__ import annotations

from functools import cache

from graphkiln.codegen.runtime.builder import Program, Routine, Word
from graphkiln.codegen.runtime.process import c_address


def ask_python(r: Routine, function: Word, first: Word, second: Word, third: Word) -> Word:
    """Unlike a callback made by ctypes, this leaves an exception set for the caller to find."""
    lock, arguments = r.call("PyGILState_Ensure"), r.array(3)
    for position, integer in enumerate((first, second, third)):
        arguments[position] = r.call("PyLong_FromLongLong", integer)
    answer, address = r.call("PyObject_Vectorcall", function, arguments, 3, 0), r.variable(0)
    with r.when(answer.differs(0)):
        address.set(r.call("PyLong_AsVoidPtr", answer))
    for reference in (answer, *(arguments[position] for position in range(3))):
        r.call("Py_DecRef", reference)
    r.call("PyGILState_Release", lock)
    return address


@cache
def program() -> Program:
    return Program(ask_python)


@cache
def ask_python_address() -> int:
    return program().load(c_address).address("ask_python")
