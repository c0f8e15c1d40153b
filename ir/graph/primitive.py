"""What a primitive of the `graph` dialect is made of."""

from __future__ import annotations

from collections.abc import Callable

from graphkiln.ir.core import Array, Op, OpKind, require
from graphkiln.ir.graph.contributions import GradientRule
from graphkiln.ir.sizes import Shape, Symbolic
from graphkiln.ir.types import TensorType


class Primitive(OpKind):
    """A pure op with one result.

    `infer(*operand_types, **attrs)` gives the result's type or raises `IRError`.
    `eager(*arrays, **attrs)` computes the result with NumPy, with every size an integer.
    `vjp(builder, cotangent, result, *operands, **attrs)` gives what the result's cotangent
    contributes to each operand's. It is None if the result has no gradient.
    """

    def __init__(
        self,
        name: str,
        infer: Callable[..., TensorType],
        eager: Callable[..., Array],
        vjp: GradientRule | None,
    ) -> None:
        super().__init__(f"graph.{name}", self._verify)
        self.short_name = name
        self.infer = infer
        self.eager = eager
        self.vjp = vjp

    def _verify(self, op: Op) -> None:
        types = [operand.type for operand in op.operands]
        require(all(isinstance(x, TensorType) for x in types), "operands must be tensors")
        expected = self.infer(*types, **op.attrs)
        require(op.result.type == expected, f"the result is {op.result.type}, not {expected}")


def checked_shape(shape: Shape) -> Shape:
    valid = all(isinstance(n, Symbolic) or (type(n) is int and n >= 0) for n in shape)
    require(valid and isinstance(shape, tuple), f"{shape} is not a shape")
    return shape


def checked_axes(axes: tuple[int, ...], rank: int) -> tuple[int, ...]:
    ascending = list(axes) == sorted(set(axes))
    require(ascending and all(0 <= axis < rank for axis in axes), f"bad axes {axes} of {rank}")
    return axes
