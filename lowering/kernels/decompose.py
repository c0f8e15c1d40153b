"""Turns products, convolutions and pooling into contractions, or into reductions that fuse.

A contraction gets a schedule of its own. It is made wherever a register tile suits the shapes.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable

from graphkiln.ir.core import Array, Module, Op, Value, free_values
from graphkiln.ir.floats import is_half, working_dtype
from graphkiln.ir.graph import convolution, elementwise, indexing, reductions, views
from graphkiln.ir.graph.convolution import Geometry
from graphkiln.ir.loops.halves import widens_quickly
from graphkiln.ir.recipes import contiguous, converted
from graphkiln.ir.sizes import Shape, Size, product, symbols_of
from graphkiln.ir.target import Target
from graphkiln.ir.types import FLOAT32, register_type
from graphkiln.lowering.kernels.contractions import (
    Contraction,
    Padding,
    axes,
    contract,
    contracted,
    contraction_of,
    needed_padding,
    padded_axes,
    remap,
    remap_padded,
    transposed,
)
from graphkiln.lowering.kernels.fusion import is_fusible
from graphkiln.lowering.kernels.groups import (
    along_groups,
    has_small_groups,
    with_groups_first,
    with_groups_last,
)
from graphkiln.lowering.kernels.halves import as_computed, as_stored
from graphkiln.lowering.kernels.phases import by_phases, window_at
from graphkiln.lowering.kernels.spaces import is_linear_view
from graphkiln.lowering.kernels.weights import (
    constant_matrices,
    contents,
    emit_panels,
    in_panels,
    reading_panels,
)
from graphkiln.lowering.kernels.winograd import in_whole_tiles, suits_winograd, transformed_filter
from graphkiln.lowering.loops.blocking import choose_tile
from graphkiln.lowering.optimize.fold import constant_of
from graphkiln.lowering.optimize.prune import prune
from graphkiln.lowering.optimize.rewriter import Rewriter, Rules

_RULES = Rules()

# Below these, packing and passing sums through scratch cost more than a tile saves.
_SHORTEST_SUM, _SMALLEST_PANEL, _FEWEST_MULTIPLICATIONS = 4, 32, 1024
# A smaller matrix is read quickly enough by a reduction.
_SHORTEST_STREAMED_SIDE, _SMALLEST_STREAMED = 128, 1 << 16
# In vectors. Then adding up the lanes at its end costs little.
_LONG_COLUMN = 16
# In L2 caches. A larger matrix is packed in each pass of a loop, which needs no copy of it all.
_LARGEST_EARLY_COPY = 4


def decompose(module: Module, target: Target) -> Module:
    if not any(op.kind in _RULES for op in module.entry.body.walk()):
        return module
    return prune(_Decomposer(target).rewrite(module))


class _Decomposer(Rewriter):
    def __init__(self, target: Target) -> None:
        # A convolution and the gradient of its filter share their padded input.
        super().__init__([_RULES], share=True)
        self.target = target
        # The constants that have been laid out anew, each once however often it is used.
        self.rearranged: dict[Hashable, tuple[Array, Array]] = {}
        self.packed_before_a_loop: set[Value] = set()

    def rearrange(self, array: Array, layout: Hashable, make: Callable[[Array], Array]) -> Value:
        """Equal views of one constant share a copy, however the graph spells them."""
        key = (array.ctypes.data, array.shape, array.strides, layout)
        if key not in self.rearranged:
            # The original stays too, so that no other array gets its address.
            self.rearranged[key] = array, make(array)
        return self.constant(self.rearranged[key][1])

    def factor(self, x: Value) -> Value:
        """An operand as a product reads it. Constant halves are widened now if that is slow."""
        x = as_stored(self, x)
        if not is_half(x.dtype) or widens_quickly(register_type(x.dtype), self.target):
            return x
        return self.in_float32(x)

    def in_float32(self, x: Value) -> Value:
        """Only a constant is changed."""
        op = x.producer
        if op and isinstance(op.kind, views.View):
            inner = self.in_float32(op.operands[0])
            return x if inner is op.operands[0] else self.emit(op.kind, inner, **op.attrs)
        known = constant_of(x)
        return x if known is None else self.rearrange(known, "wide", _widened)

    def panel_width(self, matrix: Value, columns: Size) -> int:
        return choose_tile(working_dtype(matrix.dtype), 1, columns, self.target).columns

    def _loop(self, op: Op, operands: list[Value]) -> list[Value]:
        outer, from_outside = set(self.packed_before_a_loop), set(free_values(op))
        for inner in op.regions[0].ops:
            if inner.kind is reductions.matmul and inner.operands[1] in from_outside:
                matrix = self.factor(self._new[inner.operands[1]])
                if _suits_a_tile(contraction_of(inner), self.target) and self._packs_early(matrix):
                    # The product asks for these panels again, and so shares them.
                    emit_panels(self, matrix, self.panel_width(matrix, matrix.shape[1]))
                    self.packed_before_a_loop.add(matrix)
        results = super()._loop(op, operands)
        self.packed_before_a_loop = outer
        return results

    def _packs_early(self, matrix: Value) -> bool:
        size, columns = matrix.type.size, matrix.shape[-1]
        if matrix.type.rank != 2 or not isinstance(size, int) or contents(matrix) is not None:
            return False
        is_small = size * matrix.dtype.itemsize <= _LARGEST_EARLY_COPY * self.target.l2_bytes
        return is_small and columns % self.panel_width(matrix, columns) == 0


def _widened(array: Array) -> Array:
    return converted(array, FLOAT32)


def _decomposer(b: Rewriter) -> _Decomposer:
    assert isinstance(b, _Decomposer)
    return b


def _suits_a_tile(form: Contraction, target: Target) -> bool:
    if target.bare_metal:
        # It has no room for a tile's code, nor for packed copies.
        return False
    in_right = symbols_of(form.right_index)
    *others, (columns, _) = zip(form.shape, axes(len(form.shape)), strict=True)
    rows = product(n for n, axis in others if in_right.isdisjoint(symbols_of((axis,))))
    summed = product(form.summed)
    needs = (
        (rows, 2),
        (columns, 2),
        (summed, _SHORTEST_SUM),
        (summed * columns, _SMALLEST_PANEL),
        (rows * summed * columns, _FEWEST_MULTIPLICATIONS),
    )
    return not any(isinstance(size, int) and size < least for size, least in needs)


@_RULES.on(reductions.matmul)
def multiply_matrices(b: Rewriter, op: Op) -> Value:
    left, right = map(_decomposer(b).factor, op.operands)
    if _suits_a_tile(form := contraction_of(op), _decomposer(b).target):
        return _tiled(_decomposer(b), op, form)
    if not _decomposer(b).target.bare_metal and op.result.dtype.kind == "f":
        if form.shape[-2] == 1 and _is_worth_streaming(right):
            return contracted(b, op, left, _by_columns(_decomposer(b), right, form), form)
        if form.shape[-1] == 1 and _is_worth_streaming(left):
            return contracted(b, op, right, left, transposed(form))
    rank, shape = left.type.rank, (*left.shape, right.shape[-1])
    right = _by_columns(_decomposer(b), right, form)
    left = b.emit(views.broadcast, left, shape=shape, axes=tuple(range(rank)))
    right = b.emit(views.broadcast, right, shape=shape, axes=(*range(rank - 2), rank - 1, rank))
    products = _products(b, left, right)
    return b.emit(reductions.reduce, products, combine="add", axes=(rank - 1,))


def _products(b: Rewriter, left: Value, right: Value) -> Value:
    return b.emit(elementwise.multiply, as_computed(b, left), as_computed(b, right))


def _is_worth_streaming(matrices: Value) -> bool:
    """For a product with a vector. Matrices that are yet to be computed fuse with a reduction."""
    source, (*_, rows, columns) = matrices.producer, matrices.shape
    while source is not None and is_linear_view(source):
        source = source.operands[0].producer
    needs = (
        (rows, _SHORTEST_STREAMED_SIDE),
        (columns, _SHORTEST_STREAMED_SIDE),
        (rows * columns, _SMALLEST_STREAMED),
    )
    is_small = any(isinstance(size, int) and size < least for size, least in needs)
    return not is_small and (source is None or not is_fusible(source))


def _by_columns(b: _Decomposer, right: Value, form: Contraction) -> Value:
    """A constant matrix with its long columns contiguous, so that their sums need no scratch."""
    known = None if b.target.bare_metal else constant_matrices(right, form)
    if (
        known is None
        or known[1]
        or len(known[0]) < _LONG_COLUMN * b.target.lanes(working_dtype(right.dtype).itemsize)
    ):
        return right
    matrix, rank = known[0], right.type.rank
    turned = b.rearrange(matrix.T, "dense", contiguous)
    turned = b.emit(views.transpose, turned, order=(1, 0))
    return b.emit(views.broadcast, turned, shape=right.shape, axes=(rank - 2, rank - 1))


@_RULES.on(convolution.convolve, convolution.convolve_filter)
def convolve(b: Rewriter, op: Op) -> Value:
    b, form = _decomposer(b), contraction_of(op)
    lanes = 0 if b.target.bare_metal else b.target.lanes(op.result.dtype.itemsize)
    if op.kind is convolution.convolve and has_small_groups(form, lanes):
        left, right = (with_groups_last(b, b.factor(x), form.shape[-2]) for x in op.operands)
        sums = with_groups_first(b, _reduced(b, left, right, along_groups(form)))
    else:
        sums = _evaluate(b, op, form)
    return b.reshape(sums, op.result.shape)


@_RULES.on(convolution.convolve_transposed)
def convolve_transposed(b: Rewriter, op: Op) -> Value:
    return by_phases(b, op, lambda form: _evaluate(_decomposer(b), op, form))


def _tiled(b: _Decomposer, op: Op, form: Contraction) -> Value:
    (left, right), dtype = map(b.factor, op.operands), op.result.dtype
    width = b.panel_width(right, form.shape[-1])
    attrs = {"panels": width}
    if (known := constant_matrices(right, form)) is not None:
        matrices, batch = known
        if suits_winograd(op, matrices, b.target):
            right = b.rearrange(
                matrices, "winograd", lambda x: in_panels(transformed_filter(x), 0, width)
            )
            left, form = op.operands[0], in_whole_tiles(form)
            return b.emit(contract, left, right, form=form, dtype=dtype, winograd=True, **attrs)
        right = b.rearrange(matrices, len(batch), lambda x: in_panels(x, len(batch), width))
        form = reading_panels(form, batch, width)
    elif right in b.packed_before_a_loop and op.kind is reductions.matmul:
        right, form = emit_panels(b, right, width), reading_panels(form, [], width)
    else:
        attrs = {}
    left, index = _padded(b, left, form.left_index, form.padding, 0)
    form = form._replace(left_index=index, padding=())
    return b.emit(contract, left, right, form=form, dtype=dtype, **attrs)


def _evaluate(b: _Decomposer, op: Op, form: Contraction) -> Value:
    if _suits_a_tile(form, b.target):
        return _tiled(b, op, form)
    return _reduced(b, b.factor(op.operands[0]), b.factor(op.operands[1]), form)


def _reduced(b: _Decomposer, left: Value, right: Value, form: Contraction) -> Value:
    if (known := contents(right)) is not None and constant_of(right) is None:
        right = b.rearrange(known, "dense", contiguous)
    shape = form.shape + form.summed
    left = _windows(b, left, shape, form.left_index, form.padding, 0)
    right = b.emit(remap, right, shape=shape, index=form.right_index)
    products, summed = _products(b, left, right), range(len(form.shape), len(shape))
    return b.emit(reductions.reduce, products, combine="add", axes=tuple(summed))


@_RULES.on(convolution.pool)
def pool(b: Rewriter, op: Op) -> Value:
    (x,), geometry, combine = op.operands, Geometry.of(op.attrs), op.attrs["combine"]
    window, sizes, rank = op.attrs["window"], op.attrs["sizes"], len(geometry.low)
    match x.producer:
        case Op(elementwise.cast, [source]) if combine == "add" and source.dtype.itemsize == 1:
            # Windows are read from memory, where bytes can stay bytes.
            x = source
    item, *places = axes(2 * rank + 2)
    outputs, channel, taps = tuple(places[:rank]), places[rank], tuple(places[rank + 1 :])
    elements = _windows(
        b,
        x,
        op.result.shape + window,
        (item, *geometry.positions(outputs, taps), channel),
        needed_padding(geometry, x.shape[1:-1], window, sizes),
        reductions.identity(combine, x.dtype),
    )
    if elements.dtype != op.result.dtype:
        elements = b.emit(elementwise.cast, elements, dtype=op.result.dtype)
    combined = tuple(range(rank + 2, 2 * rank + 2))
    return b.emit(reductions.reduce, elements, combine=combine, axes=combined)


def _windows(
    b: Rewriter, x: Value, shape: Shape, index: Shape, padding: Padding, fill: float
) -> Value:
    """Testing for the padding is cheap if it is the same test for a whole vector of channels."""
    target, channels = _decomposer(b).target, x.shape[-1]
    few_channels = isinstance(channels, int) and channels < target.lanes(x.dtype.itemsize)
    if padded_axes(padding) and (target.bare_metal or not few_channels):
        return b.emit(remap_padded, x, shape=shape, index=index, padding=padding, fill=fill)
    x, index = _padded(b, x, index, padding, fill)
    return b.emit(remap, x, shape=shape, index=index)


def _padded(
    b: Rewriter, x: Value, index: Shape, padding: Padding, fill: float
) -> tuple[Value, Shape]:
    """`x` inside its padding, and `index` for that. What computes `x` can write it there."""
    if not padded_axes(padding):
        return x, index
    lows = tuple(low for low, _ in padding)
    shape = tuple(low + n + high for n, (low, high) in zip(x.shape, padding, strict=True))
    frame = b.emit(views.broadcast, b.constant(fill, x.dtype), shape=shape, axes=())
    moved = tuple(at + low for at, low in zip(index, lows, strict=True))
    return b.emit(indexing.update, frame, x, **window_at(lows, x.shape)), moved
