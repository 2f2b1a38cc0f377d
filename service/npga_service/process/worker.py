"""One worker process's life: load, serve, go unready, stop."""

import asyncio
import gc
import logging
import multiprocessing
import signal
import sys
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from types import FrameType

from npga.errors import UnavailableError
from npga.machine import UNIX, keep_freed_memory
from npga_service import metrics
from npga_service.board import Board
from npga_service.engine.inference import Engine
from npga_service.logs import event
from npga_service.process import watchdog
from npga_service.process.balance import Balancer, Load, keep_to_core
from npga_service.protocols.app import create_app
from npga_service.protocols.visits import Recorder
from npga_service.settings import Settings

_TICK_SECONDS = 0.1


class Worker:
    """Build it inside the running event loop. `app` is its ASGI app."""

    def __init__(
        self,
        settings: Settings,
        totals: Board[dict[str, metrics.Series]],
        loads: Board[Load],
    ) -> None:
        if UNIX:  # The supervisor ends its workers in order.
            signal.signal(signal.SIGHUP, signal.SIG_IGN)
        keep_freed_memory(64)
        sys.setswitchinterval(0.001)  # How long a decoding thread can keep the event loop waiting.
        logging.captureWarnings(True)  # Pillow warns of odd files, and not in JSON.
        self._heartbeat = object()
        self._reporter, self._balancer = metrics.Reporter(totals), Balancer(loads)
        if settings.thread_count == 1:
            keep_to_core(loads.slot, settings.worker_count)
        self._engine, self._recorder = Engine(settings), Recorder(settings)
        self.app = create_app(
            self._engine, self._recorder, self._lifespan, self._scrape, self._balancer.should_close
        )

    @asynccontextmanager
    async def _lifespan(self, _app: object) -> AsyncIterator[None]:
        engine = self._engine
        async with engine.running(), AsyncExitStack() as stack:
            if tracer := self._recorder.tracer:
                stack.callback(tracer.close)
            if engine.settings.grpc_port is not None:
                from npga_service.protocols.oip import grpc

                await stack.enter_async_context(grpc.serving(engine, self._recorder))
            self._go_unready_on(signal.SIGTERM)
            ticker = asyncio.create_task(self._tick())
            watchdog.watch(
                lambda: [self._heartbeat, *engine.work_in_hand()], engine.settings.hang_seconds
            )
            gc.freeze()  # What start-up made stays for good, so collections need not walk it.
            gc.set_threshold(20_000)
            event("worker started", models=len(engine.catalog.current))
            yield
        ticker.cancel()
        self._report()

    async def _tick(self) -> None:
        while self._is_sound():
            self._heartbeat = object()
            self._report()
            self._balancer.compare()
            self.app.check_on_requests()
            await asyncio.sleep(_TICK_SECONDS)
        signal.raise_signal(signal.SIGTERM)

    def _is_sound(self) -> bool:
        """A worker whose supervisor was killed is not: it would hold the port for ever."""
        try:
            self._engine.check_live()
        except UnavailableError:
            return False
        supervisor = multiprocessing.parent_process()
        return supervisor is None or supervisor.is_alive()

    def _report(self) -> None:
        metrics.QUEUE_ROWS.observe(self._engine.admission.rows)
        metrics.QUEUE_BYTES.observe(self._engine.admission.bytes)
        metrics.QUEUE_SECONDS.observe(self._engine.admission.seconds)
        self._reporter.post()

    def _scrape(self) -> bytes:
        self._report()
        return self._reporter.scrape()

    def _go_unready_on(self, number: signal.Signals) -> None:
        """uvicorn's handler then serves on for `drain_seconds`, and finishes what is in hand."""
        stop = signal.getsignal(number)

        def handler(received: int, frame: FrameType | None) -> None:
            self._engine.draining = True
            if callable(stop):
                stop(received, frame)

        signal.signal(number, handler)
