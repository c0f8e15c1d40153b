"""Adds a check before each op whose preconditions do not follow from what the graph has tested.

Nothing in the graph is taken on trust: a check of its own counts for what its condition computes.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import partial, reduce

from graphkiln.formats.saved_model.confinement.knowledge import LARGEST_INTEGER, Knowledge, Range
from graphkiln.formats.saved_model.confinement.loops import counters
from graphkiln.formats.saved_model.confinement.names import with_distinct_symbols
from graphkiln.formats.saved_model.confinement.preconditions import (
    Precondition,
    padded_shape,
    preconditions,
)
from graphkiln.ir.core import Block, Module, Op, Value, require
from graphkiln.ir.graph import control, sources
from graphkiln.ir.graph import elementwise as ew
from graphkiln.ir.graph.builder import GraphBuilder
from graphkiln.ir.graph.composites import composite
from graphkiln.ir.sizes import (
    SYMBOL_LIMIT,
    Call,
    Monomial,
    Shape,
    Size,
    Symbolic,
    product,
    symbol,
    terms_of,
)
from graphkiln.ir.symbols import bare_symbols, mentioned_symbols
from graphkiln.ir.types import FLOAT64, INT64

# The errors of the added checks, by keys that are no identifiers, and so none of a saved graph's.
_DAMAGED, _TOO_LARGE = "damaged graph", "too large"
ERRORS: dict[str, type[Exception]] = {_DAMAGED: ValueError, _TOO_LARGE: MemoryError}

# The bytes of so many elements, with a tile's padding, still fit in an int64.
_MOST_ELEMENTS = 2**56
# Below the limit of symbols, so that a count such as `n + 1` needs no check of its own.
_LONGEST_INPUT_AXIS = SYMBOL_LIMIT // 2


def confine(module: Module) -> Module:
    """A copy of a verified graph that either fails a check or stays within its buffers."""
    module = with_distinct_symbols(module)
    body = module.entry.body
    _Confiner(bare_symbols(body.arguments), _symbols_in_sizes(body)).entry(body)
    return module


def _symbols_in_sizes(body: Block) -> set[str]:
    """Those that do more than to be turned back into scalars."""
    ops = (
        op
        for op in body.walk()
        if op.kind is not sources.size or not getattr(op.attrs["value"], "name", None)
    )
    return set().union(*map(mentioned_symbols, ops))


def _sizes_in(attr: object) -> Iterator[Size]:
    if type(attr) is tuple:
        for item in attr:
            yield from _sizes_in(item)
    elif isinstance(attr, int | Symbolic):
        yield attr


class _Confiner:
    def __init__(self, given: Sequence[str], in_sizes: set[str]) -> None:
        self._in_sizes = in_sizes
        self._given = given
        self._scope = set(given)
        self._known = Knowledge()
        self._b = GraphBuilder()

    def entry(self, body: Block) -> None:
        ops, body.ops, self._b.block = body.ops, [], body
        self._b.location = ops[0].location
        for name in self._given:
            # Knowledge would take this for granted.
            self._check(self._at_most(symbol(name), _LONGEST_INPUT_AXIS), _TOO_LARGE)
            self._known.assume(_LONGEST_INPUT_AXIS - symbol(name))
        for argument in body.arguments:
            self._array(argument.shape)
        self._ops(ops[:-1])
        body.ops.append(ops[-1])

    def _ops(self, ops: Iterable[Op]) -> None:
        for op in ops:
            self._b.location = op.location or self._b.location
            if op.regions:
                self._regions(op)
            elif op.kind is control.bind:
                self._bind(op)
            else:
                self._simple(op)
            self._b.block.ops.append(op)

    def _simple(self, op: Op) -> None:
        needs = preconditions(op, set(self._given))
        for size in _sizes_in(tuple(op.attrs.values())):
            self._fit(size, LARGEST_INTEGER)
        for need in needs:
            self._meet(need)
        for shape in (*(result.shape for result in op.results), padded_shape(op)):
            self._array(shape)
        if op.kind is control.check:
            self._known.assume_condition(op.operands[0])

    def _bind(self, op: Op) -> None:
        name, (value,), b = op.attrs["symbol"], op.operands, self._b
        lows, highs = self._known.range_of(value)
        may_be_low = not any(map(self._known.proves, lows))
        may_be_high = not any(self._known.proves(SYMBOL_LIMIT - high) for high in highs)
        if (may_be_low or may_be_high) and name not in self._in_sizes:
            # Most such binds are pruned later, which a check would prevent.
            value = b.emit(ew.maximum, value, self._value(0))
            op.operands = (b.emit(ew.minimum, value, self._value(SYMBOL_LIMIT)),)
        elif may_be_low or may_be_high:
            ends = self._at_most(0, value), self._at_most(value, SYMBOL_LIMIT)
            self._check(b.emit(ew.bitwise_and, *ends), _DAMAGED, "a size is out of range")
        self._known.bind(symbol(name), op.operands[0])
        self._scope.add(name)

    def _regions(self, op: Op) -> None:
        if op.kind is composite:
            # Its checks always run, and its symbols stay in scope. A lowering may replace its
            # results, of whose values nothing is therefore known.
            return self._region(op.regions[0], self._known, self._scope)
        arms = [Knowledge(self._known) for _ in op.regions]
        if op.kind is control.if_:
            for known, holds in zip(arms, (True, False), strict=True):
                known.assume_condition(op.operands[0], holds=holds)
        elif op.kind is control.while_:
            arms = [self._in_each_pass(op)]
        for region, known in zip(op.regions, arms, strict=True):
            self._region(region, known, set(self._scope), self._receivers(op))
        self._scope.update(bare_symbols(op.results))

    def _receivers(self, op: Op) -> list[tuple[int, int]]:
        """The slots, counted from the end, and the axes whose sizes become new symbols."""
        carried = op.regions[0].arguments if op.kind is control.while_ else []
        return [
            (slot, axis)
            for values in (carried, op.results)
            for slot, value in enumerate(values, -len(values))
            for axis, size in enumerate(value.shape)
            if isinstance(size, Symbolic) and size.name and size.name not in self._scope
        ]

    def _pass_on(self, values: Sequence[Value], receivers: Iterable[tuple[int, int]]) -> None:
        for slot, axis in receivers:
            self._at_most_the_limit(values[slot].shape[axis])

    def _in_each_pass(self, loop: Op) -> Knowledge:
        self._pass_on(loop.operands, self._receivers(loop))
        entered = Knowledge(self._known)
        entered.assume_condition(loop.operands[0])
        for counter, (lows, highs) in list(counters(loop, entered, self._scope, self._in_sizes)):
            if loop.attrs.get("counted") and highs:
                # One check here spares one in each pass.
                self._at_most_the_limit(highs[0])
                entered.assume(SYMBOL_LIMIT - highs[0])
            entered.narrow(counter, Range(lows, highs))
        return entered

    def _region(
        self,
        block: Block,
        known: Knowledge,
        scope: set[str],
        receivers: Iterable[tuple[int, int]] = (),
    ) -> None:
        outer = self._known, self._scope
        self._known, self._scope = known, scope
        scope.update(bare_symbols(block.arguments))
        (*ops, end), block.ops = block.ops, []
        with self._b.inside(block):
            self._ops(ops)
            self._pass_on(end.operands, receivers)
        block.ops.append(end)
        self._known, self._scope = outer

    def _at_most_the_limit(self, size: Size) -> None:
        if not self._known.proves(SYMBOL_LIMIT - size):
            self._check(self._at_most(size, SYMBOL_LIMIT), _TOO_LARGE)
            self._known.assume(SYMBOL_LIMIT - size)

    def _array(self, shape: Shape) -> None:
        for size in shape:
            self._fit(size, LARGEST_INTEGER)
        self._meet(Precondition("an array has a negative size", shape))
        self._fit(product(shape), _MOST_ELEMENTS)

    def _meet(self, need: Precondition) -> None:
        known, waiver = self._known, need.waiver
        slacks = [slack for slack in dict.fromkeys(need.slacks) if not known.proves(slack)]
        if slacks and waiver is not None:
            waiver = tuple(slack for slack in waiver if not known.proves(slack))
            if not waiver:
                return
            if any(known.proves(-slack - 1) for slack in waiver):
                waiver = None
            elif len(waiver) == 1:
                unwaived = known.given([-waiver[0] - 1])
                slacks = [slack for slack in slacks if not unwaived.proves(slack)]
        if not slacks:
            return
        ok = self._none_negative(slacks)
        if waiver is None:
            for slack in slacks:
                known.assume(slack)
        else:
            ok = self._b.emit(ew.bitwise_or, ok, self._none_negative(waiver))
        self._check(ok, _DAMAGED, need.problem)

    def _fit(self, size: Size, most: int) -> None:
        """Make sure that the absolute values of the terms add up to no more than `most`."""
        terms = dict(terms_of(size))
        room = most - abs(terms.pop((), 0))
        require(room >= 0, f"the size {size!s:.60} is too large")
        for call in (factor for term in terms for factor in term if isinstance(factor, Call)):
            for argument in call.arguments:
                self._fit(argument, LARGEST_INTEGER)
        if sum(abs(count) * self._known.largest(term) for term, count in terms.items()) <= room:
            return
        for term, count in terms.items():
            # A power of two, so that one check serves many sizes.
            largest = (1 << (room // (len(terms) * abs(count))).bit_length()) // 2
            if self._known.largest(term) > largest:
                self._check(self._is_small(term, largest), _TOO_LARGE)
                self._known.limit(term, largest)

    def _is_small(self, term: Monomial, largest: int) -> Value:
        b, factors = self._b, [self._b.emit(sources.size, value=symbol(name)) for name in term]
        if len(term) == 1 and not isinstance(term[0], Call):
            return self._at_most(factors[0], largest)
        # A float does not wrap around, and the strict test leaves room for its rounding.
        reals = (b.emit(ew.cast, factor, dtype=FLOAT64) for factor in factors)
        reach = b.emit(ew.absolute, reduce(partial(b.emit, ew.multiply), reals))
        return b.emit(ew.less, reach, b.constant(largest * (1 - 2**-30), FLOAT64))

    def _none_negative(self, slacks: Iterable[Size]) -> Value:
        tests = [self._at_most(0, slack) for slack in slacks]
        return reduce(partial(self._b.emit, ew.bitwise_and), tests)

    def _at_most(self, low: Value | Size, high: Value | Size) -> Value:
        return self._b.emit(ew.less_equal, self._value(low), self._value(high))

    def _value(self, number: Value | Size) -> Value:
        if isinstance(number, Value):
            return number
        self._fit(number, LARGEST_INTEGER)
        if isinstance(number, Symbolic):
            return self._b.emit(sources.size, value=number)
        return self._b.constant(number, INT64)

    def _check(self, ok: Value, error: str, problem: str = "") -> None:
        message = f"the saved graph is damaged: {problem}" if problem else "a size is too large"
        self._b.add(control.check, [ok], error=error, message=message)
