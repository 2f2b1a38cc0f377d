"""Merges concurrent requests into batches, and runs all but the quickest off the event loop.

There is no timer. A batch is whatever has gathered by the time that the last one is done, so a
lone caller never waits and batches grow with the load. Small requests and large ones lead batches
by turns, so a small one waits for one slice of the large ones, however many they are.
"""

import asyncio
import math
import threading
from dataclasses import dataclass
from queue import SimpleQueue
from time import perf_counter

import numpy as np

from npga.inputs.spec import Array
from npga.runtime.model import Model
from npga_service import metrics
from npga_service.engine.pace import Pace

_QUICK_SECONDS = 0.001
"""A batch this quick is run on the loop: a hand-off would add a fifth."""
_QUICK_SECONDS_ON_ONE_CORE = 0.008
"""With no core to spare, a thread gains nothing but to let the loop in, and halves the batches."""

type Ran = tuple[list[Array], float, float]
"""A job's outputs, and when its batch started and ended."""


@dataclass(slots=True)
class Job:
    model: Model
    outputs: tuple[str, ...]
    rows: Array
    small: bool
    queued_at: float
    done: asyncio.Future[Ran]

    @property
    def kind(self) -> tuple[str, tuple[str, ...]]:
        return self.model.fingerprint, self.outputs


class Batcher:
    def __init__(self, one_core: bool, pace: Pace) -> None:
        self._pace, self._smalls_turn = pace, True
        self._quick = _QUICK_SECONDS_ON_ONE_CORE if one_core else _QUICK_SECONDS
        self._loop = asyncio.get_running_loop()
        self._waiting: list[Job] = []
        self._busy = False
        self._latest: dict[tuple[str, tuple[str, ...]], tuple[int, float]] = {}
        """The rows and the seconds of each kind's last batch."""
        self._inbox: SimpleQueue[list[Job] | None] = SimpleQueue()
        self.running: object = None
        """A token for the batch that the thread has in hand."""
        self.thread = threading.Thread(target=self._work, name="inference", daemon=True)
        self.thread.start()

    def run(
        self, model: Model, outputs: tuple[str, ...], rows: Array, small: bool
    ) -> asyncio.Future[Ran]:
        """Cancel it to drop the work."""
        job = Job(model, outputs, rows, small, perf_counter(), self._loop.create_future())
        self._waiting.append(job)
        if not self._busy:
            self._busy = True
            self._loop.call_soon(self._dispatch)  # After the other requests that are ready now.
        return job.done

    def close(self) -> None:
        self._inbox.put(None)
        self.thread.join()

    def _dispatch(self) -> None:
        """Send off the oldest job whose turn it is, with as many like it as fit in one run."""
        batch: list[Job] = []
        waiting = sorted(self._waiting, key=lambda job: job.small != self._smalls_turn)
        rows, self._waiting = 0, []
        for job in waiting:
            if job.done.cancelled():
                continue
            alike = not batch or (job.model is batch[0].model and job.outputs == batch[0].outputs)
            if alike and rows + len(job.rows) <= job.model.run_rows:
                batch.append(job)
                rows += len(job.rows)
            else:
                self._waiting.append(job)
        self._busy, self._smalls_turn = bool(batch), not (batch and batch[0].small)
        if batch and not self._waiting and self._is_quick(batch[0], rows):
            self._finish(batch, perf_counter(), *_run(batch))
        elif batch:
            self._inbox.put(batch)

    def _is_quick(self, job: Job, rows: int) -> bool:
        last_rows, seconds = self._latest.get(job.kind, (1, math.inf))
        return seconds * max(1, rows / last_rows) < self._quick

    def _work(self) -> None:
        while batch := self._inbox.get():
            self.running = object()
            self._loop.call_soon_threadsafe(self._finish, batch, perf_counter(), *_run(batch))
            self.running = None
            del batch  # Or an idle worker would keep a retired model in memory.

    def _finish(
        self, batch: list[Job], started: float, results: list[Array] | Exception, ended: float
    ) -> None:
        at, seconds = 0, ended - started
        for job in batch:
            own = slice(at, at := at + len(job.rows))
            if job.done.cancelled():
                continue
            if isinstance(results, Exception):
                job.done.set_exception(results)
            else:
                job.done.set_result(([result[own] for result in results], started, ended))
        metrics.BATCH_ROWS.observe(at)
        metrics.WAITING.observe(started - batch[0].queued_at)
        metrics.INFERENCE.observe(seconds)
        self._latest[batch[0].kind] = at, seconds
        self._pace.observe(batch[0].model, seconds / at)
        self._dispatch()


def _run(batch: list[Job]) -> tuple[list[Array] | Exception, float]:
    first = batch[0]
    try:
        rows = np.concatenate([job.rows for job in batch]) if len(batch) > 1 else first.rows
        return first.model.run(rows, first.outputs), perf_counter()
    except Exception as error:  # noqa: BLE001 - It is raised again in each request.
        return error, perf_counter()
