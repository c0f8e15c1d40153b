"""What the runtime symbols in JIT code stand for. Each part is compiled when first referred to."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache

from graphkiln.codegen import llvm
from graphkiln.codegen.emit.unit import SHARED_FUNCTION
from graphkiln.codegen.runtime import interrupts, pool
from graphkiln.codegen.runtime.builder import Program, Routine, Word
from graphkiln.codegen.runtime.process import c_address
from graphkiln.ir.target import Target


def resolve(shared: Mapping[str, str], target: Target, name: str) -> int:
    """`shared` has the text of the shared functions that the code calls."""
    if name in shared:
        return _shared_address(shared[name], target)
    match name:
        case "parallel":
            return pool.parallel_address()
        case "ask_python":
            return _ask_python_address()
        case "on_poll" | "poll_flag":
            return interrupts.addresses()[name]
    return c_address(name)


@cache
def _shared_address(text: str, target: Target) -> int:
    code = llvm.to_object(llvm.Source(text), target)
    return llvm.Library(code, c_address).keep_forever().address(SHARED_FUNCTION)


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
def _ask_python_address() -> int:
    return Program(ask_python).load(c_address).address("ask_python")
