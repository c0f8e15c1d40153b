"""One stored graph, and calling it from a trace."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from graphkiln.formats.documents import Document
from graphkiln.formats.errors import FormatError
from graphkiln.formats.imported import pickled_digest
from graphkiln.formats.saved_model import failures, trees
from graphkiln.formats.saved_model.confinement import checks
from graphkiln.formats.saved_model.trees import Slot
from graphkiln.frontend import complex_parts, structure
from graphkiln.frontend.complex_parts import PART_DTYPES
from graphkiln.frontend.errors import TraceError
from graphkiln.frontend.function.inline import inline
from graphkiln.frontend.specs import TensorSpec
from graphkiln.frontend.state.variable import Variable, traced_variables
from graphkiln.frontend.tensor.string_arrays import as_strings
from graphkiln.frontend.tensor.tensor import unwrap, wrap
from graphkiln.frontend.trace import active_trace
from graphkiln.frontend.values import TracedArray, TracedNumber, TracedScalar, as_traced
from graphkiln.frontend.values.strings import TracedStrings
from graphkiln.ir.core import Array, Location, Module, Value
from graphkiln.ir.errors import IRError
from graphkiln.ir.graph import control, indexing, marks, views
from graphkiln.ir.graph.versions import versions
from graphkiln.ir.strings import CODE, STRING
from graphkiln.ir.text.parser import parse_module
from graphkiln.ir.verifier import verify

# What reading a variable may put around its contents.
_READ_MARKS = (marks.redirect_gradient, marks.identity)


class SavedGraph:
    """The inputs of its module are the slots of `arguments`, the `variables` and the `weights`."""

    def __init__(
        self,
        entry: Document,
        file: str,
        text: str,
        variables: Sequence[Variable],
        weights: Sequence[Array],
    ) -> None:
        self._made_from = (entry, file, text, variables, weights)
        self.module = _parsed(text, file)
        self.arguments = {name: trees.decode(x) for name, x in entry["arguments"].entries().items()}
        self.result = trees.decode(entry["result"])
        self.inputs, self.outputs = trees.slots_in(self.arguments), trees.slots_in(self.result)
        self.variables, self.weights = variables, weights
        self._errors = {key: failures.decode(x) for key, x in entry["errors"].entries().items()}
        if problem := self._misfit():
            raise FormatError(file, f"it does not agree with the manifest: {problem}")
        with _blaming(file):
            self.confined = checks.confine(self.module)
        self._errors |= checks.ERRORS

    def __reduce__(self) -> tuple[Any, ...]:
        return SavedGraph, self._made_from, {"digest": self.digest}

    @cached_property
    def digest(self) -> str:
        """Equal for graphs that differ only in their variables."""
        entry, _, text, _, weights = self._made_from
        return pickled_digest((entry.value, text, weights))

    @property
    def template(self) -> dict[str, Any]:
        """The arguments, with a TensorSpec for each slot."""
        template: dict[str, Any] = structure.map_leaves(_spec, self.arguments)
        return template

    def _misfit(self) -> str | None:
        function = self.module.entry
        inputs: list[Any] = [*(x.spec for x in self.inputs), *self.variables, *self.weights]
        written = function.attrs["written"]
        outputs = function.body.yielded[: len(function.body.yielded) - len(written)]
        declared = [x.spec for x in self.outputs]
        for values, given in (function.body.arguments, inputs), (outputs, declared):
            if len(values) != len(given) or not all(map(_stands_for, values, given)):
                return "its inputs or outputs have other types"
        if max(written, default=0) >= max(len(inputs) - len(self.weights), 1):
            return "it writes to a constant"
        for op in function.body.walk():
            if op.kind is control.callback:
                return "it calls back into Python"
            if op.kind is control.check and op.attrs["error"] not in self._errors:
                return f"the error {op.attrs['error']!r} is unknown"
            if op.kind is control.check and not failures.is_safe_template(op.attrs["message"]):
                return f"the message {op.attrs['message']!r:.80} is malformed"
        return None

    def run(self, arguments: Sequence[Any]) -> list[Any]:
        """An object for each of `outputs`, from one for each of `inputs`."""
        trace, written = active_trace(), self.module.entry.attrs["written"]
        held = [*arguments, *self.variables]
        self._introduce_variables()
        targets = [self._target(held, position) for position in written]
        specs: list[Any] = [*(x.spec for x in self.inputs), *self.variables]
        values = [_packed(x, spec.dtype) for x, spec in zip(held, specs, strict=True)]
        results = inline(self.confined, [*values, *map(trace.adopt, self.weights)], self._errors)
        for target, value in zip(targets, results[len(self.outputs) :], strict=True):
            _write_back(target, _unpacked(value, target.dtype))
        as_tensors = any(
            unwrap(x) is not x and slot.kind != "tensor" and slot.spec.dtype != STRING
            for x, slot in zip(arguments, self.inputs, strict=True)
        )
        return [
            _presented(x, slot, as_tensors) for x, slot in zip(results, self.outputs, strict=False)
        ]

    def _introduce_variables(self) -> None:
        """By the names that the saved function reached them by, which an export gives them too."""
        names = self.module.entry.attrs["inputs"][len(self.inputs) :]
        if traced := traced_variables():
            for variable, name in zip(self.variables, names, strict=False):
                traced.source(variable, name)

    def _target(self, held: Sequence[Any], position: int) -> Any:
        """The array that takes what the graph writes to an input."""
        if isinstance(target := held[position], Variable) and position >= len(self.inputs):
            return target._memory(writing=True)
        others = (x for k, x in enumerate(held) if k != position and isinstance(x, TracedArray))
        if isinstance(target, TracedArray) and any(x.storage is target.storage for x in others):
            function = self.module.entry
            raise TraceError(
                f"the saved {function.name} writes to {function.attrs['inputs'][position]}, "
                "which here shares memory with another argument",
                "Pass a copy.",
            )
        return target


def _write_back(target: Any, value: Value) -> None:
    """Where the graph has updated the target step by step, those steps are made in its memory.

    A failure then leaves the writes before it, as in the original, and nothing is copied.
    """
    if isinstance(target, TracedArray) and target.is_whole and value.type == target.read().type:
        target.check_writeable()
        if target.read() in map(_unmarked, versions(value)):
            return target.storage.write(value)
    target[...] = TracedArray.of(value)


def _unmarked(value: Value) -> Value:
    while value.producer and value.producer.kind in _READ_MARKS:
        value = value.producer.operands[0]
    return value


def _spec(leaf: Any) -> Any:
    return leaf.spec if isinstance(leaf, Slot) else leaf


@contextmanager
def _blaming(file: str) -> Iterator[None]:
    try:
        yield
    except IRError as error:
        # It matches its checksum, so it is as it was written.
        hint = "If a newer graphkiln saved it, upgrade to open it."
        raise FormatError(file, f"it is no valid graph: {error}. {hint}") from None


def _parsed(text: str, file: str) -> Module:
    with _blaming(file):
        verify(module := parse_module(text))
    if module.dialect != "graph" or len(module.functions) > 1:
        raise FormatError(file, "it is not one function of the graph stage")
    for op in module.entry.body.walk():
        # Messages quote the line at a location, and a model must not name a file of this machine.
        if op.location:
            name = os.path.basename(op.location.file).removeprefix("saved:")
            op.location = Location(f"saved:{name}", op.location.line)
    return module


def _stands_for(value: Value, given: TensorSpec | Variable | Array) -> bool:
    """Whether the graph would hold `given` as `value`. Strings and complex numbers take an axis."""
    dtype = CODE if given.dtype == STRING else PART_DTYPES.get(given.dtype, given.dtype)
    last = () if dtype == given.dtype else (None,) if dtype == CODE else (2,)
    shape = (*given.shape, *last)
    if value.dtype != dtype or len(value.shape) != len(shape):
        return False
    return all(n == m for n, m in zip(shape, value.shape, strict=True) if type(n) is int)


def _packed(given: Any, dtype: Any) -> Value:
    if dtype == STRING:
        codes: Value = as_strings(given).value
        return codes
    value = as_traced(unwrap(given)).read()
    if dtype.kind != "c":
        return value
    emit = active_trace().emit
    parts = (emit(part, value) for part in (complex_parts.real, complex_parts.imag))
    columns = [emit(views.reshape, part, shape=(*value.shape, 1)) for part in parts]
    return emit(indexing.concatenate, *columns, axis=len(value.shape))


def _unpacked(value: Value, dtype: Any) -> Value:
    if dtype.kind != "c":
        return value
    pairs = TracedArray.of(value)
    return active_trace().emit(complex_parts.from_parts, pairs[..., 0].read(), pairs[..., 1].read())


def _presented(value: Value, slot: Slot, as_tensor: bool) -> Any:
    if slot.spec.dtype == STRING:
        return wrap(TracedStrings(value))
    value = _unpacked(value, slot.spec.dtype)
    if slot.kind == "number":
        return TracedNumber(value)
    if as_tensor or slot.kind == "tensor":
        return wrap(TracedArray.of(value))
    return TracedScalar(value) if slot.kind == "scalar" else TracedArray.of(value)
