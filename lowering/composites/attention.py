"""Fuses attention, so that only a few rows of its scores are in memory at a time.

The ops between the two products are kept as they are and run on each row, so the result is that of
the graph for any mask, and for NaN and infinities.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from graphkiln.ir.core import Block, Module, Op, Value
from graphkiln.ir.graph import control, reductions, sources, views
from graphkiln.ir.graph import elementwise as ew
from graphkiln.ir.graph.builder import GraphBuilder
from graphkiln.ir.graph.copier import Copier
from graphkiln.ir.graph.views import Axes
from graphkiln.ir.sizes import Shape, Size, symbol, symbols_of
from graphkiln.ir.symbols import mentioned_symbols
from graphkiln.ir.target import Target
from graphkiln.lowering.composites.rows import (
    Rows,
    Softmax,
    find_rows,
    find_softmax,
    index_of,
    operand_index,
)
from graphkiln.lowering.kernels.contractions import attend
from graphkiln.lowering.kernels.spaces import is_linear_view
from graphkiln.lowering.loops.overlap import is_long_chain
from graphkiln.lowering.optimize.prune import prune

# Below these the scores take little memory, and separate kernels are faster.
_FEWEST_QUERIES, _FEWEST_KEYS, _SHORTEST_SUM = 48, 64, 4
# Beyond this depth a product needs cache blocks of its own.
_DEEPEST = 256
# With fewer, looking for keys that are masked out costs more than leaving them out saves.
_FEWEST_KEYS_TO_SKIP = 192
_DEEPEST_MASK = 16
# The ops that are monotonic in one operand, and the positions that this operand may have.
_MONOTONIC: dict[object, list[list[int]]] = {
    **{kind: [[0], [1]] for kind in (ew.add, ew.subtract, ew.multiply)},
    ew.divide: [[0]],
    ew.select: [[1], [2]],
}


def fuse_attention(module: Module, target: Target) -> Module:
    body = module.entry.body
    if target.bare_metal or sum(op.kind is reductions.matmul for op in body.walk()) < 2:
        return module
    uses = Counter(x for op in body.walk() for x in op.operands)
    found = {x.product: x for x in _all_rows(body, uses) if _is_worth_fusing(x)}
    if not found:
        return module
    turned = {op.operands[0]: op for op in body.walk() if op.kind is views.transpose}
    orders = {x.producer: op.attrs["order"] for x, op in turned.items() if uses[x] == 1}
    return prune(_Fuser(found, orders, body).module(module))


def _all_rows(block: Block, uses: Mapping[Value, int]) -> Iterator[Rows]:
    order = {op: position for position, op in enumerate(block.ops)}
    for op in block.ops:
        if (rows := find_rows(op, order, uses)) is not None:
            # It is no longer there to give the scores of another.
            del order[op]
            yield rows
        for region in op.regions:
            yield from _all_rows(region, uses)


def _is_below(size: Size, limit: int) -> bool:
    return isinstance(size, int) and size < limit


def _is_worth_fusing(rows: Rows) -> bool:
    *batch, queries, keys = rows.scores.result.shape
    depths = rows.scores.operands[0].shape[-1], rows.product.result.shape[-1]
    if 0 in batch or _is_below(queries, _FEWEST_QUERIES) or _is_below(keys, _FEWEST_KEYS):
        return False
    return not any(
        isinstance(n, int) and (n < _SHORTEST_SUM or (n > _DEEPEST and _is_below(keys, 8 * n)))
        for n in depths
    )


class _Fuser(Copier):
    def __init__(
        self, found: Mapping[Op, Rows], orders: Mapping[Op | None, Axes], body: Block
    ) -> None:
        super().__init__()
        self._found, self._orders = found, orders
        self._positions = {op: position for position, op in enumerate(body.walk())}

    def ops(self, old: Iterable[Op]) -> list[Op]:
        b = GraphBuilder()
        for op in old:
            if op in self._found:
                b.location = op.location
                self.values[op.result] = self._fused(b, self._found[op])
            else:
                b.block.ops.append(self.op(op))
        return b.block.ops

    def _fused(self, b: GraphBuilder, rows: Rows) -> Value:
        matrices = [*map(self.value, (*rows.scores.operands, rows.product.operands[1]))]
        masks, softmax = _Masks(rows), find_softmax(rows)
        program = Block()
        program.arguments = [rows.scores.result, *masks.inputs]
        program.ops = [*sorted(masks.ops, key=self._positions.__getitem__), *rows.ops]
        results, operands = [rows.product.operands[0]], [*map(self.value, masks.inputs)]
        if softmax is not None and _may_skip_keys(rows, softmax, masks):
            bounds = _bounds(b, *matrices)
            program.arguments += bounds
            operands += bounds
            results.append(_ceiling(GraphBuilder(program), rows, softmax, *bounds))
        program.ops.append(Op(control.yield_, results))

        # The result is written in the order in which it is read next, as when heads are joined.
        rank = rows.product.result.type.rank
        order = self._orders.get(rows.product, ())
        order = order if order[-1:] == (rank - 1,) else tuple(range(rank))
        sizes = tuple(map(symbol, sorted(set().union(*map(mentioned_symbols, program.ops)))))
        result = b.emit(attend, *matrices, *operands, program=program, order=order, sizes=sizes)
        return b.emit(views.transpose, result, order=tuple(map(order.index, range(rank))))


class _Masks:
    """What else the rows read. The `ops` that would make arrays as large as the scores move in."""

    def __init__(self, rows: Rows) -> None:
        self.ops: set[Op] = set()
        self._inputs: dict[Value, None] = {}
        *_, self.row, self.key = map(str, index_of(rows.scores.result.shape))
        self._visited: dict[tuple[Value, Shape], frozenset[str]] = {}
        # The symbols of the axes along which each operand of the rows' ops varies.
        self.varying: dict[Value, frozenset[str]] = {}
        for op in rows.ops:
            for x in (x for x in op.operands if x not in rows.indices):
                found = self._visit(x, operand_index(op, rows.indices[op.result], x))
                self.varying[x] = found.union(self.varying.get(x, ()))
        self.inputs = [x for x in self._inputs if x.producer not in self.ops]

    def _visit(self, value: Value, index: Shape, depth: int = _DEEPEST_MASK) -> frozenset[str]:
        if (value, index) not in self._visited:
            op, found = value.producer, symbols_of(index)
            if op is None or not (value.shape and depth) or not self._moves_in(op, found):
                self._inputs[value] = None
            else:
                parts = [
                    self._visit(x, operand_index(op, index, x), depth - 1) for x in op.operands
                ]
                found = frozenset[str]().union(*parts) if parts else found
                self.ops.add(op)
            self._visited[value, index] = found
        return self._visited[value, index]

    def _moves_in(self, op: Op, varying: frozenset[str]) -> bool:
        if op.kind in (sources.iota, views.broadcast):
            return True
        is_cheap = isinstance(op.kind, ew.Elementwise) and not is_long_chain(op)
        is_large = varying >= {self.row, self.key}
        return is_large and (is_cheap or is_linear_view(op))


def _may_skip_keys(rows: Rows, softmax: Softmax, masks: _Masks) -> bool:
    """Whether the last keys may be masked out for some rows, so that they weigh exactly nothing.

    Each step has to be monotonic in the score, so that its bounds bound the logit.
    """
    scores = rows.scores.result
    if _is_below(scores.shape[-1], _FEWEST_KEYS_TO_SKIP):
        return False
    if rows.indices[softmax.logits] != rows.indices[scores]:
        return False
    if softmax.emptied is not None and masks.key in masks.varying.get(softmax.emptied, {masks.key}):
        return False
    for op in softmax.steps:
        places = [k for k, x in enumerate(op.operands) if x in rows.indices]
        if places not in _MONOTONIC.get(op.kind, ()):
            return False
    return any(masks.row in masks.varying.get(x, ()) for op in softmax.steps for x in op.operands)


def _bounds(b: GraphBuilder, queries: Value, keys: Value, values: Value) -> list[Value]:
    """A bound on the scores' magnitude, and zero or NaN as all `values` are finite or not."""

    def largest(x: Value) -> Value:
        every = tuple(range(x.type.rank))
        return b.emit(reductions.reduce, b.emit(ew.absolute, x), combine="maximum", axes=every)

    # Twice the depth leaves room for rounding.
    count = b.emit(ew.cast, b.emit(sources.size, value=2 * queries.shape[-1]), dtype=queries.dtype)
    bound = b.emit(ew.multiply, b.emit(ew.multiply, largest(queries), largest(keys)), count)
    return [bound, b.emit(ew.multiply, largest(values), b.constant(0, values.dtype))]


def _ceiling(b: GraphBuilder, rows: Rows, softmax: Softmax, bound: Value, poison: Value) -> Value:
    """For each row, the most that a logit can be. Only `-inf` allows leaving a key out."""
    scores, ends = rows.scores.result, []
    count = [op.result for op in rows.ops].index(softmax.logits) + 1
    for end in (bound, b.emit(ew.negative, bound)):
        copier = Copier()
        copier.values[scores] = b.emit(views.broadcast, end, shape=scores.shape, axes=())
        b.block.ops += copier.ops(rows.ops[:count])
        ends.append(copier.value(softmax.logits))
    highest, last = b.emit(ew.maximum, *ends), (scores.type.rank - 1,)
    return b.emit(ew.add, b.emit(reductions.reduce, highest, combine="maximum", axes=last), poison)
