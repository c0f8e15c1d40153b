"""Emits the scalar ops, loops and reductions of the `kernel` dialect, with explicit vectors.

Inside a vectorised loop a value is a vector if it depends on the loop's index, and else a scalar.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from copy import copy
from functools import partial
from typing import NamedTuple

from graphkiln.ir import kernel
from graphkiln.ir.attributes import Number
from graphkiln.ir.core import Op, Value
from graphkiln.ir.graph import sources
from graphkiln.ir.graph.elementwise import Elementwise, minimum
from graphkiln.ir.loops import ops
from graphkiln.ir.loops.builder import LoopBuilder
from graphkiln.ir.loops.num import Num
from graphkiln.ir.sizes import Size, coefficient, symbol
from graphkiln.ir.types import BOOL, I8, I64, INDEX, register_type
from graphkiln.lowering.loops import lookahead
from graphkiln.lowering.loops.accumulate import Accumulator, Position, State, accumulator
from graphkiln.lowering.loops.lanes import (
    SCALAR,
    Lanes,
    first_lanes,
    has_quick_masks,
    load_lanes,
    store_lanes,
)
from graphkiln.lowering.loops.overlap import needed_for_effects, work_to_do_early
from graphkiln.lowering.loops.positions import locate
from graphkiln.lowering.loops.scalars import bounded_index, by_one_test
from graphkiln.lowering.loops.schedule import Vectors
from graphkiln.lowering.loops.shuffles import interleaved
from graphkiln.lowering.loops.staging import Stager
from graphkiln.lowering.strides import (
    buffer_of,
    crosswise,
    interleaved_stores,
    is_direct,
    stride_surprises,
    usual_stride,
)
from graphkiln.lowering.work import LONGEST_WINDOW, MOST_WINDOW_WORK, most_tiny_work, work_in

# How many elements a lane adds up before its sum is passed on in float64.
_SUM_BLOCK = 64
_MOST_UNROLLED_COPIES, _MOST_UNROLLED_WORK = 8, 64


class Span(NamedTuple):
    """The part of a loop's range that is to be run. It starts at a multiple of the vector width."""

    start: Num
    stop: Num


Pass = Callable[[Num, State], State]


class NestEmitter:
    """With `unroll`, no tiny loop is left, so that buffers on the stack can become registers."""

    def __init__(self, b: LoopBuilder, *, unroll: bool = False) -> None:
        self.b = b
        self.unroll = unroll
        self.values: dict[Value, Num] = {}
        self.memories: dict[Value, Value] = {}
        self.symbols: dict[str, Num] = {}
        self.vectors: dict[Op, Vectors] = {}
        self.spans: dict[Op, Span] = {}
        self._stager = Stager()
        # The groups of stores that are made together, and those that wait for the rest of theirs.
        self._interleaved: dict[Op, list[Op]] = {}
        self._waiting: set[Op] = set()

    def size(self, size: Size) -> Num:
        return self.b.size(size, self.symbols)

    def name(self, size: Size) -> Size:
        """`size` if it is constant, and else a new symbol with its value."""
        if isinstance(size, int):
            return size
        name = f"#{len(self.symbols)}"
        self.symbols[name] = self.size(size)
        return symbol(name)

    def memory(self, buffer: Value) -> Value:
        return self.memories[buffer]

    def define(self, value: Value, number: Num) -> None:
        self.values[value] = number.as_unsigned(value.dtype.kind in "ub")

    def run(self, body: Iterable[Op], lanes: Lanes = SCALAR) -> None:
        for op in body:
            self.b.location = op.location or self.b.location
            self.emit(op, lanes)

    def emit(self, op: Op, lanes: Lanes) -> None:
        if isinstance(op.kind, Elementwise):
            lower = partial(op.kind.lower, *[self.values[x] for x in op.operands], **op.attrs)
            is_alone = op.kind is minimum and lanes.width == 1 and not self.b.target.bare_metal
            if is_alone and (bounded := bounded_index(op, minimum)):
                # The sooner a scatter's addresses are known, the more of its passes overlap.
                _, index, bound = (self.values[x] for x in bounded)
                self.define(op.result, by_one_test(index, bound, lower))
            else:
                self.define(op.result, lower())
        elif op.kind is kernel.load:
            loaded = self._load(op, lanes)
            self.define(op.result, loaded.differs(0) if op.result.dtype == BOOL else loaded)
        elif op.kind is kernel.store:
            self._store(op, lanes)
        elif op.kind is sources.constant:
            self.define(op.result, self._constant(op))
        elif op.kind is sources.size:
            size = self.b.exact_size(op.attrs["value"], self.symbols)
            if (step := coefficient(op.attrs["value"], lanes.loop)) != 0:
                numbers = self.b.lane_numbers(lanes.width).convert(I64)
                size += numbers * self.b.exact_size(step, self.symbols)
            self.define(op.result, size)
        elif op.kind is kernel.for_:
            self._map(op, lanes)
        elif op.kind is kernel.reduce:
            total = accumulator(self.b, op)
            self.define(op.result, total.result(self.reduce(op, total, lanes)))

    def _constant(self, op: Op) -> Num:
        array, type_ = op.attrs["value"], register_type(op.result.dtype)
        if not type_.is_float:
            return self.b.constant(array.item(), type_)
        bits = Number(int(array.view(f"u{array.itemsize}")), type_)
        return Num(self.b, self.b.pure(ops.constant, (), type_, {"value": bits}))

    def _load(self, op: Op, lanes: Lanes) -> Num:
        if op in self._stager.columns:
            tile, column = self._stager.columns[op]
            return tile.get(column)
        memory, at, stride = self.place(op, lanes)
        if not is_direct(op) and at.type.lanes == 1 and stride.known == 1 and not self.unroll:
            self._fetch_a_later_row(op, lanes)
        return load_lanes(self.b, memory, at, stride, lanes, usual_stride(op, lanes.loop))

    def _fetch_a_later_row(self, op: Op, lanes: Lanes) -> None:
        if (load := lookahead.index_load(op, self.b.target)) is None:
            return
        indices = buffer_of(load)
        now, last = self.size(load.attrs["at"]), self.size(indices.type.size - 1)
        index = self.b.load(
            self.memory(indices), (now + lookahead.INDICES_AHEAD).min(last).max(now)
        )
        offset = lookahead.with_index(op.operands[1], load, index, self.values)
        at = self.size(op.attrs["at"]) + offset.convert(INDEX)
        lookahead.fetch(self.b, self.memory(buffer_of(op)), at, lanes.width)

    def _store(self, op: Op, lanes: Lanes) -> None:
        def element(store: Op) -> Num:
            number = self.values[store.operands[0]]
            return number.convert(I8) if store.operands[0].dtype == BOOL else number

        if op in self._stager.columns:
            tile, column = self._stager.columns[op]
            tile.put(column, element(op))
        elif lanes.shuffles and (group := self._interleaved.get(op)):
            self._waiting.add(op)
            if self._waiting.issuperset(group):
                self._waiting.difference_update(group)
                memory, at, _ = self.place(group[0], lanes)
                self.b.store(
                    interleaved([element(x).spread(lanes.width) for x in group]), memory, at
                )
        else:
            store_lanes(self.b, element(op), *self.place(op, lanes), lanes)

    def place(self, op: Op, lanes: Lanes) -> tuple[Value, Num, Num]:
        buffer, *offsets = op.operands[op.kind is kernel.store :]
        at = self.size(op.attrs["at"])
        for offset in offsets:
            at += self.values[offset].convert(INDEX)
        stride = (
            usual_stride(op, lanes.loop)
            if lanes.as_usual
            else coefficient(op.attrs["at"], lanes.loop)
        )
        return self.memory(buffer), at, self.size(stride)

    def span(self, op: Op) -> Span:
        return self.spans.get(op) or Span(self.b.index(0), self.size(op.attrs["extent"]))

    def _repeat(self, op: Op, span: Span, step: int, body: Pass, state: State = ()) -> State:
        first, last = span.start.known, span.stop.known
        if first is not None and last is not None:
            passes, work = range(int(first), int(last), step), work_in(op.regions[0].ops)
            copies = len(passes) * (self.vectors[op].interleave if op in self.vectors else 1)
            tiny = most_tiny_work(self.b.target)
            # Once a small window is unrolled, the offsets of its taps leave the loop over channels.
            is_window = op.kind is kernel.reduce and op not in self.vectors
            is_window = is_window and len(passes) <= LONGEST_WINDOW
            most = min(MOST_WINDOW_WORK if is_window else _MOST_UNROLLED_WORK, tiny // 4)
            is_small = isinstance(work, int) and copies * work <= most
            is_tiny = isinstance(work, int) and len(passes) * max(work, 1) <= tiny
            if (self.unroll and is_tiny) or (is_small and copies <= _MOST_UNROLLED_COPIES):
                for position in passes:
                    state = body(self.b.index(position), state)
                return state
        return self.b.loop(*span, step, lambda at, *carried: body(at, carried), state)

    def _inner_passes(self, op: Op, span: Span, outer: Lanes, body: Pass, state: State) -> State:
        """Run a loop that is not vectorised itself, with a lane for each of `outer`."""
        if not outer.shuffles:
            return self._repeat(op, span, 1, body, state)
        if accesses := crosswise(op, outer.loop):
            return self._stager.run_in_blocks(self, op, accesses, span, outer, body, state)
        with self._stager.reading_early(self, op, outer):
            return self._repeat(op, span, 1, body, state)

    def _split(self, op: Op) -> tuple[Span, Span]:
        """The part of the span of `op` that whole passes cover, and the rest."""
        (start, stop), width, extent = self.span(op), self.vectors[op].width, op.attrs["extent"]
        if isinstance(extent, int) and extent % width == 0:
            return Span(start, stop), Span(self.b.index(extent), self.b.index(extent))
        if isinstance(extent, int) and op not in self.spans:
            end = self.b.index(extent - extent % width)
        else:
            end = stop - stop.as_unsigned().remainder(width)
        return Span(start, end), Span(end, stop)

    def _map(self, op: Op, outer: Lanes) -> None:
        index, extent, block = op.attrs["index"], op.attrs["extent"], op.regions[0]

        def body(at: Num, lanes: Lanes, carried: State = ()) -> State:
            self.symbols[index] = at
            self.values.update(zip(block.arguments, carried, strict=True))
            self.run(block.ops, lanes)
            return [self.values[x].spread(lanes.width) for x in block.yielded]

        if (vectors := self.vectors.get(op)) is None:
            first = [self.values[x].spread(outer.width) for x in op.operands]
            self._inner_passes(op, self.span(op), outer, lambda at, x: body(at, outer, x), first)
            return
        if vectors.lanes == 1:
            self._repeat(op, self.span(op), vectors.width, lambda at, _: self._rows(op, at))
            return
        count, wide, span = vectors.lanes, self._lanes(op, vectors.width), self.span(op)
        if wide.shuffles:
            self._interleaved.update(interleaved_stores(block.ops, index))
        may_overlap = vectors.may_overlap and not self.unroll
        if isinstance(extent, int) and extent % wide.width and may_overlap:
            # The last pass overlaps the one before, so that the body is compiled only once.
            self._vector_passes(op, span, wide, self.b.index(extent - wide.width))
            return
        whole, (start, stop) = self._split(op)
        last = None
        if not isinstance(extent, int) and not self.b.target.bare_metal:
            if may_overlap:
                start = (stop - span.start >= wide.width).where(stop, span.start)
                last = stop - wide.width
            # If an array is broadcast after all, the loop over last vectors does all the work.
            for surprise in stride_surprises(op.regions[0].walk(), index):
                start = self.size(surprise).equals(0).where(start, span.start)
            whole, wide = Span(span.start, start), wide._replace(as_usual=True)
        self._vector_passes(op, whole, wide, last)

        def masked(at: Num) -> None:
            at = self._reaching_back(at, span, count) if may_overlap else at
            body(at, Lanes(index, count, stop - at))

        if start.known is None:
            self.b.loop(start, stop, count, masked)
        else:
            for at in range(int(start.known), extent, count):
                body(self.b.index(at), Lanes(index, min(count, extent - at)))

    def _lanes(self, op: Op, width: int) -> Lanes:
        return Lanes(op.attrs["index"], width, shuffles=self.vectors[op].shuffles)

    def _reaching_back(self, at: Num, span: Span, lanes: int) -> Num:
        """Where masks are slow, a last vector starts early enough to be full, if it can."""
        return at if has_quick_masks(self.b.target) else at.min(span.stop - lanes).max(span.start)

    def _vector_passes(self, op: Op, span: Span, lanes: Lanes, last: Num | None = None) -> None:
        """Passes that would start beyond `last` start there."""
        body = op.regions[0].ops
        in_order = self.unroll or self.b.target.bare_metal
        early, passed_on = ([], []) if in_order else work_to_do_early(body)

        def prepare(at: Num) -> State:
            self.symbols[lanes.loop] = at.min(span.stop - lanes.width if last is None else last)
            self.run(early, lanes)
            return [self.values[value].spread(lanes.width) for value in passed_on]

        def one_pass(at: Num, prepared: State) -> State:
            following = prepare(at + lanes.width) if early else ()
            self.symbols[lanes.loop] = at if last is None else at.min(last)
            self.values.update(zip(passed_on, prepared, strict=True))
            self.run(needed_for_effects(body, passed_on), lanes)
            return following

        def all_passes() -> None:
            self._repeat(op, span, lanes.width, one_pass, prepare(span.start) if early else ())

        if early:
            self.b.branch(span.start < span.stop, all_passes)
        else:
            all_passes()

    def _rows(self, op: Op, first: Num) -> State:
        """Run several passes of `op` side by side, through the one reduction in its body."""
        body, last = op.regions[0].ops, self.size(op.attrs["extent"] - 1)
        (reduction,) = (inner for inner in body if inner.regions)
        rows = [copy(self) for _ in range(self.vectors[op].interleave)]
        for number, row in enumerate(rows):
            row.values = dict(self.values)
            row.symbols = {**self.symbols, op.attrs["index"]: (first + number).min(last)}
            row.run(body[: body.index(reduction)])
        totals = Accumulator(self.b, reduction, reduction.attrs["combine"], len(rows))
        for row, total in zip(rows, self.reduce(reduction, totals, SCALAR, rows), strict=True):
            row.define(reduction.result, total)
            row.run(body[body.index(reduction) + 1 :])
        return ()

    def _take(
        self, op: Op, total: Accumulator, at: Num, lanes: Lanes, state: State, fresh: Num | None
    ) -> State:
        index, body = op.attrs["index"], op.regions[0].ops
        self.symbols[index] = at
        self.run((x for x in body if not total.factors or x.results != (total.element,)), lanes)
        inputs = [self.values[x] for x in total.factors or (total.element,)]
        if isinstance(total, Position) and total.origin is not None:
            at = (at - total.origin).convert(total.position_type)
            if lanes.loop == index:
                at += self.b.lane_numbers(lanes.width).convert(total.position_type)
        return total.take(state, inputs, at, fresh)

    def reduce(
        self, op: Op, total: Accumulator, outer: Lanes, rows: Sequence[NestEmitter] = ()
    ) -> State:
        """The state of `total` after the span of `op`, with a lane for each of `outer`."""
        if isinstance(total, Position) and total.origin is None:
            return locate(self, op, total, outer)
        index = op.attrs["index"]

        def take(at: Num, lanes: Lanes, state: State, fresh: Num | None = None) -> State:
            if not rows:
                return self._take(op, total, at, lanes, state, fresh)
            pairs = zip(rows, state, strict=True)
            return [row._take(op, total, at, lanes, [part], fresh)[0] for row, part in pairs]

        if op not in self.vectors:
            return self._in_blocks(op, total, self.span(op), 1, outer, take)
        count, width, extent = self.vectors[op].lanes, self.vectors[op].width, op.attrs["extent"]
        whole, (end, stop) = self._split(op)
        state = self._in_blocks(op, total, whole, width, self._lanes(op, width), take)
        state = total.fold(state, count)
        if end.known is None:

            def masked(at: Num, *state: Num) -> State:
                first = self._reaching_back(at, whole._replace(stop=stop), count)
                lanes = Lanes(index, count, stop - first)
                fresh = first_lanes(stop - first, count)
                if first is not at:
                    fresh &= ~first_lanes(at - first, count)
                return take(first, lanes, state, fresh)

            state = self.b.loop(end, stop, count, masked, state)
        else:
            for at in range(int(end.known), extent, count):
                # The last vector reaches back over elements that have been taken already.
                redone = max(0, at + count - extent)
                fresh = self.b.lane_numbers(count) >= redone if redone else None
                state = take(self.b.index(at - redone), self._lanes(op, count), state, fresh)
        return total.fold(state, 1)

    def _in_blocks(
        self,
        op: Op,
        total: Accumulator,
        span: Span,
        step: int,
        lanes: Lanes,
        take: Callable[[Num, Lanes, State], State],
    ) -> State:
        def run(part: Span) -> State:
            def body(at: Num, state: State) -> State:
                return take(at, lanes, state)

            if op in self.vectors:
                return self._repeat(op, part, step, body, total.start(lanes.width))
            return self._inner_passes(op, part, lanes, body, total.start(lanes.width))

        extent, length = op.attrs["extent"], _SUM_BLOCK * step
        if not total.is_float_sum or self.unroll or (isinstance(extent, int) and extent <= length):
            return run(span)

        def block(at: Num, *state: Num) -> State:
            return total.absorb(state, run(Span(at, (at + length).min(span.stop))))

        return total.narrow(
            self.b.loop(*span, length, block, total.widen(total.start(lanes.width)))
        )
