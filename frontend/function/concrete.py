"""A function with the types of its arguments fixed."""

from __future__ import annotations

import contextlib
import functools
import inspect
import warnings
import weakref
from collections.abc import Callable, Mapping
from typing import Any

from graphkiln.codegen.call.dispatcher import Dispatcher
from graphkiln.frontend import structure
from graphkiln.frontend.capture import library
from graphkiln.frontend.capture.active import current_capture
from graphkiln.frontend.capture.sources import Parameters
from graphkiln.frontend.capture.wrapper import Wrapper
from graphkiln.frontend.errors import TraceError
from graphkiln.frontend.function import display, eager, reports, templates
from graphkiln.frontend.function.decorator import Function
from graphkiln.frontend.function.operations import FunctionDef, Graph
from graphkiln.frontend.function.options import Options
from graphkiln.frontend.function.parameters import MissingArgumentError, ParameterList
from graphkiln.frontend.function.specialization import Specialization
from graphkiln.frontend.function.standalone import ObstacleError, Standalone, standalones
from graphkiln.frontend.function.traces import Caller, Traces
from graphkiln.frontend.specs import UNKNOWN_RANK, TensorSpec
from graphkiln.frontend.state.variable import Variable
from graphkiln.frontend.tensor.tensor import unwrap
from graphkiln.ir.core import Module
from graphkiln.ir.target import Target


class ConcreteFunction(Wrapper):
    """One graph of a function. If a value that it captured changes, it is traced again.

    Arguments that were traced as Python values may be left out of a call.
    """

    __slots__ = (
        "__call__",
        "__weakref__",
        "_bound",
        "_caller",
        "_dispatcher",
        "_latest",
        "_owner",
        "_template",
        "_traces",
        "python_function",
    )
    __call__: Callable[..., Any]

    def __init__(
        self,
        owner: Function,
        traces: Traces,
        template: Parameters,
        bound: tuple[Any, ...],
        traced: Specialization | None,
    ) -> None:
        """Without a trace, one is made when it is needed. The `owner` is what is pickled."""
        self._owner = owner
        self._traces = traces
        self._template = template
        self._bound = bound
        self._latest = traced
        names = traces.parameter_list.positional[: len(bound)]
        presets = {name: x for name, x in template.items() if not templates.specs_in(x)}
        presets |= dict(zip(names, bound, strict=False))
        declared = {name: x for name, x in template.items() if name not in names}
        implements = traces.options.experimental_implements
        self.python_function = functools.partial(
            _inline,
            traces.function,
            implements,
            _arrange(traces.parameter_list, declared),
            presets,
            *bound,
        )
        self._dispatcher = Dispatcher(self._miss, self._publish)
        self._caller = Caller(traces, self._dispatcher, template, presets)
        eager.FUNCTIONS.add(self)

    def _publish(self, call: Callable[..., Any]) -> None:
        call = self._call_watched if eager.is_any_thread_watched() else call
        self.__call__ = functools.partial(call, *self._bound) if self._bound else call

    def refresh_call(self) -> None:
        self._publish(self._dispatcher.call)

    def _call_watched(self, /, *args: Any, **kwargs: Any) -> Any:
        return (self._miss if eager.is_watched() else self._dispatcher.call)(*args, **kwargs)

    def _miss(self, /, *args: Any, **kwargs: Any) -> Any:
        if current_capture() is not None:
            return self.python_function(*args[len(self._bound) :], **kwargs)
        return self._caller.call(args, kwargs)

    @property
    def _specialization(self) -> Specialization:
        """The trace that is right for the captured values as they are now."""
        if self._latest is None and _has_open_rank(self._template):
            raise TraceError(
                f"{self.name} has no one graph, because the rank of an argument is unknown",
                "Give each TensorSpec a shape, with None for the sizes that vary.",
            )
        if self._latest is None or self._latest.violation(self._template, self._template):
            self._latest, _ = self._traces.specialization(
                self._template, self._template, will_run=False
            )
        return self._latest

    @property
    def name(self) -> str:
        return self._latest.module.entry.name if self._latest else self._traces.parameter_list.name

    @property
    def call_signature(self) -> inspect.Signature:
        """What may be left out has the value that it was traced with as its default."""
        signature = self._traces.parameter_list.without(len(self._bound))
        presets = {name: x for name, x in self._template.items() if not templates.specs_in(x)}
        parameters = []
        default: Any = inspect.Parameter.empty
        for x in signature.parameters.values():
            default = ... if x.name in presets else default
            is_variadic = x.kind in (x.VAR_POSITIONAL, x.VAR_KEYWORD)
            parameters.append(x if is_variadic else x.replace(default=presets.get(x.name, default)))
        return signature.replace(parameters=parameters)

    @property
    def errors(self) -> Mapping[str, Callable[[str], BaseException]]:
        """What makes the exception of a run-time check, by the check's `error`."""
        return self._specialization.errors

    @property
    def graph(self) -> Graph:
        return Graph(self._specialization.module)

    @property
    def inputs(self) -> list[Any]:
        return self.graph.inputs

    @property
    def outputs(self) -> list[Any]:
        return self.graph.outputs

    @property
    def function_def(self) -> FunctionDef:
        return FunctionDef(self._specialization.module)

    @property
    def structured_input_signature(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """The positional and the keyword arguments, with a named TensorSpec for each array."""

        def named(name: str, leaf: Any) -> Any:
            spec = unwrap(leaf)
            if isinstance(spec, TensorSpec):
                return TensorSpec(spec.shape, spec.dtype, spec.name or name)
            return leaf

        declared = {
            name: structure.map_leaves(functools.partial(named, name), value)
            for name, value in self._template.items()
        }
        args, kwargs = self._traces.parameter_list.spread(declared)
        return args[len(self._bound) :], kwargs

    @property
    def structured_outputs(self) -> Any:
        return self._specialization.returned.structured

    def dump(self, stage: str, target: Target | str | None = None) -> str:
        """The text of one stage, compiled for `target` or else for this machine."""
        from graphkiln.frontend.function import stages  # A call of cached code needs no passes.

        if stages.is_only_exported(stage, target):
            return stages.exported_text(self, stage, stages.chosen_target(target))
        return stages.dump(self._specialization, stage, target)

    @property
    def trace(self) -> tuple[Specialization, Parameters]:
        """What `standalones` takes."""
        return self._specialization, self._template

    def standalone(self) -> Standalone:
        """The graph for use without Python, with the captured arrays as constants."""
        (standalone,) = standalones([self.trace])
        if standalone.obstacles:
            raise ObstacleError([(self.name, x) for x in standalone.obstacles], "leave Python")
        return standalone

    def standalone_module(self) -> Module:
        return self.standalone().module

    def pretty_printed_signature(self, verbose: bool = True) -> str:
        if self._latest is None and _has_open_rank(self._template):
            return f"{self.name}({', '.join(f'{k}={x!r}' for k, x in self._template.items())})"
        traced = self._specialization
        text = reports.signature_text(self._traces.parameter_list.name, self._template, traced)
        return reports.pretty_signature(text, traced, verbose)

    def __reduce__(self) -> tuple[Any, ...]:
        return object.__new__, (ConcreteFunction,), (self._owner, self._template, self._bound)

    def __setstate__(self, state: tuple[Function, Parameters, tuple[Any, ...]]) -> None:
        owner, template, bound = state
        ConcreteFunction.__init__(self, owner, owner._concretes.traces, template, bound, None)

    def _repr_html_(self) -> str | None:
        return display.html_of(self)

    def __str__(self) -> str:
        return f"ConcreteFunction {self.pretty_printed_signature()}"

    def __repr__(self) -> str:
        return f"<ConcreteFunction {self.pretty_printed_signature(verbose=False)}>"


def _has_open_rank(template: Parameters) -> bool:
    return any(spec.shape is UNKNOWN_RANK for spec in templates.specs_in(template))


def _inline(
    function: Callable[..., Any],
    implements: str | None,
    arrange: Callable[..., tuple[Any, Any]],
    presets: Parameters,
    /,
    *args: Any,
    **kwargs: Any,
) -> Any:
    """Call the Python function, from inside another trace, with what the call leaves out."""
    from graphkiln.frontend.composites.calls import call_as

    return call_as(implements, function, *arrange(args, kwargs, presets))


def _arrange(parameter_list: ParameterList, template: Parameters) -> Callable[..., tuple[Any, Any]]:
    def arrange(args: Any, kwargs: Any, presets: Parameters) -> tuple[Any, Any]:
        given = parameter_list.bind(args, kwargs, partial=True)
        given = {**presets, **templates.conform(parameter_list.name, given, template)}
        return parameter_list.spread(given)

    return arrange


class Concretes:
    """What a Function holds once it has been used."""

    def __init__(self, owner: Function, options: Options, dispatcher: Dispatcher) -> None:
        self.owner = owner
        self.traces = Traces(owner.python_function, options)
        self._signature = self._declared(options)
        self.caller = Caller(self.traces, dispatcher, self._signature, {})
        self._made: weakref.WeakValueDictionary[object, ConcreteFunction]
        self._made = weakref.WeakValueDictionary()

    def _declared(self, options: Options) -> Parameters | None:
        if options.input_signature is None:
            return None
        parameter_list = self.traces.parameter_list
        declared = parameter_list.bind(
            (*[None] * options.is_method, *options.input_signature), {}, partial=True
        )
        if options.is_method:
            del declared[parameter_list.positional[0]]
        return declared

    def conform(self, args: Any, kwargs: Any) -> tuple[Any, Any]:
        return _arrange(self.traces.parameter_list, self._signature or {})(args, kwargs, {})

    def get(
        self, bound: tuple[Any, ...], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> ConcreteFunction:
        traces, signature = self.traces, self._signature or {}
        given = traces.parameter_list.bind((*bound, *args), kwargs, partial=True)
        parameters = traces.parameter_list.complete(given, signature)
        parameters = templates.conform(traces.parameter_list.name, parameters, signature)
        receiver = traces.receiver(parameters)
        signature = {k: templates.ranked(x, parameters[k]) for k, x in signature.items()}
        template = {
            name: value if name == receiver else signature.get(name) or templates.template_of(value)
            for name, value in parameters.items()
        }
        for name in signature:
            if templates.specs_in(parameters[name]):
                parameters[name] = signature[name]
        if _has_open_rank(parameters):
            return ConcreteFunction(self.owner, traces, template, bound, None)
        traced, _ = traces.specialization(parameters, template, will_run=False)
        leaves = structure.flatten({k: x for k, x in template.items() if k != receiver})[0]
        objects = (
            x
            for x in leaves
            if library.is_users_class(type(x)) or callable(x) or type(x) is Variable
        )
        key = (traced, len(bound), id(parameters.get(receiver or "")), *map(id, objects))
        with traces.lock:
            if (concrete := self._made.get(key)) is None:
                concrete = ConcreteFunction(self.owner, traces, template, bound, traced)
                self._made[key] = concrete
        return concrete

    def all(self, bound: tuple[Any, ...]) -> list[ConcreteFunction]:
        """The traces, made again where what they captured has changed."""
        traces, specs = self.traces, templates.specs_in(self._signature)
        if self._signature is not None and all(x.shape is not UNKNOWN_RANK for x in specs):
            with contextlib.suppress(MissingArgumentError):
                return [self.get(bound, (), {})]
        receiver = dict(zip(traces.parameter_list.positional, bound, strict=False))
        found: dict[ConcreteFunction, None] = {}
        for record in traces.records[:]:
            if record.template is None:
                message = f"{record.signature} is left out, since it takes an object as an argument"
                warnings.warn(message, stacklevel=2)
            elif not bound or record.receiver in (None, id(bound[0])) or record.serves(receiver):
                args, kwargs = traces.parameter_list.spread({**receiver, **record.template})
                found[self.get(bound, args[len(bound) :], kwargs)] = None
        return list(found)

    def signatures(self, verbose: bool) -> str:
        return "\n\n".join(
            reports.pretty_signature(record.signature, record.specialization, verbose)
            for record in self.traces.records
        )

    def explain(self) -> str:
        return reports.explain(self.traces.parameter_list.name, self.traces.records)
