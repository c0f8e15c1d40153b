"""One form for matrix products and convolutions: a sum of products of elements at linear indices.

Its primitives last only from `decompose` until kernels are formed, so no dialect has them.
"""

from __future__ import annotations

from typing import Any, NamedTuple, NoReturn

from graphkiln.ir.core import Op, Value
from graphkiln.ir.graph import convolution, reductions, views
from graphkiln.ir.graph.builder import GraphBuilder
from graphkiln.ir.graph.convolution import Geometry, per_group
from graphkiln.ir.graph.primitive import Primitive
from graphkiln.ir.sizes import Shape, Size, minimum, substitute, symbol
from graphkiln.ir.types import DType, TensorType

Padding = tuple[tuple[Size, Size], ...]


class Contraction(NamedTuple):
    """`result[i] = sum over j of left[left_index] * right[right_index]`.

    Both indices are linear in `axes(shape + summed)`, which stand for `i` and then `j`. The left
    one may leave each axis of its array by as much as `padding` says, before and after.
    """

    shape: Shape
    summed: Shape
    left_index: Shape
    right_index: Shape
    padding: Padding


def axes(count: int) -> Shape:
    return tuple(symbol(f"@{axis}") for axis in range(count))


def locate(index: Shape, at: Shape) -> Shape:
    """`index`, with `at` in the place of `axes`."""
    values = {f"@{axis}": position for axis, position in enumerate(at)}
    return tuple(substitute(position, values) for position in index)


def _never_interpreted(*_: object, **__: object) -> NoReturn:
    raise NotImplementedError


def _contract_type(*_: TensorType, form: Contraction, dtype: DType, **__: Any) -> TensorType:
    return TensorType(form.shape, dtype)


# Becomes `kernel.contract`, which gets any attributes beyond `form` and `dtype` as they are.
contract = Primitive("contract", _contract_type, _never_interpreted, None)


def _attend_type(*operands: TensorType, order: tuple[int, ...], **_: Any) -> TensorType:
    queries, _keys, values, *_others = operands
    shape = (*queries.shape[:-1], values.shape[-1])
    return TensorType(tuple(shape[axis] for axis in order), queries.dtype)


# `weights @ values` with its axes in `order`, which becomes `kernel.attend`. The block `program`
# takes `queries @ keys` and the other operands, and yields the weights. It mentions `sizes`.
attend = Primitive("attend", _attend_type, _never_interpreted, None)

# An array of `shape` whose elements are those of the operand at `index`, which may repeat.
remap = views.View(
    "remap",
    lambda x, *, shape, index: TensorType(shape, x.dtype),
    _never_interpreted,
    lambda at, source, *, shape, index: locate(index, at),
    None,
)

# Like `remap`, except that `index` may leave the operand by `padding`, where it finds `fill`.
remap_padded = Primitive(
    "remap_padded", lambda x, *, shape, **_: TensorType(shape, x.dtype), _never_interpreted, None
)


def contracted(
    b: GraphBuilder, op: Op, left: Value, right: Value, form: Contraction, **attrs: object
) -> Value:
    """The result of `op`, as a contraction in its dtype of operands that may be narrower."""
    sums = b.emit(contract, left, right, form=form, dtype=op.result.dtype, **attrs)
    return b.reshape(sums, op.result.shape)


def padded_axes(padding: Padding) -> list[int]:
    return [axis for axis, widths in enumerate(padding) if widths != (0, 0)]


def contraction_of(op: Op) -> Contraction:
    """The form of a `matmul`, `convolve` or `convolve_filter`. Groups have an axis of their own."""
    left, right = (operand.shape for operand in op.operands)
    if op.kind is reductions.matmul:
        *batch, row, column, k = axes(len(left) + 1)
        indices = (*batch, row, k), (*batch, k, column)
        return Contraction(op.result.shape, left[-1:], *indices, ((0, 0),) * len(left))
    rank, groups, geometry = len(left) - 2, op.attrs["groups"], Geometry.of(op.attrs)
    is_forward = op.kind is convolution.convolve
    filter_, y = (right, op.result.shape) if is_forward else (op.result.shape, right)
    inputs, outputs = filter_[-2], per_group(filter_[-1], groups)
    # The two differ only in which of these are summed.
    places, taps = y[:-1], filter_[:-1]
    kept, summed = (places, taps) if is_forward else (taps, places)
    index = axes(2 * rank + 4)
    kept_at, (group, output), summed_at = (
        index[: rank + 1],
        index[rank + 1 : rank + 3],
        index[rank + 3 :],
    )
    place, tap = (kept_at, summed_at) if is_forward else (summed_at, kept_at)
    return Contraction(
        (*kept, groups, outputs),
        summed,
        (place[0], *geometry.positions(place[1:], tap[:-1]), group * inputs + tap[-1]),
        (*summed_at, group * outputs + output),
        needed_padding(geometry, left[1:-1], filter_[:-2], y[1:-1]),
    )


def transposed(form: Contraction) -> Contraction:
    """The form of `right.T @ left.T`, from that of the `matmul` `left @ right`."""
    *batch, row, column, k = axes(len(form.shape) + 1)
    *others, rows, columns = form.shape
    indices = (*batch, k, row), (*batch, column, k)
    return Contraction((*others, columns, rows), form.summed, *indices, form.padding)


def needed_padding(geometry: Geometry, inputs: Shape, window: Shape, outputs: Shape) -> Padding:
    """For all axes of the input, without the padding that is known to lie under no window."""
    after = (
        minimum(high, max(reach, 0)) if isinstance(reach, int) else high
        for reach, high in zip(
            geometry.overhang(inputs, window, outputs), geometry.high, strict=True
        )
    )
    return ((0, 0), *zip(geometry.low, after, strict=True), (0, 0))
