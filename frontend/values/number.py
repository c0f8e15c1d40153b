"""Python bools, ints, floats and complex numbers that get their values at run time."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from graphkiln.frontend.trace import active_trace
from graphkiln.frontend.values.base import OPERATORS, Traced, Undecided, ops
from graphkiln.ir.core import Array, Value
from graphkiln.ir.sizes import Size, Symbolic
from graphkiln.ir.types import INT64, TensorType, scalar_type

_PYTHON_TYPES = {"b": bool, "i": int, "f": float, "c": complex}


def _operator(ufunc: np.ufunc, *, reflected: bool = False) -> Callable[[TracedNumber, Any], Any]:
    def method(self: TracedNumber, other: Any) -> Any:
        operands = (other, self) if reflected else (self, other)
        if isinstance(other, Undecided):
            return other.apply(OPERATORS[ufunc], *operands)
        if isinstance(other, (np.generic, np.ndarray)):
            return ops().call(operator.pow if ufunc is np.power else ufunc, operands, {})
        if isinstance(other, (int, float, complex)):
            return ops().python_arithmetic(ufunc, *operands)
        return NotImplemented

    return method


def _operators(ufunc: np.ufunc) -> tuple[Callable[[TracedNumber, Any], Any], ...]:
    return _operator(ufunc), _operator(ufunc, reflected=True)


def _unary(ufunc: np.ufunc) -> Callable[[TracedNumber], Any]:
    return lambda self: ops().python_arithmetic(ufunc, self)


def _through(function: Callable[..., Any]) -> Callable[[TracedNumber], Any]:
    return lambda self: ops().call(function, (self,), {})


class TracedNumber(Traced):
    """Held as the widest dtype of its kind. An int may be held as a size instead."""

    __slots__ = ("_held",)

    def __init__(self, value: Value | Symbolic) -> None:
        self._held = value
        self.region = active_trace().region

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return _PYTHON_TYPES[self.type.dtype.kind]

    @property
    def type(self) -> TensorType:
        return scalar_type(self._held.dtype if isinstance(self._held, Value) else INT64)

    @property
    def symbolic(self) -> Size | None:
        """The size that it equals, if there is one."""
        trace = self.usable_in()
        return trace.size_of(self._held) if isinstance(self._held, Value) else self._held

    def read(self) -> Value:
        trace = self.usable_in()
        return self._held if isinstance(self._held, Value) else trace.size_value(self._held)

    def describe(self) -> str:
        name: str = self.__class__.__name__
        return name if isinstance(self._held, Value) else f"{name} {self._held}"

    def _real(self, contents: Array) -> Any:
        return contents.item()

    __add__, __radd__ = _operators(np.add)
    __sub__, __rsub__ = _operators(np.subtract)
    __mul__, __rmul__ = _operators(np.multiply)
    __truediv__, __rtruediv__ = _operators(np.divide)
    __floordiv__, __rfloordiv__ = _operators(np.floor_divide)
    __mod__, __rmod__ = _operators(np.remainder)
    __divmod__, __rdivmod__ = _operators(np.divmod)
    __pow__, __rpow__ = _operators(np.power)
    __lshift__, __rlshift__ = _operators(np.left_shift)
    __rshift__, __rrshift__ = _operators(np.right_shift)
    __and__, __rand__ = _operators(np.bitwise_and)
    __or__, __ror__ = _operators(np.bitwise_or)
    __xor__, __rxor__ = _operators(np.bitwise_xor)
    __lt__, __gt__ = _operators(np.less)
    __le__, __ge__ = _operators(np.less_equal)
    __eq__ = _operator(np.equal)
    __ne__ = _operator(np.not_equal)
    __hash__ = Traced.__hash__
    __neg__, __pos__ = _unary(np.negative), _unary(np.positive)
    __abs__, __invert__ = _unary(np.absolute), _unary(np.invert)
    __floor__, __ceil__ = _through(math.floor), _through(math.ceil)
    __trunc__ = _through(math.trunc)


def from_size(size: Size) -> int | TracedNumber:
    return TracedNumber(size) if isinstance(size, Symbolic) else size
