"""Builds gradients in graphs that still hold complex values."""

from __future__ import annotations

from collections.abc import Container, Sequence

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from graphkiln.frontend import complex_parts
from graphkiln.frontend.complex_parts import COMPLEX64, PART_DTYPES
from graphkiln.frontend.errors import TraceError
from graphkiln.ir.autodiff.flow import Flow
from graphkiln.ir.autodiff.reverse import NoGradientError, backward
from graphkiln.ir.core import Block, Location, Op, Value
from graphkiln.ir.graph.primitive import Primitive
from graphkiln.ir.graph.rule_builder import RuleBuilder
from graphkiln.ir.types import TensorType


def no_gradient(what: str, location: Location | None = None) -> TraceError:
    return TraceError(
        f"a gradient would have to pass through {what}, which has none",
        "Give it one with gk.custom_gradient, or leave it out with gk.stop_gradient.",
        location,
    )


class GradientBuilder(RuleBuilder):
    """Complex values only meet the rules of ops that move elements, and those rules are linear.

    So whatever they emit can be done to each part, as `split_complex` will.
    """

    def emit(self, primitive: Primitive, *operands: Value, **attrs: object) -> Value:
        takes_parts = primitive in (complex_parts.real, complex_parts.imag)
        if takes_parts or not any(x.dtype in PART_DTYPES for x in operands):
            return super().emit(primitive, *operands, **attrs)
        parts = (TensorType(x.shape, PART_DTYPES.get(x.dtype, x.dtype)) for x in operands)
        shape, dtype = primitive.infer(*parts, **attrs)
        type_ = TensorType(shape, np.result_type(dtype, COMPLEX64))
        return self.add(primitive, operands, [type_], (), **attrs).result

    def constant(self, value: ArrayLike, dtype: DTypeLike | None = None) -> Value:
        array = np.asarray(value, dtype)
        is_complex = array.dtype in PART_DTYPES
        return complex_parts.constant(self, array) if is_complex else super().constant(array)

    def gradients(
        self,
        blocks: Sequence[Block],
        flow: Flow,
        seeds: Sequence[tuple[Value, Value]],
        sources: Sequence[Value],
        unique: Container[Op] = (),
    ) -> list[Value | None]:
        try:
            return backward(self, blocks, flow, seeds, sources, unique)
        except NoGradientError as error:
            name = str(error.op.attrs.get("key", "")).rpartition("_")[0]
            what = f"the call of {name} in Python" if name else error.op.kind.name
            raise no_gradient(what, error.op.location) from None
