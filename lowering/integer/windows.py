"""Copies windows of bytes to scratch, with a fill wherever they leave their array."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from typing import NamedTuple

from graphkiln.ir.core import Value
from graphkiln.ir.loops import ops
from graphkiln.ir.loops.builder import LoopBuilder
from graphkiln.ir.loops.num import Num
from graphkiln.ir.sizes import Size, coefficient, product, substitute, symbol, symbols_of
from graphkiln.ir.types import I8, MemRefType, RegisterType
from graphkiln.lowering.integer.tiles import is_baseline_arm
from graphkiln.lowering.kernels.spaces import Loop
from graphkiln.lowering.loops.contraction import merged
from graphkiln.lowering.loops.nests import NestEmitter

# A position, and the length of the axis that it must lie in.
Bound = tuple[Size, Size]

_MOVES_IN_A_PASS, _MOST_UNROLLED_RUNS = 8, 3


def load_word(b: LoopBuilder, memory: Value, at: Num, type_: RegisterType) -> Num:
    """Wider elements from bytes, at any address."""
    view = b.view(memory, at, type_.lanes, MemRefType(type_.scalar))
    kind = ops.load if type_.lanes == 1 else ops.vector_load
    return Num(b, b.emit(kind, [view, b.index(0).value], [type_], alignment=1).result)


def _store_word(b: LoopBuilder, value: Num, memory: Value, at: Num) -> None:
    view = b.view(memory, at, value.type.lanes, MemRefType(value.type.scalar))
    kind = ops.store if value.type.lanes == 1 else ops.vector_store
    b.emit(kind, [value.value, view, b.index(0).value], alignment=1)


def repeat(b: LoopBuilder, count: int, body: Callable[[Num, int], None], unrolled: int) -> None:
    """Run `body(base, offset)` for each `base + offset` below `count`, `unrolled` at a time."""
    whole = count - count % unrolled if count >= 2 * unrolled else 0

    def one_pass(base: Num) -> None:
        for offset in range(unrolled):
            body(base, offset)

    b.loop(0, whole, unrolled, one_pass)
    for offset in range(whole, count):
        body(b.index(0), offset)


class Windows(NamedTuple):
    """Each element is written `copies` times over."""

    emitter: NestEmitter
    source: Value
    scratch: Value
    fill: int
    copies: int = 1

    def gather(self, loops: Sequence[Loop], at: Size, bounds: Sequence[Bound], to: Num) -> None:
        """The elements at `at` as `loops` run, to consecutive bytes from `to` on."""
        b, names = self.emitter.b, {loop.name for loop in loops}
        if settled := [bound for bound in bounds if names.isdisjoint(symbols_of(bound))]:
            rest = [bound for bound in bounds if bound not in settled]
            b.branch(
                self._inside(settled),
                lambda: self.gather(loops, at, rest, to),
                lambda: self._fill(loops, to),
            )
        elif not bounds:
            self._copy(loops, at, to)
        elif not self._between_margins(loops, at, bounds, to):
            self._each(loops, to, lambda to: self.gather(loops[1:], at, bounds, to))

    def gather_one(self, loops: Sequence[Loop], at: Size, bounds: Sequence[Bound], to: Num) -> None:
        """`gather`, for a window that as a rule lies wholly inside."""
        if not bounds:
            self._copy(loops, at, to)
            return
        first, reach = {x.name: 0 for x in loops}, {x.name: x.extent - 1 for x in loops}
        corners = [(substitute(x, ends), n) for x, n in bounds for ends in (first, reach)]
        self.emitter.b.branch(
            self._inside(corners),
            lambda: self._copy(loops, at, to),
            lambda: self.gather(loops, at, bounds, to),
        )

    def _inside(self, bounds: Sequence[Bound]) -> Num:
        size = self.emitter.size
        return reduce(Num.__and__, (size(x).as_unsigned() < size(n) for x, n in bounds))

    def _bytes(self, loops: Sequence[Loop]) -> Size:
        return product(loop.extent for loop in loops) * self.copies

    def _each(
        self, loops: Sequence[Loop], to: Num, body: Callable[[Num], None], *, unroll: bool = False
    ) -> None:
        """Run the first of `loops`. `body` takes the place in scratch of one pass."""
        emitter, (name, extent) = self.emitter, loops[0]

        def one_pass(index: Num) -> None:
            emitter.symbols[name] = index
            body(to + index * emitter.size(self._bytes(loops[1:])))

        if unroll and isinstance(extent, int) and extent <= _MOST_UNROLLED_RUNS:
            for index in range(extent):
                one_pass(emitter.b.index(index))
        else:
            emitter.b.loop(0, emitter.size(extent), 1, one_pass)

    def _between_margins(
        self, loops: Sequence[Loop], at: Size, bounds: Sequence[Bound], to: Num
    ) -> bool:
        """If it is known which passes of the first loop lie inside, do those on their own."""
        (name, extent), *inner = loops
        for position, length in bounds:
            low = symbol(name) - position
            if isinstance(low, int) and isinstance(length, int) and isinstance(extent, int):
                start, stop = (min(max(end, 0), extent) for end in (low, low + length))
                pitch = self.emitter.size(self._bytes(inner))
                self._fill([Loop(name, start), *inner], to)
                if stop > start:
                    moved = substitute(at, {name: symbol(name) + start})
                    rest = [bound for bound in bounds if bound != (position, length)]
                    self.gather([Loop(name, stop - start), *inner], moved, rest, to + pitch * start)
                self._fill([Loop(name, extent - stop), *inner], to + pitch * stop)
                return True
        return False

    def _fill(self, loops: Sequence[Loop], to: Num) -> None:
        b, count = self.emitter.b, self._bytes(loops)
        if not isinstance(count, int):
            self._each(loops, to, lambda to: self._fill(loops[1:], to))
            return

        def move(at: Num, type_: RegisterType) -> None:
            word = int.from_bytes(bytes([self.fill & 0xFF]) * (type_.bits // 8), "little")
            _store_word(b, b.constant(word, type_), self.scratch, to + at)

        self._in_words(count, move)

    def _copy(self, loops: Sequence[Loop], at: Size, to: Num) -> None:
        emitter, b = self.emitter, self.emitter.b
        emitter.symbols.update((loop.name, b.index(0)) for loop in loops)
        runs = merged(loops, [at])
        if symbols_of(loop.extent for loop in runs[-1:]):
            runs = list(loops)
        if len(runs) > 1:
            self._each(runs, to, lambda to: self._copy(runs[1:], at, to), unroll=len(runs) == 2)
            return
        name, count = runs[0] if runs else Loop("", 1)
        # The maximum changes nothing, but keeps LLVM from making negative offsets of the padding.
        start, stride = emitter.size(at).max(0), coefficient(at, name)
        assert isinstance(count, int)

        def move(offset: Num, type_: RegisterType) -> None:
            word = load_word(b, self.source, start + offset, type_)
            _store_word(b, word, self.scratch, to + offset)

        def move_one(base: Num, offset: int) -> None:
            element = b.load(self.source, start + (base + offset) * emitter.size(stride))
            b.store(element.spread(self.copies), self.scratch, to + (base + offset) * self.copies)

        if stride == 1 and self.copies == 1:
            self._in_words(count, move)
        else:
            repeat(b, count, move_one, 4)

    def _in_words(self, count: int, move: Callable[[Num, RegisterType], None]) -> None:
        """Cover `count` bytes with the widest moves there are. The last one may overlap."""
        b, target = self.emitter.b, self.emitter.b.target
        if not count:
            return
        is_strict = target.architecture == "riscv32" or is_baseline_arm(target)
        width = min(1 if is_strict else max(target.vector_bytes, 4), 1 << count.bit_length() - 1)
        type_ = RegisterType(f"i{8 * width}") if width <= 8 else I8.with_lanes(width)
        if width == 8 and target.index_bits < 64:
            width, type_ = 4, RegisterType("i32")
        repeat(b, count // width, lambda k, n: move(k * width + n * width, type_), _MOVES_IN_A_PASS)
        if count % width:
            move(b.index(count - width), type_)
