"""Finds the layers of a float graph, and the values that are to be int8."""

from __future__ import annotations

import math
from collections import Counter
from typing import NamedTuple

import numpy as np

from graphkiln.ir.core import Array, Attrs, Block, Op, Value, free_values
from graphkiln.ir.graph import convolution, reductions, views
from graphkiln.ir.graph import elementwise as ew
from graphkiln.ir.sizes import product
from graphkiln.lowering.constants import known
from graphkiln.lowering.integer.operands import one_matrix

PRODUCTS = (reductions.matmul, convolution.convolve, convolution.convolve_transposed)

Limits = tuple[float, float]
_NO_LIMITS = (-math.inf, math.inf)


class Layer(NamedTuple):
    """`clamp(op(source, weights) + bias, limits)`, rearranged by `moves`, is `result`.

    Channels are on the last axis. If `is_turned`, the weights were the left matrix.
    """

    op: Op
    source: Value
    weights: Array
    bias: Array
    limits: Limits
    moves: tuple[tuple[views.View, Attrs], ...]
    result: Value
    is_turned: bool


class Join(NamedTuple):
    """`clamp(terms[0] + terms[1], limits)`, as at the end of a residual block."""

    terms: tuple[Value, ...]
    limits: Limits


def keeps_scale(op: Op) -> bool:
    """Whether `op` only picks among the elements of its operand."""
    picks = op.kind in (convolution.pool, reductions.reduce) and op.attrs["combine"] == "maximum"
    return picks or (isinstance(op.kind, views.View) and bool(op.operands[0].shape))


def _averages(op: Op) -> bool:
    is_spatial = op.kind is reductions.reduce and len(op.attrs["axes"]) > 1
    return is_spatial or op.kind is convolution.pool


class Plan:
    """`layers` and `joins` are by their results."""

    def __init__(self, body: Block) -> None:
        self._uses = Counter(x for op in body.ops for x in free_values(op))
        self._readers = {x: op for op in body.ops for x in op.operands}
        self.layers: dict[Value, Layer] = {}
        self.joins: dict[Value, Join] = {}
        # Those that integer arithmetic can give.
        self._integral: set[Value] = set()
        for op in body.ops:
            self._find(op)
        self.narrow: set[Value] = set()
        self._before_a_layer: set[Value] = set()
        for op in reversed(body.ops):
            self._choose(op)

    def _find(self, op: Op) -> None:
        if op.kind in PRODUCTS[:2] and op.result.dtype.kind == "f":
            if layer := self._layer(op):
                self.layers[layer.result] = layer
                self._integral.add(layer.result)
        elif op.kind is ew.add and self._integral.issuperset(op.operands):
            # A longer sum stays in floats, or each of its terms would add a rounding.
            if not any(x in self.joins and self._uses[x] == 1 for x in op.operands):
                result, limits = self._clamped(op.result)
                self.joins[result] = Join(op.operands, limits)
                self._integral.add(result)
        elif keeps_scale(op) and op.operands[0] in self._integral:
            self._integral.add(op.result)

    def _choose(self, op: Op) -> None:
        if not self._before_a_layer.isdisjoint(op.results):
            self._before_a_layer.update(free_values(op))
            if keeps_scale(op) or _averages(op):
                self.narrow.update(self._integral.intersection(op.operands))
        for result in op.results:
            if result in self.layers:
                self.narrow.add(source := self.layers[result].source)
                self._before_a_layer.add(source)
            elif result in self.narrow and result in self.joins:
                self.narrow.update(self.joins[result].terms)
            elif result in self.narrow and op.kind in (views.reshape, views.transpose):
                # These may copy, which is cheaper for bytes.
                self.narrow.add(op.operands[0])

    def is_integral(self, value: Value) -> bool:
        return value in self._integral

    def is_rescaled(self, value: Value) -> bool:
        """Whether a narrow value needs a scale of its own."""
        op = value.producer
        is_moved = op is not None and keeps_scale(op) and op.operands[0] in self.narrow
        return value in self.layers or not is_moved

    def _only_reader(self, value: Value) -> Op | None:
        return self._readers.get(value) if self._uses[value] == 1 else None

    def _layer(self, op: Op) -> Layer | None:
        source, weights = op.operands[0], known(one_matrix(op.operands[1]))
        moves: list[tuple[views.View, Attrs]] = []
        value, axis = op.result, op.result.type.rank - 1
        is_turned = weights is None and op.kind is reductions.matmul
        if is_turned and (weights := known(one_matrix(source))) is not None:
            source, weights, axis = op.operands[1], weights.swapaxes(-1, -2), axis - 1
            moves.append((views.transpose, {"order": (*range(axis), axis + 1, axis)}))
        if weights is None or not weights.size:
            return None
        gain, bias = np.ones(weights.shape[-1]), np.zeros(weights.shape[-1])
        while (reader := self._only_reader(value)) is not None:
            if (moved := _moved_axis(reader, axis)) is not None:
                assert isinstance(reader.kind, views.View)
                moves.append((reader.kind, reader.attrs))
                axis = moved
            elif (affine := _affine(reader, value, axis)) is not None:
                gain, bias = gain * affine[0], bias * affine[0] + affine[1]
            else:
                break
            value = reader.result
        result, limits = self._clamped(value)
        return Layer(op, source, weights * gain, bias, limits, tuple(moves), result, is_turned)

    def _clamped(self, value: Value) -> tuple[Value, Limits]:
        low, high = _NO_LIMITS
        while (op := self._only_reader(value)) and op.kind in (ew.maximum, ew.minimum):
            other = op.operands[op.operands[0] is value]
            limit = None if other.shape else known(other)
            if limit is None or not low <= limit <= high:
                break
            low, high = (float(limit), high) if op.kind is ew.maximum else (low, float(limit))
            value = op.result
        return value, (low, high)


def _moved_axis(op: Op, axis: int) -> int | None:
    """Where a view puts `axis`, if it stays an axis of its own."""
    if op.kind is views.transpose:
        return int(op.attrs["order"].index(axis))
    if op.kind is not views.reshape:
        return None
    old, new = op.operands[0].shape, op.result.shape
    place = (old[axis], product(old[axis + 1 :]))
    return next((k for k, n in enumerate(new) if (n, product(new[k + 1 :])) == place), None)


def _affine(op: Op, value: Value, axis: int) -> tuple[Array | int, Array | int] | None:
    """The factor and the term by which `op` changes each channel of `value`."""
    if op.kind not in (ew.add, ew.subtract, ew.multiply, ew.divide):
        return None
    is_first = op.operands[0] is value
    other = _per_channel(op.operands[is_first], axis)
    if other is None or not np.isfinite(other).all():
        return None
    if op.kind is ew.divide:
        return (1 / other, 0) if is_first and other.all() else None
    if op.kind is ew.subtract:
        return (1, -other) if is_first else (-1, other)
    return (other, 0) if op.kind is ew.multiply else (1, other)


def _per_channel(value: Value, axis: int) -> Array | None:
    """The numbers along `axis` of a constant that is the same along all other axes."""
    match value.producer:
        case Op(views.broadcast, [source], {"axes": axes}):
            return _per_channel(source, axes.index(axis) if axis in axes else -1)
    if any(size != 1 for k, size in enumerate(value.shape) if k != axis):
        return None
    array = known(value)
    return None if array is None else array.reshape(-1).astype(np.float64)
