"""NumPy's functions on traced strings.

A function that only moves elements is run on the strings' numbers in a table, and those that it
gives are then looked up.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from graphkiln.frontend import structure
from graphkiln.frontend.errors import TraceError
from graphkiln.frontend.strings import codes
from graphkiln.frontend.tensor.backend import xp
from graphkiln.frontend.tensor.string_arrays import as_strings, is_string_dtype
from graphkiln.frontend.values import Traced, as_traced
from graphkiln.frontend.values.base import ops
from graphkiln.frontend.values.strings import TracedStrings
from graphkiln.ir.strings import STRING

_CONVERTERS = (np.asarray, np.array, np.copy)
_MOVERS = (
    *(np.reshape, np.ravel, np.squeeze, np.expand_dims, np.broadcast_to, np.full),
    *(np.transpose, np.moveaxis, np.swapaxes, np.flip, np.roll, np.repeat, np.tile),
    *(np.concatenate, np.stack, np.hstack, np.vstack, np.split, np.take, np.where, np.pad),
)


def _is_strings(value: Any) -> bool:
    return type(value) is TracedStrings or (type(value) is np.ndarray and value.dtype == STRING)


def call(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    if function in _CONVERTERS and is_string_dtype(kwargs.get("dtype", STRING)):
        return as_strings(args[0])
    if function not in _MOVERS:
        raise _not_for_strings(function.__name__)
    return moved(function.__name__, partial(_traced, function), *args, **kwargs)


def _traced(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    return ops().call(function, args, kwargs)


def _not_for_strings(name: str) -> TraceError:
    return TraceError(
        f"{name} cannot be compiled for strings, or for these beside other values",
        "Use the functions of gk.strings, and make a Tensor of each operand.",
    )


def moved(name: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    leaves, nesting = structure.flatten((args, kwargs))
    places = [k for k, leaf in enumerate(leaves) if _is_strings(leaf)]
    parts = codes.operands_of(name, *(leaves[k] for k in places))
    rows, start = list(map(codes.as_rows, codes.equally_wide(parts))), 0
    for k, part, own in zip(places, parts, rows, strict=True):
        leaves[k] = xp.reshape(xp.arange(own.shape[0]) + start, part.shape[:-1])
        start += own.shape[0]
    table = xp.concatenate(rows) if len(rows) > 1 else rows[0]

    def looked_up(numbers: Any) -> Any:
        if not isinstance(numbers, Traced) or as_traced(numbers).type.dtype != np.int64:
            raise _not_for_strings(name)
        return codes.from_codes(table[numbers])

    args, kwargs = nesting.rebuild(leaves)
    return structure.map_leaves(looked_up, function(*args, **kwargs))
