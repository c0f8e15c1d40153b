"""Functions that give a view: reshaping, moving axes, flipping, broadcasting, diagonals."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from graphkiln.frontend.errors import TraceError, mirrored
from graphkiln.frontend.numpy_ops import layout
from graphkiln.frontend.numpy_ops.arguments import (
    as_axes,
    as_axis,
    as_lengths,
    as_sequence,
    as_shape,
)
from graphkiln.frontend.numpy_ops.broadcasting import broadcast_shapes, resized, stretched
from graphkiln.frontend.numpy_ops.positions import cut
from graphkiln.frontend.numpy_ops.registry import implements, unsupported
from graphkiln.frontend.trace import active_trace
from graphkiln.frontend.values import (
    NumPyValue,
    Term,
    TracedArray,
    TracedScalar,
    as_index,
    as_size,
    from_size,
)
from graphkiln.frontend.values.base import shape_text
from graphkiln.frontend.values.convert import as_ndarray, static_int
from graphkiln.frontend.values.terms import reshaped
from graphkiln.frontend.values.view import Axis
from graphkiln.ir.sizes import Shape, Size, exact_quotient, product
from graphkiln.ir.types import FLOAT64


def _keeping_scalar(result: TracedArray, original: Any) -> NumPyValue:
    """A NumPy scalar's own methods give a scalar, where an array's give an array without axes."""
    if isinstance(original, np.generic) and not result.dims:
        return TracedScalar(result.read())
    return result


def _new_shape(x: TracedArray, given: Any) -> Shape:
    trace, count = active_trace(), product(x.dims)
    items = [as_index(item) for item in as_lengths(given)]
    negative = "a size in a reshape is negative; only a constant -1 can stand for the rest"
    sizes = [n if type(n) is int else as_size(n, negative, TraceError) for n in items]
    free = [axis for axis, size in enumerate(sizes) if isinstance(size, int) and size < 0]
    if len(free) > 1:
        raise mirrored(ValueError, "can only specify one unknown dimension")
    problem = f"cannot reshape array of size {{}} into shape {shape_text(tuple(sizes))}"
    if free:
        rest = product(size for axis, size in enumerate(sizes) if axis != free[0])
        trace.check_order(1, rest, ValueError, problem, count)
        exact = exact_quotient(count, rest)
        sizes[free[0]] = count // rest if exact is None else exact
    if product(sizes) != count and trace.facts.magnitude(product(sizes)) >= 2**63:
        # The product may wrap around to the right count.
        first, *others = (Term.of_size(size).cast(FLOAT64) for size in sizes)
        (math.prod(others, start=first) < 2.0**63).require(ValueError, problem, count)
    trace.check(trace.equal(count, product(sizes)), ValueError, problem, count)
    return tuple(sizes)


def _reading_order(x: TracedArray, order: str | None) -> list[int]:
    if order not in (None, "C", "F"):
        layout.depend_on_layout()
        if not x.storage.layout_known:
            raise unsupported(f"order={order!r} on this array", "Say order='C' or order='F'.")
    return layout.axis_order(order, x)


@implements(np.reshape)
def reshape(a: Any, /, shape: Any, order: str | None = "C", *, copy: bool | None = None) -> Any:
    x = as_ndarray(a)
    if order == "K":
        raise mirrored(ValueError, "order 'K' is not permitted for reshaping")
    target = _new_shape(x, shape)
    backward = order == "F" or _reading_order(x, order) != list(range(x.ndim))
    if backward:
        x, target = transpose(x), target[::-1]
    result = TracedArray.of(reshaped(x.read(), target)) if copy else layout.reshape(x, target)
    if copy is False and result.storage is not x.storage and 0 not in target:
        _fail_without_view(
            x, target, ValueError, "Unable to avoid creating a copy while reshaping."
        )
    return _keeping_scalar(transpose(result) if backward else result, a)


def _fail_without_view(x: TracedArray, shape: Shape, error: type[Exception], problem: str) -> None:
    layout.depend_on_layout()
    if layout.reshape_shares(x, shape) is None:
        raise unsupported(
            "a reshape that must not copy, of an array of unknown layout,", "Allow a copy."
        )
    raise mirrored(error, problem)


@implements(method="reshape")
def _reshape_method(x: Any, *shape: Any, order: str | None = "C", copy: bool | None = None) -> Any:
    return reshape(x, shape[0] if len(shape) == 1 else shape, order, copy=copy)


def assign_shape(x: TracedArray, shape: Any) -> None:
    if x.storage.external or x.region.block is not active_trace().region.block:
        raise unsupported(
            "assigning to the shape of an array from outside the function, branch or loop",
            "Write x = x.reshape(...).",
        )
    target = _new_shape(x, shape)
    if layout.reshape(x, target).storage is not x.storage and 0 not in target:
        _fail_without_view(
            x, target, AttributeError, "Incompatible shape for in-place modification."
        )
    x.remap(x.index_map.reshaped(target))


@implements(np.ravel, method="ravel")
def ravel(a: Any, order: str | None = "C") -> TracedArray:
    x = as_ndarray(a)
    return layout.contiguous(layout.permuted(x, _reading_order(x, order)), (product(x.dims),))


@implements(method="flatten")
def flatten(a: Any, order: str | None = "C") -> TracedArray:
    x = as_ndarray(a)
    value = layout.permuted(x, _reading_order(x, order)).read()
    return TracedArray.of(reshaped(value, (product(x.dims),)))


@implements(np.transpose, attribute="T")
def transpose(a: Any, axes: Any = None) -> Any:
    x = as_ndarray(a)
    order = range(x.ndim)[::-1] if axes is None else as_axes(axes, x.ndim)
    if len(order) != x.ndim:
        raise mirrored(ValueError, f"axes don't match array of shape {shape_text(x.dims)}")
    return _keeping_scalar(x.viewed(x.index_map.transposed(order)), a)


@implements(method="transpose")
def _transpose_method(x: Any, *axes: Any) -> Any:
    return transpose(x, axes[0] if len(axes) == 1 else axes or None)


@implements(np.swapaxes, method="swapaxes")
def swapaxes(a: Any, axis1: Any, axis2: Any) -> TracedArray:
    x = as_ndarray(a)
    first, second = as_axis(axis1, x.ndim), as_axis(axis2, x.ndim)
    swapped = {first: second, second: first}
    return layout.permuted(x, [swapped.get(axis, axis) for axis in range(x.ndim)])


@implements(np.matrix_transpose, np.linalg.matrix_transpose, attribute="mT")
def matrix_transpose(x: Any, /) -> TracedArray:
    if as_ndarray(x).ndim < 2:
        raise mirrored(ValueError, "Input array must be at least 2-dimensional")
    return swapaxes(x, -1, -2)


@implements(np.moveaxis)
def moveaxis(a: Any, source: Any, destination: Any) -> TracedArray:
    x = as_ndarray(a)
    sources, destinations = as_axes(source, x.ndim), as_axes(destination, x.ndim)
    if len(sources) != len(destinations):
        raise mirrored(ValueError, "`source` and `destination` must have the same number of axes")
    order = [axis for axis in range(x.ndim) if axis not in sources]
    for place, axis in sorted(zip(destinations, sources, strict=True)):
        order.insert(place, axis)
    return layout.permuted(x, order)


@implements(np.rollaxis)
def rollaxis(a: Any, axis: Any, start: Any = 0) -> TracedArray:
    x, before = as_ndarray(a), static_int(start, "as an axis")
    moved = as_axis(axis, x.ndim)
    before = before if before == x.ndim else as_axis(before, x.ndim)
    return moveaxis(x, moved, before - (moved < before))


@implements(np.expand_dims)
def expand_dims(a: Any, axis: Any) -> TracedArray:
    x, places = as_ndarray(a), as_sequence(axis)
    axes = list(x.index_map.axes)
    for place in sorted(as_axes(places, x.ndim + len(places))):
        axes.insert(place, Axis(1))
    return x.viewed(x.index_map.with_axes(axes))


@implements(np.squeeze, method="squeeze")
def squeeze(a: Any, axis: Any = None) -> Any:
    x = as_ndarray(a)
    if axis is None:
        # The rank of the result depends on the sizes, so they must be known.
        sizes = [static_int(n, "to decide which axes squeeze() drops") for n in x.shape]
        axis = [k for k, size in enumerate(sizes) if size == 1]
    dropped = as_axes(axis, x.ndim)
    if not dropped:
        return _keeping_scalar(x, a)
    ones = tuple(1 if k in dropped else size for k, size in enumerate(x.dims))
    x = resized(x, ones, "cannot select an axis to squeeze out which has size not equal to one")
    kept = [along for k, along in enumerate(x.index_map.axes) if k not in dropped]
    return _keeping_scalar(x.viewed(x.index_map.with_axes(kept)), a)


def at_least(rank: int, a: Any) -> TracedArray:
    """With new axes where `np.atleast_1d`, `2d` and `3d` put them."""
    x = as_ndarray(a)
    if x.ndim >= rank:
        return x
    return expand_dims(at_least(rank - 1, x), 2 if rank == 3 else 0)


def _register_at_least(rank: int) -> None:
    @implements(getattr(np, f"atleast_{rank}d"))
    def each_at_least(*arrays: Any) -> Any:
        results = tuple(at_least(rank, a) for a in arrays)
        return results[0] if len(results) == 1 else results


for _rank in (1, 2, 3):
    _register_at_least(_rank)


@implements(np.flip)
def flip(m: Any, axis: Any = None) -> Any:
    x = as_ndarray(m)
    for k in as_axes(axis, x.ndim):
        x = cut(x, k, x.dims[k] - 1, x.dims[k], -1)
    return x if x.dims else TracedScalar(x.read())


def _flip_axis(m: Any, axis: int) -> Any:
    if as_ndarray(m).ndim <= axis:
        raise mirrored(ValueError, f"Input must be >= {axis + 1}-d.")
    return flip(m, axis)


implements(np.flipud)(lambda m: _flip_axis(m, 0))
implements(np.fliplr)(lambda m: _flip_axis(m, 1))


@implements(np.rot90)
def rot90(m: Any, k: Any = 1, axes: Any = (0, 1)) -> Any:
    x = as_ndarray(m)
    first, second = as_axes(axes, x.ndim)
    for _ in range(static_int(k, "as a number of turns") % 4):
        x = swapaxes(flip(x, second), first, second)
    return x


@implements(np.broadcast_to)
def broadcast_to(array: Any, shape: Any, subok: bool = False) -> TracedArray:
    x = stretched(as_ndarray(array), as_shape(shape))
    return x.viewed(x.index_map, writeable=False)


@implements(np.broadcast_arrays)
def broadcast_arrays(*args: Any, subok: bool = False) -> tuple[TracedArray, ...]:
    arrays = [as_ndarray(x) for x in args]
    shape = broadcast_shapes([x.dims for x in arrays])
    return tuple(x if x.dims == shape else stretched(x, shape) for x in arrays)


@implements(np.broadcast_shapes)
def _broadcast_shapes(*shapes: Any) -> tuple[Any, ...]:
    return tuple(map(from_size, broadcast_shapes([as_shape(shape) for shape in shapes])))


def diagonal_view(x: TracedArray, offset: Any, first: int, second: int) -> TracedArray:
    """Unlike `np.diagonal`, it can be written to."""
    facts = active_trace().facts
    shift = as_index(offset)
    number: Any = shift
    starts = [as_size(_positive_part(side)) for side in (-number, number)]
    length: Size = facts.minimum(x.dims[first] - starts[0], x.dims[second] - starts[1])
    length = facts.at_least_zero(length)
    x = cut(cut(x, first, starts[0], length), second, starts[1], length)
    return x.viewed(x.index_map.diagonal(first, second))


def _positive_part(number: Any) -> Any:
    return (number + abs(number)) // 2


@implements(np.diagonal, method="diagonal")
def diagonal(a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1) -> TracedArray:
    x = as_ndarray(a)
    if x.ndim < 2:
        raise mirrored(ValueError, "diag requires an array of at least two dimensions")
    x = diagonal_view(x, offset, *as_axes((axis1, axis2), x.ndim))
    return x.viewed(x.index_map, writeable=False)


@implements(np.lib.stride_tricks.sliding_window_view)
def sliding_window_view(x: Any, window_shape: Any, axis: Any = None, *, subok: bool = False) -> Any:
    array, window = as_ndarray(x), as_shape(window_shape)
    along = (
        range(array.ndim) if axis is None else [as_axis(k, array.ndim) for k in as_sequence(axis)]
    )
    if len(along) != len(window):
        raise mirrored(ValueError, "Must provide matching length window_shape and axis")
    axes = list(array.index_map.axes)
    for k, size in zip(along, window, strict=True):
        problem = "window shape cannot be larger than input array shape"
        active_trace().check_order(size, axes[k].size, ValueError, problem)
        axes[k] = axes[k]._replace(size=axes[k].size - size + 1)
        axes.append(axes[k]._replace(size=size))
    return array.viewed(array.index_map.with_axes(axes), writeable=False)
