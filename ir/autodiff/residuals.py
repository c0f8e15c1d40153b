"""Makes the values of a forward region available to the backward one.

Backward ops are first built as if all of the forward region were in scope. Each value and symbol
that they take from there is then either computed again, or kept by the forward region.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Container, Iterable, Mapping, Sequence
from typing import NamedTuple, Protocol

from graphkiln.ir.core import Block, Op, Value, free_values
from graphkiln.ir.graph import control, indexing, marks, sources, views
from graphkiln.ir.graph.copier import Copier, symbols_bound_by
from graphkiln.ir.graph.elementwise import Elementwise
from graphkiln.ir.graph.primitive import Primitive
from graphkiln.ir.graph.rule_builder import RuleBuilder
from graphkiln.ir.sizes import symbol
from graphkiln.ir.symbols import mentioned_symbols
from graphkiln.ir.types import INT64, TensorType, scalar_type, type_symbols

# So many simple instructions for each element cost less than a trip through memory.
_CHEAP = 12
_PICKERS = (views.slice_, indexing.gather)


class Keeper(Protocol):
    """Changes a forward branch or loop so that it hands on values of its `region`."""

    region: Block
    # The symbols that the region binds.
    symbols: set[str]

    @property
    def derived(self) -> Mapping[Value, Callable[[], Value]]:
        """How to emit those of the region's arguments that need not be kept."""

    def keep(self, values: Sequence[Value]) -> None: ...

    def load(self, value: Value, type_: TensorType) -> Value:
        """Emit a kept value in the backward region, where its type is `type_`."""


class Surroundings(NamedTuple):
    """`transient` values last for one pass of an outer loop. `unique` ops must not be repeated."""

    transient: Container[Value]
    unique: Container[Op]


def symbols_used_by(ops: Iterable[Op]) -> set[str]:
    return {name for op in ops for inner in op.walk() for name in mentioned_symbols(inner)}


def without_unused(ops: Sequence[Op], results: Iterable[Value]) -> list[Op]:
    used = set(results)
    symbols = {name for value in used for name in type_symbols(value.type)}
    kept = []
    for op in reversed(ops):
        binds = not symbols.isdisjoint(symbols_bound_by(op))
        if binds or not used.isdisjoint(op.results) or op.has_effect:
            kept.append(op)
            used.update(free_values(op))
            symbols |= symbols_used_by([op])
    return kept[::-1]


def close_over(
    b: RuleBuilder,
    keeper: Keeper,
    around: Surroundings,
    ops: Sequence[Op],
    results: Sequence[Value],
    kept: Collection[Value] = (),
) -> list[Value]:
    """Emit `ops`, with no reference to the forward region, and give their `results`.

    The values in `kept` are kept in any case.
    """
    ops = without_unused(ops, results)
    plan = _Plan(keeper, around, kept, ops, results)
    region, copier = keeper.region, Copier()
    sizes = {name: _measured(region, name) for name in sorted(plan.measured)}
    keeper.keep([*plan.kept, *sizes.values()])
    for name, size in sizes.items():
        copier.sizes[name] = b.bind(keeper.load(size, size.type))
    for step in plan.steps:
        if isinstance(step, Op) and step.kind is control.bind:
            copier.sizes[step.attrs["symbol"]] = b.bind(copier.value(step.operands[0]))
        elif isinstance(step, Op):
            b.block.ops += copier.ops([step])
        elif step in keeper.derived:
            copier.values[step] = keeper.derived[step]()
        else:
            copier.values[step] = keeper.load(step, copier.sized(step.type))
    b.block.ops += copier.ops(ops)
    return [copier.value(x) for x in results]


def _measured(region: Block, name: str) -> Value:
    op = Op(sources.size, (), [scalar_type(INT64)], {"value": symbol(name)})
    region.ops.insert(-1, op)
    return op.result


def _only_rearranges(op: Op) -> bool:
    """Whether the operand of `op` is as good to keep as its result."""
    is_view = isinstance(op.kind, views.View | marks.Mark)
    return is_view and len(op.operands) == 1 and op.kind not in _PICKERS


class _Plan:
    """`steps` are the ops to repeat and the values to load, in the order of the forward region.

    The symbols in `measured` are bound there by shapes, so their values have to be kept.
    """

    def __init__(
        self,
        keeper: Keeper,
        around: Surroundings,
        kept: Collection[Value],
        backward: Sequence[Op],
        results: Sequence[Value],
    ) -> None:
        self._keeper, self._around, region = keeper, around, keeper.region
        wanted = {*results, *(x for op in backward for x in free_values(op))}
        symbols = symbols_used_by(backward).union(*(type_symbols(x.type) for x in results))
        repeated = self._worth_repeating({*wanted, *kept}, kept)
        self.steps: list[Op | Value] = []
        for op in reversed(region.ops):
            is_bound = op.kind is control.bind and op.attrs["symbol"] in symbols
            if is_bound or (op in repeated and op.result in wanted):
                self.steps.append(op)
                wanted.update(op.operands)
                symbols |= mentioned_symbols(op)
            else:
                self.steps += (x for x in op.results if x in wanted)
                symbols.update(*(type_symbols(x.type) for x in op.results if x in wanted))
        self.steps += (x for x in region.arguments if x in wanted)
        symbols.update(*(type_symbols(x.type) for x in region.arguments if x in wanted))
        self.steps.reverse()
        loaded = (x for x in self.steps if isinstance(x, Value) and x not in keeper.derived)
        self.kept = [*dict.fromkeys([*loaded, *kept])]
        named = {op.attrs["symbol"] for op in region.ops if op.kind is control.bind}
        self.measured = (symbols & keeper.symbols) - named

    def _worth_repeating(self, needed: set[Value], kept: Container[Value]) -> set[Op]:
        """The ops that cost little, given what lies outside the region or is needed anyway."""
        keeper, region = self._keeper, self._keeper.region
        for op in reversed(region.ops):
            if _only_rearranges(op) and op.result in needed and op.result not in kept:
                needed.add(op.operands[0])
        free = needed.union(keeper.derived)
        costs = {x: 0 if x in free else _CHEAP + 1 for x in region.arguments}
        varying, repeated = set(region.arguments), set()
        for op in region.ops:
            # Doing in each pass what no pass changes costs what it cost the forward loop.
            is_fixed = bool(region.arguments) and isinstance(op.kind, Primitive)
            is_fixed = is_fixed and varying.isdisjoint(op.operands)
            if not (is_fixed := is_fixed and keeper.symbols.isdisjoint(mentioned_symbols(op))):
                varying.update(op.results)
            cost = self._cost(op, needed, is_fixed) + sum(costs.get(x, 0) for x in op.operands)
            if cost <= _CHEAP and op.result not in kept:
                repeated.add(op)
                costs[op.result] = cost
            else:
                costs.update((x, 0 if x in needed else _CHEAP + 1) for x in op.results)
        return repeated

    def _cost(self, op: Op, needed: Container[Value], is_fixed: bool) -> int:
        if not isinstance(op.kind, Primitive) or op in self._around.unique:
            return _CHEAP + 1
        if op.kind in _PICKERS:
            # The few elements are kept, and not all of an array that changes in each pass.
            source = op.operands[0]
            return 0 if source in needed or self._lasts(source) else _CHEAP + 1
        if is_fixed or not op.operands or isinstance(op.kind, views.View | marks.Mark):
            return 0
        return op.kind.cost if isinstance(op.kind, Elementwise) else _CHEAP + 1

    def _lasts(self, value: Value) -> bool:
        while value.producer and isinstance(value.producer.kind, views.View | marks.Mark):
            value = value.producer.operands[0]
        return value not in self._around.transient
