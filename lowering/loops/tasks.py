"""Emits a kernel's nest as tasks for the thread pool.

How a reduction is split depends on its size alone, so no result depends on the number of threads.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from graphkiln.ir import kernel
from graphkiln.ir.core import Op
from graphkiln.ir.loops.builder import LoopBuilder
from graphkiln.ir.loops.num import Num
from graphkiln.ir.sizes import Size, ceildiv, floordiv, maximum, minimum
from graphkiln.ir.types import I1, I8
from graphkiln.lowering.loops.accumulate import State, accumulator
from graphkiln.lowering.loops.chunks import split_rows
from graphkiln.lowering.loops.jamming import jam_neighbours
from graphkiln.lowering.loops.lanes import SCALAR
from graphkiln.lowering.loops.nests import NestEmitter, Span
from graphkiln.lowering.loops.ordering import reorder_loops
from graphkiln.lowering.loops.schedule import native_lanes, plan_vectors
from graphkiln.lowering.loops.scratch import Scratch
from graphkiln.lowering.loops.streaming import stream_columns
from graphkiln.lowering.work import work_in

# Vector instructions that make a task worth the microsecond that handing it over takes.
_TASK_WORK = 12_000
_TASKS_PER_THREAD = 8
_MOST_PARTIAL_RESULTS = 32


def run_tasks(
    b: LoopBuilder, count: Size, symbols: dict[str, Num], body: Callable[[Num], None]
) -> None:
    if count == 1 or b.target.threads == 1:
        b.loop(0, b.size(count, symbols), 1, body)
    else:
        b.parallel(b.size(count, symbols), body)


def emit_nest(emitter: NestEmitter, scratch: Scratch, ops: Sequence[Op]) -> None:
    b = emitter.b
    for op in jam_neighbours(split_rows(reorder_loops(ops, b.target), b.target), b.target):
        worth = (
            floordiv(work_in([op]), _TASK_WORK * native_lanes([op], b.target)) if op.regions else 0
        )
        worth, op = emitter.name(worth), stream_columns(op, b.target, emitter.name)
        emitter.vectors = plan_vectors([op], b.target, shuffles=True)
        if op.kind is kernel.for_ and b.target.threads > 1:
            if isinstance(worth, int) and worth > b.target.threads:
                worth -= worth % b.target.threads
            _split_map(emitter, scratch, op, minimum(worth, _TASKS_PER_THREAD * b.target.threads))
        elif op.kind is kernel.reduce and not b.target.bare_metal:
            _split_reduction(emitter, scratch, op, minimum(worth, _MOST_PARTIAL_RESULTS))
        elif op.kind is kernel.alloc:
            (emitter.memories[op.result],) = scratch.take([op.result.type])
        else:
            emitter.memories.update(scratch.take_for_nest(op))
            emitter.run([op])


def _chunk(emitter: NestEmitter, op: Op, parts: Size) -> Size:
    """The length of each of at most `parts` chunks of a loop, in whole vectors."""
    width = emitter.vectors[op].width if op in emitter.vectors else 1
    passes = ceildiv(ceildiv(op.attrs["extent"], width), emitter.name(maximum(parts, 1)))
    return emitter.name(maximum(passes, 1)) * width


def _restrict(emitter: NestEmitter, op: Op, chunk: Size, number: Num) -> None:
    start = number * emitter.size(chunk)
    emitter.spans[op] = Span(
        start, (start + emitter.size(chunk)).min(emitter.size(op.attrs["extent"]))
    )


def _independent_loops(emitter: NestEmitter, op: Op) -> list[Op]:
    """The outer loops of a nest whose passes can be shared out in any way."""
    chain = []
    while True:
        if not op.attrs["ordered"]:
            chain.append(op)
        inner = [x for x in op.regions[0].ops if x.regions or x.kind is kernel.store]
        if op in emitter.vectors or len(inner) != 1 or inner[0].kind is not kernel.for_:
            return chain[:2]
        op = inner[0]


def _split_map(emitter: NestEmitter, scratch: Scratch, op: Op, wanted: Size) -> None:
    chunks: list[tuple[Op, Size, Size]] = []
    tasks: Size = 1
    # An ordered loop around the split one would make each task walk all of memory.
    for loop in [] if op.attrs["ordered"] else _independent_loops(emitter, op):
        parts = floordiv(wanted, tasks)
        if isinstance(parts, int) and parts < 2:
            break
        chunk = _chunk(emitter, loop, parts)
        count = emitter.name(ceildiv(loop.attrs["extent"], chunk))
        chunks.append((loop, chunk, count))
        tasks *= count
    if tasks == 1:
        chunks = []

    def task(number: Num) -> None:
        for loop, chunk, count in reversed(chunks):
            passes = emitter.size(count).as_unsigned()
            _restrict(emitter, loop, chunk, number.remainder(passes))
            number = number.quotient(passes)
        emitter.memories.update(scratch.take_for_nest(op))
        emitter.run([op])

    run_tasks(emitter.b, tasks, emitter.symbols, task)


def _split_reduction(emitter: NestEmitter, scratch: Scratch, op: Op, wanted: Size) -> None:
    b, total = emitter.b, accumulator(emitter.b, op)
    if isinstance(wanted, int) and wanted < 2:
        emitter.memories.update(scratch.take_for_nest(op))
        emitter.run([op])
        return
    chunk, start = _chunk(emitter, op, wanted), total.start(1)
    count = ceildiv(op.attrs["extent"], chunk)
    stored = [I8 if x.type == I1 else x.type for x in start]
    partials = [b.stack_memory(type_, _MOST_PARTIAL_RESULTS) for type_ in stored]

    def task(number: Num) -> None:
        _restrict(emitter, op, chunk, number)
        emitter.memories.update(scratch.take_for_nest(op))
        for part, memory in zip(emitter.reduce(op, total, SCALAR), partials, strict=True):
            b.store(part.convert(memory.type.element), memory, number)

    def merge(number: Num, *state: Num) -> State:
        parts = zip(start, partials, strict=True)
        partial = [
            b.load(memory, number).convert(x.type, unsigned=x.unsigned) for x, memory in parts
        ]
        return total.absorb(state, partial)

    run_tasks(b, count, emitter.symbols, task)
    merged = b.loop(0, emitter.size(count), 1, merge, total.widen(start))
    emitter.define(op.result, total.result(total.narrow(merged)))
