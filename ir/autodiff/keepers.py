"""How a forward branch or loop hands on the values that its backward counterpart needs.

An array whose sizes are bound inside the region leaves it flat, and gets its shape back later.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Container, Sequence
from functools import partial

from graphkiln.ir.autodiff.passes import Passes
from graphkiln.ir.core import Attrs, Block, Op, Value
from graphkiln.ir.graph import control, indexing, views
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
    """Kept values go on tapes: carried arrays with a row for each pass, or flat stacks.

    Values of one type share a tape, but for those in `alone`. The loop makes `count` passes, and
    `capacity` is at least that. Loads are for the pass `turn`.
    """

    def __init__(self, builder: RuleBuilder, loop: Op, parent: Block) -> None:
        (self.region,) = loop.regions
        self.symbols = _bound_in(self.region).union(symbols_carried_by(loop))
        self.turn: Size = 0
        self.alone: Container[Value] = ()
        self._builder, self._loop, self._parent = builder, loop, parent
        self.passes = passes = Passes(loop, self.symbols)
        self.derived: dict[Value, Callable[[], Value]] = {}
        slots = zip(self.region.arguments, loop.operands[1:], self.region.yielded[1:], strict=True)
        for slot, (argument, first, following) in enumerate(slots):
            if slot in passes.steps:
                self.derived[argument] = partial(self._counter, first, passes.steps[slot])
            elif following is argument and first.type == argument.type:
                self.derived[argument] = partial(lambda value: value, first)
        self._tapes: dict[Value, Value] = {}
        self._columns: dict[Value, int] = {}
        self._offsets: dict[Value, Value] = {}
        self._before, self._head = Block(), Block()
        with builder.inside(self._before):
            counter, zero = Value(scalar_type(INT64)), builder.size(0)
        with builder.inside(self._head):
            self._number = builder.bind(counter)
            counted = self._carry(zero, counter, builder.size(self._number + 1))
        self.count = self.capacity = builder.bind(counted) if passes.count is None else passes.count

    def _counter(self, first: Value, step: Size) -> Value:
        return self._builder.apply("add", first, self._builder.size(step * self.turn))

    def _carry(self, first: Value, argument: Value, following: Value, shape: Shape = ()) -> Value:
        """One more carried value. Gives the last, whose shape is `shape` if that is given."""
        self._loop.operands += (first,)
        self.region.arguments.append(argument)
        self.region.ops[-1].operands += (following,)
        return _new_result(self._loop, TensorType(shape or argument.shape, argument.dtype))

    def keep(self, values: Sequence[Value]) -> None:
        # A row is written as soon as its value exists, so that this need not outlast an update.
        writes: dict[Op | None, Block] = defaultdict(Block)
        flat = [x for x in values if not self.symbols.isdisjoint(type_symbols(x.type))]
        with self._builder.inside(tail := Block()):
            for dtype in dict.fromkeys(x.dtype for x in flat):
                self._stack([x for x in flat if x.dtype == dtype])
        self.region.ops[-1:-1] = tail.ops
        in_rows = [*(x for x in values if x not in self._offsets), *self._offsets.values()]
        # Few tapes make little code, above all where an outer loop keeps them in turn.
        groups: dict[object, list[Value]] = defaultdict(list)
        for value in in_rows:
            groups[value if value in self.alone else value.type].append(value)
        self._keep_rows([*groups.values()], writes)
        ops = [*self._head.ops, *writes[None].ops]
        for op in self.region.ops:
            ops += [op, *writes[op].ops] if op in writes else [op]
        self.region.ops[:] = ops
        position = self._parent.ops.index(self._loop)
        self._parent.ops[position:position] = self._before.ops

    def _stack(self, values: Sequence[Value]) -> None:
        b, dtype = self._builder, values[0].dtype
        stack, used = Value(TensorType((b.fresh_symbol(),), dtype)), Value(scalar_type(INT64))
        with b.inside(self._before):
            nothing, zero = b.empty((0,), dtype), b.size(0)
        top: Size = b.bind(used)
        (pushed,) = _with_room(b, [stack], top + total(x.type.size for x in values))
        for value in values:
            size, self._offsets[value] = value.type.size, b.size(top)
            pushed = b.with_part(pushed, b.reshape(value, (size,)), 0, top, size)
            top += size
        self._carry(zero, used, b.size(top))
        self._tapes |= dict.fromkeys(
            values, self._carry(nothing, stack, pushed, (b.fresh_symbol(),))
        )

    def _keep_rows(self, groups: Sequence[list[Value]], writes: dict[Op | None, Block]) -> None:
        b, passes = self._builder, self.passes
        most = passes.most if passes.count is None else passes.count
        rows = [TensorType((len(x), *x[0].shape), x[0].dtype) for x in groups]
        if most is not None and not passes.exact:
            needed = most * total(row.size * row.dtype.itemsize for row in rows)
            most = most if isinstance(needed, int) and needed <= _MOST_SPARE_BYTES else None
        if most is None:
            lengths: Sequence[Size] = (_FIRST_ROWS, b.fresh_symbol(), b.fresh_symbol())
        else:
            lengths, self.capacity = (most,) * 3, most
        first, during, last = lengths
        arguments = [Value(TensorType((during, *row.shape), row.dtype)) for row in rows]
        with b.inside(self._head):
            grows = most is None and bool(groups)
            tapes = _with_room(b, arguments, self._number + 1) if grows else arguments
        order = {op: position for position, op in enumerate([None, *self.region.ops])}
        for group, row, argument, tape in zip(groups, rows, arguments, tapes, strict=True):
            for column, value in enumerate(sorted(group, key=lambda x: order[x.producer])):
                self._columns[value] = column
                with b.inside(writes[value.producer]):
                    place = _cell(tape.shape, self._number, column)
                    tape = b.emit(indexing.update, tape, value, **place)
            with b.inside(self._before):
                blank = b.empty((first, *row.shape), row.dtype)
            self._tapes |= dict.fromkeys(
                group, self._carry(blank, argument, tape, (last, *row.shape))
            )

    def rows(self, value: Value) -> Value:
        """What a value that is kept `alone` was in each pass, along a first axis."""
        return self._builder.reshape(tape := self._tapes[value], (tape.shape[0], *value.shape))

    def load(self, value: Value, type_: TensorType) -> Value:
        b, tape = self._builder, self._tapes[value]
        if value in self._columns:
            return b.emit(views.slice_, tape, **_cell(tape.shape, self.turn, self._columns[value]))
        start = b.bind(self.load(self._offsets[value], scalar_type(INT64)))
        return b.reshape(b.part(tape, 0, start, type_.size), type_.shape)


def _cell(shape: Shape, row: Size, column: int) -> Attrs:
    rest = shape[2:]
    return {
        "starts": (row, column, *(0 for _ in rest)),
        "steps": (1,) * len(shape),
        "sizes": (1, 1, *rest),
        "dropped": (0, 1),
    }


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
