"""Finds the halves behind the operands of a product, which widens them only as it reads them."""

from __future__ import annotations

from graphkiln.ir.core import Op, Value
from graphkiln.ir.floats import is_half, working_dtype
from graphkiln.ir.graph import elementwise, views
from graphkiln.ir.graph.builder import GraphBuilder
from graphkiln.ir.types import FLOAT32


def as_stored(b: GraphBuilder, x: Value) -> Value:
    """The same numbers as halves, if `x` is a view of some that were widened, and else `x`."""
    match x.producer:
        case Op(elementwise.cast, [source]) if x.dtype == FLOAT32 and is_half(source.dtype):
            half: Value = source
            return half
        case Op(views.View() as view, [source], attrs) if x.dtype == FLOAT32:
            inner = as_stored(b, source)
            return x if inner is source else b.emit(view, inner, **attrs)
    return x


def as_computed(b: GraphBuilder, x: Value) -> Value:
    return b.emit(elementwise.cast, x, dtype=working_dtype(x.dtype)) if is_half(x.dtype) else x
