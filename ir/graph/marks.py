"""Ops that change no value, and only say where gradients go. Lowering starts by dropping them."""

from __future__ import annotations

from graphkiln.ir.core import Op, OpKind, require
from graphkiln.ir.graph import control
from graphkiln.ir.graph.contributions import GradientRule
from graphkiln.ir.graph.primitive import Primitive
from graphkiln.ir.types import TensorType


class Mark(Primitive):
    """Gives its first operand. All its operands have one type."""

    def __init__(self, name: str, operands: int, vjp: GradientRule | None) -> None:
        def infer(*types: TensorType) -> TensorType:
            require(len(types) == operands and len(set(types)) == 1, f"wrong operands of {name}")
            return types[0]

        super().__init__(name, infer, lambda x, *_: x, vjp)


stop_gradient = Mark("stop_gradient", 1, None)

# A value of its own, whose gradient can be told from those of its operand's other uses.
identity = Mark("identity", 1, lambda b, grad, out, x: [grad])

# Where the contents of a Tensor become a plain array or number. A tape does not follow them.
detach = Mark("detach", 1, lambda b, grad, out, x: [grad])

# The value of its first operand, with the gradient of its second.
redirect_gradient = Mark("redirect_gradient", 2, lambda b, grad, out, x, to: [None, grad])


def _verify_custom_gradient(op: Op) -> None:
    (backward,), count = op.regions, len(op.results)
    require(backward.ops[-1].kind is control.yield_, "a region must end with graph.yield")
    outputs, inputs = op.operands[:count], op.operands[count:]
    for given, wanted in (op.results, outputs), (backward.arguments, outputs):
        require([x.type for x in given] == [x.type for x in wanted], "wrong types for the outputs")
    yielded = [x.type for x in backward.yielded]
    require(yielded == [x.type for x in inputs], "the region must yield a gradient for each input")


# Takes the outputs of a function and then its inputs, and gives the outputs. The region runs only
# in a gradient: it takes a cotangent for each output, and yields one for each input.
custom_gradient = OpKind("graph.custom_gradient", _verify_custom_gradient, regions=1)


def is_mark(op: Op) -> bool:
    return isinstance(op.kind, Mark) or op.kind is custom_gradient
