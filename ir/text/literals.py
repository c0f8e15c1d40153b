"""Parses types and attributes."""

from __future__ import annotations

import math
import re
from typing import Any

import numpy as np

from graphkiln.ir.attributes import IntArray, Number, Reference, Verbatim
from graphkiln.ir.core import Array, Attrs, require
from graphkiln.ir.loops.num import encode
from graphkiln.ir.sizes import Size, parse_size
from graphkiln.ir.text.tokens import Tokens
from graphkiln.ir.types import (
    DTYPE_NAMES,
    BufferType,
    DType,
    MemRefType,
    RegisterType,
    TensorType,
    Type,
    register_type,
)

DTYPES = DTYPE_NAMES.inverse
MAX_LANES = 1024
# NumPy has 64, and the tracer adds a few of its own.
_MOST_AXES = 128
_MOST_REPEATED_BYTES = 2**26

_DTYPE = re.compile(r"(?:i1|u?i(?:8|16|32|64)|bf16|f(?:16|32|64))\b")
_ELEMENT = re.compile(r"(?:index|i(?:1|8|16|32|64)|bf16|f(?:16|32|64))\b")
_DIMENSION = re.compile(r"(\d{1,19}|\?)x")
_NUMBER = re.compile(r"0x[0-9A-Fa-f]+|-?\d+(?:\.\d*(?:[eE][-+]?\d+)?)?|true|false")
_VERBATIM = re.compile(r"#[\w.]+<\w+>")


def _dtype(tokens: Tokens) -> DType:
    return DTYPES[tokens.take(_DTYPE, "a dtype")[0]]


def _element(tokens: Tokens) -> RegisterType:
    return RegisterType(tokens.take(_ELEMENT, "a type")[0])


def _tensor_type(tokens: Tokens) -> TensorType:
    dimensions = []
    while found := tokens.match(_DIMENSION):
        dimensions.append(found[1])
        require(len(dimensions) <= _MOST_AXES, f"a tensor is over the limit of {_MOST_AXES} axes")
    dtype = _dtype(tokens)
    names = tokens.list_of(tokens.string, "[", "]") if tokens.accept(",") else []
    require(len(names) == dimensions.count("?"), 'each ? needs a size, as in tensor<?xf32, ["n"]>')
    sizes = map(parse_size, names)
    return TensorType(tuple(next(sizes) if n == "?" else int(n) for n in dimensions), dtype)


def parse_type(tokens: Tokens) -> Type:
    type_: Type
    if tokens.accept("tensor<"):
        type_ = _tensor_type(tokens)
    elif tokens.accept("!kernel.buffer<"):
        size: Size = parse_size(tokens.string()) if tokens.sees('"') else tokens.integer()
        tokens.expect(",")
        type_ = BufferType(size, _dtype(tokens))
    elif tokens.accept("vector<"):
        lanes = int(tokens.take(_DIMENSION, "a number of lanes")[1])
        require(1 < lanes <= MAX_LANES, f"a vector has from 2 to {MAX_LANES} lanes")
        type_ = _element(tokens).with_lanes(lanes)
    elif tokens.accept("memref<"):
        count = tokens.take(_DIMENSION, "a size")[1]
        type_ = MemRefType(_element(tokens), None if count == "?" else int(count))
    else:
        return _element(tokens)
    tokens.expect(">")
    return type_


def _number(text: str, type_: RegisterType) -> Number:
    if text in ("true", "false"):
        return encode(text == "true", type_)
    if not type_.is_float:
        return encode(int(text, 16 if text.startswith("0x") else 10), type_)
    if text.startswith("0x"):
        require(int(text, 16) < 1 << type_.bits, f"{text} has too many bits for {type_}")
        return Number(int(text, 16), type_)
    return encode(float(text), type_)


def dense_elements(tokens: Tokens) -> bytes | list[str]:
    """What is inside `dense<...>`: raw bytes, or the numbers' texts without their nesting."""

    def numbers() -> list[str]:
        if tokens.sees("["):
            return [text for row in tokens.list_of(numbers, "[", "]") for text in row]
        return [tokens.take(_NUMBER, "a number")[0]]

    tokens.expect("dense<")
    if tokens.accept(">"):
        return []
    elements = bytes.fromhex(tokens.string().removeprefix("0x")) if tokens.sees('"') else numbers()
    tokens.expect(">")
    return elements


def dense_array(
    tokens: Tokens, elements: bytes | list[str], shape: tuple[int, ...], dtype: DType
) -> Array:
    if isinstance(elements, bytes):
        flat = np.frombuffer(elements, dtype.newbyteorder("<")).astype(dtype)
    else:
        bits = [_number(text, register_type(dtype)).bits % (1 << 64) for text in elements]
        flat = np.array(bits, np.uint64).astype(f"u{dtype.itemsize}").view(dtype)
    if flat.size == 1 and shape:
        tokens.repeated_bytes += math.prod(shape) * dtype.itemsize
        problem = f"repeated constants are over the limit of {_MOST_REPEATED_BYTES >> 20} MB"
        require(tokens.repeated_bytes <= _MOST_REPEATED_BYTES, problem)
        return np.full(shape, flat[0])
    require(flat.size == math.prod(shape), f"{flat.size} elements do not fill the shape {shape}")
    return flat.reshape(shape)


def _dense(tokens: Tokens) -> Array | Number:
    elements = dense_elements(tokens)
    tokens.expect(":")
    match parse_type(tokens), elements:
        case RegisterType() as type_, [text]:
            return _number(text, type_)
        case TensorType(shape, dtype), _ if all(isinstance(n, int) for n in shape):
            return dense_array(
                tokens, elements, tuple(n for n in shape if isinstance(n, int)), dtype
            )
    tokens.fail("a tensor of known size, or one number for a vector")


def parse_attribute(tokens: Tokens) -> Any:
    if tokens.sees('"'):
        text = tokens.string()
        if not tokens.accept(":"):
            return text
        tokens.expect("index")
        return parse_size(text)
    if tokens.sees("["):
        return tuple(tokens.list_of(lambda: parse_attribute(tokens), "[", "]"))
    if tokens.sees("@"):
        return Reference(tokens.symbol())
    if tokens.sees("dense<"):
        return _dense(tokens)
    if tokens.sees("tensor<"):
        return parse_type(tokens)
    if tokens.accept("array<"):
        return IntArray(_element(tokens).element, tuple(tokens.list_of(tokens.integer, ":", ">")))
    if found := tokens.match(_VERBATIM):
        return Verbatim(found[0])
    if found := tokens.match(_DTYPE):
        return DTYPES[found[0]]
    text = tokens.take(_NUMBER, "an attribute")[0]
    if tokens.accept(":"):
        return _number(text, _element(tokens))
    return text == "true" if text in ("true", "false") else int(text)


def parse_dictionary(tokens: Tokens) -> Attrs:
    def entry() -> tuple[str, Any]:
        name = tokens.word()
        tokens.expect("=")
        return name, parse_attribute(tokens)

    return dict(tokens.list_of(entry, "{", "}"))
