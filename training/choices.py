"""Arguments that may be given by name."""

from collections.abc import Mapping
from typing import Any


def chosen(given: Any, known: Mapping[str, Any], what: str) -> Any:
    """`given` itself if it is callable, or else what `known` has under that name."""
    if callable(given):
        return given
    found = known.get(given) if isinstance(given, str) else None
    if found is None:
        raise ValueError(f"{given!r} is no {what}: give a callable, or one of {', '.join(known)}")
    return found
