"""`gk.numpy_function`: a call from compiled code to any Python function."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from graphkiln.frontend.capture import library
from graphkiln.frontend.capture.active import current_capture, untraced
from graphkiln.frontend.capture.stand_ins import OuterMethod
from graphkiln.frontend.errors import TraceError
from graphkiln.frontend.specs import UNKNOWN_RANK, TensorSpec
from graphkiln.frontend.tensor.recording import is_followed, paused, plain, record
from graphkiln.frontend.tensor.string_arrays import as_strings
from graphkiln.frontend.tensor.tensor import convert_to_tensor, unwrap, wrap
from graphkiln.frontend.trace import current_trace
from graphkiln.frontend.values import Traced, TracedArray, TracedNumber, as_size
from graphkiln.frontend.values.strings import TracedStrings
from graphkiln.ir.core import Array
from graphkiln.ir.sizes import Size, evaluate, symbols_of
from graphkiln.ir.strings import CODE, STRING, encode
from graphkiln.ir.types import INT64, TensorType

if TYPE_CHECKING:
    from graphkiln.frontend.capture.context import Capture


def numpy_function(
    func: Callable[..., Any],
    inp: Sequence[Any],
    Tout: Any,
    stateful: bool = True,
    name: str | None = None,
) -> Any:
    """Call `func` on copies of `inp` as NumPy values, in each call, and give Tensors.

    `Tout` is a dtype or a TensorSpec, or a list of them for a function with several results or
    none. Where it gives only a dtype, the rank is found by calling `func` while tracing.
    """
    several = isinstance(Tout, (list, tuple))
    declared = [_declared(x) for x in (Tout if several else [Tout]) if x is not None]
    label = name or str(getattr(func, "__name__", "function"))

    def results_of(function: Callable[..., Any], arguments: Sequence[Any]) -> list[Array]:
        results = function(*arguments)
        return _checked(label, results if several else [results], declared)

    arguments, capture = list(map(unwrap, inp)), current_capture()
    if capture is None or current_trace() is None:
        copies = [_copy(x) if isinstance(x, np.ndarray) else x for x in map(plain, arguments)]
        with paused():
            results: Sequence[Any] = results_of(func, copies)
        if is_followed(arguments):
            results = record(partial(_refuse_gradient, label), arguments, results)
    else:
        _check_sees_no_stale_state(capture, func, label)
        operands: list[Traced] = []
        unpack = capture.callbacks.pack((func, arguments), operands)

        def run(arrays: Sequence[Array]) -> list[Array]:
            return [encode(x) if x.dtype == STRING else x for x in results_of(*unpack(arrays))]

        way_out = "Pass its value in `inp`, and return any new one to assign it afterwards."
        protected = capture.variables.protected(
            run, operands, f"the Python function {label}", way_out
        )
        results = _traced_call(capture, label, protected, operands, list(map(_as_codes, declared)))
        results = [
            TracedStrings(x.read()) if _is_strings(spec) else x
            for x, spec in zip(results, declared, strict=True)
        ]
    tensors = list(map(wrap, results))
    return tensors if several else next(iter(tensors), None)


def py_function(
    func: Callable[..., Any] | None = None,
    inp: Sequence[Any] | None = None,
    Tout: Any = None,
    name: str | None = None,
) -> Any:
    """Like `numpy_function`, but `func` gets Tensors. With `Tout` alone, it is a decorator."""
    if func is None:
        return partial(py_function, Tout=Tout, name=name)
    if inp is None:
        return lambda *args: py_function(func, args, Tout, name)
    label = name or str(getattr(func, "__name__", "function"))
    tensors = list(map(convert_to_tensor, inp))
    return numpy_function(partial(_on_tensors, func), tensors, Tout, name=label)


def _on_tensors(function: Callable[..., Any], *arrays: Any) -> Any:
    return function(*map(convert_to_tensor, arrays))


def _copy(array: Array) -> Any:
    """One string is passed as `bytes`."""
    return array.copy()[()] if array.dtype == STRING else array.copy()


def _is_strings(declared: Any) -> bool:
    return bool(getattr(declared, "dtype", declared) == STRING)


def _as_codes(declared: Any) -> Any:
    if not _is_strings(declared):
        return declared
    return TensorSpec([*declared.shape, None], CODE) if isinstance(declared, TensorSpec) else CODE


def _refuse_gradient(name: str, *_: object) -> NoReturn:
    from graphkiln.frontend.gradients.builder import no_gradient

    raise no_gradient(f"the call of {name} in Python")


def _check_sees_no_stale_state(capture: Capture, function: Any, name: str) -> None:
    """Stores on the caller's objects are made when the call ends, too late for Python code."""
    if library.is_singleton(function) or type(function) is OuterMethod:
        return
    for table in capture.tables.values():
        for key in table.changed():
            raise TraceError(
                f"{name} is called after a store to {table.name(key)}, which it would not see",
                "Move the store after the call, and pass the value in `inp` if it is needed.",
            )


def _checked(name: str, results: Any, declared: Sequence[Any]) -> list[Array]:
    if not declared:
        return []
    if len(declared) == 1 and not isinstance(results, (list, tuple)):
        results = [results]
    if not isinstance(results, (list, tuple)) or len(results) != len(declared):
        raise ValueError(f"{name} must return {len(declared)} values, as Tout says")
    arrays = []
    for result, spec in zip(results, declared, strict=True):
        array = as_strings(result) if _is_strings(spec) else np.asarray(result)
        dtype = getattr(spec, "dtype", spec)
        if not np.can_cast(array.dtype, dtype, "same_kind"):
            raise TypeError(f"{name} returned {array.dtype}, where Tout says {dtype}")
        arrays.append(array := array.astype(dtype))
        if isinstance(spec, TensorSpec) and not spec.is_compatible_with(array):
            raise ValueError(f"{name} returned the shape {array.shape}, where Tout says {spec}")
    return arrays


def _traced_call(
    capture: Capture,
    name: str,
    run: Callable[[Sequence[Array]], list[Array]],
    operands: Sequence[Traced],
    declared: Sequence[Any],
) -> list[TracedArray]:
    """Results of unknown size take two callbacks: one calls and tells the sizes, one fetches."""
    callbacks, key = capture.callbacks, object()
    specs, first = _specs(capture, name, run, operands, declared)
    unknown = [
        (k, axis)
        for k, spec in enumerate(specs)
        for axis, size in enumerate(spec.shape)
        if not isinstance(size, int)
    ]
    state = callbacks.state

    def call(*arrays: Array) -> list[Array]:
        results = run(arrays)
        if [x.ndim for x in results] != [len(spec.shape) for spec in specs]:
            raise TraceError(
                f"{name} returned an array of another rank than when it was traced",
                "Give Tout as a TensorSpec, and make the function always return that rank.",
            )
        return results

    call_once = callbacks.once_per_call(call, first)
    shapes: list[list[Any]] = [list(spec.shape) for spec in specs]
    if unknown:

        def measure(*arrays: Array) -> list[int]:
            results = state.made[key] = call_once(*arrays)
            return [results[k].shape[axis] for k, axis in unknown]

        sizes = callbacks.add(name, measure, operands, [TensorType((), INT64)] * len(unknown))
        for (k, axis), value in zip(unknown, sizes, strict=True):
            shapes[k][axis] = as_size(TracedNumber(value))
    types = [TensorType(tuple(x), spec.dtype) for x, spec in zip(shapes, specs, strict=True)]
    if unknown:
        # The operands show a gradient what the results depend on.
        values = callbacks.add(name, lambda *_: state.made.pop(key), operands, types)
    else:
        values = callbacks.add(name, call_once, operands, types)
    return list(map(TracedArray.of, values))


def _specs(
    capture: Capture,
    name: str,
    run: Callable[[Sequence[Array]], list[Array]],
    operands: Sequence[Traced],
    declared: Sequence[Any],
) -> tuple[Sequence[TensorSpec], list[Array] | None]:
    """The results' specs, and the results of the call being traced if finding those gave them."""
    if all(isinstance(spec, TensorSpec) for spec in declared):
        return declared, None
    arrays = capture.callbacks.rehearse(operands)
    capture.callbacks.enter()
    try:
        with untraced():
            results = run([_made_up(x) for x in operands] if arrays is None else arrays)
    except Exception as error:
        if arrays is not None:
            raise
        raise TraceError(
            f"the rank of what {name} returns is not known, and on made-up arguments it raised "
            f"{error!r}",
            "Give Tout as a TensorSpec.",
        ) from error
    specs = [
        spec if isinstance(spec, TensorSpec) else TensorSpec([None] * result.ndim, spec)
        for spec, result in zip(declared, results, strict=True)
    ]
    return specs, None if arrays is None else results


def _made_up(operand: Traced) -> Array:
    shape: Sequence[Size] = operand.type.shape
    sizes = [evaluate(size, dict.fromkeys(symbols_of(shape), 3)) for size in shape]
    return np.ones(sizes, operand.type.dtype)


def _declared(output: Any) -> Any:
    """An item of `Tout` as a TensorSpec, or as a dtype if it does not give the rank."""
    spec = output if isinstance(output, TensorSpec) else TensorSpec(None, output)
    return spec.dtype if spec.shape is UNKNOWN_RANK else spec
