"""Names and lines of source from users and model files, made fit to be shown."""

from __future__ import annotations

import linecache
import os

from graphkiln.ir.core import Location
from graphkiln.ir.origins import calls_of


def printable(text: str) -> str:
    """With escapes for what would move a terminal's cursor, or is not allowed in XML."""
    if text.isprintable():
        return text
    return "".join(x if x.isprintable() else ascii(x)[1:-1] for x in text)


def place_text(location: Location | None) -> str:
    return printable(f"{os.path.basename(location.file)}:{location.line}") if location else ""


def calls_text(location: Location | None) -> str:
    """The chain of calls, of which a long one keeps its first and its last two."""
    names = [call.name for call in calls_of(location)]
    return printable("/".join(names if len(names) <= 4 else [names[0], "...", *names[-2:]]))


def source_text(location: Location | None) -> str:
    return printable(linecache.getline(*location).strip()) if location else ""
