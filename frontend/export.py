"""`gk.export`: compile functions ahead of time, for use from C."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from graphkiln.frontend.function.decorator import BoundFunction, Function

if TYPE_CHECKING:
    from graphkiln.codegen.export.report import Export
    from graphkiln.frontend.function.concrete import ConcreteFunction


def export(
    function: ConcreteFunction | Function | Mapping[str, ConcreteFunction | Function],
    path: str | os.PathLike[str],
    *,
    target: str | None = None,
    name: str | None = None,
    capacity: int | None = None,
    threads: int | bool = 1,
    cpu: str | None = None,
    features: str | None = None,
    float_abi: str | None = None,
) -> Export:
    """Write a .o, .a, .so, .dylib, .dll or .wasm, and `NAME.h` beside it.

    `name` is the function's name in C, by default its name in Python. With a dict of functions by
    C name, each gets its own header unless `name` asks for one. `target` is "host", unless the
    suffix is another system's. `capacity` is the most elements of an output whose size depends on
    values. `threads` is how many a call may use, or True for as many as this machine has cores.

    Returns the list of the paths written, whose `needs` has the flash, workspace and stack.
    """
    # Imported here so that `import graphkiln` stays quick.
    from graphkiln.codegen.export import library, options
    from graphkiln.codegen.targets import named_target
    from graphkiln.frontend.function.exporting import lower_library

    path = Path(path)
    preset = options.implied_target(path) if target is None else target
    machine = named_target(preset, cpu=cpu, features=features, float_abi=float_abi)
    machine = options.with_threads(machine, threads)
    if isinstance(function, Mapping):
        functions = {key: _concrete(each) for key, each in function.items()}
    else:
        concrete = _concrete(function)
        functions = {concrete.name if name is None else name: concrete}
    options.check_request(functions, path, machine, name)
    room = options.checked_capacity(capacity, machine)
    return library.write_library(lower_library(functions, machine, name, room), path)


def _concrete(function: object) -> ConcreteFunction:
    from graphkiln.frontend.function.concrete import ConcreteFunction

    if isinstance(function, ConcreteFunction):
        return function
    if isinstance(function, Function | BoundFunction) and function.input_signature is not None:
        return function.get_concrete_function()
    raise TypeError(
        f"export needs to know the arguments' types, which {function!r} does not say.\n"
        "Pass gk.function(f).get_concrete_function(gk.TensorSpec(...), ...)."
    )
