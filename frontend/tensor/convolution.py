"""The convolutions and pooling of `gk.nn`, with TensorFlow's arguments."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from graphkiln.frontend.tensor import windows
from graphkiln.frontend.tensor.backend import require, xp
from graphkiln.frontend.tensor.operands import as_array, integers, is_sequence, same_dtype
from graphkiln.frontend.tensor.tensor import Tensor, wrap

__all__ = [
    "avg_pool",
    "avg_pool1d",
    "avg_pool2d",
    "avg_pool3d",
    "conv1d",
    "conv1d_transpose",
    "conv2d",
    "conv2d_transpose",
    "conv3d",
    "conv3d_transpose",
    "conv_transpose",
    "convolution",
    "depthwise_conv2d",
    "max_pool",
    "max_pool1d",
    "max_pool2d",
    "max_pool3d",
    "pool",
    "separable_conv2d",
]


class _Layout:
    """Reads arguments that follow a `data_format`, and moves the channels last and back."""

    def __init__(self, rank: int, data_format: str | None) -> None:
        spatial = "DHW"[-rank:]
        last, first = [f"N{spatial}C"], [f"NC{spatial}"]
        if rank == 1:
            last, first = [*last, "NHWC"], [*first, "NCHW"]
        if data_format not in (None, *last, *first):
            raise ValueError(
                f"data_format must be {last[0]!r} or {first[0]!r}, not {data_format!r}"
            )
        self.rank = rank
        self.channels_first = data_format in first

    def split(self, entries: tuple[Any, ...]) -> tuple[Any, tuple[Any, ...], Any]:
        """Of an entry for each axis, the batch's, the spatial ones and the channels'."""
        if self.channels_first:
            return entries[0], entries[2:], entries[1]
        return entries[0], entries[1:-1], entries[-1]

    def _spatial(self, entries: tuple[Any, ...], neutral: object, name: str) -> tuple[Any, ...]:
        if len(entries) == self.rank:
            return entries
        if len(entries) != self.rank + 2:
            counts = f"{self.rank} or {self.rank + 2} entries"
            raise ValueError(f"{name} must have {counts}, not {len(entries)}")
        batch, spatial, channels = self.split(entries)
        if batch != neutral or channels != neutral:
            raise ValueError(f"{name} must be {neutral} for the batch and the channels: {entries}")
        return spatial

    def steps(self, given: Any, name: str) -> tuple[int, ...]:
        steps = (1,) if given is None else integers(given)
        return steps * self.rank if len(steps) == 1 else self._spatial(steps, 1, name)

    def padding(self, given: Any) -> windows.Padding:
        if is_sequence(given):
            return self._spatial(tuple(map(integers, given)), (0, 0), "padding")
        if not isinstance(given, str) or given.upper() not in ("SAME", "VALID"):
            raise ValueError(f"padding must be 'SAME', 'VALID' or pairs of widths, not {given!r}")
        return given.upper()

    def geometry(self, strides: Any, padding: Any, dilations: Any) -> tuple[Any, Any, Any]:
        strides, dilations = self.steps(strides, "strides"), self.steps(dilations, "dilations")
        return strides, self.padding(padding), dilations

    def apply(self, x: Any, function: Callable[[Any], Any]) -> Tensor:
        """Call `function` with the channels last, and with all batch axes as one."""
        axis = -1 - self.rank
        if x.ndim < self.rank + 2:
            need = f"a batch axis, {self.rank} spatial axes and a channel axis"
            raise ValueError(f"the input needs {need}, but has the shape {x.shape}")
        x, batch = xp.moveaxis(x, axis, -1) if self.channels_first else x, x.shape[:axis]
        if len(batch) == 1:
            y = function(x)
        else:
            y = function(xp.reshape(x, (math.prod(batch), *x.shape[axis:])))
            y = xp.reshape(y, (*batch, *y.shape[1:]))
        return wrap(xp.ascontiguousarray(xp.moveaxis(y, -1, axis)) if self.channels_first else y)


def _spatial_rank(filter_: Any, expected: int | None) -> int:
    rank: int = filter_.ndim - 2
    if rank < 1 or expected not in (None, rank):
        need = f"{expected or 'some'} spatial axes and two for the channels"
        raise ValueError(f"the filter needs {need}, but has the shape {filter_.shape}")
    return rank


def _convolve(
    rank: int | None, input: Any, filters: Any, data_format: str | None, *geometry: Any
) -> Tensor:
    x, filter_ = same_dtype((input, filters))
    layout = _Layout(_spatial_rank(filter_, rank), data_format)
    return layout.apply(x, lambda x: windows.convolve(x, filter_, *layout.geometry(*geometry)))


def convolution(
    input: Any,
    filters: Any,
    strides: Any = None,
    padding: Any = "VALID",
    data_format: str | None = None,
    dilations: Any = None,
    name: str | None = None,
) -> Tensor:
    """`filters` has the window's axes, the input channels of one group, and the output channels."""
    return _convolve(None, input, filters, data_format, strides, padding, dilations)


def conv1d(
    input: Any,
    filters: Any,
    stride: Any,
    padding: Any,
    data_format: str | None = "NWC",
    dilations: Any = None,
    name: str | None = None,
) -> Tensor:
    return _convolve(1, input, filters, data_format, stride, padding, dilations)


def _named(function: Callable[..., Tensor], name: str) -> Callable[..., Tensor]:
    function.__name__ = function.__qualname__ = name
    return function


def _convolution_of_rank(rank: int) -> Callable[..., Tensor]:
    def convolve(
        input: Any,
        filters: Any,
        strides: Any,
        padding: Any,
        data_format: str | None = None,
        dilations: Any = None,
        name: str | None = None,
    ) -> Tensor:
        """`convolution` with a fixed number of spatial axes."""
        return _convolve(rank, input, filters, data_format, strides, padding, dilations)

    return _named(convolve, f"conv{rank}d")


conv2d, conv3d = map(_convolution_of_rank, (2, 3))


def depthwise_conv2d(
    input: Any,
    filter: Any,
    strides: Any,
    padding: Any,
    data_format: str | None = None,
    dilations: Any = None,
    name: str | None = None,
) -> Tensor:
    """`filter` has the window's axes, the input channels, and the outputs of each channel."""
    x, filter_ = same_dtype((input, filter))
    layout = _Layout(_spatial_rank(filter_, 2), data_format)
    *window, channels, multiplier = filter_.shape
    grouped = xp.reshape(filter_, (*window, 1, channels * multiplier))

    def convolve(x: Any) -> Any:
        problem = "a depthwise filter's third size must be the number of the input's channels"
        require(x.shape[-1] == channels, problem)
        return windows.convolve(x, grouped, *layout.geometry(strides, padding, dilations), channels)

    return layout.apply(x, convolve)


def separable_conv2d(
    input: Any,
    depthwise_filter: Any,
    pointwise_filter: Any,
    strides: Any,
    padding: Any,
    data_format: str | None = None,
    dilations: Any = None,
    name: str | None = None,
) -> Tensor:
    pointwise = as_array(pointwise_filter)
    for size in pointwise.shape[:2]:
        require(size == 1, "a pointwise filter's window must be 1 by 1")
    spread = depthwise_conv2d(input, depthwise_filter, strides, padding, data_format, dilations)
    return conv2d(spread, pointwise_filter, 1, "VALID", data_format)


def _transposed_of_rank(rank: int | None) -> Callable[..., Tensor]:
    def convolve(
        input: Any,
        filters: Any,
        output_shape: Any,
        strides: Any,
        padding: Any = "SAME",
        data_format: str | None = None,
        dilations: Any = None,
        name: str | None = None,
    ) -> Tensor:
        """The gradient of a convolution by its input, which has the shape `output_shape`.

        `filters` has the window's axes, the output channels, and the input channels.
        """
        y, filter_ = same_dtype((input, filters))
        layout, shape = _Layout(_spatial_rank(filter_, rank), data_format), integers(output_shape)
        if not len(shape) == y.ndim == filter_.ndim:
            raise ValueError(
                f"the input and output_shape need {filter_.ndim} axes, like the filter"
            )
        batch, sizes, channels = layout.split(shape)
        per_group = filter_.shape[-2]
        groups = channels // per_group if type(channels) is type(per_group) is int else 1
        require(channels == groups * per_group, "output_shape and the filter differ in channels")
        require(batch == y.shape[0], "output_shape and the input differ in the size of the batch")
        geometry = layout.geometry(strides, padding, dilations)
        return layout.apply(
            y, lambda y: windows.convolve_transposed(y, filter_, sizes, *geometry, groups)
        )

    return _named(convolve, f"conv{rank}d_transpose" if rank else "conv_transpose")


conv_transpose, conv1d_transpose, conv2d_transpose, conv3d_transpose = map(
    _transposed_of_rank, (None, 1, 2, 3)
)

_POOLS = {"MAX": windows.max_pool, "AVG": windows.average_pool}


def _pool(
    kind: str, rank: int | None, input: Any, window: Any, data_format: str | None, *geometry: Any
) -> Tensor:
    x = as_array(input)
    layout = _Layout(rank or max(x.ndim - 2, 1), data_format)
    sizes = layout.steps(window, "the window")
    return layout.apply(x, lambda x: _POOLS[kind](x, sizes, *layout.geometry(*geometry)))


def pool(
    input: Any,
    window_shape: Any,
    pooling_type: str,
    strides: Any = None,
    padding: Any = "VALID",
    data_format: str | None = None,
    dilations: Any = None,
    name: str | None = None,
) -> Tensor:
    if pooling_type not in _POOLS:
        raise ValueError(f"pooling_type must be 'MAX' or 'AVG', not {pooling_type!r}")
    return _pool(pooling_type, None, input, window_shape, data_format, strides, padding, dilations)


def _pool_of_rank(kind: str, rank: int | None) -> Callable[..., Tensor]:
    def pool(
        input: Any,
        ksize: Any,
        strides: Any,
        padding: Any,
        data_format: str | None = None,
        name: str | None = None,
    ) -> Tensor:
        """The largest or the mean of the elements under each window. Padding does not count."""
        return _pool(kind, rank, input, ksize, data_format, strides, padding, None)

    return _named(pool, f"{kind.lower()}_pool{f'{rank}d' if rank else ''}")


max_pool, max_pool1d, max_pool2d, max_pool3d = (_pool_of_rank("MAX", n) for n in (None, 1, 2, 3))
avg_pool, avg_pool1d, avg_pool2d, avg_pool3d = (_pool_of_rank("AVG", n) for n in (None, 1, 2, 3))
