"""Calls that compiled code makes back into Python."""

from __future__ import annotations

import functools
import threading
from collections import deque
from collections.abc import Callable, Sequence
from types import CellType, FunctionType, MethodType
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from graphkiln.frontend import structure
from graphkiln.frontend.capture.active import untraced
from graphkiln.frontend.capture.sources import Source
from graphkiln.frontend.capture.stand_ins import OuterMethod, is_stand_in, subject_of
from graphkiln.frontend.capture.tables import (
    MISSING,
    CellTable,
    contents_of,
    is_traces_own,
    table_behind,
)
from graphkiln.frontend.state.variable import Variable
from graphkiln.frontend.tensor.tensor import Tensor, unwrap, wrap
from graphkiln.frontend.values import Traced, TracedArray, TracedNumber
from graphkiln.frontend.values.strings import TracedStrings
from graphkiln.ir.core import RETURN, Array, Block, Func, Module, Op, Value
from graphkiln.ir.graph import control
from graphkiln.ir.graph.interpreter import CheckFailedError, interpret
from graphkiln.ir.strings import decode
from graphkiln.ir.types import BOOL, TensorType

if TYPE_CHECKING:
    from graphkiln.frontend.capture.context import Capture
    from graphkiln.frontend.capture.inputs import Entry

Callback: TypeAlias = Callable[..., Sequence[Any]]
# Makes a real object from the arrays that a callback is given.
Unpack: TypeAlias = Callable[[Sequence[Array]], Any]


class _Lease:
    """A call holds it. However the call ends, the objects of its callbacks are then let go of."""

    __slots__ = ("_holders",)

    def __init__(self, *holders: list[Any] | dict[object, Any]) -> None:
        self._holders = holders

    def __del__(self) -> None:
        for holder in self._holders:
            holder.clear()


class CallState(threading.local):
    """What the callbacks of a running call share."""

    error: Exception

    def __init__(self) -> None:
        self.outer: Sequence[Any] = ()
        self.made: dict[object, Any] = {}
        # Results that were computed while tracing, which the first call uses instead of calling.
        self.rehearsed: dict[object, deque[Any]] = {}
        self.recording: dict[object, deque[Any]] | None = None

    def enter(self, *outer: Any) -> None:
        self.outer = outer

    def begin(self, *outer: Any) -> _Lease:
        self.outer, self.made = (objects := list(outer)), dict(self.made)
        return _Lease(objects, self.made)

    def leave(self) -> None:
        self.outer, self.made, self.rehearsed = (), {}, {}


class _Failure:
    """Holds the exception of a callback, until the check after that callback raises it."""

    __name__, kind = "Exception", Exception

    def __init__(self, state: CallState) -> None:
        self._state = state

    def catching(
        self, function: Callback, types: Sequence[TensorType], *arrays: Array
    ) -> Sequence[Any]:
        """The results and whether there are any. The last `arrays` are the results' sizes."""
        count = len(arrays) - sum(type_.rank for type_ in types)
        try:
            results = function(*arrays[:count])
        except Exception as error:
            if self._state.recording is not None:
                raise
            self._state.error, sizes = error, map(int, arrays[count:])
            return [*(np.zeros([next(sizes) for _ in x.shape], x.dtype) for x in types), False]
        return [*(results if types else ()), True]

    def __call__(self, _: str) -> BaseException:
        error: BaseException = vars(self._state).pop("error")
        return error


class RunTimeObject:
    """An object that a callback makes on each call. `example` is one like it."""

    def __init__(self, example: Any) -> None:
        self.example = example
        self.key = object()


class Callbacks:
    def __init__(self, capture: Capture) -> None:
        self._capture = capture
        self.state = CallState()
        self._failure = _Failure(self.state)
        self.functions: dict[str, Callback] = {}
        # The caller's objects that callbacks use, in the order of `state.outer`.
        self.outer: list[Source] = []

    def add_draw(
        self, name: str, function: Callback, operands: Sequence[Traced], types: Sequence[TensorType]
    ) -> tuple[Value, ...]:
        results = self.add(name, function, operands, types)
        self._capture.trace.draws.add(next(reversed(self.functions)))
        return results

    def add(
        self, name: str, function: Callback, operands: Sequence[Traced], types: Sequence[TensorType]
    ) -> tuple[Value, ...]:
        """The results of a call of `function`."""
        trace, values = self._capture.trace, [operand.read() for operand in operands]
        if not self._capture.stores():
            key = self.register(name, function)
            return trace.add(control.callback, values, types, key=key).results
        # An exception has to go through a check, which first makes the stores that are waiting.
        values += [trace.size_value(size) for type_ in types for size in type_.shape]
        key = self.register(name, functools.partial(self._failure.catching, function, types))
        op = trace.add(control.callback, values, [*types, TensorType((), BOOL)], key=key)
        error = trace.error_key(self._failure)  # type: ignore[arg-type]
        trace.add(control.check, op.results[-1:], error=error, message=f"{name} failed")
        return op.results[:-1]

    def register(self, name: str, function: Callback) -> str:
        key = f"{name}_{len(self.functions)}"
        self.functions[key] = function
        return key

    def once_per_call(self, function: Callable[..., Any], result: Any = None) -> Callable[..., Any]:
        """Wrap what has an effect, so that the call being traced does it only once.

        `result` is what it gave in that call, if it has run already.
        """
        key, state = object(), self.state
        if result is not None:
            state.rehearsed[key] = deque([result])

        def once(*arrays: Array) -> Any:
            ready = state.rehearsed.get(key)
            ours = state.outer, state.made, state.rehearsed
            result = ready.popleft() if ready else function(*arrays)
            # The user's code may have called the decorated function again.
            state.outer, state.made, state.rehearsed = ours
            if state.recording is not None:
                state.recording.setdefault(key, deque()).append(result)
            return result

        return once

    def pack(self, value: Any, operands: list[Traced]) -> Unpack:
        """How a callback gets the real `value`. Its traced parts are added to `operands`."""
        cls, state = type(value), self.state
        if cls is TracedStrings:
            codes = self.pack(value.codes, operands)
            return lambda arrays: decode(codes(arrays))[()]
        if issubclass(cls, Traced):
            position = len(operands)
            operands.append(value)
            if cls is TracedNumber:
                return lambda arrays: arrays[position].item()
            return lambda arrays: arrays[position] if cls is TracedArray else arrays[position][()]
        if cls is Tensor:
            inner = self.pack(unwrap(value), operands)
            return lambda arrays: wrap(inner(arrays))
        if cls is Variable:
            return self.outer_object(self._capture.variables.source(value))
        if issubclass(cls, RunTimeObject):
            key = value.key
            return lambda _: state.made[key]
        if is_stand_in(value):
            subject = subject_of(value)
            if subject.source is not None:
                return self.outer_object(subject.source)
            value = subject.real
        if cls is OuterMethod:
            return self.outer_object(value.source)
        if cls is functools.partial:
            return self._built(_partial, (value.func, value.args, value.keywords), operands)
        if cls is MethodType:
            return self._built(MethodType, (value.__func__, value.__self__), operands)
        if cls is FunctionType and is_traces_own(value):
            return self._function(value, operands)
        if (parts := structure.children(value)) is None:
            return lambda _: value
        kind, keys = value.__class__, tuple(parts)
        return self._built(
            lambda *items: structure.assemble(kind, dict(zip(keys, items, strict=True))),
            tuple(parts.values()),
            operands,
        )

    def position(self, source: Source) -> int:
        """Have each call put that object in `state.outer`."""
        if source not in self.outer:
            self.outer.append(source)
        return self.outer.index(source)

    def outer_object(self, source: Source) -> Unpack:
        position, state = self.position(source), self.state
        return lambda _: state.outer[position]

    def _built(
        self, build: Callable[..., Any], parts: Sequence[Any], operands: list[Traced]
    ) -> Unpack:
        unpacks = [self.pack(part, operands) for part in parts]
        return lambda arrays: build(*(unpack(arrays) for unpack in unpacks))

    def _function(self, function: FunctionType, operands: list[Traced]) -> Unpack:
        """A function that traced code defined, with real globals and cells."""
        tables = self._capture.tables.values()
        outer = {id(table.cell): table for table in tables if isinstance(table, CellTable)}
        cells = [
            self.outer_object(outer[id(cell)].source)
            if id(cell) in outer and not outer[id(cell)].changed()
            else self._built(_cell, (contents_of(cell),), operands)
            for cell in function.__closure__ or ()
        ]
        code, namespace = function.__code__, table_behind(function).real
        defaults = self.pack((function.__defaults__, function.__kwdefaults__), operands)

        def unpack(arrays: Sequence[Array]) -> FunctionType:
            real = FunctionType(code, namespace, closure=tuple(cell(arrays) for cell in cells))
            real.__defaults__, real.__kwdefaults__ = defaults(arrays)
            return real

        return unpack

    def enter(self) -> None:
        """Make the caller's objects ready for callbacks that run while tracing."""
        self.state.enter(*(source.fetch(self._capture.parameters) for source in self.outer))

    def rehearse(self, operands: Sequence[Traced]) -> list[Array] | None:
        """The operands' contents in the call that is being traced, if there is one.

        Callbacks that this has to run keep their results for that call.
        """
        trace, entries = self._capture.trace, self._capture.inputs.entries
        if trace.region.depth or not self._capture.settings.will_run:
            return None
        values: list[Value] = [operand.read() for operand in operands]
        body = Block()
        body.arguments, body.ops = trace.root.block.arguments, [*trace.root.block.ops]
        body.ops.append(Op(RETURN, values))
        arguments = list(map(graph_argument, entries))
        copying = {key: functools.partial(_on_copies, x) for key, x in self.functions.items()}
        self.enter()
        self.state.recording = recorded = {}  # type: ignore[var-annotated]
        try:
            with untraced():
                results = interpret(
                    Module("graph", [Func("rehearsal", body)]), arguments, copying, quiet=True
                )
        except CheckFailedError:
            return None
        finally:
            self.state.rehearsed, self.state.recording = recorded, None
        return list(map(np.array, results))


def graph_argument(entry: Entry) -> Array:
    """The contents of an input in the call that is being traced."""
    array = np.asarray(entry.real, entry.input.type.dtype)
    return array.transpose(entry.input.axes) if entry.input.axes else array


def _on_copies(function: Callback, *arrays: Array) -> list[Array]:
    return list(map(np.array, function(*map(np.array, arrays))))


def _partial(function: Callable[..., Any], args: Any, keywords: Any) -> Callable[..., Any]:
    return functools.partial(function, *args, **keywords)


def _cell(contents: Any) -> CellType:
    return CellType() if contents is MISSING else CellType(contents)
