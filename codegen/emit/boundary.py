"""The functions around the entry, through which a caller reaches it."""

from __future__ import annotations

from graphkiln.codegen import frame
from graphkiln.codegen.emit.entry import ENTRY
from graphkiln.codegen.emit.sizes import SizeWriter
from graphkiln.codegen.emit.syntax import runtime_symbol
from graphkiln.codegen.emit.unit import Unit
from graphkiln.codegen.emit.writer import Writer
from graphkiln.codegen.frame import FrameLayout, Status
from graphkiln.ir.loops import helpers
from graphkiln.ir.sizes import Symbolic, symbol

# Less work than this ends sooner than another thread could make use of the GIL.
_LONG_CALL = 1 << 16
# Scheduling the loads of more addresses takes LLVM quadratic time, and gains nothing.
_MOST_SCHEDULED_LOADS = 64


def _load_symbols(writer: Writer, layout: FrameLayout) -> dict[str, str]:
    return {
        name: writer.let(f"load i64, ptr {writer.word('%frame', layout.sizes[symbol(name)])}")
        for name in layout.signature.sizes
    }


def write_call(unit: Unit, layout: FrameLayout) -> None:
    """Unpack the frame and call the entry, without the GIL if that may take long."""
    w, work = Writer(), layout.signature.work
    symbols = _load_symbols(w, layout)
    arguments = ["ptr %frame", *(f"i64 {value}" for value in symbols.values())]
    for number in range(layout.inputs, layout.words):
        address = w.let(f"load ptr, ptr {w.word('%frame', number)}")
        arguments.append(f"ptr {address}")
    if helpers.POLL.name in unit.module.functions:
        flag = runtime_symbol("poll_flag")
        unit.definitions[flag] = f"{flag} = external global i8"
        w.do(f"store ptr {flag}, ptr {w.word('%frame', frame.POLL_FLAG)}")
    call = f"call i32 @{ENTRY}({', '.join(arguments)})"
    short = isinstance(work, int) and 0 <= work < _LONG_CALL
    if isinstance(work, Symbolic) and work.symbols.issubset(symbols):
        sizes = SizeWriter(w, symbols)
        large = w.let(f"icmp uge i64 {sizes.value(work)}, {_LONG_CALL}")
        w.branch(w.let(f"or i1 {large}, {sizes.overflowed}"), "long", "short")
        w.begin("short")
        w.do(f"ret i32 {w.let(call)}")
        w.begin("long")
    if short:
        status = w.let(call)
    else:
        thread = w.let(f"call {unit.runtime('PyEval_SaveThread', 'ptr', '')}()")
        status = w.let(call)
        w.do(f"call {unit.runtime('PyEval_RestoreThread', 'void', 'ptr')}(ptr {thread})")
    w.do(f"ret i32 {status}")
    effort = "noinline optnone #0" if len(arguments) > _MOST_SCHEDULED_LOADS else "#0"
    unit.definitions[f"@{frame.CALL}"] = w.definition(f"i32 @{frame.CALL}(ptr %frame) {effort}")


def write_measure(unit: Unit, layout: FrameLayout) -> None:
    w = Writer()
    symbols = _load_symbols(w, layout)
    sizes = SizeWriter(w, symbols)
    derived = [size for size in layout.sizes if size.name is None]
    for size in derived:
        if size not in layout.given:
            w.do(f"store i64 {sizes.extent(size)}, ptr {w.word('%frame', layout.sizes[size])}")
    status = w.let(f"select i1 {sizes.overflowed}, i32 {Status.OUT_OF_MEMORY}, i32 {Status.OK}")
    sizes = SizeWriter(w, symbols)
    for size in derived:
        if size in layout.given:
            shown = w.let(f"load i64, ptr {w.word('%frame', layout.sizes[size])}")
            differs = w.let(f"icmp ne i64 {shown}, {sizes.value(size)}")
            wrong = w.let(f"or i1 {differs}, {sizes.overflowed}")
            status = w.let(f"select i1 {wrong}, i32 {Status.WRONG_SHAPE}, i32 {status}")
    w.do(f"ret i32 {status}")
    unit.definitions[f"@{frame.MEASURE}"] = w.definition(f"i32 @{frame.MEASURE}(ptr %frame) #0")
