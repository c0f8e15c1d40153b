"""Lays the right operand of a contraction out in panels once, if it does not change.

A contraction with the attribute `panels` has a right operand whose axes are the batch, the panel,
the summed axes and the columns of a panel. Its right index leaves the result's last axis out.
"""

from __future__ import annotations

import numpy as np
from numpy.lib.stride_tricks import as_strided

from graphkiln.ir.core import Array, Value
from graphkiln.ir.graph import sources, views
from graphkiln.ir.graph.builder import GraphBuilder
from graphkiln.ir.recipes import aligned_zeros, contiguous, evaluated, repeatable
from graphkiln.ir.sizes import Shape, Size, ceildiv, coefficient, evaluate, product, symbols_of
from graphkiln.ir.symbols import mentioned_symbols
from graphkiln.lowering.kernels.contractions import Contraction, axes
from graphkiln.lowering.kernels.spaces import is_linear_view, source_index


def contents(value: Value) -> Array | None:
    """The elements of a constant, or of a view that repeats none of a constant's."""
    op = value.producer
    if op is None or op.kind is views.broadcast or mentioned_symbols(op):
        return None
    if isinstance(op.kind, views.View) and (source := contents(op.operands[0])) is not None:
        return evaluated(op, [source])
    return op.attrs["value"] if op.kind is sources.constant else None


def _batch_axes(form: Contraction, index: Shape) -> list[int]:
    names, kept = symbols_of(index), axes(len(form.shape) - 1)
    return [k for k, axis in enumerate(kept) if str(axis) in names and form.shape[k] != 1]


def _matrices(form: Contraction, batch: list[int]) -> list[int]:
    """The contraction's axes that make a stack of right matrices."""
    rank = len(form.shape)
    return [*batch, *range(rank, rank + len(form.summed)), rank - 1]


def constant_matrices(right: Value, form: Contraction) -> tuple[Array, list[int]] | None:
    """If it is constant, a view of the right operand as a stack of matrices, and its batch axes.

    The summed axes stay apart.
    """
    index = form.right_index
    while (op := right.producer) is not None and is_linear_view(op):
        right, index = op.operands[0], source_index(op, index)
    extents, offset = form.shape + form.summed, views.flat_offset(index, right.shape)
    batch, names = _batch_axes(form, (offset,)), list(map(str, axes(len(extents))))
    shape = [extents[axis] for axis in _matrices(form, batch)]
    if symbols_of([*shape, offset]).difference(names) or (known := contents(right)) is None:
        return None
    flat = contiguous(known).reshape(-1)
    if evaluate(product(shape), {}) > flat.size:
        return None
    strides = [coefficient(offset, names[axis]) * flat.itemsize for axis in _matrices(form, batch)]
    start = flat[evaluate(offset, dict.fromkeys(names, 0)) :]
    return as_strided(start, shape, strides, writeable=False), batch  # type: ignore[arg-type]


@repeatable
def in_panels(matrices: Array, batch: int, width: int) -> Array:
    """A flat array, with the first `batch` axes in front. Zeros fill up the last panel."""
    *others, columns = matrices.shape
    shape = (*others[:batch], -(-columns // width), *others[batch:], width)
    size = int(np.prod(shape)) * matrices.itemsize
    packed = aligned_zeros(size).view(matrices.dtype).reshape(shape)
    for panel, first in zip(np.moveaxis(packed, batch, 0), range(0, columns, width), strict=True):
        panel[..., : columns - first] = matrices[..., first : first + width]
    return packed.reshape(-1)


def emit_panels(b: GraphBuilder, matrix: Value, width: int) -> Value:
    """The panels of a matrix that is known only at run time, and that fills them all."""
    depth, columns = matrix.shape
    split = b.emit(views.reshape, matrix, shape=(depth, columns // width, width))
    turned = b.emit(views.transpose, split, order=(1, 0, 2))
    # Merging axes is what puts the elements in this order in memory.
    return b.emit(views.reshape, turned, shape=(turned.type.size,))


def reading_panels(form: Contraction, batch: list[int], width: int) -> Contraction:
    """`form` for a flat right operand that holds panels."""
    extents, index = form.shape + form.summed, axes(len(form.shape + form.summed))
    *outer, _ = _matrices(form, batch)
    shape: list[Size] = [*(extents[axis] for axis in outer), width]
    at: list[Size] = [*(index[axis] for axis in outer), 0]
    shape.insert(len(batch), ceildiv(form.shape[-1], width))
    at.insert(len(batch), 0)
    return form._replace(right_index=(views.flat_offset(tuple(at), tuple(shape)),))
