"""Uvicorn's fast HTTP protocol, with a limit on a request's head, and a reply in one packet.

This overrides methods that Uvicorn does not document, so the extra `serve` bounds its version.
"""

from __future__ import annotations

import asyncio
from typing import Any, cast

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

# A key of a request's scope.
BODY_HAS_BEGUN = "graphkiln.body_has_begun"
_LARGEST_HEAD = 2**16


class _Joining:
    """Holds the head of a success back for its body, which saves a system call on each side."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport = transport
        self._head = b""

    def write(self, data: bytes) -> None:
        if not self._head and data.startswith(b"HTTP/1.1 200 "):
            self._head = data
        elif self._head or data:
            head, self._head = self._head, b""
            self._transport.write(head + data)

    def is_closing(self) -> bool:
        return self._transport.is_closing()

    def close(self) -> None:
        self.write(b"")
        self._transport.close()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)


class Connection(HttpToolsProtocol):
    # The bytes that have come since the parser last handed over a head or a part of a body.
    _pending_bytes = 0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.transport = cast(asyncio.Transport, _Joining(transport))

    def on_response_complete(self) -> None:
        # It may have had no body.
        self.transport.write(b"")
        super().on_response_complete()

    def data_received(self, data: bytes) -> None:
        self._pending_bytes += len(data)
        super().data_received(data)
        if self._pending_bytes > _LARGEST_HEAD and not self.transport.is_closing():
            self.send_400_response(f"The URL and headers are over {_LARGEST_HEAD} bytes.")

    def on_headers_complete(self) -> None:
        self._pending_bytes = 0
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._pending_bytes = 0
        cast(dict[str, Any], self.scope)[BODY_HAS_BEGUN] = True
        super().on_body(body)
