"""Layers between `DequantizeLinear` nodes, computed on the bytes.

Most quantised models are written in this form. Taken literally, their weights would become floats.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from graphkiln.formats.onnx.graph import Graph, Node
from graphkiln.formats.onnx.schemas import ELEMENT_CODES
from graphkiln.ir.core import Array
from graphkiln.ir.types import FLOAT32

# So many products of bytes, less their zero points, cannot overflow an int32.
_LONGEST_SUM = 2**15
_PLAIN_GEMM = {"alpha": 1, "beta": 1, "transA": 0}


class _Bytes(NamedTuple):
    """What `node` dequantises. `shape` is known for weights alone."""

    node: Node
    name: str
    zero: str
    scale: Array
    shape: tuple[int, ...]

    def has_scales_along(self, axis: int) -> bool:
        own = self.node.attrs.get("axis", 1)
        is_along = own in (axis, axis - len(self.shape)) and self.scale.shape == (self.shape[axis],)
        return self.scale.size == 1 or is_along


def with_integer_layers(graph: Graph) -> Graph:
    rewriter = _Rewriter(graph)
    nodes = [new for node in graph.nodes for new in rewriter.replacement(node) or [node]]
    used = set(graph._replace(nodes=tuple(nodes)).reads())
    kept = (x for x in nodes if not _is(x, "DequantizeLinear") or x.outputs[0] in used)
    return graph._replace(nodes=tuple(kept), constants=rewriter.constants)


def _is(node: Node, op: str) -> bool:
    return node.op == op and not node.domain and node.body is None


class _Rewriter:
    def __init__(self, graph: Graph) -> None:
        self.constants = dict(graph.constants)
        self._fixed = {k: x for k, x in graph.constants.items() if k not in graph.inputs}
        self._makers = {name: node for node in graph.nodes for name in node.outputs}

    def replacement(self, node: Node) -> list[Node] | None:
        if _is(node, "Gather"):
            return self._look_up(node)
        if not any(_is(node, op) for op in ("Conv", "MatMul", "Gemm")):
            return None
        x, weights = map(self._bytes, node.inputs[:2])
        if x is None or weights is None or x.scale.size != 1 or 0 in weights.shape:
            return None
        is_convolution, is_turned = node.op == "Conv", bool(node.attrs.get("transB"))
        rank, axis = len(weights.shape), 0 if is_convolution or is_turned else 1
        if (rank < 3 if is_convolution else rank != 2) or not weights.has_scales_along(axis):
            return None
        is_plain = all(node.attrs.get(name, n) == n for name, n in _PLAIN_GEMM.items())
        if not is_plain or np.prod(weights.shape) > _LONGEST_SUM * weights.shape[axis]:
            return None
        return self._layer(node, x, weights, is_turned=is_turned)

    def _layer(self, node: Node, x: _Bytes, weights: _Bytes, *, is_turned: bool) -> list[Node]:
        steps: list[Node] = []

        def step(op: str, *inputs: str, **attrs: Any) -> str:
            name = _new_name(node, len(steps))
            steps.append(node._replace(op=op, inputs=inputs, outputs=(name,), attrs=attrs))
            return name

        def constant(array: Array) -> str:
            self.constants[name := _new_name(node, f"constant {len(steps)}")] = array
            return name

        right = step("Transpose", weights.name) if is_turned else weights.name
        operands, spatial = (x.name, right, x.zero, weights.zero), [1] * (len(weights.shape) - 2)
        if spatial:
            sums = step("ConvInteger", *operands, **node.attrs)
        else:
            sums = step("MatMulInteger", *operands)
        units = (x.scale.reshape(()) * weights.scale).reshape(-1, *spatial)
        result = step("Mul", step("Cast", sums, to=ELEMENT_CODES[FLOAT32]), constant(units))
        for bias in node.inputs[2:]:
            if spatial:
                bias = step("Reshape", bias, constant(np.array([weights.shape[0], *spatial])))
            step("Add", result, bias)
        return [*steps[:-1], steps[-1]._replace(outputs=node.outputs)]

    def _look_up(self, node: Node) -> list[Node] | None:
        """Only the rows that are picked from a table become floats."""
        table, rows = self._bytes(node.inputs[0]), _new_name(node, "rows")
        if table is None or table.scale.size != 1 or not table.shape:
            return None
        inputs = (rows, *table.node.inputs[1:])
        return [
            node._replace(inputs=(table.name, *node.inputs[1:]), outputs=(rows,)),
            table.node._replace(inputs=inputs, outputs=node.outputs),
        ]

    def _bytes(self, name: str) -> _Bytes | None:
        node = self._makers.get(name)
        if node is None or not _is(node, "DequantizeLinear"):
            return None
        source, scale_name, zero = (*node.inputs, "")[:3]
        scale, typed = self._fixed.get(scale_name), self._fixed.get(zero or source)
        if scale is None or typed is None or typed.dtype not in (np.int8, np.uint8):
            return None
        is_special = node.attrs.get("block_size") or node.attrs.get("output_dtype")
        if is_special or scale.dtype != FLOAT32 or (zero and typed.size != scale.size):
            return None
        # Training leaves the weights as floats, with a node that quantises them.
        maker = self._makers.get(source)
        array = self._fixed.get(
            maker.inputs[0] if maker and _is(maker, "QuantizeLinear") else source
        )
        return _Bytes(node, source, zero, scale, () if array is None else array.shape)


def _new_name(node: Node, part: object) -> str:
    """It is unlike the names that a model has."""
    return f"\0{node.line} {part}"
