"""Splices a finished graph into the current trace."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from graphkiln.frontend.trace import Trace, active_trace
from graphkiln.ir.core import Block, Module, Op, Value
from graphkiln.ir.errors import IRError
from graphkiln.ir.graph import brackets, control, views
from graphkiln.ir.graph.copier import Copier
from graphkiln.ir.origins import Graft
from graphkiln.ir.sizes import Size, Symbolic
from graphkiln.ir.symbols import replace_symbols
from graphkiln.ir.types import TensorType

Errors = Mapping[str, Callable[[str], BaseException]]


def inline(module: Module, values: Sequence[Value], errors: Errors) -> list[Value]:
    """The results of the entry of `module` on `values`, which have its arguments' dtypes and ranks.

    `errors` makes the exception of each check, by the check's `error`.
    """
    trace, body = active_trace(), module.entry.body
    sizes = _sizes_of_arguments(trace, module, values)
    try:
        return _Splice(trace, sizes, errors).run(body, values)
    except IRError:
        # With these sizes some op is ill-formed. It is unreachable, or a check before it fails,
        # so the sizes stay run-time values, and the graph stays as it was verified.
        opaque: dict[str, Size] = {
            name: trace.bind(trace.size_value(size), name) for name, size in sizes.items()
        }
        results = _Splice(trace, opaque, errors).run(body, values)
    known = {str(opaque[name]): size for name, size in sizes.items()}
    return [_reshaped(trace, x, replace_symbols(x.type, known)) for x in results]


def _sizes_of_arguments(trace: Trace, module: Module, values: Sequence[Value]) -> dict[str, Size]:
    entry = module.entry
    sizes: dict[str, Size] = {}
    for argument, value in zip(entry.body.arguments, values, strict=True):
        for declared, actual in zip(argument.shape, value.shape, strict=True):
            if isinstance(declared, Symbolic) and declared.name:
                sizes.setdefault(declared.name, actual)
    for name, argument, value in zip(
        entry.attrs["inputs"], entry.body.arguments, values, strict=True
    ):
        label = f"{name} of {entry.name}".replace("{", "{{").replace("}", "}}")
        for axis, actual in enumerate(value.shape):
            wanted = replace_symbols(argument.shape[axis], sizes)
            message = f"axis {axis} of the input {label} has size {{}}, where {{}} is needed"
            trace.check(trace.equal(actual, wanted), ValueError, message, actual, wanted)
    return sizes


def _reshaped(trace: Trace, value: Value, type_: TensorType) -> Value:
    is_shape = all(isinstance(size, Symbolic) or size >= 0 for size in type_.shape)
    if value.type == type_ or not is_shape:
        return value
    return trace.emit(views.reshape, value, shape=type_.shape)


class _Splice(Copier):
    """Its copies are verified, raise the trace's errors, and belong to the present call."""

    def __init__(self, trace: Trace, sizes: Mapping[str, Size], errors: Errors) -> None:
        super().__init__(trace.fresh_symbol, inlines=True)
        self.sizes.update(sizes)
        self._trace = trace
        self._errors = errors
        self._located = Graft(trace.calls.current())

    def run(self, body: Block, values: Sequence[Value]) -> list[Value]:
        """Nothing with an effect is added to the trace unless all of `body` can be."""
        trace = self._trace
        for argument, value in zip(body.arguments, values, strict=True):
            self.values[argument] = _reshaped(trace, value, self.sized(argument.type))
        for op in self.ops(body.ops[:-1]):
            trace.builder.block.ops.append(op)
            if op.kind is control.check and trace.on_check:
                trace.on_check(op)
        return list(map(self.value, body.yielded))

    def inline(self, op: Op) -> list[Op]:
        """A composite goes back between brackets, as if its function had been called here."""
        attrs, ops = dict(op.attrs), super().inline(op)
        given = map(self.value, op.operands[: attrs.pop("given")])
        returned = map(self.value, op.results[: attrs.pop("returned")])
        opening = Op(brackets.opening, given, (), attrs, (), self._located(op.location))
        return [opening, *ops, Op(brackets.closing, returned)]

    def op(self, op: Op) -> Op:
        copy = super().op(op)
        copy.location = self._located(op.location)
        if op.kind is control.check:
            error: Any = self._errors[op.attrs["error"]]
            copy.attrs = {**copy.attrs, "error": self._trace.error_key(error)}
        op.kind.verify(copy)
        return copy
