"""Matrix products and their kin, all of which become `matmul` or an elementwise product."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from graphkiln.frontend.errors import mirrored
from graphkiln.frontend.numpy_ops import layout
from graphkiln.frontend.numpy_ops.arguments import as_axes, as_sequence, delivered
from graphkiln.frontend.numpy_ops.broadcasting import broadcast_shapes, replaced, resized, stretched
from graphkiln.frontend.numpy_ops.registry import implements, in_numpy
from graphkiln.frontend.numpy_ops.shapes import expand_dims, flatten, moveaxis
from graphkiln.frontend.numpy_ops.ufuncs import apply_ufunc, loop_dtypes
from graphkiln.frontend.values import NumPyValue, Term, TracedArray
from graphkiln.frontend.values.array import array_or_scalar
from graphkiln.frontend.values.base import shape_text
from graphkiln.frontend.values.convert import as_ndarray, static_int
from graphkiln.frontend.values.terms import reshaped, spread
from graphkiln.ir.core import Value
from graphkiln.ir.floats import working_dtype
from graphkiln.ir.graph import reductions
from graphkiln.ir.sizes import Size, product
from graphkiln.ir.types import BOOL, FLOAT32, DType


def _multiply_matrices(x: Value, y: Value, dtype: DType) -> Value:
    # A sum of products of bools is positive in float32, however it is rounded, if any is true.
    working = FLOAT32 if dtype == BOOL else working_dtype(dtype)
    left, right = (Term(value).cast(dtype).cast(working) for value in (x, y))
    return left.apply(reductions.matmul, right).cast(dtype).value


def _misaligned(name: str, x: NumPyValue, y: NumPyValue) -> str:
    return f"{name}: shapes {shape_text(x.dims)} and {shape_text(y.dims)} not aligned"


def _batched(
    ufunc: np.ufunc,
    operands: list[TracedArray],
    vectors: tuple[bool, bool],
    out: Any,
    **options: Any,
) -> NumPyValue:
    """The product of stacks of matrices, or of rows and columns where `vectors` says so."""
    x, y = operands
    problem = _misaligned(ufunc.__name__, x, y)
    if x.ndim < 2 - vectors[0] or y.ndim < 2 - vectors[1]:
        raise mirrored(ValueError, f"{problem}: an operand does not have enough dimensions")
    dtype = loop_dtypes(ufunc, operands, **options)[2]
    x = expand_dims(x, -2) if vectors[0] else x
    y = expand_dims(y, -1) if vectors[1] else y
    if isinstance(y.dims[-2], int):
        x = resized(x, replaced(x.dims, x.ndim - 1, y.dims[-2]), problem)
    y = resized(y, replaced(y.dims, y.ndim - 2, x.dims[-1]), problem)
    batch = broadcast_shapes([x.dims[:-2], y.dims[:-2]], shown=[z.dims for z in operands])
    left, right = (Term(stretched(z, batch + z.dims[-2:]).read()) for z in (x, y))
    # These two conjugate their vector on the left, and `matmul` does not.
    left = left.conjugate() if ufunc.__name__ in ("vecdot", "vecmat") else left
    value = _multiply_matrices(left.value, right.value, dtype)
    core = tuple(n for n, vector in zip(value.shape[-2:], vectors, strict=True) if not vector)
    in_c_order = len(batch) < 2 or all(map(layout.is_c_ordered, operands))
    result = layout.c_ordered_if(reshaped(value, batch + core), in_c_order)
    return delivered(result, out, options["casting"])


@implements(np.matmul, np.linalg.matmul)
def matmul(
    x1: Any, x2: Any, /, out: Any = None, *, dtype: Any = None, casting: Any = "same_kind"
) -> Any:
    x, y = as_ndarray(x1), as_ndarray(x2)
    return _batched(np.matmul, [x, y], (x.ndim < 2, y.ndim < 2), out, dtype=dtype, casting=casting)


@implements(np.vecdot, np.linalg.vecdot)
def vecdot(
    x1: Any,
    x2: Any,
    /,
    out: Any = None,
    *,
    axis: Any = -1,
    dtype: Any = None,
    casting: Any = "same_kind",
) -> Any:
    operands = [moveaxis(x, axis, -1) for x in (x1, x2)]
    return _batched(np.vecdot, operands, (True, True), out, dtype=dtype, casting=casting)


def _register_matrix_and_vector(ufunc: np.ufunc) -> None:
    vectors = (ufunc.__name__ == "vecmat", ufunc.__name__ == "matvec")

    @implements(ufunc)
    def ours(
        x1: Any, x2: Any, /, out: Any = None, *, dtype: Any = None, casting: Any = "same_kind"
    ) -> Any:
        operands = [as_ndarray(x1), as_ndarray(x2)]
        return _batched(ufunc, operands, vectors, out, dtype=dtype, casting=casting)


for _ufunc in in_numpy("matvec", "vecmat"):
    _register_matrix_and_vector(_ufunc)


class Labelled(NamedTuple):
    """An array with a different label for each axis."""

    array: TracedArray
    labels: list[Hashable]

    @property
    def sizes(self) -> dict[Hashable, Size]:
        return dict(zip(self.labels, self.array.dims, strict=True))

    def ordered(self, labels: Sequence[Hashable]) -> TracedArray:
        """Those of `labels` that it has, which must be all of its own, in that order."""
        return layout.permuted(
            self.array, [self.labels.index(k) for k in labels if k in self.labels]
        )

    def read(self, labels: Sequence[Hashable], sizes: dict[Hashable, Size]) -> Value:
        """Its contents with the axes `labels`, repeated along those that it lacks."""
        own = [place for place, label in enumerate(labels) if label in self.labels]
        return spread(self.ordered(labels).read(), tuple(sizes[k] for k in labels), own)

    def mergeable_tail(self, labels: list[Hashable]) -> list[Hashable]:
        """The longest end of `labels` whose axes become one without a copy."""
        for start in range(len(labels) - 1):
            others = [k for k in self.labels if k not in labels[start:]]
            x = self.ordered(others + labels[start:])
            merged = (*x.dims[: len(others)], product(x.dims[len(others) :]))
            if layout.is_contiguous(x) and layout.reshape_shares(x, merged):
                return labels[start:]
        return labels[-1:]


def contract(x: Labelled, y: Labelled, summed: Sequence[Hashable], dtype: DType) -> Labelled:
    """The product of two arrays, summed over some of the labels that they share."""
    sizes = x.sizes | y.sizes
    shared = [k for k in x.labels if k in y.labels and k not in summed]
    rows = [k for k in x.labels if k not in y.labels]
    columns = [k for k in y.labels if k not in x.labels]
    if not summed:
        labels = x.labels + columns
        left, right = (
            Term(z.read(labels, sizes) if z.labels else z.array.read()).cast(dtype) for z in (x, y)
        )
        return Labelled(
            TracedArray.of((left & right if dtype == BOOL else left * right).value), labels
        )
    # Axes that cannot join the rows or the columns without a copy become batch axes.
    matrix_rows, matrix_columns = x.mergeable_tail(rows), y.mergeable_tail(columns)
    batch = shared + [k for k in rows + columns if k not in matrix_rows + matrix_columns]

    def matrices(z: Labelled, *groups: Sequence[Hashable]) -> Value:
        value = z.read([*batch, *groups[0], *groups[1]], sizes)
        merged = tuple(product(sizes[k] for k in group) for group in groups)
        return reshaped(value, value.shape[: len(batch)] + merged)

    value = _multiply_matrices(
        matrices(x, matrix_rows, summed), matrices(y, summed, matrix_columns), dtype
    )
    labels = batch + matrix_rows + matrix_columns
    return Labelled(TracedArray.of(reshaped(value, tuple(sizes[k] for k in labels))), labels)


def _sum_product(name: str, x: TracedArray, y: TracedArray, pairs: list[tuple[int, int]]) -> Value:
    """The other axes of `x` and then of `y`, with a sum over each pair of their axes."""
    partner = {second: first for first, second in pairs}
    fitted = tuple(x.dims[partner[k]] if k in partner else n for k, n in enumerate(y.dims))
    left = Labelled(x, list(range(x.ndim)))
    right_labels: list[Hashable] = [partner.get(k, x.ndim + k) for k in range(y.ndim)]
    right = Labelled(resized(y, fitted, _misaligned(name, x, y)), right_labels)
    summed = sorted(partner.values())
    result = contract(left, right, summed, np.result_type(x.dtype, y.dtype))
    return result.ordered([k for k in left.labels + right.labels if k not in summed]).read()


@implements(np.dot, method="dot")
def dot(a: Any, b: Any, out: Any = None) -> NumPyValue:
    x, y = as_ndarray(a), as_ndarray(b)
    if not x.dims or not y.dims:
        return delivered(apply_ufunc(np.multiply, x, y), out, "no")
    pair = (x.ndim - 1, max(y.ndim - 2, 0))
    return delivered(array_or_scalar(_sum_product("dot", x, y, [pair])), out, "no")


@implements(np.inner)
def inner(a: Any, b: Any, /) -> Any:
    x, y = as_ndarray(a), as_ndarray(b)
    if not x.dims or not y.dims:
        return dot(x, y)
    return array_or_scalar(_sum_product("inner", x, y, [(x.ndim - 1, y.ndim - 1)]))


@implements(np.vdot)
def vdot(a: Any, b: Any, /) -> NumPyValue:
    return dot(flatten(a).conj(), flatten(b))


@implements(np.tensordot, np.linalg.tensordot)
def tensordot(a: Any, b: Any, axes: Any = 2) -> TracedArray:
    x, y = as_ndarray(a), as_ndarray(b)
    if len(sides := as_sequence(axes)) == 1:
        count = static_int(axes, "as a number of axes")
        sides = [range(-count, 0), range(count)]
    first, second = as_axes(sides[0], x.ndim), as_axes(sides[1], y.ndim)
    if len(first) != len(second):
        raise mirrored(ValueError, "shape-mismatch for sum")
    return TracedArray.of(_sum_product("tensordot", x, y, list(zip(first, second, strict=True))))


@implements(np.outer)
def outer(a: Any, b: Any, out: Any = None) -> Any:
    return apply_ufunc(np.multiply, expand_dims(flatten(a), 1), flatten(b), out=out)


@implements(np.kron)
def kron(a: Any, b: Any) -> Any:
    x, y = as_ndarray(a), as_ndarray(b)
    rank = max(x.ndim, y.ndim)
    x, y = (expand_dims(z, range(rank - z.ndim)) for z in (x, y))
    shape = tuple(n * m for n, m in zip(x.dims, y.dims, strict=True))
    blocks = expand_dims(x, range(1, 2 * rank, 2)) * expand_dims(y, range(0, 2 * rank, 2))
    return array_or_scalar(reshaped(blocks.read(), shape))
