"""From what users pass to the arrays that string tensors hold."""

from __future__ import annotations

from typing import Any

import numpy as np

from graphkiln.frontend.tensor.backend import xp
from graphkiln.frontend.trace import current_trace
from graphkiln.frontend.values import contains_traced
from graphkiln.frontend.values.convert import unwrapped
from graphkiln.frontend.values.strings import TracedStrings
from graphkiln.ir.strings import STRING


def is_string_dtype(dtype: Any) -> bool:
    return dtype is not None and np.dtype(dtype).kind in "OSUT"


def holds_strings(value: Any) -> bool:
    """Whether the first item of `value`, however nested, is a string."""
    while isinstance(value, list | tuple) and value:
        value = value[0]
    if type(value) is np.ndarray and value.dtype == STRING and value.size:
        value = value.flat[0]
    if isinstance(value, str | bytes):
        return True
    dtype = getattr(value, "dtype", None)
    return isinstance(dtype, np.dtype) and dtype.kind in "OSUT"


def as_strings(value: Any) -> Any:
    """`value` as an array of `bytes` that nobody else can write to, or in a trace as traced."""
    held = unwrapped(value)
    if type(held) is TracedStrings:
        return held
    if isinstance(held, list | tuple) and contains_traced(held):
        return xp.stack(list(map(as_strings, held)))
    strings = held if held is not value and held.dtype == STRING else _real_strings(held)
    return strings if current_trace() is None else TracedStrings.constant(strings)


def _real_strings(value: Any) -> Any:
    if type(value) is np.ndarray:
        items = map(_as_bytes, value.ravel().tolist())
        return np.fromiter(items, STRING, value.size).reshape(value.shape)
    strings = np.array(_nested_bytes(value), STRING)
    if not all(type(item) is bytes for item in strings.flat):
        raise ValueError("lists of different lengths cannot make a Tensor")
    return strings


def _nested_bytes(value: Any) -> Any:
    value = unwrapped(value)
    if type(value) is np.ndarray:
        value = value.tolist()
    return list(map(_nested_bytes, value)) if isinstance(value, list | tuple) else _as_bytes(value)


def _as_bytes(item: Any) -> bytes:
    if isinstance(item, str | bytes):
        return item.encode() if isinstance(item, str) else bytes(item)
    raise TypeError(
        f"a Tensor of strings cannot be made from a value of type {item.__class__.__name__}; "
        "gk.as_string makes strings of numbers"
    )
