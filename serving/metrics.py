"""What the server counts, for Prometheus."""

from __future__ import annotations

from collections.abc import Callable

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    generate_latest,
)

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

_SECONDS = [digit * 10.0**power for power in range(-4, 2) for digit in (1, 2.5, 5)]
_COUNTS = [2**power for power in range(11)]


class Metrics:
    def __init__(self) -> None:
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def histogram(name: str, meaning: str, buckets: list[float] | list[int]) -> Histogram:
            return Histogram(name, meaning, ["model"], registry=registry, buckets=buckets)

        self.requests = Counter(
            "graphkiln_requests", "Predict requests", ["model", "code"], registry=registry
        )
        self.loads = Counter(
            "graphkiln_loads", "Loads of a version", ["model", "result"], registry=registry
        )
        self.version = Gauge(
            "graphkiln_model_version", "The latest version served", ["model"], registry=registry
        )
        self.seconds = histogram("graphkiln_request_seconds", "Time to answer", _SECONDS)
        self.batch_requests = histogram("graphkiln_batch_requests", "Requests in a batch", _COUNTS)
        self.batch_rows = histogram("graphkiln_batch_rows", "Rows in a batch", _COUNTS)

    def watch(self, name: str, meaning: str, read: Callable[[], float]) -> None:
        Gauge(name, meaning, registry=self._registry).set_function(read)

    def text(self) -> bytes:
        return generate_latest(self._registry)


class ModelMetrics:
    """Those of one model, with its label looked up once."""

    def __init__(self, metrics: Metrics, model: str) -> None:
        self.version = metrics.version.labels(model)
        self._metrics = metrics
        self._model = model
        self._successes = metrics.requests.labels(model, "200")
        self._seconds = metrics.seconds.labels(model)
        self._batch_requests = metrics.batch_requests.labels(model)
        self._batch_rows = metrics.batch_rows.labels(model)

    def count_request(self, code: int, seconds: float) -> None:
        (self._successes if code == 200 else self._metrics.requests.labels(self._model, code)).inc()
        self._seconds.observe(seconds)

    def count_batch(self, requests: int, rows: int) -> None:
        self._batch_requests.observe(requests)
        self._batch_rows.observe(rows)

    def count_load(self, result: str) -> None:
        self._metrics.loads.labels(self._model, result).inc()
