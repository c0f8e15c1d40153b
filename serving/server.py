"""The server's process, from opening its port to its exit."""

from __future__ import annotations

import gc
import os
import signal
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp

from graphkiln.serving.app import App
from graphkiln.serving.connections import Connection
from graphkiln.serving.errors import SetupError
from graphkiln.serving.lanes import Scheduler
from graphkiln.serving.metrics import Metrics
from graphkiln.serving.repository import Repository
from graphkiln.serving.settings import Settings
from graphkiln.serving.versions import log as log

# A request gives up the GIL several times, and waits this long for it while a version compiles.
_SECONDS_BETWEEN_THREADS = 0.0002
_BACKLOG = 2048


def serve(settings: Settings) -> None:
    """Run until SIGTERM or SIGINT. The port takes connections once the models are loaded."""
    scheduler, metrics = Scheduler(settings.limits, settings.batching), Metrics()
    repository = Repository(settings, scheduler, metrics)
    app: ASGIApp = App(settings, repository, scheduler, metrics)
    if settings.cors:
        app = CORSMiddleware(app, allow_origins=["*"], allow_methods=["GET", "POST"])
    timeout = settings.limits.timeout
    server = uvicorn.Server(
        uvicorn.Config(
            app,
            interface="asgi3",
            http=Connection,
            lifespan="off",
            ws="none",
            log_config=None,
            log_level="warning",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            backlog=_BACKLOG,
            timeout_keep_alive=settings.limits.idle,
            timeout_graceful_shutdown=None if timeout is None else int(2 * timeout) + 1,
        )
    )

    def stop(*_: object) -> None:
        """Uvicorn has its own handlers while it runs, and then calls these."""
        server.should_exit = True
        repository.stopping.set()

    with _port_errors(settings):
        listener = _bound(settings.host, settings.port)
    with listener:
        # What has been imported is never garbage, and collections are quick without it.
        gc.collect()
        gc.freeze()
        repository.start()
        for number in signal.SIGTERM, signal.SIGINT:
            signal.signal(number, stop)
        sys.setswitchinterval(_SECONDS_BETWEEN_THREADS)
        with _port_errors(settings):
            listener.listen(_BACKLOG)
        host, port = listener.getsockname()[:2]
        log.info("listening on http://%s:%d", f"[{host}]" if ":" in host else host, port)
        server.run([listener])
    log.info("stopped")
    if not repository.has_stopped(0.2) or scheduler.running:
        # Neither LLVM nor a call that has timed out can be interrupted, and nobody waits for them.
        sys.stdout.flush()
        os._exit(0)


def _bound(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    # Without the protocol's number, asyncio would leave Nagle's algorithm on.
    listener = socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP)
    try:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind((host, port))
    except OSError:
        listener.close()
        raise
    return listener


@contextmanager
def _port_errors(settings: Settings) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise SetupError(
            f"cannot listen on {settings.host} port {settings.port}: {error.strerror}. "
            "Give another --rest_api_port or --host."
        ) from None
