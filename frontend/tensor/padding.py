"""Brings arrays to one shape by adding zeros, whether or not their sizes are known."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from graphkiln.frontend.trace import active_trace, current_trace
from graphkiln.frontend.values import TracedArray, View, access, as_array, as_size, from_size
from graphkiln.frontend.values.terms import spread
from graphkiln.frontend.values.view import Cut


def largest(*sizes: Any) -> Any:
    if current_trace() is None:
        return max(sizes)
    return from_size(reduce(active_trace().facts.maximum, map(as_size, sizes)))


def padded(array: Any, shape: Sequence[Any]) -> Any:
    """`array` in the corner of zeros of that shape, of which no size may be smaller."""
    if current_trace() is None:
        whole = np.zeros(shape, array.dtype)
        whole[tuple(map(slice, array.shape))] = array
        return whole
    value, dims = as_array(array).read(), tuple(map(as_size, shape))
    if value.shape == dims:
        return TracedArray.of(value)
    zeros = spread(active_trace().constant(0, value.dtype), dims)
    if 0 in value.shape:
        return TracedArray.of(zeros)
    corner = View.whole(dims).cut({k: Cut(0, 1, n) for k, n in enumerate(value.shape)})
    return TracedArray.of(access.write(zeros, corner, value, in_place=True))
