"""Drawings of the IR stages."""

from __future__ import annotations

from typing import Any

from graphkiln.frontend.errors import TraceError
from graphkiln.ir.extras import MissingExtraError


def notebook_html(function: Any) -> str | None:
    """None leaves a notebook to show the function as text."""
    from graphkiln.viewer.drawing import view

    try:
        return view(function)._repr_html_()
    except (MissingExtraError, TraceError):
        return None
