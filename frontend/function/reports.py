"""Describes traces to a person."""

from __future__ import annotations

import reprlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from graphkiln.frontend import structure
from graphkiln.frontend.capture import library
from graphkiln.frontend.capture.inputs import Input, describe
from graphkiln.frontend.capture.sources import Parameters
from graphkiln.frontend.function.specialization import Specialization
from graphkiln.frontend.function.templates import template_of
from graphkiln.frontend.specs import TensorSpec
from graphkiln.frontend.tensor.tensor import unwrap
from graphkiln.ir.graph.host import HostOp
from graphkiln.ir.strings import dtype_name


class Record(NamedTuple):
    """`template` asks for the trace again. `receiver` is the id of a method's object."""

    number: int
    reason: str
    signature: str
    specialization: Specialization
    template: Parameters | None
    receiver: int | None

    def serves(self, receiver: Parameters) -> bool:
        """Whether it suits another object, as all those of a class share a method's traces."""
        traced, parameters = self.specialization, {**(self.template or {}), **receiver}
        guards = (x for x in traced.guards if any(y.starts_at(*receiver) for y in x.sources))
        inputs = (x for x in traced.inputs if x.source.starts_at(*receiver))
        return not any(x.violation(parameters) for x in guards) and not any(
            x.violation(parameters, {}) for x in inputs
        )


def _input_text(input_: Input) -> str:
    shape = tuple(None if size == "" else size for size in input_.declared)
    return f"TensorSpec(shape={shape}, dtype={dtype_name(input_.dtype)})"


def value_text(value: Any, depth: int = 0) -> str:
    parts = structure.children(value)
    if parts is None:
        value = unwrap(template_of(value))
        if isinstance(value, TensorSpec):
            return f"TensorSpec(shape={value.shape}, dtype={dtype_name(value.dtype)})"
        return reprlib.repr(value) if library.is_value(value) or value is None else describe(value)
    if len(parts) > 8 or depth > 2:
        return f"a {type(value).__name__} of {len(parts)}"
    if type(value) in (tuple, list):
        items = ", ".join(value_text(part, depth + 1) for part in parts.values())
        return f"({items})" if type(value) is tuple else f"[{items}]"
    items = ", ".join(f"{key}={value_text(part, depth + 1)}" for key, part in parts.items())
    return f"{type(value).__name__}({items})"


def signature_text(name: str, parameters: Parameters, specialization: Specialization) -> str:
    inputs = {input_.source.name: input_ for input_ in specialization.inputs if input_.argument}
    texts = (
        f"{key}: {_input_text(inputs[key])}" if key in inputs else f"{key}={value_text(value)}"
        for key, value in parameters.items()
    )
    return f"{name}({', '.join(texts)})"


def pretty_signature(signature: str, specialization: Specialization, verbose: bool) -> str:
    if not verbose:
        return signature
    lines = [signature, f"  Returns: {value_text(specialization.returned.structured)}"]
    captured = (x for x in specialization.inputs if not x.argument)
    lines += [f"  Captures {input_.source}: {_input_text(input_)}" for input_ in captured]
    return "\n".join(lines)


def explain(name: str, records: Sequence[Record]) -> str:
    if not records:
        return f"{name} has not been traced yet."
    lines = []
    for record in records:
        lines.append(f"Trace {record.number}: {record.signature}")
        lines += [f"  {line}" for line in _details(record)]
    return "\n".join(lines)


def _details(record: Record) -> Iterator[str]:
    from graphkiln.frontend.function.stages import kernels_and_workspace  # It loads the passes.

    traced = record.specialization
    yield f"why: {record.reason}"
    lists = {
        "taken at run time": traced.varying,
        "captured": [x.source for x in traced.inputs if not x.argument],
        "written in place": [x.source for x in traced.inputs if x.written],
        "stores on each call to": traced.epilogue.stores,
        "calls back into Python": [key.rpartition("_")[0] for key in traced.callbacks.functions],
        "done by the runtime, in Python": [
            op.kind.name.removeprefix("graph.")
            for op in traced.module.entry.body.walk()
            if isinstance(op.kind, HostOp)
        ],
    }
    for label, items in lists.items():
        if items:
            yield f"{label}: {', '.join(dict.fromkeys(map(str, items)))}"
    count, workspace = kernels_and_workspace(traced.module)
    yield f"kernels: {count}; workspace memory: {workspace} bytes; guards: {len(traced.guards)}"
