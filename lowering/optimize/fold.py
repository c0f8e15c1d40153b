"""Constant folding."""

from graphkiln.ir.core import Array, Op, Value
from graphkiln.ir.dialects import DIALECTS
from graphkiln.ir.floats import is_half
from graphkiln.ir.graph import elementwise, indexing, sources, views
from graphkiln.ir.graph.primitive import Primitive
from graphkiln.ir.recipes import contiguous, converted, evaluated
from graphkiln.ir.symbols import mentioned_symbols
from graphkiln.ir.types import FLOAT32
from graphkiln.lowering.optimize.rewriter import Rewriter, Rules

FOLDING = Rules()

# Beyond this a constant costs more memory than it saves time, unless it replaces one as large.
_LARGEST_NEW_CONSTANT = 1024

# These are free wherever they are used, and a constant in their place would be read from memory.
_NEVER_FOLDED = (sources.constant, sources.empty, sources.iota, views.broadcast)


def constant_of(value: Value) -> Array | None:
    op = value.producer
    return op.attrs["value"] if op and op.kind is sources.constant else None


@FOLDING.on(
    *(x for x in DIALECTS["graph"].values() if isinstance(x, Primitive) and x not in _NEVER_FOLDED)
)
def fold(b: Rewriter, op: Op) -> Value | None:
    arrays = []
    for operand in op.operands:
        if (array := constant_of(_before_widening(operand))) is None:
            return None
        arrays.append(array)
    if mentioned_symbols(op) or not _worth_folding(op, arrays):
        return None
    arrays = [
        array if array.dtype == operand.dtype else converted(array, operand.dtype)
        for array, operand in zip(arrays, op.operands, strict=True)
    ]
    try:
        return b.constant(contiguous(evaluated(op, arrays)))
    except (IndexError, ValueError):
        # The check before this op fails at run time, so the op never runs.
        return None


def _before_widening(value: Value) -> Value:
    op = value.producer
    widens = op is not None and op.kind is elementwise.cast and value.dtype == FLOAT32
    return op.operands[0] if op and widens and is_half(op.operands[0].dtype) else value


def _worth_folding(op: Op, arrays: list[Array]) -> bool:
    if op.result.type.size <= _LARGEST_NEW_CONSTANT:
        return True
    # Weights that are halves stay so, and are widened where they are read.
    if _before_widening(op.result) is not op.result:
        return False
    # Views read large constants in place, and a chain of updates would copy one at each step.
    if isinstance(op.kind, views.View) or op.kind in (indexing.update, indexing.scatter):
        return False
    return bool(op.result.type.size <= sum(array.size for array in arrays))
