"""Complex values, which exist only while tracing.

Primitives that move elements carry them whole. Arithmetic takes them apart with the three
primitives here, all of which `split_complex` removes from the finished graph.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from graphkiln.ir.core import Array, Value
from graphkiln.ir.floats import DTypeTable
from graphkiln.ir.graph.builder import GraphBuilder
from graphkiln.ir.graph.primitive import Primitive
from graphkiln.ir.types import DTYPE_NAMES, FLOAT32, FLOAT64, DType, TensorType

if TYPE_CHECKING:
    from graphkiln.ir.graph.rule_builder import RuleBuilder

COMPLEX64: DType = np.dtype(np.complex64)
COMPLEX128: DType = np.dtype(np.complex128)
PART_DTYPES = {COMPLEX64: FLOAT32, COMPLEX128: FLOAT64}
# The dtypes that a traced value can have, with their names.
DTYPES = DTypeTable({dtype: dtype.name for dtype in (*DTYPE_NAMES, *PART_DTYPES)}, "bfloat16")


def _part_type(x: TensorType) -> TensorType:
    return TensorType(x.shape, PART_DTYPES[x.dtype])


def _whole_type(real: TensorType, imag: TensorType) -> TensorType:
    return TensorType(real.shape, np.result_type(real.dtype, COMPLEX64))


def _whole(real: Array, imag: Array) -> Array:
    result = real.astype(np.result_type(real.dtype, COMPLEX64))
    result.imag = imag
    return result


def _real_vjp(b: RuleBuilder, grad: Value, *_: Value) -> list[Value]:
    return [b.emit(from_parts, grad, b.full(grad.type, 0))]


def _imag_vjp(b: RuleBuilder, grad: Value, *_: Value) -> list[Value]:
    return [b.emit(from_parts, b.full(grad.type, 0), grad)]


def _whole_vjp(b: RuleBuilder, grad: Value, *_: Value) -> list[Value]:
    return [b.emit(real, grad), b.emit(imag, grad)]


# The parts of a complex cotangent are the cotangents of the parts.
real = Primitive("real", _part_type, lambda x: x.real, _real_vjp)
imag = Primitive("imag", _part_type, lambda x: x.imag, _imag_vjp)
from_parts = Primitive("complex", _whole_type, _whole, _whole_vjp)


def constant(builder: GraphBuilder, contents: Array) -> Value:
    if contents.dtype.kind != "c":
        return builder.constant(contents)
    return builder.emit(
        from_parts, builder.constant(contents.real), builder.constant(contents.imag)
    )
