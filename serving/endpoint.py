"""One compiled signature of a model, and what can be known about a call before it is made."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from graphkiln.frontend.function.concrete import ConcreteFunction
from graphkiln.frontend.specs import TensorSpec
from graphkiln.frontend.tensor.tensor import Tensor
from graphkiln.ir.core import Array
from graphkiln.ir.graph import control, host
from graphkiln.ir.sizes import Symbolic, evaluate
from graphkiln.ir.strings import STRING
from graphkiln.serving.errors import RequestError, cause_of
from graphkiln.serving.rows import RowsInteractError, SizeChecks, independent_rows
from graphkiln.serving.tensors import Reader

Outputs: TypeAlias = dict[str, Array]
Shapes: TypeAlias = tuple[tuple[int, ...], ...]
# The position of an input, and one of its axes.
Place: TypeAlias = tuple[int, int]

# Operations. A call of fewer holds the event loop for about as long as a thread's hand-over takes.
_SHORT_CALL = 2**19
_MOST_OUTLOOKS = 1024


class Outlook(NamedTuple):
    """Calls that are not `alone` can be merged with those whose sizes after the first are equal."""

    is_short: bool
    alone: bool


class Endpoint:
    """A function that has no one graph is compiled for each shape, when a request brings it."""

    def __init__(self, function: Callable[..., Any], inputs: Mapping[str, TensorSpec]) -> None:
        self.readers = [Reader(name, spec) for name, spec in inputs.items()]
        self.names = inputs.keys()
        self.equal_sizes = _equal_sizes(list(inputs.values()))
        self.outputs: Mapping[str, TensorSpec] = {}
        self.reads_state = self.writes_state = False
        self.why_alone: str | None = "has a graph for each shape"
        self._function = function
        self._has_strings = any(spec.dtype == STRING for spec in inputs.values())
        self._size_checks: SizeChecks | None = None
        self._sizes: dict[str, Place] = {}
        self._work: int | Symbolic = -1
        self._can_rehearse = False
        self._outlooks: dict[Shapes, Outlook] = {}
        if isinstance(function, ConcreteFunction):
            self._compile(function)

    def _compile(self, concrete: ConcreteFunction) -> None:
        traced, _ = concrete.trace
        graph, signature = traced.traced_module.entry, traced.executable().signature
        self.outputs = {
            k: TensorSpec.from_tensor(x) for k, x in concrete.structured_outputs.items()
        }
        self.reads_state = any(not x.argument for x in traced.inputs)
        self.writes_state = any(x.written and not x.argument for x in traced.inputs)
        pairs = zip(traced.inputs, graph.body.arguments, strict=False)
        arguments = [value for input_, value in pairs if input_.argument]
        for position, (value, reader) in enumerate(zip(arguments, self.readers, strict=False)):
            for axis, size in enumerate(value.shape[: len(reader.spec.shape)]):
                if isinstance(size, Symbolic) and size.name:
                    self._sizes[size.name] = position, axis
        if not (signature.callbacks or self._has_strings):
            self._work = signature.work
        self._can_rehearse = not self.writes_state and not any(
            op.kind is host.print_ or (op.kind is control.while_ and not op.attrs.get("counted"))
            for op in graph.body.walk()
        )
        try:
            if self.writes_state:
                raise RowsInteractError("updates variables")
            specs = (*(reader.spec for reader in self.readers), *self.outputs.values())
            if not all(spec.shape for spec in specs):
                raise RowsInteractError("has an input or an output with no axes")
            self._size_checks = independent_rows(
                graph, arguments, traced.returned.values, self._sizes
            )
            self.why_alone = None
        except RowsInteractError as reason:
            self.why_alone = str(reason)

    def warm_up(self) -> None:
        """Call on zeros, unless that could be noticed or might never end."""
        for _ in range(2 * self._can_rehearse):
            specs = [reader.spec for reader in self.readers]
            shapes = [[n if type(n) is int else 1 for n in spec.shape] for spec in specs]
            fillings = [b"" if spec.dtype == STRING else 0 for spec in specs]
            # The model may well refuse them.
            with contextlib.suppress(RequestError):
                self.run(list(map(np.full, shapes, fillings, [spec.dtype for spec in specs])))

    def outlook(self, arrays: Sequence[Array], more_rows: int = 0) -> Outlook:
        shapes = tuple([array.shape for array in arrays])
        if more_rows:
            shapes = tuple([(shape[0] + more_rows, *shape[1:]) for shape in shapes])
        if (found := self._outlooks.get(shapes)) is None:
            if len(self._outlooks) >= _MOST_OUTLOOKS:
                self._outlooks.clear()
            found = self._outlooks[shapes] = self._outlook(shapes)
        return found

    def _outlook(self, shapes: Shapes) -> Outlook:
        sizes = {name: shapes[position][axis] for name, (position, axis) in self._sizes.items()}
        is_known = isinstance(self._work, int) or self._work.symbols.issubset(sizes)
        is_short = is_known and 0 <= evaluate(self._work, sizes) < _SHORT_CALL
        lengths = {shape[:1] for shape in shapes}
        has_rows = len(lengths) == 1 and lengths != {(0,)}
        checks = self._size_checks
        return Outlook(is_short, not (has_rows and checks is not None and checks.pass_for(sizes)))

    def merge_key(self, arrays: Sequence[Array]) -> Hashable:
        """Long strings go with their like, since all in a tensor take the room of the longest."""
        shapes = tuple([array.shape[1:] for array in arrays])
        if not self._has_strings:
            return self, shapes
        strings = (string for x in arrays if x.dtype == STRING for string in x.flat)
        return self, shapes, (max(map(len, strings), default=0) >> 10).bit_length()

    def run(self, arrays: Sequence[Array]) -> Outputs:
        try:
            # A graph takes a scalar where its signature has no axes, and strings as a Tensor.
            given: list[Any] = [x if x.ndim else x[()] for x in arrays]
            if self._has_strings:
                given = [Tensor(x, STRING) if x.dtype == STRING else x[()] for x in arrays]
            outputs: dict[str, Any] = self._function(*given)
        except Exception as error:
            raise RequestError(cause_of(error)) from None
        return {name: x if type(x) is np.ndarray else _array(x) for name, x in outputs.items()}

    def run_merged(self, calls: Sequence[Sequence[Array]]) -> list[Outputs | RequestError]:
        """What each call gives. If together they fail, each half is tried by itself."""
        try:
            if len(calls) == 1:
                return [self.run(calls[0])]
            outputs = self.run([np.concatenate(parts) for parts in zip(*calls, strict=True)])
        except RequestError as error:
            if len(calls) == 1:
                return [error]
            middle = len(calls) // 2
            return self.run_merged(calls[:middle]) + self.run_merged(calls[middle:])
        results: list[Outputs | RequestError] = []
        start = 0
        for first, *_ in calls:
            results.append({name: x[start : start + len(first)] for name, x in outputs.items()})
            start += len(first)
        return results


def _array(output: Any) -> Array:
    value = output.numpy() if isinstance(output, Tensor) else output
    return np.asarray(value, STRING if isinstance(value, bytes) else None)


def _equal_sizes(specs: Sequence[TensorSpec]) -> list[tuple[str, Place, Place]]:
    """For each use of a named size but the first, the name and both places."""
    firsts: dict[str, Place] = {}
    return [
        (size, firsts[size], (position, axis))
        for position, spec in enumerate(specs)
        for axis, size in enumerate(spec.shape)
        if isinstance(size, str) and firsts.setdefault(size, (position, axis)) != (position, axis)
    ]
