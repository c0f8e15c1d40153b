"""Builds the int8 graph. Each float value stays available, and is pruned if nothing needs it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from graphkiln.formats.lite.fixed_point import Factor, clamp, limits_of, per_channel, rescale
from graphkiln.formats.lite.operators.arithmetic import on_common_scale
from graphkiln.formats.lite.quantization.layers import Join, Layer, Limits, Plan
from graphkiln.frontend.errors import located_at
from graphkiln.frontend.trace import Trace
from graphkiln.frontend.values import TracedArray
from graphkiln.frontend.values.convert import as_ndarray
from graphkiln.frontend.values.terms import spread
from graphkiln.ir.core import Func, Location, Module, Op, Value
from graphkiln.ir.graph import convolution, indexing
from graphkiln.ir.graph.copier import Copier
from graphkiln.ir.graph.primitive import Primitive
from graphkiln.ir.sizes import product

_INT8 = limits_of(np.int8)
_LARGEST_WEIGHT, _LARGEST_BIAS = 127, 2**29


class Steps(NamedTuple):
    """An int8 `q` stands for `scale * (q - zero_point)`."""

    scale: float
    zero_point: int

    @staticmethod
    def covering(span: Limits, finest: float = 0) -> Steps:
        """Zero is always one of the steps, since padding is made of it."""
        low, high = min(span[0], 0), max(span[1], 0)
        scale = float(np.float32(max((high - low) / 255, finest))) or 1.0
        return Steps(scale, round(_INT8[0] - low / scale))

    def limits(self, real: Limits) -> tuple[int, int]:
        low, high = (round(clamp(x / self.scale + self.zero_point, _INT8)) for x in real)
        return low, high

    def quantize(self, x: Any) -> Any:
        return clamp(np.rint(x * (1 / self.scale)) + self.zero_point, _INT8).astype(np.int8)


class Bytes(NamedTuple):
    array: Any
    steps: Steps

    @property
    def centered(self) -> Any:
        return self.array.astype(np.int32) - self.steps.zero_point


class Rewritten(NamedTuple):
    """The graph's results are those of the original, and then each layer's."""

    module: Module
    steps: dict[Value, Steps]


def rewrite(function: Func, plan: Plan, spans: Mapping[Value, Limits]) -> Rewritten:
    with Trace() as trace:
        rewriter = _Rewriter(trace, plan, spans)
        for argument in function.body.arguments:
            rewriter.floats[argument] = trace.argument(argument.type)
            rewriter.convert(argument)
        for op in function.body.ops[:-1]:
            trace.builder.block.ops += rewriter.copier.ops([op])
            with located_at(op.location or Location(function.name, 0)):
                for result in op.results:
                    rewriter.convert(result)
        results = [rewriter.floats[x] for x in (*function.body.yielded, *plan.layers)]
        names, fastmath = function.attrs["inputs"], function.attrs["fastmath"]
        module = trace.builder.finish(function.name, results, inputs=names, fastmath=fastmath)
    return Rewritten(module, {value: x.steps for value, x in rewriter.bytes.items()})


class _Rewriter:
    def __init__(self, trace: Trace, plan: Plan, spans: Mapping[Value, Limits]) -> None:
        self.trace, self.plan, self.spans = trace, plan, spans
        self.copier = Copier()
        self.floats = self.copier.values
        self.bytes: dict[Value, Bytes] = {}

    def emit(self, kind: Any, arrays: Sequence[Any], attrs: Mapping[str, object]) -> Any:
        assert isinstance(kind, Primitive)
        return TracedArray.of(self.trace.emit(kind, *(x.read() for x in arrays), **attrs))

    def convert(self, value: Value) -> None:
        """`value` has just been computed in floats. Replace that, or add its bytes."""
        plan, op = self.plan, value.producer
        if value in plan.layers:
            self.layer(plan.layers[value])
        elif op and op.kind is convolution.pool and op.attrs["combine"] == "add":
            self.sum_pool(op)
        if value in self.bytes or value not in plan.narrow:
            return
        if value in plan.joins:
            self.define(value, self.join(value, plan.joins[value]))
        elif op and not plan.is_rescaled(value):
            source = self.bytes[op.operands[0]]
            moved = source._replace(array=self.emit(op.kind, [source.array], op.attrs))
            self.bytes[value] = moved
            if plan.is_integral(value):
                self.define(value, moved)
        else:
            steps = Steps.covering(self.spans[value])
            joined = op if op and op.kind is indexing.concatenate else None
            parts = joined.operands if joined else [value]
            arrays = [as_ndarray(steps.quantize(TracedArray.of(self.floats[x]))) for x in parts]
            array = self.emit(joined.kind, arrays, joined.attrs) if joined else arrays[0]
            self.bytes[value] = Bytes(array, steps)

    def define(self, value: Value, narrow: Bytes) -> None:
        self.bytes[value] = narrow
        self.floats[value] = (narrow.centered.astype(value.dtype) * narrow.steps.scale).read()

    def layer(self, layer: Layer) -> None:
        source, value = self.bytes[layer.source], layer.result
        largest = abs(layer.weights).reshape(-1, len(layer.bias)).max(0)
        # Coarser weights in a channel that is nearly all bias keep its sums within int32.
        scales = np.maximum(
            largest / _LARGEST_WEIGHT, abs(layer.bias) / source.steps.scale / _LARGEST_BIAS
        )
        scales = np.where(scales > 0, scales, scales.max() or 1)
        units = scales * source.steps.scale
        x = source.centered.swapaxes(-1, -2) if layer.is_turned else source.centered
        weights = as_ndarray(np.rint(layer.weights / scales).astype(np.int8, order="C"))
        wide = weights.astype(np.int32).read()
        if wide.type.rank < x.ndim:
            wide = spread(wide, (*x.dims[:-2], *wide.shape))
        sums = self.emit(layer.op.kind, [x, TracedArray.of(wide)], layer.op.attrs)
        sums = sums + per_channel(np.rint(layer.bias / units), sums)
        steps = None
        if value in self.plan.narrow:
            steps = Steps.covering(self.spans[value], units.max())
            result = _requantized(sums, units, steps, layer.limits)
        else:
            result = sums.astype(value.dtype) * per_channel(units, sums, value.dtype)
            for limit, extreme in zip(layer.limits, (np.maximum, np.minimum), strict=True):
                result = extreme(result, limit) if np.isfinite(limit) else result
        for kind, attrs in layer.moves:
            result = self.emit(kind, [result], attrs)
        if steps is None:
            self.floats[value] = result.read()
        else:
            self.define(value, Bytes(result, steps))

    def join(self, value: Value, join: Join) -> Bytes:
        terms = [self.bytes[term] for term in join.terms]
        (x, y), unit = on_common_scale([x.centered for x in terms], [x.steps.scale for x in terms])
        steps = Steps.covering(self.spans[value], unit)
        return Bytes(_requantized(x + y, unit, steps, join.limits), steps)

    def sum_pool(self, op: Op) -> None:
        """Bytes are summed as they are, if every window has as many of them."""
        source = self.bytes.get(op.operands[0])
        if source is not None and set(op.attrs["low"] + op.attrs["high"]) == {0}:
            sums = self.emit(op.kind, [source.array.astype(np.int32)], op.attrs)
            sums = sums - source.steps.zero_point * product(op.attrs["window"])
            self.floats[op.result] = (sums.astype(op.result.dtype) * source.steps.scale).read()


def _requantized(sums: Any, units: Any, steps: Steps, limits: Limits) -> Any:
    factor = Factor.of(units / steps.scale)
    return rescale(sums, factor, steps.zero_point, steps.limits(limits)).astype(np.int8)
