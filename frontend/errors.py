"""The errors of tracing, each tied to the line of the user's source that caused it."""

from __future__ import annotations

import linecache
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from types import CodeType, FrameType
from typing import Any

from graphkiln.frontend.ways_out import way_out_for
from graphkiln.ir.core import Location

_STANDARD_LIBRARY = (os.path.dirname(os.__file__) + os.sep, "<frozen ")
_JUDGEMENTS = (ArithmeticError, IndexError, TypeError, ValueError)
_is_user_file: dict[str, bool] = {}


def is_users(frame: FrameType) -> bool:
    """Whether `frame` runs code other than ours, our dependencies' and the standard library's."""
    file = frame.f_code.co_filename
    package = str(frame.f_globals.get("__name__")).partition(".")[0]
    standard = file.startswith(_STANDARD_LIBRARY) and "-packages" not in file
    _is_user_file[file] = users = not standard and package not in ("graphkiln", "numpy", "click")
    return users


def is_generated(code: CodeType) -> bool:
    """Whether it is an arm or a loop's body, which conversion makes functions of."""
    return code.co_name.endswith("__") and not code.co_name.startswith("__")


def user_frame(start: FrameType | None = None) -> FrameType | None:
    """The innermost frame that is the user's, from `start` or from here."""
    frame: FrameType | None = start or sys._getframe(1)
    while frame is not None:
        users = _is_user_file.get(frame.f_code.co_filename)
        if users or (users is None and is_users(frame)):
            break
        frame = frame.f_back
    return frame


_stated_location: ContextVar[Location | None] = ContextVar("location", default=None)


@contextmanager
def located_at(location: Location) -> Iterator[None]:
    """Attribute ops and errors to `location`, such as a node of a model, and not to Python code."""
    token = _stated_location.set(location)
    try:
        yield
    finally:
        _stated_location.reset(token)


def user_location(start: FrameType | None = None) -> Location | None:
    if (stated := _stated_location.get()) is not None:
        return stated
    frame = user_frame(start)
    return frame and Location(frame.f_code.co_filename, frame.f_lineno)


class TraceError(Exception):
    """A function cannot be compiled. Says where, why, and what to do instead."""

    def __init__(self, cause: str, way_out: str = "", location: Location | None = None) -> None:
        Exception.__init__(self, cause)
        self.cause = cause
        self.way_out = way_out
        self.location = location or user_location()

    def __str__(self) -> str:
        if self.location is None:
            return "\n".join(filter(None, (self.cause, self.way_out)))
        source = linecache.getline(*self.location).strip()
        lines = (f"{self.location}: {self.cause}", source and f"    {source}", self.way_out)
        return "\n".join(filter(None, lines))

    def __reduce__(self) -> tuple[Any, ...]:
        return TraceError, (self.cause, self.way_out, self.location)


class ConcreteValueError(TraceError):
    """Python needs the contents of the traced `value`, which are not known until run time."""

    def __init__(self, cause: str, way_out: str = "", value: object = None) -> None:
        super().__init__(cause, way_out)
        self.value = value


class MirroredError(TraceError):
    """An error that the undecorated function raises too. Each is also an instance of its `kind`."""

    kind: type[BaseException]

    def __reduce__(self) -> tuple[Any, ...]:
        return mirrored, (self.kind, self.cause, self.way_out, self.location)


@cache
def _mirror_of(kind: Any) -> type[MirroredError]:
    return type(kind.__name__, (MirroredError, kind), {"kind": kind, "__module__": kind.__module__})


def mirrored(
    kind: type[BaseException], cause: str, way_out: str = "", location: Location | None = None
) -> TraceError:
    if issubclass(kind, TraceError):
        return TraceError(cause, way_out, location)
    way_out = way_out or way_out_for(cause)
    return _mirror_of(kind)(cause, way_out, location)  # type: ignore[arg-type]


class Restart(BaseException):
    """The trace must start again from the beginning."""


def is_refusal(error: BaseException) -> bool:
    """Whether `error` is the compiler's own, which the undecorated function does not meet."""
    return isinstance(error, TraceError | Restart) and not isinstance(error, MirroredError)


class mirroring:
    """Adds the user's line to what NumPy raises when it is asked to judge the user's arguments."""

    __slots__ = ("_way_out",)

    def __init__(self, way_out: str = "") -> None:
        self._way_out = way_out

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: Any, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, _JUDGEMENTS) and not isinstance(error, TraceError):
            public = next(base for base in kind.__mro__ if "._" not in base.__module__)
            raise mirrored(public, str(error), self._way_out) from None
