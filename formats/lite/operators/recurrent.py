"""The LSTM over a whole sequence."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from graphkiln.formats.lite.fixed_point import Factor, clamp, limits_of, logistic16, rescale, tanh16
from graphkiln.formats.lite.model import UnsupportedError
from graphkiln.formats.lite.operators.activations import logistic_of
from graphkiln.formats.lite.operators.call import FLOAT, QUANTIZED, TANH, Call, activated, operator
from graphkiln.formats.lite.operators.layers import layer_factor, operand
from graphkiln.frontend.composites.calls import named_call, standard_call
from graphkiln.frontend.control.loop import loop
from graphkiln.frontend.values import from_size
from graphkiln.ir.graph.standard_composites import LSTM

# Positions among the inputs. Of the four gates, the order is input, forget, cell, output.
_WEIGHTS, _RECURRENT_WEIGHTS, _BIASES, _HIDDEN, _CELL = 1, 5, 12, 18, 19
_EXTENSIONS = {"peepholes": (9, 10, 11), "a projection": (16, 17), "layer norm": (20, 21, 22, 23)}
_INT16 = limits_of(np.int16)


@operator("UNIDIRECTIONAL_SEQUENCE_LSTM", on=FLOAT + QUANTIZED)
def sequence_lstm(call: Call) -> Any:
    for extension, positions in _EXTENSIONS.items():
        if any(map(call.has, positions)):
            raise UnsupportedError(f"with {extension}")
    if not call.has(_WEIGHTS):
        raise UnsupportedError("with coupled input and forget gates")
    if call.option("DiagonalRecurrentTensors"):
        raise UnsupportedError("with diagonal recurrent weights")
    if call.array().ndim != 3:
        raise ValueError(f"its input has {call.array().ndim} axes, where 3 are needed")
    time = 0 if call.option("TimeMajor") else 1
    x, units = call.array(), call.tensor(_WEIGHTS).shape[0]
    zeros = np.zeros_like(x, shape=(x.shape[1 - time], units))

    def by_batch(sequences: Any) -> Any:
        return sequences if time else sequences.swapaxes(0, 1)

    def first(resets: Any) -> tuple[Any, ...]:
        return tuple(
            call.array(k).reshape(zeros.shape).copy() if call.has_value(k) else reset
            for k, reset in zip((_HIDDEN, _CELL), resets, strict=True)
        )

    def run(cell: _FloatCell | _IntegerCell, start: tuple[Any, ...]) -> tuple[Any, ...]:
        outputs = np.empty_like(x, shape=(*x.shape[:2], units))

        def step(t: Any, state: Any) -> tuple[bool, Any]:
            at = (slice(None),) * time + (from_size(t),)
            state = cell.step(at, *state)
            outputs[at] = state[0]
            return True, state

        last = loop(True, step, start, [], count=x.dims[time])
        return by_batch(outputs), *last

    if call.is_quantized:
        cell = _IntegerCell(call)
        start = first(cell.start(zeros))
        outputs, *last = named_call("tflite.lstm", {}, 0, lambda: run(cell, start))
    else:
        weights = _matrix(call, _WEIGHTS), _matrix(call, _RECURRENT_WEIGHTS), _bias(call)
        start, clip = first((zeros, zeros.copy())), max(float(call.option("CellClip")), 0.0)
        activation = "tanh" if call.activation == TANH else call.activation
        arguments = LSTM(
            by_batch(x), *weights, start[0], start[1], activation=activation, clip=clip
        )
        outputs, *last = standard_call(arguments, lambda: run(_FloatCell(call, *weights), start))
    for position, state in zip((_HIDDEN, _CELL), last, strict=True):
        call.update(position, state)
    return by_batch(outputs)


def _matrix(call: Call, first: int) -> Any:
    """The weights of all gates side by side."""
    parts = [
        operand(call.array(k), call.tensor(k), (1, 0), as_integers=call.is_quantized)
        for k in range(first, first + 4)
    ]
    if len({part.dims for part in parts}) > 1:
        raise ValueError("the weights of its gates have different shapes")
    return np.concatenate(parts, 1)


def _bias(call: Call) -> Any:
    return np.stack([call.array(k) for k in range(_BIASES, _BIASES + 4)]).reshape(-1)


class _FloatCell:
    def __init__(self, call: Call, kernel: Any, recurrent: Any, bias: Any) -> None:
        self.activation, self.clip = call.activation, call.option("CellClip")
        self.from_inputs = call.array() @ kernel + bias
        self.recurrent = recurrent

    def step(self, at: Any, hidden: Any, cell: Any) -> tuple[Any, Any]:
        admit, keep, new, show = np.split(self.from_inputs[at] + hidden @ self.recurrent, 4, 1)
        cell = logistic_of(keep) * cell + logistic_of(admit) * activated(new, self.activation)
        cell = clamp(cell, (-self.clip, self.clip)) if self.clip > 0 else cell
        return logistic_of(show) * activated(cell, self.activation), cell


class _IntegerCell:
    """Gates count in 1/4096ths before their curves, and in 1/32768ths after them."""

    def __init__(self, call: Call) -> None:
        self.call, self.hidden, self.cell = call, call.tensor(_HIDDEN), call.tensor(_CELL)
        if call.activation != TANH or self.hidden.dtype != np.int8 or self.cell.dtype != np.int16:
            raise UnsupportedError("on integers without tanh, an int8 output and an int16 cell")
        self.matrices = {k: _matrix(call, k) for k in (_WEIGHTS, _RECURRENT_WEIGHTS)}
        self.bias = _bias(call)

    def start(self, zeros: Any) -> tuple[Any, Any]:
        return zeros + self.hidden.zero_point, zeros.astype(np.int16)

    def _gates(self, x: Any, source: int, first: int, bias: Any) -> Any:
        call, tensor = self.call, self.call.tensor(source)
        units = call.tensor(first).shape[0]
        factors = [layer_factor(tensor, call.tensor(first + k), units, 2**-12) for k in range(4)]
        joined = (
            np.concatenate([np.broadcast_to(x, units) for x in parts])
            for parts in zip(*factors, strict=True)
        )
        sums = (x.astype(np.int32) - tensor.zero_point) @ self.matrices[first] + bias
        return rescale(sums, Factor(*joined), 0, _INT16).astype(np.int16).astype(np.int32)

    def step(self, at: Any, hidden: Any, cell: Any) -> tuple[Any, Any]:
        gates = self._gates(self.call.array()[at], 0, _WEIGHTS, self.bias)
        gates = clamp(gates + self._gates(hidden, _HIDDEN, _RECURRENT_WEIGHTS, 0), _INT16)
        admit, keep, new, show = (3 * gate for gate in np.split(gates, 4, 1))
        scale = float(self.cell.scale)
        kept = rescale(logistic16(keep) * cell.astype(np.int32), Factor.of(2**-15), 0, _INT16)
        added = rescale(logistic16(admit) * tanh16(new), Factor.of(2**-30 / scale), 0, _INT16)
        clip = self.call.option("CellClip") / scale
        bound = int(min(clip, _INT16[1]))
        cell = clamp(kept + added, (-bound, bound) if clip > 0 else _INT16)
        places = 12 + round(math.log2(scale))
        curved = 3 * cell << places if places >= 0 else (3 * cell + 2 ** (-places - 1)) >> -places
        factor = Factor.of(2**-30 / float(self.hidden.scale))
        shown = tanh16(curved) * logistic16(show)
        hidden = rescale(shown, factor, self.hidden.zero_point, limits_of(np.int8))
        return hidden.astype(np.int8), cell.astype(np.int16)
