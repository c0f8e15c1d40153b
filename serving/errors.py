"""What can be wrong with a request, or with the server's settings."""

from __future__ import annotations

from http import HTTPStatus


class RequestError(Exception):
    """Becomes the reply `{"error": message}`."""

    def __init__(self, message: str, status: int = HTTPStatus.BAD_REQUEST) -> None:
        super().__init__(message)
        self.status = int(status)


class SetupError(Exception):
    """A mistake in a flag or a configuration file. The message says all there is."""


def cause_of(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".removesuffix(": ")
