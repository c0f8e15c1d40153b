"""Convolution and pooling of arrays, traced or not, whose axes are batch, spatial axes, channels.

A filter's axes are the window's, the input channels of one group, and all output channels.
`strides` and `dilation` are one integer, or one for each spatial axis. `padding` is a pair of
widths for each spatial axis, or "VALID" for none, or "SAME" for enough to put a window at every
stride. An odd width's extra element then goes at the end, or with "SAME_LOWER" at the start.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import reduce, wraps
from typing import Any, ParamSpec

import numpy as np

from graphkiln.frontend.errors import mirrored
from graphkiln.frontend.numpy_ops.broadcasting import resized
from graphkiln.frontend.tensor import recording
from graphkiln.frontend.tensor.backend import xp
from graphkiln.frontend.trace import active_trace, current_trace
from graphkiln.frontend.values import TracedArray, as_size, from_size
from graphkiln.frontend.values.base import shape_text
from graphkiln.frontend.values.convert import as_ndarray, static_int
from graphkiln.ir.floats import kind_of, working_dtype
from graphkiln.ir.graph import convolution
from graphkiln.ir.graph.convolution import Geometry
from graphkiln.ir.graph.primitive import Primitive
from graphkiln.ir.sizes import (
    Shape,
    Size,
    ceildiv,
    exact_quotient,
    floordiv,
    maximum,
    product,
    symbols_of,
)
from graphkiln.ir.types import DType

P = ParamSpec("P")
Steps = int | Sequence[int]
Padding = str | Sequence[Sequence[Any]]


def _as_one_step(function: Callable[P, Any]) -> Callable[P, Any]:
    """An eager tape then records the call, and `function` sees plain arrays."""
    return wraps(function)(lambda *args, **kwargs: recording.call(function, *args, **kwargs))


@_as_one_step
def convolve(
    x: Any,
    filter_: Any,
    strides: Steps = 1,
    padding: Padding = "VALID",
    dilation: Steps = 1,
    groups: Any = None,
) -> Any:
    """The filter is not flipped. Without `groups`, known numbers of channels imply them."""
    (x, filter_), dtype = _operands(x, filter_)
    (batch, *inputs, channels), (*window, per_group, _) = _dims(x), _dims(filter_)
    problem = (
        f"cannot convolve an input of shape {_shown(x)} with a filter of shape {_shown(filter_)}"
    )
    groups = _implied_groups(channels, per_group) if groups is None else _size(groups, "groups")
    filter_ = _grouped(filter_, groups, problem)
    why = f"{problem}: the input's channels must be the filter's second last size times the groups"
    x = _fitted(x, (batch, *inputs, groups * per_group), why)
    geometry, sizes = _place_windows(inputs, window, strides, padding, dilation, problem)
    return _apply(convolution.convolve, [x, filter_], dtype, geometry, sizes=sizes, groups=groups)


@_as_one_step
def convolve_transposed(
    y: Any,
    filter_: Any,
    sizes: Sequence[Any],
    strides: Steps = 1,
    padding: Padding = "VALID",
    dilation: Steps = 1,
    groups: Any = 1,
) -> Any:
    """The gradient of `convolve` by an input of the spatial `sizes`, given that of its result."""
    (y, filter_), dtype = _operands(y, filter_)
    inputs, groups = tuple(_size(n, "a size") for n in sizes), _size(groups, "groups")
    problem = (
        f"a transposed convolution of an input of shape {_shown(y)} with a filter of shape "
        f"{_shown(filter_)} cannot have the spatial sizes {shape_text(inputs)}"
    )
    if len(inputs) != y.ndim - 2:
        raise mirrored(ValueError, problem)
    filter_ = _grouped(filter_, groups, problem)
    *window, _, channels = _dims(filter_)
    geometry, outputs = _place_windows(inputs, window, strides, padding, dilation, problem)
    shape = (_dims(y)[0], *outputs, channels)
    y = _fitted(y, shape, f"{problem}, which need an input of shape {shape_text(shape)}")
    primitive = convolution.convolve_transposed
    return _apply(primitive, [y, filter_], dtype, geometry, sizes=inputs, groups=groups)


def max_pool(
    x: Any, window: Steps, strides: Steps = 1, padding: Padding = "VALID", dilation: Steps = 1
) -> Any:
    return _pool("maximum", x, window, strides, padding, dilation)


def sum_pool(
    x: Any, window: Steps, strides: Steps = 1, padding: Padding = "VALID", dilation: Steps = 1
) -> Any:
    """The sums have the dtype of `x`."""
    return _pool("add", x, window, strides, padding, dilation)


@_as_one_step
def average_pool(
    x: Any, window: Steps, strides: Steps = 1, padding: Padding = "VALID", dilation: Steps = 1
) -> Any:
    """The mean of the elements that each window covers, among which the padding is not."""
    (x,), dtype = _operands(x)
    if kind_of(dtype) != "f":
        raise mirrored(TypeError, f"average pooling takes floats, not {dtype}")
    inputs, taps = _dims(x)[1:-1], _steps(window, x.ndim - 2, "the window's sizes")
    geometry, sizes = _place_windows(inputs, taps, strides, padding, dilation, _cannot_pool(x))
    counts: Any = product(taps)
    if not set(geometry.low + geometry.high) <= {0}:
        axes = map(
            _taps_inside, inputs, taps, sizes, geometry.strides, geometry.dilation, geometry.low
        )
        counts = reduce(np.multiply.outer, axes)[None, ..., None].astype(x.dtype)
    return xp.asarray(sum_pool(x, window, strides, padding, dilation) / counts, dtype=dtype)


def _taps_inside(length: Size, taps: int, windows: Size, stride: int, gap: int, low: Size) -> Any:
    """For each window along an axis, how many of its taps miss the padding."""
    arange: Any = xp.arange if symbols_of((length, windows, low)) else np.arange
    starts = arange(from_size(windows)) * stride - from_size(low)
    first, last = -(starts // gap), (from_size(length) - 1 - starts) // gap
    return np.maximum(np.minimum(last, taps - 1) - np.maximum(first, 0) + 1, 0)


@_as_one_step
def _pool(
    combine: str, x: Any, window: Steps, strides: Steps, padding: Padding, dilation: Steps
) -> Any:
    (x,), dtype = _operands(x)
    inputs, taps = _dims(x)[1:-1], _steps(window, x.ndim - 2, "the window's sizes")
    geometry, sizes = _place_windows(inputs, taps, strides, padding, dilation, _cannot_pool(x))
    return _apply(convolution.pool, [x], dtype, geometry, combine=combine, window=taps, sizes=sizes)


def _cannot_pool(x: Any) -> str:
    return f"cannot pool an input of shape {_shown(x)}"


def _operands(*given: Any) -> tuple[list[Any], DType]:
    """The arrays in the dtype that they are computed in, and the result's dtype."""
    arrays = [xp.asarray(x) if current_trace() is None else as_ndarray(x) for x in given]
    dtype = np.result_type(*(x.dtype for x in arrays))
    if kind_of(dtype) not in "iuf":
        raise mirrored(TypeError, f"convolution and pooling take integers and floats, not {dtype}")
    if len({x.ndim for x in arrays}) > 1 or arrays[0].ndim < 3:
        shapes = " and ".join(map(_shown, arrays))
        need = "a batch axis, spatial axes and a channel axis, and a filter needs as many axes"
        raise mirrored(ValueError, f"an input needs {need}: got {shapes}")
    return [xp.asarray(x, dtype=working_dtype(dtype)) for x in arrays], dtype


def _dims(x: Any) -> Shape:
    dims: Shape = x.dims if isinstance(x, TracedArray) else x.shape
    return dims


def _shown(x: Any) -> str:
    return shape_text(_dims(x))


def _size(number: Any, what: str) -> Size:
    problem = f"{what} cannot be negative"
    size = operator.index(number) if current_trace() is None else as_size(number, problem)
    _check_order(0, size, problem)
    return size


def _steps(given: Steps, rank: int, what: str) -> tuple[int, ...]:
    listed = given if isinstance(given, Sequence) or np.ndim(given) else [given] * rank
    steps = tuple(static_int(step, f"as one of {what}") for step in listed)  # type: ignore[union-attr]
    if len(steps) != rank or min(steps) < 1:
        raise mirrored(ValueError, f"{what} must be {rank} positive integers, not {steps}")
    return steps


def _check_order(low: Size, high: Size, problem: str) -> None:
    if not isinstance(low, int) or not isinstance(high, int):
        active_trace().check_order(low, high, ValueError, problem)
    elif low > high:
        raise mirrored(ValueError, problem)


def _fitted(x: Any, shape: Shape, problem: str) -> Any:
    """`x` with its sizes spelled as in `shape`, which they must equal."""
    pairs = zip(_dims(x), shape, strict=True)
    if any(isinstance(n, int) and isinstance(m, int) and n != m for n, m in pairs):
        raise mirrored(ValueError, problem)
    return resized(x, shape, problem) if isinstance(x, TracedArray) else x


def _implied_groups(channels: Size, per_group: Size) -> int:
    known = isinstance(channels, int) and isinstance(per_group, int) and per_group
    return max(channels // per_group, 1) if known else 1  # type: ignore[return-value,type-var]


def _grouped(filter_: Any, groups: Size, problem: str) -> Any:
    _check_order(1, groups, f"{problem}: there must be at least one group")
    *others, outputs = _dims(filter_)
    if (share := exact_quotient(outputs, groups)) is None:
        share = floordiv(outputs, groups)
    why = f"{problem}: the filter's last size must be a multiple of the {groups} groups"
    return _fitted(filter_, (*others, groups * share), why)


def _place_windows(
    inputs: Sequence[Size],
    window: Sequence[Size],
    strides: Steps,
    padding: Padding,
    dilation: Steps,
    problem: str,
) -> tuple[Geometry, Shape]:
    """The geometry, and how many windows there are along each axis."""
    rank = len(inputs)
    strides, dilation = (
        _steps(strides, rank, "the strides"),
        _steps(dilation, rank, "the dilations"),
    )
    lows, highs, counts = [], [], []
    if not isinstance(padding, str) and [len(pair) for pair in padding] != [2] * rank:
        raise mirrored(ValueError, f"{problem}: the padding must be {rank} pairs of widths")
    for axis, (length, taps, stride) in enumerate(zip(inputs, window, strides, strict=True)):
        _check_order(1, taps, f"{problem}: the window is empty")
        _check_order(1, length, f"{problem}: a spatial axis is empty")
        span = (taps - 1) * dilation[axis] + 1
        if isinstance(padding, str) and padding in ("SAME", "SAME_LOWER"):
            count = ceildiv(length, stride)
            width = maximum((count - 1) * stride + span - length, 0)
            low = width // 2 if padding == "SAME" else width - width // 2
            high = width - low
        else:
            low, high = _widths(padding, axis)
            why = f"{problem}: along spatial axis {axis}, the window spans {span} elements"
            _check_order(span, low + length + high, f"{why}, more than the input and its padding")
            count = (low + length + high - span) // stride + 1
        lows.append(low)
        highs.append(high)
        counts.append(count)
    return Geometry(strides, dilation, tuple(lows), tuple(highs)), tuple(counts)


def _widths(padding: Padding, axis: int) -> tuple[Size, Size]:
    if not isinstance(padding, str):
        low, high = (_size(width, "padding") for width in padding[axis])
        return low, high
    if padding != "VALID":
        raise mirrored(ValueError, f'padding must be "SAME", "VALID" or widths, not {padding!r}')
    return 0, 0


def _apply(
    primitive: Primitive, arrays: list[Any], dtype: DType, geometry: Geometry, **attrs: object
) -> Any:
    if any(type(x) is recording.Recorded for x in arrays):
        return recording.call(_apply, primitive, arrays, dtype, geometry, **attrs)
    attrs |= geometry._asdict()
    if (trace := current_trace()) is None:
        with np.errstate(all="ignore"):
            return primitive.eager(*arrays, **attrs).astype(dtype, copy=False)
    result = TracedArray.of(trace.emit(primitive, *(x.read() for x in arrays), **attrs))
    return xp.asarray(result, dtype=dtype)
