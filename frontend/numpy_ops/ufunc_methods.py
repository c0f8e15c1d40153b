"""`outer`, `at`, `reduce` and `accumulate`, for every ufunc that has them."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from graphkiln.frontend.errors import mirrored
from graphkiln.frontend.numpy_ops import reductions
from graphkiln.frontend.numpy_ops.arguments import NO_VALUE, as_output, delivered
from graphkiln.frontend.numpy_ops.broadcasting import replaced, stretched
from graphkiln.frontend.numpy_ops.constructors import astype
from graphkiln.frontend.numpy_ops.joining import concatenate
from graphkiln.frontend.numpy_ops.positions import cut
from graphkiln.frontend.numpy_ops.registry import implements
from graphkiln.frontend.numpy_ops.shapes import expand_dims, flatten, moveaxis
from graphkiln.frontend.numpy_ops.subscripts import as_contents, scatter, select
from graphkiln.frontend.numpy_ops.ufunc_rules import RULES
from graphkiln.frontend.numpy_ops.ufuncs import apply_ufunc, loop_dtypes
from graphkiln.frontend.trace import active_trace
from graphkiln.frontend.values import NumPyValue, Term, TracedArray, as_array, loops
from graphkiln.frontend.values.array import array_or_scalar
from graphkiln.frontend.values.convert import as_ndarray
from graphkiln.frontend.values.terms import positions, reshaped
from graphkiln.ir.sizes import product

_SCATTERING = (np.add, np.subtract, np.multiply, np.maximum, np.minimum)


def outer(ufunc: np.ufunc, a: Any, b: Any, /, **options: Any) -> Any:
    x, y = as_ndarray(a), as_ndarray(b)
    return apply_ufunc(ufunc, expand_dims(x, range(x.ndim, x.ndim + y.ndim)), y, **options)


def at(ufunc: np.ufunc, a: Any, indices: Any, /, *b: Any) -> None:
    if len(b) != ufunc.nin - 1:
        raise mirrored(ValueError, f"{ufunc.__name__}.at takes {ufunc.nin - 1} other operands")
    target, operands = as_output(a), [as_array(x) for x in b]
    dtype = loop_dtypes(ufunc, [target, *operands])[-1]
    selection = select(target, indices)
    if not selection.arrays:
        apply_ufunc(ufunc, selection.view, *operands, out=selection.view, casting="unsafe")
    elif (
        ufunc in _SCATTERING[: 2 if dtype.kind == "c" else None] and dtype.kind == target.dtype.kind
    ):
        scatter(selection, astype(operands[0], target.dtype), reductions.combiner(ufunc, dtype))
    else:
        _one_by_one(ufunc, target, indices, operands)


def _one_by_one(
    ufunc: np.ufunc, target: TracedArray, indices: Any, operands: list[NumPyValue]
) -> None:
    dtypes = loop_dtypes(ufunc, [target, *operands])
    numbers = reshaped(positions((product(target.dims),), 0).value, target.dims)
    chosen = TracedArray.of(numbers)[indices]
    places, *columns = (
        Term(flatten(stretched(as_ndarray(x), chosen.dims)).read()) for x in (chosen, *operands)
    )

    def step(number: Term, flat: Term) -> list[Term]:
        k = active_trace().bind(number.value, "i")
        place = active_trace().bind(loops.layer(places, 0, k).value, "i")
        terms = [loops.layer(flat, 0, place), *(loops.layer(column, 0, k) for column in columns)]
        result = RULES[ufunc](*map(Term.cast, terms, dtypes))
        return [loops.with_layer(flat, 0, place, result.cast(flat.dtype))]

    (flat,) = loops.fold(Term.of_size(product(chosen.dims)), step, Term(flatten(target).read()))
    target.write(reshaped(flat.value, target.dims))


def reduce_in_order(
    ufunc: np.ufunc,
    /,
    array: Any,
    axis: Any = 0,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    initial: Any = NO_VALUE,
) -> NumPyValue:
    """A reduction that no primitive does, as the last of the running results."""
    x = as_ndarray(array)
    axes = sorted(reductions.reduced_axes(axis, x.ndim))
    if len(axes) > 1 and ufunc.identity is None:
        problem = "is not reorderable, so at most one axis may be specified"
        raise mirrored(ValueError, f"reduction operation '{ufunc.__name__}' {problem}")
    dtype = reductions.accumulator_dtype(ufunc, x, dtype, out)
    x = moveaxis(x, axes, range(len(axes)))
    merged = (product(x.dims[: len(axes)]), *x.dims[len(axes) :])
    rows = TracedArray.of(reshaped(astype(x, dtype).read(), merged))
    start = ufunc.identity if initial is NO_VALUE else initial
    if start is not None:
        front = stretched(as_ndarray(as_contents(start, dtype)), replaced(merged, 0, 1))
        rows = concatenate([front, rows])
    problem = f"zero-size array to reduction operation {ufunc.__name__} which has no identity"
    active_trace().check_order(1, rows.dims[0], ValueError, problem)
    last = cut(reductions.accumulate(ufunc, rows, 0, dtype), 0, rows.dims[0] - 1, None)
    result = array_or_scalar(last.read())
    return delivered(expand_dims(result, axes) if keepdims and axes else result, out)


def _register(ufunc: np.ufunc) -> None:
    if ufunc.nout == 1:
        implements(ufunc.at)(partial(at, ufunc))
    if ufunc.nin == 2:
        implements(ufunc.outer)(partial(outer, ufunc))
    if ufunc.nin == 2 and ufunc.nout == 1 and ufunc is not np.ldexp:
        reduce = reductions.reduce if ufunc in reductions.COMBINERS else reduce_in_order
        implements(ufunc.reduce)(partial(reduce, ufunc))
        implements(ufunc.accumulate)(partial(reductions.accumulate, ufunc))


for _ufunc in RULES:
    _register(_ufunc)
