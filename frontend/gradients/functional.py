"""`gk.grad` and `gk.value_and_grad`. Outside a trace, the function that they give is compiled."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache, partial
from types import MethodType
from typing import Any, NamedTuple

from graphkiln.frontend import structure
from graphkiln.frontend.capture.active import current_capture
from graphkiln.frontend.capture.stand_ins import real_of
from graphkiln.frontend.capture.wrapper import Wrapper
from graphkiln.frontend.control.dispatch import call, intercept, narrowed
from graphkiln.frontend.errors import mirrored
from graphkiln.frontend.function.decorator import Function
from graphkiln.frontend.function.options import Options
from graphkiln.frontend.gradients.operands import decided, dtype_of, like, paths, require_floats
from graphkiln.frontend.gradients.traced import TraceRecorder
from graphkiln.frontend.state.variable import Variable
from graphkiln.frontend.tensor.backend import xp
from graphkiln.frontend.values import as_array


class _Options(NamedTuple):
    argnums: int | tuple[int, ...]
    has_aux: bool
    with_value: bool


class Gradient(Wrapper):
    """What `gk.grad` and `gk.value_and_grad` give."""

    def __init__(self, differentiated: Callable[..., Any], options: _Options) -> None:
        self.python_function = partial(_differentiate, options, differentiated)
        self._differentiated, self._options = differentiated, options
        name = getattr(real_of(differentiated), "__name__", "function")
        self.__name__ = self.__qualname__ = f"grad_of_{name}"
        self._compiled: Function | None = None

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if current_capture() is not None:
            return call(self.python_function, *args, **kwargs)
        if self._compiled is None:
            self._compiled = _compiled(self._options, _code_of(self._differentiated), self.__name__)
        return self._compiled.call_compiled(self._differentiated, *args, **kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        return Gradient, (self._differentiated, self._options)

    def __repr__(self) -> str:
        return f"<gk.grad of {self._differentiated!r}>"


def _code_of(callable_: Any) -> Hashable:
    if isinstance(callable_, Gradient):
        return callable_._options, _code_of(callable_._differentiated)
    if isinstance(callable_, Wrapper):
        return _code_of(callable_.python_function)
    if isinstance(callable_, partial | MethodType):
        return _code_of(callable_.func if isinstance(callable_, partial) else callable_.__func__)
    return id(getattr(callable_, "__code__", type(callable_)))


@lru_cache(maxsize=256)
def _compiled(options: _Options, code: Hashable, name: str) -> Function:
    """It takes the function as an argument, so a closure that is made anew needs no new trace."""
    differentiate: Any = partial(_differentiate, options)
    differentiate.__name__ = name
    return Function(differentiate, Options())


def _gradient(f: Any, argnums: Any, has_aux: bool, *, with_value: bool) -> Gradient:
    if not callable(f):
        raise TypeError(f"a gradient is taken of a function, not of a {f.__class__.__name__}")
    is_several = isinstance(argnums, tuple | list)
    numbers = tuple(argnums) if is_several else (argnums,)
    if not numbers or any(type(number) is not int for number in numbers):
        raise TypeError(f"argnums must be an int or a tuple of ints, not {argnums!r}")
    return Gradient(f, _Options(numbers if is_several else argnums, bool(has_aux), with_value))


def grad(
    f: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Gradient:
    """The gradient of the scalar that `f` returns, by the arguments at the positions `argnums`.

    Each gradient has the nesting, the kind and the dtype of its argument. With `has_aux`, `f`
    returns a pair of the scalar and anything else, and the result is `(gradient, aux)`.
    """
    return _gradient(f, argnums, has_aux, with_value=False)


def value_and_grad(
    f: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Gradient:
    """Like `grad`, but the result is `(what f returns, gradient)`."""
    return _gradient(f, argnums, has_aux, with_value=True)


def _differentiate(options: _Options, f: Any, /, *args: Any, **kwargs: Any) -> Any:
    numbers = options.argnums if isinstance(options.argnums, tuple) else (options.argnums,)
    for number in numbers:
        if not -len(args) <= number < len(args):
            problem = f"argnums has {number}, and the call has {len(args)} positional arguments"
            raise mirrored(TypeError, problem)
    positions = [number % len(args) for number in numbers]
    leaves, nesting = structure.flatten({position: args[position] for position in positions})
    result, grads = intercept(partial(_on_leaves, options, f, args, kwargs, nesting), *leaves)
    by_position = nesting.rebuild(grads)
    chosen = tuple(by_position[position] for position in positions)
    gradient = chosen if isinstance(options.argnums, tuple) else chosen[0]
    if options.with_value:
        return result, gradient
    return (gradient, result[1]) if options.has_aux else gradient


def _on_leaves(
    options: _Options, f: Any, args: Any, kwargs: Any, nesting: structure.Structure, *leaves: Any
) -> tuple[Any, tuple[Any, ...]]:
    parts = zip(nesting.keys, nesting.parts, strict=True)
    names = (path for position, part in parts for path in paths(_parameter(f, position), part))
    for leaf, name in zip(leaves, names, strict=True):
        if leaf is not None:
            require_floats(leaf, name, "with respect to")
    recorder = TraceRecorder(watches_accessed=False, follows_arrays=True)
    recorder.start()
    try:
        keys = [x if x is None or isinstance(x, Variable) else object() for x in leaves]
        given = nesting.rebuild(map(partial(_watched, recorder), keys, leaves))
        result = call(f, *(given.get(k, x) for k, x in enumerate(args)), **kwargs)
        target = as_array(_scalar(result, options.has_aux))
        target.read()
    finally:
        recorder.stop()
    sources = [key for key in keys if key is not None]
    grads = iter(recorder.gradients([(target, xp.ones((), target.dtype))], sources))
    return result, tuple(None if x is None else _of_its_kind(x, next(grads)) for x in leaves)


def _watched(recorder: TraceRecorder, key: object, leaf: Any) -> Any:
    """What the function gets for `leaf`. An array is a copy, which the function may write to."""
    if isinstance(leaf, Variable):
        recorder.watch(leaf)
    return leaf if key is leaf else like(leaf, recorder.name(key, as_array(leaf).read()))


def _of_its_kind(leaf: Any, grad: Any) -> Any:
    if grad is None:
        grad = xp.zeros(tuple(getattr(leaf, "shape", ())), dtype_of(leaf))
    return like(leaf, grad.read())


def _parameter(f: Any, position: int) -> str:
    try:
        parameter = [*inspect.signature(real_of(f)).parameters.values()][position]
    except (TypeError, ValueError, IndexError):
        return f"args[{position}]"
    is_named = parameter.kind <= parameter.POSITIONAL_OR_KEYWORD
    return f"the argument {parameter.name}" if is_named else f"args[{position}]"


def _scalar(result: Any, has_aux: bool) -> Any:
    is_pair = isinstance(result, tuple | list) and len(result) == 2
    if has_aux and not is_pair:
        raise mirrored(TypeError, "with has_aux=True the function must return a pair")
    target = decided(narrowed(result[0] if has_aux else result))
    dtype = dtype_of(target)
    if dtype is None or dtype.kind == "c" or as_array(target).ndim:
        what = target.__class__.__name__ if dtype is None else as_array(target).describe()
        raise mirrored(
            TypeError,
            f"a gradient needs a function that returns one real scalar, and this returns a {what}",
            "Sum the result, or return (scalar, anything else) with has_aux=True.",
        )
    require_floats(target, "the function's result", "of")
    return target
