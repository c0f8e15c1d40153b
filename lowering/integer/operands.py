"""Finds the bytes behind an operand that was widened, and perhaps moved by a zero point."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from graphkiln.ir.core import Array, Op, Value
from graphkiln.ir.graph import elementwise as ew
from graphkiln.ir.graph import views
from graphkiln.ir.graph.builder import GraphBuilder
from graphkiln.ir.recipes import repeatable
from graphkiln.lowering.constants import known

INT8, UINT8, INT32 = np.dtype(np.int8), np.dtype(np.uint8), np.dtype(np.int32)


class Narrow(NamedTuple):
    """Stands for `bytes - zero`. `zero` is a scalar, or has an element for each last index."""

    bytes: Value
    zero: Value


def is_zero(value: Value) -> bool:
    array = known(value)
    return array is not None and not array.any()


def one_matrix(x: Value) -> Value:
    """The matrix of which `x` is a stack of copies, or else `x`."""
    match x.producer:
        case Op(views.broadcast, [source], {"axes": kept}) if source.shape == x.shape[-2:]:
            return source if kept[0] == x.type.rank - 2 else x
    return x


def along_last_axis(b: GraphBuilder, value: Value) -> Value | None:
    """The scalar or the vector that `value` repeats along all its other axes."""
    match value.producer:
        case _ if not value.shape:
            return value
        case Op(views.broadcast, [source], {"axes": axes}):
            is_last = axes[-1:] == (value.type.rank - 1,) and source.shape[-1] == value.shape[-1]
            return along_last_axis(b, source) if is_last or not axes else None
        case _ if set(value.shape[:-1]) <= {1}:
            return b.emit(views.reshape, value, shape=value.shape[-1:])
    return None


def spread(b: GraphBuilder, part: Value, like: Value) -> Value:
    """The inverse of `along_last_axis`, as an operand beside `like`."""
    if not part.shape:
        return part
    return b.emit(views.broadcast, part, shape=like.shape, axes=(like.type.rank - 1,))


def narrowed(b: GraphBuilder, value: Value) -> Narrow | None:
    match value.producer:
        case _ if value.dtype in (INT8, UINT8):
            return Narrow(value, b.constant(0, value.dtype))
        case Op(ew.cast, [source]) if source.dtype in (INT8, UINT8):
            return Narrow(source, b.constant(0, value.dtype))
        case Op(ew.subtract | ew.add as kind, [first, second]) if first.shape:
            if (moved := along_last_axis(b, second)) and (inner := narrowed(b, first)):
                opposite = ew.add if kind is ew.subtract else ew.subtract
                return Narrow(inner.bytes, b.emit(opposite, inner.zero, moved))
        case Op(views.View() as kind, [source], attrs) if source.shape:
            if (inner := narrowed(b, source)) and not inner.zero.shape:
                return Narrow(b.emit(kind, inner.bytes, **attrs), inner.zero)
    return None


def as_signed(b: GraphBuilder, weights: Value) -> Narrow | None:
    """`weights` in terms of int8. A constant needs only that each column spans at most 256."""
    if (array := known(weights)) is not None:
        others = tuple(range(array.ndim - 1))
        low, high = (x.astype(object) for x in (array.min(others), array.max(others)))
        if np.any(high - low > 255):
            return None
        centers = np.where((low >= -128) & (high <= 127), 0, low + 128)
        # Sums wrap around in the weights' dtype, so that is all in which a zero must be right.
        zeros = (-centers % 2**64).astype(np.uint64).astype(array.dtype)
        return Narrow(b.constant(_moved_into_bytes(array, zeros)), b.constant(zeros))
    if (found := narrowed(b, weights)) is None or found.bytes.dtype == INT8:
        return found
    flipped = b.emit(ew.bitwise_xor, found.bytes, b.constant(128, UINT8))
    zero = b.emit(ew.subtract, found.zero, wrapped(b, 128, weights))
    return Narrow(b.emit(ew.bitcast, flipped, dtype=INT8), zero)


@repeatable
def _moved_into_bytes(weights: Array, zeros: Array) -> Array:
    moved: Array = (weights + zeros).astype(INT8, order="C")
    return moved


def wrapped(b: GraphBuilder, number: int, like: Value) -> Value:
    return b.constant(np.array(number).astype(like.dtype))
