"""Uvicorn's fast HTTP parser, with the limit on a request's head that it lacks."""

from __future__ import annotations

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

_LARGEST_HEAD = 2**16


class Connection(HttpToolsProtocol):
    # The bytes that have come since the parser last handed over a head or a part of a body.
    _pending_bytes = 0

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
        super().on_body(body)
