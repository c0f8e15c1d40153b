"""One trace of a function: its graph, when it applies, and how it is called."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple, NoReturn

import numpy as np

from graphkiln.codegen.call.plan import CallPlan, Output, PlanBuilder
from graphkiln.codegen.executable import Executable
from graphkiln.frontend.autograph.converter import Converted
from graphkiln.frontend.capture.callbacks import Callback, CallState
from graphkiln.frontend.capture.context import declared_spec
from graphkiln.frontend.capture.guards import Guard
from graphkiln.frontend.capture.inputs import Input
from graphkiln.frontend.capture.overlap import find_overlaps
from graphkiln.frontend.capture.sources import Loader, Parameters, Source
from graphkiln.frontend.capture.variability import Site
from graphkiln.frontend.errors import TraceError, mirrored
from graphkiln.frontend.function import complex_calls, tracebacks
from graphkiln.frontend.function.compilation import compile_graph
from graphkiln.frontend.split_complex import split_complex
from graphkiln.ir.core import Location, Module, Value
from graphkiln.ir.equivalence import same_program
from graphkiln.ir.signature import Failure
from graphkiln.ir.sizes import Size

Kind = Literal["array", "scalar", "number", "tensor", "constant"]


class Epilogue(NamedTuple):
    """What a call does in Python around the compiled code. See `Results` for the fields."""

    needed: tuple[Source, ...]
    outputs: tuple[tuple[Output, Source], ...]
    arrays: Mapping[Source, Source]
    stores: tuple[Source, ...]
    returned: Source


class CallbackTable(NamedTuple):
    functions: Mapping[str, Callback]
    outer: tuple[Source, ...]
    state: CallState


class Returned(NamedTuple):
    """The result as data, unless there is an `obstacle` to that.

    Each leaf of `structured` has one of `kinds`, and one of `values` unless it is a constant.
    """

    structured: Any
    kinds: tuple[Kind, ...]
    values: tuple[Value, ...]
    obstacle: str | None


class Specialization:
    """It refers to no argument of the call that was traced, so it keeps none alive."""

    def __init__(
        self,
        *,
        module: Module,
        parameters: tuple[str, ...],
        guards: tuple[Guard, ...],
        inputs: tuple[Input, ...],
        epilogue: Epilogue,
        callbacks: CallbackTable,
        returned: Returned,
        errors: Mapping[str, Callable[[str], BaseException]],
        varying: tuple[Site, ...],
        definition: Location | None,
        converted: tuple[Converted, ...],
        creates_variables: bool,
    ) -> None:
        # As it was traced, complex values included.
        self.traced_module = module
        self.module = split_complex(module)
        self.parameters = parameters
        self.guards = guards
        self.inputs = inputs
        self.epilogue = epilogue
        self.callbacks = callbacks
        self.returned = returned
        self.errors = errors
        self.varying = varying
        self.definition = definition
        self.converted = converted
        # It then serves one call only.
        self.creates_variables = creates_variables
        self._executable: Executable | None = None

    def violation(self, parameters: Parameters, template: Parameters | None) -> str | None:
        """In words, why this trace does not serve a call. None if it does."""
        if tuple(parameters) != self.parameters:
            return f"the parameters are {', '.join(parameters)}, not {', '.join(self.parameters)}"
        is_open = any(type(size) is not int for x in self.inputs for size in x.declared)
        if is_open and template is None and TraceError in self.errors.values():
            return "that trace would refuse some sizes"
        for guard in self.guards:
            if problem := guard.violation(parameters):
                return problem
        sizes: dict[Size, int] = {}
        for input_ in self.inputs:
            if problem := input_.violation(parameters, sizes):
                return problem
            spec = input_.argument and template and declared_spec(input_.source, template)
            if spec and spec.shape != input_.declared:
                return f"{input_.source} is declared as {spec}"
        if written := {input_.source for input_ in self.inputs if input_.written}:
            objects = {input_.source: input_.source.fetch(parameters) for input_ in self.inputs}
            arrays = {source: x for source, x in objects.items() if isinstance(x, np.ndarray)}
            for overlap in find_overlaps(arrays, written):
                return f"{overlap.sources[0]} shares memory with {overlap.sources[1]}"
        return None

    def executable(self) -> Executable:
        if self._executable is None:
            self._executable = compile_graph(self.module)
        return self._executable

    def share_code(self, other: Specialization) -> None:
        """Take the machine code of `other`, if that has some and is the same graph."""
        has_use = self._executable is None and other._executable is not None
        if has_use and same_program(self.module.entry, other.module.entry):
            self._executable = other._executable

    def plan(self, plan: PlanBuilder, definitions: Mapping[str, Source]) -> CallPlan:
        loader, epilogue, callbacks = Loader(plan, definitions), self.epilogue, self.callbacks
        for guard in self.guards:
            guard.add_to(loader)
        bindings = [complex_calls.binding(plan, loader(x.source), x) for x in self.inputs]
        for source in epilogue.needed:
            loader(source)
        if callbacks.functions:
            plan.call(callbacks.state.begin, *map(loader, callbacks.outer))
        outputs = [output for output, _ in epilogue.outputs]
        registers = complex_calls.run(plan, bindings, outputs, self.traced_module)
        loader.registers.update(zip((x for _, x in epilogue.outputs), registers, strict=True))
        if callbacks.functions:
            plan.call(callbacks.state.leave)
        for placeholder, source in epilogue.arrays.items():
            loader.registers[placeholder] = loader(source)
        for source in epilogue.stores:
            loader(source)
        fail = functools.partial(_raise_failure, self.errors, callbacks.state)
        functions = complex_calls.callbacks(callbacks.functions, self.traced_module)
        return plan.finish(loader(epilogue.returned), fail, functions)


def _raise_failure(
    errors: Mapping[str, Callable[[str], BaseException]],
    state: CallState,
    failure: Failure,
    details: tuple[Any, ...],
) -> NoReturn:
    state.leave()
    make, message = errors[failure.error], failure.message.format(*details)
    where = failure.location
    error = mirrored(make, message, location=where) if isinstance(make, type) else make(message)
    raise tracebacks.raised_at(error, where)
