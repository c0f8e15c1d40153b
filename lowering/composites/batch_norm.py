"""The lowering of `gk.batch_norm`: into the constant weights of the layer before it."""

from __future__ import annotations

from typing import Any

import numpy as np

from graphkiln.ir.core import Array, Op, Value
from graphkiln.ir.graph import convolution, elementwise, reductions, views
from graphkiln.ir.graph.fused_lowerings import Site
from graphkiln.ir.graph.standard_composites import BatchNorm
from graphkiln.ir.recipes import repeatable
from graphkiln.ir.types import FLOAT32, FLOAT64
from graphkiln.lowering.constants import known


def fold_into_weights(site: Site) -> list[Value] | None:
    if tuple(arguments := site.arguments) != BatchNorm._fields:
        return None
    call, b = BatchNorm(**arguments), site.b
    if not isinstance(call.x, Value) or [call.x.type] != [x.type for x in site.returned]:
        return None
    shape, dtype = call.x.type
    if dtype not in (FLOAT32, FLOAT64) or (found := _layer(call.x, site)) is None:
        return None
    layer, bias = found
    given = (
        *(bias, call.mean, call.variance, call.epsilon),
        0 if call.offset is None else call.offset,
        1 if call.scale is None else call.scale,
    )
    vectors = [vector for x in given if (vector := _per_channel(x)) is not None]
    if len(vectors) < len(given) or (weights := known(layer.operands[1])) is None:
        return None
    bias, mean, variance, epsilon, offset, scale = vectors
    with np.errstate(all="ignore"):
        factor = scale / np.sqrt(variance + epsilon)
        weights = _scaled(weights, factor)
        bias = np.broadcast_to((bias - mean) * factor + offset, weights.shape[-1:]).astype(dtype)
    # An infinity among the weights would meet the zeros of the input.
    if not (np.isfinite(weights).all() and np.isfinite(bias).all()):
        return None
    operands, types = (layer.operands[0], b.constant(weights)), [layer.result.type]
    sums = b.reshape(b.add(layer.kind, operands, types, **layer.attrs).result, shape)
    return [b.apply("add", sums, b.spread(b.constant(bias), shape, [len(shape) - 1]))]


@repeatable
def _scaled(weights: Array, factor: Array) -> Array:
    with np.errstate(all="ignore"):
        return (weights * factor).astype(weights.dtype, order="C")


def _layer(x: Value, site: Site) -> tuple[Op, Any] | None:
    """The product that gives `x` and nothing else, and the bias that is added to it."""
    bias: Any = 0
    if x not in site.shared and x.producer and x.producer.kind is elementwise.add:
        x, bias = x.producer.operands
    if x not in site.shared and x.producer and x.producer.kind is views.reshape:
        (source,) = x.producer.operands
        x = source if source.shape[-1:] == x.shape[-1:] else x
    if x in site.shared or (op := x.producer) is None:
        return None
    is_dense = op.kind is reductions.matmul and x.type.rank == 2
    return (op, bias) if is_dense or op.kind is convolution.convolve else None


def _per_channel(argument: Any) -> Array | None:
    """A constant that varies along the last axis alone, as a vector."""
    if not isinstance(argument, Value):
        return np.array([argument], FLOAT64) if isinstance(argument, int | float) else None
    match argument.producer:
        case Op(views.broadcast, [source], {"axes": axes}):
            is_aligned = source.type.size == 1 or axes[-1] == argument.type.rank - 1
            return _per_channel(source) if is_aligned else None
    array = known(argument) if set(argument.shape[:-1]) <= {1} else None
    return None if array is None else array.reshape(-1).astype(FLOAT64)
