"""Combining elements along axes: sums, extremes and their positions, running totals."""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np

from graphkiln.frontend.errors import mirrored, mirroring
from graphkiln.frontend.numpy_ops import layout
from graphkiln.frontend.numpy_ops.arguments import NO_VALUE, as_axes, as_axis, as_output, delivered
from graphkiln.frontend.numpy_ops.broadcasting import stretched
from graphkiln.frontend.numpy_ops.registry import implements
from graphkiln.frontend.numpy_ops.shapes import expand_dims, flatten
from graphkiln.frontend.numpy_ops.subscripts import as_contents
from graphkiln.frontend.numpy_ops.ufunc_rules import RULES
from graphkiln.frontend.numpy_ops.ufuncs import as_mask
from graphkiln.frontend.trace import active_trace
from graphkiln.frontend.values import DTYPES, NumPyValue, Term, TracedArray, loops
from graphkiln.frontend.values.array import array_or_scalar
from graphkiln.frontend.values.convert import as_dtype, as_ndarray
from graphkiln.frontend.values.terms import inverse
from graphkiln.ir.floats import kind_of, working_dtype
from graphkiln.ir.graph import reductions
from graphkiln.ir.graph.elementwise import ELEMENTWISE
from graphkiln.ir.graph.primitive import Primitive
from graphkiln.ir.sizes import product
from graphkiln.ir.types import BOOL, DType

# The primitive that each ufunc combines numbers with, and the one for bools.
COMBINERS: dict[np.ufunc, tuple[str, str]] = {
    np.add: ("add", "bitwise_or"),
    np.multiply: ("multiply", "bitwise_and"),
    np.maximum: ("maximum", "bitwise_or"),
    np.minimum: ("minimum", "bitwise_and"),
    np.fmax: ("fmax", "bitwise_or"),
    np.fmin: ("fmin", "bitwise_and"),
    **dict.fromkeys((np.bitwise_and, np.logical_and), ("bitwise_and", "bitwise_and")),
    **dict.fromkeys((np.bitwise_or, np.logical_or), ("bitwise_or", "bitwise_or")),
    **dict.fromkeys((np.bitwise_xor, np.logical_xor), ("bitwise_xor", "bitwise_xor")),
}


def combiner(ufunc: np.ufunc, dtype: DType) -> str:
    """The name of the primitive that is `ufunc` on two operands of `dtype`."""
    name = COMBINERS[ufunc][dtype == BOOL] if ufunc in COMBINERS else ufunc.__name__
    return (
        name if kind_of(dtype) in "fc" else {"fmax": "maximum", "fmin": "minimum"}.get(name, name)
    )


@cache
def _accumulator(ufunc: np.ufunc, source: DType, asked: str, out: str) -> DType:
    signature: Any = (DTYPES.inverse[asked] if asked else None, None, None)
    with mirroring():
        dtypes = (DTYPES.inverse[out] if out else None, source, None)
        resolved = ufunc.resolve_dtypes(
            dtypes, signature=signature, casting="unsafe", reduction=True
        )
    return as_dtype(resolved[0])


def accumulator_dtype(ufunc: np.ufunc, x: NumPyValue, dtype: Any, out: Any) -> DType:
    asked = "" if dtype is None else DTYPES[as_dtype(dtype)]
    return _accumulator(ufunc, x.dtype, asked, "" if out is None else DTYPES[as_output(out).dtype])


def reduced_axes(axis: Any, rank: int) -> tuple[int, ...]:
    # NumPy lets a scalar be reduced along the axis 0 or -1.
    return () if rank == 0 and type(axis) is int and axis in (0, -1) else as_axes(axis, rank)


def _with_kept_axes(result: NumPyValue, axes: tuple[int, ...], keepdims: Any) -> NumPyValue:
    return expand_dims(result, axes) if axes and keepdims is not NO_VALUE and keepdims else result


def reduce(
    ufunc: np.ufunc,
    /,
    array: Any,
    axis: Any = 0,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    initial: Any = NO_VALUE,
    where: Any = True,
) -> NumPyValue:
    x = as_ndarray(array)
    axes = reduced_axes(axis, x.ndim)
    result_dtype = accumulator_dtype(ufunc, x, dtype, out)
    working = working_dtype(result_dtype)
    combine = combiner(ufunc, working)
    mask = None if where is NO_VALUE else as_mask(where)
    has_initial = initial is not NO_VALUE and initial is not None
    if not has_initial and (ufunc.identity is None or initial is None):
        operation = f"reduction operation {ufunc.__name__}"
        if mask is not None:
            raise mirrored(ValueError, f"{operation} has no identity, so `where` needs `initial`")
        for k in axes:
            problem = f"zero-size array to {operation} which has no identity"
            active_trace().check_order(1, x.dims[k], ValueError, problem)

    order = layout.memory_order([x], x.ndim)
    term = Term(layout.permuted(x, order).read()).cast(result_dtype).cast(working)
    if mask is not None:
        chosen = layout.permuted(stretched(as_ndarray(mask), x.dims), order)
        term = (
            Term(chosen.read())
            .cast(BOOL)
            .where(term, reductions.identity(combine, term.real.dtype))
        )
    if axes:
        stored_axes = tuple(place for place, k in enumerate(order) if k in axes)
        term = term.apply(reductions.reduce, combine=combine, axes=stored_axes)
    elif combine == "add":
        term += 0
    if has_initial:
        start = Term(as_contents(initial, result_dtype).read()).cast(working)
        term = start.apply(ELEMENTWISE[combine], term)
    # The axes that are left, numbered anew.
    kept = inverse(inverse([k for k in order if k not in axes]))
    result = layout.arranged(term.cast(result_dtype).value, kept, [x])
    return delivered(_with_kept_axes(result, axes, keepdims), out)


def accumulate(
    ufunc: np.ufunc, /, array: Any, axis: Any = 0, dtype: Any = None, out: Any = None
) -> NumPyValue:
    x = as_ndarray(array)
    if not x.dims:
        raise mirrored(TypeError, "cannot accumulate on a scalar")
    along, order = as_axis(axis, x.ndim), layout.memory_order([x], x.ndim)
    term = Term(layout.permuted(x, order).read()).cast(accumulator_dtype(ufunc, x, dtype, out))
    place = order.index(along)
    if ufunc in COMBINERS:
        term = term.apply(reductions.scan, combine=combiner(ufunc, term.dtype), axis=place)
    else:
        term = loops.running(term, place, RULES[ufunc])
    return delivered(layout.arranged(term.value, order, [x]), out)


def _register_total(ufunc: np.ufunc, name: str) -> None:
    @implements(getattr(np, name), method=name)
    def total(
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        keepdims: Any = False,
        initial: Any = NO_VALUE,
        where: Any = True,
    ) -> NumPyValue:
        return reduce(ufunc, a, axis, dtype, out, keepdims, initial, where)

    @implements(getattr(np, f"cum{name}"), method=f"cum{name}")
    def running(a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> NumPyValue:
        x, along = flat_or_along(a, axis)
        return accumulate(ufunc, x, along, dtype, out)


def _register_extreme(ufunc: np.ufunc, name: str, search: Primitive) -> None:
    @implements(getattr(np, name), getattr(np, f"a{name}"), method=name)
    def extreme(
        a: Any,
        axis: Any = None,
        out: Any = None,
        keepdims: Any = False,
        initial: Any = NO_VALUE,
        where: Any = True,
    ) -> NumPyValue:
        return reduce(ufunc, a, axis, None, out, keepdims, initial, where)

    @implements(getattr(np, f"arg{name}"), method=f"arg{name}")
    def position(a: Any, axis: Any = None, out: Any = None, *, keepdims: Any = False) -> NumPyValue:
        rank = as_ndarray(a).ndim
        x, along = flat_or_along(a, axis)
        problem = f"attempt to get arg{name} of an empty sequence"
        active_trace().check_order(1, x.dims[along], ValueError, problem)
        if x.dtype.kind == "c":
            # The first element that is NaN, or else the first that equals the extreme.
            matches: Any = (x != x) | (x == reduce(ufunc, x, along, keepdims=True))
            x, primitive = matches, reductions.argmax
        else:
            primitive = search
        searched = np.dtype(np.uint8) if x.dtype == BOOL else working_dtype(x.dtype)
        found = array_or_scalar(Term(x.read()).cast(searched).apply(primitive, axis=along).value)
        return delivered(_with_kept_axes(found, reduced_axes(axis, rank), keepdims), out, "safe")


def _register_quantifier(ufunc: np.ufunc, name: str) -> None:
    @implements(getattr(np, name), method=name)
    def quantifier(
        a: Any, axis: Any = None, out: Any = None, keepdims: Any = False, *, where: Any = True
    ) -> NumPyValue:
        return reduce(ufunc, a, axis, BOOL, out, keepdims, NO_VALUE, where)


def flat_or_along(a: Any, axis: Any) -> tuple[TracedArray, int]:
    """An array and the axis to work along, where None means along the flattened array."""
    x = as_ndarray(a)
    if axis is None or not x.dims:
        x = flatten(x) if x.dims != (product(x.dims),) else x
    return x, 0 if axis is None else as_axis(axis, x.ndim)


_register_total(np.add, "sum")
_register_total(np.multiply, "prod")
_register_extreme(np.maximum, "max", reductions.argmax)
_register_extreme(np.minimum, "min", reductions.argmin)
_register_quantifier(np.logical_or, "any")
_register_quantifier(np.logical_and, "all")
