"""The exceptions of a saved graph's checks, by name, since their classes cannot be stored."""

from __future__ import annotations

import builtins
import re
import string
from collections.abc import Callable
from typing import Any

import numpy as np

from graphkiln.formats.documents import Document
from graphkiln.frontend import op_errors
from graphkiln.frontend.control.failures import FIELD_SEPARATOR, Reraise
from graphkiln.frontend.errors import TraceError

Maker = Callable[[str], BaseException]

_NEED_MORE_THAN_A_MESSAGE = re.compile(r"Unicode\w+Error|ExceptionGroup")
_KNOWN: dict[str, type[Exception]] = {
    cls.__name__: cls
    for cls in (
        *vars(builtins).values(),
        *vars(op_errors).values(),
        np.linalg.LinAlgError,
        TraceError,
    )
    if isinstance(cls, type)
    and issubclass(cls, Exception)
    and not _NEED_MORE_THAN_A_MESSAGE.fullmatch(cls.__name__)
}
_FORMAT_SPEC = re.compile(r"(?:[^\d{}]|\d{1,3}(?!\d))*")


def encode(maker: Maker) -> dict[str, Any]:
    """`plain` says that the program raised it itself, so that its message is left as it is."""
    cls: Any = maker.kind if isinstance(maker, Reraise | _Plain) else maker
    base = next((x.__name__ for x in cls.__mro__ if x in _KNOWN.values()), "RuntimeError")
    return {"name": cls.__name__, "base": base, "plain": cls is not maker}


def decode(entry: Document) -> Maker:
    """A class of the user's becomes one of the same name, below its nearest well-known base."""
    name, cls = entry["name"].text, entry["base"].one_of(_KNOWN)
    entry["name"].require(name.isidentifier(), "is not the name of a class")
    if name != cls.__name__:
        cls = type(name, (cls,), {"__module__": "graphkiln.saved_model"})
    return _Plain(cls) if entry["plain"].flag else cls


class _Plain:
    def __init__(self, kind: type[Exception]) -> None:
        self.kind = kind
        self.__name__ = kind.__name__

    def __call__(self, message: str) -> Exception:
        return self.kind(*message.split(FIELD_SEPARATOR))


def is_safe_template(message: str) -> bool:
    """Whether `str.format` only writes numbers of modest width into it, and looks nothing up."""
    try:
        fields = [part[1:3] for part in string.Formatter().parse(message) if part[1] is not None]
    except ValueError:
        return False
    return all(
        re.fullmatch(r"\d?", x or "") and _FORMAT_SPEC.fullmatch(spec or "") for x, spec in fields
    )
