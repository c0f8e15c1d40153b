"""Numbers as text and text as numbers, by TensorFlow's rules."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graphkiln.ir.core import Array
from graphkiln.ir.floats import kind_of
from graphkiln.ir.strings import decode
from graphkiln.ir.types import DType

_ESCAPES = {
    **{code: f"\\{code:03o}" for code in (*range(32), 127)},
    **{
        ord(plain): f"\\{escaped}" for plain, escaped in zip("\n\r\t\"'\\", "nrt\"'\\", strict=True)
    },
}
_INTEGER = re.compile(rb"\s*([-+]?)0*(\d{1,20})\s*")
_HEXADECIMAL = re.compile(rb"\s*[-+]?0[xX]")


def as_text(string: bytes) -> str:
    """Bytes that are not UTF-8 become lone surrogates, which `as_bytes` turns back."""
    return string.decode(errors="surrogateescape")


def as_bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def filled(
    texts: Sequence[str], styles: Sequence[str], summarize: int, operands: Sequence[Array]
) -> str:
    """`texts`, with an operand between each two. `summarize` items show at each end of an axis.

    The style "tensor" is a summary in brackets, with bools as 1 and 0. "complex" is the same for
    floats with a last axis of 2, and "string" for codes, with each string in quotes. "raw" is one
    string as it is, and "number" a bool, int, float or, from two floats, complex as in Python.
    """
    shown = [_shown(x, style, summarize) for x, style in zip(operands, styles, strict=True)]
    return "".join(text + operand for text, operand in zip(texts, [*shown, ""], strict=True))


def _shown(array: Array, style: str, summarize: int) -> str:
    match style:
        case "raw":
            return as_text(decode(array).item())
        case "number":
            return repr(complex(*array) if array.ndim else array.item())
        case "string":
            return _summary(array, array.ndim - 1, summarize, _quoted)
        case "complex":
            return _summary(array, array.ndim - 1, summarize, _complex)
    return _summary(array, array.ndim, summarize, _number)


def _summary(array: Any, rank: int, ends: int, show: Callable[[Any], str], depth: int = 0) -> str:
    if depth == rank:
        return show(array)
    count = len(array)
    shown = [*range(ends), None, *range(count - ends, count)] if 0 <= 2 * ends < count else None
    parts = (
        "..." if k is None else _summary(array[k], rank, ends, show, depth + 1)
        for k in shown or range(count)
    )
    gap = " " if depth + 1 == rank else "\n" * (rank - depth - 1) + " " * (depth + 1)
    return f"[{gap.join(parts)}]"


def _number(number: Any) -> str:
    """A float has 6 digits, or 15 for a float64, if those tell it apart, and else 9 or 17."""
    if kind_of(number.dtype) != "f":
        return str(int(number))
    value, is_wide = float(number), number.dtype.itemsize == 8
    short = f"{value:.{15 if is_wide else 6}g}"
    is_exact = (float(short) if is_wide else float(np.float32(short))) == value
    return short if is_exact else f"{value:.{17 if is_wide else 9}g}"


def _complex(parts: Array) -> str:
    return f"({_number(parts[0])},{_number(parts[1])})"


def _quoted(codes: Array) -> str:
    return f'"{as_text(decode(codes).item()).translate(_ESCAPES)}"'


def parsed(string: bytes, dtype: DType) -> float | None:
    """The number that `string` spells, or None if there is none or an integer dtype lacks it."""
    if kind_of(dtype) != "f":
        found, limits = _INTEGER.fullmatch(string), np.iinfo(dtype)
        number = int(found[1] + found[2]) if found else None
        return number if number is not None and limits.min <= number <= limits.max else None
    try:
        if _HEXADECIMAL.match(string):
            return float.fromhex(string.decode())
        return None if b"_" in string else float(string)
    except (ValueError, OverflowError):
        return None
