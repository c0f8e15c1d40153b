"""One graph value for a result of which only the Python type or the identity is undecided.

A sum that starts as `0.0` is a Python float after no passes, and a NumPy scalar after some. An
array that a loop replaces may still be the argument itself. Callers in C see neither difference.
"""

from __future__ import annotations

from contextlib import nullcontext
from typing import Any

import numpy as np

from graphkiln.frontend.capture.inputs import fits_a_register
from graphkiln.frontend.control.columns import read_rows
from graphkiln.frontend.control.results import Deferred, pick, shared, view_or_own
from graphkiln.frontend.errors import located_at
from graphkiln.frontend.tensor.tensor import unwrap
from graphkiln.frontend.trace import active_trace
from graphkiln.frontend.values import Term, Traced, TracedArray, TracedNumber, as_traced, cast
from graphkiln.ir.floats import kind_of
from graphkiln.ir.graph import elementwise
from graphkiln.ir.types import INT64, DType


def as_single_value(result: Any) -> Any:
    """A traced value that equals the deferred `result` in every call, or else `result` itself."""
    if isinstance(result, Deferred) and result.build in (shared, view_or_own):
        return TracedArray.of(as_single_value(result.parts[1]).read())
    if not isinstance(result, Deferred) or result.build is not pick:
        return result
    tag, *options = (unwrap(as_single_value(part)) for part in result.parts)
    if not all(isinstance(x, Traced) or fits_a_register(x) for x in options):
        return result
    traced = [as_traced(option) for option in options]
    dtype = _common_dtype(traced)
    if dtype is None or len({option.type.shape for option in traced}) > 1:
        return result
    trace, position = active_trace(), cast(as_traced(tag).read(), INT64)
    value, *others = (cast(option.read(), dtype) for option in traced)
    for number, other in enumerate(others, 1):
        is_chosen = trace.emit(elementwise.equal, position, trace.constant(number, INT64))
        value = trace.emit(elementwise.select, is_chosen, other, value)
    return TracedArray.of(value)


def as_rows(result: Any) -> Any:
    """For a deferred `result` that is an array or else `np.array([])`, that array or no rows.

    `np.array` of a list that a loop fills is such a one. An empty list has no items to take a dtype
    and further axes from, but a caller in C needs them to stay the same.
    """
    if not isinstance(result, Deferred) or result.build is not pick:
        return result
    tag, *options = (unwrap(as_single_value(part)) for part in result.parts)
    if not all(isinstance(x, TracedArray | np.ndarray) and x.ndim for x in options):
        return result
    filled = [(k, x) for k, x in enumerate(map(as_traced, options)) if x.type.shape != (0,)]
    if len(filled) != 1:
        return result
    ((number, array),), trace = filled, active_trace()
    # The function has returned, so the line that is running is its caller's.
    maker = array.read().producer
    with located_at(maker.location) if maker and maker.location else nullcontext():
        is_chosen = Term(cast(as_traced(tag).read(), INT64)).equals(number)
        rows = trace.bind(is_chosen.where(Term.of_size(array.type.shape[0]), 0).value)
        return TracedArray.of(read_rows(array.read(), 0, rows))


def _common_dtype(options: list[Traced]) -> DType | None:
    """The one dtype of the NumPy values, if it also holds the Python numbers among them."""
    numbers = [x for x in options if isinstance(x, TracedNumber)]
    dtypes = {x.type.dtype for x in options if not isinstance(x, TracedNumber)}
    dtype, *others = dtypes or [np.result_type(*(x.type.dtype for x in numbers))]
    return dtype if not others and all(_holds(dtype, number) for number in numbers) else None


def _holds(dtype: DType, number: TracedNumber) -> bool:
    if kind_of(dtype) in "fc" or np.can_cast(number.type.dtype, dtype):
        return True
    known = number.known()
    return known is not None and bool(np.array(known).astype(dtype) == known)
