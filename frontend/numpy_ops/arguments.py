"""The arguments that many NumPy functions share: operands, axes, shapes and `out`."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np
from numpy.exceptions import AxisError

from graphkiln.frontend.errors import mirrored, mirroring
from graphkiln.frontend.numpy_ops.broadcasting import resized
from graphkiln.frontend.trace import active_trace
from graphkiln.frontend.values import (
    NumPyValue,
    Term,
    TracedArray,
    TracedNumber,
    as_array,
    as_size,
    cast,
)
from graphkiln.frontend.values.base import shape_text
from graphkiln.frontend.values.convert import as_dtype, as_ndarray, static_int, unwrapped
from graphkiln.ir.core import Value
from graphkiln.ir.floats import kind_of
from graphkiln.ir.sizes import Shape
from graphkiln.ir.types import FLOAT64, DType

# A Python number is weak in promotion, so it keeps its type until the dtype is chosen.
Operand: TypeAlias = NumPyValue | TracedNumber | complex

NO_VALUE: Any = np._NoValue


def as_operand(x: Any) -> Operand:
    if type(x) in (int, float, complex) or (
        isinstance(x, TracedNumber) and x.__class__ is not bool
    ):
        weak: Operand = x
        return weak
    return as_array(x)


def promoted(operands: Iterable[Operand]) -> DType:
    # With arrays, though not with dtypes, a Python float that comes before a bfloat16 widens it.
    return np.result_type(
        *(np.empty(0, x.dtype) if isinstance(x, NumPyValue) else x.__class__() for x in operands)
    )


def number_as(x: Any, dtype: DType) -> Value:
    """A Python number as a scalar of `dtype`. It raises rather than wraps if it does not fit."""
    trace = active_trace()
    if not isinstance(x, TracedNumber):
        try:
            return trace.constant(x, dtype)
        except (OverflowError, TypeError, ValueError) as error:
            raise mirrored(type(error), str(error), "Give the array a wider dtype.") from None
    if isinstance(x, complex):
        if dtype.kind not in "bc":
            raise mirrored(TypeError, f"a complex cannot be converted to {dtype}", "Take .real.")
        return cast(x.read(), dtype)
    if kind_of(dtype) in "fc":
        return cast(cast(x.read(), FLOAT64), dtype)
    if dtype.kind != "b" and (size := x.symbolic) is not None:
        limits, message = np.iinfo(dtype), f"Python integer {{}} out of bounds for {dtype}"
        if (magnitude := trace.facts.magnitude(size)) > -limits.min and dtype != np.int64:
            trace.check_order(limits.min, size, OverflowError, message, size)
        if magnitude > limits.max and dtype.itemsize < 8:
            trace.check_order(size, limits.max, OverflowError, message, size)
        return cast(x.read(), dtype)
    return checked_cast(Term(x.read()), dtype).value


def checked_cast(x: Term, dtype: DType) -> Term:
    """Convert a scalar as `int` does, and raise if the result is beyond an integer `dtype`."""
    if dtype.kind in "iu" and not np.can_cast(x.dtype, dtype):
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        if kind_of(x.dtype) in "fc":
            x = x.cast(FLOAT64)
            x.equals(x).require(ValueError, "cannot convert float NaN to integer")
            fits = (x > float(low - 1) if low > -(2**53) else x >= float(low)) & (
                x < float(high + 1)
            )
        else:
            own = np.iinfo(x.dtype)
            fits = (x >= max(low, own.min)) & (x <= min(high, own.max))
        fits.require(OverflowError, f"Python integer {{}} out of bounds for {dtype}", x)
    return x.cast(dtype)


def as_axis(axis: Any, rank: int) -> int:
    position = static_int(axis, "as an axis")
    if -rank <= position < rank:
        return position % rank
    raise mirrored(AxisError, f"axis {position} is out of bounds for array of dimension {rank}")


def as_sequence(x: Any) -> list[Any]:
    """The items of a sequence of integers, or a lone one in a list."""
    x = unwrapped(x)
    if isinstance(x, (list, tuple, range)) or (isinstance(x, np.ndarray) and x.ndim):
        return list(x)
    return [x]


def as_axes(axis: Any, rank: int) -> tuple[int, ...]:
    """In the order given. None means all of them."""
    if axis is None:
        return tuple(range(rank))
    axes = tuple([as_axis(item, rank) for item in as_sequence(axis)])
    if len(set(axes)) < len(axes):
        raise mirrored(ValueError, "duplicate value in 'axis'")
    return axes


def as_lengths(shape: Any) -> list[Any]:
    """The items of a shape. Unlike an index, none may be a bool."""
    sizes = list(as_sequence(shape))
    if any(isinstance(size, bool) for size in sizes):
        raise mirrored(TypeError, "'bool' object cannot be interpreted as an integer")
    return sizes


def as_shape(shape: Any) -> Shape:
    return tuple([as_size(size) for size in as_lengths(shape)])


def optional_dtype(dtype: Any) -> DType | None:
    return None if dtype is None else as_dtype(dtype)


def check_cast(source: DType, target: DType, casting: Any) -> None:
    with mirroring():
        allowed = source == target or np.can_cast(source, target, casting)
    if not allowed:
        raise mirrored(
            TypeError,
            f"Cannot cast array data from {source} to {target} according to the rule {casting!r}",
            "Convert it with .astype() first.",
        )


def as_output(out: Any) -> TracedArray:
    if isinstance(out, tuple) and len(out) == 1:
        (out,) = out
    if not isinstance(out, np.ndarray):
        raise mirrored(TypeError, "return arrays must be of ArrayType")
    array = as_ndarray(out)
    array.check_writeable("output array")
    return array


def delivered(result: NumPyValue, out: Any, casting: str = "unsafe") -> NumPyValue:
    """`result`, or `out` with the result written to it if there is one."""
    if out is None:
        return result
    target = as_output(out)
    check_cast(result.dtype, target.dtype, casting)
    problem = (
        f"the output has shape {shape_text(target.dims)}, and the result {shape_text(result.dims)}"
    )
    target.write(cast(resized(as_ndarray(result), target.dims, problem).read(), target.dtype))
    return target
