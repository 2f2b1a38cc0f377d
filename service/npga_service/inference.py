"""A request's path: admit, decode, batch, run, format.

/encode, /classify and /v2 differ only in the `Call` that describes the two ends.
"""

import asyncio
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from time import perf_counter
from typing import Any

import numpy as np

from npga.errors import FingerprintError, LimitError
from npga.inputs.batches import stack_images
from npga.inputs.spec import Array, ImageSpec
from npga.runtime.model import Model
from npga.runtime.sessions import CPU
from npga_service import metrics
from npga_service.admission import Admission, Ticket
from npga_service.answers import Answer
from npga_service.batcher import Batcher
from npga_service.bodies import Samples
from npga_service.catalog import Catalog
from npga_service.exchange import Exchange
from npga_service.settings import Settings

# Work this small is done on the event loop: handing it to a thread would cost more.
_INLINE_BYTES = 32 << 10
_INLINE_FILES = 4
_INLINE_PIXELS = 256 * 256
# Larger work goes to the threads in turns of this size, so that other requests get theirs.
_TURN_BYTES = 1 << 20
_TURN_SAMPLES = 64


@dataclass(frozen=True, slots=True)
class Call:
    """Which model a request wants, and how to read its body and write its answer."""

    name: str | None
    version: int | None
    fingerprint: str | None
    read: Callable[[Exchange, bytes, Model, Settings], tuple[Samples, Answer]]


class Inference:
    """One worker's means of answering. Build it inside the running event loop."""

    def __init__(self, settings: Settings, catalog: Catalog) -> None:
        self.settings, self.catalog = settings, catalog
        self.admission = Admission(settings.queue_rows, settings.queue_bytes)
        self.batcher = Batcher(one_core=settings.thread_count == 1 and catalog.provider == CPU)
        self._decoders = ThreadPoolExecutor(settings.thread_count + 1, "decoder")

    async def answer(self, exchange: Exchange, call: Call) -> None:
        with Ticket(self.admission, long_body=exchange.length > _INLINE_BYTES) as ticket:
            served = await self.catalog.get(call.name, call.version)
            model = served.model
            exchange.tags += served.headers
            if call.fingerprint not in (None, model.fingerprint):
                raise FingerprintError(
                    f"{model.reference} has the fingerprint {model.fingerprint}, not the "
                    "one asked for; its codes are not comparable with those of that model"
                )
            body = await exchange.read_body(ticket, self.settings)

            arrived, small = perf_counter(), len(body) <= _INLINE_BYTES
            if small:
                samples, answer = call.read(exchange, body, model, self.settings)
            else:
                samples, answer = await self._aside(call.read, exchange, body, model, self.settings)
            views = len(model.spec.views) if isinstance(model.spec, ImageSpec) else 1
            rows = len(samples) // views if isinstance(samples, list) else len(samples)
            ticket.set_rows(rows, model.row_bytes + answer.row_bytes)
            batch = (
                await self._decode(samples, model, small) if isinstance(samples, list) else samples
            )

            decoded, running, slices = perf_counter(), 0.0, []
            for at in range(0, rows, model.run_rows):  # One at a time, so that others get turns.
                piece = batch[at : at + model.run_rows]
                results, seconds = await self.batcher.run(model, answer.outputs, piece)
                model.check_finite(results, at)
                slices.append(answer.write_slice(results))
                running += seconds

            decoding, waiting = decoded - arrived, perf_counter() - decoded - running
            timing = b"decode;dur=%.2f, wait;dur=%.2f, inference;dur=%.2f"
            exchange.tags.append(
                (b"server-timing", timing % (1e3 * decoding, 1e3 * waiting, 1e3 * running))
            )
            pieces = answer.assemble(slices, rows)
            await exchange.answer(200, answer.media_type, pieces, self.settings.body_seconds)
            metrics.observe(metrics.DECODING, decoding)

    def close(self) -> None:
        self._decoders.shutdown(cancel_futures=True)
        self.batcher.close()

    async def _decode(self, files: list[bytes], model: Model, small: bool) -> Array:
        """Every file, before any is queued: a bad one fails its own request and no other."""
        spec, limit = model.spec, self.settings.max_pixels
        assert isinstance(spec, ImageSpec)
        if small and len(files) <= _INLINE_FILES:
            try:
                return stack_images(files, spec, 0, min(limit, _INLINE_PIXELS))
            except LimitError:
                pass  # Few bytes but many pixels.
        pieces = [
            await self._aside(stack_images, files[start:stop], spec, start, limit)
            for start, stop in _turns(files, len(spec.views))
        ]
        return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)

    def _aside[T](self, work: Callable[..., T], *arguments: Any) -> asyncio.Future[T]:
        return asyncio.get_running_loop().run_in_executor(self._decoders, work, *arguments)


def _turns(files: list[bytes], views: int) -> Iterator[tuple[int, int]]:
    start = size = 0
    for stop in range(views, len(files) + 1, views):
        size += sum(map(len, files[stop - views : stop]))
        if size >= _TURN_BYTES or stop - start >= _TURN_SAMPLES * views or stop == len(files):
            yield start, stop
            start, size = stop, 0
