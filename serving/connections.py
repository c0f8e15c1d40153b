"""Uvicorn's fast HTTP protocol, with limits on a head's size and time, and a reply in one packet.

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
        self._clients_turn = self.loop.time()
        self._watch()

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(exc)

    def _watch(self) -> None:
        """A client has one period to take its reply and to send the next head, however it trickles.

        Uvicorn's own timer starts only after a reply, and any byte stops it.
        """
        left = float(self.timeout_keep_alive)
        if self.cycle is None or self.cycle.response_complete or self.flow.write_paused:
            left -= self.loop.time() - self._clients_turn
        if left > 0:
            self._timer = self.loop.call_later(left, self._watch)
        else:
            # Closing would wait for the client to read what is left.
            self.transport.abort()

    def on_response_complete(self) -> None:
        # It may have had no body.
        self.transport.write(b"")
        self._clients_turn = self.loop.time()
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
