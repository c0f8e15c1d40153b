"""Sequences and optionals inside a graph. A sequence is a list, which a Loop can make grow."""

from __future__ import annotations

import numpy as np

from graphkiln.formats.imported import SizesNeededError
from graphkiln.formats.onnx.ops.common import along, only
from graphkiln.formats.onnx.ops.registry import Ints, Raw, Tensor, op
from graphkiln.formats.onnx.ops.shapes import split
from graphkiln.formats.onnx.values import integers, of_sizes, traced
from graphkiln.frontend.control import growing
from graphkiln.frontend.control.undecided import is_growing, length_of
from graphkiln.frontend.numpy_ops.arguments import as_axis
from graphkiln.frontend.tensor.backend import require
from graphkiln.frontend.values import from_size


@op("SequenceEmpty", ignores=("dtype",))
@op("SequenceConstruct")
def construct(*items: Raw) -> Raw:
    return list(items)


@op("SequenceLength")
def length(sequence: Raw) -> Raw:
    return of_sizes([length_of(sequence)], ())


@op("SequenceAt")
def at(sequence: Raw, position: Ints) -> Raw:
    index = only(position, "position")
    if type(index) is int and not is_growing(sequence):
        return sequence[index]
    items = traced(sequence)
    if not is_growing(items) and len({item.type for item in items}) > 1:
        return growing.choose_item(items, index)
    return growing.get_item(items, index)


@op("SequenceInsert")
def insert(sequence: Raw, item: Raw, position: Ints | None = None) -> Raw:
    if position is None:
        return [*sequence, item]
    index, size = only(position, "position"), from_size(length_of(sequence))
    require((-size <= index) & (index <= size), "the position is outside the sequence")
    if type(index) is int and not is_growing(sequence):
        return [*sequence[:index], item, *sequence[index:]]
    items = traced(sequence)
    growing.insert(items, index, traced(item))
    return items


@op("SequenceErase")
def erase(sequence: Raw, position: Ints | None = None) -> Raw:
    index, items = only(position or [-1], "position"), traced(sequence)
    if type(index) is int and not is_growing(items):
        del items[index]
    else:
        growing.pop(items, index)
    return items


@op("SplitToSequence")
def split_to_sequence(x: Raw, sizes: Raw | None = None, *, axis: int, keepdims: int) -> Raw:
    x = traced(x)
    axis, parts = as_axis(axis, x.ndim), [1] if sizes is None else integers(sizes)
    if sizes is not None and sizes.shape:
        return list(split(x, parts, axis=axis, outputs=len(parts)))
    size, (each,) = x.shape[axis], parts
    if type(size) is not int or type(each) is not int:
        raise SizesNeededError(
            "the length of the sequence that SplitToSequence gives is not known until it runs"
        )
    require(each > 0, "the size of the parts must be positive")
    pieces = [x[along(axis, slice(start, start + each))] for start in range(0, size, each)]
    return [piece.squeeze(axis) for piece in pieces] if sizes is None and not keepdims else pieces


@op("ConcatFromSequence")
def concat(sequence: Raw, *, axis: int, new_axis: int) -> Tensor:
    items = traced(sequence)
    if not is_growing(items):
        return (np.stack if new_axis else np.concatenate)(items, axis)
    require(from_size(length_of(items)) > 0, "the sequence is empty")
    stack = growing.with_array(items, lambda array: array, may_be_empty=False)
    axis = as_axis(axis, stack.ndim - 1 + new_axis)
    stack = np.moveaxis(stack, 0, axis)
    if new_axis:
        return stack
    shape = stack.shape
    return stack.reshape(*shape[:axis], shape[axis] * shape[axis + 1], *shape[axis + 2 :])


@op("Optional", ignores=("type",))
def optional(value: Raw = None) -> Raw:
    return value


@op("OptionalHasElement")
def has_element(value: Raw = None) -> Raw:
    return np.array(value is not None)


@op("OptionalGetElement")
def get_element(value: Raw) -> Raw:
    require(value is not None, "the optional is empty")
    return value
