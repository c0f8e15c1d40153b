"""Turning what users pass into traced values, conditions, indices and sizes."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from graphkiln.frontend.complex_parts import DTYPES
from graphkiln.frontend.errors import TraceError, mirrored, mirroring
from graphkiln.frontend.trace import active_trace
from graphkiln.frontend.values.array import NumPyValue, TracedArray, TracedScalar
from graphkiln.frontend.values.base import Traced, ops
from graphkiln.frontend.values.number import TracedNumber, from_size
from graphkiln.frontend.values.storage import Storage
from graphkiln.frontend.values.terms import Term, cast, reshaped
from graphkiln.ir.core import Array, Value
from graphkiln.ir.floats import kind_of
from graphkiln.ir.graph import marks
from graphkiln.ir.sizes import SYMBOL_LIMIT, Size, product
from graphkiln.ir.types import BOOL, INT64, DType

_REAL_ARRAY_WRITTEN = (
    "a traced value is written to a real NumPy array that the trace does not follow",
    "Make the array inside the decorated function, or pass it as an argument.",
)


def is_tensor(value: object) -> bool:
    return hasattr(type(value), "__graphkiln_array__")


def unwrapped(x: Any) -> Any:
    """The array, scalar or traced value inside a wrapper such as `gk.Tensor`, or else `x`."""
    hook = getattr(type(x), "__graphkiln_array__", None)
    return x if hook is None else hook(x)


def detached(x: Any) -> Any:
    """`x` with each tensor in it as a plain array, which no gradient tape follows."""
    if type(x) in (list, tuple):
        return type(x)(map(detached, x))
    if (inner := unwrapped(x)) is x or not isinstance(inner, Traced):
        return inner if inner is x else np.asarray(getattr(inner, "plain", inner))
    if kind_of(inner.type.dtype) not in "fc":
        return inner
    value = active_trace().emit(marks.detach, inner.read())
    if not isinstance(inner, TracedArray):
        return TracedScalar(value)
    return TracedArray(Storage(value, writeable=False))


def contains_traced(x: Any) -> bool:
    if isinstance(x, Traced):
        return True
    if isinstance(x, (list, tuple)):
        return any(map(contains_traced, x))
    if isinstance(x, slice):
        return contains_traced((x.start, x.stop, x.step))
    return isinstance(unwrapped(x), Traced)


def as_dtype(dtype: Any) -> DType:
    """A dtype that compiled code has."""
    with mirroring():
        resolved: DType = np.dtype(dtype)
    if resolved not in DTYPES:
        raise TraceError(
            f"arrays of dtype {resolved} cannot be compiled",
            "Use bools, integers, or floats and complex numbers of up to 64 bits a part.",
        )
    return resolved


def constant_array(array: Array) -> TracedArray:
    """A new array with the contents and the order in memory that `array` has now."""
    as_dtype(array.dtype)
    if array.flags.f_contiguous and not array.flags.c_contiguous:
        stored = constant_array(array.T)
        return stored.viewed(stored.index_map.transposed(range(array.ndim)[::-1]))
    result = TracedArray.of(active_trace().constant(array))
    result.storage.layout_known = array.flags.c_contiguous
    return result


def as_traced(x: Any) -> Traced:
    """Like `as_array`, except that a Python number stays one."""
    if isinstance(x, Traced):
        return x
    if type(x) is int and not -(2**63) <= x < 2**63:
        raise mirrored(OverflowError, f"the int {x} does not fit the 64 bits of compiled code")
    if type(x) in (bool, int, float, complex):
        return TracedNumber(active_trace().constant(x))
    return as_array(x)


def as_array(x: Any) -> NumPyValue:
    """`x` as `np.asarray` understands it, with scalars left as scalars."""
    if isinstance(x, NumPyValue):
        return x
    if isinstance(x, Traced):
        return TracedScalar(x.read())
    if (inner := unwrapped(x)) is not x:
        return as_array(inner)
    trace = active_trace()
    if isinstance(x, (list, tuple)) and contains_traced(x):
        return as_array(ops().call(np.array, (x,), {}))
    if isinstance(x, np.ndarray):
        if type(x) not in (np.ndarray, np.memmap):
            raise TraceError(
                f"{type(x).__name__} changes the meaning of NumPy's operations",
                "Convert it with np.asarray before the call.",
            )
        if trace.lift and (lifted := trace.lift(x)) is not None:
            return as_array(lifted)
    with mirroring():
        # NumPy would take the stand-in for a dict to be a sequence of its keys.
        real = np.asarray({} if isinstance(x, dict) else x)
    if isinstance(x, (int, float, complex, np.generic)):
        return TracedScalar(trace.constant(real, as_dtype(real.dtype)))
    result = constant_array(real)
    if not isinstance(x, (list, tuple, range)):
        result.storage.refusal = _REAL_ARRAY_WRITTEN
    return result


def as_ndarray(x: Any) -> TracedArray:
    """`np.asarray(x)`."""
    array = as_array(x)
    return array if isinstance(array, TracedArray) else TracedArray.of(array.read())


def only_element(x: Traced, error: type[Exception], message: str) -> Value:
    """The scalar in `x`, which raises `error` unless it has exactly one element."""
    trace = active_trace()
    trace.check(trace.equal(product(x.type.shape), 1), error, message)
    return reshaped(x.read(), ())


def truth(x: Any) -> bool | Value:
    """`bool(x)`, as a scalar of the graph if it is not known."""
    x = unwrapped(x)
    if not isinstance(x, Traced):
        return bool(x)
    trace = active_trace()
    if isinstance(x, TracedNumber) and (size := x.symbolic) is not None:
        is_zero = trace.equal(size, 0)
        return not is_zero if isinstance(is_zero, bool) else (~Term(is_zero)).value
    message = (
        "The truth value of an array with more than one element, or with none, is ambiguous. "
        "Use a.any() or a.all()"
    )
    value = cast(only_element(x, ValueError, message), BOOL)
    known = trace.known(value)
    return value if known is None else bool(known)


def as_index(x: Any) -> int | TracedNumber:
    """`operator.index(x)`."""
    if type(x) is int:
        return x
    x = unwrapped(x)
    if not isinstance(x, Traced):
        with mirroring():
            return operator.index(x)
    shape, dtype = x.type
    if shape or dtype.kind not in ("bi" if isinstance(x, TracedNumber) else "iu"):
        raise mirrored(TypeError, f"a {x.describe()} cannot be interpreted as an integer")
    size = x.symbolic if isinstance(x, TracedNumber) else active_trace().size_of(x.read())
    if size is not None:
        return from_size(size)
    term = Term(x.read())
    if dtype == np.uint64:
        (term < 2**63).require(OverflowError, "the int {} does not fit 64 bits with a sign", term)
    return TracedNumber(widened(term.value))


def widened(value: Value) -> Value:
    """An integer as an int64. Asking twice gives one value, and so one symbol for it."""
    trace, key = active_trace(), ("int64", value)
    return trace.recall(key) or trace.remember(key, cast(value, INT64))


def as_size(
    x: Any,
    negative: str = "negative dimensions are not allowed",
    error: type[Exception] = ValueError,
) -> Size:
    """The integer `x` as a size. One below zero raises an `error` that says `negative`."""
    trace, index = active_trace(), as_index(x)
    size = index.symbolic if isinstance(index, TracedNumber) else index
    if size is not None:
        trace.check_order(0, size, error, negative)
        return size
    assert isinstance(index, TracedNumber)
    term = Term(index.read())
    (term >= 0).require(error, negative)
    (term < SYMBOL_LIMIT).require(MemoryError, "Unable to allocate an axis of size {}", term)
    return trace.bind(term.value)


def static_int(x: Any, purpose: str) -> int:
    """An integer that the structure of the graph depends on, such as an axis."""
    index = as_index(x)
    return int(index.concrete(purpose)) if isinstance(index, TracedNumber) else index
