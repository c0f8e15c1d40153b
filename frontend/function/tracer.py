"""Runs a function on traced values, and makes a Specialization of what it did."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Iterable
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np

from graphkiln.frontend import structure
from graphkiln.frontend.autograph.converter import underlying_function
from graphkiln.frontend.capture import guards, library
from graphkiln.frontend.capture.active import capturing, untraced
from graphkiln.frontend.capture.context import Capture, Settings, declared_spec
from graphkiln.frontend.capture.functions import SourcelessFunctionMet
from graphkiln.frontend.capture.inputs import Entry, Input, fits_a_register, is_packed
from graphkiln.frontend.capture.overlap import Overlap, find_overlaps
from graphkiln.frontend.capture.sources import Parameters, Source, fixed, parameter
from graphkiln.frontend.capture.stand_ins import is_stand_in
from graphkiln.frontend.capture.variability import History, Site, Variability
from graphkiln.frontend.control import hooks
from graphkiln.frontend.errors import Restart, TraceError, is_refusal, mirrored, user_location
from graphkiln.frontend.function.creation import Lifts, undoer
from graphkiln.frontend.function.early_stores import EarlyStores
from graphkiln.frontend.function.parameters import ParameterList
from graphkiln.frontend.function.results import Results
from graphkiln.frontend.function.single_value import as_rows, as_single_value
from graphkiln.frontend.function.specialization import (
    CallbackTable,
    Epilogue,
    Kind,
    Returned,
    Specialization,
)
from graphkiln.frontend.function.templates import specs_in
from graphkiln.frontend.specs import TensorSpec
from graphkiln.frontend.tensor.tensor import unwrap
from graphkiln.frontend.trace import Trace
from graphkiln.frontend.values import Traced, as_traced
from graphkiln.frontend.values.strings import TracedStrings, mark_string_op
from graphkiln.ir.core import Location
from graphkiln.ir.graph import brackets
from graphkiln.ir.graph.fused_lowerings import REGISTERED
from graphkiln.ir.strings import STRING


class Request(NamedTuple):
    """`receiver` names the parameter that is a method's `self`, which is captured as it is read.

    `root` is the path to the `function`.
    """

    function: Callable[..., Any]
    root: Source
    parameter_list: ParameterList
    parameters: Parameters
    receiver: str | None
    settings: Settings
    fastmath: bool
    creation_ban: str | None = None
    implements: str | None = None


class Outcome(NamedTuple):
    """With an `error`, the specialization only does what the function did before it raised."""

    specialization: Specialization
    error: Exception | None
    variability: Variability
    logs: list[Callable[[], None]]


def trace(request: Request, history: History | None) -> Outcome:
    """What `history` has seen change becomes a run-time value, unless the function needs it."""
    variability = Variability(history)
    outcome = _attempt(request, variability)
    if outcome is None:
        assert history is not None
        allowed: set[Site] = set()
        for group in _groups(variability):
            if set(variability.varying) != group:
                trial = _attempt(request, Variability(history, allowed | group))
                if trial is not None and trial.variability.varying:
                    allowed, outcome = allowed | group, trial
        outcome = outcome or _attempt(request, Variability(history, allowed))
        assert outcome is not None
        if outcome.error is None:
            history.needed |= set(variability.varying) - allowed
    if history is not None:
        history.record(outcome.variability.values)
    for log in outcome.logs:
        log()
    return outcome


def _groups(variability: Variability) -> Iterable[set[Site]]:
    """Sites that have always been equal stand or fall together."""
    groups: dict[object, set[Site]] = {}
    for site in variability.varying:
        groups.setdefault(site if site.axis is None else variability.course(site), set()).add(site)
    return groups.values()


def _attempt(request: Request, variability: Variability) -> Outcome | None:
    """None if the function failed while something varied, which may be why."""
    settings, lifts = request.settings, Lifts(request.creation_ban)
    split_refusal: Exception | None = None
    while True:
        variability.varying.clear()
        trace = Trace()
        trace.may_split_containers = split_refusal is None
        capture = Capture(trace, request.parameters, settings, variability)
        early_stores = EarlyStores(capture)
        lifts.watch(capture)
        with closing(capture), trace, capturing(capture):
            try:
                result, error = _run_and_lift(request, capture, lifts)
                if variability.varying and TraceError in trace.errors.values():
                    # It may be refused at run time for a value that a trace of its own would take.
                    return None
                overlaps = _overlaps(capture) if settings.will_run and not settings.overlaps else []
                if not overlaps:
                    early_stores.insert()
                    specialization = _specialization(request, capture, result)
                    logs = [collection.log() for collection in capture.collections]
                    return Outcome(specialization, error, variability, logs)
                settings = settings._replace(overlaps=overlaps)
            except SourcelessFunctionMet:
                settings = settings._replace(sourceless=True)
            except Restart:
                pass
            except Exception as failure:
                if variability.varying:
                    return None
                if trace.has_split_containers and is_refusal(failure):
                    # A loop that is refused such containers is unrolled, which keeps them one.
                    split_refusal = failure
                    continue
                for collection in capture.collections:
                    collection.log()()
                if split_refusal is not None and is_refusal(failure):
                    raise split_refusal from None
                raise


def _run_and_lift(request: Request, capture: Capture, lifts: Lifts) -> tuple[Any, Exception | None]:
    try:
        result, error = _run(request, capture)
    except Exception:
        lifts.failure()
        raise
    if error is None:
        lifts.function_end(capture)
    else:
        lifts.failure()
    return result, error


def _run(request: Request, capture: Capture) -> tuple[Any, Exception | None]:
    for declared in (request.parameters, capture.settings.template):
        with untraced():
            specs = specs_in({k: x for k, x in (declared or {}).items() if k != request.receiver})
        capture.trace.symbol_names.update(n for x in specs for n in x.shape if isinstance(n, str))
    values = {
        name: capture.value(real, parameter(name))
        if name == request.receiver
        else capture.argument(name, real)
        for name, real in request.parameters.items()
    }
    args, kwargs = request.parameter_list.spread(values)
    function = capture.value(request.function, request.root)
    inner = underlying_function(request.function)
    capture.trace.calls.entry = inner and inner.__code__
    try:
        if request.implements is not None:
            from graphkiln.frontend.composites.calls import call_as

            return hooks.finish(call_as(request.implements, function, args, kwargs)), None
        return hooks.finish(capture.calls.callee(function)(*args, **kwargs)), None
    except RecursionError:
        raise mirrored(
            RecursionError,
            "the recursion does not end while tracing, perhaps because its depth depends on values",
            "Write it as a loop.",
            _definition(request.function),
        ) from None
    except Exception as error:
        if is_refusal(error) or capture.variability.varying or not capture.settings.will_run:
            raise
        hooks.finish(None)
        is_written = any(entry.written for entry in capture.inputs.entries)
        has_effects = any(op.has_effect for op in capture.trace.root.block.ops)
        if not (is_written or has_effects or capture.stores()):
            raise
        return None, error


def _definition(function: Any) -> Location | None:
    inner = underlying_function(function)
    return inner and Location(inner.__code__.co_filename, inner.__code__.co_firstlineno)


def _overlaps(capture: Capture) -> list[Overlap]:
    entries = [entry for entry in capture.inputs.entries if isinstance(entry.real, np.ndarray)]
    written = {entry.input.source for entry in entries if entry.written}
    return find_overlaps({entry.input.source: entry.real for entry in entries}, written)


def _specialization(request: Request, capture: Capture, result: Any) -> Specialization:
    caller, undo = user_location(), undoer(capture) if capture.variables.created else None
    try:
        epilogue, outputs = _epilogue(capture, result)
        returned = _returned(result)
    except TraceError as refusal:
        if refusal.location == caller:
            refusal.location = _definition(request.function) or caller
        raise
    entries = capture.inputs.entries
    written = {k: x.storage.read() for k, x in enumerate(entries) if x.storage and x.written}
    inputs = tuple(_final_input(capture, entry) for entry in entries)
    module = capture.trace.builder.finish(
        _identifier(request.parameter_list.name, "function"),
        [*outputs, *written.values()],
        inputs=_input_names(inputs, request.settings.template),
        written=tuple(written),
        fastmath=request.fastmath,
    )
    for name in sorted(brackets.enclose(module.entry.body, returned.values)):
        entry = fixed(REGISTERED).item(name, f"the lowering of {name}")
        capture.guard(guards.IS, entry, REGISTERED.setdefault(name, None), always=True)
    callbacks = capture.callbacks
    capture.variables.finish()
    return Specialization(
        module=module,
        parameters=tuple(request.parameters),
        guards=tuple(capture.guards),
        inputs=inputs,
        epilogue=epilogue,
        callbacks=CallbackTable(callbacks.functions, tuple(callbacks.outer), callbacks.state),
        returned=returned,
        errors=capture.trace.errors,
        varying=tuple(capture.variability.varying),
        definition=_definition(request.function),
        converted=tuple(capture.calls.functions.converted.values()),
        variables=capture.variables.reached(),
        undo_creation=undo,
    )


def _epilogue(capture: Capture, result: Any) -> tuple[Epilogue, list[Any]]:
    results = Results(capture)
    returned = results.source(result, is_returned=True)
    stores = list(map(results.store, capture.stores()))
    results.finish()
    outputs = tuple((output, source) for _, output, source in results.outputs)
    epilogue = Epilogue(tuple(results.needed), outputs, results.arrays, tuple(stores), returned)
    return epilogue, [value for value, _, _ in results.outputs]


def _returned(result: Any) -> Returned:
    def is_leaf(node: Any) -> bool:
        is_opaque = is_stand_in(node) and not structure.is_dataclass(node.__class__)
        return is_opaque or isinstance(node, hooks.Deferred)

    leaves, nesting = structure.flatten(result, is_leaf)
    described: list[Any] = []
    values, obstacle = [], None
    for leaf in (as_rows(as_single_value(unwrap(x))) for x in leaves):
        if type(leaf) is TracedStrings:
            mark_string_op("result").location = None
            values.append(leaf.codes.read())
            described.append(TensorSpec((n if type(n) is int else None for n in leaf.dims), STRING))
            continue
        if isinstance(leaf, (Traced, np.ndarray, np.generic)) and not isinstance(
            leaf, (str, bytes)
        ):
            values.append(value := as_traced(leaf).read())
            sizes = (n if isinstance(n, int) else None for n in value.shape)
            described.append(TensorSpec(sizes, value.dtype))
            continue
        if fits_a_register(leaf):
            values.append(as_traced(leaf).read())
        elif isinstance(leaf, hooks.Deferred):
            obstacle = "returns something whose type or length depends on values"
        elif not (library.is_value(leaf) or library.is_singleton(leaf)):
            obstacle = f"returns a {leaf.__class__.__name__}"
        described.append(leaf if library.is_value(leaf) or library.is_singleton(leaf) else None)
    kinds = tuple(map(_kind, leaves, described))
    return Returned(nesting.rebuild(described), kinds, tuple(values), obstacle)


def _kind(leaf: Any, described: Any) -> Kind:
    if not isinstance(described, TensorSpec):
        return "number" if fits_a_register(described) else "constant"
    if isinstance(leaf, hooks.Deferred):
        kinds = {_kind(option, described) for option in leaf.parts[1:]}
        return next(iter(sorted(kinds - {"number"}, reverse=True)), "number")
    if unwrap(leaf) is not leaf:
        return "tensor"
    if isinstance(leaf, np.ndarray):
        return "array"
    return "scalar" if isinstance(leaf, np.generic) else "number"


def _has_strides(strides: tuple[int, ...], array: Any) -> bool:
    return bool(array.strides == strides)


def _final_input(capture: Capture, entry: Entry) -> Input:
    input_ = entry.input._replace(written=entry.written)
    dtype = input_.type.dtype
    width = dtype.itemsize // 2 if dtype.kind == "c" else dtype.itemsize
    if entry.storage and width in capture.trace.viewed_widths:
        if isinstance(entry.real, np.ndarray) and not entry.real.dtype.isnative:
            raise TraceError(
                f"{input_.source} is byte-swapped, and the function views bits as another dtype",
                "Convert it with .astype() before the call.",
            )
        input_ = input_._replace(native_order=True)
    if entry.storage and entry.storage.byte_order_matters:
        if entry.storage.is_swapped:
            capture.guard(guards.IS, input_.source.attribute("dtype").attribute("isnative"), False)
        else:
            input_ = input_._replace(native_order=True)
    if entry.storage is None or not capture.trace.layout_matters:
        return input_
    if not isinstance(entry.real, np.ndarray) or is_packed(entry.real, input_.axes):
        return input_._replace(exact_layout=True)
    capture.guard(guards.THAT, input_.source, functools.partial(_has_strides, entry.real.strides))
    return input_


def _identifier(text: str, fallback: str) -> str:
    name = re.sub(r"\W+", "_", text, flags=re.ASCII).strip("_")
    return name if name.isidentifier() else f"{fallback}{name}"


def _input_names(inputs: Iterable[Input], template: Parameters | None) -> list[str]:
    names: list[str] = []
    for input_ in inputs:
        spec = declared_spec(input_.source, template or {})
        name = _identifier((spec and spec.name) or input_.source.name, "input")
        while name in names:
            name += "_"
        names.append(name)
    return names
