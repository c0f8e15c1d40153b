"""How a string tensor becomes an input: each call turns it into codes."""

from __future__ import annotations

import weakref
from typing import Any

from graphkiln.frontend.capture.sources import Source, Step
from graphkiln.frontend.specs import TensorSpec
from graphkiln.frontend.tensor.tensor import Tensor, unwrap
from graphkiln.ir.core import Array
from graphkiln.ir.strings import STRING, encode

_FEWEST_KEPT = 16
# The codes of large tensors, such as a captured vocabulary, by the id of the strings.
_kept: dict[int, Array] = {}


def is_string_input(value: Any) -> bool:
    return type(value) in (Tensor, TensorSpec) and value.dtype == STRING


def codes_of(value: Any) -> Array | TensorSpec | None:
    """A spec stands for itself, and anything but strings gives None, which fits no input."""
    if not is_string_input(value):
        return None
    strings = unwrap(value)
    if type(strings) is TensorSpec:
        return strings
    if strings.size < _FEWEST_KEPT:
        return encode(strings)
    if id(strings) not in _kept:
        _kept[id(strings)] = encode(strings)
        weakref.finalize(strings, _kept.pop, id(strings), None)
    return _kept[id(strings)]


def is_codes(source: Source) -> bool:
    return source.step is Step.CALL and source.key is codes_of
