"""What NumPy cannot say about floats, since bfloat16 is not one of its own dtypes.

A *half* is a float16 or a bfloat16: it is stored in 16 bits, and computed on in float32.
bfloat16 comes from `ml_dtypes`, which is imported only when a name asks for it.
"""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache
from typing import Any, TypeVar

import numpy as np

from graphkiln.ir.extras import MissingExtraError, optional

T = TypeVar("T")

# Older ones promote with Python floats, and round wide numbers, in other ways.
_OLDEST_ML_DTYPES = (0, 7)
_FLOAT32 = np.dtype(np.float32)


@cache
def _ml_dtypes() -> Any:
    module = optional("ml_dtypes", "bfloat16", "The dtype bfloat16")
    if tuple(map(int, module.__version__.split(".")[:2])) < _OLDEST_ML_DTYPES:
        raise MissingExtraError(
            f"The dtype bfloat16 needs a newer ml_dtypes than {module.__version__}, which is in "
            'graphkiln\'s extra [bfloat16].\nIn a clone, run: pip install ".[bfloat16]"',
            name="ml_dtypes",
        )
    return module


@cache
def bfloat16() -> np.dtype[Any]:
    dtype: np.dtype[Any] = np.dtype(_ml_dtypes().bfloat16)
    return dtype


def is_bfloat16(dtype: np.dtype[Any]) -> bool:
    """In either byte order."""
    return dtype.type.__name__ == "bfloat16" and dtype.type is bfloat16().type


def is_half(dtype: np.dtype[Any]) -> bool:
    return dtype.itemsize == 2 and kind_of(dtype) == "f"


def kind_of(dtype: np.dtype[Any]) -> str:
    """`dtype.kind`, except that bfloat16 is a float and not "V".

    Code that mirrors a NumPy function uses `dtype.kind` wherever that function does.
    """
    kind = dtype.kind
    return "f" if kind == "V" and is_bfloat16(dtype) else kind


def working_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return _FLOAT32 if is_half(dtype) else dtype


def float_limits(dtype: np.dtype[Any]) -> Any:
    """`np.finfo`, which does not know bfloat16 in every version."""
    return _ml_dtypes().finfo(dtype) if is_bfloat16(dtype) else np.finfo(dtype)


def as_numpy_float(array: Any) -> Any:
    """`array`, or if it holds bfloat16 the same numbers in float32, which other code knows."""
    return array.astype(_FLOAT32) if is_bfloat16(array.dtype) else array


def is_inexact_number(value: object) -> bool:
    """Whether it is a float or a complex number, be it Python's or NumPy's."""
    cls = type(value)
    if issubclass(cls, np.generic):
        return kind_of(np.dtype(cls)) in "fc"
    return issubclass(cls, float | complex)


def named_dtype(name: str) -> np.dtype[Any]:
    """`np.dtype(name)`, which knows "bfloat16" only once `ml_dtypes` has been imported."""
    return bfloat16() if name == "bfloat16" else np.dtype(name)


class DTypeTable(dict[np.dtype[Any], T]):
    """A name or a code for each dtype. bfloat16 can be looked up both ways, but is not listed."""

    def __init__(self, entries: Mapping[np.dtype[Any], T], for_bfloat16: T) -> None:
        super().__init__(entries)
        self._for_bfloat16 = for_bfloat16
        self.inverse: Mapping[T, np.dtype[Any]] = _Inverse(entries, for_bfloat16)

    def __contains__(self, dtype: object) -> bool:
        return super().__contains__(dtype) or (
            isinstance(dtype, np.dtype) and is_bfloat16(dtype) and dtype.isnative
        )

    def __missing__(self, dtype: np.dtype[Any]) -> T:
        if dtype not in self:
            raise KeyError(dtype)
        return self._for_bfloat16


class _Inverse(dict[T, np.dtype[Any]]):
    def __init__(self, entries: Mapping[np.dtype[Any], T], for_bfloat16: T) -> None:
        super().__init__({name: dtype for dtype, name in entries.items()})
        self._for_bfloat16 = for_bfloat16

    def __contains__(self, name: object) -> bool:
        return super().__contains__(name) or name == self._for_bfloat16

    def __missing__(self, name: T) -> np.dtype[Any]:
        if name not in self:
            raise KeyError(name)
        return bfloat16()
