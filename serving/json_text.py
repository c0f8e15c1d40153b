"""JSON with `NaN`, `Infinity` and `-Infinity`, which orjson neither reads nor writes."""

from __future__ import annotations

import json
import math
from typing import Any

import numpy as np
import orjson

from graphkiln.formats.limits import is_nested_beyond
from graphkiln.serving.errors import RequestError

DEEPEST = 64


def parse(body: bytes) -> Any:
    if is_nested_beyond(body, DEEPEST):
        raise RequestError(f"the JSON is nested more deeply than the limit of {DEEPEST} levels")
    try:
        return orjson.loads(body)
    except orjson.JSONDecodeError as error:
        problem: ValueError = error
    if b"NaN" in body or b"Infinity" in body:
        try:
            return json.loads(body.decode(), parse_float=_finite)
        except ValueError as error:
            problem = error
    raise RequestError(f"JSON Parse error: {problem if body else 'the body is empty'}")


def _finite(text: str) -> float:
    if math.isinf(number := float(text)):
        raise ValueError(f"{text:.40} is too large for a float64")
    return number


def write(document: Any) -> bytes:
    """It may hold NumPy scalars and C-contiguous arrays of numbers, but no None."""
    text = orjson.dumps(document, option=orjson.OPT_SERIALIZE_NUMPY)
    if b"null" in text:
        return orjson.dumps(_spelled_out(document), option=orjson.OPT_SERIALIZE_NUMPY)
    return text


def _spelled_out(value: Any) -> Any:
    """`value` with the text of each array of floats, where orjson's has null for some of them."""
    if isinstance(value, dict):
        return {key: _spelled_out(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_spelled_out, value))
    if not isinstance(value, np.ndarray | np.floating) or value.dtype.kind != "f":
        return value
    flat = np.ravel(value)
    tokens = [json.dumps(x).encode() for x in flat[~np.isfinite(flat)].tolist()]
    parts = orjson.dumps(value, option=orjson.OPT_SERIALIZE_NUMPY).split(b"null")
    return orjson.Fragment(b"".join(map(bytes.__add__, parts, [*tokens, b""])))
