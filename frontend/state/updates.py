"""The checks before an update, and the scatter that variables and tensors share."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from graphkiln.frontend.tensor import recording
from graphkiln.frontend.tensor.backend import is_traced, require, xp
from graphkiln.frontend.tensor.operands import (
    as_array,
    follows,
    integers,
    natural_dtype,
)
from graphkiln.frontend.tensor.tensor import Tensor, wrap
from graphkiln.frontend.values.convert import is_tensor
from graphkiln.ir.types import DType

__all__ = [
    "IndexedSlices",
    "scatter_nd",
    "tensor_scatter_nd_add",
    "tensor_scatter_nd_max",
    "tensor_scatter_nd_min",
    "tensor_scatter_nd_sub",
    "tensor_scatter_nd_update",
]

# Names what is updated. Asking makes a trace depend on the name, so it waits for an error.
Label: TypeAlias = Callable[[], str]


class DtypeError(TypeError, ValueError):
    """A value has the wrong dtype. TensorFlow has raised both built-in types."""


class IndexedSlices(NamedTuple):
    """The rows `values`, which belong at the positions `indices` of a first axis."""

    values: Any
    indices: Any
    dense_shape: Any = None


def in_dtype(value: Any, dtype: DType, label: Label) -> Any:
    """`value` as an array of `dtype`, if it would take that dtype as an operand."""
    try:
        given = natural_dtype(value)
        if given == dtype or (not is_tensor(value) and follows(value, dtype)):
            return as_array(value, dtype)
    except (TypeError, ValueError, OverflowError) as error:
        kind = OverflowError if isinstance(error, OverflowError) else DtypeError
        raise kind(f"{label()} cannot take this value: {error}") from None
    raise DtypeError(f"{label()} is {dtype}, and cannot take a value of {given}: use gk.cast")


def require_shape(
    array: Any, shape: tuple[Any, ...], label: Label, *, broadcasts: bool = False
) -> None:
    ranks_fit = array.ndim <= len(shape) if broadcasts else array.ndim == len(shape)
    pairs = zip(array.shape[::-1], shape[::-1], strict=False)
    for fits in (ranks_fit, *((n == m) | (broadcasts and n == 1) for n, m in pairs)):
        if fits is not True:
            needed, given = _shape_text(shape), _shape_text(array.shape)
            problem = f"{label()} needs a value of shape {needed} here, not one of shape {given}"
            require(
                fits, problem.replace("{", "{{").replace("}", "}}") if is_traced(fits) else problem
            )


def _shape_text(shape: tuple[Any, ...]) -> str:
    return str(tuple(None if is_traced(size) else size for size in shape))


def _indices(indices: Any, label: Label) -> Any:
    array = as_array(indices)
    if array.dtype.kind in "iu":
        return array
    if any(type(size) is int and size == 0 for size in array.shape):
        return array.astype(np.int64)
    raise DtypeError(f"indices into {label()} must be integers, not {array.dtype}")


def rows(indices: Any, label: Label) -> tuple[Any, ...]:
    return (_indices(indices, label),)


def positions(indices: Any, rank: int, label: Label) -> tuple[Any, ...]:
    """One array for each leading axis, from `indices` whose last axis holds positions."""
    array = _indices(indices, label)
    if not array.ndim or not 0 < len(xp.moveaxis(array, -1, 0)) <= rank:
        raise ValueError(f"the last axis of the indices into {label()} needs 1 to {rank} entries")
    return tuple(xp.moveaxis(array, -1, 0))


def scatter(
    target: Any, index: tuple[Any, ...], values: Any, combine: np.ufunc | None, label: Label
) -> None:
    array = recording.plain(in_dtype(values, target.dtype, label))
    if array.ndim:
        require_shape(array, index[0].shape + target.shape[len(index) :], label)
    if combine is None:
        target[index] = array
    else:
        combine.at(target, index, array)


def _tensor_scatter(kind: str, combine: np.ufunc | None) -> Callable[..., Tensor]:
    def label() -> str:
        return "the tensor"

    def changed(array: Any, index: tuple[Any, ...], values: Any) -> Any:
        scatter(copy := xp.copy(array), index, values, combine, label)
        return copy

    def op(tensor: Any, indices: Any, updates: Any, name: str | None = None) -> Tensor:
        """A copy of `tensor`, with `updates` at the positions in the last axis of `indices`."""
        array = as_array(tensor)
        index = positions(indices, array.ndim, label)
        return wrap(recording.call(changed, array, index, in_dtype(updates, array.dtype, label)))

    op.__name__ = op.__qualname__ = f"tensor_scatter_nd_{kind}"
    return op


tensor_scatter_nd_update = _tensor_scatter("update", None)
tensor_scatter_nd_add = _tensor_scatter("add", np.add)
tensor_scatter_nd_sub = _tensor_scatter("sub", np.subtract)
tensor_scatter_nd_max = _tensor_scatter("max", np.maximum)
tensor_scatter_nd_min = _tensor_scatter("min", np.minimum)


def scatter_nd(indices: Any, updates: Any, shape: Any, name: str | None = None) -> Tensor:
    """Zeros of that `shape`, with `updates` added at `indices`."""
    return tensor_scatter_nd_add(
        xp.zeros(integers(shape), natural_dtype(updates)), indices, updates
    )
