"""The steps of an LSTM as one primitive. Only the fused lowering of `gk.lstm` makes it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np

from graphkiln.ir.core import Array, require
from graphkiln.ir.graph import elementwise as ew
from graphkiln.ir.graph.primitive import Primitive
from graphkiln.ir.types import BOOL, FLOAT32, FLOAT64, TensorType

T = TypeVar("T")

GATES = "ifco"
# Along the result's second axis: the last cell, the first hidden state, and each step's output.
CELL, FIRST_HIDDEN, FIRST_OUTPUT = range(3)


def next_state(
    apply: Callable[..., T], gates: Mapping[str, T], cell: T, limit: T | None
) -> tuple[T, T]:
    """The hidden state and the cell. `apply(primitive, *operands)` does the arithmetic."""
    admit, keep, show = (apply(ew.logistic, gates[name]) for name in "ifo")
    added = apply(ew.multiply, admit, apply(ew.tanh, gates["c"]))
    cell = apply(ew.add, apply(ew.multiply, keep, cell), added)
    if limit is not None:
        cell = apply(ew.minimum, apply(ew.maximum, cell, apply(ew.negative, limit)), limit)
    return apply(ew.multiply, show, apply(ew.tanh, cell)), cell


def _type(*operands: TensorType, gates: str, band: int, clip: Array) -> TensorType:
    projected, panels, hidden, cell, *masks = operands
    (batch, time, columns), (_, units), dtype = projected.shape, hidden.shape, projected.dtype
    require(sorted(gates) == sorted(GATES) and band > 0, "bad gates or band")
    require(dtype in (FLOAT32, FLOAT64) and clip.dtype == dtype and not clip.ndim, "wrong dtypes")
    require(isinstance(units, int) and units > 1 and columns == 4 * units, "wrong number of units")
    require(hidden == cell == TensorType((batch, units), dtype), "wrong states")
    require(panels == TensorType((-(-units // band) * units * 4 * band,), dtype), "wrong panels")
    require(masks in ([], [TensorType((batch, time), BOOL)]), "wrong mask")
    return TensorType((batch, FIRST_OUTPUT + time, units), dtype)


def _eager(*operands: Array, gates: str, band: int, clip: Array) -> Array:
    projected, panels, hidden, cell, *masks = operands
    units, outputs = hidden.shape[1], [hidden]
    matrices = panels.reshape(-1, units, 4, band).transpose(2, 1, 0, 3).reshape(4, units, -1)

    def apply(kind: Primitive, *arrays: Any) -> Array:
        return kind.eager(*arrays)

    for time in range(projected.shape[1]):
        parts = zip(gates, np.split(projected[:, time], 4, 1), matrices[..., :units], strict=True)
        sums = {name: part + hidden @ matrix for name, part, matrix in parts}
        state = next_state(apply, sums, cell, clip if clip else None)
        is_due = masks[0][:, time, None] if masks else True
        hidden, cell = np.where(is_due, state, (hidden, cell))
        outputs.append(hidden)
    return np.stack([cell, *outputs], 1)


# Takes the inputs' share of the gates [batch, time, 4 * units], the recurrent weights, the first
# hidden state and cell, and perhaps a mask [batch, time]. The weights are flat. Their axes are the
# band of `band` units, the row, the gate, and the unit within the band.
lstm_steps = Primitive("lstm_steps", _type, _eager, vjp=None)
