"""Emits a fork of the entry function, as a parallel loop with a task for each strand."""

from __future__ import annotations

from collections.abc import Callable, Container
from functools import partial, reduce
from operator import and_

from graphkiln.ir import kernel
from graphkiln.ir.core import Block, Op, Value
from graphkiln.ir.loops import helpers
from graphkiln.ir.loops.builder import LoopBuilder
from graphkiln.ir.loops.num import Num
from graphkiln.ir.types import BOOL, I8, memory_type, register_type
from graphkiln.lowering.loops.nests import NestEmitter


def emit_fork(
    emitter: NestEmitter, op: Op, on_stack: Container[Value], region: Callable[[Block], list[Num]]
) -> None:
    """`region` emits a block, and gives what it yields."""
    b = emitter.b
    strands = [
        _Strand(emitter, block, written, on_stack)
        for block, written in zip(op.regions, op.attrs["written"], strict=True)
    ]

    def task(number: Num) -> None:
        for own, strand in enumerate(strands):
            b.branch(number.equals(own), partial(strand.run, region))

    if small := [b.exact_size(work, emitter.symbols) <= most for work, most in op.attrs["limits"]]:
        b.call(helpers.SPREAD, reduce(and_, small).value)
    b.parallel(len(strands), task, strands=True)
    for strand in strands:
        strand.collect()


class _Strand:
    """Scalars and tiny buffers pass by way of copies, so each side keeps its own in registers."""

    def __init__(
        self, emitter: NestEmitter, block: Block, written: list[Value], on_stack: Container[Value]
    ) -> None:
        self._emitter, self._block, self._written = emitter, block, set(written)
        b, inner = emitter.b, list(block.walk())
        # A kernel needs them in memory anyway.
        launched = {x for op in inner if op.kind is kernel.launch for x in op.operands}
        used = dict.fromkeys(x for op in inner for x in op.operands if x not in launched)
        self._copies = {x: _copy(b, x, emitter.memories[x]) for x in used if x in on_stack}
        self._cells = [
            b.stack_memory(I8 if x.dtype == BOOL else register_type(x.dtype), 1)
            for x in block.yielded
        ]

    def run(self, region: Callable[[Block], list[Num]]) -> None:
        b, memories = self._emitter.b, self._emitter.memories
        outside = {buffer: memories[buffer] for buffer in self._copies}
        memories.update({x: _copy(b, x, shared) for x, shared in self._copies.items()})
        for number, cell in zip(region(self._block), self._cells, strict=True):
            b.store(number.convert(cell.type.element), cell, 0)
        for buffer, shared in self._copies.items():
            if buffer in self._written:
                _copy(b, buffer, memories[buffer], shared)
        memories.update(outside)

    def collect(self) -> None:
        emitter, b = self._emitter, self._emitter.b
        for value, cell in zip(self._block.yielded, self._cells, strict=True):
            number = b.load(cell, 0)
            emitter.define(value, number.differs(0) if value.dtype == BOOL else number)
        for buffer, shared in self._copies.items():
            if buffer in self._written:
                _copy(b, buffer, shared, emitter.memories[buffer])


def _copy(b: LoopBuilder, buffer: Value, source: Value, destination: Value | None = None) -> Value:
    """Without a `destination`, to new stack memory."""
    size = buffer.type.size
    destination = destination or b.stack_memory(memory_type(buffer.dtype).element, max(size, 1))
    for at in range(size):
        b.store(b.load(source, at), destination, at)
    return destination
