"""Chooses the schedule of a contraction that `products` made."""

from graphkiln.ir.core import Op
from graphkiln.lowering.integer.dense import Dense
from graphkiln.lowering.integer.depthwise import Depthwise
from graphkiln.lowering.integer.tiles import DEPTHWISE
from graphkiln.lowering.loops.nests import NestEmitter
from graphkiln.lowering.loops.scratch import Scratch


def emit_integer_product(emitter: NestEmitter, scratch: Scratch, op: Op) -> None:
    (Depthwise if op.attrs["dot"] == DEPTHWISE else Dense)(emitter, op).emit(scratch)
