"""Prometheus metrics. Workers write to files in a shared folder, and a scrape adds them up."""

import os
from functools import cache
from pathlib import Path

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest
from prometheus_client.multiprocess import MultiProcessCollector, mark_process_dead

_SECONDS = (0.0005, 0.002, 0.01, 0.05, 0.25, 1, 5, 30)

_REQUESTS = Counter("npga_requests", "Requests answered.", ["route", "status"])
_DURATION = Histogram("npga_request_seconds", "Time to answer.", ["route"], buckets=_SECONDS)
DECODING = Histogram("npga_decode_seconds", "Time to decode a request.", buckets=_SECONDS)
WAITING = Histogram("npga_wait_seconds", "The longest wait in a batch.", buckets=_SECONDS)
INFERENCE = Histogram("npga_inference_seconds", "Time to run a batch.", buckets=_SECONDS)
BATCH_ROWS = Histogram(
    "npga_batch_rows", "Rows in a batch.", buckets=(1, 2, 4, 8, 16, 32, 64, 128, 256)
)
QUEUE_ROWS = Gauge(
    "npga_queue_rows", "Rows admitted and not answered.", multiprocess_mode="livesum"
)
QUEUE_BYTES = Gauge("npga_queue_bytes", "Bytes held for them.", multiprocess_mode="livesum")


def count_request(route: str, status: int, seconds: float) -> None:
    counter, histogram = _series(route, status)
    counter.inc()
    histogram.observe(seconds)


def scrape() -> bytes:
    registry = CollectorRegistry()
    MultiProcessCollector(registry)
    return generate_latest(registry)


def shared_folder() -> Path:
    return Path(os.environ["PROMETHEUS_MULTIPROC_DIR"])


def forget_dead_workers() -> None:
    """A killed worker's queue is gone, though its counts still stand."""
    for path in shared_folder().glob("gauge_live*.db"):
        pid = int(path.stem.rpartition("_")[2])
        try:
            os.kill(pid, 0)
        except ProcessLookupError:
            mark_process_dead(pid)


@cache
def _series(route: str, status: int) -> tuple[Counter, Histogram]:
    return _REQUESTS.labels(route, status), _DURATION.labels(route)
