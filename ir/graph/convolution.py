"""Primitives that slide a window over arrays whose axes are batch, spatial axes, channels.

Along each spatial axis, tap `k` of the window at output position `o` lies on the input position
`o * stride + k * dilation - low`. The input has `low` elements of padding before it and `high`
after it. `sizes` are the result's spatial sizes. A check before the op must make sure that no
spatial axis is empty, and that no window reaches beyond the padding.

A filter's axes are the window's, the input channels of one group, and all output channels. The
three convolutions are the derivatives of `sum(convolve(x, filter) * y)` by `y`, `x` and `filter`,
so the gradients of each are the other two.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from graphkiln.ir.core import Array, Attrs, Value, require
from graphkiln.ir.graph.pool_gradient import max_pool_gradient
from graphkiln.ir.graph.primitive import Primitive, checked_shape
from graphkiln.ir.graph.reductions import identity, is_summable
from graphkiln.ir.sizes import Shape, Size, exact_quotient
from graphkiln.ir.types import TensorType

if TYPE_CHECKING:
    from graphkiln.ir.graph.rule_builder import RuleBuilder


class Geometry(NamedTuple):
    """The attributes that place the windows, each with one entry for each spatial axis."""

    strides: tuple[int, ...]
    dilation: tuple[int, ...]
    low: Shape
    high: Shape

    @staticmethod
    def of(attrs: Attrs) -> Geometry:
        return Geometry(*(attrs[name] for name in Geometry._fields))

    def positions(self, outputs: Shape, taps: Shape) -> Shape:
        """Where in the input one tap of one window lies."""
        axes = zip(outputs, taps, self.strides, self.dilation, self.low, strict=True)
        return tuple(o * stride + k * dilation - low for o, k, stride, dilation, low in axes)

    def overhang(self, inputs: Shape, window: Shape, outputs: Shape) -> Shape:
        """How far the last window reaches beyond the input's end."""
        last = self.positions(tuple(n - 1 for n in outputs), tuple(n - 1 for n in window))
        return tuple(position + 1 - size for position, size in zip(last, inputs, strict=True))

    def check(self, inputs: Shape, window: Shape, outputs: Shape) -> None:
        parts = (*self, inputs, window, outputs)
        require(len({len(checked_shape(part)) for part in parts}) == 1, "the ranks differ")
        steps = self.strides + self.dilation
        require(all(type(n) is int and n > 0 for n in steps), "steps must be positive integers")
        require(0 not in inputs + window + outputs, "a spatial axis is empty")
        for reach, high in zip(self.overhang(inputs, window, outputs), self.high, strict=True):
            room = high - reach
            require(not isinstance(room, int) or room >= 0, "a window leaves the padded input")


def per_group(channels: Size, groups: Size) -> Size:
    share = exact_quotient(channels, groups)
    require(share is not None and groups != 0, f"{channels} channels are not {groups} groups")
    assert share is not None
    return share


def _check_operands(first: TensorType, second: TensorType) -> None:
    require(
        first.dtype == second.dtype and is_summable(first.dtype), "wrong dtypes in a convolution"
    )
    require(first.rank == second.rank >= 2, "wrong ranks in a convolution")


def _check_shapes(x: Shape, filter_: Shape, y: Shape, groups: Size, geometry: Attrs) -> None:
    Geometry(**geometry).check(x[1:-1], filter_[:-2], y[1:-1])
    per_group(y[-1], groups)
    fits = (x[0], per_group(x[-1], groups), y[-1]) == (y[0], *filter_[-2:])
    require(fits, f"convolving {x} with {filter_} does not give {y}")


def _convolve_type(
    x: TensorType, filter_: TensorType, *, sizes: Shape, groups: Size, **geometry: Any
) -> TensorType:
    _check_operands(x, filter_)
    shape = (x.shape[0], *sizes, filter_.shape[-1])
    _check_shapes(x.shape, filter_.shape, shape, groups, geometry)
    return TensorType(shape, x.dtype)


def _transposed_type(
    y: TensorType, filter_: TensorType, *, sizes: Shape, groups: Size, **geometry: Any
) -> TensorType:
    _check_operands(y, filter_)
    shape = (y.shape[0], *sizes, groups * filter_.shape[-2])
    _check_shapes(shape, filter_.shape, y.shape, groups, geometry)
    return TensorType(shape, y.dtype)


def _filter_type(
    x: TensorType, y: TensorType, *, sizes: Shape, groups: Size, **geometry: Any
) -> TensorType:
    _check_operands(x, y)
    shape = (*sizes, per_group(x.shape[-1], groups), y.shape[-1])
    _check_shapes(x.shape, shape, y.shape, groups, geometry)
    return TensorType(shape, x.dtype)


def _pool_type(
    x: TensorType, *, combine: str, window: Shape, sizes: Shape, **geometry: Any
) -> TensorType:
    require(combine in ("add", "maximum"), f"cannot pool with {combine}")
    require(x.rank >= 2 and is_summable(x.dtype), f"cannot pool {x}")
    Geometry(**geometry).check(x.shape[1:-1], window, sizes)
    return TensorType((x.shape[0], *sizes, x.shape[-1]), x.dtype)


Sizes = tuple[int, ...]

# With fewer channels than this, NumPy is faster on several taps at once.
_SHORTEST_PRODUCT = 64


def _padded(x: Array, geometry: Attrs, fill: float = 0) -> Array:
    widths = [(0, 0), *zip(geometry["low"], geometry["high"], strict=True), (0, 0)]
    return np.pad(x, widths, constant_values=x.dtype.type(fill)) if np.any(widths) else x


def _taps(
    padded: Array, window: Sizes, outputs: Sizes, geometry: Attrs
) -> Iterator[tuple[Sizes, Array]]:
    """Each tap, and a view of the element that it lies on in every window."""
    for tap in np.ndindex(window):
        axes = zip(tap, outputs, geometry["strides"], geometry["dilation"], strict=True)
        spans = (slice(k * gap, k * gap + n * stride, stride) for k, n, stride, gap in axes)
        yield tap, padded[(slice(None), *spans)]


def _by_group(array: Array, groups: int) -> Array:
    """A stack with a matrix for each group, whose columns are the group's channels."""
    rows = int(np.prod(array.shape[:-1]))
    return array.reshape(rows, groups, array.shape[-1] // groups).swapaxes(0, 1)


def _mix(array: Array, matrices: Array) -> Array:
    """The channels of each group of `array` times that group's matrix."""
    groups, inputs, outputs = matrices.shape
    if inputs == 1:
        mixed = array[..., None] * matrices[:, 0]
    else:
        mixed = np.matmul(_by_group(array, groups), matrices).swapaxes(0, 1)
    result: Array = mixed.reshape(*array.shape[:-1], groups * outputs)
    return result


def _convolve(x: Array, filter_: Array, *, sizes: Sizes, groups: int, **geometry: Any) -> Array:
    y = np.zeros((len(x), *sizes, filter_.shape[-1]), x.dtype)
    taps = list(_taps(_padded(x, geometry), filter_.shape[:-2], sizes, geometry))
    together = max(_SHORTEST_PRODUCT // max(x.shape[-1], 1), 1) if groups == 1 else 1
    for first in range(0, len(taps), together):
        places, parts = zip(*taps[first : first + together], strict=True)
        matrix = np.concatenate([filter_[place] for place in places])
        y += _mix(np.concatenate(parts, -1), _by_group(matrix, groups))
    return y


def _transposed(y: Array, filter_: Array, *, sizes: Sizes, groups: int, **geometry: Any) -> Array:
    x = _padded(np.zeros((len(y), *sizes, groups * filter_.shape[-2]), y.dtype), geometry)
    for tap, part in _taps(x, filter_.shape[:-2], y.shape[1:-1], geometry):
        part += _mix(y, _by_group(filter_[tap], groups).swapaxes(1, 2))
    inside = (slice(low, low + n) for low, n in zip(geometry["low"], sizes, strict=True))
    return np.ascontiguousarray(x[(slice(None), *inside)])


def _filter(x: Array, y: Array, *, sizes: Sizes, groups: int, **geometry: Any) -> Array:
    filter_ = np.empty((*sizes, x.shape[-1] // groups, y.shape[-1]), x.dtype)
    columns = _by_group(y, groups)
    for tap, part in _taps(_padded(x, geometry), sizes, y.shape[1:-1], geometry):
        sums = np.matmul(_by_group(part, groups).swapaxes(1, 2), columns)
        filter_[tap] = sums.swapaxes(0, 1).reshape(filter_.shape[-2:])
    return filter_


def _pool(x: Array, *, combine: str, window: Sizes, sizes: Sizes, **geometry: Any) -> Array:
    start = identity(combine, x.dtype)
    y = np.full((len(x), *sizes, x.shape[-1]), start, x.dtype)
    for _, part in _taps(_padded(x, geometry, start), window, sizes, geometry):
        getattr(np, combine)(y, part, out=y)
    return y


def _convolve_vjp(
    b: RuleBuilder, grad: Value, out: Value, x: Value, filter_: Value, **attrs: Any
) -> list[Value]:
    if b.masked:
        x = _where_it_counts(b, x, grad, convolve_transposed, filter_.shape[:-2], attrs)
    return [_to_input(b, grad, filter_, x, attrs), _to_filter(b, x, grad, filter_, attrs)]


def _transposed_vjp(
    b: RuleBuilder, grad: Value, out: Value, y: Value, filter_: Value, **attrs: Any
) -> list[Value]:
    if b.masked:
        y = _where_it_counts(b, y, grad, convolve, filter_.shape[:-2], attrs)
    return [_to_output(b, grad, filter_, y, attrs), _to_filter(b, grad, y, filter_, attrs)]


def _filter_vjp(
    b: RuleBuilder, grad: Value, out: Value, x: Value, y: Value, **attrs: Any
) -> list[Value]:
    return [_to_input(b, y, grad, x, attrs), _to_output(b, x, grad, y, attrs)]


def _to_output(b: RuleBuilder, x: Value, filter_: Value, like: Value, attrs: Attrs) -> Value:
    return b.emit(convolve, x, filter_, **attrs | {"sizes": like.shape[1:-1]})


def _to_input(b: RuleBuilder, y: Value, filter_: Value, like: Value, attrs: Attrs) -> Value:
    return b.emit(convolve_transposed, y, filter_, **attrs | {"sizes": like.shape[1:-1]})


def _to_filter(b: RuleBuilder, x: Value, y: Value, like: Value, attrs: Attrs) -> Value:
    return b.emit(convolve_filter, x, y, **attrs | {"sizes": like.shape[:-2]})


def _where_it_counts(
    b: RuleBuilder, data: Value, grad: Value, back: Primitive, window: Shape, attrs: Attrs
) -> Value:
    """`data` without its infinities and NaN at positions that reach only cotangents of zero."""
    last, elements = data.type.rank - 1, b.formula(data)
    nonzero = b.sum(b.cast(b.formula(grad).differs(0).value, grad.dtype), [last])
    ones = b.full(TensorType((*window, 1, 1), grad.dtype), 1)
    attrs = attrs | {"sizes": data.shape[1:-1], "groups": 1}
    reached = b.emit(back, b.reshape(nonzero, (*nonzero.shape, 1)), ones, **attrs)
    counts = b.formula(b.spread(reached, data.shape, range(last + 1))).differs(0)
    return (counts | (elements.apply("absolute") < math.inf)).where(elements, 0).value


def _pool_vjp(
    b: RuleBuilder, grad: Value, out: Value, x: Value, *, combine: str, window: Shape, **attrs: Any
) -> list[Value]:
    if combine == "maximum":
        return [max_pool_gradient(b, grad, out, x, Geometry.of(attrs), window)]
    if x.shape[-1] == 0:
        return [x]
    ones = b.full(TensorType((*window, 1, x.shape[-1]), x.dtype), 1)
    return [_to_input(b, grad, ones, x, attrs | {"groups": x.shape[-1]})]


# Each window of `x` times the filter, summed: a correlation, as in every neural network. The
# padding holds zeros.
convolve = Primitive("convolve", _convolve_type, _convolve, _convolve_vjp)

# Takes `y` and a filter. Each element of `y` adds its multiple of the filter to its window.
convolve_transposed = Primitive(
    "convolve_transposed", _transposed_type, _transposed, _transposed_vjp
)

# Takes `x` and `y`. The sum of the windows of `x`, each times its element of `y`.
convolve_filter = Primitive("convolve_filter", _filter_type, _filter, _filter_vjp)

# Combines each `window` of each channel, with "add" or "maximum". The padding does not count.
pool = Primitive("pool", _pool_type, _pool, _pool_vjp)
