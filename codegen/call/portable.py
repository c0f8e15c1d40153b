"""Runs a plan in Python. This is the definition that the native interpreter must agree with."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from graphkiln.codegen.call.layout import WRITEABLE
from graphkiln.codegen.call.plan import Action, Binding, CallPlan, Form, Output, Step
from graphkiln.ir.core import Array
from graphkiln.ir.floats import is_inexact_number
from graphkiln.ir.signature import Input
from graphkiln.ir.types import DType

if TYPE_CHECKING:
    from graphkiln.codegen.executable import Executable

MISMATCH = object()

_NUMBER_TYPES = {"b": bool, "i": int, "f": float}


def is_compared_by_bits(value: Any) -> bool:
    """A long double has bytes that mean nothing."""
    return is_inexact_number(value) and not isinstance(value, np.longdouble | np.clongdouble)


def same_value(value: Any, expected: Any) -> bool:
    if type(value) is not type(expected):
        return False
    if is_compared_by_bits(expected):
        return np.asarray(value).tobytes() == np.asarray(expected).tobytes()
    return value is expected or bool(value == expected)


def _same_keys(mapping: Any, keys: tuple[Any, ...]) -> bool:
    """`mapping` is asked for its order, which for an `OrderedDict` is not that of its storage."""
    return (
        isinstance(mapping, dict)
        and len(mapping) == len(keys)
        and all(map(same_value, mapping, keys))
    )


# Each takes the step's value and then the objects in its registers.
_ACTIONS: dict[Action, Callable[..., Any]] = {
    Action.CONSTANT: lambda value: value,
    Action.ITEM: lambda key, container: container[key],
    Action.ATTRIBUTE: lambda name, owner: getattr(owner, name),
    Action.CELL: lambda _, cell: cell.cell_contents,
    Action.CALL: lambda function, *arguments: function(*arguments),
    Action.TUPLE: lambda _, *items: items,
    Action.LIST: lambda _, *items: list(items),
    Action.DICT: lambda keys, *values: dict(zip(keys, values, strict=True)),
    Action.IS: lambda expected, value: value is expected,
    Action.SAME: lambda _, left, right: left is right,
    Action.TYPE: lambda expected, value: type(value) is expected,
    Action.EQUALS: lambda expected, value: same_value(value, expected),
    Action.LENGTH: lambda length, value: len(value) == length,
    Action.KEYS: lambda keys, mapping: _same_keys(mapping, keys),
    Action.ABSENT: lambda key, mapping: key not in mapping,
}


def _run_steps(steps: Sequence[Step], registers: list[Any]) -> bool:
    for action, operands, value in steps:
        result = _ACTIONS[action](value, *[registers[number] for number in operands])
        if action < Action.IS:
            registers.append(result)
        elif not result:
            return False
    return True


def python_types(form: Form, dtype: DType) -> tuple[type, type]:
    """The exact types that an input takes. C's `long` and `long long` have a scalar type each."""
    if form == Form.SCALAR and dtype.kind in "iu" and dtype.itemsize == 8:
        return (np.int64, np.longlong) if dtype.kind == "i" else (np.uint64, np.ulonglong)
    if form == Form.ARRAY:
        return np.ndarray, np.ndarray
    only = dtype.type if form == Form.SCALAR else _NUMBER_TYPES[dtype.kind]
    return only, only


def _bind(binding: Binding, spec: Input, value: Any) -> Any:
    """What to pass for an input, or `MISMATCH`."""
    dtype = spec.type.dtype
    if type(value) not in python_types(binding.form, dtype):
        return MISMATCH
    if binding.form != Form.ARRAY:
        return value
    if (value.dtype.kind, value.itemsize, value.ndim) != (
        dtype.kind,
        dtype.itemsize,
        spec.type.rank,
    ):
        return MISMATCH
    if dtype.kind == "V" and value.dtype.type is not dtype.type:
        return MISMATCH
    array = value if binding.axes is None else value.transpose(binding.axes)
    exact = array.flags.c_contiguous and array.flags.aligned and array.dtype.isnative
    if (binding.exact_layout and not exact) or (spec.written and not array.flags.writeable):
        return MISMATCH
    return MISMATCH if spec.written and not exact and may_overlap_itself(array) else array


def is_writeable(array: Array) -> bool:
    """`flags.writeable` would warn of a result of `np.broadcast_arrays` that is only read."""
    return bool(array.flags.num & WRITEABLE)


def may_overlap_itself(array: Array) -> bool:
    """Whether two of its elements may be one in memory, so that no copy can stand in for it."""
    reach = array.itemsize
    for stride, size in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
        if size > 1 and stride < reach:
            return array.size > 0
        reach += stride * (size - 1)
    return False


def _written_overlap(specs: Sequence[Input], values: Sequence[Any]) -> bool:
    if not any(spec.written for spec in specs):
        return False
    spans = [
        (*byte_bounds(value), spec.written)
        for spec, value in zip(specs, values, strict=True)
        if isinstance(value, np.ndarray) and value.size
    ]
    reach = written_reach = 0
    for low, high, written in sorted(spans):
        if low < (reach if written else written_reach):
            return True
        reach, written_reach = max(reach, high), max(written_reach, high * written)
    return False


def _as_array(value: Any, dtype: DType) -> Array:
    if type(value) is int and not -(1 << 63) <= value < 1 << 63:
        raise OverflowError(f"a Python int of {value.bit_length()} bits does not fit in an int64")
    return value if isinstance(value, np.ndarray) else np.array(value, dtype)


def present(output: Output, array: Array) -> Any:
    if output.form == Form.ARRAY:
        return array if output.axes is None else array.transpose(output.axes)
    return array[()] if output.form == Form.SCALAR else array.item()


def run_plan(
    plan: CallPlan, executable: Executable | None, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    """The result of the call, or `MISMATCH` if the plan does not suit the arguments."""
    if len(args) != plan.positional or tuple(kwargs) != plan.keywords:
        return MISMATCH
    registers = [*args, *kwargs.values()]
    try:
        if not _run_steps(plan.guards, registers):
            return MISMATCH
    except Exception:
        return MISMATCH
    return _finish(plan, executable, registers)


def finish_plan(plan: CallPlan, executable: Executable | None, *loaded: Any) -> Any:
    """The rest of a call whose guards have held."""
    registers = list(loaded)
    del loaded
    return _finish(plan, executable, registers)


def _finish(plan: CallPlan, executable: Executable | None, registers: list[Any]) -> Any:
    try:
        return _call(plan, executable, registers)
    finally:
        # A traceback keeps these frames, and must not keep what the call holds only while it runs.
        registers.clear()


def _call(plan: CallPlan, executable: Executable | None, registers: list[Any]) -> Any:
    if executable is not None:
        specs = executable.signature.inputs
        values = [
            _bind(binding, spec, registers[binding.register])
            for binding, spec in zip(plan.inputs, specs, strict=True)
        ]
        if any(value is MISMATCH for value in values) or _written_overlap(specs, values):
            return MISMATCH
        words = executable.bind_sizes([getattr(value, "shape", ()) for value in values])
        if words is None:
            return MISMATCH
        arrays = [_as_array(x, spec.type.dtype) for x, spec in zip(values, specs, strict=True)]
        outputs = executable.execute(words, arrays, plan.callbacks, plan.fail)
        registers += map(present, plan.outputs, outputs)
    _run_steps(plan.results, registers)
    return registers[plan.returned]
