"""Builds ops of the `graph` dialect."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from graphkiln.ir.core import RETURN, Block, Func, Location, Module, Op, OpKind, Value
from graphkiln.ir.graph import sources, views
from graphkiln.ir.graph.primitive import Primitive
from graphkiln.ir.sizes import Shape
from graphkiln.ir.types import Type


class GraphBuilder:
    """Appends ops to `block`, each marked with `location`."""

    def __init__(self, block: Block | None = None) -> None:
        self.block = Block() if block is None else block
        self.location: Location | None = None

    def emit(self, primitive: Primitive, *operands: Value, **attrs: object) -> Value:
        type_ = primitive.infer(*[operand.type for operand in operands], **attrs)
        op = Op(primitive, operands, (type_,), attrs, (), self.location)
        self.block.ops.append(op)
        return op.results[0]

    def constant(self, value: ArrayLike, dtype: DTypeLike | None = None) -> Value:
        return self.emit(sources.constant, value=np.asarray(value, dtype, order="C"))

    def reshape(self, x: Value, shape: Shape) -> Value:
        return x if x.shape == shape else self.emit(views.reshape, x, shape=shape)

    def add(
        self,
        kind: OpKind,
        operands: Iterable[Value] = (),
        result_types: Iterable[Type] = (),
        regions: Sequence[Block] = (),
        **attrs: object,
    ) -> Op:
        """Append an op whose result types are given: a branch, a loop, an effect, a terminator."""
        op = Op(kind, operands, result_types, attrs, regions, self.location)
        self.block.ops.append(op)
        return op

    @contextmanager
    def inside(self, block: Block) -> Iterator[Block]:
        outer, self.block = self.block, block
        try:
            yield block
        finally:
            self.block = outer

    def finish(
        self,
        name: str,
        results: Sequence[Value],
        *,
        inputs: Sequence[str],
        written: Sequence[int] = (),
        fastmath: bool = False,
    ) -> Module:
        """The module of one function whose body is the current block.

        `inputs` names the arguments. The last results are the new contents of the arguments whose
        positions are in `written`: they reach the caller in place, and are no outputs.
        """
        self.add(RETURN, results)
        attrs = {"inputs": tuple(inputs), "written": tuple(written), "fastmath": fastmath}
        return Module("graph", [Func(name, self.block, [x.type for x in results], attrs)])
