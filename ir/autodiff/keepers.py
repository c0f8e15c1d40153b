"""How a forward branch or loop hands on the values that its backward counterpart needs.

An array whose sizes are bound inside the region leaves it flat, and gets its shape back later.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from graphkiln.ir.autodiff.passes import Passes
from graphkiln.ir.core import Block, Op, Value
from graphkiln.ir.graph import control, sources
from graphkiln.ir.graph.copier import symbols_bound_by, symbols_carried_by
from graphkiln.ir.graph.rule_builder import RuleBuilder
from graphkiln.ir.sizes import Shape, Size, total
from graphkiln.ir.types import INT64, TensorType, scalar_type, type_symbols

# A loop that may end early gets room for all its passes at once, if that takes no more bytes.
_MOST_SPARE_BYTES = 1 << 24
_FIRST_ROWS = 4


def _bound_in(region: Block) -> set[str]:
    return {name for op in region.ops for name in symbols_bound_by(op)}


def _new_result(op: Op, type_: TensorType) -> Value:
    op.results += (Value(type_, op),)
    return op.results[-1]


class ArmKeeper:
    """Each kept value is one more result of the branch, for which the other arm gives nothing."""

    def __init__(self, builder: RuleBuilder, branch: Op, arm: Block) -> None:
        self.region = arm
        self.symbols = _bound_in(arm)
        self.derived: dict[Value, Callable[[], Value]] = {}
        self._builder = builder
        self._branch = branch
        self._results: dict[Value, Value] = {}

    def keep(self, values: Sequence[Value]) -> None:
        b = self._builder
        for value in values:
            is_flat = not self.symbols.isdisjoint(type_symbols(value.type))
            for arm in self._branch.regions:
                end = arm.ops.pop()
                with b.inside(arm):
                    if arm is self.region:
                        given = b.reshape(value, (value.type.size,)) if is_flat else value
                    else:
                        given = b.empty((0,) if is_flat else value.shape, value.dtype)
                end.operands += (given,)
                arm.ops.append(end)
            type_ = TensorType((b.fresh_symbol(),), value.dtype) if is_flat else value.type
            self._results[value] = _new_result(self._branch, type_)

    def load(self, value: Value, type_: TensorType) -> Value:
        return self._builder.reshape(self._results[value], type_.shape)


class LoopKeeper:
    """Each kept value has a tape: a carried array with a row for each pass, or a flat stack.

    The loop makes `count` passes, and `capacity` is at least that. Loads are for the pass `turn`.
    """

    def __init__(self, builder: RuleBuilder, loop: Op, parent: Block) -> None:
        (self.region,) = loop.regions
        self.symbols = _bound_in(self.region).union(symbols_carried_by(loop))
        self.turn: Size = 0
        self._builder, self._loop, self._parent = builder, loop, parent
        self._passes = passes = Passes(loop, self.symbols)
        self.derived: dict[Value, Callable[[], Value]] = {}
        slots = zip(self.region.arguments, loop.operands[1:], self.region.yielded[1:], strict=True)
        for slot, (argument, first, following) in enumerate(slots):
            if slot in passes.steps:
                self.derived[argument] = partial(self._counter, first, passes.steps[slot])
            elif following is argument and first.type == argument.type:
                self.derived[argument] = partial(lambda value: value, first)
        self._tapes: dict[Value, Value] = {}
        self._offsets: dict[Value, Value] = {}
        self._before, self._head = Block(), Block()
        with builder.inside(self._before):
            counter, zero = Value(scalar_type(INT64)), builder.size(0)
        with builder.inside(self._head):
            self._number = builder.bind(counter)
            counted = self._carry(zero, counter, builder.size(self._number + 1))
        entered = loop.operands[0].producer
        is_entered = entered and entered.kind is sources.constant and entered.attrs["value"]
        known = passes.most if passes.exact and is_entered else None
        self.count = self.capacity = builder.bind(counted) if known is None else known

    def _counter(self, first: Value, step: Size) -> Value:
        return self._builder.apply("add", first, self._builder.size(step * self.turn))

    def _carry(self, first: Value, argument: Value, following: Value, shape: Shape = ()) -> Value:
        """One more carried value. Gives the last, whose shape is `shape` if that is given."""
        self._loop.operands += (first,)
        self.region.arguments.append(argument)
        self.region.ops[-1].operands += (following,)
        return _new_result(self._loop, TensorType(shape or argument.shape, argument.dtype))

    def has_rows(self, value: Value) -> bool:
        return self.symbols.isdisjoint(type_symbols(value.type))

    def keep(self, values: Sequence[Value]) -> None:
        # Each value is written as soon as it exists, so that it need not outlast an update.
        writes = {value.producer: Block() for value in values}
        for value in values:
            if not self.has_rows(value):
                self._keep_flat(value, writes[value.producer])
        in_rows = [*filter(self.has_rows, values), *self._offsets.values()]
        self._keep_rows(in_rows, writes)
        ops = [*self._head.ops, *writes.get(None, Block()).ops]
        for op in self.region.ops:
            ops += [op, *writes[op].ops] if op in writes else [op]
        self.region.ops[:] = ops
        position = self._parent.ops.index(self._loop)
        self._parent.ops[position:position] = self._before.ops

    def _keep_flat(self, value: Value, writes: Block) -> None:
        b, size = self._builder, value.type.size
        stack, used = Value(TensorType((b.fresh_symbol(),), value.dtype)), Value(scalar_type(INT64))
        with b.inside(self._before):
            nothing, zero = b.empty((0,), value.dtype), b.size(0)
        with b.inside(writes):
            start = b.bind(used)
            (grown,) = _with_room(b, [stack], start + size)
            pushed = b.with_part(grown, b.reshape(value, (size,)), 0, start, size)
            self._carry(zero, used, b.size(start + size))
        self._tapes[value] = self._carry(nothing, stack, pushed, (b.fresh_symbol(),))
        self._offsets[value] = used

    def _keep_rows(self, values: Sequence[Value], writes: dict[Op | None, Block]) -> None:
        b, most = self._builder, self._passes.most
        if most is not None and not self._passes.exact:
            needed = most * total(x.type.size * x.dtype.itemsize for x in values)
            most = most if isinstance(needed, int) and needed <= _MOST_SPARE_BYTES else None
        if most is None:
            rows: Sequence[Size] = (_FIRST_ROWS, b.fresh_symbol(), b.fresh_symbol())
        else:
            rows, self.capacity = (most,) * 3, most
        first, during, last = rows
        arguments = [Value(TensorType((during, *x.shape), x.dtype)) for x in values]
        with b.inside(self._head):
            grows = most is None and bool(values)
            tapes = _with_room(b, arguments, self._number + 1) if grows else arguments
        for value, argument, tape in zip(values, arguments, tapes, strict=True):
            with b.inside(self._before):
                blank = b.empty((first, *value.shape), value.dtype)
            with b.inside(writes.setdefault(value.producer, Block())):
                written = b.with_part(tape, value, 0, self._number)
            self._tapes[value] = self._carry(blank, argument, written, (last, *value.shape))

    def rows(self, value: Value) -> Value:
        """The tape of a kept value that `has_rows`."""
        return self._tapes[value]

    def load(self, value: Value, type_: TensorType) -> Value:
        b, tape = self._builder, self._tapes[value]
        if value not in self._offsets:
            return b.part(tape, 0, self.turn)
        start = b.bind(b.part(self._tapes[self._offsets[value]], 0, self.turn))
        return b.reshape(b.part(tape, 0, start, type_.size), type_.shape)


def _with_room(b: RuleBuilder, tapes: Sequence[Value], length: Size) -> Sequence[Value]:
    """Tapes of one length, which at least doubles if it is less than `length`."""
    is_full = b.apply("less", b.size(tapes[0].shape[0]), b.size(length))
    with b.inside(Block()) as grow:
        extended = ([x, b.empty((length, *x.shape[1:]), x.dtype)] for x in tapes)
        b.add(control.yield_, [b.concatenate(parts, 0) for parts in extended])
    with b.inside(Block()) as stay:
        b.add(control.yield_, tapes)
    rows = b.fresh_symbol()
    types = [TensorType((rows, *x.shape[1:]), x.dtype) for x in tapes]
    return b.add(control.if_, [is_full], types, [grow, stay]).results
