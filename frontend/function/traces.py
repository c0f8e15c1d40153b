"""The traces of one function, and calling the one that fits."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from graphkiln.codegen.call.dispatcher import Dispatcher
from graphkiln.codegen.call.plan import CallPlan, PlanBuilder
from graphkiln.codegen.call.portable import MISMATCH, run_plan
from graphkiln.frontend.capture import library
from graphkiln.frontend.capture.context import Settings
from graphkiln.frontend.capture.sources import Parameters
from graphkiln.frontend.capture.variability import History
from graphkiln.frontend.capture.variables import CreationError
from graphkiln.frontend.errors import TraceError
from graphkiln.frontend.function import eager, templates, tracebacks, tracer
from graphkiln.frontend.function.copies import Copy
from graphkiln.frontend.function.creation import AFTER_FIRST_TRACE, ON_EVERY_CALL
from graphkiln.frontend.function.options import Options
from graphkiln.frontend.function.parameters import ParameterList
from graphkiln.frontend.function.reports import Record, signature_text
from graphkiln.frontend.function.specialization import Specialization
from graphkiln.frontend.specs import TensorSpec
from graphkiln.frontend.state import access
from graphkiln.frontend.tensor.recording import eager_tapes
from graphkiln.ir.steps import step

# Beyond this many, the oldest traces and their machine code are dropped.
_MOST_TRACES = 128
# Other threads may change what a call has just been traced for.
_MOST_TRIES = 16


class Traces:
    def __init__(self, function: Callable[..., Any], options: Options) -> None:
        self.function = function
        self.options = options
        self.parameter_list = ParameterList(function)
        self.copy = Copy(function, options, self.parameter_list.name)
        self.records: list[Record] = []
        self.count = 0
        self._history = History(options.reduce_retracing, self.copy.seen)
        # The objects whose method this is, and that it has been traced for.
        self._receivers: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self._has_traced = False

    @property
    def lock(self) -> threading.RLock:
        return self.copy.family.lock

    def receiver(self, parameters: Parameters) -> str | None:
        """The parameter that holds the object whose method this is."""
        first = next(iter(self.parameter_list.positional), None)
        is_method = first in parameters and self.options.is_method
        return first if is_method and library.is_users_class(type(parameters[first])) else None  # type: ignore[index]

    def specialization(
        self,
        parameters: Parameters,
        template: Parameters | None,
        *,
        will_run: bool,
        creation_ban: str | None = None,
    ) -> tuple[Specialization, Exception | None]:
        """A trace for the call, and the exception that ended it, if one did."""
        with self.lock:
            reasons = []
            for record in reversed(self.records):
                if will_run or not record.specialization.varying:
                    if not (reason := record.specialization.violation(parameters, template)):
                        return record.specialization, None
                    reasons.append(f"since trace {record.number}, {reason}")
            if will_run and (borrowed := self.copy.borrow(parameters, template)):
                self.count += 1
                self._record("an unpickled copy took it over", parameters, borrowed)
                self._note_first_trace(parameters)
                return borrowed, None
            settings = Settings(self.options.autograph, will_run, template)
            receiver, fastmath = self.receiver(parameters), self.options.fastmath
            if id(parameters[receiver]) in self._receivers if receiver else self._has_traced:
                creation_ban = creation_ban or AFTER_FIRST_TRACE
            request = tracer.Request(
                self.function,
                self.copy.root,
                self.parameter_list,
                parameters,
                receiver,
                settings,
                fastmath,
                creation_ban,
                self.options.experimental_implements,
            )
            try:
                with step("trace"):
                    outcome = tracer.trace(request, self._history if will_run else None)
            except Exception as error:
                raise tracebacks.for_users(error)  # noqa: B904
            if outcome.error is None:
                self.count += 1
                reason = reasons[0] if reasons else "the first call"
                for record in self.records:
                    outcome.specialization.share_code(record.specialization)
                self.copy.share_code(outcome.specialization)
                if not outcome.specialization.creates_variables:
                    self._record(reason, parameters, outcome.specialization)
                    self._note_first_trace(parameters)
            return outcome.specialization, outcome.error

    def _note_first_trace(self, parameters: Parameters) -> None:
        self._has_traced = True
        if (receiver := self.receiver(parameters)) and type(parameters[receiver]).__weakrefoffset__:
            self._receivers[id(parameters[receiver])] = parameters[receiver]

    def trace_again(
        self, first: Specialization, parameters: Parameters, template: Parameters | None
    ) -> None:
        """After the call that has created variables, make sure that the next would not."""
        self._note_first_trace(parameters)
        try:
            second, _ = self.specialization(
                parameters, template, will_run=False, creation_ban=ON_EVERY_CALL
            )
        except CreationError:
            assert first.undo_creation is not None
            first.undo_creation()
            raise
        except Exception:
            # That is for the next call to report, if it comes.
            return
        second.share_code(first)

    def _record(self, reason: str, parameters: Parameters, traced: Specialization) -> None:
        receiver = self.receiver(parameters)
        arguments = {name: value for name, value in parameters.items() if name != receiver}
        text = signature_text(self.parameter_list.name, parameters, traced)
        plain = templates.template_of_trace(arguments, traced.inputs)
        declared = self.parameter_list.signature.parameters
        is_whole = all(k in plain or x is declared[k].default for k, x in arguments.items())
        template = plain if is_whole else None
        owner = id(parameters[receiver]) if receiver else None
        self.records.append(Record(self.count, reason, text, traced, template, owner))
        del self.records[:-_MOST_TRACES]


class Caller:
    """Gives a dispatcher a plan for each trace and form of call that it meets.

    Arguments must match the `template`, if there is one. Those in `presets` may be left out.
    """

    def __init__(
        self,
        traces: Traces,
        dispatcher: Dispatcher,
        template: Parameters | None,
        presets: Parameters,
    ) -> None:
        self._traces = traces
        self._dispatcher = dispatcher
        self._template = template
        self._presets = presets
        self._plans: dict[tuple[Specialization, int, tuple[str, ...], bool], CallPlan] = {}

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        parameter_list = self._traces.parameter_list
        given = parameter_list.bind(args, kwargs, partial=bool(self._presets))
        if self._template is not None:
            complete = parameter_list.complete(given, self._presets)
            converted = templates.conform(parameter_list.name, complete, self._template)
            if any(converted[name] is not value for name, value in complete.items()):
                args, kwargs = parameter_list.spread(converted)
                if not eager.is_watched():
                    return self._dispatcher.call(*args, **kwargs)
                given = converted
        for _ in range(_MOST_TRIES):
            parameters = parameter_list.complete(given, self._presets)
            if any(isinstance(value, TensorSpec) for value in parameters.values()):
                raise TypeError("a TensorSpec has no values: give it to get_concrete_function")
            specialization, result = self._try(parameters, args, kwargs)
            if result is not MISMATCH:
                return result
        raise TraceError(
            f"what {parameter_list.name} reads keeps changing between tracing and running it: "
            f"{specialization.violation(parameters, self._template)}",
            "Read that value outside the function, and pass it in.",
        )

    def _try(
        self, parameters: Parameters, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[Specialization, Any]:
        traces = self._traces
        with ExitStack() as locked:
            locked.enter_context(traces.lock)
            traced, error = traces.specialization(parameters, self._template, will_run=True)
            try:
                traced.prepare_variables(parameters)
                code_for = eager.other_code.get()
                executable = code_for(traced) if code_for else traced.executable()
                keep = error is None and not traced.creates_variables and not code_for
                if keep:
                    traces.copy.offer(traced)
                plan = self._plan(traced, len(args), tuple(kwargs), keep)
                if not traced.creates_variables:
                    # Otherwise other threads wait, so that they find the variables.
                    locked.close()
                if eager_tapes():
                    from graphkiln.frontend.gradients.calls import run_recorded

                    result = run_recorded(traced, executable, parameters, plan, args, kwargs)
                else:
                    result = run_plan(plan, executable, args, kwargs)
            finally:
                traced.callbacks.state.leave()
            if result is not MISMATCH and error is not None:
                raise tracebacks.for_users(error)
            if result is not MISMATCH and traced.creates_variables:
                traces.trace_again(traced, parameters, self._template)
        return traced, result

    def _plan(
        self, specialization: Specialization, positional: int, keywords: tuple[str, ...], keep: bool
    ) -> CallPlan:
        key = (specialization, positional, keywords, access.is_routine())
        if key in self._plans:
            return self._plans[key]
        definitions = self._traces.parameter_list.definitions(positional, keywords, self._presets)
        plan = specialization.plan(PlanBuilder(positional, keywords), definitions)
        if keep:
            self._plans[key] = plan
            self._dispatcher.add(plan, specialization.executable())
            if len(self._plans) > _MOST_TRACES:
                self._dispatcher.remove(self._plans.pop(next(iter(self._plans))))
        return plan
