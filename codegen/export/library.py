"""From functions in the `loops` stage to a library and its headers on disk."""

from __future__ import annotations

from pathlib import Path

from graphkiln.codegen import llvm
from graphkiln.codegen.errors import CodegenError
from graphkiln.codegen.export.archive import archive
from graphkiln.codegen.export.files import Pieces, write_files
from graphkiln.codegen.export.header import header_text
from graphkiln.codegen.export.interface import Library
from graphkiln.codegen.export.javascript import loader_files
from graphkiln.codegen.export.linker import link
from graphkiln.codegen.export.report import Export, FunctionNeeds, Needs
from graphkiln.codegen.export.sections import footprint
from graphkiln.codegen.export.stack import StackUse
from graphkiln.codegen.export.support import Support
from graphkiln.codegen.export.unit import library_source
from graphkiln.codegen.object_file import undefined_symbols


def write_library(library: Library, path: Path) -> Export:
    """Write `path`, and its headers beside it."""
    target = library.target
    code, needs = _compile(library)
    contents: dict[Path, bytes | Pieces] = {path: code}
    if path.suffix == ".a":
        contents[path] = archive(library.name, code, library.symbols, target.object_format)
    elif path.suffix != ".o":
        contents |= link(code, path, library, needs)
    if path.suffix == ".wasm":
        contents |= loader_files(path, library)
    for name in library.headers:
        contents[path.with_name(f"{name}.h")] = header_text(name, library, needs).encode()
    write_files(contents, executable=None if path.suffix in (".o", ".a", ".wasm") else path)
    return Export(contents, needs)


def _compile(library: Library) -> tuple[Pieces, Needs]:
    target, support = library.target, Support(library.target)
    for each in library.functions:
        if isinstance(each.workspace_bytes, int) and each.workspace_bytes >= target.size_limit:
            raise CodegenError(
                f"{each.name} needs a workspace of {each.workspace_bytes} bytes, "
                f"which is more than {target.name} can address"
            )
    source = library_source(library, support)
    stack = StackUse(llvm.to_assembly(source, target), target)
    code = llvm.to_object(source, target)
    needs = Needs(
        target.name,
        *footprint(code, target.object_format),
        library.context.bytes if library.context else 0,
        {x.name: FunctionNeeds(x.workspace_bytes, stack.of(x.name)) for x in library.functions},
        tuple(sorted(undefined_symbols(code))),
    )
    return support.weights.filled_in(code), needs
