"""The two public functions of an exported one, as LLVM IR around the ahead-of-time entry."""

from __future__ import annotations

from graphkiln.codegen.emit.boundary import WORKSPACE_BYTES
from graphkiln.codegen.emit.entry import ENTRY
from graphkiln.codegen.emit.sizes import SizeWriter
from graphkiln.codegen.emit.writer import Writer
from graphkiln.codegen.export.interface import BAD_SIZE, NO_WORKSPACE, Interface
from graphkiln.ir.sizes import SYMBOL_LIMIT

_MEASURE = "graphkiln.checked_workspace_bytes"


def entry_points(interface: Interface) -> str:
    sizes = [f"%size{number}" for number in range(len(interface.sizes))]
    typed = [f"i64 {size}" for size in sizes]
    listed = ", ".join(typed)
    w = Writer()
    w.do(f"ret i64 {w.let(f'call i64 @{_MEASURE}({listed})')}")
    definitions = [
        _measure(interface, sizes).definition(f"internal i64 @{_MEASURE}({listed}) #0"),
        w.definition(f"i64 @{interface.name}_workspace_bytes({listed}) #0"),
        _call(interface, typed),
    ]
    return "\n\n".join(definitions)


def _measure(interface: Interface, sizes: list[str]) -> Writer:
    """Gives the workspace's bytes, or -1 for sizes that are negative or that no memory holds."""
    w = Writer()
    writer = SizeWriter(w, dict(zip(interface.sizes, sizes, strict=True)))
    needed = w.let(f"call i64 @{WORKSPACE_BYTES}({', '.join(f'i64 {size}' for size in sizes)})")
    extents = [writer.extent(x.type.size * x.type.dtype.itemsize) for x in interface.arrays]
    bad = writer.overflowed
    for extent in (*sizes, *extents, needed):
        bad = w.let(f"or i1 {bad}, {w.let(f'icmp uge i64 {extent}, {SYMBOL_LIMIT}')}")
    w.do(f"ret i64 {w.let(f'select i1 {bad}, i64 -1, i64 {needed}')}")
    return w


def _call(interface: Interface, sizes: list[str]) -> str:
    arrays = [f"ptr %array{number}" for number in range(len(interface.arrays))]
    parameters = ", ".join([*sizes, *arrays, "ptr %workspace"])
    w = Writer()

    def return_if(condition: str, code: int) -> None:
        stop, proceed = w.fresh("stop"), w.fresh("proceed")
        w.branch(w.let(condition), stop, proceed)
        w.begin(stop)
        w.do(f"ret i32 {code}")
        w.begin(proceed)

    needed = w.let(f"call i64 @{_MEASURE}({', '.join(sizes)})")
    return_if(f"icmp slt i64 {needed}, 0", BAD_SIZE)
    absent, wanted = w.let("icmp eq ptr %workspace, null"), w.let(f"icmp ne i64 {needed}, 0")
    return_if(f"and i1 {absent}, {wanted}", NO_WORKSPACE)
    status = w.let(f"call i32 @{ENTRY}({parameters})")
    return_if(f"icmp eq i32 {status}, 0", 0)
    # The entry numbers each check, and the header each kind of error.
    codes = {failure: error.number for error in interface.errors for failure in error.failures}
    code = "0"
    for number, failure in enumerate(interface.signature.failures, 1):
        is_this = w.let(f"icmp eq i32 {status}, {number}")
        code = w.let(f"select i1 {is_this}, i32 {codes[failure]}, i32 {code}")
    w.do(f"ret i32 {code}")
    return w.definition(f"i32 @{interface.name}({parameters}) #0")
