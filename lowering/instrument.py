"""Makes the copy of a `kernel` module that times itself.

The copy has the same kernels, and one more input: an array of int64 that is zero up to its log.
It holds a header, then `TOTALS` words and the latest sizes for each probe, then the log, of
`EVENT_WORDS` for each event. Those beyond `MOST_EVENTS` are in the totals only.
"""

from __future__ import annotations

from typing import Literal, NamedTuple

import numpy as np

from graphkiln.ir import kernel
from graphkiln.ir.attributes import Reference
from graphkiln.ir.core import RETURN, Block, Func, Location, Module, Op, Value
from graphkiln.ir.graph import control, sources
from graphkiln.ir.graph import elementwise as ew
from graphkiln.ir.graph.builder import GraphBuilder
from graphkiln.ir.signature import Input, Signature
from graphkiln.ir.sizes import Shape, Size, Symbolic, substitute, symbol
from graphkiln.ir.types import INT64, BufferType, TensorType, scalar_type
from graphkiln.lowering import costs

# The header: the number of events, and when the call began and ended.
EVENTS, BEGAN, ENDED = range(3)
# Runs, nanoseconds, operations and bytes.
TOTALS = 4
# Where the probe's totals are, the start, the end, operations and bytes.
EVENT_WORDS = 5
MOST_EVENTS = 100_000
_INTEGER = scalar_type(INT64)


class Probe(NamedTuple):
    """A timed place, whose words start `at`. `loop` is the number of the timed loop around it."""

    kind: Literal["kernel", "python", "loop"]
    name: str
    sources: tuple[Location, ...]
    extents: Shape
    at: int
    loop: int | None


class Instrumented(NamedTuple):
    module: Module
    probes: tuple[Probe, ...]
    log_at: int
    words: int


def instrument(module: Module) -> Instrumented:
    """`module` is taken over and changed."""
    entry, prober = module.entry, _Prober(module)
    prober.block(entry.body, None)
    entry.body.ops[:0] = prober.stamp(BEGAN)
    entry.body.ops[-1:-1] = prober.stamp(ENDED)
    words = prober.words + EVENT_WORDS * (MOST_EVENTS + 1)
    prober.counters.type = BufferType(words, INT64)
    signature = Signature.of(entry)
    entry.body.arguments.insert(len(signature.inputs), prober.counters)
    inputs = (*signature.inputs, Input("profile.counters", TensorType((words,), INT64), True))
    entry.attrs = {**entry.attrs, **signature._replace(inputs=inputs).to_attrs()}
    recorder = _recorder(prober.recorder.name, prober.counters.type, prober.words)
    copy = Module("kernel", [recorder, *module.functions.values()], module.data)
    return Instrumented(copy, tuple(prober.probes), prober.words, words)


class _Prober:
    def __init__(self, module: Module) -> None:
        self.functions = module.functions
        self.recorder = Reference(f"{module.entry.name}.record")
        self.counters = Value(BufferType(0, INT64))
        self.probes: list[Probe] = []
        self.words = ENDED + 1

    def stamp(self, at: int) -> list[Op]:
        now = Op(kernel.clock, (), [_INTEGER])
        return [now, Op(kernel.store, (now.result, self.counters), (), {"at": at})]

    def block(self, block: Block, loop: int | None) -> None:
        b, ops, block.ops = GraphBuilder(block), block.ops, []
        for op in ops:
            # A clock in an inner loop of scalar code would cost more than the loop.
            is_timed_loop = op.kind is control.while_ and loop is None
            inner = len(self.probes) if is_timed_loop else loop
            if is_timed_loop or op.kind in (kernel.launch, kernel.callback):
                self.timed(b, op, loop)
            else:
                block.ops.append(op)
            for region in op.regions:
                self.block(region, inner)

    def timed(self, b: GraphBuilder, op: Op, loop: int | None) -> None:
        probe, work = self.probe(op, loop)
        self.probes.append(probe)
        self.words += TOTALS + len(probe.extents)
        start = b.add(kernel.clock, (), [_INTEGER]).result
        b.block.ops.append(op)
        end = b.add(kernel.clock, (), [_INTEGER]).result
        operands = (self.counters, start, end)
        b.add(kernel.launch, operands, callee=self.recorder, sizes=(probe.at, *work))
        for at, extent in enumerate(probe.extents, probe.at + TOTALS):
            if isinstance(extent, Symbolic):
                b.add(kernel.store, (b.emit(sources.size, value=extent), self.counters), at=at)

    def probe(self, op: Op, loop: int | None) -> tuple[Probe, tuple[Size, Size]]:
        """With the operations and the bytes of one run."""
        place = (op.location,) if op.location else ()
        if op.kind is control.while_:
            return Probe("loop", "loop", place, (), self.words, loop), (0, 0)
        if op.kind is kernel.callback:
            key = op.attrs["key"]
            name = key.rpartition("_")[0] if isinstance(key, str) else key[0]
            return Probe("python", name.removeprefix("graph."), place, (), self.words, loop), (0, 0)
        function = self.functions[op.attrs["callee"].name]
        given = dict(zip(function.attrs["sizes"], op.attrs["sizes"], strict=True))
        sizes = costs.operations_in(function), costs.bytes_moved_by(function)
        operations, moved, *extents = (
            substitute(size, given) for size in (*sizes, *costs.extents_of(function))
        )
        lines = tuple(costs.sources_of(op, function))
        probe = Probe("kernel", function.name, lines, tuple(extents), self.words, loop)
        return probe, (operations, moved)


def _recorder(name: str, type_: BufferType, log_at: int) -> Func:
    """The kernel that adds one run of a probe to its totals and to the log."""
    b, names = GraphBuilder(Block([type_, _INTEGER, _INTEGER])), ("at", "operations", "bytes")
    counters, start, end = b.block.arguments
    probe, operations, moved = (b.emit(sources.size, value=symbol(x)) for x in names)

    def number(value: int) -> Value:
        return b.constant(np.int64(value))

    def increase(at: Size, amount: Value) -> Value:
        old = b.add(kernel.load, [counters], [_INTEGER], at=at).result
        b.add(kernel.store, (b.emit(ew.add, old, amount), counters), at=at)
        return old

    for k, amount in enumerate((number(1), b.emit(ew.subtract, end, start), operations, moved)):
        increase(symbol("at") + k, amount)
    slot = b.emit(ew.minimum, increase(EVENTS, number(1)), number(MOST_EVENTS))
    offset = b.emit(ew.multiply, slot, number(EVENT_WORDS))
    for at, word in enumerate((probe, start, end, operations, moved), log_at):
        b.add(kernel.store, (word, counters, offset), at=at)
    b.add(RETURN)
    return Func(name, b.block, (), {"sizes": names}, private=True)
