"""What the routines share: registration, run-time checks, and arrays made from nothing."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np

from graphkiln.frontend.numpy_ops.constructors import array
from graphkiln.frontend.numpy_ops.registry import F, call, call_unsupported, implements
from graphkiln.frontend.trace import active_trace
from graphkiln.frontend.values import Term, Traced, as_array
from graphkiln.frontend.values.convert import unwrapped
from graphkiln.ir.types import DType


def _is_constant(x: Any) -> bool:
    x = unwrapped(x)
    if isinstance(x, Traced):
        return x.known() is not None
    return all(map(_is_constant, x)) if type(x) in (list, tuple) else type(x) is not np.ndarray


def folding(function: Any, method: str = "") -> Callable[[F], F]:
    """Like `implements`, for a routine whose loops would hide that its result is constant."""

    def register(ours: F) -> F:
        @implements(function, method=method)
        @wraps(ours)
        def folded(*args: Any, **kwargs: Any) -> Any:
            if _is_constant([*args, *kwargs.values()]):
                return call_unsupported(function, args, kwargs)
            return ours(*args, **kwargs)

        return ours

    return register


def require(condition: Any, error: type[Exception], message: str) -> None:
    """Raise `error` unless all of `condition` is true."""
    trace, value = active_trace(), as_array(condition).read()
    known = trace.known(value)
    ok = Term(value).reduce("bitwise_and").value if known is None else bool(known.all())
    trace.check(ok, error, message)


def as_numpy(x: Any, dtype: DType | None = None, *, ndmin: int = 0) -> Any:
    """`np.asarray`, for code that goes on in NumPy's own notation."""
    return array(x, dtype, copy=None, ndmin=ndmin)


def empty(shape: Any, dtype: Any) -> Any:
    return call(np.empty, (shape, dtype), {})


def zeros(shape: Any, dtype: Any) -> Any:
    return call(np.zeros, (shape, dtype), {})


def arange(*bounds: Any) -> Any:
    return call(np.arange, bounds, {})


def along(axis: int, index: Any) -> tuple[Any, ...]:
    """The subscript that applies `index` to one axis."""
    return (*[slice(None)] * axis, index)


def never_empty(x: Any) -> Any:
    """`x`, with a zero after its last axis unless that is known to have an element to read."""
    if active_trace().facts.proves(x.dims[-1] - 1):
        return x
    return np.concatenate([x, zeros((*x.shape[:-1], 1), x.dtype)], -1)
