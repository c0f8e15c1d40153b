"""Attributes, signatures and recipes as JSON, exactly, and back."""

from __future__ import annotations

import json
import struct
from collections.abc import Callable
from typing import Any

import numpy as np

from graphkiln.ir.attributes import Number
from graphkiln.ir.core import OpKind
from graphkiln.ir.recipes import Part, Recipes, Step
from graphkiln.ir.signature import Callback, Failure, Input, Signature
from graphkiln.ir.sizes import Call, Symbolic
from graphkiln.ir.types import DTYPE_NAMES, RegisterType, TensorType

_AS_THEY_ARE = (int, str, bool, type(None))
_RECORDS = {
    record.__name__: record
    for record in (
        *(TensorType, RegisterType, Number),
        *(Signature, Input, Failure, Callback),
        *(Recipes, Step, Part),
    )
}


class UnknownValueError(Exception):
    """What holds such a value is not cached."""


def encode(value: Any, other: Callable[[Any], int]) -> Any:
    """A tuple is a list, and all else that JSON lacks is `{tag: contents}`.

    `other` gives a number to stand for a value of any other type, or raises UnknownValueError.
    """
    type_ = type(value)
    if type_ in _AS_THEY_ARE:
        return value
    if type_ is tuple:
        return [x if type(x) is int else encode(x, other) for x in value]
    if _RECORDS.get(type_.__name__) is type_:
        return {type_.__name__: encode(tuple(value), other)}
    if type_ is Symbolic:
        return {"size": encode(value.terms, other)}
    if type_ is Call:
        return {"call": encode((value.function, *value.arguments), other)}
    if type_ is float:
        return {"float": struct.pack("<d", value).hex()}
    if isinstance(value, np.dtype) and value in DTYPE_NAMES:
        return {"dtype": DTYPE_NAMES[value]}
    if isinstance(value, np.generic) and value.dtype in DTYPE_NAMES:
        return {"scalar": [DTYPE_NAMES[value.dtype], np.asarray(value).tobytes().hex()]}
    if isinstance(value, OpKind) and _graph_ops().get(value.name) is value:
        return {"op": value.name}
    return {"other": other(value)}


def decode(data: Any, other: Callable[[int], Any]) -> Any:
    if type(data) is list:
        return tuple([decode(x, other) for x in data])
    if type(data) is not dict:
        return data
    ((tag, encoded),) = data.items()
    contents = decode(encoded, other)
    match tag:
        case "size":
            return Symbolic(contents)
        case "call":
            return Call.of(*contents).terms[0][0][0]
        case "float":
            return struct.unpack("<d", bytes.fromhex(contents))[0]
        case "dtype":
            return DTYPE_NAMES.inverse[contents]
        case "scalar":
            return np.frombuffer(bytes.fromhex(contents[1]), DTYPE_NAMES.inverse[contents[0]])[0]
        case "op":
            return _graph_ops()[contents]
        case "other":
            return other(contents)
    return _RECORDS[tag](*contents)


def _graph_ops() -> dict[str, OpKind]:
    from graphkiln.ir.dialects import DIALECTS  # Only a program with folded weights needs them all.

    return DIALECTS["graph"]


def to_line(data: Any) -> bytes:
    text = json.dumps(data, ensure_ascii=False, check_circular=False, separators=(",", ":"))
    return text.encode(errors="surrogatepass")


def from_line(line: bytes) -> Any:
    return json.loads(line.decode(errors="surrogatepass"))
