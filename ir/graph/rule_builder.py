"""The builder that gradient rules emit their ops with."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from graphkiln.ir.core import Attrs, Block, Value
from graphkiln.ir.floats import working_dtype
from graphkiln.ir.graph import control, elementwise, indexing, reductions, sources, views
from graphkiln.ir.graph.builder import GraphBuilder
from graphkiln.ir.graph.formula import Formula
from graphkiln.ir.sizes import Shape, Size, Symbolic
from graphkiln.ir.types import INT64, DType, TensorType, scalar_type


class RuleBuilder(GraphBuilder):
    """`fresh_symbol()` gives a symbol that the function does not have yet.

    `masked` tells a rule that its cotangent may have zeros from the unchosen arm of a `select`,
    so that infinities and NaN in the operands may be harmless and must not spread.
    """

    def __init__(self, block: Block, fresh_symbol: Callable[[], Symbolic]) -> None:
        super().__init__(block)
        self.fresh_symbol = fresh_symbol
        self.masked = False

    def formula(self, value: Value) -> Formula:
        return Formula(self, value)

    def apply(self, name: str, *operands: Value) -> Value:
        return self.emit(elementwise.ELEMENTWISE[name], *operands)

    def size(self, size: Size) -> Value:
        if isinstance(size, int):
            return self.constant(size, INT64)
        return self.emit(sources.size, value=size)

    def bind(self, value: Value) -> Symbolic:
        symbol = self.fresh_symbol()
        self.add(control.bind, [value], symbol=symbol.name)
        return symbol

    def full(self, type_: TensorType, number: float) -> Value:
        return self.spread(self.constant(number, type_.dtype), type_.shape)

    def empty(self, shape: Shape, dtype: DType) -> Value:
        if not shape:
            return self.constant(0, dtype)
        return self.emit(sources.empty, shape=shape, dtype=dtype)

    def cast(self, x: Value, dtype: DType) -> Value:
        return x if x.dtype == dtype else self.emit(elementwise.cast, x, dtype=dtype)

    def spread(self, x: Value, shape: Shape, axes: Sequence[int] = ()) -> Value:
        return x if x.shape == shape else self.emit(views.broadcast, x, shape=shape, axes=(*axes,))

    def transpose(self, x: Value, order: Sequence[int]) -> Value:
        if (op := x.producer) is not None and op.kind is views.transpose:
            x, order = op.operands[0], [op.attrs["order"][k] for k in order]
        return x if [*order] == sorted(order) else self.emit(views.transpose, x, order=(*order,))

    def transpose_matrices(self, x: Value) -> Value:
        *batch, rows, columns = range(x.type.rank)
        return self.transpose(x, (*batch, columns, rows))

    def sum(self, x: Value, axes: Sequence[int] | None = None) -> Value:
        axes = tuple(range(x.type.rank) if axes is None else axes)
        if not axes:
            return x
        wide = self.cast(x, working_dtype(x.dtype))
        return self.cast(self.emit(reductions.reduce, wide, combine="add", axes=axes), x.dtype)

    def summed_like(self, x: Value, operand: Value) -> Value:
        """The cotangent `x` for an operand that may be a scalar standing for a whole array."""
        return x if operand.shape else self.sum(x)

    def concatenate(self, parts: Sequence[Value], axis: int) -> Value:
        return self.emit(indexing.concatenate, *parts, axis=axis)

    def part(self, x: Value, axis: int, start: Size, size: Size | None = None) -> Value:
        return self.emit(views.slice_, x, **window_along(x.shape, axis, start, size))

    def with_part(
        self, x: Value, value: Value, axis: int, start: Size, size: Size | None = None
    ) -> Value:
        return self.emit(indexing.update, x, value, **window_along(x.shape, axis, start, size))

    def flip(self, x: Value, axis: int) -> Value:
        length = x.shape[axis]
        return self.emit(views.slice_, x, **window_along(x.shape, axis, length - 1, length, -1))

    def repeat(
        self, count: Size, step: Callable[..., Sequence[Value]], *state: Value
    ) -> Sequence[Value]:
        """The state after `state = step(number, *state)` for each number in `range(count)`."""
        types = [x.type for x in state]
        with self.inside(Block([scalar_type(INT64), *types])) as body:
            number = self.bind(body.arguments[0])
            following = step(number, *body.arguments[1:])
        return self.counted_loop(count, body, number, state, following, types)

    def counted_loop(
        self,
        count: Size,
        body: Block,
        number: Symbolic,
        first: Sequence[Value],
        following: Sequence[Value],
        types: Sequence[TensorType],
    ) -> Sequence[Value]:
        """Finish a loop whose `body` binds its first argument to `number`, and takes the state."""
        with self.inside(body):
            self.add(control.yield_, [*self._next_pass(number + 1, count), *following])
        operands, types = [*self._next_pass(0, count), *first], [scalar_type(INT64), *types]
        loop = self.add(control.while_, operands, types, [body], counted=True, short=False)
        return loop.results[1:]

    def _next_pass(self, number: Size, count: Size) -> tuple[Value, Value]:
        counter = self.size(number)
        if isinstance(number, int) and isinstance(count, int):
            return self.constant(number < count), counter
        return self.apply("less", counter, self.size(count)), counter


def window_along(
    shape: Shape, axis: int, start: Size, size: Size | None = None, step: int = 1
) -> Attrs:
    """The window that cuts one axis. With no `size` it takes one position, and drops the axis."""

    def at_axis(value: Size, others: Shape) -> Shape:
        return (*others[:axis], value, *others[axis + 1 :])

    return {
        "starts": at_axis(start, (0,) * len(shape)),
        "steps": at_axis(step, (1,) * len(shape)),
        "sizes": at_axis(1 if size is None else size, shape),
        "dropped": (axis,) if size is None else (),
    }
