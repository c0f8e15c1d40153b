"""The types of values. `str` of a type is its MLIR spelling."""

from __future__ import annotations

from typing import Any, NamedTuple, TypeAlias

import numpy as np

from graphkiln.ir.floats import DTypeTable
from graphkiln.ir.sizes import Shape, Size, Symbolic, product, symbols_of

DType: TypeAlias = np.dtype[Any]

_NUMPY_NAMES: dict[DType, str] = {
    np.dtype(np.bool_): "i1",
    **{np.dtype(f"int{bits}"): f"i{bits}" for bits in (8, 16, 32, 64)},
    **{np.dtype(f"uint{bits}"): f"ui{bits}" for bits in (8, 16, 32, 64)},
    **{np.dtype(f"float{bits}"): f"f{bits}" for bits in (16, 32, 64)},
}
DTYPE_NAMES = DTypeTable(_NUMPY_NAMES, "bf16")
BOOL: DType = np.dtype(np.bool_)
INT64: DType = np.dtype(np.int64)
FLOAT16: DType = np.dtype(np.float16)
FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)


class TensorType(NamedTuple):
    """An immutable array. One of rank 0 is a scalar, and lives in a register."""

    shape: Shape
    dtype: DType

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Size:
        return product(self.shape)

    def __str__(self) -> str:
        sizes = "".join("?x" if isinstance(n, Symbolic) else f"{n}x" for n in self.shape)
        names = ", ".join(f'"{n}"' for n in self.shape if isinstance(n, Symbolic))
        return f"tensor<{sizes}{DTYPE_NAMES[self.dtype]}{f', [{names}]' if names else ''}>"


class BufferType(NamedTuple):
    """Flat, writable memory in the `kernel` stage."""

    size: Size
    dtype: DType

    def __str__(self) -> str:
        size = f'"{self.size}"' if isinstance(self.size, Symbolic) else self.size
        return f"!kernel.buffer<{size}, {DTYPE_NAMES[self.dtype]}>"


class RegisterType(NamedTuple):
    """A scalar, or a vector of several lanes, in the `loops` stage. Integers have no sign."""

    element: str
    lanes: int = 1

    @property
    def is_float(self) -> bool:
        return self.element[0] in "fb"

    @property
    def is_half(self) -> bool:
        return self.element in ("f16", "bf16")

    @property
    def bits(self) -> int:
        return 64 if self.element == "index" else int(self.element.lstrip("bfi"))

    @property
    def scalar(self) -> RegisterType:
        return RegisterType(self.element)

    def with_lanes(self, lanes: int) -> RegisterType:
        return RegisterType(self.element, lanes)

    def with_element(self, element: RegisterType) -> RegisterType:
        return RegisterType(element.element, self.lanes)

    def __str__(self) -> str:
        return self.element if self.lanes == 1 else f"vector<{self.lanes}x{self.element}>"


class MemRefType(NamedTuple):
    """Flat memory in the `loops` stage, which machine code sees as a bare pointer."""

    element: RegisterType
    size: int | None = None

    def __str__(self) -> str:
        return f"memref<{'?' if self.size is None else self.size}x{self.element}>"


Type: TypeAlias = TensorType | BufferType | RegisterType | MemRefType

INDEX = RegisterType("index")
I1, I8, I16, I32, I64 = (RegisterType(f"i{bits}") for bits in (1, 8, 16, 32, 64))
F16, F32, F64 = (RegisterType(f"f{bits}") for bits in (16, 32, 64))
BF16 = RegisterType("bf16")
BYTES = MemRefType(I8)


def scalar_type(dtype: DType) -> TensorType:
    return TensorType((), dtype)


def register_type(dtype: DType) -> RegisterType:
    return RegisterType(DTYPE_NAMES[dtype].removeprefix("u"))


def memory_type(dtype: DType) -> MemRefType:
    """How an array of `dtype` is held in memory, where a bool takes a byte."""
    return MemRefType(I8 if dtype == BOOL else register_type(dtype))


def type_symbols(type_: Type) -> frozenset[str]:
    if isinstance(type_, TensorType):
        return symbols_of(type_.shape)
    return symbols_of((type_.size,) if isinstance(type_, BufferType) else ())
