"""Ops that the host carries out for compiled code: printing, and conversions of text.

Their attributes say all that they do, so unlike a callback they can be saved. From the `kernel`
stage on each is a callback whose key is a tuple: the op's name, and then its attributes in order.
"""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from graphkiln.ir import formatting
from graphkiln.ir.core import Array, Op, OpKind, Value, require
from graphkiln.ir.floats import kind_of
from graphkiln.ir.strings import CODE, STRING, decode, encode
from graphkiln.ir.types import BOOL, DType, TensorType

Key: TypeAlias = tuple[Any, ...]

_CONVERSION = re.compile(r"%[-+ 0#]?\d{0,9}(\.\d{1,9})?[defg]")
_BY_NAME: dict[str, HostOp] = {}


class HostOp(OpKind):
    """`eager(*arrays, **attrs)` gives the results. Codes may be narrower than their type says."""

    def __init__(
        self,
        name: str,
        attributes: tuple[str, ...],
        verify: Callable[[Op], None],
        eager: Callable[..., Sequence[Array]],
        *,
        effect: bool = False,
    ) -> None:
        super().__init__(f"graph.{name}", verify, effect=effect)
        self.attributes = attributes
        self.eager = eager
        _BY_NAME[self.name] = self

    def key(self, op: Op) -> Key:
        return self.name, *(op.attrs[name] for name in self.attributes)


def run(key: Key, operands: Sequence[Array], shapes: Sequence[Sequence[int]]) -> list[Array]:
    """The results of the op that has this `key`, in the given shapes."""
    kind = _BY_NAME[key[0]]
    with np.errstate(over="ignore"):
        results = kind.eager(*operands, **dict(zip(kind.attributes, key[1:], strict=True)))
    padded = [np.zeros(shape, x.dtype) for x, shape in zip(results, shapes, strict=True)]
    for whole, result in zip(padded, results, strict=True):
        whole[tuple(map(slice, result.shape))] = result
    return padded


class Printout(NamedTuple):
    """The attributes of `graph.print`. `formatting.filled` explains the first three."""

    texts: tuple[str, ...]
    styles: tuple[str, ...]
    summarize: int
    stream: str

    @staticmethod
    def of(key: str | Key) -> Printout | None:
        """What the callback with this key prints, if it is a `graph.print`."""
        return Printout(*key[1:]) if key[0] == print_.name else None


def write(text: str, stream: Any) -> None:
    """Write and flush. What the stream's encoding lacks is escaped."""
    text = formatting.as_bytes(text).decode(errors="backslashreplace")
    encoding = getattr(stream, "encoding", None) or "utf-8"
    stream.write(text.encode(encoding, "backslashreplace").decode(encoding))
    if hasattr(stream, "flush"):
        stream.flush()


def _is_codes(value: Value) -> bool:
    return value.dtype == CODE and len(value.shape) > 0


def _has_style(value: Value, style: str) -> bool:
    is_pairs = kind_of(value.dtype) == "f" and value.shape[-1:] == (2,)
    return {
        "tensor": True,
        "complex": is_pairs,
        "string": _is_codes(value),
        "raw": _is_codes(value) and len(value.shape) == 1,
        "number": not value.shape or (is_pairs and len(value.shape) == 1),
    }.get(style, False)


def _check_template(op: Op) -> None:
    texts, styles = op.attrs["texts"], op.attrs["styles"]
    require(all(isinstance(x, str) for x in (*texts, *styles)), "`texts` and `styles` hold text")
    require(len(texts) - 1 == len(styles) == len(op.operands), "an operand lies between two texts")
    require(all(map(_has_style, op.operands, styles)), "an operand does not fit its style")
    require(type(op.attrs["summarize"]) is int, "`summarize` is an integer")


def _verify_print(op: Op) -> None:
    _check_template(op)
    require(op.attrs["stream"] in ("stdout", "stderr"), "the stream is stdout or stderr")
    require(not op.results, "print has no results")


def _print(*operands: Array, texts: Any, styles: Any, summarize: int, stream: str) -> list[Array]:
    if (file := getattr(sys, stream)) is not None:
        write(formatting.filled(texts, styles, summarize, operands), file)
    return []


print_ = HostOp("print", Printout._fields, _verify_print, _print, effect=True)


def _verify_format(op: Op) -> None:
    _check_template(op)
    require(_has_style(op.result, "raw"), "the result is one string")


def _format(*operands: Array, texts: Any, styles: Any, summarize: int) -> list[Array]:
    text = formatting.filled(texts, styles, summarize, operands)
    return [encode(np.array(formatting.as_bytes(text), STRING))]


# The string that `print` would write.
format_ = HostOp("format", Printout._fields[:3], _verify_format, _format)


def _verify_as_string(op: Op) -> None:
    (numbers,), conversion = op.operands, op.attrs["conversion"]
    require(_CONVERSION.fullmatch(conversion), f"{conversion!r} is not a conversion of printf")
    require(
        conversion.endswith("d") == (kind_of(numbers.dtype) != "f"), "the dtype does not fit it"
    )
    require(_is_codes(op.result) and op.result.shape[:-1] == numbers.shape, "a string for each")


def _each(function: Callable[[Any], bytes], array: Array) -> list[Array]:
    strings = np.fromiter(map(function, array.ravel().tolist()), STRING, array.size)
    return [encode(strings.reshape(array.shape))]


# Each number as C's printf writes it with `conversion`.
as_string = HostOp(
    "as_string",
    ("conversion",),
    _verify_as_string,
    lambda numbers, *, conversion: _each(conversion.encode().__mod__, numbers),
)


def _verify_change_case(op: Op) -> None:
    (codes,) = op.operands
    require(op.attrs["to"] in ("lower", "upper"), "the case is lower or upper")
    require(_is_codes(codes) and _is_codes(op.result), "it takes and gives strings")
    require(codes.shape[:-1] == op.result.shape[:-1], "the shapes differ")


def _change_case(codes: Array, *, to: str) -> list[Array]:
    change = str.lower if to == "lower" else str.upper
    return _each(lambda x: formatting.as_bytes(change(formatting.as_text(x))), decode(codes))


# By Unicode's rules, under which a string may become three times as long.
change_case = HostOp("change_case", ("to",), _verify_change_case, _change_case)


def _verify_to_number(op: Op) -> None:
    (codes,), dtype = op.operands, op.attrs["dtype"]
    require(_is_codes(codes) and kind_of(dtype) in "iuf", "it takes strings and gives numbers")
    expected = [TensorType(codes.shape[:-1], each) for each in (dtype, BOOL)]
    require([x.type for x in op.results] == expected, "it gives a number and a bool for each")


def _to_number(codes: Array, *, dtype: DType) -> list[Array]:
    numbers = [formatting.parsed(string, dtype) for string in decode(codes).flat]
    values = np.array([0 if number is None else number for number in numbers], dtype)
    valid = np.array([number is not None for number in numbers], BOOL)
    return [values.reshape(codes.shape[:-1]), valid.reshape(codes.shape[:-1])]


# The number that each string spells, and whether it does spell one.
to_number = HostOp("to_number", ("dtype",), _verify_to_number, _to_number)


def _verify_string_op(op: Op) -> None:
    require(isinstance(op.attrs["name"], str), "a string op has a name")
    require(not op.operands and not op.results, "a mark has no operands or results")


# Marks where the program worked on strings, since the primitives that do the work do not show it.
# It computes nothing, so `prune` drops it.
string_op = OpKind("graph.string_op", _verify_string_op)
