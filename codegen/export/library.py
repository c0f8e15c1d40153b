"""From functions in the `loops` stage to a library and its headers on disk."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from pathlib import Path

from graphkiln.codegen.compiler import object_code
from graphkiln.codegen.export.entry_points import entry_points
from graphkiln.codegen.export.files import write_files
from graphkiln.codegen.export.header import header_text
from graphkiln.codegen.export.interface import Interface
from graphkiln.codegen.export.linker import link
from graphkiln.codegen.export.names import check_global_name
from graphkiln.ir.core import Module, Op
from graphkiln.ir.loops import helpers, ops
from graphkiln.ir.signature import Signature
from graphkiln.ir.target import Target

_HEAP_HELPERS = (helpers.RESERVE.name, helpers.OUTPUT.name)


def check_request(names: Collection[str], path: Path, header: str | None) -> None:
    """Refuse what is wrong whatever the functions do, before time is spent on them."""
    if path.suffix not in (".o", ".so"):
        raise ValueError(f"cannot export to {path}: its name must end in .so or .o")
    if not names:
        raise ValueError("there is no function to export")
    for name in (*names, *([] if header is None else [header])):
        check_global_name(name)
    # Macros are in capitals, so names must differ in more than their case.
    owners: dict[str, str] = {}
    for name in names:
        for claimed in (name.upper(), f"{name.upper()}_WORKSPACE_BYTES"):
            if (owner := owners.setdefault(claimed, name)) != name:
                raise ValueError(f"the C names {owner!r} and {name!r} would both define {claimed}")


def heap_use(module: Module) -> Op | None:
    """The first op that asks for memory whose size depends on values, which exports lack."""
    calls = (op for op in module.entry.body.walk() if op.kind is ops.call)
    return next((op for op in calls if op.attrs["callee"].name in _HEAP_HELPERS), None)


def write_library(
    modules: Mapping[str, Module], path: Path, target: Target, header: str | None
) -> list[Path]:
    """Write `path`, and beside it the one `header` or one for each function. Gives the paths."""
    interfaces = [Interface(name, Signature.of(module.entry)) for name, module in modules.items()]
    objects = [
        object_code(modules[each.name], target, ahead_of_time=True, appended=entry_points(each))
        for each in interfaces
    ]
    shared = path.suffix == ".so"
    contents = {path: link(objects, target, shared=shared)}
    groups = {header: interfaces} if header else {each.name: [each] for each in interfaces}
    for name, group in groups.items():
        contents[path.with_name(f"{name}.h")] = header_text(name, group, target).encode()
    write_files(contents, executable=path if shared else None)
    return list(contents)
