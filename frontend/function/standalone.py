"""The graph of a trace in the form that runs without Python."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from graphkiln.frontend import structure
from graphkiln.frontend.capture.inputs import Input
from graphkiln.frontend.capture.sources import Parameters, Source
from graphkiln.frontend.complex_parts import constant
from graphkiln.frontend.errors import TraceError
from graphkiln.frontend.function.specialization import Specialization
from graphkiln.frontend.split_complex import split_complex
from graphkiln.frontend.state.variable import Variable, variable_of
from graphkiln.ir.core import Array, Block, Location, Module, Value
from graphkiln.ir.graph import control, views
from graphkiln.ir.graph.builder import GraphBuilder
from graphkiln.ir.graph.copier import Copier

WAY_OUT = "Pass in what it needs, return what it changes, and keep state in a gk.Variable."


class Obstacle(NamedTuple):
    """Something that takes Python. The `text` goes on from "it"."""

    text: str
    location: Location | None


class ObstacleError(TraceError):
    """Lists all that keeps the functions, by name, from running without Python."""

    def __init__(self, obstacles: Sequence[tuple[str, Obstacle]], action: str) -> None:
        lines = "".join(
            f"\n  {f'{place}: ' if place else ''}{name} {text}" for name, (text, place) in obstacles
        )
        names = ", ".join(dict.fromkeys(name for name, _ in obstacles))
        super().__init__(f"{names} cannot {action}:{lines}", WAY_OUT, obstacles[0][1].location)


class Standalone(NamedTuple):
    """The inputs of `module` are the arguments' arrays in C order, and then the `variables`.

    Its outputs are the result's leaves. With `obstacles` it is only good for finding more of them.
    """

    module: Module
    variables: tuple[Variable, ...]
    obstacles: tuple[Obstacle, ...]


def standalones(
    traces: Sequence[tuple[Specialization, Parameters]], *, any_constants: bool = False
) -> list[Standalone]:
    """Graphs that share their state and their constants, each for a trace and its parameters.

    A captured array that one of them writes to is a variable in all of them. With `any_constants`,
    a result may hold strings and other fixed values, which the caller has to keep.
    """
    captured = _Captured()
    for traced, parameters in traces:
        for input_ in traced.inputs:
            if input_.written and not input_.argument and variable_of(input_, parameters) is None:
                captured.make_state(captured.real(input_, parameters), input_.source.name)
    return [_standalone(*trace, captured, any_constants) for trace in traces]


class _Captured:
    """What becomes of the captured arrays, by their ids."""

    def __init__(self) -> None:
        self._state: dict[int, tuple[Array, Variable]] = {}
        self._constants: dict[int, Array] = {}
        self._fetched: dict[tuple[Source, int], Any] = {}

    def real(self, input_: Input, parameters: Parameters) -> Any:
        """Always the same object, though a source may make a new view each time."""
        key = (input_.source, id(parameters))
        if key not in self._fetched:
            self._fetched[key] = input_.source.fetch(parameters)
        return self._fetched[key]

    def make_state(self, array: Array, name: str) -> None:
        contents = np.array(array, array.dtype.newbyteorder("="), order="C")
        self._state.setdefault(id(array), (array, Variable.adopt(contents, name, trainable=False)))

    def variable(self, input_: Input, parameters: Parameters) -> Variable | None:
        if input_.argument:
            return None
        _, state = self._state.get(id(self.real(input_, parameters)), (None, None))
        return variable_of(input_, parameters) if state is None else state

    def constant(self, input_: Input, parameters: Parameters) -> Array:
        real = self.real(input_, parameters)
        if id(real) not in self._constants:
            self._constants[id(real)] = np.array(real, input_.type.dtype, order="C")
        return self._constants[id(real)]

    def overlapping(self, real: Any) -> Iterator[str]:
        """The names of the state that is another view of the same memory."""
        for array, variable in self._state.values() if isinstance(real, np.ndarray) else ():
            if array is not real and np.shares_memory(array, real):
                yield variable.name


def _standalone(
    traced: Specialization, parameters: Parameters, captured: _Captured, any_constants: bool
) -> Standalone:
    entry, inputs = traced.traced_module.entry, traced.inputs
    found = {k: captured.variable(input_, parameters) for k, input_ in enumerate(inputs)}
    variables = {k: variable for k, variable in found.items() if variable is not None}
    kept = [k for k, input_ in enumerate(inputs) if input_.argument] + [*variables]
    builder = GraphBuilder(Block(inputs[k].type for k in kept))
    arguments = dict(zip(kept, builder.block.arguments, strict=True))
    constants: dict[int, Value] = {}
    copier = Copier()
    new = copier.values
    for k, (input_, old) in enumerate(zip(inputs, entry.body.arguments, strict=True)):
        if (value := arguments.get(k)) is None:
            array = captured.constant(input_, parameters)
            value = constants[id(array)] = constants.get(id(array)) or constant(builder, array)
        new[old] = builder.emit(views.transpose, value, order=input_.axes) if input_.axes else value
    builder.block.ops += copier.ops(entry.body.ops[:-1])

    results = [new[value] for value in traced.returned.values]
    written = entry.attrs["written"]
    contents = entry.body.yielded[len(entry.body.yielded) - len(written) :]
    for k, old in zip(written, contents, strict=True):
        order = tuple(map(int, np.argsort(inputs[k].axes or ())))
        results.append(builder.emit(views.transpose, new[old], order=order) if order else new[old])
    module = builder.finish(
        entry.name,
        results,
        inputs=[entry.attrs["inputs"][k] for k in kept],
        written=[kept.index(k) for k in written],
        fastmath=entry.attrs["fastmath"],
    )
    obstacles = dict.fromkeys(_obstacles(traced, parameters, captured, any_constants))
    return Standalone(split_complex(module), tuple(variables.values()), tuple(obstacles))


def _obstacles(
    traced: Specialization, parameters: Parameters, captured: _Captured, any_constants: bool
) -> Iterator[Obstacle]:
    for op in traced.traced_module.entry.body.walk():
        if op.kind is control.callback:
            yield Obstacle(f"calls {op.attrs['key'].rpartition('_')[0]} on each call", op.location)
    texts = [f"changes {store}" for store in traced.epilogue.stores]
    for input_ in traced.inputs:
        others = () if input_.argument else captured.overlapping(captured.real(input_, parameters))
        texts += (f"uses {input_.source}, which shares memory with {name}" for name in others)
    if traced.returned.obstacle:
        texts.append(traced.returned.obstacle)
    leaves = zip(
        structure.flatten(traced.returned.structured)[0], traced.returned.kinds, strict=True
    )
    for leaf, kind in () if any_constants else leaves:
        if kind == "constant" and leaf is not None:
            texts.append(f"returns a {type(leaf).__name__}")
    yield from (Obstacle(text, traced.definition) for text in texts)
