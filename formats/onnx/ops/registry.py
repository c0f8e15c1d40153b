"""Which function stands for each op, and how a node's parts become its arguments.

A function's positional parameters are the op's inputs, and its keyword parameters the attributes,
which get the defaults of the model's opset. An attribute that a later opset made an input goes to
the parameter of its name. The parameter `outputs` is told how many outputs the node has. A node
with any other attribute is refused, and where an op's meaning has changed it has a function for
each range of opsets.
"""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from graphkiln.formats.onnx.values import integers, traced

F = TypeVar("F", bound=Callable[..., Any])

# The annotation of an input says in which form it arrives:
# a traced array, or a list of them for a sequence;
Tensor: TypeAlias = Any
# the elements as Python ints, which are traced unless they are constant;
Ints: TypeAlias = list[Any]
# or as the interpreter holds it, which is described in `values`.
Raw: TypeAlias = Any

_CONVERSIONS: dict[str, Callable[[Any], Any]] = {"Ints": integers, "Raw": lambda value: value}


# Takes a node's attributes, and says in a few words what is not supported about them, if anything.
Refusal: TypeAlias = Callable[[Mapping[str, Any]], str | None]


class Implementation(NamedTuple):
    function: Callable[..., Any]
    opsets: range
    ignored: Collection[str]
    refusal: Refusal
    parameters: Mapping[str, inspect.Parameter]
    inputs: Sequence[inspect.Parameter]

    @property
    def most_inputs(self) -> int:
        is_variadic = any(x.kind is x.VAR_POSITIONAL for x in self.inputs)
        return sys.maxsize if is_variadic else len(self.inputs)

    @property
    def takes_raw_values(self) -> bool:
        """Whether it deals with constants and sizes itself."""
        return any(x.annotation == "Raw" for x in self.inputs[:1])

    def apply(self, attrs: Mapping[str, Any], outputs: int, inputs: Sequence[Any]) -> list[Any]:
        last = len(self.inputs) - 1
        args = [_converted(self.inputs[min(k, last)], x) for k, x in enumerate(inputs)]
        kwargs = {"outputs": outputs} if "outputs" in self.parameters else {}
        for name, value in attrs.items():
            is_input = self.parameters[name].kind is not inspect.Parameter.KEYWORD_ONLY
            kwargs[name] = (
                _converted(self.parameters[name], np.asarray(value)) if is_input else value
            )
        results = self.function(*args, **kwargs)
        return list(results) if type(results) is tuple else [results]


def _converted(parameter: inspect.Parameter, value: Any) -> Any:
    form = str(parameter.annotation).removesuffix(" | None")
    return None if value is None else _CONVERSIONS.get(form, traced)(value)


_IMPLEMENTATIONS: dict[str, list[Implementation]] = {}


def op(
    name: str,
    *,
    since: int = 1,
    until: int = sys.maxsize - 1,
    ignores: Collection[str] = (),
    refuses: Refusal = lambda attrs: None,
    forwards_to: Callable[..., Any] = lambda: None,
) -> Callable[[F], F]:
    """Register a function for the opsets `since` to `until`. It gives a tuple for several outputs.

    The attributes that it `ignores` have no effect for the types that are compiled. Those that it
    gathers with `**` are the keyword parameters of the function that it `forwards_to`.
    """

    def register(function: F) -> F:
        own, further = (inspect.signature(f).parameters.values() for f in (function, forwards_to))
        inputs = [x for x in own if x.kind < x.KEYWORD_ONLY]
        attributes = [x for x in (*own, *further) if x.kind is x.KEYWORD_ONLY]
        parameters = {x.name: x for x in (*inputs, *attributes)}
        opsets = range(since, until + 1)
        entry = Implementation(function, opsets, ignores, refuses, parameters, inputs)
        _IMPLEMENTATIONS.setdefault(name, []).append(entry)
        return function

    return register


def find(name: str, opset: int) -> Implementation | None:
    return next((x for x in _IMPLEMENTATIONS.get(name, ()) if opset in x.opsets), None)


def has_any(name: str) -> bool:
    return name in _IMPLEMENTATIONS
