"""Turns any failure into a few lines that show the user's code and none of ours."""

from __future__ import annotations

import linecache
import traceback

from graphkiln.formats.errors import FormatError
from graphkiln.frontend.errors import TraceError, is_users, user_location
from graphkiln.ir.extras import MissingExtraError

_FRAMES_SHOWN = 3


class InputError(Exception):
    """A mistake in the command or in a file that it names. The message says all there is."""


def describe(error: BaseException) -> str:
    places = [
        (frame.f_code.co_filename, line)
        for frame, line in traceback.walk_tb(error.__traceback__)
        if is_users(frame)
    ]
    if isinstance(error, SyntaxError) and error.filename and error.lineno:
        places.append((error.filename, error.lineno))
    if isinstance(error, TraceError):
        if error.location == user_location():
            # A model from a file has no code, so this is the script that started the command.
            error.location = None
        # Its message starts with its own place.
        places = [place for place in places if place != error.location]
    lines = [_message(error, from_users_code=bool(places))]
    for file, line in reversed(places[-_FRAMES_SHOWN:]):
        lines.append(f"  at {file}:{line}: {linecache.getline(file, line).strip()}".rstrip(": "))
    return "\n".join(lines)


def _message(error: BaseException, *, from_users_code: bool) -> str:
    kind = type(error).__name__
    if isinstance(error, SyntaxError):
        return f"{kind}: {error.msg}"
    if isinstance(error, SystemExit):
        return "the source called exit. Put its script under `if __name__ == '__main__':`."
    if isinstance(error, OSError) and error.filename and not from_users_code:
        return f"{error.filename}: {error.strerror}"
    if isinstance(error, InputError | FormatError | MissingExtraError):
        return str(error)
    return f"{kind}: {error}".removesuffix(": ")
