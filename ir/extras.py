"""The packages that only some features need."""

from __future__ import annotations

import importlib
from typing import Any


class MissingExtraError(ImportError):
    """An optional package is not installed. The message says which extra has it."""


def optional(module: str, extra: str, purpose: str) -> Any:
    """Import `module`, which the `extra` installs. `purpose` starts the sentence that says so."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if error.name is None or not f"{module}.".startswith(f"{error.name}."):
            raise
        raise MissingExtraError(
            f"{purpose} needs the package {error.name}, which is in graphkiln's extra "
            f'[{extra}].\nIn a clone, run: pip install ".[{extra}]"',
            name=error.name,
        ) from None
