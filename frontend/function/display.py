"""How a notebook shows a concrete function."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

# Each gives HTML, or None. The viewer builds on the frontend, so the package hands it in here.
RENDERERS: list[Callable[[Any], str | None]] = []


def html_of(function: Any) -> str | None:
    return next(filter(None, (render(function) for render in RENDERERS)), None)
