"""What many ops share: numbers that may be traced, and arrays along one axis."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeVar

import numpy as np

from graphkiln.formats.onnx.ops.registry import Ints, Tensor
from graphkiln.frontend.control.branch import branch
from graphkiln.frontend.numpy_ops import broadcasting, call
from graphkiln.frontend.numpy_ops.arguments import as_axis, as_shape
from graphkiln.frontend.tensor.backend import require, xp
from graphkiln.frontend.values import TracedArray, as_array, as_index, truth
from graphkiln.frontend.values.convert import as_ndarray
from graphkiln.ir.floats import is_half, kind_of
from graphkiln.ir.types import FLOAT32

T = TypeVar("T")


def choose(condition: Any, chosen: Any, otherwise: Any) -> Any:
    """One of two ints."""
    if type(condition) is bool:
        return chosen if condition else otherwise
    return as_index(xp.where(condition, chosen, otherwise))


def least(*numbers: Any) -> Any:
    return call(min, (numbers,), {})


def most(*numbers: Any) -> Any:
    return call(max, (numbers,), {})


def are_static(numbers: Ints) -> bool:
    return all(type(number) is int for number in numbers)


def only(numbers: Ints, name: str) -> Any:
    require(len(numbers) == 1, f"{name} must be one number")
    return numbers[0]


def option(options: Mapping[str, T], chosen: str, name: str) -> T:
    return options[one_of(options, chosen, name)]


def one_of(options: Collection[str], chosen: str, name: str) -> str:
    require(chosen in options, f"{name} is {chosen!r}, and must be one of {', '.join(options)}")
    return chosen


def counted_from_front(axes: Ints, rank: int) -> Ints:
    """Distinct axes in `range(rank)`."""
    counted: Ints = []
    for axis in axes:
        require((axis >= -rank) & (axis < rank), f"an axis is out of bounds for rank {rank}")
        axis = choose(axis < 0, axis + rank, axis)
        for earlier in counted:
            require(axis != earlier, "an axis is repeated")
        counted.append(axis)
    return counted


def by_axis(axes: Ints, values: Ints, defaults: Ints) -> Ints:
    """`defaults`, with `values` in the places `axes`."""
    require(len(axes) == len(values), f"there are {len(values)} values for {len(axes)} axes")
    placed = list(defaults)
    for axis, value in zip(axes, values, strict=True):
        placed = [choose(axis == k, value, before) for k, before in enumerate(placed)]
    return placed


def for_axis(axis: Any, rank: int, function: Callable[[int], Tensor]) -> Tensor:
    """`function(axis)`, with a branch for each case if the axis is traced."""
    (axis,) = counted_from_front([axis], rank)
    if type(axis) is int:
        return function(axis)

    def among(first: int) -> Tensor:
        is_first = first == rank - 1 or truth(axis == first)
        return branch(is_first, lambda: fresh(function(first)), lambda: among(first + 1))

    return among(0)


def fresh(x: Tensor) -> Tensor:
    """`x` in memory of its own, so that a branch or a loop need not follow what it shares."""
    return TracedArray.of(as_array(x).read())


def with_shape(x: Tensor, shape: Any, name: str) -> Tensor:
    """`x`, which must have that shape."""
    dims = as_shape(shape)
    problem = f"{name} has the shape {x.dims}, where {dims} is needed"
    return broadcasting.resized(as_ndarray(x), dims, problem)


def on_axis(vector: Tensor, axis: int, rank: int) -> Tensor:
    """A vector, or a scalar, that broadcasts along one axis."""
    if not vector.ndim:
        return vector
    require(vector.ndim == 1, f"a vector is needed, not a tensor of rank {vector.ndim}")
    return vector[(slice(None), *[None] * (rank - 1 - as_axis(axis, rank)))]


def ruler(length: Any, axis: int, rank: int) -> Tensor:
    """The positions along one axis."""
    return on_axis(xp.arange(length), axis, rank)


def along(axis: int, index: Any) -> tuple[Any, ...]:
    """The subscript that applies `index` to one axis."""
    return (*[slice(None)] * axis, index)


def scalar(x: Tensor) -> Tensor:
    return x.reshape(())


def widened(x: Tensor) -> Tensor:
    """A half is computed on as float32, and rounded once."""
    return x.astype(FLOAT32) if is_half(x.dtype) else x


def lowest(dtype: Any) -> Any:
    return -np.inf if kind_of(dtype) == "f" else False if dtype.kind == "b" else np.iinfo(dtype).min


def highest(dtype: Any) -> Any:
    return np.inf if kind_of(dtype) == "f" else True if dtype.kind == "b" else np.iinfo(dtype).max


def rounded_to(x: Tensor, dtype: Any) -> Tensor:
    """Floats as `dtype`: to the nearest, and within the range, if that holds integers."""
    if dtype.kind in "iu":
        x = np.clip(np.rint(x), float(lowest(dtype)), float(highest(dtype)))
    return x.astype(dtype)
