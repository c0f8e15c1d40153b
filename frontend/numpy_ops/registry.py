"""Which of our functions stands for each callable, method and attribute of NumPy and Python."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from importlib import import_module
from types import BuiltinFunctionType, FunctionType
from typing import Any, TypeVar

import numpy as np

from graphkiln.frontend.capture import library
from graphkiln.frontend.errors import ConcreteValueError, TraceError, is_refusal, mirroring
from graphkiln.frontend.trace import suspended
from graphkiln.frontend.values import DTYPES, Traced, TracedArray, TracedNumber, constant_array
from graphkiln.frontend.values.convert import unwrapped
from graphkiln.ir.core import Array

F = TypeVar("F", bound=Callable[..., Any])

FUNCTIONS: dict[Any, Callable[..., Any]] = {}
METHODS: dict[str, Callable[..., Any]] = {}
PROPERTIES: dict[str, Callable[[Any], Any]] = {}

# Most of the op set, which the first call of most programs need not wait for. They may add only
# methods, and NumPy's functions other than ufuncs.
LATE_MODULES = (
    *("joining", "pointwise", "ranges", "selection", "einsum", "ufunc_methods", "padding"),
    *("nan_statistics", "routines"),
)
_PASSIVE = (Traced, np.ndarray, np.generic, np.dtype, np.ufunc, int, float, str, list, tuple, type)


def implements(*functions: Any, method: str = "", attribute: str = "") -> Callable[[F], F]:
    """Register a function for `functions`, and as a method or an attribute of traced values."""

    def register(ours: F) -> F:
        FUNCTIONS.update(dict.fromkeys(functions, ours))
        if method:
            METHODS[method] = ours
        if attribute:
            PROPERTIES[attribute] = ours
        return ours

    return register


def in_numpy(*names: str) -> list[Any]:
    """Those of the functions that the installed version of NumPy has."""
    return [getattr(np, name) for name in names if hasattr(np, name)]


@cache
def _load(name: str) -> None:
    import_module(f"graphkiln.frontend.numpy_ops.{name}")


def _load_until(is_found: Callable[[], bool]) -> None:
    for name in LATE_MODULES:
        if not is_found():
            _load(name)


def public_name(function: Any) -> str:
    for maker in ("mgrid", "r_"):
        if function is type(getattr(np, maker)).__getitem__:
            return f"np.{maker}[]"
    if function is np.vectorize.__call__:
        return "np.vectorize"
    owner = getattr(function, "__self__", None)
    if isinstance(owner, np.ufunc):
        return f"np.{owner.__name__}.{function.__name__}"
    name = getattr(function, "__name__", repr(function))
    for prefix, home in ("np", np), ("math", math):
        if getattr(home, name, None) is function:
            return f"{prefix}.{name}"
    module = getattr(function, "__module__", None) or "builtins"
    if module == "builtins":
        return str(getattr(function, "__qualname__", name))
    return f"{module}.{name}".replace("numpy.", "np.", 1).removeprefix("_")


def covered() -> list[str]:
    """The names of all that can be traced. A method is ".name()", and an attribute ".name"."""
    _load_until(lambda: False)
    functions = [public_name(function) for function in FUNCTIONS if not isinstance(function, str)]
    methods = [f".{name.removeprefix('number.')}()" for name in METHODS]
    return sorted({*functions, *methods, *(f".{name}" for name in PROPERTIES)})


def _may_be_routine(function: Any) -> bool:
    if type(function) is BuiltinFunctionType and isinstance(function.__self__, np.ufunc):
        return True
    is_function = type(function) in (FunctionType, BuiltinFunctionType, type(np.sort))
    return is_function and str(function.__module__).startswith("numpy")


def _lookup(function: Any) -> Callable[..., Any] | None:
    try:
        found = FUNCTIONS.get(function)
    except TypeError:
        return None
    if found is None and isinstance(function, np.ufunc):
        # SciPy's ufuncs are known by name, which spares importing it.
        return FUNCTIONS.get(f"scipy.special.{function.__name__}")
    if found is None and type(function) is type and function.__module__ == "ml_dtypes":
        by_name = FUNCTIONS.get(f"ml_dtypes.{function.__name__}")
        return by_name and partial(by_name, function)
    if found is None and _may_be_routine(function):
        _load_until(lambda: function in FUNCTIONS)
        return FUNCTIONS.get(function)
    return found


def implementation(function: Any) -> Callable[..., Any] | None:
    """What to call in the place of `function` while tracing, if it is covered."""
    if _lookup(function) is None:
        return None
    return lambda *args, **kwargs: call(function, args, kwargs)


def call(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    ours = _lookup(function)
    if ours is None:
        return call_unsupported(function, args, kwargs)
    return _attempt(ours, function, args, kwargs)


def _attempt(
    ours: Callable[..., Any], real: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    rewind = rewinder(args, kwargs)
    try:
        return ours(*args, **kwargs)
    except TraceError as error:
        if not is_refusal(error) or isinstance(error, ConcreteValueError) or not rewind():
            raise
        refusal = error
    except TypeError:
        refusal = _wrong_arguments(ours, real, args, kwargs)
        if refusal is None:
            raise
    return _run_on_known_values(real, args, kwargs, refusal)


def rewinder(args: Sequence[Any], kwargs: Mapping[str, Any]) -> Callable[[], bool]:
    """Made before a call, it undoes what a refused one did, and tells whether it could."""
    operands = [x for x in (*args, *kwargs.values()) if not issubclass(type(x), _PASSIVE)]
    if any(hasattr(type(x), "__next__") for x in operands):
        return lambda: False
    if not any(map(_brings_code, operands)):
        return lambda: True
    # Control flow is built on the op set, so it is imported when it is needed.
    from graphkiln.frontend.control.snapshot import Snapshot

    return Snapshot([operands]).rewind


def _brings_code(x: Any) -> bool:
    """Whether a function that is given `x` may run some of the program."""
    is_array = hasattr(type(x), "__graphkiln_array__")
    return callable(x) or (not is_array and library.is_users_class(x.__class__))


def _wrong_arguments(
    ours: Callable[..., Any], real: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    try:
        inspect.signature(ours).bind(*args, **kwargs)
    except TypeError as error:
        return TraceError(
            f"{public_name(real)} cannot be compiled with these arguments: {error}",
            "Check the call, or make it through gk.numpy_function.",
        )
    return None


def unsupported(what: str, way_out: str = "") -> TraceError:
    return TraceError(
        f"{what} cannot be compiled",
        way_out or "Call it through gk.numpy_function, or outside the decorated function.",
    )


def call_unsupported(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Run `function` now if all its arguments are known, and refuse it otherwise."""
    return _run_on_known_values(function, args, kwargs, unsupported(public_name(function)))


def _run_on_known_values(
    function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], refusal: TraceError
) -> Any:
    stand_ins: list[tuple[TracedArray, Array]] = []
    outside: list[tuple[Array, Array]] = []

    def real(x: Any) -> Any:
        x = unwrapped(x)
        if type(x) in (list, tuple):
            return type(x)(map(real, x))
        if type(x) is np.ndarray:
            # A write to it would happen once, and not in each call.
            outside.append((x, x.copy("K")))
            return outside[-1][1]
        if not isinstance(x, Traced):
            return x
        if (contents := x.known()) is None:
            raise refusal from None
        if isinstance(x, TracedArray):
            if (earlier := next((copy for seen, copy in stand_ins if seen is x), None)) is not None:
                return earlier
            stand_ins.append((x, contents))
        return contents

    def traced(x: Any) -> Any:
        if type(x) in (list, tuple):
            return type(x)(map(traced, x))
        if type(x) is not np.ndarray or x.dtype not in DTYPES:
            return x
        result = constant_array(x)
        for original, copy in stand_ins:
            if x is copy:
                return original
            if np.may_share_memory(x, copy):
                result.storage.may_alias(original.storage)
        return result

    real_args, real_kwargs = real(list(args)), {name: real(x) for name, x in kwargs.items()}
    if len({original.storage for original, _ in stand_ins}) < len(stand_ins):
        # Their copies do not share memory as they do.
        raise refusal from None
    before = [copy.tobytes() for _, copy in stand_ins]
    try:
        with suspended(), mirroring():
            result = function(*real_args, **real_kwargs)
    except TraceError as error:
        # It has met a traced value inside some object.
        raise (refusal if is_refusal(error) else error) from None
    pairs: list[tuple[Any, Array]] = [*stand_ins, *outside]
    if any(original.shape != copy.shape for original, copy in pairs):
        raise refusal from None
    if any(original.tobytes() != copy.tobytes() for original, copy in outside):
        raise refusal from None
    for (original, copy), contents in zip(stand_ins, before, strict=True):
        if copy.tobytes() != contents:
            original.write(constant_array(copy).read())
    return traced(result)


def attribute(value: Traced, name: str) -> Any:
    """An attribute that the type which `value` stands for is known to have."""
    if name in PROPERTIES:
        return PROPERTIES[name](value)
    real = getattr(value.__class__, name)
    if not callable(real):
        raise unsupported(f"the attribute .{name} of a traced {value.describe()}")
    key = f"number.{name}" if isinstance(value, TracedNumber) else name
    if key not in METHODS:
        _load_until(lambda: key in METHODS)
    ours = METHODS.get(key)
    run = partial(_attempt, ours) if ours else call_unsupported
    return lambda *args, **kwargs: run(real, (value, *args), kwargs)
