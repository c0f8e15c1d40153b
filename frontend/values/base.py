"""What all traced values share: NumPy's protocols, and refusing to be concrete."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

import numpy as np

from graphkiln.frontend.errors import ConcreteValueError, TraceError
from graphkiln.frontend.trace import Region, Trace, active_trace, current_trace
from graphkiln.frontend.values.text import placeholder
from graphkiln.ir.core import Array, Value
from graphkiln.ir.floats import kind_of
from graphkiln.ir.sizes import Shape
from graphkiln.ir.types import TensorType

OPERATORS: dict[np.ufunc, Callable[[Any, Any], Any]] = {
    np.add: operator.add,
    np.subtract: operator.sub,
    np.multiply: operator.mul,
    np.divide: operator.truediv,
    np.floor_divide: operator.floordiv,
    np.remainder: operator.mod,
    np.divmod: divmod,
    np.power: operator.pow,
    np.matmul: operator.matmul,
    np.left_shift: operator.lshift,
    np.right_shift: operator.rshift,
    np.bitwise_and: operator.and_,
    np.bitwise_or: operator.or_,
    np.bitwise_xor: operator.xor,
    np.less: operator.lt,
    np.less_equal: operator.le,
    np.greater: operator.gt,
    np.greater_equal: operator.ge,
    np.equal: operator.eq,
    np.not_equal: operator.ne,
}


class Undecided:
    """A value whose type depends on the path taken through the function."""

    __slots__ = ()

    def apply(self, function: Callable[..., Any], *operands: Any) -> Any:
        """Call `function` for each alternative of the undecided operands."""
        raise NotImplementedError


@cache
def ops() -> Any:
    """The op set, which is built on these values and so is imported at its first use."""
    from graphkiln.frontend import numpy_ops

    return numpy_ops


def is_foreign(kind: type) -> bool:
    """Whether `kind` is another library's array, which gets to decide an op on both."""
    return hasattr(kind, "__array_ufunc__") and not issubclass(kind, (Traced, np.ndarray))


def shape_text(shape: Shape) -> str:
    return str(tuple(shape)).replace(" ", "")


class Traced:
    """A value that the compiled function will compute."""

    __slots__ = ("__weakref__", "region")
    region: Region

    @property
    def type(self) -> TensorType:
        raise NotImplementedError

    def read(self) -> Value:
        """Its contents at this point of the program."""
        raise NotImplementedError

    def _real(self, contents: Array) -> Any:
        """What the undecorated function would hold in its place."""
        raise NotImplementedError

    def describe(self) -> str:
        shape, dtype = self.type
        return f"{dtype}[{', '.join(map(str, shape))}]"

    def usable_in(self) -> Trace:
        """The current trace, in which this value must be in scope."""
        trace = active_trace()
        if self.region.open and self.region.trace is trace:
            return trace
        if self.region.trace is trace:
            raise TraceError(
                f"a traced {self.describe()} is used outside the branch or loop that computed it",
                "Pass it out in a local variable, rather than through another object.",
            )
        raise TraceError(
            f"a traced {self.describe()} is used outside the call that traced it",
            "Return it from that function, or pass it in as an argument.",
        )

    def known(self) -> Any:
        """The real value, if it is the same in every call, and otherwise None."""
        contents = self.usable_in().known(self.read())
        return None if contents is None else self._real(contents)

    def concrete(self, purpose: str, way_out: str = "") -> Any:
        real = self.known()
        if real is None:
            raise ConcreteValueError(
                f"a traced {self.describe()} is used {purpose}, but has no value until run time",
                way_out
                or "Pass a Python value instead, or do this outside the decorated function.",
                self,
            )
        return real

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, /, *args: Any, **kwargs: Any) -> Any:
        if any(is_foreign(type(x)) for x in (*args, *kwargs.get("out", ()))):
            return NotImplemented
        return ops().call(ufunc if method == "__call__" else getattr(ufunc, method), args, kwargs)

    def __array_function__(
        self, function: Callable[..., Any], kinds: Iterable[Any], args: Any, kwargs: Any
    ) -> Any:
        if not all(issubclass(kind, (Traced, np.ndarray)) for kind in kinds):
            return NotImplemented
        return ops().call(function, args, kwargs)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        way_out = (
            "Keep it out of real arrays and compiled libraries: make arrays inside the decorated "
            "function, and call other code through gk.numpy_function."
        )
        # A write to the real array would be lost, so it is made read-only.
        real = np.array(self.concrete("as a real NumPy array", way_out), dtype)
        real.flags.writeable = bool(copy)
        return real

    def __bool__(self) -> bool:
        way_out = (
            "Use np.where or gk.cond. An `if` or `while` on it needs the function's source, so "
            "define it in a file or a notebook, and keep autograph=True."
        )
        return bool(self.concrete("as a condition", way_out))

    def __index__(self) -> int:
        if kind_of(self.type.dtype) in "fc":
            raise TypeError(f"a traced {self.describe()} cannot be interpreted as an integer")
        way_out = "Index an array rather than a list, or pass the number as a Python int."
        return operator.index(self.concrete("as a Python int", way_out))

    def __int__(self) -> int:
        return int(self.concrete("as a Python int", "Use .astype(int), or np.int64(...)."))

    def __float__(self) -> float:
        return float(self.concrete("as a Python float", "Use NumPy's functions on it instead."))

    def __complex__(self) -> complex:
        return complex(self.concrete("as a Python complex"))

    def __hash__(self) -> int:
        return hash(self.concrete("as a key of a dict or set"))

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.concrete("in a pickle").__reduce_ex__(protocol)

    def __copy__(self) -> Traced:
        return self

    def __deepcopy__(self, memo: object) -> Traced:
        return self.__copy__()

    def _text(self, render: Callable[[Any], str], spec: str = "") -> str:
        real = self.known() if self.region.open and self.region.trace is current_trace() else None
        return placeholder(self, spec) if real is None else render(real)

    def __repr__(self) -> str:
        return self._text(repr)

    def __str__(self) -> str:
        return self._text(str)

    def __format__(self, spec: str) -> str:
        return self._text(lambda real: format(real, spec), spec)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(self.__class__, name):
            raise AttributeError(f"'{self.__class__.__name__}' object has no attribute '{name}'")
        return ops().attribute(self, name)

    def __round__(self, ndigits: Any = None) -> Any:
        return ops().call(round, (self, ndigits), {})
