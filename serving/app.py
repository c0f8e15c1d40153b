"""The web application: routes, limits and replies."""

from __future__ import annotations

import asyncio
import contextlib
import gzip
import io
import re
import time
import zlib
from collections.abc import Sequence
from http import HTTPStatus
from typing import Any
from urllib.parse import unquote

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import Message, Receive, Scope, Send

from graphkiln.serving import json_text, protocol
from graphkiln.serving.connections import BODY_HAS_BEGUN
from graphkiln.serving.errors import RequestError, cause_of
from graphkiln.serving.lanes import Scheduler
from graphkiln.serving.metrics import CONTENT_TYPE, Metrics
from graphkiln.serving.repository import Repository
from graphkiln.serving.settings import Settings
from graphkiln.serving.versions import Model, Version, log, not_found

_MODEL = r"/v1/models/([^/:]+)(?:/versions/(\d{1,19})|/labels/([^/:]+))?"
_PREDICT = re.compile(f"{_MODEL}:predict", re.ASCII | re.IGNORECASE)
_DESCRIBE = re.compile(f"{_MODEL}(/metadata)?", re.ASCII | re.IGNORECASE)
_ROUTES = (
    "There are GET /v1/models/NAME, GET /v1/models/NAME/metadata and POST /v1/models/NAME:predict, "
    "and NAME may be followed by /versions/N or /labels/L."
)
_JSON = (b"content-type", b"application/json")
# Beyond these, JSON is read or written on a thread, so that other requests get their turns.
_LONG_BODY, _LONG_REPLY = 2**16, 2**16
# The bodies of all unanswered requests may have this many times the bytes of the largest.
_LARGEST_BODIES_AT_ONCE = 8
_SECONDS_TO_DISCARD = 5


class App:
    """Predictions go past Starlette's routing, which would cost more than a small model does."""

    def __init__(
        self, settings: Settings, repository: Repository, scheduler: Scheduler, metrics: Metrics
    ) -> None:
        self._limits = settings.limits
        self._repository = repository
        self._metrics = metrics
        self._held_bytes = 0
        metrics.watch("graphkiln_waiting_requests", "Requests in queues", lambda: scheduler.waiting)
        metrics.watch("graphkiln_running_calls", "Calls on threads", lambda: scheduler.running)
        routes = [
            *(Route(path, self._prometheus) for path in settings.metrics_paths),
            *(Route(path, self._health) for path in ("/health", "/healthz")),
            *(Route(path, self._ready) for path in ("/ready", "/readyz")),
            Route("/v1/{rest:path}", self._describe, methods=["GET", "POST", "PUT", "DELETE"]),
        ]
        handlers = dict.fromkeys((RequestError, HTTPException, Exception), _error_response)
        self._routed = Starlette(routes=routes, exception_handlers=handlers)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        match = scope.get("method") == "POST" and _PREDICT.fullmatch(_raw_path(scope))
        if not match:
            return await self._routed(scope, receive, send)
        start, upload = time.perf_counter(), _Upload(receive)
        name, number, label = _parts(match)
        model = self._repository.models.get(name)
        try:
            if model is None:
                raise not_found(name, _number(number))
            body = await self._read(scope, upload)
            status, reply = 200, await self._predict(model.find(_number(number), label), body)
        except RequestError as error:
            status, reply = error.status, _error_text(str(error))
        except TimeoutError:
            status = HTTPStatus.GATEWAY_TIMEOUT.value
            reply = _error_text(f"the request took over the limit of {self._limits.timeout} s")
        except Exception as error:
            log.exception("a request to %s failed", name)
            status, reply = HTTPStatus.INTERNAL_SERVER_ERROR.value, _error_text(cause_of(error))
        finally:
            self._held_bytes -= upload.held_bytes
        headers = [_JSON, (b"content-length", b"%d" % len(reply))]
        await send({"type": "http.response.start", "status": status, "headers": headers})
        await send({"type": "http.response.body", "body": reply, "more_body": upload.goes_on})
        if model is not None:
            model.metrics.count_request(status, time.perf_counter() - start)
        if upload.goes_on:
            await upload.discard()
            await send({"type": "http.response.body"})

    async def _read(self, scope: Scope, upload: _Upload) -> bytes:
        is_zipped, chunks = False, []
        for name, value in scope["headers"]:
            if name == b"content-length":
                self._check_size(int(value))
            elif name == b"content-encoding":
                is_zipped = value.lower() == b"gzip"
        # A body that came with its head needs no timer.
        if BODY_HAS_BEGUN in scope:
            chunks.append(self._received(upload, await upload.receive()))
        if upload.goes_on:
            async with asyncio.timeout(self._limits.timeout):
                while upload.goes_on:
                    chunks.append(self._received(upload, await upload.receive()))
        body = b"".join(chunks)
        if is_zipped:
            body = await asyncio.to_thread(_unzipped, body, self._limits.body_bytes + 1)
            self._hold(upload, len(body) - upload.held_bytes)
        return body

    def _check_size(self, size: int) -> None:
        if size > (limit := self._limits.body_bytes):
            message = f"the body is larger than the limit of {limit} bytes: send fewer rows at once"
            raise RequestError(message, HTTPStatus.REQUEST_ENTITY_TOO_LARGE)

    def _received(self, upload: _Upload, message: Message) -> bytes:
        chunk: bytes = message.get("body", b"")
        upload.goes_on = message.get("more_body", False)
        if message["type"] == "http.disconnect":
            raise RequestError("the connection was closed before the body had come")
        self._hold(upload, len(chunk))
        return chunk

    def _hold(self, upload: _Upload, more_bytes: int) -> None:
        upload.held_bytes += more_bytes
        self._held_bytes += more_bytes
        self._check_size(upload.held_bytes)
        is_full = self._held_bytes > _LARGEST_BODIES_AT_ONCE * self._limits.body_bytes
        if is_full and upload.held_bytes > _LONG_BODY:
            reason = "too many large requests are under way: try again later"
            raise RequestError(reason, HTTPStatus.SERVICE_UNAVAILABLE)

    async def _predict(self, version: Version, body: bytes) -> bytes:
        if len(body) > _LONG_BODY:
            request = await asyncio.to_thread(protocol.read_request, body, version.endpoints)
        else:
            request = protocol.read_request(body, version.endpoints)
        endpoint, arrays, in_rows = request
        lane = version.lanes[endpoint]
        if (outputs := lane.run_at_once(endpoint, arrays)) is None:
            async with asyncio.timeout(self._limits.timeout):
                outputs = await lane.run(endpoint, arrays)
        if sum([array.size for array in outputs.values()]) > _LONG_REPLY:
            return await asyncio.to_thread(protocol.write_reply, outputs, in_rows)
        return protocol.write_reply(outputs, in_rows)

    async def _describe(self, request: Request) -> Response:
        path = _raw_path(request.scope)
        if not (match := request.method in ("GET", "HEAD") and _DESCRIBE.fullmatch(path)):
            raise RequestError(f"Malformed request: {request.method} {path:.200}. {_ROUTES}")
        name, digits, label, wants_metadata = _parts(match)
        model, number = self._repository.models.get(name), _number(digits)
        if wants_metadata:
            if model is None:
                raise not_found(name, number)
            version = model.find(number, label)
            return _response(protocol.metadata(name, version.number, version.endpoints))
        return _response({"model_version_status": _status(name, model, number, label)})

    async def _health(self, request: Request) -> Response:
        return _response({"status": "ok"})

    async def _ready(self, request: Request) -> Response:
        if empty := [name for name, model in self._repository.models.items() if not model.versions]:
            message = f"no version is being served of: {', '.join(empty)}"
            raise RequestError(message, HTTPStatus.SERVICE_UNAVAILABLE)
        return _response({"status": "ok"})

    async def _prometheus(self, request: Request) -> Response:
        return Response(self._metrics.text(), media_type=CONTENT_TYPE)


class _Upload:
    """The body of a request, as far as it has come."""

    __slots__ = ("goes_on", "held_bytes", "receive")

    def __init__(self, receive: Receive) -> None:
        self.receive = receive
        self.goes_on = True
        self.held_bytes = 0

    async def discard(self) -> None:
        """Most clients read no reply until they have sent all, and lose it if we close before."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_SECONDS_TO_DISCARD):
                while (await self.receive()).get("more_body"):
                    pass


def _unzipped(body: bytes, most_bytes: int) -> bytes:
    try:
        return gzip.GzipFile(fileobj=io.BytesIO(body)).read(most_bytes)
    except (OSError, EOFError, zlib.error) as error:
        raise RequestError(f"the body is not gzip, as its Content-Encoding says: {error}") from None


def _raw_path(scope: Scope) -> str:
    """A name may hold a slash or a colon, if it is escaped."""
    path: str = scope["raw_path"].decode("latin-1")
    return path


def _parts(match: re.Match[str]) -> Sequence[Any]:
    return [x and unquote(x) for x in match.groups()] if "%" in match[0] else match.groups()


def _number(digits: str | None) -> int | None:
    return None if digits is None else int(digits)


def _status(name: str, model: Model | None, number: int | None, label: str | None) -> list[Any]:
    if found := model and model.status(number, label):
        return found
    wanted = "any versions" if number is None else f"version {number}"
    raise RequestError(f"Could not find {wanted} of model {name}", HTTPStatus.NOT_FOUND)


def _error_text(message: str) -> bytes:
    return json_text.write({"error": message.encode(errors="backslashreplace").decode()})


def _response(document: Any) -> Response:
    return Response(json_text.write(document), media_type="application/json")


async def _error_response(request: Request, error: Exception) -> Response:
    status, message = HTTPStatus.INTERNAL_SERVER_ERROR.value, cause_of(error)
    if isinstance(error, HTTPException):
        status, message = error.status_code, f"{error.detail}. {_ROUTES}"
    elif isinstance(error, RequestError):
        status, message = error.status, str(error)
    return Response(_error_text(message), status, media_type="application/json")
