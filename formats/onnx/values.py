"""What a name in a graph stands for while it is traced.

That is a real array if it is constant, `Sizes` if it is computed from shapes, a traced array
otherwise, a list for a sequence, and None for an optional that is empty.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from graphkiln.formats.imported import SizesNeededError
from graphkiln.frontend.tensor.backend import xp
from graphkiln.frontend.trace import active_trace
from graphkiln.frontend.values import TracedArray, as_index, from_size
from graphkiln.frontend.values.convert import as_ndarray
from graphkiln.frontend.values.terms import spread
from graphkiln.ir.core import Array
from graphkiln.ir.sizes import Size, Symbolic
from graphkiln.ir.types import INT64, DType


class Sizes(NamedTuple):
    """A small tensor of integers, some of them symbolic. `items` is an array of objects."""

    items: Array
    dtype: DType

    @property
    def shape(self) -> tuple[int, ...]:
        return self.items.shape


def of_sizes(items: Iterable[Size], shape: tuple[int, ...], dtype: DType = INT64) -> Sizes | Array:
    objects = np.array(list(items), object).reshape(shape)
    if any(isinstance(item, Symbolic) for item in objects.flat):
        return Sizes(objects, dtype)
    return objects.astype(dtype)


def is_constant(value: Any) -> bool:
    """`isinstance` would say this of a traced array too."""
    return type(value) is np.ndarray


def traced(value: Any) -> Any:
    """`value` with each tensor in it a traced array."""
    if value is None:
        return None
    if type(value) is list:
        return [traced(x) if is_constant(x) or type(x) is Sizes else x for x in value]
    if type(value) is Sizes:
        flat = xp.array([from_size(item) for item in value.items.flat], INT64)
        return flat.reshape(value.shape).astype(value.dtype)
    if not is_constant(value):
        return as_ndarray(value)
    trace = active_trace()
    if value.size == 1:
        # The optimiser knows more about a repeated scalar than about an array.
        return TracedArray.of(spread(trace.constant(value.reshape(())), value.shape))
    return TracedArray.of(trace.adopt(value))


def integers(value: Any) -> list[Any]:
    """The elements as Python ints, which are traced unless they are constant."""
    if is_constant(value):
        return list(map(int, value.flat))
    if type(value) is Sizes:
        return list(map(from_size, value.items.flat))
    if type(value.size) is not int:
        raise SizesNeededError("the number of sizes or axes here is not known until the model runs")
    return [as_index(item) for item in value.reshape(-1)]
