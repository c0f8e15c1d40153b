"""The error for a file that does not hold what it should."""

from __future__ import annotations

import os


class FormatError(ValueError):
    """A file is damaged, or of another kind or a newer version. The message names it."""

    def __init__(self, path: str | os.PathLike[str], problem: str) -> None:
        super().__init__(os.fspath(path), problem)

    def __str__(self) -> str:
        return ": ".join(self.args)
