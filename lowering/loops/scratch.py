"""The part of the workspace that a kernel has to itself while it runs."""

from collections.abc import Sequence
from functools import partial

from graphkiln.ir import kernel
from graphkiln.ir.core import Op, Value
from graphkiln.ir.loops import helpers
from graphkiln.ir.loops.builder import LoopBuilder
from graphkiln.ir.loops.num import Num
from graphkiln.ir.sizes import Size, round_up, total
from graphkiln.ir.types import BufferType, memory_type
from graphkiln.lowering.loops.memory import plan_nest


class Scratch:
    def __init__(self, b: LoopBuilder, memory: Value, symbols: dict[str, Num]) -> None:
        self._b = b
        self._memory = memory
        self._symbols = symbols
        self.bytes: Size = 0

    def take(self, types: Sequence[BufferType]) -> list[Value]:
        """Memory for buffers of `types`. Inside a task, each thread has its own."""
        b = self._b
        sizes = [round_up(type_.size * type_.dtype.itemsize, b.target.alignment) for type_ in types]
        places = [(type_, total(sizes[:number])) for number, type_ in enumerate(types)]
        return self._take(places, total(sizes))

    def take_for_nest(self, nest: Op) -> dict[Value, Value]:
        """Memory for the buffers that `nest` allocates, which share it by their lifetimes."""
        offsets, size = plan_nest(nest, self._b.target.alignment)
        rows = [op.result for op in nest.walk() if op.kind is kernel.alloc]
        memories = self._take([(row.type, offsets[row]) for row in rows], size)
        return dict(zip(rows, memories, strict=True))

    def _take(self, places: Sequence[tuple[BufferType, Size]], share: Size) -> list[Value]:
        b, size = self._b, partial(self._b.size, symbols=self._symbols)
        start = size(self.bytes)
        if b.is_in_a_task and places:
            start += Num(b, b.call(helpers.WORKER)[0]) * size(share)
        self.bytes += share * (b.target.threads if b.is_in_a_task else 1)
        return [
            b.view(self._memory, start + size(offset), size(type_.size), memory_type(type_.dtype))
            for type_, offset in places
        ]
