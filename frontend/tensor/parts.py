"""Ops that take a window, a band or segments of a tensor."""

from __future__ import annotations

import builtins
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from graphkiln.frontend.tensor import recording
from graphkiln.frontend.tensor.backend import is_traced, require, xp
from graphkiln.frontend.tensor.operands import as_array, integer, integers, owned_array
from graphkiln.frontend.tensor.tensor import Tensor, wrap

__all__ = ["ensure_shape", "sequence_mask", "slice"]


def slice(input_: Any, begin: Any, size: Any, name: str | None = None) -> Tensor:
    """The window that starts at `begin`. A `size` of -1 reaches to the end of its axis."""
    array, starts, sizes = owned_array(input_), integers(begin), integers(size)
    if not len(starts) == len(sizes) == array.ndim:
        raise ValueError(f"begin and size need one entry for each of the {array.ndim} axes")
    window = []
    for axis, (start, count, length) in enumerate(zip(starts, sizes, array.shape, strict=True)):
        stop = length if not is_traced(count) and count == -1 else start + count
        for inside in (start >= 0, start <= stop, stop <= length):
            require(inside, f"the slice does not lie inside axis {axis}")
        window.append(builtins.slice(start, stop))
    return wrap(array[tuple(window)])


def ensure_shape(x: Any, shape: Any, name: str | None = None) -> Tensor:
    """`x`, whose sizes must be those of `shape` that are not None."""
    array, problem = owned_array(x), f"the tensor does not have the shape {tuple(shape)}"
    require(array.ndim == len(shape), problem)
    sizes = [size if n is None else integer(n) for size, n in zip(array.shape, shape, strict=True)]
    for actual, wanted in zip(array.shape, sizes, strict=True):
        require(actual == wanted, problem)
    return wrap(xp.reshape(array, sizes))


def sequence_mask(
    lengths: Any, maxlen: Any = None, dtype: DTypeLike = np.bool_, name: str | None = None
) -> Tensor:
    array = as_array(lengths)
    longest = integer(xp.max(array, initial=0) if maxlen is None else maxlen)
    return wrap((xp.arange(longest) < array[..., None]).astype(dtype))


def band_part(input: Any, num_lower: Any, num_upper: Any, name: str | None = None) -> Tensor:
    """Matrices with zeros outside so many diagonals. A negative number keeps all on its side."""
    array, lower, upper = as_array(input), integer(num_lower), integer(num_upper)
    above = xp.arange(array.shape[-1]) - xp.arange(array.shape[-2])[:, None]
    inside = ((-above <= lower) | (lower < 0)) & ((above <= upper) | (upper < 0))
    return wrap(xp.where(inside, array, xp.zeros((), array.dtype)))


def unsorted_segment_sum(
    data: Any, segment_ids: Any, num_segments: Any, name: str | None = None
) -> Tensor:
    """The sum of the rows with each id. Those with a negative id are dropped."""
    array, ids, count = as_array(data), as_array(segment_ids), integer(num_segments)
    require(xp.all(ids < count), "a segment id is not less than num_segments")
    return wrap(recording.call(_segment_sums, array, xp.where(ids < 0, count, ids), count + 1)[:-1])


def _segment_sums(array: Any, ids: Any, count: Any) -> Any:
    sums = xp.zeros((count, *array.shape[ids.ndim :]), array.dtype)
    np.add.at(sums, ids, array)
    return sums
