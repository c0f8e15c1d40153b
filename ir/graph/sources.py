"""Primitives without operands."""

from operator import index

import numpy as np

from graphkiln.ir.core import Array, require
from graphkiln.ir.graph.primitive import Primitive, checked_shape
from graphkiln.ir.sizes import Size, Symbolic
from graphkiln.ir.types import DTYPE_NAMES, INT64, TensorType


def _constant_type(*, value: Array) -> TensorType:
    require(isinstance(value, np.ndarray) and value.dtype in DTYPE_NAMES, "not a numeric array")
    return TensorType(value.shape, value.dtype)


def _size_type(*, value: Size) -> TensorType:
    require(isinstance(value, Symbolic) or -(2**63) <= index(value) < 2**63, "too large a size")
    return TensorType((), INT64)


# The array must never change afterwards.
constant = Primitive("constant", _constant_type, lambda *, value: value, vjp=None)

# The value of a size, as a scalar.
size = Primitive("size", _size_type, lambda *, value: np.array(value, INT64), vjp=None)

iota = Primitive(
    "iota",
    lambda *, length: TensorType(checked_shape((length,)), INT64),
    lambda *, length: np.arange(length, dtype=INT64),
    vjp=None,
)

# An array whose contents mean nothing.
empty = Primitive(
    "empty",
    lambda *, shape, dtype: TensorType(checked_shape(shape), dtype),
    lambda *, shape, dtype: np.zeros(shape, dtype),
    vjp=None,
)
