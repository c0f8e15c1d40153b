"""Operators that only move elements, whatever they stand for."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from graphkiln.formats.lite.model import UnsupportedError
from graphkiln.formats.lite.operators.call import Call, operator
from graphkiln.frontend.tensor.backend import require
from graphkiln.frontend.values import from_size
from graphkiln.frontend.values.convert import as_ndarray
from graphkiln.ir.sizes import product


@operator("SHAPE")
def shape_of(call: Call) -> Any:
    return as_ndarray(list(call.array().shape)).astype(call.output.dtype)


@operator("RESHAPE")
def reshape(call: Call) -> Any:
    x, stated = call.array(), call.tensor().shape
    if call.has(1) and call.array(1).ndim == 1:
        shape = call.sizes(1)
    else:
        shape = list(call.option("NewShape", None) or call.output.shape)
        # Old files say so for a scalar.
        shape = [] if shape == [0] and x.type.size == 1 else shape
    is_fixed = all(type(size) is int and size >= 0 for size in shape)
    if is_fixed and shape and x.type.size != math.prod(shape) == math.prod(stated):
        # The file has its own batch size in the shape, and the input has another.
        changed = (k for k, n in enumerate(x.dims) if (n,) != stated[k : k + 1])
        before = math.prod(stated[: next(changed, 0)])
        shape[next((k for k in range(len(shape)) if math.prod(shape[:k]) == before), 0)] = -1
    return x.reshape(shape)


@operator("SQUEEZE")
def squeeze(call: Call) -> Any:
    x = call.array()
    axes = call.option("SqueezeDims", ()) or [
        k for k, n in enumerate(call.tensor().shape) if n == 1
    ]
    return np.squeeze(x, tuple(axes))


@operator("EXPAND_DIMS")
def expand_dims(call: Call) -> Any:
    return np.expand_dims(call.array(), call.integers(1))


@operator("TRANSPOSE")
def transpose(call: Call) -> Any:
    return call.array().transpose(call.integers(1))


@operator("REVERSE_V2")
def reverse(call: Call) -> Any:
    return np.flip(call.array(), tuple(call.integers(1)))


@operator("FILL")
def fill(call: Call) -> Any:
    return np.broadcast_to(call.array(1), call.sizes(0))


@operator("BROADCAST_TO")
def broadcast_to(call: Call) -> Any:
    return np.broadcast_to(call.array(), call.sizes(1))


@operator("ZEROS_LIKE")
def zeros_like(call: Call) -> Any:
    return np.zeros_like(call.array())


@operator("TILE")
def tile(call: Call) -> Any:
    return np.tile(call.array(), call.sizes(1))


def _pairs(call: Call, position: int) -> list[tuple[int, int]]:
    numbers = call.integers(position)
    return list(zip(numbers[::2], numbers[1::2], strict=True))


def _padded(call: Call, widths: list[tuple[int, int]], value: Any = None) -> Any:
    x = call.array()
    if len(widths) != x.ndim:
        raise ValueError(f"it has {len(widths)} pairs of widths for {x.ndim} axes")
    if value is None:
        value = call.output.zero_point if call.is_quantized else 0
    return np.pad(x, widths, constant_values=value) if widths else x


@operator("PAD", "PADV2")
def pad(call: Call) -> Any:
    return _padded(call, _pairs(call, 1), call.array(2).reshape(()) if call.has(2) else None)


@operator("MIRROR_PAD")
def mirror_pad(call: Call) -> Any:
    return np.pad(call.array(), _pairs(call, 1), "symmetric" if call.option("Mode") else "reflect")


@operator("CONCATENATION")
def concatenation(call: Call) -> Any:
    if call.is_quantized:
        scales = {
            (x.scale, x.zero_point) for x in (*map(call.tensor, range(call.count)), call.output)
        }
        if len(scales) > 1:
            raise UnsupportedError("of tensors with different scales or zero points")
    joined = np.concatenate(call.arrays, call.option("Axis"))
    return call.clamped(joined) if call.activation else joined


@operator("PACK")
def pack(call: Call) -> Any:
    return np.stack(call.arrays, call.option("Axis"))


@operator("UNPACK")
def unpack(call: Call) -> Any:
    parts = np.moveaxis(call.array(), call.option("Axis"), 0)
    if parts.dims[0] != len(call.outputs):
        raise ValueError(f"it has {len(call.outputs)} outputs for an axis of {parts.shape[0]}")
    return list(parts)


@operator("SPLIT")
def split(call: Call) -> Any:
    (axis,) = call.integers(0)
    return list(np.split(call.array(1), len(call.outputs), axis))


@operator("SPLIT_V")
def split_unevenly(call: Call) -> Any:
    x, lengths, (axis,) = call.array(), call.integers(1), call.integers(2)
    lengths = [x.shape[axis] - sum(lengths) - 1 if n == -1 else n for n in lengths]
    return list(np.split(x, [sum(lengths[: k + 1]) for k in range(len(lengths) - 1)], axis))


@operator("SLICE")
def slice_(call: Call) -> Any:
    """A length of -1 takes the rest."""
    x = call.array()
    spans = list(zip(call.sizes(1), call.sizes(2), x.shape, strict=True))
    for k, n, size in spans:
        fits = (k >= 0) & (k <= size) & (n >= -1) & (k + n <= size)
        require(fits, "the begin and the size of a SLICE reach outside its input")
    return x[tuple(slice(k, k + n + (n == -1) * (size + 1 - k)) for k, n, size in spans)]


@operator("STRIDED_SLICE")
def strided_slice(call: Call) -> Any:
    index: list[Any] = []
    # With the option Offset, an end is a distance from the start. This index then cuts to that.
    kept: list[Any] = []
    spans = zip(call.sizes(1), call.sizes(2), call.integers(3), strict=True)
    for axis, (start, stop, step) in enumerate(spans):
        masks = ("Ellipsis", "NewAxis", "ShrinkAxis", "Begin", "End")
        ellipsis, new, shrink, from_first, to_last = (
            call.option(f"{mask}Mask") >> axis & 1 for mask in masks
        )
        if ellipsis or new:
            index.append(... if ellipsis else None)
            kept.append(... if ellipsis else slice(None))
        elif shrink:
            index.append(0 if from_first else start)
        elif call.option("Offset") and not to_last:
            sign = 1 if step > 0 else -1
            require(stop * sign >= 0, "the offset of a STRIDED_SLICE goes against its stride")
            index.append(slice(None if from_first else start, None, sign))
            kept.append(slice(None, stop * sign, abs(step)))
        else:
            index.append(slice(None if from_first else start, None if to_last else stop, step))
            kept.append(slice(None))
    x = call.array()[tuple(index)]
    return x[tuple(kept)] if call.option("Offset") and kept else x


@operator("GATHER")
def gather(call: Call) -> Any:
    if call.option("BatchDims"):
        raise UnsupportedError("with batch axes")
    require((call.array(1) >= 0).all(), "an index of a GATHER is negative", IndexError)
    return np.take(call.array(0), call.array(1), call.option("Axis"))


@operator("SPACE_TO_DEPTH")
def space_to_depth(call: Call) -> Any:
    x, block = call.array(), call.option("BlockSize")
    batch, height, width, channels = x.shape
    blocks = x.reshape(batch, height // block, block, width // block, block, channels)
    return blocks.swapaxes(2, 3).reshape(batch, height // block, width // block, -1)


@operator("DEPTH_TO_SPACE")
def depth_to_space(call: Call) -> Any:
    x, block = call.array(), call.option("BlockSize")
    batch, height, width, channels = x.shape
    blocks = x.reshape(batch, height, width, block, block, channels // block**2)
    return blocks.swapaxes(2, 3).reshape(batch, height * block, width * block, -1)


@operator("SPACE_TO_BATCH_ND")
def space_to_batch(call: Call) -> Any:
    blocks = call.integers(1)
    rank, others = len(blocks), call.array().ndim - len(blocks) - 1
    x = _padded(call, [(0, 0), *_pairs(call, 2), *[(0, 0)] * others])
    counts, rest = [n // k for n, k in zip(x.shape[1:], blocks, strict=False)], x.shape[rank + 1 :]
    x = x.reshape(
        x.shape[0], *(n for pair in zip(counts, blocks, strict=True) for n in pair), *rest
    )
    return np.moveaxis(x, range(2, 2 * rank + 1, 2), range(rank)).reshape(-1, *counts, *rest)


@operator("BATCH_TO_SPACE_ND")
def batch_to_space(call: Call) -> Any:
    x, blocks = call.array(), call.integers(1)
    rank, rest = len(blocks), x.shape[len(blocks) + 1 :]
    sizes = [n * k for n, k in zip(x.shape[1:], blocks, strict=False)]
    x = x.reshape(*blocks, from_size(x.dims[0] // product(blocks)), *x.shape[1:])
    x = np.moveaxis(x, range(rank), range(2, 2 * rank + 1, 2)).reshape(-1, *sizes, *rest)
    crops = zip(_pairs(call, 2), sizes, strict=True)
    return x[(slice(None), *(slice(low, n - high) for (low, high), n in crops))]
