"""`sort` and its kin. Every kind is one stable sort, on integers that order as the values do."""

from __future__ import annotations

from typing import Any

import numpy as np

from graphkiln.frontend.errors import mirrored, mirroring
from graphkiln.frontend.numpy_ops.arguments import as_axis
from graphkiln.frontend.numpy_ops.broadcasting import resized
from graphkiln.frontend.numpy_ops.constructors import array
from graphkiln.frontend.numpy_ops.reductions import flat_or_along
from graphkiln.frontend.numpy_ops.registry import implements
from graphkiln.frontend.numpy_ops.routines.common import as_numpy, folding, require
from graphkiln.frontend.numpy_ops.routines.loops import each
from graphkiln.frontend.numpy_ops.routines.merge_sort import merge_sort
from graphkiln.frontend.values import Term, TracedArray
from graphkiln.frontend.values.convert import unwrapped
from graphkiln.frontend.values.terms import positions
from graphkiln.ir.floats import kind_of
from graphkiln.ir.graph import indexing
from graphkiln.ir.types import DType


def _keys(x: Term, *, zeros_tie: bool) -> Term:
    """Integers in the order of `x`, with NaN last."""
    if kind_of(x.dtype) != "f":
        return x.cast(np.dtype(np.uint8)) if x.dtype.kind == "b" else x
    bits = x.bitcast("i")
    largest = np.iinfo(bits.dtype).max
    magnitude = bits & largest
    negated = -magnitude if zeros_tie else ~magnitude
    return x.is_nan().where(largest, (bits < 0).where(negated, magnitude))


def _values(keys: Term, dtype: DType) -> Term:
    if kind_of(dtype) != "f":
        return keys.cast(dtype)
    return (keys < 0).where(keys ^ np.iinfo(keys.dtype).max, keys).bitcast(dtype)


def order_of(x: Any) -> Any:
    """The stable `argsort` along the last axis."""
    if x.dtype.kind == "c":
        # NumPy's order is numbers, then NaN in the imaginary part, in the real part, and in both.
        missing = np.isnan(x.real) * np.uint8(2) + np.isnan(x.imag)
        return lexsort(np.stack([x.imag, x.real, missing]))
    keys = _keys(Term(x.read()), zeros_tie=True)
    return TracedArray.of(merge_sort(keys, positions(x.dims, x.ndim - 1))[1].value)


def in_order(x: Any, *, stable: bool = False) -> Any:
    """Sorted along the last axis. Unless `stable`, -0.0 comes before 0.0 and all NaNs are one."""
    if x.dtype.kind == "c" or (stable and kind_of(x.dtype) == "f"):
        return np.take_along_axis(x, order_of(x), -1)
    (keys,) = merge_sort(_keys(Term(x.read()), zeros_tie=False))
    values = _values(keys, x.dtype)
    if kind_of(x.dtype) == "f":
        # No gradient passes through the keys. The second sort runs only if one is taken.
        rows = (positions(x.dims, axis) for axis in range(x.ndim - 1))
        picked = Term(x.read()).apply(indexing.gather, *rows, order_of(x).read())
        values = values.with_gradient_of(picked)
    return TracedArray.of(values.value)


def _is_stable(kind: Any, order: Any, stable: Any) -> bool:
    with mirroring():
        np.sort([0], kind=kind, order=order, stable=stable)
    return bool(stable) or (kind is not None and kind[0] in "smSM")


@implements(method="sort")
def _sort_in_place(
    a: Any, axis: Any = -1, kind: Any = None, order: Any = None, *, stable: Any = None
) -> None:
    rows = np.moveaxis(a, as_axis(axis, a.ndim), -1)
    rows[...] = in_order(rows, stable=_is_stable(kind, order, stable))


def _copy_to_sort(a: Any, axis: Any) -> tuple[Any, Any]:
    return (as_numpy(a).flatten(), -1) if axis is None else (array(a), axis)


@folding(np.sort)
def sort(a: Any, axis: Any = -1, kind: Any = None, order: Any = None, *, stable: Any = None) -> Any:
    result, along = _copy_to_sort(a, axis)
    _sort_in_place(result, along, kind, order, stable=stable)
    return result


@folding(np.argsort, method="argsort")
def argsort(
    a: Any, axis: Any = -1, kind: Any = None, order: Any = None, *, stable: Any = None
) -> Any:
    _is_stable(kind, order, stable)
    x, k = flat_or_along(a, axis)
    return np.moveaxis(order_of(np.moveaxis(as_numpy(x), k, -1)), -1, k).copy()


@folding(np.lexsort)
def lexsort(keys: Any, axis: Any = -1) -> Any:
    is_sequence = isinstance(unwrapped(keys), (list, tuple))
    if not (len(keys) if is_sequence else as_numpy(keys).ndim):
        raise mirrored(TypeError, "need sequence of keys with len > 0 in lexsort")
    layers = [as_numpy(key)[None] for key in keys] if is_sequence else [as_numpy(keys)]
    shape = layers[0].dims[1:]
    problem = "all keys need to be the same shape"
    layers = [resized(layer, (layer.dims[0], *shape), problem) for layer in layers]
    if len({layer.dtype for layer in layers}) == 1:
        # One loop over the keys compiles faster than a sort for each.
        layers = [np.concatenate(layers)]
    require(layers[0].shape[0] > 0, TypeError, "need sequence of keys with len > 0 in lexsort")
    if not shape:
        return as_numpy(0)[()]
    result: Any = TracedArray.of(positions(shape, k := as_axis(axis, len(shape))).value)
    order = np.moveaxis(result, k, -1)
    for layer in layers:

        def refine(number: Any, layer: Any = layer) -> None:
            key = np.take_along_axis(np.moveaxis(layer[number], k, -1), order, -1)
            order[...] = np.take_along_axis(order, order_of(key), -1)

        each(layer.shape[0], refine, result)
    return result


def _check_partition(x: Any, kth: Any, axis: Any, kind: Any, order: Any) -> None:
    """A sorted array is partitioned at every place."""
    with mirroring():
        np.partition([0], 0, kind=kind, order=order)
    places, length = as_numpy(kth), x.shape[as_axis(axis, x.ndim)]
    if places.dtype.kind == "b" or places.ndim > 1:
        raise mirrored(ValueError, "kth must be an integer or a sequence of integers")
    if places.dtype.kind not in "iu":
        raise mirrored(TypeError, "Partition index must be integer")
    within = (places >= -length) & (places < length)
    require(within | (x.size == 0), ValueError, "kth out of bounds")


@implements(method="partition")
def _partition_in_place(
    a: Any, kth: Any, axis: Any = -1, kind: Any = "introselect", order: Any = None
) -> None:
    _check_partition(a, kth, axis, kind, order)
    _sort_in_place(a, axis)


@folding(np.partition)
def partition(
    a: Any, kth: Any, axis: Any = -1, kind: Any = "introselect", order: Any = None
) -> Any:
    result, along = _copy_to_sort(a, axis)
    _partition_in_place(result, kth, along, kind, order)
    return result


@folding(np.argpartition, method="argpartition")
def argpartition(
    a: Any, kth: Any, axis: Any = -1, kind: Any = "introselect", order: Any = None
) -> Any:
    x, k = flat_or_along(a, axis)
    _check_partition(x, kth, k, kind, order)
    return argsort(x, k)
