"""Shorthand for emitting primitives on graph values, with no promotion and no checks."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from graphkiln.frontend import complex_parts
from graphkiln.frontend.errors import TraceError
from graphkiln.frontend.trace import active_trace
from graphkiln.ir.core import Value
from graphkiln.ir.graph import elementwise, indexing, marks, reductions, sources, views
from graphkiln.ir.graph.primitive import Primitive
from graphkiln.ir.sizes import Shape, Size, Symbolic
from graphkiln.ir.types import DType

Operand: TypeAlias = "Term | Value | Size | complex | np.generic"

# How each primitive that computes is done on the parts of complex operands.
ON_COMPLEX: dict[Primitive, Callable[..., Term]] = {}


def cast(value: Value, dtype: DType) -> Value:
    if value.dtype == dtype:
        return value
    x = Term(value)
    if dtype.kind == "c":
        part = complex_parts.PART_DTYPES[dtype]
        return Term.from_parts(x.real.cast(part), x.imag.cast(part)).value
    if value.dtype.kind == "c":
        return (
            x.real.cast(dtype) | x.imag.cast(dtype) if dtype.kind == "b" else x.real.cast(dtype)
        ).value
    return active_trace().emit(elementwise.cast, value, dtype=dtype)


def transposed(value: Value, order: Sequence[int]) -> Value:
    if list(order) == sorted(order):
        return value
    return active_trace().emit(views.transpose, value, order=tuple(order))


def inverse(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


def reshaped(value: Value, shape: Shape) -> Value:
    return value if value.shape == shape else active_trace().emit(views.reshape, value, shape=shape)


def spread(value: Value, shape: Shape, axes: Sequence[int] | None = None) -> Value:
    """`value` broadcast so that its axes become `axes` of `shape`, by default the last ones."""
    if value.shape == shape:
        return value
    if axes is None:
        axes = range(len(shape) - len(value.shape), len(shape))
    return active_trace().emit(views.broadcast, value, shape=shape, axes=tuple(axes))


def positions(shape: Shape, axis: int) -> Term:
    """An array in which each element is its own index along `axis`."""
    return Term(spread(active_trace().emit(sources.iota, length=shape[axis]), shape, (axis,)))


def _operator(primitive: Primitive, *, reflected: bool = False) -> Callable[[Term, Operand], Term]:
    if reflected:
        return lambda self, other: self.like(other).apply(primitive, self)
    return lambda self, other: self.apply(primitive, other)


class Term:
    """A graph value with operators. The other operand is a scalar, or has its shape and dtype."""

    __slots__ = ("value",)

    def __init__(self, value: Value) -> None:
        self.value = value

    @staticmethod
    def of_size(size: Size) -> Term:
        return Term(active_trace().size_value(size))

    @staticmethod
    def from_parts(real: Term, imag: Term) -> Term:
        shape = real.value.shape or imag.value.shape
        parts = (spread(part.value, shape) for part in (real, imag))
        return Term(active_trace().emit(complex_parts.from_parts, *parts))

    def _part(self, primitive: Primitive) -> Term:
        op = self.value.producer
        if op is not None and op.kind is complex_parts.from_parts:
            return Term(op.operands[primitive is complex_parts.imag])
        return Term(active_trace().emit(primitive, self.value))

    @property
    def real(self) -> Term:
        return self._part(complex_parts.real) if self.dtype.kind == "c" else self

    @property
    def imag(self) -> Term:
        return self._part(complex_parts.imag) if self.dtype.kind == "c" else self.like(0)

    @property
    def dtype(self) -> DType:
        return self.value.dtype

    def like(self, other: Operand) -> Term:
        if isinstance(other, Term):
            return other
        if isinstance(other, Value):
            return Term(other)
        if isinstance(other, Symbolic):
            return Term.of_size(other).cast(self.dtype)
        return Term(active_trace().constant(other, self.dtype))

    def apply(self, primitive: Primitive, *others: Operand, **attrs: Any) -> Term:
        operands = [self.like(other) for other in others]
        if self.value.dtype.kind == "c":
            if primitive in ON_COMPLEX:
                return ON_COMPLEX[primitive](self, *operands, **attrs)
            if primitive is not indexing.concatenate:
                way_out = "Apply it to .real, .imag or np.abs of the values."
                raise TraceError(
                    f"{primitive.short_name} of {self.dtype} cannot be compiled", way_out
                )
        return Term(
            active_trace().emit(primitive, self.value, *[x.value for x in operands], **attrs)
        )

    def cast(self, dtype: DType) -> Term:
        return Term(cast(self.value, dtype))

    def bitcast(self, to: str | DType) -> Term:
        """The same bits as a dtype, or as NumPy's own of the kind "i", "u" or "f"."""
        dtype = np.dtype(f"{to}{self.dtype.itemsize}") if isinstance(to, str) else to
        return self if dtype == self.dtype else self.apply(elementwise.bitcast, dtype=dtype)

    def with_gradient_of(self, model: Term) -> Term:
        """For a value that is computed on bits, through which no gradient passes."""
        shaped = spread(model.value, self.value.shape)
        return self.apply(marks.redirect_gradient, shaped)

    def where(self, chosen: Operand, otherwise: Operand) -> Term:
        """At least one of the two must be a term."""
        model = chosen if isinstance(chosen, Term) else otherwise
        assert isinstance(model, Term)
        return self.apply(elementwise.select, model.like(chosen), model.like(otherwise))

    def reduce(self, combine: str) -> Term:
        axes = tuple(range(len(self.value.shape)))
        return self.apply(reductions.reduce, combine=combine, axes=axes) if axes else self

    def require(self, error: type[BaseException], template: str, *details: Term | Size) -> None:
        """Raise `error` at run time unless this scalar bool is true."""
        values = [x.value if isinstance(x, Term) else x for x in details]
        active_trace().check(self.value, error, template, *values)

    def conjugate(self) -> Term:
        return Term.from_parts(self.real, -self.imag) if self.dtype.kind == "c" else self

    def is_nan(self) -> Term:
        return self.differs(self)

    def __neg__(self) -> Term:
        return self.apply(elementwise.negative)

    def __abs__(self) -> Term:
        return self.apply(elementwise.absolute)

    def __invert__(self) -> Term:
        return self.apply(elementwise.invert)

    __add__ = __radd__ = _operator(elementwise.add)
    __mul__ = __rmul__ = _operator(elementwise.multiply)
    __sub__ = _operator(elementwise.subtract)
    __rsub__ = _operator(elementwise.subtract, reflected=True)
    __truediv__ = _operator(elementwise.divide)
    __rtruediv__ = _operator(elementwise.divide, reflected=True)
    __floordiv__ = _operator(elementwise.floor_divide)
    __mod__ = _operator(elementwise.remainder)
    __and__ = _operator(elementwise.bitwise_and)
    __or__ = _operator(elementwise.bitwise_or)
    __xor__ = _operator(elementwise.bitwise_xor)
    __lshift__ = _operator(elementwise.left_shift)
    __rshift__ = _operator(elementwise.right_shift)
    __lt__ = _operator(elementwise.less)
    __le__ = _operator(elementwise.less_equal)
    __gt__ = _operator(elementwise.less, reflected=True)
    __ge__ = _operator(elementwise.less_equal, reflected=True)
    equals = _operator(elementwise.equal)
    differs = _operator(elementwise.not_equal)
    max = _operator(elementwise.maximum)
    min = _operator(elementwise.minimum)
