"""Python functions for models that have no Python source."""

from __future__ import annotations

import keyword
import re
from collections.abc import Callable, Iterable
from inspect import Signature
from typing import Any


def identifiers(texts: Iterable[str], fallback: str) -> dict[str, str]:
    """A distinct ASCII identifier for each text, which is the text itself where it can be."""
    cleaned = {text: re.sub(r"\W+", "_", text, flags=re.ASCII).strip("_") for text in texts}
    taken: set[str] = set()
    for text in sorted(cleaned, key=lambda text: cleaned[text] != text):
        name = cleaned[text] if cleaned[text].isidentifier() else fallback + cleaned[text]
        name += f"_{len(taken)}" * (name + "___" in taken)
        while name in taken or keyword.iskeyword(name):
            name += "_"
        taken.add(name)
        cleaned[text] = name
    return cleaned


def with_signature(
    name: str, signature: Signature, run: Callable[[dict[str, Any]], Any]
) -> Callable[..., Any]:
    """A function that hands its parameters to `run` by name. Only identifiers reach its source."""
    parameters = signature.parameters.values()
    bare = signature.replace(parameters=[x.replace(default=x.empty) for x in parameters])
    defined, runner = identifiers([name], "model")[name], "run"
    while runner in (*signature.parameters, defined):
        runner += "_"
    items = ", ".join(f"{x.name!r}: {x.name}" for x in parameters)
    # As a function of this package it runs unconverted, and a trace is guarded on its identity.
    namespace: dict[str, Any] = {"__name__": __name__, runner: run}
    source = f"def {defined}{bare}: return {runner}({{{items}}})"
    exec(compile(source, "<model>", "exec"), namespace)
    function: Any = namespace[defined]
    optional = [x for x in parameters if x.default is not x.empty]
    function.__defaults__ = tuple(x.default for x in optional if x.kind < x.KEYWORD_ONLY)
    function.__kwdefaults__ = {x.name: x.default for x in optional if x.kind is x.KEYWORD_ONLY}
    return function  # type: ignore[no-any-return]
