"""Resize, one axis at a time. Where sizes are static the taps are computed while tracing."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from graphkiln.formats.onnx.ops.common import (
    along,
    counted_from_front,
    one_of,
    option,
    rounded_to,
    widened,
)
from graphkiln.formats.onnx.ops.registry import Ints, Raw, Tensor, op
from graphkiln.formats.onnx.values import is_constant, traced
from graphkiln.frontend.tensor.backend import is_traced, require, xp
from graphkiln.frontend.values import as_index
from graphkiln.ir.floats import kind_of
from graphkiln.ir.sizes import SYMBOL_LIMIT
from graphkiln.ir.types import FLOAT32, FLOAT64, INT64


class _Axis(NamedTuple):
    """The scale is `stretch / shrink`, which keeps positions that are whole numbers exact."""

    old: Any
    new: Any
    stretch: Any
    shrink: Any = 1
    roi: Sequence[Any] = (0.0, 1.0)

    def unscaled(self, position: Tensor) -> Tensor:
        return position * self.shrink / self.stretch

    def between_ends(self, position: Tensor) -> Tensor:
        return position * (self.old - 1) / np.maximum(self.new - 1, 1)


def _half_pixel(y: Tensor, axis: _Axis) -> Tensor:
    return axis.unscaled(y + 0.5) - 0.5


def _cropped(y: Tensor, axis: _Axis) -> Tensor:
    start, end = axis.roi
    middle = (end - start) * (axis.old - 1) / 2 * (axis.new == 1)
    return axis.between_ends(y * (end - start)) + middle + start * (axis.old - 1)


# Where in the input each position of the output lies.
_COORDINATES: dict[str, Callable[[Tensor, _Axis], Tensor]] = {
    "half_pixel": _half_pixel,
    "half_pixel_symmetric": lambda y, x: _half_pixel(y, x) + (x.old - x.unscaled(x.new)) / 2,
    "pytorch_half_pixel": lambda y, x: _half_pixel(y, x) * (x.new > 1),
    "align_corners": lambda y, x: x.between_ends(y),
    "asymmetric": lambda y, x: x.unscaled(y),
    "tf_half_pixel_for_nn": lambda y, x: x.unscaled(y + 0.5),
    "tf_crop_and_resize": _cropped,
}
_ROUNDINGS: dict[str, Callable[[Tensor], Tensor]] = {
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


def linear_kernel(distance: Tensor) -> Tensor:
    return np.maximum(1 - distance, 0)


def cubic_kernel(distance: Tensor, a: float) -> Tensor:
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    far = ((a * distance - 5 * a) * distance + 8 * a) * distance - 4 * a
    return np.where(distance <= 1, near, np.where(distance < 2, far, 0))


def _arange(*bounds: Any) -> Tensor:
    return (xp if any(map(is_traced, bounds)) else np).arange(*bounds)


def _whole(number: Any) -> Any:
    """A float with no fraction as an int."""
    require((number >= 0) & (number < SYMBOL_LIMIT), "a scale or a size is out of range")
    return as_index(number.astype(INT64))


def _floats(value: Raw | None) -> list[Any]:
    if value is None:
        return []
    return list((value if is_constant(value) else traced(value)).astype(FLOAT64))


def _by_scale(old: Any, scale: Any) -> _Axis:
    require(scale > 0, "a scale is not positive")
    if not is_traced(scale) and scale.is_integer():
        return _Axis(old, old * int(scale), int(scale))
    # The product is rounded to float32, so that 0.7 times 10 is 7.
    return _Axis(old, _whole(np.floor((old * scale).astype(FLOAT32))), scale)


def _by_sizes(old: Ints, sizes: Ints, policy: str) -> list[_Axis]:
    for before, after in zip(old, sizes, strict=True):
        require((after == 0) | ((after > 0) & (before > 0)), "a size is negative, or comes of none")
    pick = option(
        {"stretch": None, "not_larger": np.minimum, "not_smaller": np.maximum}, policy, "the policy"
    )
    if pick is None:
        return [
            _Axis(before, after, after, before) for before, after in zip(old, sizes, strict=True)
        ]
    scale = reduce(pick, map(np.divide, sizes, old))
    return [_Axis(before, _whole(np.floor(before * scale + 0.5)), scale) for before in old]


def _interpolated(
    x: Tensor,
    k: int,
    source: Tensor,
    kernel: Callable[[Tensor], Tensor],
    support: int,
    narrowing: Any,
    *,
    exclude_outside: int,
) -> Tensor:
    """`narrowing` is below 1 where the kernel is stretched against aliasing."""
    length, reach = x.shape[k], _whole(np.ceil(np.divide(support, narrowing)))
    taps = np.floor(source).astype(INT64)[:, None] + _arange(1 - reach, reach + 1)
    weights = kernel(abs(taps - source[:, None]) * narrowing)
    if exclude_outside:
        weights = weights * ((taps >= 0) & (taps < length))
    total = weights.sum(1, keepdims=True)
    weights = (weights / np.where(total == 0, 1, total)).astype(x.dtype)
    gathered = x[along(k, np.minimum(np.maximum(taps, 0), length - 1))]
    return (gathered * weights[(..., *[None] * (x.ndim - 1 - k))]).sum(k + 1)


@op("Resize", since=11)
def resize(
    data: Tensor,
    roi: Raw | None = None,
    scales: Raw | None = None,
    sizes: Ints | None = None,
    *,
    mode: str,
    coordinate_transformation_mode: str,
    nearest_mode: str,
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0,
    antialias: int = 0,
    axes: list[int] | None = None,
    keep_aspect_ratio_policy: str = "stretch",
) -> Tensor:
    locate = option(_COORDINATES, coordinate_transformation_mode, "the transformation")
    is_nearest = one_of(("nearest", "linear", "cubic"), mode, "mode") == "nearest"
    axes = counted_from_front(axes or [*range(data.ndim)], data.ndim)
    old, factors = [data.shape[k] for k in axes], _floats(scales)
    require(
        sorted(map(len, (factors, sizes or ()))) == [0, len(axes)],
        "give scales or sizes, one for each axis",
    )
    plans = (
        _by_sizes(old, sizes, keep_aspect_ratio_policy)
        if sizes
        else [*map(_by_scale, old, factors)]
    )
    if locate is _cropped:
        require(len(bounds := _floats(roi)) == 2 * len(axes), "roi needs two values for each axis")
        plans = [plan._replace(roi=bounds[k :: len(axes)]) for k, plan in enumerate(plans)]
    x = (
        data
        if is_nearest
        else widened(data)
        if kind_of(data.dtype) == "f"
        else data.astype(FLOAT64)
    )
    outside = []
    for k, plan in zip(axes, plans, strict=True):
        if _is_idle(plan):
            continue
        source = locate(_arange(plan.new).astype(FLOAT64), plan)
        if is_nearest:
            index = option(_ROUNDINGS, nearest_mode, "nearest_mode")(source).astype(INT64)
            x = x[along(k, np.minimum(np.maximum(index, 0), plan.old - 1))]
        else:
            kernel = partial(cubic_kernel, a=cubic_coeff_a) if mode == "cubic" else linear_kernel
            narrowing = np.minimum(np.divide(plan.stretch, plan.shrink), 1) if antialias else 1
            support = 2 if mode == "cubic" else 1
            x = _interpolated(
                x, k, source, kernel, support, narrowing, exclude_outside=exclude_outside
            )
        if locate is _cropped:
            outside.append(
                ((source < 0) | (source > plan.old - 1))[(..., *[None] * (x.ndim - 1 - k))]
            )
    for mask in outside:
        x = np.where(mask, np.array(extrapolation_value).astype(x.dtype)[()], x)
    return x if is_nearest else rounded_to(x, data.dtype)


def _is_idle(axis: _Axis) -> bool:
    tests = [axis.stretch == axis.shrink, axis.new == axis.old, axis.roi[0] == 0, axis.roi[1] == 1]
    return all(not is_traced(test) and test for test in tests)


@op("Resize", until=10)
@op("Upsample", since=7)
def upsample(data: Tensor, scales: Raw, *, mode: str) -> Tensor:
    if mode == "nearest":
        # These opsets do not say which way to round where an axis shrinks.
        require(
            np.all(traced(scales) >= 1), "before opset 11, mode 'nearest' cannot shrink an axis"
        )
    return resize(
        data,
        None,
        scales,
        mode=mode,
        coordinate_transformation_mode="asymmetric",
        nearest_mode="floor",
    )
