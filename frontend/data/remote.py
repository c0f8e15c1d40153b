"""How a trace uses the pipelines, iterators and queues that exist only while a call runs."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from types import FunctionType
from typing import TYPE_CHECKING, Any

import numpy as np

from graphkiln.frontend import structure
from graphkiln.frontend.capture import guards
from graphkiln.frontend.capture.active import current_capture
from graphkiln.frontend.capture.callbacks import Unpack
from graphkiln.frontend.capture.sources import Source
from graphkiln.frontend.capture.tables import contents_of, is_traces_own
from graphkiln.frontend.data.blocks import Stage
from graphkiln.frontend.data.layout import Field, Layout, Row
from graphkiln.frontend.errors import TraceError
from graphkiln.frontend.tensor.tensor import Tensor, unwrap
from graphkiln.frontend.trace import active_trace
from graphkiln.frontend.values import Traced, TracedArray, TracedNumber, as_size
from graphkiln.frontend.values.strings import TracedStrings
from graphkiln.ir.core import Array, Value
from graphkiln.ir.sizes import Size
from graphkiln.ir.strings import CODE, STRING, encode
from graphkiln.ir.types import BOOL, INT64, TensorType, scalar_type

if TYPE_CHECKING:
    from graphkiln.frontend.capture.context import Capture

_WAY_OUT = "Do that work in the body of the loop, or keep the loop outside the decorated function."


def _capture() -> Capture:
    capture = current_capture()
    assert capture is not None
    return capture


class Remote:
    """Stands for an object that callbacks `get` in each call. Its elements have `layout`."""

    def __init__(self, get: Unpack, layout: Any, closures: Sequence[_Closure] = ()) -> None:
        self.get = get
        self.layout = layout
        self.closures = closures
        self._region = active_trace().root

    @staticmethod
    def outer(capture: Capture, source: Source, layout: Any) -> Remote:
        """The caller's object, or any other whose `layout` is equal."""
        capture.guard(guards.EQUALS, source.attribute("layout", f"the type of {source}"), layout)
        return Remote(capture.callbacks.outer_object(source), layout)

    @staticmethod
    def made(name: str, layout: Any, make: Callable[..., Any], *args: Any) -> Remote:
        """What `make(*args)` gives at this point of each call."""
        state, key = _capture().callbacks.state, object()

        def keep(*real: Any) -> None:
            made = state.made
            made[key] = make(*real)

        invoke(name, keep, args)
        return Remote(lambda _: state.made[key], layout, list(_closures_in(args)))

    def check_usable(self) -> None:
        if not self._region.open:
            raise TraceError(
                "a dataset, an iterator or a queue is used outside the call that traced it",
                "Make it outside the decorated function, and pass it in.",
            )
        for closure in self.closures:
            closure.check_unchanged()


class _Closure:
    """A function that traced code defined. A pipeline gets the values that it had at that time."""

    def __init__(self, function: FunctionType) -> None:
        self._function = function
        self._seen = self._contents()

    def _contents(self) -> list[Any]:
        found: list[Any] = []
        pending, met = [self._function], {self._function}
        while pending:
            cells = list(map(contents_of, pending.pop().__closure__ or ()))
            for leaf in structure.flatten(cells)[0]:
                leaf = unwrap(leaf) if type(leaf) is Tensor else leaf
                found.append(leaf.storage.value if type(leaf) is TracedArray else leaf)
                if _is_closure(leaf) and leaf not in met:
                    met.add(leaf)
                    pending.append(leaf)
        return found

    def check_unchanged(self) -> None:
        now = self._contents()
        if len(now) != len(self._seen) or not all(map(operator.is_, now, self._seen)):
            raise TraceError(
                f"a variable that {self._function.__name__} uses has changed since that function "
                "was given to a dataset",
                "Make the dataset after the change, or give the value a variable of its own.",
            )


def _is_closure(value: Any) -> bool:
    return type(value) is FunctionType and is_traces_own(value)


def _closures_in(value: Any) -> Iterator[_Closure]:
    if type(value) is tuple:
        for item in value:
            yield from _closures_in(item)
    elif type(value) is Remote:
        yield from value.closures
    elif _is_closure(value):
        yield _Closure(value)


def _packed(value: Any, operands: list[Traced]) -> Unpack:
    if type(value) is Remote:
        value.check_usable()
        return value.get
    if type(value) is tuple:
        items = [_packed(item, operands) for item in value]
        return lambda arrays: tuple([item(arrays) for item in items])
    if issubclass(type(value), Stage | Layout):
        return lambda _: value
    return _capture().callbacks.pack(value, operands)


def invoke(
    name: str, function: Callable[..., Any], args: tuple[Any, ...], types: Sequence[TensorType] = ()
) -> tuple[Value, ...]:
    """Have each call run `function` on the real `args`. It gives a value for each of `types`."""
    callbacks, operands = _capture().callbacks, []  # type: ignore[var-annotated]
    unpack = _packed(args, operands)

    def run(arrays: Sequence[Array]) -> Any:
        return function(*unpack(arrays)) or ()

    protected = _capture().variables.protected(
        run, operands, f"the Python code of {name}", _WAY_OUT
    )
    once = callbacks.once_per_call(lambda *arrays: protected(arrays))
    return callbacks.add(name, once, operands, types)


def _wire_fields(layout: Layout) -> list[Field]:
    return [
        Field((*field.dims, f"width{k}"), CODE) if field.dtype == STRING else field
        for k, field in enumerate(layout.fields)
    ]


def size_names(layout: Layout) -> list[str]:
    sizes = (size for field in _wire_fields(layout) for size in field.dims)
    return list(dict.fromkeys(size for size in sizes if isinstance(size, str)))


def wire_types(layout: Layout, size_of: Callable[[str], Size]) -> list[TensorType]:
    """The graph values of an element, with codes for strings."""
    sizes = {name: size_of(name) for name in size_names(layout)}
    return [
        TensorType(tuple([sizes[n] if isinstance(n, str) else n for n in dims]), dtype)
        for dims, dtype in _wire_fields(layout)
    ]


def received(layout: Layout, values: Sequence[Value]) -> list[Any]:
    """The traced arrays of an element, from its graph values."""
    pairs = zip(layout.fields, values, strict=True)
    return [TracedStrings(x) if field.dtype == STRING else TracedArray.of(x) for field, x in pairs]


class Parcel:
    """Brings an element into compiled code in two steps, since its memory must be there first."""

    def __init__(self, name: str, layout: Layout) -> None:
        self._name = name
        self._layout = layout
        self._key = object()

    def order(self, produce: Callable[..., Row | None], *args: Any) -> list[TracedNumber]:
        """Whether `produce(*args)` gives an element, and then its sizes that vary."""
        state, key, fields = _capture().callbacks.state, self._key, _wire_fields(self._layout)
        strings = [field.dtype == STRING for field in self._layout.fields]
        places = [
            next((k, x.dims.index(name)) for k, x in enumerate(fields) if name in x.dims)
            for name in size_names(self._layout)
        ]

        def measure(*real: Any) -> list[int]:
            made = state.made
            if (row := produce(*real)) is None:
                return [0] * (1 + len(places))
            arrays = made[key] = list(map(_on_the_wire, row, strings))
            return [1, *(arrays[k].shape[axis] for k, axis in places)]

        types = map(scalar_type, [BOOL, *[INT64] * len(places)])
        return list(map(TracedNumber, invoke(self._name, measure, args, list(types))))

    def receive(self, sizes: Sequence[Any]) -> list[Any]:
        """The traced arrays of the element that was ordered last."""
        state, key = _capture().callbacks.state, self._key
        named = dict(zip(size_names(self._layout), map(as_size, sizes), strict=True))
        types = wire_types(self._layout, named.__getitem__)
        return received(self._layout, invoke(self._name, lambda: state.made.pop(key), (), types))

    def fetch(self, produce: Callable[..., Row], *args: Any) -> list[Any]:
        """Both steps, where `produce` gives an element or raises."""
        if size_names(self._layout):
            return self.receive(self.order(produce, *args)[1:])
        types = wire_types(self._layout, int)
        return received(self._layout, invoke(self._name, produce, args, types))


def _on_the_wire(item: Any, is_string: bool) -> Array:
    return encode(np.asarray(item, STRING)) if is_string else item
