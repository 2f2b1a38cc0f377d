"""A request's path: admit, parse, decode, batch, run, format.

    with engine.admit(length) as ticket:
        model = await engine.catalog.get(name, version)
        samples, writer = await engine.parse(ticket, parse, body)
        result = await engine.infer(ticket, model, samples, writer)

A protocol brings the body, `parse` and the `Writer`, and sends the result.
"""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from itertools import islice
from time import perf_counter
from typing import Any

from npga.errors import UnavailableError
from npga.inputs.spec import Array
from npga.runtime.model import Model
from npga.runtime.sessions import CPU
from npga_service import metrics
from npga_service.engine import drift
from npga_service.engine.admission import Admission, Ticket
from npga_service.engine.batcher import Batcher, Ran
from npga_service.engine.catalog import Catalog
from npga_service.engine.decoding import INLINE_BYTES, Decoder
from npga_service.engine.pace import Pace
from npga_service.engine.samples import Samples, count_samples
from npga_service.settings import Settings


@dataclass(slots=True)
class Writer:
    """Formats an answer a slice of rows at a time, so that none holds up the event loop."""

    outputs: tuple[str, ...]
    """Which of the graph's outputs it needs."""
    row_bytes: int
    """About how much one row adds to the answer."""
    write_slice: Callable[[list[Array]], Any]


@dataclass(slots=True)
class Result:
    model: Model
    slices: list[Any]
    rows: int
    times: tuple[float, float, float, float]
    """When the body had come, it was decoded, its first batch started and its last one ended."""
    running: float
    """The seconds of its batches. Those of other requests may come between them."""


class Engine:
    """One worker's means of answering. Build it inside the running event loop."""

    def __init__(self, settings: Settings) -> None:
        self.settings, self.catalog = settings, Catalog(settings)
        self.admission = Admission(
            settings.queue_rows, settings.queue_bytes, settings.queue_seconds
        )
        self.draining = False
        self._decoder, self._pace = Decoder(settings), Pace(settings)
        on_cpu = self.catalog.provider == CPU
        lanes = settings.thread_count if on_cpu else 1
        self._batcher = Batcher(lanes, on_cpu and lanes == 1, self._pace)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        await self.catalog.refresh()
        self._follower = asyncio.create_task(self.catalog.follow())
        try:
            yield
        finally:
            self._follower.cancel()
            self._decoder.close()
            self._batcher.close()

    def admit(self, length: int) -> Ticket:
        """`length` is the size that the caller gave for its body, or 0."""
        return Ticket(self.admission, length if length > INLINE_BYTES else 0)

    async def parse[T, *A](
        self, ticket: Ticket, parse: Callable[[*A], T], *arguments: *A, quick: bool = False
    ) -> T:
        """Call it once the ticket has been charged for the whole body.

        It is `quick` if its time does not grow with the body, as for a bare file or array.
        """
        ticket.arrived = ticket.arrived or perf_counter()
        if quick or ticket.bytes <= INLINE_BYTES:
            return parse(*arguments)
        ticket.expect_rows(ticket.bytes)
        return await self._decoder.in_thread(parse, *arguments)

    async def infer(self, ticket: Ticket, model: Model, samples: Samples, writer: Writer) -> Result:
        short_body, files = ticket.bytes <= INLINE_BYTES, isinstance(samples, list)
        rows = count_samples(samples, model.spec, self.settings)
        self._pace.check_in_time(model, rows, files)
        row_seconds = self._pace.row_seconds(model, files)
        ticket.set_rows(rows, model.row_bytes + writer.row_bytes, row_seconds)

        # Files on the loop would keep several lanes waiting for one core.
        inline_files = short_body and (model.lanes == 1 or ticket.is_alone())
        if (batch := self._decoder.decode_now(samples, model, inline_files)) is None:
            batch = await self._decoder.decode(samples, model)
        decoded = perf_counter()
        metrics.DECODING.observe(decoded - ticket.arrived)

        # Only enough slices at a time to fill the lanes, so that other requests get turns.
        step = (
            min(model.run_rows, -(-rows // model.lanes))
            if model.manifest.is_dear
            else model.run_rows
        )
        starts, ahead = range(0, rows, step), deque[asyncio.Future[Ran]]()
        queued = (
            self._batcher.run(model, writer.outputs, batch[at : at + step], ticket) for at in starts
        )
        slices, first, last, running = [], 0.0, 0.0, 0.0
        try:
            for at in starts:
                ahead.extend(islice(queued, 2 * model.lanes - 1 - len(ahead)))
                results, start, end = await ahead.popleft()
                ticket.work_off(len(results[0]) * row_seconds)
                model.check_finite(results, at)
                drift.observe(model, writer.outputs, results)
                slices.append(writer.write_slice(results))
                running += max(0, end - max(start, last))
                first, last = first or start, max(last, end)
        finally:
            for job in ahead:
                job.cancel()
        return Result(model, slices, rows, (ticket.arrived, decoded, first, last), running)

    def work_in_hand(self) -> list[object]:
        """A token for each thing that a thread is doing. One that stays is a hang."""
        return [*self._batcher.running.copy(), *self._decoder.running.copy()]

    def check_live(self) -> None:
        if self._follower.done() or not all(lane.is_alive() for lane in self._batcher.threads):
            raise UnavailableError("a part of this worker has died")

    async def check_ready(self) -> None:
        self.check_live()
        if self.draining:
            raise UnavailableError("the service is shutting down")
        # Where no model is the default, requests that name theirs can still be answered.
        if self.catalog.default or not self.catalog.current:
            await self.catalog.get(None, None)
