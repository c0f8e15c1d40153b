"""Functions that make arrays: filled ones, ranges, triangles, and copies of what users pass."""

from __future__ import annotations

import math
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from graphkiln.frontend.errors import mirrored, mirroring
from graphkiln.frontend.numpy_ops import layout, overlapping
from graphkiln.frontend.numpy_ops.arguments import (
    as_operand,
    as_output,
    as_shape,
    check_cast,
    number_as,
    optional_dtype,
    promoted,
)
from graphkiln.frontend.numpy_ops.broadcasting import resized, stretched_value
from graphkiln.frontend.numpy_ops.registry import call, implements, unsupported
from graphkiln.frontend.numpy_ops.shapes import expand_dims
from graphkiln.frontend.numpy_ops.subscripts import as_contents, assign
from graphkiln.frontend.numpy_ops.ufuncs import as_mask, store
from graphkiln.frontend.trace import active_trace
from graphkiln.frontend.values import (
    DTYPES,
    NumPyValue,
    Term,
    TracedArray,
    TracedNumber,
    TracedScalar,
    as_array,
    cast,
    constant_array,
    contains_traced,
)
from graphkiln.frontend.values.convert import as_dtype, as_ndarray, static_int, unwrapped
from graphkiln.frontend.values.terms import reshaped, spread, transposed
from graphkiln.ir.core import Value
from graphkiln.ir.graph import indexing, sources
from graphkiln.ir.sizes import SYMBOL_LIMIT, Shape, Symbolic
from graphkiln.ir.types import FLOAT64, DType

# The spelling of `copy=None` that SciPy uses.
_IF_NEEDED: Any = np._CopyMode.IF_NEEDED


def check_allocation(shape: Shape, dtype: DType) -> None:
    """Raise what NumPy does for an array that no machine could hold."""
    trace = active_trace()
    fixed = dtype.itemsize * math.prod(n for n in shape if isinstance(n, int) and n)
    if fixed >= 2**63:
        raise mirrored(ValueError, f"array is too big: shape {shape} and data type {dtype}")
    problem = f"Unable to allocate an array with shape {shape} and data type {dtype}"
    unknown = [n for n in shape if isinstance(n, Symbolic)]
    if not unknown:
        trace.check(0 in shape or fixed < SYMBOL_LIMIT, MemoryError, problem)
    elif fixed * math.prod(map(trace.facts.magnitude, unknown)) >= 2**62:
        # The number of bytes may not fit an int64.
        count = math.prod([Term.of_size(n).cast(FLOAT64) for n in unknown], start=float(fixed))
        assert isinstance(count, Term)
        (count < 2.0**63).require(ValueError, "array is too big; its size in bytes overflows")
        (count < float(SYMBOL_LIMIT)).require(MemoryError, problem)


def _new(shape: Shape, dtype: DType, axes: list[int], contents: NumPyValue | None) -> TracedArray:
    check_allocation(shape, dtype)
    stored = tuple(shape[axis] for axis in axes)
    if contents is None:
        value = active_trace().emit(sources.empty, shape=stored, dtype=dtype)
    else:
        value = cast(stretched_value(contents, shape), dtype)
        value = transposed(value, axes) if value.shape else spread(value, stored)
    return as_ndarray(layout.arranged(value, axes))


def _fill_contents(fill_value: Any, dtype: DType) -> NumPyValue:
    if fill_value.__class__ is int:
        return TracedScalar(number_as(fill_value, dtype))
    return as_array(fill_value)


def _c_or_f(order: str | None, rank: int) -> list[int]:
    if order not in (None, "C", "F"):
        raise mirrored(ValueError, "only 'C' or 'F' order is permitted")
    return list(range(rank))[:: -1 if order == "F" else 1]


@implements(np.full)
def full(shape: Any, fill_value: Any, dtype: Any = None, order: str | None = "C") -> TracedArray:
    dims = as_shape(shape)
    chosen = as_array(fill_value).dtype if dtype is None else as_dtype(dtype)
    return _new(dims, chosen, _c_or_f(order, len(dims)), _fill_contents(fill_value, chosen))


def _like(a: Any, fill: Any, dtype: Any, order: str, shape: Any) -> TracedArray:
    x = as_array(a)
    dims, chosen = (
        x.dims if shape is None else as_shape(shape),
        as_dtype(x.dtype if dtype is None else dtype),
    )
    axes = layout.axis_order(order, x)
    if len(dims) != x.ndim:
        axes = _c_or_f("F" if order == "F" else "C", len(dims))
    result = _new(dims, chosen, axes, None if fill is None else _fill_contents(fill, chosen))
    if order in ("K", "A") and isinstance(x, TracedArray) and not layout.is_c_ordered(x):
        result.storage.layout_known = x.storage.layout_known
    return result


@implements(np.full_like)
def full_like(
    a: Any,
    fill_value: Any,
    dtype: Any = None,
    order: str = "K",
    subok: bool = True,
    shape: Any = None,
) -> TracedArray:
    return _like(a, as_array(fill_value) if fill_value is None else fill_value, dtype, order, shape)


def _register_filled(name: str, fill: int | None) -> None:
    @implements(getattr(np, name))
    def filled(shape: Any, dtype: Any = None, order: str | None = "C") -> TracedArray:
        dims = as_shape(shape)
        contents = None if fill is None else as_array(as_dtype(dtype).type(fill))
        return _new(dims, as_dtype(dtype), _c_or_f(order, len(dims)), contents)

    @implements(getattr(np, f"{name}_like"))
    def like(
        a: Any, dtype: Any = None, order: str = "K", subok: bool = True, shape: Any = None
    ) -> TracedArray:
        return _like(a, fill, dtype, order, shape)


_register_filled("zeros", 0)
_register_filled("ones", 1)
_register_filled("empty", None)


@implements(method="fill")
def fill(x: Any, value: Any) -> None:
    contents = as_contents(value, x.dtype)
    if contents.dims:
        raise mirrored(ValueError, "setting an array element with a sequence.")
    assign(as_ndarray(x), contents)


def _leaf_dtypes(x: Any) -> set[DType]:
    x = unwrapped(x)
    if isinstance(x, (list, tuple)):
        return {dtype for item in x for dtype in _leaf_dtypes(item)}
    return {np.asarray(x).dtype if type(x) in (bool, int, float, complex) else as_array(x).dtype}


def _from_nested(x: Any, dtype: DType) -> Value:
    if not isinstance(x, (list, tuple)):
        return as_contents(x, dtype).read()
    if not contains_traced(x):
        with mirroring():
            return active_trace().constant(x, dtype)
    rows = [TracedArray.of(_from_nested(item, dtype)) for item in x]
    problem = (
        "setting an array element with a sequence: the requested array has an inhomogeneous shape"
    )
    shape = rows[0].dims
    parts = [reshaped(resized(row, shape, problem).read(), (1, *shape)) for row in rows]
    return active_trace().emit(indexing.concatenate, *parts, axis=0) if len(parts) > 1 else parts[0]


def _copied(x: NumPyValue, dtype: DType, order: str | None) -> TracedArray:
    axes = layout.axis_order(order, x)
    value = cast(layout.permuted(as_ndarray(x), axes).read(), dtype)
    return as_ndarray(layout.arranged(value, axes, [x] if order in ("K", "A") else []))


@implements(np.array)
def array(
    object: Any,
    dtype: Any = None,
    *,
    copy: bool | None = True,
    order: str | None = "K",
    subok: bool = False,
    ndmin: int = 0,
) -> TracedArray:
    source, wanted = unwrapped(object), optional_dtype(dtype)
    copy = None if copy is None or copy is _IF_NEEDED else bool(copy)
    if isinstance(source, np.ndarray):
        x = as_ndarray(source)
        copy = _must_copy(x, dtype, copy)
        result = _converted(x, x.dtype if wanted is None else wanted, order or "K", copy)
    else:
        if copy is False:
            raise mirrored(ValueError, "Unable to avoid copy while creating an array as requested.")
        result = _from_objects(source, wanted)
        result = _copied(result, result.dtype, "F") if order == "F" else result
    return expand_dims(result, range(ndmin - result.ndim)) if ndmin > result.ndim else result


def _from_objects(source: Any, dtype: DType | None) -> TracedArray:
    if not contains_traced(source):
        with mirroring():
            return constant_array(np.array(source, dtype))
    if dtype is None:
        dtype = as_dtype(np.result_type(*_leaf_dtypes(source)))
    if isinstance(source, TracedScalar):
        return TracedArray.of(cast(source.read(), dtype))
    return TracedArray.of(_from_nested(source, dtype))


def _must_copy(x: TracedArray, dtype: Any, copy: bool | None) -> bool | None:
    """Converting a byte-swapped array to `float` copies it. A dtype object may be its own."""
    if copy or dtype is None or isinstance(dtype, np.dtype) or as_dtype(dtype) != x.dtype:
        return copy
    x.storage.byte_order_matters = True
    if x.storage.is_swapped and copy is False:
        raise mirrored(ValueError, "Unable to avoid copy while creating an array as requested.")
    return x.storage.is_swapped or copy


def _converted(x: TracedArray, dtype: DType, order: str, copy: bool | None) -> TracedArray:
    """`x` itself if it has the dtype and the order, unless a copy is asked for."""
    if copy or dtype != x.dtype:
        result = _copied(x, dtype, order)
    elif order in ("C", "F"):
        axes = layout.axis_order(order, x)
        forward = layout.permuted(x, axes)
        result = layout.permuted(layout.contiguous(forward, forward.dims), axes)
        result = x if result.storage is x.storage else result
    else:
        result = x
    if copy is False and result is not x:
        raise unsupported("copy=False where a copy may be needed", "Say copy=None.")
    return result


@implements(np.asarray, np.asanyarray)
def asarray(
    a: Any, dtype: Any = None, order: str | None = None, *, copy: bool | None = None
) -> Any:
    return array(a, dtype, copy=copy, order=order)


@implements(np.asarray_chkfinite)
def asarray_chkfinite(a: Any, dtype: Any = None, order: str | None = None) -> Any:
    x = asarray(a, dtype, order)
    if x.dtype.char in np.typecodes["AllFloat"]:
        finite = Term(np.isfinite(x).read()).reduce("bitwise_and")
        finite.require(ValueError, "array must not contain infs or NaNs")
    return x


@implements(np.fromiter)
def fromiter(iter: Any, dtype: Any, count: Any = -1) -> Any:
    wanted = static_int(count, "as a number of items")
    items = list(iter if wanted < 0 else islice(iter, wanted))
    if len(items) < wanted:
        raise mirrored(ValueError, f"iterator too short: Expected {wanted} but had {len(items)}")
    # NumPy makes the dtypes that are not compiled, for which it needs the items again.
    if type(iter) is not list:
        return call(np.fromiter, (items, dtype), {})
    if (result := array(items, dtype)).ndim > 1:
        raise unsupported("np.fromiter of sequences", "Use np.array on a list of them.")
    return result


implements(np.ascontiguousarray)(
    lambda a, dtype=None: array(a, dtype, copy=None, order="C", ndmin=1)
)
implements(np.asfortranarray)(lambda a, dtype=None: array(a, dtype, copy=None, order="F", ndmin=1))
implements(np.copy)(lambda a, order="K", subok=False: array(a, order=order))


@implements(method="astype")
def astype(
    x: Any,
    dtype: Any,
    order: str = "K",
    casting: str = "unsafe",
    subok: bool = True,
    copy: bool = True,
) -> NumPyValue:
    source, target = as_array(x), as_dtype(dtype)
    check_cast(source.dtype, target, casting)
    if isinstance(source, TracedArray):
        return _converted(source, target, order, _must_copy(source, dtype, bool(copy) or None))
    return TracedScalar(cast(source.read(), target))


implements(method="copy")(lambda x, order="C": astype(x, x.dtype, order))
implements(np.astype)(lambda x, dtype, /, *, copy=True: astype(x, dtype, copy=copy))


@implements(np.copyto)
def copyto(dst: Any, src: Any, casting: str = "same_kind", where: Any = True) -> None:
    target = as_output(dst)
    source = as_operand(src)
    if not isinstance(source, NumPyValue):
        check_cast(promoted([target, source]), target.dtype, casting)
        source = TracedScalar(number_as(source, target.dtype))
    overlapping.check_assignment(target, source)
    store(source, target, as_mask(where), casting)


def _make_scalar(kind: Any, x: Any = 0, /) -> Any:
    x = unwrapped(x)
    if isinstance(x, TracedNumber):
        return TracedScalar(number_as(x, np.dtype(kind)))
    if not contains_traced(x) and not isinstance(x, (list, tuple, np.ndarray)):
        return kind(x)
    result = array(x, kind, copy=None)
    return result if result.dims else TracedScalar(result.read())


for _kind in {*(dtype.type for dtype in DTYPES), np.longlong, np.ulonglong}:
    implements(_kind)(partial(_make_scalar, _kind))
implements("ml_dtypes.bfloat16")(_make_scalar)
