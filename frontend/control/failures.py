"""Turns an exception that is raised while tracing into one that the compiled function raises."""

from __future__ import annotations

import copy
import traceback
from functools import lru_cache
from typing import Any

import numpy as np

from graphkiln.frontend.errors import MirroredError, TraceError, is_refusal, is_users
from graphkiln.frontend.trace import active_trace
from graphkiln.frontend.values import PLACEHOLDER, Traced, TracedNumber
from graphkiln.frontend.values.convert import contains_traced, unwrapped
from graphkiln.ir.core import Location, Value
from graphkiln.ir.errors import IRError
from graphkiln.ir.graph import control
from graphkiln.ir.loops.helpers import FAILURE_DETAILS

FIELD_SEPARATOR = "\x1f"


def can_wait(error: BaseException) -> bool:
    """Whether `error` is the program's own, and so is due only when its path is taken."""
    return not is_refusal(error) and not isinstance(
        error, RecursionError | IRError | KeyboardInterrupt | GeneratorExit
    )


class Reraise:
    """Makes an exception like `error` from a check's message, which lists its changing parts."""

    def __init__(self, error: BaseException, changing: list[tuple[str | int, Any]]) -> None:
        self.kind = type(error)
        self.__name__ = self.kind.__name__
        self._arguments = error.args
        self._attributes = dict(vars(error))
        self._changing = changing
        self._cause = error.__cause__ and copy.copy(error.__cause__)

    def __call__(self, message: str) -> BaseException:
        parts: dict[Any, Any] = {**dict(enumerate(self._arguments)), **self._attributes}
        for (key, read), text in zip(self._changing, message.split(FIELD_SEPARATOR), strict=False):
            parts[key] = read(text)
        arguments = [parts.pop(position) for position in range(len(self._arguments))]
        # The constructor has had its turn, and may not take the arguments that it passed on.
        error = self.kind.__new__(self.kind, *arguments)
        if self.kind.__module__ == "builtins":
            error = self.kind(*arguments)
        error.args, error.__cause__ = tuple(arguments), self._cause
        vars(error).update(parts)
        return error


@lru_cache(maxsize=256)
def _with_message(kind: type[BaseException]) -> Reraise:
    """For the exceptions whose one argument is the message, which all share a name in the graph."""
    blank = kind.__new__(kind)
    blank.args = ("",)
    return Reraise(blank, [(0, str)])


class _Message:
    """Builds the template of a check, and collects the scalars that go into it."""

    def __init__(self, location: Location | None) -> None:
        self.details: list[Value] = []
        self._location = location

    def of_text(self, text: str) -> str:
        template = text.replace("{", "{{").replace("}", "}}")
        for placeholder, value, spec in active_trace().formatted if PLACEHOLDER in text else ():
            if placeholder in template and self._fits(value):
                template = template.replace(placeholder, self._field(value, spec))
        return template

    def of_argument(self, argument: Any) -> tuple[str, Any]:
        """The template of an exception's argument, and the function that reads it back."""
        if type(argument) is str:
            return self.of_text(argument), str
        value = unwrapped(argument)
        if not isinstance(value, Traced) or not self._fits(value):
            raise TraceError(
                f"an exception holds a traced array, or more than {FAILURE_DETAILS} traced numbers",
                "Raise it with a message, or with the numbers that matter.",
                self._location,
            )
        return self._field(value, ""), _NumberReader(value.type.dtype, type(value) is TracedNumber)

    def _fits(self, value: Traced) -> bool:
        return value.region.open and not value.type.shape and len(self.details) < FAILURE_DETAILS

    def _field(self, value: Traced, spec: str) -> str:
        self.details.append(value.read())
        return f"{{{len(self.details) - 1}:{spec}}}" if spec else f"{{{len(self.details) - 1}}}"


class _NumberReader:
    def __init__(self, dtype: np.dtype[Any], weak: bool) -> None:
        self.dtype = dtype
        self.weak = weak

    def __call__(self, text: str) -> Any:
        number = self.dtype.type(text == "True" if self.dtype.kind == "b" else text)
        return number.item() if self.weak else number


def _changes_between_calls(part: Any) -> bool:
    return PLACEHOLDER in part if type(part) is str else contains_traced(part)


def _location(error: BaseException) -> Location | None:
    if isinstance(error, TraceError):
        return error.location
    steps = traceback.walk_tb(error.__traceback__)
    lines = [Location(f.f_code.co_filename, line) for f, line in steps if is_users(f)]
    return lines[-1] if lines else None


def raise_at_run_time(error: BaseException) -> None:
    """End the call with `error` when it gets to this point."""
    trace, location = active_trace(), _location(error)
    message = _Message(location)
    maker: Any = type(error)
    if isinstance(error, MirroredError):
        maker, template = error.kind, message.of_text(error.cause)
    elif [*map(type, error.args)] == [str] and not vars(error) and not error.__cause__:
        maker, template = _with_message(maker), message.of_text(error.args[0])
    else:
        parts: dict[Any, Any] = {**dict(enumerate(error.args)), **vars(error)}
        fields = {
            key: message.of_argument(x) for key, x in parts.items() if _changes_between_calls(x)
        }
        maker = Reraise(error, [(key, read) for key, (_, read) in fields.items()])
        texts = [text for text, _ in fields.values()] or [message.of_text(str(error))]
        template = FIELD_SEPARATOR.join(texts)
    operands = (trace.constant(False), *message.details)
    check = trace.add(control.check, operands, error=trace.error_key(maker), message=template)
    check.location = location or check.location
