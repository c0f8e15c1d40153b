"""Arguments that are declared ahead of a call: by `input_signature`, or for a concrete function.

A template has the arguments' structure, with a TensorSpec in the place of each array.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from graphkiln.codegen.call.plan import Form
from graphkiln.frontend import structure
from graphkiln.frontend.capture import library
from graphkiln.frontend.capture.context import declared_spec
from graphkiln.frontend.capture.guards import same_constant
from graphkiln.frontend.capture.inputs import Input, describe, native
from graphkiln.frontend.capture.sources import Parameters
from graphkiln.frontend.capture.stand_ins import opened_deeply
from graphkiln.frontend.complex_parts import DTYPES
from graphkiln.frontend.errors import TraceError
from graphkiln.frontend.specs import UNKNOWN_RANK, TensorSpec
from graphkiln.frontend.tensor.backend import is_traced, python_type, xp
from graphkiln.frontend.tensor.tensor import Tensor, unwrap, wrap
from graphkiln.frontend.trace import active_trace
from graphkiln.frontend.values import truth
from graphkiln.ir.floats import kind_of
from graphkiln.ir.strings import STRING


class SignatureError(TraceError, TypeError, ValueError):
    """An argument does not fit what was declared. TensorFlow has raised both built-in types."""


def template_of(value: Any) -> Any:
    def declare(leaf: Any) -> Any:
        if isinstance(leaf, Tensor) and leaf.dtype == STRING:
            return wrap(TensorSpec(unwrap(leaf).shape, STRING))
        if isinstance(leaf, Tensor):
            return wrap(declare(unwrap(leaf)))
        if isinstance(leaf, (np.ndarray, np.generic)) and native(leaf.dtype) in DTYPES:
            return TensorSpec(leaf.shape, native(leaf.dtype))
        return leaf

    return structure.map_leaves(declare, value)


def template_of_trace(arguments: Parameters, inputs: Iterable[Input]) -> dict[str, Any]:
    """The template that asks again for a trace of these `inputs`, less what holds an object."""
    leaves, nesting = structure.flatten(dict(arguments))
    places = [TensorSpec(()) for _ in leaves]
    marked = nesting.rebuild(places)
    found = {id(declared_spec(x.source, marked)): x for x in inputs if x.argument}

    def declare(leaf: Any, place: TensorSpec) -> Any:
        if (input_ := found.get(id(place))) is None:
            return template_of(leaf)
        sizes = zip(input_.declared, input_.type.shape, strict=False)
        shape = [str(size) if declared == "" else declared for declared, size in sizes]
        name = leaf.name if isinstance(leaf, TensorSpec) else None
        spec = TensorSpec(shape, input_.dtype, name, input_.form is Form.NUMBER)
        return wrap(spec) if isinstance(leaf, Tensor) else spec

    declared = nesting.rebuild(map(declare, leaves, places))
    return {name: x for name, x in declared.items() if all(map(_is_plain, structure.flatten(x)[0]))}


def _is_plain(leaf: Any) -> bool:
    is_spec = isinstance(unwrap(leaf) if isinstance(leaf, Tensor) else leaf, TensorSpec)
    return is_spec or library.is_value(leaf) or leaf is None or leaf is ... or type(leaf) is bool


def specs_in(template: Any) -> list[TensorSpec]:
    leaves = map(unwrap, structure.flatten(template)[0])
    return [leaf for leaf in leaves if isinstance(leaf, TensorSpec)]


def ranked(declared: Any, value: Any) -> Any:
    """`declared`, with each rank that it leaves open taken from `value`, which conforms to it."""
    if isinstance(declared, TensorSpec):
        return declared if value.shape is UNKNOWN_RANK else declared.with_rank(len(value.shape))
    expected, parts = structure.children(declared) or {}, structure.children(value) or {}
    return structure.assemble(type(declared), {k: ranked(x, parts[k]) for k, x in expected.items()})


def conform(function: str, given: Parameters, template: Parameters) -> dict[str, Any]:
    """`given`, with lists and Python numbers made arrays where the template asks for arrays.

    Whatever needs no conversion stays the same object.
    """
    matcher = _Matcher(function)
    return {
        name: matcher.match(name, value, template[name]) if name in template else value
        for name, value in given.items()
    }


class _Matcher:
    def __init__(self, function: str) -> None:
        self._function = function
        self._sizes: dict[str, tuple[Any, str]] = {}

    def _mismatch(self, path: str, problem: str) -> SignatureError:
        return SignatureError(
            f"the argument {path} of {self._function} does not match its signature: {problem}",
            "Convert the argument, or declare a signature that allows it.",
        )

    def _require(self, condition: Any, path: str, problem: str) -> None:
        """Inside another trace, a size or a number may not be known until the call runs."""
        if is_traced(condition):
            cause = self._mismatch(path, problem).cause.replace("{", "{{").replace("}", "}}")
            active_trace().check(truth(condition), TypeError, cause)
        elif not condition:
            raise self._mismatch(path, problem)

    def match(self, path: str, value: Any, declared: Any) -> Any:
        if isinstance(unwrap(declared), TensorSpec):
            return self._array(path, value, unwrap(declared))
        expected = structure.children(declared)
        if expected is None:
            is_constant = library.is_value(declared) or library.is_singleton(declared)
            if is_traced(value) and python_type(value) is type(declared):
                self._require(value == declared, path, f"it was traced as {declared!r}")
            elif is_constant and not same_constant(opened_deeply(value), declared):
                now = describe(value) if is_traced(value) else repr(value)
                raise self._mismatch(path, f"it was traced as {declared!r}, and is {now}")
            return value
        parts = structure.children(value)
        if parts is None or parts.keys() != expected.keys():
            shown = describe(value) if parts is None else structure.flatten(value)[1]
            raise self._mismatch(path, f"expected {structure.flatten(declared)[1]}, got {shown}")
        matched = {key: self.match(f"{path}[{key!r}]", parts[key], expected[key]) for key in parts}
        if all(matched[key] is part for key, part in parts.items()):
            return value
        return structure.assemble(value.__class__, matched)

    def _array(self, path: str, value: Any, spec: TensorSpec) -> Any:
        if spec.weak and not isinstance(value, TensorSpec):
            if python_type(value) is None or python_type(value) != spec.dtype:
                kind = type(spec.dtype.type().item()).__name__
                raise self._mismatch(path, f"expected a Python {kind}, got {describe(value)}")
            return value
        if spec.dtype == STRING and not isinstance(value, Tensor | TensorSpec):
            try:
                value = Tensor(opened_deeply(value), STRING)
            except (TypeError, ValueError) as error:
                raise self._mismatch(path, f"expected {spec}, but {error}") from None
        if isinstance(value, (int, float, complex, list, tuple)) and not isinstance(
            value, np.generic
        ):
            value = self._convert(path, value, spec)
        array = unwrap(value)
        if not isinstance(array, (np.ndarray, np.generic, TensorSpec)):
            raise self._mismatch(path, f"expected {spec}, got {describe(value)}")
        shape = getattr(array, "dims", array.shape)
        problem = f"expected {spec}, got shape {shape} and dtype {array.dtype}"
        spec = spec.with_rank(len(shape))
        if native(array.dtype) != spec.dtype or len(array.shape) != len(spec.shape):
            raise self._mismatch(path, problem)
        for size, actual in zip(spec.shape, array.shape, strict=True):
            if isinstance(size, int):
                self._require(size == actual, path, problem)
            if isinstance(size, str) and isinstance(actual, int):
                first, where = self._sizes.setdefault(size, (actual, path))
                shown = "another size" if is_traced(first) else first
                conflict = f"{problem}, but {size!r} is {shown} in {where}"
                self._require(first is actual or first == actual, path, conflict)
        return value

    def _convert(self, path: str, value: Any, spec: TensorSpec) -> Any:
        value = opened_deeply(value)
        try:
            found = xp.asarray(value)
            kinds = "biufc"[: "b.ifc".index(kind_of(spec.dtype).replace("u", "i")) + 1]
            if found.size and kind_of(found.dtype) not in kinds:
                raise ValueError(f"it holds {found.dtype}")
            array = xp.array(value, spec.dtype)
        except (ValueError, OverflowError) as error:
            raise self._mismatch(path, f"expected {spec}, but {error}") from None
        return array if array.ndim else array[()]
