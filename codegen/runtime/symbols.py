"""What the runtime symbols in JIT code stand for. Each part is loaded when first referred to."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache
from importlib import import_module

from graphkiln.codegen.cache import machine
from graphkiln.codegen.frame import SHARED_FUNCTION
from graphkiln.codegen.loader import Library
from graphkiln.codegen.runtime import interrupts
from graphkiln.codegen.runtime.process import c_address

# By symbol, the module whose `program` defines it.
COMPILED_PARTS = {"parallel": "pool", "ask_python": "requests"}
_begun: set[str] = set()


def begin_compiling(*names: str) -> None:
    """Give some of the compiled parts a head start, the first time that each is asked for."""
    for name in names:
        if name not in _begun:
            _begun.add(name)
            program = import_module(f"graphkiln.codegen.runtime.{COMPILED_PARTS[name]}").program()
            machine.begin(program.source(), program.target)


def resolve(shared: Mapping[str, bytes], name: str) -> int:
    """`shared` has the objects of the shared functions that the code calls."""
    if name in shared:
        return _shared_address(shared[name])
    match name:
        case "parallel":
            from graphkiln.codegen.runtime.pool import parallel_address

            return parallel_address()
        case "ask_python":
            from graphkiln.codegen.runtime.requests import ask_python_address

            return ask_python_address()
        case "on_poll" | "poll_flag":
            return interrupts.addresses()[name]
    return c_address(name)


@cache
def _shared_address(code: bytes) -> int:
    return Library(code, c_address).keep_forever().address(SHARED_FUNCTION)
