"""A request's path: admit, parse, decode, batch, run, format.

    with engine.admit(length) as ticket:
        model = await engine.catalog.get(name, version)
        result = await engine.infer(ticket, model, body, parse)

A protocol brings the body, `parse` and the `Writer` that it returns, and sends the result.
"""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from time import perf_counter
from typing import Any

from npga.errors import UnavailableError
from npga.inputs.spec import Array
from npga.runtime.model import Model
from npga.runtime.sessions import CPU
from npga_service import metrics
from npga_service.engine.admission import Admission, Ticket
from npga_service.engine.batcher import Batcher
from npga_service.engine.catalog import Catalog
from npga_service.engine.decoding import INLINE_BYTES, Decoder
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
class Result[W]:
    writer: W
    slices: list[Any]
    rows: int
    seconds: tuple[float, float, float]
    """Spent in decoding, waiting and inference."""


class Engine:
    """One worker's means of answering. Build it inside the running event loop."""

    def __init__(self, settings: Settings) -> None:
        self.settings, self.catalog = settings, Catalog(settings)
        self.admission = Admission(settings.queue_rows, settings.queue_bytes)
        self.draining = False
        self._decoder = Decoder(settings)
        self._batcher = Batcher(settings.thread_count == 1 and self.catalog.provider == CPU)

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
        return Ticket(self.admission, length > INLINE_BYTES)

    async def infer[W: Writer](
        self,
        ticket: Ticket,
        model: Model,
        body: bytes,
        parse: Callable[[bytes, Model, Settings], tuple[Samples, W]],
    ) -> Result[W]:
        arrived, short_body = perf_counter(), len(body) <= INLINE_BYTES
        if short_body:
            samples, writer = parse(body, model, self.settings)
        else:
            ticket.expect_rows()
            samples, writer = await self._decoder.in_thread(parse, body, model, self.settings)
        del body  # The files of a form are copies, and the ticket has paid for only one.

        rows = count_samples(samples, model.spec, self.settings)
        ticket.set_rows(rows, model.row_bytes + writer.row_bytes)
        if (batch := self._decoder.decode_now(samples, model, short_body)) is None:
            batch = await self._decoder.decode(samples, model)

        decoded, running, slices = perf_counter(), 0.0, []
        for at in range(0, rows, model.run_rows):  # One at a time, so that others get turns.
            piece = batch[at : at + model.run_rows]
            results, seconds = await self._batcher.run(model, writer.outputs, piece)
            model.check_finite(results, at)
            slices.append(writer.write_slice(results))
            running += seconds

        decoding, waiting = decoded - arrived, perf_counter() - decoded - running
        metrics.DECODING.observe(decoding)
        return Result(writer, slices, rows, (decoding, waiting, running))

    def work_in_hand(self) -> list[object]:
        """A token for each thing that a thread is doing. One that stays is a hang."""
        return [token for token in (self._batcher.running, *self._decoder.running.copy()) if token]

    def check_live(self) -> None:
        if self._follower.done() or not self._batcher.thread.is_alive():
            raise UnavailableError("a part of this worker has died")

    async def check_ready(self) -> None:
        self.check_live()
        if self.draining:
            raise UnavailableError("the service is shutting down")
        # Where no model is the default, requests that name theirs can still be answered.
        if self.catalog.default or not self.catalog.current:
            await self.catalog.get(None, None)
