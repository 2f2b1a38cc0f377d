"""One worker process's life: load, follow the store, go unready, stop."""

import asyncio
import gc
import os
import signal
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from types import FrameType

from npga.errors import UnavailableError
from npga_service import metrics
from npga_service.balance import Balancer, claim_core
from npga_service.catalog import Catalog
from npga_service.exchange import Exchange
from npga_service.inference import Inference
from npga_service.logs import event
from npga_service.settings import Settings


class Worker:
    inference: Inference
    balancer: Balancer

    def __init__(self, settings: Settings) -> None:
        self.settings, self.catalog = settings, Catalog(settings)
        self.draining = False
        self.open_exchanges: set[Exchange] = set()
        self._chores: list[asyncio.Task[None]] = []

    @asynccontextmanager
    async def lifespan(self, _app: object) -> AsyncIterator[None]:
        metrics.forget_dead_workers()
        if self.settings.thread_count == 1:
            claim_core(metrics.shared_folder(), self.settings.worker_count)
        self.balancer = Balancer(metrics.shared_folder())
        self.inference = Inference(self.settings, self.catalog)
        await self.catalog.refresh()
        self._go_unready_on(signal.SIGTERM)
        self._chores = [
            asyncio.create_task(chore) for chore in (self._follow_store(), self._tick())
        ]
        gc.freeze()  # What start-up made stays for good, so collections need not walk it.
        gc.set_threshold(20_000)
        event("worker started", models=len(self.catalog.current))
        yield
        for chore in self._chores:
            chore.cancel()
        self.inference.close()
        metrics.flush()

    def check_health(self) -> None:
        if not self.inference.batcher.thread.is_alive() or any(c.done() for c in self._chores):
            raise UnavailableError("a part of this worker has died")

    async def check_ready(self) -> None:
        self.check_health()
        if self.draining:
            raise UnavailableError("the service is shutting down")
        await self.catalog.get(None, None)

    def report(self) -> None:
        metrics.QUEUE_ROWS.set(self.inference.admission.rows)
        metrics.QUEUE_BYTES.set(self.inference.admission.bytes)
        metrics.flush()

    async def _follow_store(self) -> None:
        while True:
            await asyncio.sleep(self.settings.poll_seconds)
            await self.catalog.refresh()

    async def _tick(self) -> None:
        parent = os.getppid()
        while os.getppid() == parent:
            self.report()
            self.balancer.compare()
            for exchange in self.open_exchanges:
                exchange.check_on(self.settings.body_seconds)
            await asyncio.sleep(0.1)
        signal.raise_signal(signal.SIGTERM)  # The supervisor was killed; do not hold its port.

    def _go_unready_on(self, number: signal.Signals) -> None:
        """uvicorn's handler then serves on for `drain_seconds`, and finishes what is in hand."""
        stop = signal.getsignal(number)

        def handler(received: int, frame: FrameType | None) -> None:
            self.draining = True
            if callable(stop):
                stop(received, frame)

        signal.signal(number, handler)
