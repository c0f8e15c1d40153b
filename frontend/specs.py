"""Describes an array by its type alone."""

from __future__ import annotations

import keyword
import math
import operator
from collections.abc import Iterable
from typing import Any, SupportsIndex

import numpy as np
from numpy.typing import DTypeLike

from graphkiln.frontend.complex_parts import DTYPES
from graphkiln.frontend.tensor.tensor import TensorShape
from graphkiln.ir.strings import STRING, dtype_name
from graphkiln.ir.types import DType


class _UnknownRank(TensorShape):
    __slots__ = ()
    rank = None  # type: ignore[assignment]

    def __eq__(self, other: object) -> bool:
        return other is None or other is self

    __hash__ = TensorShape.__hash__

    def __repr__(self) -> str:
        return "<unknown>"


UNKNOWN_RANK = _UnknownRank()


class TensorSpec:
    """A shape and a dtype. A size is an int, None for any, or a name, which stands for one size.

    The shape None allows any rank. A graph has a fixed rank, so there is then one for each.
    A `weak` one stands for a Python number of any value, which takes the dtype of what it meets.
    """

    __slots__ = ("dtype", "name", "shape", "weak")

    def __init__(
        self,
        shape: Iterable[SupportsIndex | str | None] | None,
        dtype: DTypeLike = np.float32,
        name: str | None = None,
        weak: bool = False,
    ) -> None:
        if isinstance(shape, str) or not isinstance(shape, Iterable | None):
            raise TypeError(
                f"the shape of a TensorSpec is a sequence of sizes such as [None, 3], not {shape!r}"
            )
        self.shape: tuple[int | str | None, ...] = UNKNOWN_RANK
        if shape is not None and shape is not UNKNOWN_RANK:
            self.shape = TensorShape(map(_checked_size, shape))
        self.dtype: DType = np.dtype(dtype)
        self.name = name
        self.weak = weak
        if weak and (self.shape != () or self.dtype not in (bool, int, float, complex)):
            raise ValueError("a weak TensorSpec has the shape [] and the type of a Python number")
        if self.dtype not in DTYPES and self.dtype != STRING:
            raise TypeError(f"graphkiln does not compile the dtype {self.dtype}")
        if math.prod(n for n in self.shape if isinstance(n, int)) * self.dtype.itemsize >= 2**63:
            raise ValueError(f"no array can be as big as {self.dtype}{list(self.shape)}")

    @classmethod
    def from_tensor(cls, tensor: Any, name: str | None = None) -> TensorSpec:
        return cls(tensor.shape, tensor.dtype, name)

    def with_rank(self, rank: int) -> TensorSpec:
        """This spec, with that rank if it leaves the rank open."""
        is_open = self.shape is UNKNOWN_RANK
        return TensorSpec([None] * rank, self.dtype, self.name) if is_open else self

    def is_compatible_with(self, other: Any) -> bool:
        """Whether some array fits both this and `other`, an array or another spec."""
        if self.shape is UNKNOWN_RANK or other.shape is UNKNOWN_RANK:
            return bool(other.dtype == self.dtype)
        if other.dtype != self.dtype or len(other.shape) != len(self.shape):
            return False
        named: dict[str, int] = {}
        for mine, theirs in zip(self.shape, other.shape, strict=True):
            if mine is None or not isinstance(theirs, int):
                continue
            if theirs != (named.setdefault(mine, theirs) if isinstance(mine, str) else mine):
                return False
        return True

    def __reduce__(self) -> tuple[Any, ...]:
        return TensorSpec, (
            None if self.shape is UNKNOWN_RANK else self.shape,
            self.dtype,
            self.name,
            self.weak,
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TensorSpec) and self.__reduce__() == other.__reduce__()

    def __hash__(self) -> int:
        return hash((self.shape, self.dtype))

    def __repr__(self) -> str:
        weak = ", weak=True" * self.weak
        dtype = dtype_name(self.dtype)
        return f"TensorSpec(shape={self.shape}, dtype={dtype}, name={self.name!r}{weak})"


def _checked_size(size: Any) -> Any:
    if size is None:
        return None
    if isinstance(size, str):
        if not (size.isascii() and size.isidentifier()) or keyword.iskeyword(size):
            raise ValueError(f"the name of a size must be an ASCII identifier, not {size!r}")
        return size
    if isinstance(size, bool) or not isinstance(size, SupportsIndex):
        raise TypeError(f"a size is an int, None or a name, not {size!r}")
    if operator.index(size) < 0:
        raise ValueError(f"a size cannot be {size}: write None for one that is unknown")
    return operator.index(size)
