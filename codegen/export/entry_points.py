"""The public functions of a library, as LLVM IR, by their symbols."""

from __future__ import annotations

import numpy as np

from graphkiln.codegen.emit.sizes import SizeWriter
from graphkiln.codegen.emit.writer import Writer
from graphkiln.codegen.export.interface import (
    BAD_SIZE,
    NO_CONTEXT,
    NO_WORKSPACE,
    Context,
    Interface,
    Library,
)
from graphkiln.codegen.export.support import Support
from graphkiln.codegen.runtime import pool
from graphkiln.codegen.runtime.builder import Routine, Word
from graphkiln.ir.target import Target


def entry_symbol(interface: Interface) -> str:
    return f"@{interface.name}.entry"


def entry_points(interface: Interface, library: Library) -> dict[str, str]:
    name, target = interface.name, library.target
    sizes = [f"%size{number}" for number in range(len(interface.sizes))]
    listed = ", ".join(f"i64 {size}" for size in sizes)
    definitions = {}
    if sizes:
        header = f"internal i64 @{name}.measure({listed}) #0"
        definitions[f"@{name}.measure"] = _measure(interface, sizes, target).definition(header)
    w = Writer()
    w.do(f"ret %index {_narrowed(w, _needed(w, interface, listed), target)}")
    symbol = f"@{name}_workspace_bytes"
    definitions[symbol] = w.definition(f"%index {symbol}({listed}) #0")
    return {**definitions, f"@{name}": _call(interface, sizes, library)}


def _narrowed(w: Writer, word: str, target: Target) -> str:
    return word if target.index_bits == 64 else w.let(f"trunc i64 {word} to %index")


def _needed(w: Writer, interface: Interface, sizes: str) -> str:
    if sizes:
        return w.let(f"call i64 @{interface.name}.measure({sizes})")
    return str(interface.workspace_bytes)


def _measure(interface: Interface, sizes: list[str], target: Target) -> Writer:
    """Gives the workspace's bytes, or -1 for sizes that are negative or that no memory holds."""
    w = Writer()
    writer = SizeWriter(w, dict(zip(interface.sizes, sizes, strict=True)))
    needed = writer.extent(interface.workspace_bytes)
    arrays = (x.type for x in interface.arrays if x.capacity is None)
    extents = [writer.extent(x.size * x.dtype.itemsize) for x in arrays]
    bad = writer.overflowed
    for extent in (*sizes, *extents, needed):
        bad = w.let(f"or i1 {bad}, {w.let(f'icmp uge i64 {extent}, {target.size_limit}')}")
    w.do(f"ret i64 {w.let(f'select i1 {bad}, i64 -1, i64 {needed}')}")
    return w


def _member(w: Writer, offset: int) -> str:
    return w.let(f"getelementptr i8, ptr %context, i64 {offset}")


def _call(interface: Interface, sizes: list[str], library: Library) -> str:
    w, typed = Writer(), [f"i64 {size}" for size in sizes]

    def return_if(condition: str, code: int) -> None:
        stop, proceed = w.fresh("stop"), w.fresh("proceed")
        w.branch(w.let(condition), stop, proceed)
        w.begin(stop)
        w.do(f"ret i32 {code}")
        w.begin(proceed)

    context = ["ptr %context"] * interface.takes_context
    if context:
        return_if("icmp eq ptr %context, null", NO_CONTEXT)
    needed = _needed(w, interface, ", ".join(typed))
    return_if(f"icmp slt i64 {needed}, 0", BAD_SIZE)
    absent, wanted = w.let("icmp eq ptr %workspace, null"), w.let(f"icmp ne i64 {needed}, 0")
    return_if(f"and i1 {absent}, {wanted}", NO_WORKSPACE)
    arrays: list[str] = []
    late: list[str] = []
    inputs: list[str] = []
    outputs: list[str] = []
    for number, array in enumerate(interface.arrays):
        arrays.append(f"ptr %array{number}")
        if array.capacity is not None:
            late.append(arrays[-1])
            arrays.append(f"ptr %shape{number}")
        (outputs if array.role == "out" else inputs).append(arrays[-1])
    fields = library.context.fields if library.context else []
    inputs += [f"ptr {_member(w, fields[number].offset)}" for number in interface.state]
    indices = [f"%index {_narrowed(w, size, library.target)}" for size in sizes]
    arguments = ", ".join([*context, *late, *indices, *inputs, *outputs, "ptr %workspace"])
    w.do(f"ret i32 {w.let(f'call i32 {entry_symbol(interface)}({arguments})')}")
    parameters = ", ".join([*context, *typed, *arrays, "ptr %workspace"])
    return w.definition(f"i32 @{interface.name}({parameters}) #0")


def context_functions(context: Context, support: Support) -> dict[str, str]:
    definitions, size = {}, Writer()
    size.do(f"ret %index {context.bytes}")
    bodies = [("void", "ptr %context", _init(context, support)), ("%index", "", size)]
    if context.threads > 1:
        bodies.append(("void", "ptr %context", _destroy(context, support)))
    for name in context.names:
        for symbol, (result, parameters, w) in zip(context.symbols(name), bodies, strict=True):
            definitions[f"@{symbol}"] = w.definition(f"{result} @{symbol}({parameters}) #0")
    return definitions


def copy(r: Routine, destination: Word, source: Word, step: Word, count: Word) -> None:
    """With a `step` of 0, one byte is repeated."""
    with r.count(count) as number:
        byte = r.let(f"load i8, ptr {source.pointer(number * step, 'i8')}")
        r.do(f"store i8 {byte}, ptr {destination.pointer(number, 'i8')}")


def _init(context: Context, support: Support) -> Writer:
    w = Routine(support)
    if context.prints:
        w.do("store [2 x ptr] zeroinitializer, ptr %context")
    if context.threads > 1:
        started = w.call(pool.start_pool, context.threads)
        w.do(f"store i64 {started}, ptr {_member(w, context.pool_offset)}")
    for field in context.fields:
        contents = np.ascontiguousarray(field.initial).reshape(-1).view(np.uint8)
        if len(contents):
            # A variable that starts as zeros takes no flash.
            step = int(contents.any())
            source = support.weights.symbol(contents if step else contents[:1])
            place = w.address_of(_member(w, field.offset))
            w.call(copy, place, w.address_of(source), step, len(contents))
    w.do("ret void")
    return w


def _destroy(context: Context, support: Support) -> Writer:
    w = Routine(support)
    place = w.address_of(_member(w, context.pool_offset))
    w.call(pool.stop_pool, place[0])
    place[0] = 0
    w.do("ret void")
    return w
