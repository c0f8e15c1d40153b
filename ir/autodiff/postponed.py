"""Contributions that a backward loop only collects, to be made all at once after it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial

from graphkiln.ir.autodiff.cotangents import Cotangents
from graphkiln.ir.autodiff.keepers import LoopKeeper
from graphkiln.ir.core import Block, Value
from graphkiln.ir.graph.contributions import InWindow, Product
from graphkiln.ir.graph.copier import symbols_bound_by
from graphkiln.ir.graph.rule_builder import RuleBuilder, window_along
from graphkiln.ir.sizes import symbols_of

# The factors of a product are collected if they are at most this much larger than it.
_MOST_STACKING = 4


class Postponed:
    """A sum of products becomes one product, and the parts that are read in turn become one array.

    They are taken out of the contributions that the `backward` body makes to the `outside` values.
    What they need of each pass is either `taped` by the forward loop, or `stacked` by the other.
    """

    def __init__(
        self, keeper: LoopKeeper, backward: Block, inner: Cotangents, outside: Sequence[Value]
    ) -> None:
        self._keeper, body = keeper, keeper.region
        self._varying = keeper.symbols.union(*map(symbols_bound_by, backward.ops))
        self._products = [(x, y) for x in outside for y in inner.take(x, Product, self._is_small)]
        self._parts = [
            (x, y) for x in outside for y in inner.take(x, InWindow, partial(self._is_in_turn, x))
        ]
        factors = (factor for _, product in self._products for factor in product)
        needed = dict.fromkeys([*factors, *(part.value for _, part in self._parts)])
        forward = {*body.arguments, *(x for op in body.ops for x in op.results)}
        self.taped = [x for x in needed if x in forward]
        self.stacked = [x for x in needed if x not in forward]

    def _is_small(self, product: Product) -> bool:
        (length, rows), (_, columns) = product.first.shape, product.second.shape
        excess = length * (rows + columns) - _MOST_STACKING * rows * columns
        is_fixed = self._varying.isdisjoint(symbols_of([length]))
        return is_fixed and not (isinstance(excess, int) and excess > 0)

    def _is_in_turn(self, whole: Value, part: InWindow) -> bool:
        """Whether pass `k` takes the part at `k` of an axis, and the passes take them all."""
        if len(part.window["dropped"]) != 1 or not part.value.shape:
            return False
        (axis,), keeper = part.window["dropped"], self._keeper
        start = part.window["starts"][axis]
        is_row = part.window == window_along(whole.shape, axis, start)
        return is_row and whole.shape[axis] == keeper.count and keeper.passes.is_pass_number(start)

    def contribute(self, b: RuleBuilder, rows: Mapping[Value, Value], outer: Cotangents) -> None:
        """`rows` has what each value that is needed was in each pass."""
        for whole, part in self._parts:
            (axis,), rank = part.window["dropped"], whole.type.rank
            order = [*range(1, axis + 1), 0, *range(axis + 1, rank)]
            outer.add(whole, b.transpose(rows[part.value], order))
        count = self._keeper.count
        for value, product in self._products:
            merged = (
                b.reshape(b.part(rows[x], 0, 0, count), (count * x.shape[0], x.shape[1]))
                for x in product
            )
            outer.add(value, Product(*merged))
