"""Converts Python functions so that the tracer sees their calls, reads and control flow."""

from typing import Any

__all__ = ["to_code"]


def to_code(entity: Any) -> str:
    """The converted source of a function, method or `gk.function`."""
    from graphkiln.frontend.autograph.converter import converted_source

    return converted_source(entity)
