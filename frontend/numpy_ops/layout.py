"""The order in memory that NumPy would give an array, which decides where it copies."""

from __future__ import annotations

from collections.abc import Sequence

from graphkiln.frontend.errors import mirrored
from graphkiln.frontend.trace import active_trace
from graphkiln.frontend.values import NumPyValue, Storage, TracedArray, TracedScalar, View
from graphkiln.frontend.values.storage import ViewMaker, reshaped_view
from graphkiln.frontend.values.terms import inverse, reshaped
from graphkiln.ir.core import Array, Value
from graphkiln.ir.graph.views import split_groups
from graphkiln.ir.sizes import Shape, Size, contiguous_strides, evaluate, symbols_of, total

_TYPICAL_SIZE = 1000


def permuted(x: TracedArray, order: Sequence[int]) -> TracedArray:
    return x if list(order) == sorted(order) else x.viewed(x.index_map.transposed(order))


def _reshaped_strides(shape: Shape, strides: Shape, target: Shape) -> Shape | None:
    """The strides of a reshape in C order, if it provably needs no copy."""
    runs: list[tuple[Size, Size]] = []
    for size, stride in zip(shape, strides, strict=True):
        if size == 1:
            continue
        if runs and runs[-1][1] == stride * size:
            size = size * runs.pop()[0]
        runs.append((size, stride))
    if len(runs) <= 1:
        return tuple(n * (runs[0][1] if runs else 0) for n in contiguous_strides(target))
    groups = split_groups(tuple(size for size, _ in runs), target)
    if groups is None:
        return None
    found = [
        n * stride
        for group, (_, stride) in zip(groups, runs, strict=True)
        for n in contiguous_strides(target[group.start : group.stop])
    ]
    return (*found, *[0] * (len(target) - len(found)))


def strides_of(x: TracedArray) -> Shape | None:
    """In bytes; None if they are not known."""
    storage, shape = x.storage, x.index_map.base
    if not storage.layout_known:
        return None
    strides = storage.strides or tuple(
        n * storage.value.dtype.itemsize for n in contiguous_strides(shape)
    )
    for link in x.index_map.links:
        source = strides if link.source == shape else _reshaped_strides(shape, strides, link.source)
        if source is None:
            return None
        strides = tuple(total(source[k] * step for k, step in axis.moves) for axis in link.axes)
        shape = link.shape
    return strides


def is_contiguous(x: TracedArray) -> bool | None:
    """Whether it is C-contiguous; None if that is not known."""
    if 0 in x.dims or (x.is_whole and x.storage.layout_known and not x.storage.strides):
        return True
    strides = strides_of(x)
    if strides is None:
        return None
    pairs = zip(x.dims, strides, contiguous_strides(x.dims), strict=True)
    if all(size == 1 or stride == dense * x.dtype.itemsize for size, stride, dense in pairs):
        return True
    return None if symbols_of(x.dims + strides) else False


def is_c_ordered(x: NumPyValue) -> bool:
    """A quick test that is enough to show that its strides decrease from axis to axis."""
    if not isinstance(x, TracedArray):
        return True
    if x.storage.strides or not x.storage.layout_known:
        return sum(size != 1 for size in x.dims) < 2
    for link in () if x.is_whole else x.index_map.links:
        moved = [k for axis in link.axes if axis.size != 1 for k, _ in axis.moves]
        if moved != sorted(moved):
            return False
    return True


def memory_order(operands: Sequence[NumPyValue], rank: int) -> list[int]:
    """The axes of an elementwise result from slowest to fastest: NumPy's order "K"."""
    if rank < 2 or all(map(is_c_ordered, operands)):
        return list(range(rank))
    rows = []
    for x in operands:
        if isinstance(x, TracedArray) and (strides := strides_of(x)):
            sizes = dict.fromkeys(symbols_of(strides), _TYPICAL_SIZE)
            pairs = zip(x.dims, strides, strict=True)
            rows.append(
                [0] * (rank - x.ndim) + [abs(evaluate(s, sizes)) * (n != 1) for n, s in pairs]
            )
    # An insertion sort from the fastest axis on, in which C order wins when operands disagree.
    order: list[int] = []
    for axis in reversed(range(rank)):
        place = len(order)
        for position in reversed(range(len(order))):
            votes = [
                row[order[position]] > row[axis]
                for row in rows
                if row[axis] and row[order[position]]
            ]
            if not all(votes):
                break
            place = position if votes else place
        order.insert(place, axis)
    return order[::-1]


def arranged(value: Value, order: Sequence[int], operands: Sequence[NumPyValue] = ()) -> NumPyValue:
    """The new array whose axes, put in `order`, are `value`. `operands` decided that order."""
    if not value.shape:
        return TracedScalar(value)
    result = TracedArray.of(value)
    for x in operands:
        if isinstance(x, TracedArray) and not x.storage.layout_known and not is_c_ordered(x):
            result.storage.layout_known = is_one_dimensional(value.shape)
    return result if list(order) == sorted(order) else permuted(result, inverse(order))


def is_one_dimensional(shape: Shape) -> bool:
    return sum(size != 1 for size in shape) < 2


def c_ordered_if(value: Value, certain: bool) -> NumPyValue:
    """A new result that NumPy is `certain` to lay out in C order, or may lay out in any."""
    if not value.shape:
        return TracedScalar(value)
    result = TracedArray.of(value)
    result.storage.layout_known = certain or is_one_dimensional(value.shape)
    return result


def axis_order(order: str | None, x: NumPyValue) -> list[int]:
    """The axes of a copy of `x` in `order`, which is "C", "F", "A" or "K", slowest first."""
    letter = (order or "C").upper()
    if letter not in ("C", "F", "A", "K"):
        raise mirrored(ValueError, f"order must be one of 'C', 'F', 'A', or 'K' (got {order!r})")
    forward = list(range(x.ndim))
    if letter == "K":
        return memory_order([x], x.ndim)
    if letter == "A" and isinstance(x, TracedArray) and not is_contiguous(x):
        letter = "F" if is_contiguous(permuted(x, forward[::-1])) else "C"
    return forward[::-1] if letter == "F" else forward


def _view_or_copy(
    x: TracedArray, shape: Shape, shares: bool | None, real: ViewMaker
) -> TracedArray:
    x.storage.layout_sensitive = True
    if shares:
        return x.viewed(x.index_map.reshaped(shape))
    copy = Storage(reshaped(x.read(), shape))
    copy.layout_sensitive = True
    if shares is None:
        copy.derive(x, real)
    return TracedArray(copy, View.whole(shape))


def reshape(x: TracedArray, shape: Shape) -> TracedArray:
    """In C order, to a shape of the same size; a view exactly when NumPy's is."""
    if 0 in x.dims or 0 in shape:
        return TracedArray.of(reshaped(x.read(), shape))
    if is_one_dimensional(x.dims) or split_groups(x.dims, shape) is not None:
        return x.viewed(x.index_map.reshaped(shape))
    return _view_or_copy(x, shape, reshape_shares(x, shape), reshaped_view)


def reshape_shares(x: TracedArray, shape: Shape) -> bool | None:
    if is_contiguous(x):
        return True
    strides = strides_of(x)
    if strides is None:
        return None
    if _reshaped_strides(x.dims, strides, shape) is not None:
        return True
    return None if symbols_of(x.dims + strides + shape) else False


def contiguous(x: TracedArray, shape: Shape) -> TracedArray:
    """Like `reshape`, but a copy unless `x` is C-contiguous."""
    return _view_or_copy(x, shape, is_contiguous(x), _packed)


def _packed(real: Array, shape: tuple[int, ...]) -> Array | None:
    return real.reshape(shape) if real.flags.c_contiguous else None


def depend_on_layout() -> None:
    active_trace().layout_matters = True
