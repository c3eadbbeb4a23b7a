"""What `/metrics` shows, for Prometheus."""

from collections.abc import Callable, Iterable
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest

from trainway.models.predictions import Answer
from trainway.production.servable import Servable

# Each series costs memory for as long as it is kept.
VERSIONS_KEPT, MAX_LABELS = 10, 1000
SECONDS = (0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)
SIZES = (1, 2, 4, 8, 16, 64, 256, 1024, 10_000)


class Metrics:
    """The server's Prometheus metrics, by model version."""

    def __init__(self, under_way: Callable[[], float]) -> None:
        self._registry = CollectorRegistry()
        common: dict[str, Any] = {"namespace": "trainway", "registry": self._registry}
        self._serving = Gauge(
            "serving", "1 for the served version.", ["version", "model"], **common
        )
        self._seconds = Histogram(
            "request_seconds", "A prediction's latency.", ["version"], buckets=SECONDS, **common
        )
        self._sizes = Histogram(
            "batch_size", "Inputs in a batch.", ["version"], buckets=SIZES, **common
        )
        self._errors = Counter("errors", "Failed requests.", ["version", "status"], **common)
        self._unread = Counter("input_errors", "Inputs with an error.", ["version"], **common)
        self._classes = Counter("predictions", "Predicted classes.", ["version", "label"], **common)
        Gauge("requests_under_way", "Admitted, and unanswered.", **common).set_function(under_way)
        self._labels: dict[int, set[str]] = {}  # by version, with the latest last

    def text(self) -> bytes:
        return generate_latest(self._registry)

    def serving(self, servable: Servable) -> None:
        """Mark a version as the served one, and drop the series of the oldest versions."""
        self._serving.clear()
        self._serving.labels(servable.version, servable.name).set(1)
        self._labels[servable.version] = self._labels.pop(servable.version, set())
        for version in list(self._labels)[:-VERSIONS_KEPT]:
            del self._labels[version]
            for metric in (self._seconds, self._sizes, self._errors, self._unread, self._classes):
                metric.remove_by_labels({"version": str(version)})

    def batch(self, version: int, size: int) -> None:
        self._sizes.labels(version).observe(size)

    def failed(self, version: int, status: int) -> None:
        self._errors.labels(version, status).inc()

    def answered(self, version: int, seconds: float, rows: Iterable[Answer]) -> None:
        """Record a request's latency, its unreadable inputs and its predicted classes."""
        self._seconds.labels(version).observe(seconds)
        known = self._labels.setdefault(version, set())
        for row in rows:
            if "error" in row:
                self._unread.labels(version).inc()
            labels = row.get("labels")
            for label in labels if isinstance(labels, list) else [row.get("label")]:
                if isinstance(label, str) and (label in known or len(known) < MAX_LABELS):
                    known.add(label)
                    self._classes.labels(version, label).inc()
