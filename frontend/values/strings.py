"""Traced arrays of strings. They hold codes, which `ir/strings.py` describes, and never change."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, NoReturn

import numpy as np

from graphkiln.frontend.errors import TraceError
from graphkiln.frontend.trace import active_trace
from graphkiln.frontend.values.array import NumPyValue, TracedArray
from graphkiln.frontend.values.base import Traced
from graphkiln.ir.core import Array, Op, Value
from graphkiln.ir.graph import host
from graphkiln.ir.strings import STRING, decode, encode
from graphkiln.ir.types import TensorType

_MOVING_METHODS = ("reshape", "transpose", "ravel", "flatten", "squeeze", "swapaxes", "copy")


def mark_string_op(name: str) -> Op:
    return active_trace().add(host.string_op, name=name)


def _moving() -> Any:
    """The ops, which are built on this class."""
    from graphkiln.frontend.strings import moving

    return moving


class TracedStrings(Traced):
    """What a Tensor of strings holds in a trace. It is no number, so it cannot be `read`."""

    __slots__ = ("dims", "value")
    dtype = STRING
    ndim, shape, size = (vars(NumPyValue)[name] for name in ("ndim", "shape", "size"))

    def __init__(self, codes: Value) -> None:
        self.value = codes
        self.dims = codes.shape[:-1]
        self.region = active_trace().region

    @staticmethod
    def constant(strings: Array) -> TracedStrings:
        return TracedStrings(active_trace().constant(encode(strings)))

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return np.ndarray

    @property
    def type(self) -> TensorType:
        return TensorType(self.dims, STRING)

    @property
    def codes(self) -> TracedArray:
        self.usable_in()
        return TracedArray.of(self.value)

    @property
    def T(self) -> Any:
        return self.transpose()

    def describe(self) -> str:
        return f"string[{', '.join(map(str, self.dims))}]"

    def refuse(self, use: str) -> NoReturn:
        raise TraceError(
            f"a traced {self.describe()} is used {use}",
            "Keep it a Tensor, and use the functions of gk.strings.",
        )

    def read(self) -> Value:
        self.refuse("where numbers are needed")

    def known(self) -> Any:
        codes = self.usable_in().known(self.value)
        return None if codes is None else decode(codes)[()]

    def __array_function__(
        self, function: Callable[..., Any], kinds: Iterable[Any], args: Any, kwargs: Any
    ) -> Any:
        return _moving().call(function, args, kwargs)

    def __getitem__(self, key: Any) -> Any:
        return _moving().moved("index", operator.getitem, self, key)

    def __len__(self) -> int:
        if not self.dims:
            raise TypeError("len() of unsized object")
        return len(self.codes)

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __eq__(self, other: object) -> NoReturn:
        self.refuse("as Python's bytes or a NumPy array")

    __ne__ = __lt__ = __le__ = __gt__ = __ge__ = __add__ = __radd__ = __contains__ = __eq__
    __hash__ = Traced.__hash__

    def __getattr__(self, name: str) -> Any:
        if name in _MOVING_METHODS:
            return partial(_moving().moved, name, partial(_call_method, name), self)
        if name.startswith("_") or not (hasattr(np.ndarray, name) or hasattr(bytes, name)):
            raise AttributeError(f"an array of strings has no attribute {name!r}")
        self.refuse(f"for its .{name}")


def _call_method(name: str, array: Any, /, *args: Any, **kwargs: Any) -> Any:
    return getattr(array, name)(*args, **kwargs)
