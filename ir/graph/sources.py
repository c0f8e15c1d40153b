"""Primitives without operands."""

import numpy as np

from graphkiln.ir.core import Array, require
from graphkiln.ir.graph.primitive import Primitive, checked_shape
from graphkiln.ir.types import DTYPE_NAMES, INT64, TensorType


def _constant_type(*, value: Array) -> TensorType:
    require(isinstance(value, np.ndarray) and value.dtype in DTYPE_NAMES, "not a numeric array")
    return TensorType(value.shape, value.dtype)


# The array must never change afterwards.
constant = Primitive("constant", _constant_type, lambda *, value: value)

# The value of a size, as a scalar.
size = Primitive(
    "size", lambda *, value: TensorType((), INT64), lambda *, value: np.array(value, INT64)
)

iota = Primitive(
    "iota",
    lambda *, length: TensorType(checked_shape((length,)), INT64),
    lambda *, length: np.arange(length, dtype=INT64),
)

# An array whose contents mean nothing.
empty = Primitive(
    "empty",
    lambda *, shape, dtype: TensorType(checked_shape(shape), dtype),
    lambda *, shape, dtype: np.zeros(shape, dtype),
)
