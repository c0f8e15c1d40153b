"""Chooses the named signatures of a model, and the names of their inputs and outputs."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from graphkiln.formats.saved_model import trees
from graphkiln.formats.saved_model.members import LoadedModule
from graphkiln.formats.saved_model.traces import SavedTrace, traces_of
from graphkiln.frontend.capture.wrapper import Wrapper
from graphkiln.frontend.function.concrete import ConcreteFunction

DEFAULT_SERVING_SIGNATURE_DEF_KEY = "serving_default"


def chosen_signatures(
    obj: Any, signatures: Any, functions: Mapping[str, list[ConcreteFunction]]
) -> dict[str, ConcreteFunction]:
    """Without `signatures`, the default is the one trace of `__call__` or of all `functions`."""
    if signatures is None and isinstance(obj, LoadedModule):
        signatures = getattr(obj, "signatures", None)
    if signatures is None:
        traces = functions.get("__call__") or [x for each in functions.values() for x in each]
        return {DEFAULT_SERVING_SIGNATURE_DEF_KEY: traces[0]} if len(traces) == 1 else {}
    if not isinstance(signatures, Mapping):
        signatures = {DEFAULT_SERVING_SIGNATURE_DEF_KEY: signatures}
    return {name: _concrete(name, function) for name, function in signatures.items()}


def _concrete(name: object, function: object) -> ConcreteFunction:
    if not isinstance(name, str) or not name:
        raise TypeError(f"the name of a signature is a string that is not empty, not {name!r}")
    if not isinstance(function, Wrapper):
        raise TypeError(
            f"the signature {name!r} is a {type(function).__name__}: give a gk.function with an "
            "input_signature, or the result of its get_concrete_function"
        )
    if len(traces := traces_of(function)) != 1:
        raise ValueError(
            f"the function of the signature {name!r} has {len(traces)} graphs, where one is "
            "needed: give it an input_signature, or pass the result of its get_concrete_function"
        )
    return traces[0]


def named_ends(trace: SavedTrace) -> tuple[list[str], list[str]]:
    """The names of the inputs and of the outputs."""
    spelled = trace.standalone.module.entry.attrs["inputs"]
    slots = trees.slots_in(trace.arguments)
    inputs = (slot.spec.name or name for slot, name in zip(slots, spelled, strict=False))
    return _distinct(inputs), _distinct(trees.leaf_names(trace.result))


def _distinct(names: Iterable[str]) -> list[str]:
    found: dict[str, None] = {}
    for name in names:
        while name in found:
            name += "_"
        found[name] = None
    return list(found)
