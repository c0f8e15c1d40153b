"""From the `loops` stage to LLVM IR, assembly and object code.

JIT code is called as `frame` describes. Ahead-of-time code is only the entry and what it calls,
with no threads and no polls: `export` adds all that C needs around it.
"""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache

from graphkiln.codegen import llvm
from graphkiln.codegen.cache import machine
from graphkiln.codegen.emit import boundary
from graphkiln.codegen.emit.entry import ENTRY, EntryWriter, JitEntryWriter
from graphkiln.codegen.emit.unit import JitUnit, Unit
from graphkiln.codegen.frame import FrameLayout
from graphkiln.ir.core import Module, Op
from graphkiln.ir.loops import ops
from graphkiln.ir.signature import Signature
from graphkiln.ir.steps import step
from graphkiln.ir.target import Target


def emit_llvm(module: Module, target: Target, *, ahead_of_time: bool = False) -> str:
    return _source(module, target, ahead_of_time).text


def assembly(module: Module, target: Target, *, ahead_of_time: bool = False) -> str:
    return llvm.to_assembly(_source(module, target, ahead_of_time), target)


def object_code(module: Module, target: Target, *, ahead_of_time: bool = False) -> bytes:
    return llvm.to_object(_source(module, target, ahead_of_time), target)


def jit_object_code(module: Module, target: Target) -> tuple[bytes, dict[str, bytes]]:
    """Object code without the functions that programs share, and theirs by runtime symbol."""
    unit = _write(module, target, ahead_of_time=False, sharing=True)
    code = machine.object_code(with_hints(unit.text(), {ENTRY: module}), target)
    return code, {name: _shared_code(text, target) for name, text in unit.shared.items()}


@cache
def _shared_code(text: str, target: Target) -> bytes:
    return machine.object_code(llvm.Source(text), target)


def _source(module: Module, target: Target, ahead_of_time: bool) -> llvm.Source:
    unit = _write(module, target, ahead_of_time=ahead_of_time, sharing=False)
    return with_hints(unit.text(), {ENTRY: module})


@step("emit")
def _write(module: Module, target: Target, *, ahead_of_time: bool, sharing: bool) -> Unit:
    entry = module.entry
    signature, fastmath = Signature.of(entry), bool(entry.attrs.get("fastmath"))
    if ahead_of_time:
        unit = Unit(module, target, fastmath=fastmath)
        EntryWriter(unit).write(entry)
    else:
        unit = JitUnit(module, target, fastmath=fastmath, sharing=sharing)
        layout = FrameLayout(signature)
        JitEntryWriter(unit).write(entry)
        boundary.write_call(unit, layout)
        if layout.needs_measuring:
            boundary.write_measure(unit, layout)
    return unit


def with_hints(text: str, entries: Mapping[str, Module]) -> llvm.Source:
    """A program's own loops are in its entry, while those of kernels are already tuned.

    `entries` has each program by the symbol of its entry.
    """
    loops = {
        name: [op for op in module.entry.body.walk() if op.kind in (ops.for_, ops.while_)]
        for name, module in entries.items()
    }
    vectorize = any(_may_vectorize(loop) for found in loops.values() for loop in found)
    return llvm.Source(text, tuple(name for name, found in loops.items() if found), vectorize)


def _may_vectorize(loop: Op) -> bool:
    """Whether it is an innermost loop that stores scalars and has no other way out."""
    kinds = {op.kind for region in loop.regions for op in region.walk()}
    obstacles = (ops.for_, ops.while_, ops.call, ops.vector_load, ops.vector_store)
    return ops.store in kinds and kinds.isdisjoint(obstacles)
