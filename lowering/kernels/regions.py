"""Branches and loops. Scalars and changing sizes pass in registers, and each array has a home."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from graphkiln.ir.core import Block, Op, Value, free_values
from graphkiln.ir.graph import control, sources
from graphkiln.ir.graph.versions import versions
from graphkiln.ir.sizes import Size, Symbolic
from graphkiln.lowering.kernels.ownership import Ownership
from graphkiln.lowering.kernels.places import Stored

# Pairs of a value's position and an axis whose size is not known before the region has run.
Varying = list[tuple[int, int]]


class Regions:
    def __init__(
        self, memory: Ownership, lower_block: Callable[[Block], None], symbols: Iterable[str]
    ) -> None:
        self.memory = memory
        self.writer, self.places, self.builder = memory.writer, memory.places, memory.writer.builder
        self.lower_block = lower_block
        self.symbols = set(symbols)

    def branch(self, op: Op, live: Iterable[Value]) -> None:
        varying, outer = self._varying(op.results), set(free_values(op))
        homes: list[Value] = []
        for slot, result in enumerate(op.results):
            if result.shape:
                varies = any(position == slot for position, _ in varying)
                held = self._earlier_home(result, outer, live, homes, varies=varies)
                homes.append(held or self._new_home(result, varies=varies))
        arms = []
        for old in op.regions:
            with self._inside(Block(), homes) as arm:
                self.lower_block(old)
                self._deliver(old.yielded, homes)
                self.builder.add(control.yield_, self._registers(old.yielded, varying))
            arms.append(arm)
        types = [x.type for x in arms[0].yielded]
        branch = self.builder.add(op.kind, self.places.registers(op.operands), types, arms)
        self._receive(op.results, branch.results, homes, varying)

    def _earlier_home(
        self,
        result: Value,
        outer: set[Value],
        live: Iterable[Value],
        taken: list[Value],
        *,
        varies: bool,
    ) -> Value | None:
        """The buffer that holds a version of `result` from before the branch, if it is free."""
        for value in versions(result):
            if value in outer and value.shape and (varies or value.type.size == result.type.size):
                buffer = self.memory.reusable(value, result, varying=varies)
                is_free = value not in live or buffer in self.memory.reserved
                if buffer and is_free and buffer not in taken:
                    self.memory.vacate(buffer, live)
                    return buffer
        return None

    def _new_home(self, result: Value, *, varies: bool) -> Value:
        if varies:
            return self.writer.allocate(0, result.dtype, resizable=True)
        return self.writer.allocate(result.type.size, result.dtype)

    def loop(self, op: Op, live: Iterable[Value]) -> None:
        (old,), (condition, *first) = op.regions, op.operands
        varying = sorted({*self._varying(old.arguments), *self._varying(op.results)})
        inside = [x for x in free_values(Op(op.kind, regions=op.regions)) if x.shape]
        arrays = [slot for slot, value in enumerate(first) if value.shape]
        homes = []
        for done, slot in enumerate(arrays, 1):
            survivors = dict.fromkeys([*live, *inside, *(first[later] for later in arrays[done:])])
            varies = any(position == slot for position, _ in varying)
            homes.append(
                self.memory.claim(first[slot], op.results[slot], survivors, varying=varies)
            )
        carried = self._registers(first, varying)
        types = [x.type for x in carried]
        with self._inside(Block(types), homes) as body:
            self._receive(old.arguments, body.arguments, homes, varying)
            self.lower_block(old)
            again, *following = old.yielded
            self._deliver(following, homes)
            registers = [self.places.scalars[again], *self._registers(following, varying)]
            self.builder.add(control.yield_, registers)
        operands = [self.places.scalars[condition], *carried]
        loop = self.builder.add(op.kind, operands, types, [body], **op.attrs)
        self._receive(op.results, loop.results, homes, varying)

    def _is_new_symbol(self, size: Size) -> bool:
        return (
            isinstance(size, Symbolic) and size.name is not None and size.name not in self.symbols
        )

    def _varying(self, receivers: Sequence[Value]) -> Varying:
        return [
            (slot, axis)
            for slot, value in enumerate(receivers)
            for axis, size in enumerate(value.shape)
            if self._is_new_symbol(size)
        ]

    def _deliver(self, values: Sequence[Value], homes: list[Value]) -> None:
        self.memory.deliver([value for value in values if value.shape], homes)

    def _registers(self, values: Sequence[Value], varying: Varying) -> list[Value]:
        sizes = (values[slot].shape[axis] for slot, axis in varying)
        return [
            *self.places.registers(values),
            *(self.builder.emit(sources.size, value=n) for n in sizes),
        ]

    def _receive(
        self,
        receivers: Sequence[Value],
        registers: Sequence[Value],
        homes: list[Value],
        varying: Varying,
    ) -> None:
        register, home = iter(registers), iter(homes)
        for value in receivers:
            if value.shape:
                self.places.stored[value] = Stored(next(home))
            else:
                self.places.scalars[value] = next(register)
        for (slot, axis), actual in zip(varying, register, strict=True):
            if self._is_new_symbol(size := receivers[slot].shape[axis]):
                self.symbols.add(str(size))
                self.builder.add(control.bind, [actual], symbol=str(size))

    @contextmanager
    def _inside(self, block: Block, homes: list[Value]) -> Iterator[Block]:
        outer = self.places.stored, self.writer.owned, self.symbols, self.builder.location
        self.places.stored, self.writer.owned = dict(self.places.stored), set(homes)
        self.symbols = set(self.symbols)
        with self.builder.inside(block):
            yield block
        self.places.stored, self.writer.owned, self.symbols, self.builder.location = outer
