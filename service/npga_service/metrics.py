"""Prometheus metrics. Each worker posts its totals on a board, and a scrape adds them up.

A request only appends its readings to lists: anything more would slow the small ones.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
from prometheus_client import generate_latest
from prometheus_client.core import HistogramMetricFamily
from prometheus_client.core import Metric as Family
from prometheus_client.utils import floatToGoString

from npga_service.board import Board

type Labels = tuple[str | int, ...]
type Series = dict[Labels, list[float]]
"""By label values: the count in each bucket, if there are any, and then the sum."""

_SECONDS = (0.0005, 0.002, 0.01, 0.05, 0.25, 1, 5, 30, np.inf)
_ROWS = (1, 2, 4, 8, 16, 32, 64, 128, 256, np.inf)
_SHARES = (0.1, 0.25, 0.5, 0.75, 0.9, 0.95, 0.99, np.inf)
_ALL: list[Metric] = []


class Metric:
    def __init__(
        self,
        kind: str,
        name: str,
        about: str,
        labels: Sequence[str] = (),
        buckets: Sequence[float] = (),
    ) -> None:
        self.kind, self.name, self.about = kind, name, about
        self.labels, self.buckets = labels, buckets
        # One without labels is there before its first reading.
        self._readings = defaultdict[Labels, list[float]](list, {} if labels else {(): []})
        _ALL.append(self)

    def observe(self, reading: float, labels: Labels = ()) -> None:
        """Call it on the event loop."""
        self._readings[labels].append(reading)

    def observe_all(self, readings: list[float], labels: Labels) -> None:
        self._readings[labels] += readings

    def move_readings(self, totals: Series) -> None:
        for labels, readings in self._readings.items():
            places = np.searchsorted(self.buckets, readings if self.buckets else [])
            new = [*np.bincount(places, minlength=len(self.buckets)), sum(readings)]
            old = 0 if self.kind == "gauge" else totals.get(labels, 0)
            totals[labels] = np.add(old, new).tolist()
        self._readings.clear()

    def added_up(self, workers: list[Series]) -> Family:
        family = (
            HistogramMetricFamily(self.name, self.about, labels=self.labels)
            if self.buckets
            else Family(self.name, self.about, self.kind)
        )
        for labels in sorted({labels for series in workers for labels in series}):
            *counts, total = np.sum([each[labels] for each in workers if labels in each], axis=0)
            values = list(map(str, labels))
            if isinstance(family, HistogramMetricFamily):
                bounds = map(floatToGoString, self.buckets)
                family.add_metric(values, list(zip(bounds, np.cumsum(counts), strict=True)), total)
            else:
                name = f"{self.name}_total" if self.kind == "counter" else self.name
                family.add_sample(name, dict(zip(self.labels, values, strict=True)), total)
        return family


REQUESTS = Metric("counter", "npga_requests", "Requests answered.", ["route", "status"])
DURATION = Metric("histogram", "npga_request_seconds", "Time to answer.", ["route"], _SECONDS)
DECODING = Metric("histogram", "npga_decode_seconds", "Time to decode a request.", (), _SECONDS)
WAITING = Metric("histogram", "npga_wait_seconds", "The longest wait in a batch.", (), _SECONDS)
INFERENCE = Metric("histogram", "npga_inference_seconds", "Time to run a batch.", (), _SECONDS)
BATCH_ROWS = Metric("histogram", "npga_batch_rows", "Rows in a batch.", (), _ROWS)
QUEUE_ROWS = Metric("gauge", "npga_queue_rows", "Rows admitted and not answered.")
QUEUE_BYTES = Metric("gauge", "npga_queue_bytes", "Bytes held for requests.")
QUEUE_SECONDS = Metric("gauge", "npga_queue_seconds", "Work admitted and not done.")
PREDICTIONS = Metric("counter", "npga_predictions", "Samples by label.", ["model", "label"])
NOVELTY = Metric("histogram", "npga_novelty", "The novelty of samples.", ["model"], _SHARES)


class Reporter:
    """One worker's totals. They go on from those of the worker that it replaces."""

    def __init__(self, board: Board[dict[str, Series]]) -> None:
        self._board, self._totals = board, board.claim() or {}

    def post(self) -> None:
        for metric in _ALL:
            metric.move_readings(self._totals.setdefault(metric.name, {}))
        self._board.post(self._totals)

    def collect(self) -> Iterator[Family]:
        posts = self._board.posts()
        return (metric.added_up([post[metric.name] for post in posts]) for metric in _ALL)

    def scrape(self) -> bytes:
        return generate_latest(self)
