"""The lowering of `gk.lstm`: one product for the inputs, and one kernel for all the steps."""

from __future__ import annotations

from graphkiln.ir.core import Value
from graphkiln.ir.graph import recurrence, reductions
from graphkiln.ir.graph.fused_lowerings import Site
from graphkiln.ir.graph.rule_builder import RuleBuilder
from graphkiln.ir.graph.standard_composites import LSTM
from graphkiln.ir.recipes import contiguous
from graphkiln.ir.types import BOOL, FLOAT32, FLOAT64, TensorType
from graphkiln.lowering.constants import known
from graphkiln.lowering.kernels.weights import in_panels

# With fewer, packing weights that may change costs more than it saves.
_FEWEST_STEPS_TO_PACK = 8
# With fewer, the body keeps its state in registers or fills its vectors along the batch.
_FEWEST_UNITS = 8


def fuse_steps(site: Site) -> list[Value] | None:
    if site.target.bare_metal or (call := _usual_call(site)) is None:
        return None
    b, x, units = site.b, call.inputs, call.recurrent_kernel.shape[0]
    (batch, time, features), band = x.shape, site.target.lanes(x.dtype.itemsize)
    if not isinstance(units, int) or units < _FEWEST_UNITS or 0 in (batch, time):
        return None
    panels = _panels(b, call.recurrent_kernel, units, band)
    if (contents := known(panels)) is not None:
        panels = b.constant(in_panels(contiguous(contents).reshape(-1, 4 * band), 0, 4 * band))
    elif isinstance(time, int) and time < _FEWEST_STEPS_TO_PACK:
        return None
    kernel = (
        call.kernel
        if (contents := known(call.kernel)) is None
        else b.constant(contiguous(contents))
    )
    projected = b.emit(reductions.matmul, x, b.spread(kernel, (batch, features, 4 * units), (1, 2)))
    if call.bias is not None:
        projected = b.apply("add", projected, b.spread(call.bias, projected.shape, [2]))
    sequences = [projected] if call.mask is None else [projected, call.mask]
    projected, *masks = (b.flip(each, 1) if call.go_backwards else each for each in sequences)
    attrs = {"gates": call.gates, "band": band, "clip": x.dtype.type(call.clip)[...]}
    operands = projected, panels, call.hidden, call.cell, *masks
    states = b.emit(recurrence.lstm_steps, *operands, **attrs)
    return [
        b.part(states, 1, recurrence.FIRST_OUTPUT, time),
        b.part(states, 1, recurrence.FIRST_HIDDEN + time),
        b.part(states, 1, recurrence.CELL),
    ]


def _usual_call(site: Site) -> LSTM | None:
    """The arguments, if the activations are the usual ones and nothing has to be broadcast."""
    if tuple(arguments := site.arguments) != LSTM._fields or len(site.returned) != 3:
        return None
    call, (outputs, *states) = LSTM(**arguments), site.returned
    shape, dtype = outputs.type
    if dtype not in (FLOAT32, FLOAT64) or len(shape) != 3 or not isinstance(call.inputs, Value):
        return None
    (batch, time, units), features = shape, call.inputs.shape[-1:]
    expected = [
        (call.inputs, TensorType((batch, time, *features), dtype)),
        (call.kernel, TensorType((*features, 4 * units), dtype)),
        (call.recurrent_kernel, TensorType((units, 4 * units), dtype)),
        *((x, TensorType((batch, units), dtype)) for x in (call.hidden, call.cell, *states)),
        *[(call.bias, TensorType((4 * units,), dtype))] * (call.bias is not None),
        *[(call.mask, TensorType((batch, time), BOOL))] * (call.mask is not None),
    ]
    is_usual = (
        all(isinstance(x, Value) and x.type == type_ for x, type_ in expected)
        and (call.activation, call.recurrent_activation) == ("tanh", "sigmoid")
        and [*map(type, (call.go_backwards, call.gates, call.clip))] == [bool, str, float]
        and sorted(call.gates) == sorted(recurrence.GATES)
    )
    return call if is_usual else None


def _panels(b: RuleBuilder, matrix: Value, units: int, band: int) -> Value:
    """A panel holds all four gates of a band of units, so its sums are ready for the epilogue."""
    bands, gates = -(-units // band), b.reshape(matrix, (units, 4, units))
    if units % band:
        frame = b.full(TensorType((units, 4, bands * band), matrix.dtype), 0)
        gates = b.with_part(frame, gates, 2, 0, units)
    turned = b.transpose(b.reshape(gates, (units, 4, bands, band)), (2, 0, 1, 3))
    return b.reshape(turned, (turned.type.size,))
