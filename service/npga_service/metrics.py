"""Prometheus metrics. Workers write to files in a shared folder, and a scrape adds them up.

A write for every request would slow small ones, so readings gather in lists until `flush`.
"""

import os
from collections import defaultdict
from pathlib import Path

import numpy as np
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest
from prometheus_client.multiprocess import MultiProcessCollector, mark_process_dead

_SECONDS = (0.0005, 0.002, 0.01, 0.05, 0.25, 1, 5, 30)
_ROWS = (1, 2, 4, 8, 16, 32, 64, 128, 256)


class _Histogram(Histogram):
    def observe_all(self, readings: list[float]) -> None:
        counts = np.bincount(np.searchsorted(self._upper_bounds, readings))
        for bucket, count in zip(self._buckets, counts.tolist(), strict=False):
            bucket.inc(count)
        self._sum.inc(sum(readings))


_REQUESTS = Counter("npga_requests", "Requests answered.", ["route", "status"])
_DURATION = _Histogram("npga_request_seconds", "Time to answer.", ["route"], buckets=_SECONDS)
DECODING = _Histogram("npga_decode_seconds", "Time to decode a request.", buckets=_SECONDS)
WAITING = _Histogram("npga_wait_seconds", "The longest wait in a batch.", buckets=_SECONDS)
INFERENCE = _Histogram("npga_inference_seconds", "Time to run a batch.", buckets=_SECONDS)
BATCH_ROWS = _Histogram("npga_batch_rows", "Rows in a batch.", buckets=_ROWS)
QUEUE_ROWS = Gauge(
    "npga_queue_rows", "Rows admitted and not answered.", multiprocess_mode="livesum"
)
QUEUE_BYTES = Gauge("npga_queue_bytes", "Bytes held for them.", multiprocess_mode="livesum")

_readings: defaultdict[_Histogram, list[float]] = defaultdict(list)
_requests: defaultdict[tuple[str, int], list[float]] = defaultdict(list)


def observe(histogram: _Histogram, reading: float) -> None:
    _readings[histogram].append(reading)


def count_request(route: str, status: int, seconds: float) -> None:
    _requests[route, status].append(seconds)


def flush() -> None:
    """Call it on the event loop, which is where readings are taken."""
    for (route, status), seconds in _requests.items():
        _REQUESTS.labels(route, status).inc(len(seconds))
        _DURATION.labels(route).observe_all(seconds)
    for histogram, readings in _readings.items():
        histogram.observe_all(readings)
    _requests.clear()
    _readings.clear()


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
