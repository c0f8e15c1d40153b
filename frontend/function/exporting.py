"""Lowers the functions of a library together, or says all that keeps them from a target."""

from __future__ import annotations

import linecache
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from graphkiln.codegen.export import printing
from graphkiln.codegen.export.interface import Library, Lowered
from graphkiln.frontend.errors import TraceError
from graphkiln.frontend.function.standalone import WAY_OUT, Standalone, standalones
from graphkiln.ir.core import Array, Block, Func, Location, Module, Op, Value
from graphkiln.ir.graph import control, host, sources
from graphkiln.ir.loops import helpers, ops
from graphkiln.ir.signature import Signature
from graphkiln.ir.sizes import symbols_of
from graphkiln.ir.symbols import bare_symbols
from graphkiln.ir.target import Target
from graphkiln.lowering.bounds import Limits, find_limits
from graphkiln.lowering.composites.expand import expand
from graphkiln.lowering.pipeline import lower

if TYPE_CHECKING:
    from graphkiln.frontend.function.concrete import ConcreteFunction
    from graphkiln.frontend.state.variable import Variable

_NEEDS_STRINGS = "Work on strings before the call, and pass numbers."
_NEEDS_CAPACITY = (
    "There is no heap: state the most elements that such an array may have with capacity= in "
    "Python, or --capacity on the command line."
)


class _Obstacle(NamedTuple):
    text: str
    location: Location | None
    way_out: str


class ExportError(TraceError):
    """`obstacles` has all that a target cannot do, as pairs of text and location."""

    def __init__(self, obstacles: list[_Obstacle], target: Target) -> None:
        lines = [f"cannot export for {target.name}:"]
        for text, location, _ in obstacles:
            source = location and linecache.getline(*location).strip()
            lines += [
                f"{location}: {text}" if location else text,
                *[f"    {source}"] * bool(source),
            ]
        ways_out = dict.fromkeys(x.way_out for x in obstacles)
        super().__init__("\n".join(lines), "\n".join(ways_out), obstacles[0].location)
        self.obstacles = [(x.text, x.location) for x in obstacles]

    def __str__(self) -> str:
        return f"{self.cause}\n{self.way_out}"


def lower_library(
    functions: Mapping[str, ConcreteFunction], target: Target, header: str | None, capacity: int
) -> Library:
    """A variable that some function changes is state, and any other is a constant."""
    graphs = dict(zip(functions, standalones([x.trace for x in functions.values()]), strict=True))
    obstacles = {name: [_Obstacle(*x, WAY_OUT) for x in graphs[name].obstacles] for name in graphs}
    state: dict[int, tuple[str, Array]] = {}
    for graph in graphs.values():
        attrs = graph.module.entry.attrs
        for position, variable, argument in _variables(graph):
            if position in attrs["written"] and id(variable) not in state:
                label = _label(variable, attrs["inputs"][position])
                state[id(variable)] = label, _contents(variable, argument)
    numbers = {key: number for number, key in enumerate(state)}
    lowered = {}
    for name, graph in graphs.items():
        held = tuple(numbers[id(x)] for x in graph.variables if id(x) in state)
        fixed = {k: _contents(x, value) for k, x, value in _variables(graph) if id(x) not in state}
        module = _with_constants(graph.module, fixed)
        plain = expand(module, target)
        limits, kernels = find_limits(plain.entry, capacity), lower(plain, target, "kernel")
        kernels.entry.attrs["limits"] = limits
        lowered[name] = Lowered(lower(kernels, target), held)
        obstacles[name] += _string_work(module.entry, functions[name].trace[0].definition)
        if not capacity:
            taken = {x.location for x in obstacles[name]}
            growth = _growth(plain.entry, lowered[name].module.entry, limits)
            obstacles[name] += [x for x in growth if x.location not in taken]
    if listed := [x for name, found in obstacles.items() for x in _in_order(name, found)]:
        raise ExportError(listed, target)
    return Library(lowered, list(state.values()), target, header, capacity)


def _in_order(function: str, obstacles: list[_Obstacle]) -> list[_Obstacle]:
    """By line, without repeats. One capacity serves all the arrays of a line."""
    first: dict[object, _Obstacle] = {}
    for x in obstacles:
        kind = x.way_out if x.way_out == _NEEDS_CAPACITY else x.text
        first.setdefault((x.location, kind), x._replace(text=f"{function} {x.text}"))
    return sorted(first.values(), key=lambda x: x.location or ("", 0))


def _variables(graph: Standalone) -> Iterator[tuple[int, Variable, Value]]:
    arguments = graph.module.entry.body.arguments
    for position, variable in enumerate(graph.variables, len(arguments) - len(graph.variables)):
        yield position, variable, arguments[position]


def _label(variable: Variable, input_name: str) -> str:
    """Its own name, or else the one that the function reaches it by."""
    name = variable.name.removesuffix(":0")
    return input_name.removeprefix("self_") if name.endswith("Variable") else name


def _contents(variable: Variable, argument: Value) -> Array:
    """As the graph takes it, where a complex number is two floats."""
    flat = np.ascontiguousarray(variable.numpy()).reshape(-1)
    return flat.view(argument.dtype).reshape(argument.type.shape)


def _with_constants(module: Module, arrays: Mapping[int, Array]) -> Module:
    """`module`, which is used up, with `arrays` for the inputs at their positions."""
    entry, body = module.entry, Block()
    kept = [k for k in range(len(entry.body.arguments)) if k not in arrays]
    body.arguments = [entry.body.arguments[k] for k in kept]
    for position, array in arrays.items():
        value = entry.body.arguments[position]
        value.producer = Op(sources.constant, attrs={"value": array})
        value.producer.results = (value,)
        body.ops.append(value.producer)
    body.ops += entry.body.ops
    attrs = {
        **entry.attrs,
        "inputs": tuple(entry.attrs["inputs"][k] for k in kept),
        "written": tuple(map(kept.index, entry.attrs["written"])),
    }
    return Module("graph", [Func(entry.name, body, entry.result_types, attrs)])


def _string_work(graph: Func, definition: Location | None) -> Iterator[_Obstacle]:
    for op in graph.body.walk():
        if op.kind is host.print_:
            if not set(op.attrs["styles"]).issubset(printing.STYLES):
                yield _Obstacle("prints a string tensor", op.location, _NEEDS_STRINGS)
        elif op.kind is host.string_op or isinstance(op.kind, host.HostOp):
            name = op.attrs.get("name", op.kind.name.removeprefix("graph."))
            text = f"uses the string op {name}" if op.location else "takes or returns a string"
            yield _Obstacle(text, op.location or definition, _NEEDS_STRINGS)


def _growth(graph: Func, entry: Func, limits: Limits) -> Iterator[_Obstacle]:
    """The outputs and the temporaries that need a capacity."""
    signature, origins = Signature.of(entry), {}
    for op in graph.body.walk():
        bound = [op.attrs["symbol"]] if op.kind is control.bind else bare_symbols(op.results)
        origins.update({name: op.location for name in bound if name not in origins})
    for output in filter(signature.sized_late, signature.outputs):
        late = sorted(symbols_of(output.shape).difference(signature.sizes))
        most = limits.room(output.size)
        hint = f", up to {most} elements" * isinstance(most, int)
        text = f"returns an array whose size depends on values{hint}"
        yield _Obstacle(text, origins.get(late[0]), _NEEDS_CAPACITY)
    for op in entry.body.walk():
        if op.kind is ops.call and op.attrs["callee"].name == helpers.RESERVE.name:
            text = "makes an array whose size depends on values, and has no bound"
            yield _Obstacle(text, op.location, _NEEDS_CAPACITY)
