"""`x[index]` and `x[index] = value`, with integers, slices, integer arrays and masks."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from graphkiln.frontend.errors import TraceError, mirrored
from graphkiln.frontend.numpy_ops import layout, overlapping
from graphkiln.frontend.numpy_ops.arguments import checked_cast, number_as
from graphkiln.frontend.numpy_ops.broadcasting import (
    broadcast_shapes,
    not_broadcastable,
    resized,
    stretched,
    stretched_value,
)
from graphkiln.frontend.numpy_ops.positions import (
    checked_positions,
    cut_of,
    position,
    true_positions,
)
from graphkiln.frontend.numpy_ops.registry import call
from graphkiln.frontend.trace import active_trace
from graphkiln.frontend.values import (
    NumPyValue,
    Term,
    TracedArray,
    TracedNumber,
    TracedScalar,
    access,
    as_array,
    as_index,
    cast,
)
from graphkiln.frontend.values.base import shape_text
from graphkiln.frontend.values.convert import as_ndarray, detached, unwrapped
from graphkiln.frontend.values.terms import positions, reshaped, spread, transposed
from graphkiln.frontend.values.view import Axis, Cut
from graphkiln.ir.core import Value
from graphkiln.ir.floats import kind_of
from graphkiln.ir.graph import indexing
from graphkiln.ir.sizes import Shape, product
from graphkiln.ir.types import BOOL, INT64, DType

_INVALID = (
    "only integers, slices (`:`), ellipsis (`...`), numpy.newaxis (`None`) and integer or boolean "
    "arrays are valid indices"
)


class Selection(NamedTuple):
    """A subscript, split into the view that its basic part gives and the arrays that index that.

    `arrays` holds each with the first axis of the view that it indexes, and of the original.
    """

    view: TracedArray
    arrays: list[tuple[NumPyValue, int, int]]
    # Whether the arrays' axes stay in their place, rather than come first.
    adjacent: bool
    is_element: bool


def _as_item(item: Any) -> Any:
    """None, an ellipsis, a slice, an int that may be traced, or an array of integers or bools."""
    if type(item) in (int, slice) or item is None or item is ...:
        return item
    item = unwrapped(item)
    if not isinstance(item, (np.ndarray, list, tuple, range, bool, np.bool_)):
        if isinstance(item, (float, np.floating)) or not hasattr(item, "__index__"):
            raise mirrored(IndexError, _INVALID, "Convert the index with int() or .astype(int).")
        return as_index(item)
    array = as_array(item)
    if 0 in array.dims and not isinstance(item, np.ndarray):
        return TracedArray.of(cast(array.read(), INT64))
    if kind_of(array.dtype) in "fc":
        problem = "arrays used as indices must be of integer (or boolean) type"
        raise mirrored(IndexError, problem, "Convert the indices with .astype(int).")
    return array


def _axes_taken(item: Any) -> int:
    if item is None or item is ...:
        return 0
    return item.ndim if isinstance(item, NumPyValue) and item.dtype == BOOL else 1


def select(x: TracedArray, index: Any) -> Selection:
    items = [_as_item(item) for item in (index if isinstance(index, tuple) else (index,))]
    dims = x.dims
    skipped = len(dims) - sum(map(_axes_taken, items))
    if skipped < 0:
        problem = f"array is {len(dims)}-dimensional, but {len(dims) - skipped} were indexed"
        raise mirrored(IndexError, f"too many indices for array: {problem}")
    ellipses = sum(item is ... for item in items)
    if ellipses > 1:
        raise mirrored(IndexError, "an index can only have a single ellipsis ('...')")
    cuts: dict[int, Cut] = {}
    added: list[int] = []
    arrays: list[tuple[NumPyValue, int, int]] = []
    picking: list[int] = []
    axis = kept = 0
    for number, item in enumerate(items):
        taken = made = skipped if item is ... else _axes_taken(item)
        if isinstance(item, NumPyValue):
            picking.append(number)
            arrays.append((item, kept, axis))
        elif isinstance(item, int):
            picking.append(number)
            cuts[axis], made = Cut(position(item, dims[axis], axis)), 0
        elif isinstance(item, slice) and not (item.start is item.stop is item.step is None):
            cuts[axis] = cut_of(item, dims[axis])
        if taken == 0 and item is not ...:
            added.append(kept)
            made = 1
        axis, kept = axis + taken, kept + made
    view = x.index_map.cut(cuts)
    if added:
        axes = list(view.axes)
        for place in added:
            axes.insert(place, Axis(1))
        view = view.with_axes(axes)
    adjacent = not picking or picking[-1] - picking[0] < len(picking)
    return Selection(x.viewed(view), arrays, adjacent, not (view.axes or ellipses))


class _Picked(NamedTuple):
    """Elements given by one array of positions, of shape `shape`, per leading axis of `source`."""

    source: TracedArray
    indices: list[Value]
    shape: Shape
    # The axes of the gathered array, in the order that the subscript's result has them.
    order: list[int]


def _fitted_mask(mask: NumPyValue, x: TracedArray, first: int) -> TracedArray:
    covered = x.dims[first : first + mask.ndim]
    problem = (
        f"boolean index of shape {shape_text(mask.dims)} did not match "
        f"indexed array of shape {shape_text(covered)}"
    )
    return resized(as_ndarray(mask), covered, problem, IndexError)


def _pick(selection: Selection) -> _Picked:
    x = selection.view
    by_axis: dict[int, NumPyValue] = {}
    for array, first, original in selection.arrays:
        if array.dtype != BOOL:
            by_axis[first] = checked_positions(array, x.dims[first], original)
            continue
        mask = (
            _fitted_mask(array, x, first) if array.dims else layout.reshape(as_ndarray(array), (1,))
        )
        by_axis.update(enumerate(true_positions(mask), first))
    shape = broadcast_shapes([indices.dims for indices in by_axis.values()], IndexError)
    indices = [stretched(as_ndarray(array), shape).read() for array in by_axis.values()]
    others = [axis for axis in range(x.ndim) if axis not in by_axis]
    rank, before = len(shape), min(by_axis) if selection.adjacent else 0
    order = [*range(rank, rank + before), *range(rank), *range(rank + before, rank + len(others))]
    return _Picked(layout.permuted(x, [*by_axis, *others]), indices, shape, order)


def get_item(x: NumPyValue, index: Any) -> NumPyValue:
    selection = select(as_ndarray(x), index)
    if not selection.arrays:
        return TracedScalar(selection.view.read()) if selection.is_element else selection.view
    source, indices, _, order = _pick(selection)
    value = active_trace().emit(indexing.gather, source.read(), *indices)
    operands = [source, *(array for array, _, _ in selection.arrays)]
    in_c_order = order == sorted(order) and all(map(layout.is_c_ordered, operands))
    return layout.c_ordered_if(transposed(value, order), in_c_order)


def as_contents(value: Any, dtype: DType, *, checks_scalars: bool = True) -> NumPyValue:
    """What assigning `value` to an array of `dtype` stores, before any broadcasting."""
    value = unwrapped(value)
    if type(value) in (bool, int, float, complex, TracedNumber):
        return TracedScalar(number_as(value, dtype))
    if isinstance(value, (list, tuple, range)):
        value = call(np.array, (value, dtype), {})
    array = as_array(value)
    if array.dtype == dtype:
        return array
    if isinstance(array, TracedScalar) and dtype.kind == "i" and checks_scalars:
        # NumPy passes a scalar through a Python int, but only on its way to a signed dtype.
        return TracedScalar(checked_cast(Term(array.read()), dtype).value)
    converted = cast(array.read(), dtype)
    return TracedArray.of(converted) if converted.shape else TracedScalar(converted)


def _filling(contents: NumPyValue, shape: Shape) -> Value:
    """`contents` broadcast to `shape`. Unlike an operand, it may have leading axes of size 1."""
    extra = contents.ndim - len(shape)
    if extra > 0:
        problem = not_broadcastable(contents.dims, shape)
        fitted = resized(as_ndarray(contents), (1,) * extra + contents.dims[extra:], problem)
        contents = TracedArray.of(reshaped(fitted.read(), contents.dims[extra:]))
    return stretched_value(contents, shape)


def assign(target: TracedArray, contents: NumPyValue) -> None:
    # `x[i] += y` ends by storing the view that it has just changed onto itself.
    shares = isinstance(contents, TracedArray) and contents.storage is target.storage
    if not (shares and contents.index_map == target.index_map):
        overlapping.check_assignment(target, contents)
        target.write(_filling(contents, target.dims))


def set_item(x: TracedArray, index: Any, value: Any) -> None:
    x.check_writeable()
    selection = select(x, index)
    target, arrays = selection.view, selection.arrays
    contents = as_contents(detached(value), x.dtype, checks_scalars=not arrays)
    if not arrays:
        if selection.is_element and contents.ndim:
            raise mirrored(ValueError, "setting an array element with a sequence.")
        return assign(target, contents)
    mask, first, _ = arrays[0]
    is_lone_mask = len(arrays) == 1 and mask.dtype == BOOL and mask.ndim and selection.adjacent
    if not is_lone_mask or contents.ndim > target.ndim - first - mask.ndim:
        return scatter(selection, contents, "assign")
    # Every chosen element gets the same contents, so the number of them is not needed.
    chosen = _fitted_mask(mask, target, first).read()
    chosen = spread(chosen, target.dims, range(first, first + mask.ndim))
    target.write(Term(chosen).where(Term(_filling(contents, target.dims)), target.read()).value)


def scatter(selection: Selection, contents: NumPyValue, combine: str) -> None:
    """Combine `contents` into the elements that a subscript with arrays selects, one by one."""
    source, indices, shape, order = _pick(selection)
    gathered = shape + source.dims[len(indices) :]
    value = _filling(contents, tuple(gathered[axis] for axis in order))
    if value.shape:
        value = transposed(value, [order.index(axis) for axis in range(len(order))])
    if 0 not in gathered:
        storage, index = source.storage, list(map(Term, indices))
        storage.write(
            access.scatter(storage.read(), source.index_map, index, shape, value, combine)
        )


def set_cyclically(line: TracedArray, index: Any, value: Any) -> None:
    """Assign as `x.flat[index] = value` does: the values are repeated or cut short to fit."""
    contents = as_contents(value, line.dtype, checks_scalars=False)
    if contents.dims:
        count, shape = product(contents.dims), get_item(line, index).dims
        active_trace().check_order(1, count, TraceError, "an assignment to .flat has no values")
        flat = reshaped(contents.read(), (count,))
        if product(shape) != count:
            cycle = positions((product(shape),), 0) % count
            flat = active_trace().emit(indexing.gather, flat, cycle.value)
        contents = TracedArray.of(reshaped(flat, shape))
    set_item(line, index, contents)
