"""Runs of nodes that are better computed as one."""

from __future__ import annotations

from collections import Counter

import numpy as np

from graphkiln.formats.onnx.graph import Graph, Node
from graphkiln.formats.onnx.integer_layers import with_integer_layers
from graphkiln.ir.core import Array
from graphkiln.ir.floats import kind_of

# From this opset on, ReduceLogSumExp takes its axes in either way that ReduceSum does.
_AXES_AS_INPUT = 18


def rewritten(graph: Graph) -> Graph:
    """`graph` with such runs merged, and without the constants that nothing reads."""
    rewriter = _Rewriter(graph)
    for node in graph.nodes:
        attrs = {k: rewritten(x) for k, x in node.attrs.items() if isinstance(x, Graph)}
        rewriter.add(
            node._replace(attrs=node.attrs | attrs, body=node.body and rewritten(node.body))
        )
    merged = graph._replace(nodes=tuple(rewriter.nodes.values()), constants=rewriter.constants)
    graph = with_integer_layers(merged)
    used = {*graph.reads(), *graph.inputs}
    return graph._replace(constants={k: x for k, x in graph.constants.items() if k in used})


class _Rewriter:
    def __init__(self, graph: Graph) -> None:
        self.nodes: dict[int, Node] = {}
        self.constants = dict(graph.constants)
        self._fixed = graph.constants.keys() - graph.inputs
        self._reads = Counter(graph.reads())
        self._makers: dict[str, Node] = {}

    def add(self, node: Node) -> None:
        node = self._convolution_with_batch_norm(node) or self._log_sum_exp(node) or node
        self.nodes[node.line] = node
        self._makers.update(dict.fromkeys(node.outputs, node))

    def _run(self, last: Node, *ops: tuple[str, ...]) -> list[Node] | None:
        """The nodes of those `ops` that end with `last`, if each feeds the next and no other."""
        run = [last]
        for names in reversed(ops):
            node = run[0]
            if node.op not in names or node.domain or node.body is not None:
                return None
            if len(run) < len(ops):
                if self._reads[node.inputs[0]] > 1 or node.inputs[0] not in self._makers:
                    return None
                run.insert(0, self._makers[node.inputs[0]])
        return run

    def _convolution_with_batch_norm(self, norm: Node) -> Node | None:
        run = self._run(norm, ("Conv", "ConvTranspose"), ("BatchNormalization",))
        if run is None or norm.attrs.get("training_mode") or len(norm.outputs) > 1:
            return None
        conv = run[0]
        needed = (conv.inputs[1], *norm.inputs[1:], *conv.inputs[2:])
        if not self._fixed.issuperset(needed):
            return None
        folded = _folded(conv, norm.attrs["epsilon"], *(self.constants[name] for name in needed))
        if folded is None:
            return None
        # These are unlike the names that a model has.
        names = [f"\0{norm.line} {part}" for part in ("weights", "bias")]
        self.constants.update(zip(names, folded, strict=True))
        del self.nodes[conv.line]
        return conv._replace(inputs=(conv.inputs[0], *names), outputs=norm.outputs)

    def _log_sum_exp(self, log: Node) -> Node | None:
        """As one op this neither overflows, nor loses a sum that is just above its largest term."""
        run = self._run(log, ("Exp",), ("ReduceSum",), ("Log",))
        if run is None:
            return None
        exp, total, _ = run
        del self.nodes[exp.line], self.nodes[total.line]
        return total._replace(
            op="ReduceLogSumExp",
            opset=max(total.opset, _AXES_AS_INPUT),
            inputs=(*exp.inputs, *total.inputs[1:]),
            outputs=log.outputs,
        )


def _folded(conv: Node, epsilon: float, weights: Array, *vectors: Array) -> list[Array] | None:
    """The weights and the bias of `conv` with the batch norm in them."""
    groups, is_transposed = conv.attrs["group"], conv.op == "ConvTranspose"
    if weights.ndim < 3 or kind_of(weights.dtype) != "f" or groups < 1 or len(weights) % groups:
        return None
    channels = weights.shape[1] * groups if is_transposed else len(weights)
    if any(vector.shape != (channels,) for vector in vectors) or not weights.size:
        return None
    scale, shift, mean, variance, *bias = (vector.astype(np.float64) for vector in vectors)
    with np.errstate(all="ignore"):
        factor = scale / np.sqrt(variance + epsilon)
        if is_transposed:
            grouped = weights.reshape(groups, len(weights) // groups, weights.shape[1], -1)
            scaled = grouped * factor.reshape(groups, 1, -1, 1)
        else:
            scaled = weights.reshape(channels, -1) * factor[:, None]
        results = scaled.reshape(weights.shape), (sum(bias) - mean) * factor + shift
        rounded = [array.astype(weights.dtype) for array in results]
    # An infinity among the weights would meet the zeros of the input.
    return rounded if all(np.isfinite(array).all() for array in rounded) else None
