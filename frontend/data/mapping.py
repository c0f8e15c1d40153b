"""The stages that run a compiled function on each element."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

from graphkiln.frontend import structure
from graphkiln.frontend.autograph.converter import underlying_function
from graphkiln.frontend.control.dispatch import call, intercept
from graphkiln.frontend.control.paths import Path
from graphkiln.frontend.control.snapshot import Snapshot
from graphkiln.frontend.control.undecided import Choice
from graphkiln.frontend.data.blocks import UNKNOWN_CARDINALITY, Blocks, Key, block_of
from graphkiln.frontend.data.layout import Field, Layout, Row
from graphkiln.frontend.data.remote import received, wire_types
from graphkiln.frontend.data.stages import Downstream
from graphkiln.frontend.errors import TraceError
from graphkiln.frontend.function.decorator import function as compile_
from graphkiln.frontend.specs import TensorSpec
from graphkiln.frontend.state.random import OwnStream
from graphkiln.frontend.structure import LEAF
from graphkiln.frontend.tensor.operands import unwrap
from graphkiln.frontend.tensor.tensor import Tensor, convert_to_tensor, wrap
from graphkiln.frontend.trace import active_trace, current_trace
from graphkiln.frontend.values.convert import detached
from graphkiln.ir.core import Block
from graphkiln.ir.strings import STRING
from graphkiln.ir.types import BOOL

_ONE_BOOL = Layout(LEAF, (Field((), BOOL),))


def _apply(
    function: Any, layout: Layout, leaves: Sequence[Any], of_datasets: bool
) -> tuple[Layout, list[Tensor]]:
    """As in TensorFlow, a tuple is spread over the parameters, and a list comes back a tuple.

    A function `of_datasets` returns a dataset, of which only the layout is given.
    """
    element = layout.nesting.rebuild(map(convert_to_tensor, leaves))
    result = call(function, *element) if type(element) is tuple else call(function, element)
    if of_datasets:
        if not hasattr(result, "_stage"):
            raise TypeError(f"the function must return a Dataset, not {result.__class__.__name__}")
        return result._stage.layout, []
    result = tuple(result) if type(result) is list else result
    parts, nesting = structure.flatten(result, lambda node: type(node) is list)
    tensors = [intercept(convert_to_tensor, part) for part in parts]
    if any(type(tensor) is Choice for tensor in tensors):
        raise TraceError(
            "the dtype or rank of what a dataset's function returns depends on the path taken",
            "Return the same types on every path.",
        )
    return Layout.of_arrays(nesting, map(unwrap, tensors)), tensors


class _Compiled:
    """Applies any function to the elements of one layout. Closures of one `def` share a trace."""

    def __init__(self, layout: Layout, of_datasets: bool) -> None:
        # A call gives the layout of its results by a name, which is all that it can return.
        self.layouts: dict[str, Layout] = {}
        self._specs = tuple([TensorSpec(*field) for field in layout.fields])
        self._strings = [field.dtype == STRING for field in layout.fields]

        def dataset_function(element: Sequence[Any], function: Any) -> tuple[Any, ...]:
            found, tensors = _apply(function, layout, element, of_datasets)
            self.layouts[name := repr(found)] = found
            return name, *tensors

        self._function = compile_(dataset_function, [self._specs])

    def result_layout(self, function: Any) -> Layout:
        concrete = self._function.get_concrete_function(self._specs, function)
        return self.layouts[concrete.structured_outputs[0]]

    def __call__(self, function: Any, row: Row) -> Any:
        pairs = zip(row, self._strings, strict=True)
        return self._function(tuple([wrap(x) if boxed else x for x, boxed in pairs]), function)


@lru_cache(maxsize=64)
def _compiled(code: Hashable, layout: Layout, of_datasets: bool) -> _Compiled:
    """A pipeline that is built again, as in each epoch, is not compiled again."""
    return _Compiled(layout, of_datasets)


def _compiled_for(function: Any, layout: Layout, of_datasets: bool = False) -> _Compiled:
    inner = underlying_function(function)
    return _compiled(inner and inner.__code__, layout, of_datasets)


def result_layout(function: Any, layout: Layout, *, of_datasets: bool = False) -> Layout:
    """That of what `function` makes of elements of `layout`."""
    if not callable(function):
        raise TypeError(f"a dataset needs a function here, not a {function.__class__.__name__}")
    if current_trace() is None:
        return _compiled_for(function, layout, of_datasets).result_layout(function)
    # The function may use this trace's values, so it is tried in a region that is thrown away.
    block = Block(wire_types(layout, lambda _: active_trace().fresh_symbol()))

    def attempt() -> Layout:
        leaves = map(wrap, received(layout, block.arguments))
        return _apply(function, layout, list(leaves), of_datasets)[0]

    path = Path(Snapshot([function]), attempt, block)
    if path.error is not None:
        raise path.error
    found: Layout = path.result
    return found


def check_predicate(predicate: Any, layout: Layout) -> None:
    if (found := result_layout(predicate, layout)) != _ONE_BOOL:
        raise ValueError(f"the predicate of filter must return one bool, not {found.spec}")


@dataclass(eq=False)
class Map(Downstream):
    function: Callable[..., Any]
    results: Layout

    @cached_property
    def layout(self) -> Layout:
        return self.results

    def blocks(self, key: Key, size: int) -> Blocks:
        compiled, checked = _compiled_for(self.function, self.source.layout), None
        stream = OwnStream(key)
        with closing(self.source.rows((*key, 0))) as rows:
            for row in rows:
                with stream:
                    name, *tensors = compiled(self.function, row)
                if name != checked:
                    self._check(compiled.layouts[checked := name])
                yield block_of(map(detached, tensors))

    def _check(self, found: Layout) -> None:
        if not self.results.admits(found):
            raise TypeError(
                f"the function of map gave {self.results.spec} when the dataset was made, and "
                f"now gives {found.spec}, because a value that it captured has changed"
            )


@dataclass(eq=False)
class Filter(Downstream):
    """If it `stops`, it ends at the first element that fails."""

    predicate: Callable[..., Any]
    stops: bool

    def cardinality(self) -> int:
        return UNKNOWN_CARDINALITY

    def blocks(self, key: Key, size: int) -> Blocks:
        compiled, stream = _compiled_for(self.predicate, self.layout), OwnStream(key)
        with closing(self.source.rows((*key, 0))) as rows:
            for row in rows:
                with stream:
                    is_kept = compiled(self.predicate, row)[1]
                if is_kept:
                    yield [[item] for item in row]
                elif self.stops:
                    return
