"""Gradients of eager steps, from the graphs that tracing the same calls gives.

The gradient of a graph is another graph, which is run as a step itself. That gives higher orders.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cached_property, lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from graphkiln.codegen.executable import Executable
from graphkiln.frontend import numpy_ops
from graphkiln.frontend.capture.active import capturing
from graphkiln.frontend.errors import TraceError
from graphkiln.frontend.function.compilation import compile_graph
from graphkiln.frontend.function.complex_calls import as_pairs, from_pairs
from graphkiln.frontend.gradients.builder import GradientBuilder
from graphkiln.frontend.split_complex import is_complex, split_complex
from graphkiln.frontend.tensor import recording
from graphkiln.frontend.tensor.recording import Pullback, leaves_of, map_arguments, plain
from graphkiln.frontend.trace import Trace
from graphkiln.frontend.values import TracedArray, as_array
from graphkiln.ir.autodiff.flow import Flow, forward_ops
from graphkiln.ir.core import TERMINATORS, Array, Module, Value
from graphkiln.ir.floats import kind_of
from graphkiln.ir.graph import control, convolution, marks, reductions
from graphkiln.ir.graph.copier import Copier
from graphkiln.ir.graph.interpreter import interpret
from graphkiln.ir.sizes import Size, symbol
from graphkiln.ir.types import TensorType
from graphkiln.lowering.optimize.prune import prune
from graphkiln.lowering.optimize.unmark import unmark

_SYMBOL_NUMBERS = itertools.count()
_PRODUCTS = (reductions.matmul, convolution.convolve, convolution.convolve_transposed)


class CallbackLog(NamedTuple):
    """What each callback has given. Running the graph again takes that, and does not call it."""

    functions: Mapping[str, Callable[..., Sequence[Any]]]
    results: Mapping[str, list[Sequence[Array]]]

    def continued(self) -> tuple[dict[str, Callable[..., Sequence[Any]]], CallbackLog]:
        """The callbacks for another run, and the log that they write."""
        results: dict[str, list[Sequence[Array]]] = {key: [] for key in self.functions}

        def answer(key: str, *arrays: Array) -> Sequence[Any]:
            earlier, number = self.results.get(key, ()), len(results[key])
            given = earlier[number] if number < len(earlier) else self.functions[key](*arrays)
            results[key].append([np.array(x) for x in given or ()])
            return given

        return {key: partial(answer, key) for key in results}, self._replace(results=results)


_NO_CALLBACKS = CallbackLog({}, {})


class Replay:
    """A graph that computes what a step did. Unless it `is_large`, NumPy runs its gradient."""

    def __init__(self, module: Module, *, is_large: bool) -> None:
        self._module = module
        self._is_large = is_large or any(op.regions for op in module.entry.body.ops)
        self._gradients: dict[Hashable, tuple[Replay, list[bool]]] = {}

    def pullback(self, log: CallbackLog = _NO_CALLBACKS) -> Pullback:
        return partial(self._pull_back, log)

    def _pull_back(
        self, log: CallbackLog, inputs: Sequence[Any], wanted: Sequence[bool], grads: Sequence[Any]
    ) -> list[Any]:
        seeds = {k: grad for k, grad in enumerate(grads) if grad is not None}
        given = [*inputs, *seeds.values()]
        # A later step may have masked what is NaN here. Looking out for that is slower.
        for masked in (False, True):
            if (key := (*wanted, None, *seeds, None, masked)) not in self._gradients:
                module, connected = _gradient_module(self._module, wanted, list(seeds), masked)
                self._gradients[key] = Replay(module, is_large=self._is_large), connected
            gradient, connected = self._gradients[key]
            callbacks, log = log.continued()
            results = gradient._run(given, callbacks) if any(connected) else []
            if not (self._has_products and any(np.isnan(x).any() for x in results)):
                break
        followed = iter(recording.record(gradient.pullback(log), given, results))
        return [next(followed) if is_connected else None for is_connected in connected]

    def _run(self, inputs: Sequence[Any], callbacks: Any) -> list[Array]:
        arrays = [np.asarray(plain(x)) for x in inputs]
        with recording.paused():
            if not self._is_large:
                return [np.asarray(x, order="C") for x in interpret(self._pruned, arrays)]
            pairs = [as_pairs(x) if x.dtype.kind == "c" else x for x in arrays]
            results = self._executable.run(pairs, callbacks)
        typed = zip(results, self._module.entry.body.yielded, strict=True)
        return [from_pairs(x) if is_complex(value) else x for x, value in typed]

    @cached_property
    def _has_products(self) -> bool:
        return any(op.kind in _PRODUCTS for op in self._module.entry.body.walk())

    @cached_property
    def _pruned(self) -> Module:
        return prune(unmark(self._module))

    @cached_property
    def _executable(self) -> Executable:
        return compile_graph(split_complex(self._module))


def _gradient_module(
    module: Module, wanted: Sequence[bool], seeded: Sequence[int], masked: bool
) -> tuple[Module, list[bool]]:
    """A graph from the inputs and the cotangents of the `seeded` outputs to the inputs' own.

    It gives only those that are wanted and connected, which the list tells.
    """
    entry = module.entry
    effects = (op for op in forward_ops(entry.body.ops) if op.kind.effect and not op.results)
    dropped = {op for op in effects if op.kind not in TERMINATORS and op.kind is not control.bind}
    body = Copier(dropped=dropped, inlines=True).block(entry.body)
    b = GradientBuilder(body, lambda: symbol(f"grad_{next(_SYMBOL_NUMBERS)}"))
    outputs, inputs = body.ops.pop().operands, list(body.arguments)

    def declared(size: Size) -> Size:
        is_given = isinstance(size, int) or any(size in x.shape for x in inputs)
        return size if is_given else b.fresh_symbol()

    targets = [outputs[k] for k in seeded]
    seeds = [Value(TensorType(tuple(map(declared, x.shape)), x.dtype)) for x in targets]
    body.arguments += seeds
    detached = {op for op in body.walk() if op.kind is marks.detach}
    flow = Flow(body.ops, detached, targets if masked else ())
    sources = list(itertools.compress(inputs, wanted))
    grads = iter(b.gradients([body], flow, list(zip(targets, seeds, strict=True)), sources))
    results = [next(grads) if is_wanted else None for is_wanted in wanted]
    gradient = b.finish(
        f"{entry.name}_gradient",
        list(filter(None, results)),
        inputs=[f"input_{k}" for k in range(len(body.arguments))],
        fastmath=entry.attrs["fastmath"],
    )
    return gradient, [result is not None for result in results]


class _Call:
    """A call with a `TensorType` in the place of each array, by which equal calls share a graph."""

    def __init__(self, function: Callable[..., Any], arguments: Any) -> None:
        self.function, self.arguments = function, arguments
        self._key = function, _frozen(arguments)

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Call) and self._key == other._key


class _Slot:
    def __init__(self, array: Any) -> None:
        self.type = TensorType(array.shape, array.dtype.newbyteorder("="))


def _frozen(value: Any) -> Hashable:
    cls = type(value)
    if cls is dict:
        return cls, *map(_frozen, value.items())
    if cls is slice:
        return cls, *(_frozen(x) for x in (value.start, value.stop, value.step))
    if issubclass(cls, list | tuple):
        return cls, *map(_frozen, value)
    # The call holds the object, so that its id stays its own.
    key = value.type if cls is _Slot else value if isinstance(value, Hashable) else id(value)
    return id(cls), key


def described_call(function: Any, args: Any, kwargs: Any) -> tuple[Pullback, list[Any]]:
    """The pullback and the inputs of the step for a call. Nothing is traced until it is needed."""
    inputs: list[Any] = []

    def lifted(leaf: Any) -> Any:
        if type(leaf) is slice:
            return slice(*map(lifted, (leaf.start, leaf.stop, leaf.step)))
        if not isinstance(leaf, np.ndarray | np.generic):
            return leaf
        if not leaf.ndim and kind_of(leaf.dtype) not in "fc":
            return np.asarray(leaf)[()]
        inputs.append(leaf)
        return _Slot(leaf)

    return partial(_pull_back_call, _Call(function, map_arguments(lifted, (args, kwargs)))), inputs


def _pull_back_call(
    call: _Call, inputs: Sequence[Any], wanted: Sequence[bool], grads: Sequence[Any]
) -> Sequence[Any]:
    try:
        replay = _shared_replay(call)
    except TraceError:
        # The structure of the graph may depend on integers, such as where to split.
        replay = _traced(call, {k: x for k, x in enumerate(inputs) if kind_of(x.dtype) not in "fc"})
    return replay.pullback()(inputs, wanted, grads)


@lru_cache(maxsize=4096)
def _shared_replay(call: _Call) -> Replay:
    return _traced(call, {})


def _traced(call: _Call, constants: Mapping[int, Array]) -> Replay:
    with capturing(None), Trace() as trace:
        arguments = trace.root.block.arguments

        def traced(leaf: Any) -> Any:
            if type(leaf) is not _Slot:
                return leaf
            known, argument = constants.get(len(arguments)), trace.argument(leaf.type)
            return TracedArray.of(argument if known is None else trace.constant(known))

        args, kwargs = map_arguments(traced, call.arguments)
        is_operator = getattr(operator, getattr(call.function, "__name__", ""), None)
        ours = None if is_operator is call.function else numpy_ops.implementation(call.function)
        results = leaves_of((ours or call.function)(*args, **kwargs))
        # Each leaf keeps its position, though only floats get cotangents.
        values = [as_array(x if isinstance(x, np.ndarray | np.generic) else 0) for x in results]
        names = [f"input_{k}" for k in range(len(arguments))]
        module = trace.builder.finish("step", [x.read() for x in values], inputs=names)
    return Replay(module, is_large=False)
