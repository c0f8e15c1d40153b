"""Computes a value while compiling, for passes that rearrange weights."""

from __future__ import annotations

from graphkiln.ir.core import Array, Value
from graphkiln.ir.graph.primitive import Primitive
from graphkiln.ir.recipes import evaluated
from graphkiln.ir.symbols import mentioned_symbols

_LONGEST_CHAIN = 24


def known(value: Value, depth: int = _LONGEST_CHAIN) -> Array | None:
    """The contents of `value`, if a few ops on constants give them."""
    op = value.producer
    if op is None or not depth or not isinstance(op.kind, Primitive) or mentioned_symbols(op):
        return None
    arrays = []
    for operand in op.operands:
        if (array := known(operand, depth - 1)) is None:
            return None
        arrays.append(array)
    try:
        return evaluated(op, arrays)
    except (IndexError, ValueError):
        # The check before this op fails at run time.
        return None
