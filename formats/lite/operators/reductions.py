"""Sums, means and extremes along axes."""

from __future__ import annotations

from typing import Any

import numpy as np

from graphkiln.formats.lite.fixed_point import Factor
from graphkiln.formats.lite.model import UnsupportedError
from graphkiln.formats.lite.operators.call import FLOAT, INTEGER, QUANTIZED, Call, operator
from graphkiln.ir.sizes import product

_EXACT: dict[str, Any] = {
    "REDUCE_MAX": np.max,
    "REDUCE_MIN": np.min,
    "REDUCE_ANY": np.any,
    "REDUCE_ALL": np.all,
}


def _over(call: Call) -> dict[str, Any]:
    rank = call.array().ndim
    axes = {axis + rank if axis < 0 else axis for axis in call.integers(1)} if rank else set()
    return {"axis": tuple(sorted(axes)), "keepdims": bool(call.option("KeepDims"))}


@operator(*_EXACT)
def extreme(call: Call) -> Any:
    return _EXACT[call.name](call.array(), **_over(call))


@operator("REDUCE_PROD", on=FLOAT + INTEGER)
def reduce_product(call: Call) -> Any:
    return np.prod(call.array(), dtype=call.output.dtype, **_over(call))


@operator("ARG_MAX", "ARG_MIN")
def position(call: Call) -> Any:
    (axis,) = call.integers(1)
    find = np.argmax if call.name == "ARG_MAX" else np.argmin
    return find(call.array(), axis).astype(call.output.dtype)


@operator("SUM", on=FLOAT + INTEGER + QUANTIZED)
def total(call: Call) -> Any:
    if not call.is_quantized:
        return np.sum(call.array(), dtype=call.output.dtype, **_over(call))
    return call.requantized(np.sum(call.centered(), dtype=np.int32, **_over(call)), _ratio(call))


@operator("MEAN", on=FLOAT + QUANTIZED)
def mean(call: Call) -> Any:
    x, over = call.array(), _over(call)
    if not call.is_quantized:
        return np.mean(x, **over)
    sums = np.sum(call.centered(), dtype=np.int32, **over)
    count = product(x.dims[axis] for axis in over["axis"])
    if not isinstance(count, int) or not count:
        raise UnsupportedError("on integers along an axis that is empty or has no fixed size")
    mantissa, exponent = map(int, _ratio(call))
    places = min(count.bit_length() - 1, 32, 31 + exponent)
    factor = Factor(np.array((mantissa << places) // count), np.array(exponent - places))
    return call.requantized(sums, factor)


def _ratio(call: Call) -> Factor:
    return Factor.of(np.float64(call.tensor().scale) / np.float64(call.output.scale))
