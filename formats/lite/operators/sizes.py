"""Follows what a model computes from shapes, so that an open batch size stays one symbol."""

from __future__ import annotations

from typing import Any

import numpy as np

from graphkiln.frontend.trace import active_trace
from graphkiln.frontend.values import TracedArray, as_index, from_size
from graphkiln.ir.core import Array, Op, Value
from graphkiln.ir.graph import elementwise as ew
from graphkiln.ir.graph import indexing, reductions, sources, views
from graphkiln.ir.graph.primitive import Primitive
from graphkiln.ir.symbols import mentioned_symbols

MOST_ELEMENTS, _MOST_STEPS = 1024, 16
_ON_OBJECTS = (ew.add, ew.subtract, ew.multiply, indexing.concatenate, indexing.gather)


def sizes_in(value: Value, steps: int = _MOST_STEPS) -> Array | None:
    """The elements of a small integer array as objects, if each is a number or a size."""
    op, count = value.producer, value.type.size
    if op is None or value.dtype.kind not in "iu" or not steps:
        return None
    if not isinstance(count, int) or count > MOST_ELEMENTS:
        return None
    if (known := active_trace().known(value)) is not None:
        return known.astype(object)
    if op.kind is sources.size:
        return np.array(op.attrs["value"], object)
    operands = []
    for position, operand in enumerate(op.operands):
        is_index = op.kind is indexing.gather and position
        found = active_trace().known(operand) if is_index else sizes_in(operand, steps - 1)
        if found is None or mentioned_symbols(op):
            return None
        operands.append(found)
    if op.kind is ew.cast and value.dtype.itemsize >= 4:
        return operands[0]
    if op.kind is reductions.reduce and op.attrs["combine"] == "multiply":
        return np.array(np.multiply.reduce(operands[0], op.attrs["axes"]), object)
    if isinstance(op.kind, views.View) or op.kind in _ON_OBJECTS:
        assert isinstance(op.kind, Primitive)
        return op.kind.eager(*operands, **op.attrs).astype(object)
    return None


def as_indices(value: Value) -> list[Any]:
    """The elements of a short integer array as Python ints, of which only some may be known."""
    if (sizes := sizes_in(value)) is not None:
        return list(map(from_size, sizes.flat))
    match value.producer:
        case Op(indexing.concatenate, parts, {"axis": 0}):
            return [index for part in parts for index in as_indices(part)]
    return list(map(as_index, TracedArray.of(value).reshape(-1)))
