"""Builds a nest of the `kernel` dialect from the pieces of another."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from graphkiln.ir import kernel
from graphkiln.ir.core import Block, Location, Op, Value
from graphkiln.ir.graph.builder import GraphBuilder
from graphkiln.ir.sizes import Size
from graphkiln.ir.symbols import replace_symbols


class NestBuilder(GraphBuilder):
    def __init__(self, location: Location | None) -> None:
        super().__init__()
        self.location = location

    def close(self, body: Block, index: str, extent: Size, **how: bool) -> Op:
        body.ops.append(Op(kernel.yield_))
        attrs = {"index": index, "extent": extent, "ordered": False, **how}
        return self.add(kernel.for_, (), (), [body], **attrs)

    def copy(
        self, ops: Sequence[Op], values: dict[Value, Value], moved: Mapping[str, Size]
    ) -> None:
        for op in ops:
            regions = [Block() for _ in op.regions]
            for region, old in zip(regions, op.regions, strict=True):
                with self.inside(region):
                    self.copy(old.ops, values, moved)
            attrs = {name: replace_symbols(attr, moved) for name, attr in op.attrs.items()}
            operands = [values.get(operand, operand) for operand in op.operands]
            new = self.add(op.kind, operands, [x.type for x in op.results], regions, **attrs)
            values.update(zip(op.results, new.results, strict=True))
