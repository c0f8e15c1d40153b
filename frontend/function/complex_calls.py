"""Passes complex arrays and numbers to and from compiled code, which sees pairs of floats."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from graphkiln.codegen.call.plan import Axes, Binding, Form, Output, PlanBuilder, Register
from graphkiln.frontend.capture.callbacks import Callback
from graphkiln.frontend.capture.inputs import Input
from graphkiln.frontend.split_complex import is_complex
from graphkiln.ir.core import Array, Module, Op
from graphkiln.ir.graph import control


def as_pairs(array: Any) -> Array:
    """A view of a complex array or scalar as the floats that the split graph takes."""
    whole = np.asarray(array)
    return whole[..., None].view(whole.real.dtype)


def from_pairs(pairs: Array) -> Array:
    """The complex array in the memory of `pairs`, whose last axis is contiguous."""
    return pairs.view(np.result_type(pairs.dtype, np.complex64))[..., 0]


def _with_pairs(function: Callable[..., Any], op: Op) -> Callable[..., Sequence[Any]]:
    """The function of the callback `op`, for the split graph to call."""
    takes, gives = [is_complex(x) for x in op.operands], [x.dtype for x in op.results]

    def adapted(*arrays: Array) -> Sequence[Any]:
        results = function(*(from_pairs(x) if c else x for x, c in zip(arrays, takes, strict=True)))
        return [
            as_pairs(np.asarray(x, dtype)) if dtype.kind == "c" else x
            for x, dtype in zip(results if gives else (), gives, strict=True)
        ]

    return adapted


def _with_last_axis(axes: Axes | None) -> Axes | None:
    return axes and (*axes, len(axes))


def _checked_pairs(kind: type, given: Any) -> Array:
    """Raising makes the plan a mismatch. The binding then checks the floats' dtype and shape."""
    if not (np.iscomplexobj(given) and type(given) is kind):
        raise TypeError(f"not a complex {kind.__name__}")
    return as_pairs(given)


def binding(plan: PlanBuilder, register: Register, input_: Input) -> Binding:
    if input_.native_order:
        plan.check_is(plan.attribute(plan.attribute(register, "dtype"), "isnative"), True)
    if input_.type.dtype.kind != "c":
        return Binding(register, input_.form, input_.axes, input_.exact_layout)
    pairs = plan.call(partial(_checked_pairs, input_.python_type()), register)
    return Binding(pairs, Form.ARRAY, _with_last_axis(input_.axes), input_.exact_layout)


def _presented(form: Form, pairs: Array) -> Any:
    whole = from_pairs(pairs)
    return whole if form is Form.ARRAY else whole[()] if form is Form.SCALAR else whole.item()


def run(
    plan: PlanBuilder, bindings: Sequence[Binding], outputs: Sequence[Output], traced: Module
) -> list[Register]:
    """Like `plan.run`, for the graph `traced` from before its complex values were split."""
    paired = list(zip(outputs, map(is_complex, traced.entry.body.yielded), strict=False))
    registers = plan.run(
        bindings,
        [Output(Form.ARRAY, _with_last_axis(x.axes)) if split else x for x, split in paired],
    )
    return [
        plan.call(partial(_presented, output.form), register) if split else register
        for register, (output, split) in zip(registers, paired, strict=True)
    ]


def callbacks(functions: Mapping[str, Callback], traced: Module) -> Mapping[str, Callback]:
    adapted = dict(functions)
    for op in traced.entry.body.walk() if functions else ():
        if op.kind is control.callback and any(map(is_complex, op.operands + op.results)):
            adapted[op.attrs["key"]] = _with_pairs(functions[op.attrs["key"]], op)
    return adapted
