"""From the `loops` stage to LLVM IR, assembly and object code.

JIT code is called as `frame` describes. Ahead-of-time code is only the entry and what it calls,
with no threads and no polls: `export` adds all that C needs around it.
"""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial

from graphkiln.codegen import llvm
from graphkiln.codegen.cache import machine
from graphkiln.codegen.emit import boundary, strands
from graphkiln.codegen.emit.entry import ENTRY, EntryWriter, JitEntryWriter
from graphkiln.codegen.emit.syntax import runtime_symbol
from graphkiln.codegen.emit.unit import JitUnit, Unit
from graphkiln.codegen.executable import Objects
from graphkiln.codegen.frame import FrameLayout
from graphkiln.codegen.parts import split
from graphkiln.codegen.runtime.symbols import COMPILED_PARTS, begin_compiling
from graphkiln.ir.core import Module, Op
from graphkiln.ir.loops import ops
from graphkiln.ir.signature import Signature
from graphkiln.ir.steps import step
from graphkiln.ir.target import Target
from graphkiln.ir.types import I64

_shared_codes: dict[tuple[str, Target], bytes] = {}

# LLVM unrolls all the loops of a function or none, and each takes time to compile.
_MOST_UNROLLED_LOOPS, _SHORT_LOOP = 3, 40


def emit_llvm(module: Module, target: Target, *, ahead_of_time: bool = False) -> str:
    return _source(module, target, ahead_of_time).text


def assembly(module: Module, target: Target, *, ahead_of_time: bool = False) -> str:
    return llvm.to_assembly(_source(module, target, ahead_of_time), target)


def object_code(module: Module, target: Target, *, ahead_of_time: bool = False) -> bytes:
    return llvm.to_object(_source(module, target, ahead_of_time), target)


def jit_objects(module: Module, target: Target) -> Objects:
    unit = _write(module, target, ahead_of_time=False, sharing=True)
    work, hints = Signature.of(module.entry).work, with_hints("", {ENTRY: module})
    # The vectoriser comes with a whole pipeline, which kernels do not need.
    main, *parts = split(unit, work if isinstance(work, int) else 0, entry_alone=hints.vectorize)
    new = [text for text in unit.shared.values() if (text, target) not in _shared_codes]
    sources = [
        hints._replace(text=main.text, optimize=main.optimize),
        *(llvm.Source(text) for text in (*(part.text for part in parts), *new)),
    ]
    runtime = [name for name in COMPILED_PARTS if runtime_symbol(name) in unit.definitions]
    meanwhile = partial(begin_compiling, *runtime) if runtime else None
    code, *codes = machine.object_codes(sources, target, meanwhile)
    _shared_codes.update(zip([(text, target) for text in new], codes[len(parts) :], strict=True))
    return Objects(
        code,
        tuple(zip(codes, [part.exports for part in parts], strict=False)),
        tuple((name, _shared_codes[text, target]) for name, text in unit.shared.items()),
    )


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
    loops: dict[str, list[Op]] = {}
    for name, module in entries.items():
        forks = enumerate(strands.forks_in(module.entry))
        bodies = {strands.strands_symbol(name, n): fork.regions[0] for n, fork in forks}
        for symbol, body in {name: module.entry.body, **bodies}.items():
            loops[symbol] = [op for op in body.walk() if op.kind in (ops.for_, ops.while_)]
    every = [loop for found in loops.values() for loop in found]
    return llvm.Source(
        text,
        tuple(name for name, found in loops.items() if found),
        vectorize=any(map(_may_vectorize, every)),
        unroll=len(every) <= _MOST_UNROLLED_LOOPS and any(map(_is_short_scan, every)),
    )


def _is_short_scan(loop: Op) -> bool:
    """Whether it reads an array, and it or a loop within it is short."""
    loops = (op for op in loop.walk() if op.kind in (ops.for_, ops.while_))
    is_short = any(len(list(inner.walk())) - 1 <= _SHORT_LOOP for inner in loops)
    return is_short and any(op.kind is ops.load for op in loop.walk())


def _may_vectorize(loop: Op) -> bool:
    """Whether it is an innermost loop that stores scalars or sums up integers, to its end."""
    kinds = {op.kind for region in loop.regions for op in region.walk()}
    obstacles = (ops.for_, ops.while_, ops.call, ops.vector_load, ops.vector_store)
    integers = [x for x in loop.results if x.type == I64]
    # A loop's own counter is one of them.
    sums = (
        ops.load in kinds and len(integers) > 1 and not any(x.type.is_float for x in loop.results)
    )
    return (sums or ops.store in kinds) and kinds.isdisjoint(obstacles)
