"""Arrays from JSON's nested lists, and back. Nothing is converted, though floats are rounded."""

from __future__ import annotations

import base64
import reprlib
import struct
from itertools import chain
from typing import Any

import numpy as np

from graphkiln.frontend.specs import UNKNOWN_RANK, TensorSpec
from graphkiln.ir.core import Array
from graphkiln.ir.floats import as_numpy_float, is_bfloat16, kind_of
from graphkiln.ir.strings import STRING, dtype_name
from graphkiln.ir.types import FLOAT64, DType
from graphkiln.serving.errors import RequestError

_ACCEPTED: dict[str, set[type]] = {
    "b": {bool},
    "i": {int},
    "u": {int},
    "f": {int, float},
    "O": {str, dict},
    "c": set(),
}
# A graph holds all the strings of a tensor at one width.
_MOST_PADDED_BYTES = 2**27
_URL_SAFE = bytes.maketrans(b"-_", b"+/")


def is_base64(value: Any) -> bool:
    return type(value) is dict and len(value) == 1 and type(value.get("b64")) is str


def shape_text(shape: tuple[int | str | None, ...]) -> str:
    if shape is UNKNOWN_RANK:
        return "any shape"
    return f"shape [{', '.join('?' if size is None else str(size) for size in shape)}]"


def _elements_text(dtype: DType) -> str:
    if dtype.kind in "iu":
        return (
            f"integers from {np.iinfo(dtype).min} to {np.iinfo(dtype).max}, with no decimal point"
        )
    return {
        "b": "true or false",
        "f": "numbers",
        "O": 'strings, or {"b64": "..."}',
        "c": "which JSON cannot hold",
    }[kind_of(dtype)]


class Reader:
    """Makes the array of one input."""

    def __init__(self, name: str, spec: TensorSpec) -> None:
        self.name = name
        self.spec = spec
        self._accepted = _ACCEPTED[kind_of(spec.dtype)]
        # struct has no bfloat16, which is rounded from float64.
        self._packed = FLOAT64 if is_bfloat16(spec.dtype) else spec.dtype
        # With a byte order, struct checks ranges, and its `l` has 32 bits.
        self._format = self._packed.char.replace("l", "q").replace("L", "Q")
        self._rank = None if spec.shape is UNKNOWN_RANK else len(spec.shape)
        self._fixed = [(axis, n) for axis, n in enumerate(spec.shape) if type(n) is int]

    def __str__(self) -> str:
        dtype = self.spec.dtype
        return f"{dtype_name(dtype)} of {shape_text(self.spec.shape)} ({_elements_text(dtype)})"

    def error(self, problem: str) -> RequestError:
        return RequestError(f"the input {self.name!r} {problem}. Send {self}.")

    def read(self, value: Any) -> Array:
        shape, items = [], [value]
        while items and type(first := items[0]) is list:
            shape.append(len(first))
            if len(items) == 1:
                items = first
            elif set(map(type, items)) == {list} and len(set(map(len, items))) == 1:
                items = list(chain.from_iterable(items))
            else:
                raise self.error(f"is ragged: its lists differ along axis {len(shape) - 1}")
        if not self._accepted.issuperset(map(type, items)):
            wrong = next(x for x in items if type(x) not in self._accepted)
            raise self.error("is ragged" if type(wrong) is list else f"holds {_shown(wrong)}")
        array = np.empty(self._checked(shape), self._packed)
        if self.spec.dtype == STRING:
            array.reshape(-1)[:] = strings = list(map(self._string, items))
            if len(strings) * max(map(len, strings), default=0) > _MOST_PADDED_BYTES:
                raise self.error(
                    f"has over the limit of {_MOST_PADDED_BYTES} bytes, when each of its strings "
                    "counts as the longest"
                )
        elif items:
            try:
                struct.pack_into(f"={len(items)}{self._format}", array.data, 0, *items)
            except (struct.error, OverflowError):
                wrong = next(x for x in items if not self._fits(x))
                raise self.error(f"holds {_shown(wrong)}, which is out of range") from None
        return array if self._packed is self.spec.dtype else self._rounded(array)

    def _rounded(self, wide: Array) -> Array:
        with np.errstate(over="ignore"):
            array = wide.astype(self.spec.dtype)
        if (lost := wide[np.isinf(array) & np.isfinite(wide)]).size:
            raise self.error(f"holds {_shown(lost.item(0))}, which is out of range")
        return array

    def _checked(self, shape: list[int]) -> list[int]:
        whole = shape
        if 0 in shape:
            # An empty list cannot show the sizes after its own.
            whole = shape + [n if type(n) is int else 0 for n in self.spec.shape[len(shape) :]]
        if self._rank in (None, len(whole)):
            for axis, size in self._fixed:
                if whole[axis] != size:
                    break
            else:
                return whole
        raise self.error(f"has {shape_text(tuple(shape))}")

    def _fits(self, number: float) -> bool:
        try:
            struct.pack(f"={self._format}", number)
        except (struct.error, OverflowError):
            return False
        return True

    def _string(self, item: Any) -> bytes:
        if type(item) is not str and not is_base64(item):
            raise self.error(f"holds {_shown(item)}")
        try:
            if type(item) is str:
                return item.encode()
            text = b"".join(item["b64"].encode().split()).translate(_URL_SAFE).rstrip(b"=")
            return base64.b64decode(text + b"=" * (-len(text) % 4), validate=True)
        except ValueError:
            kind = "Unicode" if type(item) is str else "base64"
            raise self.error(f"holds {_shown(item)}, which is not valid {kind}") from None


def _shown(value: Any) -> str:
    if value is None or type(value) is bool:
        return "null" if value is None else str(value).lower()
    return reprlib.repr(value)


def writable(name: str, array: Array) -> Any:
    """An output as `json_text.write` takes it. Its rows can be picked by number."""
    if array.dtype == STRING:
        as_json = _base64 if name.endswith("_bytes") else _text
        return np.asarray(np.frompyfunc(as_json, 1, 1)(array), object).tolist()
    if array.dtype.kind == "c":
        raise RequestError(f"the output {name!r} is complex, which JSON cannot hold")
    if not array.size:
        return array.tolist()
    array = as_numpy_float(array)
    return np.ascontiguousarray(array) if array.ndim else array[()]


def _base64(string: bytes) -> dict[str, str]:
    return {"b64": base64.b64encode(string).decode()}


def _text(string: bytes) -> str | dict[str, str]:
    try:
        return string.decode()
    except UnicodeDecodeError:
        return _base64(string)
