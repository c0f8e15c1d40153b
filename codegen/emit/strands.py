"""The strands of a fork: parts of the entry function that run as tasks, and may end the call.

A strand that stops notes its position in program order, and why. The others go on until they poll
at a later position. The entry then leaves for the earliest reason, as it would have on one thread.
"""

from __future__ import annotations

from collections.abc import Iterator

from graphkiln.codegen import frame
from graphkiln.codegen.emit.function import FunctionWriter
from graphkiln.codegen.emit.writer import Writer
from graphkiln.ir.core import Func, Op
from graphkiln.ir.loops import helpers, ops

# An outcome's first word is the earliest position, above the number of its report. The reports
# follow, each laid out as a frame's header, with the status in the first word.
_NUMBER_BITS = 16
_NO_STOP = (1 << 63) - 1
# Ctrl-C comes before everything.
INTERRUPTED = -1

# A parameter as it is declared, and the entry's value for it.
Argument = tuple[str, str]


def forks_in(entry: Func) -> Iterator[Op]:
    return (op for op in entry.body.walk() if op.kind is ops.parallel and ops.STRANDS in op.attrs)


def strands_symbol(entry_symbol: str, number: int) -> str:
    return f"{entry_symbol}.strands{number}"


def calls(op: Op, helper: helpers.Helper) -> bool:
    return any(x.kind is ops.call and x.attrs["callee"].name == helper.name for x in op.walk())


def define_task(entry: FunctionWriter, body: Writer, symbol: str, arguments: list[Argument]) -> str:
    """Define `body`, and the task that calls it on a closure. Gives the closure."""
    # A parameter is a type, any promises, of which `noalias` is the first, and a name.
    task, types = Writer(), [x.rpartition(" ")[0].partition(" noalias")[0] for x, _ in arguments]
    layout, loaded = f"{{{', '.join(types)}}}", []
    closure = entry.stack(layout, 64)
    for number, (type_, (_, value)) in enumerate(zip(types, arguments, strict=True)):
        field = f"i32 0, i32 {number}"
        address = entry.let(f"getelementptr {layout}, ptr {closure}, {field}")
        entry.do(f"store {type_} {value}, ptr {address}, align 1")
        address = task.let(f"getelementptr {layout}, ptr %closure, {field}")
        loaded.append(f"{type_} {task.let(f'load {type_}, ptr {address}, align 1')}")
    own = "i64 %task, i64 %worker"
    task.do(f"call void {symbol}({', '.join(loaded)}, {own})")
    task.do("ret void")
    parameters = ", ".join(parameter for parameter, _ in arguments)
    definitions = entry.unit.definitions
    definitions[symbol] = body.definition(
        f"internal void {symbol}({parameters}, {own}) noinline #0"
    )
    definitions[f"{symbol}.task"] = task.definition(
        f"internal void {symbol}.task(ptr %closure, {own}) #0"
    )
    return closure


def new_outcome(w: Writer, strands: int) -> str:
    outcome = w.stack(f"[{1 + (strands + 1) * frame.HEADER_WORDS} x i64]", 64)
    w.do(f"store i64 {_NO_STOP}, ptr {outcome}")
    return outcome


def _report(w: Writer, outcome: str, number: str) -> str:
    words = f"[{frame.HEADER_WORDS} x i64]"
    return w.let(f"getelementptr {words}, ptr {w.word(outcome, 1)}, i64 {number}")


def own_report(w: Writer) -> str:
    """The task that only watches for Ctrl-C has the number -1."""
    return _report(w, "%outcome", w.let("add i64 %task, 1"))


def _key(w: Writer, position: int) -> str:
    return w.let(f"add i64 %task, {(position << _NUMBER_BITS) + 1}")


def note_stop(w: Writer, status: str, position: int) -> None:
    w.do(f"store i32 {status}, ptr {own_report(w)}")
    w.let(f"atomicrmw min ptr %outcome, i64 {_key(w, position)} seq_cst")


def is_overtaken(w: Writer, position: int) -> str:
    """Whether a strand has stopped before `position`, or an earlier one at it."""
    first = w.let("load volatile i64, ptr %outcome")
    return w.let(f"icmp slt i64 {first}, {_key(w, position)}")


def has_stopped(w: Writer, outcome: str) -> str:
    return w.let(f"icmp ne i64 {w.let(f'load i64, ptr {outcome}')}, {_NO_STOP}")


def first_report(w: Writer, outcome: str) -> str:
    first = w.let(f"load i64, ptr {outcome}")
    return _report(w, outcome, w.let(f"and i64 {first}, {(1 << _NUMBER_BITS) - 1}"))
