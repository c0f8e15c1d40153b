"""The part of the workspace that a kernel has to itself while it runs."""

from collections.abc import Sequence

from graphkiln.ir.core import Value
from graphkiln.ir.loops import helpers
from graphkiln.ir.loops.builder import LoopBuilder
from graphkiln.ir.loops.num import Num
from graphkiln.ir.sizes import Size, round_up, total
from graphkiln.ir.types import BufferType, memory_type


class Scratch:
    def __init__(self, b: LoopBuilder, memory: Value, symbols: dict[str, Num]) -> None:
        self._b = b
        self._memory = memory
        self._symbols = symbols
        self.bytes: Size = 0

    def take(self, types: Sequence[BufferType], *, parallel: bool) -> list[Value]:
        """Memory for buffers of `types`. If `parallel`, each thread has its own."""
        b = self._b
        sizes = [round_up(type_.size * type_.dtype.itemsize, b.target.alignment) for type_ in types]
        share, start = total(sizes), b.size(self.bytes, self._symbols)
        if parallel and types:
            start += Num(b, b.call(helpers.WORKER)[0]) * b.size(share, self._symbols)
        self.bytes += share * (b.target.threads if parallel else 1)
        memories = []
        for type_, size in zip(types, sizes, strict=True):
            count = b.size(type_.size, self._symbols)
            memories.append(b.view(self._memory, start, count, memory_type(type_.dtype)))
            start += b.size(size, self._symbols)
        return memories
