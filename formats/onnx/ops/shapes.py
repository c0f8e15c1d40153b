"""Ops that read shapes, rearrange elements, or make a tensor of a given shape."""

from __future__ import annotations

import math
from itertools import accumulate
from typing import Any

import numpy as np

from graphkiln.formats.imported import SizesNeededError
from graphkiln.formats.onnx.ops.common import (
    are_static,
    by_axis,
    choose,
    counted_from_front,
    least,
    most,
    on_axis,
    one_of,
    ruler,
    scalar,
    widened,
    with_shape,
)
from graphkiln.formats.onnx.ops.registry import Ints, Raw, Tensor, op
from graphkiln.formats.onnx.schemas import dtype_of
from graphkiln.formats.onnx.values import integers, of_sizes, traced
from graphkiln.frontend.numpy_ops import call
from graphkiln.frontend.numpy_ops.arguments import as_axis, as_shape
from graphkiln.frontend.numpy_ops.constructors import check_allocation
from graphkiln.frontend.numpy_ops.positions import cut
from graphkiln.frontend.tensor.backend import require, xp
from graphkiln.frontend.values import as_size
from graphkiln.ir.core import Array
from graphkiln.ir.floats import kind_of
from graphkiln.ir.sizes import SYMBOL_LIMIT, product


@op("Shape")
def shape_of(data: Raw, *, start: int = 0, end: int | None = None) -> Raw:
    dims = getattr(data, "dims", data.shape)[start:end]
    return of_sizes(dims, (len(dims),))


@op("Size")
def size_of(data: Raw) -> Raw:
    return of_sizes([product(getattr(data, "dims", data.shape))], ())


def _is_size(number: Any) -> bool:
    """Whether it is a traced int that cannot be negative."""
    return type(number) is not int and (number >= 0) is True


@op("Reshape", since=5)
def reshape(data: Tensor, shape: Ints, *, allowzero: int = 0) -> Tensor:
    if not allowzero:
        # A size that comes from a shape is taken at its word, even if it is zero.
        copied = [*data.shape, *[-2] * len(shape)]
        pairs = zip(shape, copied, strict=False)
        shape = [n if _is_size(n) else choose(n == 0, own, n) for n, own in pairs]
    for size in shape:
        require(size >= -1, "the shape has a negative size, or a 0 with no size to copy")
    if all(type(size) is int or _is_size(size) for size in shape):
        return data.reshape(shape)
    require(sum(choose(size == -1, 1, 0) for size in shape) <= 1, "the shape has -1 twice")
    rest = math.prod(choose(size == -1, 1, size) for size in shape)
    return data.reshape([choose(size == -1, data.size // most(rest, 1), size) for size in shape])


@op("Flatten")
def flatten(x: Tensor, *, axis: int) -> Tensor:
    axis = axis if axis == x.ndim else as_axis(axis, x.ndim)
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


@op("Squeeze")
def squeeze(data: Tensor, axes: Ints | None = None) -> Tensor:
    if not axes:
        are_ones = [size == 1 for size in data.shape]
        if any(type(is_one) is not bool for is_one in are_ones):
            raise SizesNeededError(
                "Squeeze has no axes, so the rank of its result depends on sizes that vary"
            )
        axes = [axis for axis, is_one in enumerate(are_ones) if is_one]
    axes = counted_from_front(axes, data.ndim)
    if are_static(axes):
        return data.squeeze(tuple(axes))
    shape = [1] * (data.ndim - len(axes))
    for axis, size in enumerate(data.shape):
        is_dropped = sum(choose(x == axis, 1, 0) for x in axes) == 1
        require(choose(is_dropped, size, 1) == 1, "an axis to squeeze does not have the size 1")
        place = axis - sum(choose(x < axis, 1, 0) for x in axes)
        shape = by_axis([choose(is_dropped, -1, place)], [size], shape)
    return data.reshape(shape)


@op("Unsqueeze")
def unsqueeze(data: Tensor, axes: Ints) -> Tensor:
    rank = data.ndim + len(axes)
    axes = counted_from_front(axes, rank)
    if are_static(axes):
        return np.expand_dims(data, axes)
    shape = []
    for axis in range(rank):
        source, size = axis - sum(choose(x < axis, 1, 0) for x in axes), 1
        for k, own in enumerate(data.shape):
            size = choose(source == k, own, size)
        shape.append(choose(sum(choose(x == axis, 1, 0) for x in axes) == 1, 1, size))
    return data.reshape(shape)


@op("Transpose")
def transpose(data: Tensor, *, perm: list[int] | None = None) -> Tensor:
    return np.transpose(data, perm)


@op("Concat", since=4)
def concat(*parts: Tensor, axis: int) -> Tensor:
    return np.concatenate(parts, axis)


@op("Split", since=2)
def split(
    x: Tensor, split: Ints | None = None, *, axis: int, outputs: int, num_outputs: int = 0
) -> tuple[Tensor, ...]:
    axis = as_axis(axis, x.ndim)
    length, count = x.shape[axis], num_outputs or outputs
    if not split:
        require(0 < count <= max(outputs, 2**16), f"there cannot be {count} parts")
        each = (length + count - 1) // count if num_outputs else length // count
        # Asking for the equal case first keeps the sizes of all parts alike.
        is_even = not num_outputs or (each * count == length) is True
        split = [each if is_even else most(least(each, length - k * each), 0) for k in range(count)]
    sizes = [as_size(size, "a part has a negative size") for size in split]
    require(sum(split) == length, "the parts do not add up to the size of the axis")
    starts = [0, *accumulate(sizes)]
    return tuple(cut(x, axis, start, size) for start, size in zip(starts, sizes, strict=False))


@op("Slice")
def slice_(
    data: Tensor, starts: Ints, ends: Ints, axes: Ints | None = None, steps: Ints | None = None
) -> Tensor:
    axes = counted_from_front([*range(len(starts))] if axes is None else axes, data.ndim)
    bounds = zip(
        by_axis(axes, starts, [0] * data.ndim),
        by_axis(axes, ends, [SYMBOL_LIMIT] * data.ndim),
        by_axis(axes, steps or [1] * len(axes), [1] * data.ndim),
        data.shape,
        strict=True,
    )
    return data[tuple(_python_slice(*each) for each in bounds)]


def _python_slice(start: Any, end: Any, step: Any, length: Any) -> slice:
    if (step < 0) is not False:
        # Going backward from before the front, ONNX takes the first element and Python none.
        start = choose((step < 0) & (start < -length), 0, start)
    # Exporters write "to the end" as the largest int64 or int32.
    is_open = type(end) is int and (end >= SYMBOL_LIMIT or end == 2**31 - 1 or end <= -(2**31) + 1)
    if is_open and type(step) is int and (step > 0) == (end > 0):
        end = None
    return slice(start, end, step)


@op("Expand")
def expand(x: Tensor, shape: Ints) -> Tensor:
    target = xp.broadcast_shapes(x.shape, shape)
    if (dims := as_shape(target)) != x.dims:
        check_allocation(dims, x.dtype)
    return np.broadcast_to(x, target)


@op("Tile", since=6)
def tile(x: Tensor, repeats: Ints) -> Tensor:
    require(len(repeats) == x.ndim, f"there are {len(repeats)} repeats for rank {x.ndim}")
    return np.tile(x, repeats)


@op("Pad", since=2)
def pad(
    data: Tensor, pads: Ints, value: Tensor | None = None, axes: Ints | None = None, *, mode: str
) -> Tensor:
    one_of(("constant", "reflect", "edge", "wrap"), mode, "mode")
    axes = counted_from_front([*range(data.ndim)] if axes is None else axes, data.ndim)
    before = by_axis(axes, pads[: len(axes)], [0] * data.ndim)
    after = by_axis(axes, pads[len(axes) :], [0] * data.ndim)
    widths = [[most(width, 0) for width in pair] for pair in zip(before, after, strict=True)]
    if not widths:
        return data
    if mode != "constant":
        return xp.pad(_cropped(data, before, after), widths, mode)
    fill = 0 if value is None else scalar(value).astype(data.dtype)
    return _cropped(xp.pad(data, widths, constant_values=fill), before, after)


def _cropped(x: Tensor, before: Ints, after: Ints) -> Tensor:
    """Without as many elements at each end as a negative width says."""
    for axis, pair in enumerate(zip(before, after, strict=True)):
        front, back = (-least(width, 0) for width in pair)
        kept = as_size(x.shape[axis] - front - back, "more is cropped than there is")
        x = cut(x, axis, as_size(front), kept)
    return x


@op("DepthToSpace")
def depth_to_space(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    batch, channels, height, width = x.shape
    depth, block = channels // blocksize**2, (blocksize, blocksize)
    if one_of(("DCR", "CRD"), mode, "mode") == "DCR":
        blocks = x.reshape(batch, *block, depth, height, width).transpose(0, 3, 4, 1, 5, 2)
    else:
        blocks = x.reshape(batch, depth, *block, height, width).transpose(0, 1, 4, 2, 5, 3)
    return blocks.reshape(batch, depth, height * blocksize, width * blocksize)


@op("SpaceToDepth")
def space_to_depth(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    batch, channels, height, width = x.shape
    rows, columns = height // blocksize, width // blocksize
    blocks = x.reshape(batch, channels, rows, blocksize, columns, blocksize)
    is_depth_last = one_of(("DCR", "CRD"), mode, "mode") == "DCR"
    blocks = blocks.transpose((0, 3, 5, 1, 2, 4) if is_depth_last else (0, 1, 3, 5, 2, 4))
    return blocks.reshape(batch, channels * blocksize**2, rows, columns)


@op("ConstantOfShape")
def constant_of_shape(shape: Ints, *, value: Array | None = None) -> Tensor:
    return xp.full(shape, np.float32(0) if value is None else value.reshape(())[()])


@op("Range", ignores=("stash_type",))
def range_(start: Raw, limit: Raw, delta: Raw) -> Tensor:
    dtype = start.dtype
    if kind_of(dtype) != "f":
        (first,), (stop,), (step,) = map(integers, (start, limit, delta))
        require(step != 0, "delta is zero")
        return xp.arange(first, stop, step).astype(dtype)
    first, stop, step = (widened(scalar(traced(x))) for x in (start, limit, delta))
    require(step != 0, "delta is zero")
    # ONNX Runtime and the reference count in float64, which often gives one element more.
    steps = (stop.astype(np.float64) - first) / step
    count = most(call(math.ceil, (call(float, (steps,), {}),), {}), 0)
    return (first + xp.arange(count).astype(first.dtype) * step).astype(dtype)


@op("EyeLike")
def eye_like(x: Tensor, *, k: int, dtype: int = 0) -> Tensor:
    rows, columns = x.shape
    return xp.eye(rows, columns, k, dtype_of(dtype) if dtype else x.dtype)


@op("Trilu")
def triangle(x: Tensor, k: Ints | None = None, *, upper: int) -> Tensor:
    require(x.ndim >= 2, "the input must have at least two axes")
    return (np.triu if upper else np.tril)(x, *k or ())


@op("ReverseSequence")
def reverse_sequence(x: Tensor, lengths: Tensor, *, batch_axis: int, time_axis: int) -> Tensor:
    lengths = on_axis(with_shape(lengths, x.shape[batch_axis], "sequence_lens"), batch_axis, x.ndim)
    times = ruler(x.shape[time_axis], time_axis, x.ndim)
    return np.take_along_axis(x, np.where(times < lengths, lengths - 1 - times, times), time_axis)
