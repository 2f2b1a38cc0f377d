"""Merges concurrent requests into batches, and runs all but the quickest off the event loop.

There is no timer. A batch is whatever has gathered by the time that the last one is done, so a
lone caller never waits and batches grow with the load. Small requests and large ones lead batches
by turns, so a small one waits for one slice of the large ones, however many they are.

There is a lane for each thread. A batch that has the worker to itself takes all of their cores.
"""

import asyncio
import math
from dataclasses import dataclass
from queue import SimpleQueue
from threading import Thread
from time import perf_counter

import numpy as np

from npga.inputs.spec import Array
from npga.runtime.model import Model
from npga_service import metrics
from npga_service.engine.admission import Ticket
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
    ticket: Ticket
    queued_at: float
    done: asyncio.Future[Ran]

    @property
    def kind(self) -> tuple[str, tuple[str, ...]]:
        return self.model.fingerprint, self.outputs


class Batcher:
    def __init__(self, lanes: int, one_core: bool, pace: Pace) -> None:
        self._pace, self._smalls_turn = pace, True
        self._quick = _QUICK_SECONDS_ON_ONE_CORE if one_core else _QUICK_SECONDS
        self._loop = asyncio.get_running_loop()
        self._waiting: list[Job] = []
        self._lanes, self._free, self._due = lanes, lanes, False
        self._latest: dict[tuple[str, tuple[str, ...]], tuple[int, float]] = {}
        """The rows and the seconds of each kind's last batch."""
        self._inbox: SimpleQueue[tuple[list[Job], bool] | None] = SimpleQueue()
        self.running: set[object] = set()
        """A token for each batch that a thread has in hand."""
        self.threads = [
            Thread(target=self._work, name="inference", daemon=True) for _ in range(lanes)
        ]
        for thread in self.threads:
            thread.start()

    def run(
        self, model: Model, outputs: tuple[str, ...], rows: Array, ticket: Ticket
    ) -> asyncio.Future[Ran]:
        """Cancel it to drop the work."""
        job = Job(model, outputs, rows, ticket, perf_counter(), self._loop.create_future())
        self._waiting.append(job)
        if self._free and not self._due:
            self._due = True
            self._loop.call_soon(self._dispatch)  # After the other requests that are ready now.
        return job.done

    def close(self) -> None:
        for _ in self.threads:
            self._inbox.put(None)
        for thread in self.threads:
            thread.join()

    def _dispatch(self) -> None:
        self._due = False
        while self._free and self._waiting and (batch := self._next_batch()):
            idle = self._free == self._lanes and not self._waiting
            self._free -= 1
            alone = idle and batch[0].ticket.is_alone()
            if idle and self._is_quick(batch):
                self._finish(batch, perf_counter(), *_run(batch, alone))
            else:
                self._inbox.put((batch, alone))

    def _next_batch(self) -> list[Job]:
        """The oldest job whose turn it is, and as many like it as make one lane's share."""
        waiting = [job for job in self._waiting if not job.done.cancelled()]
        waiting.sort(key=lambda job: job.ticket.small != self._smalls_turn)
        batch, self._waiting = waiting[:1], []
        if batch:
            first, rows = batch[0], len(batch[0].rows)
            most = min(first.model.run_rows, sum(len(job.rows) for job in waiting) / self._lanes)
            for job in waiting[1:]:
                alike = job.model is first.model and job.outputs == first.outputs
                if alike and rows + len(job.rows) <= most:
                    batch.append(job)
                    rows += len(job.rows)
                else:
                    self._waiting.append(job)
            self._smalls_turn = not first.ticket.small
        return batch

    def _is_quick(self, batch: list[Job]) -> bool:
        last_rows, seconds = self._latest.get(batch[0].kind, (1, math.inf))
        return seconds * max(1, sum(len(job.rows) for job in batch) / last_rows) < self._quick

    def _work(self) -> None:
        while task := self._inbox.get():
            self.running.add(token := object())
            self._loop.call_soon_threadsafe(self._finish, task[0], perf_counter(), *_run(*task))
            self.running.remove(token)
            del task  # Or an idle worker would keep a retired model in memory.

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
        self._pace.observe(batch[0].model, seconds / at / self._lanes)
        self._free += 1
        self._dispatch()


def _run(batch: list[Job], alone: bool) -> tuple[list[Array] | Exception, float]:
    first = batch[0]
    try:
        rows = np.concatenate([job.rows for job in batch]) if len(batch) > 1 else first.rows
        return first.model.run(rows, first.outputs, alone), perf_counter()
    except Exception as error:  # noqa: BLE001 - It is raised again in each request.
        return error, perf_counter()
