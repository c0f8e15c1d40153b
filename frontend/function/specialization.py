"""One trace of a function: its graph, when it applies, and how it is called."""

from __future__ import annotations

import builtins
import functools
from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple, NoReturn

import numpy as np

from graphkiln.codegen.call.plan import CallPlan, Output, PlanBuilder
from graphkiln.codegen.executable import Executable
from graphkiln.frontend.autograph.converter import Converted
from graphkiln.frontend.capture import guards
from graphkiln.frontend.capture.callbacks import Callback, CallState
from graphkiln.frontend.capture.context import declared_spec
from graphkiln.frontend.capture.guards import Guard
from graphkiln.frontend.capture.inputs import Input
from graphkiln.frontend.capture.overlap import find_overlaps
from graphkiln.frontend.capture.sources import Loader, Parameters, Source, call, fixed
from graphkiln.frontend.capture.variability import Site
from graphkiln.frontend.errors import TraceError, mirrored
from graphkiln.frontend.function import complex_calls, tracebacks
from graphkiln.frontend.function.compilation import compile_graph
from graphkiln.frontend.split_complex import split_complex
from graphkiln.frontend.state import access
from graphkiln.frontend.state.variable import CONTENTS
from graphkiln.ir.core import Location, Module, Value
from graphkiln.ir.equivalence import same_program
from graphkiln.ir.graph.fused_lowerings import lowerings_for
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
        variables: Mapping[Source, bool],
        undo_creation: Callable[[], None] | None,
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
        # Whether it writes to each.
        self._variables = variables
        # It then serves one call only, which may have to be taken back.
        self.creates_variables = undo_creation is not None
        self.undo_creation = undo_creation
        self._executable: Executable | None = None
        self._lowerings = lowerings_for(module)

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
                return f"{overlap.sources[0]} shares memory with {overlap.sources[-1]}"
        return None

    def executable(self) -> Executable:
        if self._executable is None:
            self._executable = compile_graph(self.module)
        return self._executable

    def share_code(self, other: Specialization) -> None:
        """Take the machine code of `other`, if that has some and is the same graph."""
        has_use = self._executable is None and other._executable is not None
        has_use = has_use and self._lowerings == other._lowerings
        if has_use and same_program(self.module.entry, other.module.entry):
            self._executable = other._executable

    def _memory_sources(self, loader: Loader) -> list[Source]:
        """Those of the inputs. The usual plan finds without Python that no variable needs care."""
        sources = [input_.source for input_ in self.inputs]
        if not self._variables:
            return sources
        if access.is_routine():
            for pending in (fixed(access.waiting).attribute("holds"), fixed(access.expectant)):
                Guard(guards.LENGTH, (pending,), 0).add_to(loader)
            return sources
        return [self._prepared(x.parents[0]) if self._is_memory(x) else x for x in sources]

    def _is_memory(self, source: Source) -> bool:
        return source.key is CONTENTS and source.parents[0] in self._variables

    def _prepared(self, variable: Source) -> Source:
        return call(access.prepared, variable, fixed(self._variables[variable]))

    def prepare_variables(self, parameters: Parameters) -> None:
        """Raises what a plan would only take for a mismatch."""
        for variable in () if access.is_routine() else self._variables:
            self._prepared(variable).fetch(parameters)

    def plan(self, plan: PlanBuilder, definitions: Mapping[str, Source]) -> CallPlan:
        loader, epilogue, callbacks = Loader(plan, definitions), self.epilogue, self.callbacks
        for guard in self.guards:
            guard.add_to(loader)
        pairs = zip(self._memory_sources(loader), self.inputs, strict=True)
        bindings = [complex_calls.binding(plan, loader(source), x) for source, x in pairs]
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
    # The trace does not know the checks that a fused lowering has added.
    make = errors.get(failure.error) or getattr(builtins, failure.error, RuntimeError)
    message = failure.message.format(*details)
    where = failure.location
    error = mirrored(make, message, location=where) if isinstance(make, type) else make(message)
    raise tracebacks.raised_at(error, where)
