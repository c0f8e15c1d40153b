"""How each call builds its result, and the values that it stores, from the graph's outputs."""

from __future__ import annotations

import functools
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from types import FunctionType, MethodType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from graphkiln.codegen.call.plan import Axes, Form, Output
from graphkiln.codegen.call.portable import present
from graphkiln.frontend import structure
from graphkiln.frontend.capture import library, objects
from graphkiln.frontend.capture.context import Capture
from graphkiln.frontend.capture.inputs import Entry, fits_a_register
from graphkiln.frontend.capture.sources import Source, Step, call, fixed
from graphkiln.frontend.capture.stand_ins import OuterMethod, is_stand_in, subject_of
from graphkiln.frontend.capture.tables import Store, is_traces_own
from graphkiln.frontend.control import hooks
from graphkiln.frontend.errors import TraceError
from graphkiln.frontend.specs import TensorSpec
from graphkiln.frontend.state.variable import Variable
from graphkiln.frontend.tensor.string_arrays import as_strings
from graphkiln.frontend.tensor.tensor import Tensor, unwrap, wrap, wrap_new
from graphkiln.frontend.values import (
    PLACEHOLDER,
    Storage,
    Traced,
    TracedArray,
    TracedNumber,
    View,
    as_traced,
)
from graphkiln.frontend.values.strings import TracedStrings
from graphkiln.ir.core import Array, Value
from graphkiln.ir.sizes import symbol
from graphkiln.ir.strings import STRING, decode


class Recipe(NamedTuple):
    """How Python makes stores outside a call's plan. See `Results` for the fields."""

    outputs: list[tuple[Output, Source]]
    arrays: dict[Source, Source]
    stores: list[Source]

    def follow(self, needed: dict[Source, Any], outputs: Sequence[Array]) -> None:
        made = dict(needed)
        for (output, source), array in zip(self.outputs, outputs, strict=True):
            made[source] = present(output, array)
        for placeholder, source in self.arrays.items():
            made[placeholder] = source.evaluate(made)
        for source in self.stores:
            source.evaluate(made)


class Results:
    """Call `source` for each value, and then `finish`.

    `outputs` are the graph's, with the sources that stand for them. `arrays` defines the sources of
    arrays, which depend on what else shares their memory. `needed` are the caller's objects, which
    are loaded before anything is stored.
    """

    def __init__(self, capture: Capture) -> None:
        self._capture = capture
        self._built: dict[int, tuple[Any, Source | None]] = {}
        self._sharing: dict[Storage, list[tuple[TracedArray, Source]]] = {}
        self._order: list[Source] = []
        self.outputs: list[tuple[Value, Output, Source]] = []
        self.arrays: dict[Source, Source] = {}
        self.needed: list[Source] = []

    def outer(self, source: Source) -> Source:
        self.needed.append(source)
        return source

    def store(self, store: Store) -> Source:
        function, target, values = store
        source = _new(function, self.outer(target), *(self.source(hooks.finish(x)) for x in values))
        if target.name.endswith(".__dict__") and values:
            source.name = f"{target.name.removesuffix('__dict__')}{values[0]}"
        return source

    def source(self, value: Any, *, is_returned: bool = False) -> Source:
        """A returned number is an output even if it is known, so that the graph shows it."""
        if id(value) not in self._built:
            self._built[id(value)] = value, None
            self._built[id(value)] = value, self._source(value, is_returned)
        source = self._built[id(value)][1]
        if source is None:
            raise _cannot_leave(f"a {value.__class__.__name__} that contains itself")
        return source

    def _source(self, value: Any, is_returned: bool) -> Source:
        cls = type(value)
        if (origin := self._capture.origins.get(id(value))) is not None:
            return self.outer(origin[2])
        if cls is Variable:
            return self.outer(self._capture.variables.source(value))
        if cls is TracedArray:
            placeholder = Source(Step.REGISTER)
            self._sharing.setdefault(value.storage, []).append((value, placeholder))
            self._order.append(placeholder)
            return placeholder
        if hasattr(cls, "__graphkiln_result__"):
            return self.source(value.__graphkiln_result__())
        if cls is TracedStrings:
            return call(_strings, self._output(value.codes.read(), Form.ARRAY))
        if cls is Tensor and value.dtype == STRING:
            return call(wrap, self.source(as_strings(value)))
        if issubclass(cls, Traced):
            return self._output(value.read(), Form.NUMBER if cls is TracedNumber else Form.SCALAR)
        if cls is Tensor:
            if not isinstance(unwrap(value), Traced):
                return self.source(wrap(as_traced(unwrap(value))))
            return call(wrap_new, self._output(unwrap(value).read(), Form.ARRAY))
        if cls is np.ndarray or (is_returned and fits_a_register(value)):
            return self.source(as_traced(value))
        if cls is OuterMethod:
            return self.outer(value.source)
        if is_stand_in(value):
            subject = subject_of(value)
            return self.outer(subject.source) if subject.source else self.source(subject.real)
        if cls is str and PLACEHOLDER in value:
            raise _cannot_leave("text that was made from a traced value")
        if cls is slice or (cls is MethodType and is_stand_in(value.__self__)):
            names = ("start", "stop", "step") if cls is slice else ("__func__", "__self__")
            return call(cls, *(self.source(getattr(value, name)) for name in names))
        is_closure = cls is FunctionType and is_traces_own(value)
        if library.is_value(value) or (library.is_singleton(value) and not is_closure):
            return fixed(value)
        return self._container(value, is_returned and cls is not hooks.Deferred)

    def _container(self, value: Any, is_returned: bool) -> Source:
        cls = type(value)

        def sources(parts: Iterable[Any]) -> tuple[Source, ...]:
            return tuple([self.source(part, is_returned=is_returned) for part in parts])

        def mapping(parts: Any) -> Source:
            keys = tuple(map(self._capture.as_key, parts))
            return Source(Step.DICT, keys, sources(parts.values()))

        if cls is hooks.Deferred:
            return _new(value.build, *sources(value.parts))
        if cls is tuple or cls is list:
            return Source(Step.TUPLE if cls is tuple else Step.LIST, None, sources(value))
        if cls is dict:
            return mapping(value)
        if issubclass(cls, tuple) and not getattr(value, "__dict__", None):
            items = Source(Step.TUPLE, None, sources(tuple.__iter__(value)))
            return _new(tuple.__new__, fixed(cls), items)
        if cls is set or cls is deque:
            items = Source(Step.LIST, None, sources(value))
            return _new(set, items) if cls is set else _new(deque, items, fixed(value.maxlen))
        if cls is defaultdict:
            return _new(cls, self.source(value.default_factory), mapping(value))
        if cls is Counter:
            return _new(cls, mapping(value))
        if cls is SimpleNamespace:
            return _new(_namespace, mapping(vars(value)))
        is_object = library.is_plain_instance(cls)
        parts = objects.fields_of(value) if is_object else structure.children(value)
        if parts is not None:
            return _new(structure.assemble, fixed(cls), mapping(parts))
        if cls is TensorSpec:
            return fixed(value)
        raise _cannot_leave(f"a {value.__class__.__name__} that was made while tracing")

    def _output(self, value: Value, form: Form, axes: Axes | None = None) -> Source:
        self.outputs.append((value, Output(form, axes), source := Source(Step.REGISTER)))
        self._order.append(source)
        return source

    def finish(self) -> None:
        entries = {entry.storage: entry for entry in self._capture.inputs.entries}
        for storage, arrays in self._sharing.items():
            self._capture.trace.layout_matters |= storage.layout_sensitive
            entry = entries.get(storage)
            if entry is None and len(arrays) == 1:
                ((array, placeholder),) = arrays
                self.arrays[placeholder] = self._sole_view(array)
                continue
            whole = self._whole(storage, entry)
            for array, placeholder in arrays:
                array.usable_in()
                if entry is not None and array.index_map == entry.view and array.writeable:
                    # The argument itself never gets here, but what a branch makes of it does.
                    self.arrays[placeholder] = whole if array.crossed else _new(_viewed, whole)
                elif (
                    entry is None and array.index_map.is_whole and whole not in self.arrays.values()
                ):
                    self.arrays[placeholder] = whole
                else:
                    self.arrays[placeholder] = self._view_of(whole, array, entry)
        self._sort_outputs()

    def recipe(self, stores: list[Source]) -> Recipe:
        return Recipe([(output, source) for _, output, source in self.outputs], self.arrays, stores)

    def _sort_outputs(self) -> None:
        """Into the order of the result, which is what a reader of the graph expects."""
        order = dict.fromkeys(self.arrays.get(source, source) for source in self._order)
        position = {source: k for k, source in enumerate(order)}
        self.outputs.sort(key=lambda output: position[output[2]])

    def _sole_view(self, array: TracedArray) -> Source:
        """Nothing else shares its memory, so only the elements in view are computed."""
        view = array.index_map
        if view.is_permutation and not view.is_whole:
            array.usable_in()
            axes = tuple(axis.moves[0][0] for axis in view.axes)
            return self._output(array.storage.read(), Form.ARRAY, axes)
        return self._output(array.read(), Form.ARRAY)

    def _whole(self, storage: Storage, entry: Entry | None) -> Source:
        if entry is None:
            return self._output(storage.read(), Form.ARRAY)
        return self.outer(entry.input.source)

    def _view_of(self, whole: Source, array: TracedArray, entry: Entry | None) -> Source:
        locked = array.storage.writeable and not array.writeable
        axes = entry.input.axes if entry else None
        if not (locked or axes) and (subscript := array.index_map.subscript()):
            return call(functools.partial(_indexed, subscript), whole)
        names, trace = tuple(sorted(array.index_map.symbols)), self._capture.trace
        sizes = [self._output(trace.size_value(symbol(name)), Form.NUMBER) for name in names]
        view = call(functools.partial(_replay, array.index_map, names, axes, locked), whole, *sizes)
        return call(_unless_all_of, view, whole) if array.crossed and names and not locked else view


def _new(build: Callable[..., Any], *parts: Source) -> Source:
    """Two calls on equal parts make two objects."""
    return call(functools.partial(build), *parts)


def _strings(codes: Array) -> Any:
    return decode(codes)[()]


def _namespace(attributes: dict[str, Any]) -> SimpleNamespace:
    return SimpleNamespace(**attributes)


def _viewed(whole: Array) -> Array:
    return whole.view()


def _unless_all_of(view: Array, whole: Array) -> Array:
    return whole if view.__array_interface__ == whole.__array_interface__ else view


def _indexed(subscript: tuple[Any, ...], whole: Array) -> Any:
    return whole[subscript]


def _replay(
    view: View, names: tuple[str, ...], axes: Axes | None, locked: bool, whole: Array, *sizes: int
) -> Array:
    result = view.replay(
        whole.transpose(axes) if axes else whole, dict(zip(names, sizes, strict=True))
    )
    if locked:
        result.flags.writeable = False
    return result


def _cannot_leave(what: str) -> TraceError:
    return TraceError(
        f"{what} cannot be returned or stored outside the function",
        "Return arrays, numbers and strings, in tuples, lists, dicts or simple objects.",
    )
