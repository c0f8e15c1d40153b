"""Finds attention: a product, work on each of its rows alone, and a product of those rows."""

from __future__ import annotations

import math
from collections import Counter, deque
from collections.abc import Container, Iterator, Mapping
from typing import NamedTuple

from graphkiln.ir.core import Op, Value
from graphkiln.ir.floats import float_limits
from graphkiln.ir.graph import elementwise as ew
from graphkiln.ir.graph import marks, reductions, views
from graphkiln.ir.sizes import Shape, symbols_of
from graphkiln.lowering.constants import known
from graphkiln.lowering.kernels.contractions import axes
from graphkiln.lowering.kernels.spaces import interleave, is_linear_view, source_index

_MOST_OPS = 96


def index_of(shape: Shape) -> Shape:
    """A symbol for each axis, and zero where an axis has only that position."""
    return tuple(0 if size == 1 else at for size, at in zip(shape, axes(len(shape)), strict=True))


def operand_index(op: Op, index: Shape, operand: Value) -> Shape:
    """Which element of `operand` an elementwise op or a linear view reads for `index`."""
    if isinstance(op.kind, views.View):
        return source_index(op, index)
    return index if operand.shape else ()


def number_in(value: Value) -> float | None:
    """The constant that fills all of `value`."""
    while value.producer and isinstance(value.producer.kind, views.View):
        (value,) = value.producer.operands
    array = known(value) if value.type.size == 1 else None
    return None if array is None else array.item()


class Rows(NamedTuple):
    """`ops` make the left operand of `product` from the result of `scores`, and serve nothing else.

    `indices` tell which element of each of their results belongs to the weight at `index_of` its
    shape.
    """

    scores: Op
    ops: list[Op]
    product: Op
    indices: dict[Value, Shape]


def _is_local(op: Op) -> bool:
    return isinstance(op.kind, ew.Elementwise | marks.Mark) or is_linear_view(op)


def find_rows(product: Op, order: Mapping[Op, int], uses: Mapping[Value, int]) -> Rows | None:
    """`order` has the position of each op that may take part."""
    if product.kind is not reductions.matmul or product.result.dtype.kind != "f":
        return None
    weights = product.operands[0]
    before = sorted(_leading_to(weights, order), key=order.__getitem__)
    if not any(op.kind is ew.exp for op in before):
        return None
    for scores in reversed(before):
        if scores.kind is reductions.matmul and scores.result.type == weights.type:
            inside, ops = {scores.result}, []
            for op in before:
                if op.kind is not reductions.matmul and not inside.isdisjoint(op.operands):
                    inside.add(op.result)
                    ops.append(op)
            own = Counter([weights, *(x for op in ops for x in op.operands)])
            kinds = {op.kind for op in ops}
            if kinds >= {ew.exp, reductions.reduce} and all(uses[x] == own[x] for x in inside):
                indices = _indices(scores, ops, weights, inside)
                return None if indices is None else Rows(scores, ops, product, indices)
    return None


def _leading_to(value: Value, allowed: Container[Op]) -> set[Op]:
    """The nearest ops before `value`, as far back as the products."""
    found: set[Op] = set()
    pending = deque([value])
    while pending and len(found) < _MOST_OPS:
        op = pending.popleft().producer
        if op is None or op in found or op not in allowed:
            continue
        if _is_local(op) or op.kind is reductions.reduce:
            pending += op.operands
        elif op.kind is not reductions.matmul:
            continue
        found.add(op)
    return found


def _indices(
    scores: Op, ops: list[Op], weights: Value, inside: set[Value]
) -> dict[Value, Shape] | None:
    """None unless each weight depends on its own score, and on reductions of its own row."""
    whole = index_of(weights.shape)
    indices, key = {weights: whole, scores.result: whole}, whole[-1]
    for op in reversed(ops):
        index = indices[op.result]
        for operand in filter(inside.__contains__, op.operands):
            if op.kind is reductions.reduce:
                lengths = tuple(operand.shape[axis] for axis in op.attrs["axes"])
                if lengths != weights.shape[-1:] or str(key) in symbols_of(index):
                    return None
                at = interleave(index, op.attrs["axes"], (key,))
            else:
                at = operand_index(op, index, operand)
            if indices.setdefault(operand, at) != at:
                return None
    return indices


class Softmax(NamedTuple):
    """The weights are the softmax of `logits`, which `steps` make from the scores one by one.

    Where the bool `emptied` says so, if there is one, they are zero instead.
    """

    logits: Value
    steps: list[Op]
    emptied: Value | None


def find_softmax(rows: Rows) -> Softmax | None:
    """With the guards against rows of `-inf` alone that libraries add, and no others."""
    weights, emptied = _plain(rows.product.operands[0]), None
    match weights.producer:
        case Op(ew.select, [condition, zero, rest]) if number_in(zero) == 0:
            weights, emptied = _plain(rest), condition
    match weights.producer:
        case Op(ew.divide, [terms, total]) if _is_total(total, _plain(terms)):
            power = _plain(terms).producer
        case _:
            return None
    match _plain(power.operands[0]).producer if power and power.kind is ew.exp else None:
        case Op(ew.subtract, [logits, peak]) if _is_peak(peak, _plain(logits)):
            if logits not in rows.indices:
                return None
            steps = list(_steps(rows, logits))[::-1]
            is_chain = all(len(rows.indices.keys() & {*op.operands}) == 1 for op in steps)
            if is_chain and all(isinstance(op.kind, ew.Elementwise) for op in steps):
                return Softmax(logits, steps, emptied)
    return None


def _plain(value: Value) -> Value:
    """`value` before the ops that leave its elements as they are."""
    while (op := value.producer) is not None:
        is_idle = op.kind is ew.multiply and number_in(op.operands[1]) == 1
        if not (is_idle or isinstance(op.kind, views.View | marks.Mark)):
            break
        value = op.operands[0]
    return value


def _is_reduction(value: Value, combine: str, source: Value) -> bool:
    op = _plain(value).producer
    is_one = op is not None and op.kind is reductions.reduce and op.attrs["combine"] == combine
    return bool(op and is_one and _plain(op.operands[0]) is source)


def _is_peak(value: Value, logits: Value) -> bool:
    match _plain(value).producer:
        case Op(ew.maximum, [floor, value]):
            limit = number_in(floor)
            if limit not in (-math.inf, float_limits(floor.dtype).min):
                return False
    return _is_reduction(value, "maximum", logits)


def _is_total(value: Value, terms: Value) -> bool:
    match _plain(value).producer:
        case Op(
            ew.add, [value, Value(producer=Op(ew.cast, [Value(producer=Op(ew.equal, [x, y]))]))]
        ):
            if _plain(x) is not _plain(value) or number_in(y) != 0:
                return False
    return _is_reduction(value, "add", terms)


def _steps(rows: Rows, value: Value) -> Iterator[Op]:
    while (value := _plain(value)) is not rows.scores.result:
        assert value.producer is not None
        yield value.producer
        value = next(x for x in value.producer.operands if x in rows.indices)
