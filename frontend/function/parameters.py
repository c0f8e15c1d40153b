"""Matches the arguments of a call to parameters, so that all spellings of a call share a trace."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from types import FunctionType, MethodType
from typing import Any

from graphkiln.frontend.capture.sources import Parameters, Source, Step, fixed

_ANY = inspect.signature(lambda *args, **kwargs: None)


def signature_of(function: Callable[..., Any], *, follow_wrapped: bool = True) -> inspect.Signature:
    """A function that does not tell, as some in C do not, takes any arguments."""
    try:
        return inspect.signature(function, follow_wrapped=follow_wrapped)
    except (TypeError, ValueError, NameError):
        return _ANY


class MissingArgumentError(TypeError):
    """A parameter has neither an argument nor a default."""


class ParameterList:
    def __init__(self, function: Callable[..., Any]) -> None:
        self.name = getattr(function, "__name__", type(function).__name__)
        inner = function.__func__ if isinstance(function, MethodType) else function
        self._function = inner if isinstance(inner, FunctionType) else None
        self.signature = signature_of(function, follow_wrapped=False)
        if hasattr(inner, "__signature__"):
            self.signature, self._function = _ANY, None
        # The inputs of an imported model have names that no parameter can have.
        self._aliases: Mapping[str, str] = getattr(self._function, "keyword_aliases", {})

    @property
    def positional(self) -> list[str]:
        parameters = self.signature.parameters.values()
        return [x.name for x in parameters if x.kind <= x.POSITIONAL_OR_KEYWORD]

    def without(self, count: int) -> inspect.Signature:
        """The signature once the first `count` arguments are given."""
        bound, parameters = self.positional[:count], self.signature.parameters.values()
        return self.signature.replace(parameters=[x for x in parameters if x.name not in bound])

    def bind(
        self, args: Any, kwargs: Mapping[str, Any], *, partial: bool = False
    ) -> dict[str, Any]:
        """The parameters that the call gives values for."""
        renamed = {self._aliases.get(name, name): value for name, value in kwargs.items()}
        if len(renamed) < len(kwargs):
            raise TypeError(f"{self.name}() got one argument under two names")
        try:
            bind = self.signature.bind_partial if partial else self.signature.bind
            return bind(*args, **renamed).arguments
        except TypeError as error:
            raise TypeError(f"{self.name}() {error}") from None

    def default(self, name: str) -> Source | None:
        """Where the function keeps the default, which may be replaced like anything else."""
        function, parameter = self._function, self.signature.parameters[name]
        if function is None or parameter.default is parameter.empty:
            return None
        if parameter.kind is parameter.KEYWORD_ONLY:
            return fixed(function).attribute("__kwdefaults__").item(name)
        from_the_end = self.positional.index(name) - len(self.positional)
        return fixed(function).attribute("__defaults__").item(from_the_end)

    def omitted(self, given: Parameters, presets: Parameters) -> dict[str, Source]:
        """Where the other parameters get their values."""
        names = [name for name in self.signature.parameters if name not in given]
        found = {x: fixed(presets[x]) if x in presets else self.default(x) for x in names}
        return {name: source for name, source in found.items() if source is not None}

    def complete(self, given: Parameters, presets: Parameters) -> dict[str, Any]:
        """All parameters, in order."""
        values = {name: source.fetch({}) for name, source in self.omitted(given, presets).items()}
        values.update(given)
        for name, parameter in self.signature.parameters.items():
            is_variadic = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
            if name not in values and parameter.default is parameter.empty and not is_variadic:
                raise MissingArgumentError(f"{self.name}() missing a required argument: {name!r}")
        return {name: values[name] for name in self.signature.parameters if name in values}

    def definitions(
        self, positional: int, keywords: tuple[str, ...], presets: Parameters
    ) -> dict[str, Source]:
        """Each parameter in terms of the registers of a plan for calls of that form."""
        registers = [Source(Step.REGISTER, k) for k in range(positional + len(keywords))]
        named = dict(zip(keywords, registers[positional:], strict=True))
        given = self.bind(registers[:positional], named, partial=True)
        for name, value in given.items():
            if isinstance(value, tuple):
                given[name] = Source(Step.TUPLE, None, value)
            elif isinstance(value, dict):
                given[name] = Source(Step.DICT, tuple(value), tuple(value.values()))
        return given | self.omitted(given, presets)

    def spread(self, parameters: Parameters) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Positional and keyword arguments that give `parameters`."""
        bound = inspect.BoundArguments(self.signature, dict(parameters))
        return bound.args, bound.kwargs
