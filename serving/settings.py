"""What a server is told to do."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from graphkiln.serving.errors import SetupError

METRICS_PATHS = ("/metrics", "/monitoring/prometheus/metrics")


class ModelSettings(NamedTuple):
    """Of the `specific` versions, or else of all, the `latest` so many are served. None is all."""

    name: str
    base_path: Path
    latest: int | None = 1
    specific: frozenset[int] | None = None
    labels: Mapping[str, int] = {}

    def checked(self) -> ModelSettings:
        if not all((self.name, *self.labels)):
            raise SetupError("the name of a model or a label cannot be empty")
        if not self.base_path.is_dir():
            problem = "is not a folder" if self.base_path.exists() else "does not exist"
            raise SetupError(f"the base path {self.base_path} of the model {self.name} {problem}")
        return self


class Batching(NamedTuple):
    """Sizes are in rows, and the `delay` is in seconds."""

    largest: int = 64
    delay: float = 0.0
    most_waiting_rows: int | None = None
    threads: int | None = None


class Limits(NamedTuple):
    """`threads` calls of one signature may run at once. The `timeout` and `idle` are in seconds."""

    body_bytes: int = 32 * 2**20
    waiting_requests: int = 512
    timeout: float | None = 30.0
    threads: int = 4
    # Longer than load balancers keep idle connections, so that they are the ones to close them.
    idle: int = 75


class Settings(NamedTuple):
    """The models are read again from `config_file` every `config_period` seconds, unless that is 0.

    Their folders are looked at every `poll_period` seconds, likewise.
    """

    models: tuple[ModelSettings, ...]
    host: str
    port: int
    limits: Limits
    batching: Batching | None
    poll_period: float
    config_file: Path | None
    config_period: float
    metrics_paths: tuple[str, ...]
    warm_up: bool
    cors: bool
