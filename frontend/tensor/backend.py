"""What lets one piece of code compute on arrays and on traced values alike."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from graphkiln.frontend.tensor import recording
from graphkiln.frontend.trace import active_trace, current_trace
from graphkiln.frontend.values import Traced, TracedArray, truth
from graphkiln.frontend.values.base import ops
from graphkiln.frontend.values.strings import TracedStrings
from graphkiln.ir.floats import is_bfloat16, kind_of
from graphkiln.ir.graph import marks
from graphkiln.ir.graph.primitive import Primitive
from graphkiln.ir.strings import STRING
from graphkiln.ir.types import FLOAT32

# On bfloat16 these round each partial sum, or give another dtype, or fail. Tensors do none of that.
_UNFIT_FOR_BFLOAT16 = frozenset(
    {np.sum, np.prod, np.mean, np.var, np.std, np.matmul, np.einsum, np.clip, np.linalg.norm}
)


def current_version(function: Any) -> Callable[..., Any]:
    """A NumPy function. In a trace it is traced even if no argument is, as in `np.zeros(9)`."""
    version = function
    if current_trace() is not None:
        version = partial(_call_traced, function)
    elif recording.thread.tapes:
        version = partial(recording.call, function)
    return partial(keeping_bfloat16, version) if function in _UNFIT_FOR_BFLOAT16 else version


def keeping_bfloat16(function: Any, /, *args: Any, **options: Any) -> Any:
    """If all arrays are bfloat16, call `function` on them in float32, and round its result."""
    dtypes = [x.dtype for x in args if is_array(x)]
    if not dtypes or not all(map(is_bfloat16, dtypes)) or options.get("out") is not None:
        return function(*args, **options)
    if (dtype := options.get("dtype")) is not None:
        if not is_bfloat16(np.dtype(dtype)):
            return function(*args, **options)
        options["dtype"] = FLOAT32
    wide = [x.astype(FLOAT32) if is_array(x) else x for x in args]
    result = function(*wide, **options)
    return result.astype(dtypes[0]) if result.dtype == FLOAT32 else result


def _call_traced(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    if _has_strings(args):
        from graphkiln.frontend.strings import moving

        return moving.call(function, args, kwargs)
    return ops().call(function, args, kwargs)


def _has_strings(value: Any) -> bool:
    cls = type(value)
    return any(map(_has_strings, value)) if cls in (tuple, list) else cls is TracedStrings


class _CurrentNumPy:
    def __getattr__(self, name: str) -> Callable[..., Any]:
        return current_version(getattr(np, name))


xp = _CurrentNumPy()


def is_traced(value: object) -> bool:
    return isinstance(value, Traced)


def is_array(value: object) -> bool:
    """Whether `value` is an ndarray or a NumPy scalar, traced or not."""
    return isinstance(value, np.ndarray | np.generic)


def python_type(value: object) -> type | None:
    """The type of a Python number, traced or not. None for anything else."""
    return value.__class__ if value.__class__ in (bool, int, float, complex) else None


def read_only(array: Any) -> Any:
    """`array`, or a view of it, that cannot be written to."""
    if isinstance(array, TracedArray):
        return array.viewed(array.index_map, writeable=False) if array.writeable else array
    if type(array) is bytes:
        array = np.array(array, STRING)
    if is_array(array) and not is_traced(array):
        array = np.asarray(array)
        if array.dtype.hasobject and array.size and type(array.flat[0]) is not bytes:
            raise TypeError("this op cannot give strings; gk.as_string makes them of numbers")
        array.setflags(write=False)
    return array


def apply_primitive(primitive: Primitive, array: Any) -> Any:
    """An elementwise op that NumPy lacks."""
    if isinstance(array, Traced):
        return TracedArray.of(active_trace().emit(primitive, array.read()))
    if type(array) is recording.Recorded:
        return recording.call(apply_primitive, primitive, array)
    return primitive.eager(array)


def without_gradient(array: Any) -> Any:
    if isinstance(array, Traced) and kind_of(array.type.dtype) in "fc":
        return apply_primitive(marks.stop_gradient, array)
    return recording.plain(array)


def with_gradient_of(model: Callable[[], Any], array: Any) -> Any:
    """`array`, with the gradient of `model()`. An op that uses this runs by `recording.call`."""
    if not isinstance(array, Traced) or kind_of(array.type.dtype) not in "fc":
        return array
    return TracedArray.of(
        active_trace().emit(marks.redirect_gradient, array.read(), model().read())
    )


def require(condition: Any, message: str, error: type[Exception] = ValueError) -> None:
    """Raise `error` unless `condition` holds, now or when the compiled function runs."""
    if is_traced(condition):
        active_trace().check(truth(condition), error, message)
    elif not condition:
        raise error(message)
