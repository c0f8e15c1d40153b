"""`gk.export`: compile functions ahead of time, for use from C."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from graphkiln.frontend.errors import TraceError
from graphkiln.frontend.function.decorator import BoundFunction, Function

if TYPE_CHECKING:
    from graphkiln.frontend.function.concrete import ConcreteFunction


def export(
    function: ConcreteFunction | Function | Mapping[str, ConcreteFunction | Function],
    path: str | os.PathLike[str],
    *,
    target: str = "host",
    name: str | None = None,
) -> list[Path]:
    """Write a shared library (.so) or an object file (.o), and `NAME.h` beside it.

    `name` is the function's name in C, by default its name in Python. With a dict of functions by
    C name, each gets its own header unless `name` asks for one. Returns the paths written.
    """
    # Imported here so that `import graphkiln` stays quick.
    from graphkiln.codegen.export import library
    from graphkiln.codegen.targets import named_target
    from graphkiln.lowering.pipeline import lower

    path, machine = Path(path), named_target(target)
    if isinstance(function, Mapping):
        functions = {key: _concrete(each) for key, each in function.items()}
    else:
        concrete = _concrete(function)
        functions = {concrete.name if name is None else name: concrete}
    library.check_request(functions, path, name)
    modules = {key: lower(each.standalone_module(), machine) for key, each in functions.items()}
    for key, module in modules.items():
        if op := library.heap_use(module):
            raise TraceError(
                f"{key} cannot be exported: the size of an array here depends on values",
                "Keep every size fixed by the arguments' shapes, as np.where(mask, x, 0) does "
                "in place of x[mask].",
                op.location,
            )
    return library.write_library(modules, path, machine, name)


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
