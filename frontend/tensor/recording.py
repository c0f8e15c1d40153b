"""How a tape sees eager ops.

Every op on tensors is some NumPy calls on their arrays. While a tape records, a tensor that it
follows hands out a `Recorded` in the place of its array, and each call on that becomes a step.
"""

from __future__ import annotations

import operator
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from graphkiln.codegen.call.portable import is_writeable
from graphkiln.frontend.trace import current_trace
from graphkiln.frontend.values.base import OPERATORS
from graphkiln.frontend.values.convert import is_tensor
from graphkiln.ir.core import Array
from graphkiln.ir.floats import kind_of

# Takes a step's inputs, whether each one's gradient is wanted, and a cotangent or None for each
# output. Gives a cotangent or None for each input.
Pullback: TypeAlias = Callable[[Sequence[Any], Sequence[bool], Sequence[Any]], Sequence[Any]]


class Step(NamedTuple):
    """An input that is no `Recorded` never changes. Outputs that have no gradient are None."""

    pullback: Pullback
    inputs: Sequence[Any]
    outputs: Sequence[Recorded | None]


class Tape(Protocol):
    def follows(self, array: object) -> bool: ...

    def add(self, step: Step) -> None: ...


class _Thread(threading.local):
    tapes: tuple[Tape, ...] = ()


thread = _Thread()


def eager_tapes() -> tuple[Tape, ...]:
    """The tapes that record what this thread does now."""
    return thread.tapes if thread.tapes and current_trace() is None else ()


@contextmanager
def paused() -> Iterator[None]:
    tapes, thread.tapes = thread.tapes, ()
    try:
        yield
    finally:
        thread.tapes = tapes


def is_followed(arrays: Sequence[Any]) -> bool:
    return any(tape.follows(array) for tape in eager_tapes() for array in arrays)


def plain(array: Any) -> Any:
    return array.plain if type(array) is Recorded else array


def unchanging(array: Any) -> Any:
    """`array`, or a copy if its owner could write to it before a gradient is taken."""
    base = array
    while type(base) is np.ndarray and not is_writeable(base):
        base = base.base
    return array if base is None or type(array) is Recorded else np.array(array)


def record(pullback: Pullback, inputs: Sequence[Any], outputs: Sequence[Any]) -> list[Any]:
    """The `outputs`, of which the floats are followed by each tape that follows an input."""
    tapes = [tape for tape in eager_tapes() if any(map(tape.follows, inputs))]
    followed = [Recorded(x) if tapes and _is_inexact(x) else None for x in outputs]
    if any(x is not None for x in followed):
        step = Step(pullback, [*map(unchanging, inputs)], followed)
        for tape in tapes:
            tape.add(step)
    return [x if own is None else own for x, own in zip(outputs, followed, strict=True)]


def _unless_tensors(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    has_tensor = any(map(is_tensor, leaves_of((args, kwargs))))
    return NotImplemented if has_tensor else call(function, *args, **kwargs)


def _is_inexact(value: object) -> bool:
    return isinstance(value, np.ndarray | np.generic) and kind_of(value.dtype) in "fc"


def map_arguments(function: Callable[[Any], Any], value: Any) -> Any:
    """Apply `function` to the leaves of what NumPy is given or gives."""
    cls = type(value)
    if cls is dict:
        return {key: map_arguments(function, item) for key, item in value.items()}
    if issubclass(cls, list | tuple):
        return getattr(cls, "_make", cls)([map_arguments(function, item) for item in value])
    return function(value)


def leaves_of(value: Any) -> list[Any]:
    found: list[Any] = []
    map_arguments(found.append, value)
    return found


def call(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a pure function that takes traced arrays as it takes real ones, as one step."""
    if current_trace() is not None:
        return function(*args, **kwargs)
    given = leaves_of((args, kwargs))
    if any(map(is_tensor, given)) and function not in (operator.getitem, call_method):
        # The tensor's own methods take over, and come back here with its array.
        return function(*args, **kwargs)
    with paused():
        result = function(*map_arguments(plain, args), **map_arguments(plain, kwargs))
    if kwargs.get("out") is not None or not is_followed(given):
        return result
    for argument in given:
        if type(argument) is Recorded and argument.plain is result:
            return argument
    # The compiler is imported at its first use, which keeps `import graphkiln` quick.
    from graphkiln.frontend.gradients.replay import described_call

    outputs = iter(record(*described_call(function, args, kwargs), leaves_of(result)))
    return map_arguments(lambda _: next(outputs), result)


def call_method(name: str, array: Any, /, *args: Any, **kwargs: Any) -> Any:
    return getattr(array, name)(*args, **kwargs)


def _pass_on(inputs: Sequence[Any], wanted: Sequence[bool], grads: Sequence[Any]) -> Sequence[Any]:
    return grads


class Recorded:
    """Stands for the array or NumPy scalar `plain`, and `isinstance` takes it for that."""

    __slots__ = ("_has_tensor", "plain")

    def __init__(self, array: Any, *, has_tensor: bool = False) -> None:
        self.plain = array
        self._has_tensor = has_tensor

    def for_new_tensor(self) -> Recorded | None:
        """Each tensor needs one of its own, since each has its own gradient."""
        own = record(_pass_on, [self], [self.plain])[0] if self._has_tensor else self
        if type(own) is not Recorded:
            return None
        own._has_tensor = True
        return own

    def instead_of(self, array: Array) -> Any:
        return self if eager_tapes() else array

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return type(self.plain)

    dtype, ndim, shape = (property(attrgetter(f"plain.{x}")) for x in ("dtype", "ndim", "shape"))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, /, *args: Any, **kwargs: Any) -> Any:
        if "out" in kwargs or method == "at":
            self._check_unfollowed()
        function = ufunc if method == "__call__" else getattr(ufunc, method)
        return _unless_tensors(function, *args, **kwargs)

    def __array_function__(self, function: Any, kinds: Any, args: Any, kwargs: Any) -> Any:
        return _unless_tensors(function, *args, **kwargs)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        self._check_unfollowed()
        return np.array(self.plain, dtype, copy=copy)

    def _check_unfollowed(self) -> None:
        """An op that means to drop the gradient says so with `plain`."""
        if is_followed([self]):
            raise TypeError(
                "a value that a GradientTape follows is put into a plain array here, which would "
                "lose its gradient: take gk.stop_gradient of it if it needs none"
            )

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if callable(attribute := getattr(self.plain, name)):
            return partial(call, call_method, name, self)
        return call(getattr, self, name) if _is_inexact(attribute) else attribute

    def __getitem__(self, index: Any) -> Any:
        return call(operator.getitem, self, index)

    def __iter__(self) -> Iterator[Any]:
        return (self[k] for k in range(len(self.plain)))


def _define_operators() -> None:
    def forward(function: Any) -> Any:
        return lambda self, *others: _unless_tensors(function, self, *others)

    def reflected(function: Any) -> Any:
        return lambda self, other: _unless_tensors(function, other, self)

    def on_plain(function: Any) -> Any:
        return lambda self, *others: function(self.plain, *others)

    for function in (*OPERATORS.values(), operator.neg, operator.pos, abs):
        name = function.__name__.rstrip("_")
        setattr(Recorded, f"__{name}__", forward(function))
        if hasattr(np.ndarray, f"__r{name}__"):
            setattr(Recorded, f"__r{name}__", reflected(function))
    for builtin in (len, bool, int, float, complex, repr, str, format):
        setattr(Recorded, f"__{builtin.__name__}__", on_plain(builtin))


_define_operators()
