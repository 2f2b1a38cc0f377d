"""Samples to the graph's input, within a bound on memory and without holding up other requests.

A file's length says nothing of its cost: a small PNG can be a huge image. So each is tried under
a low limit on pixels, and only one that is past it has its header read for an estimate.
"""

import asyncio
import math
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from time import perf_counter
from typing import Any

import numpy as np

from npga.errors import InputError, LimitError
from npga.inputs.arrays import conform
from npga.inputs.batches import stack_images
from npga.inputs.images import decode, decoding_bytes
from npga.inputs.spec import Array, ImageSpec
from npga.runtime.model import Model
from npga_service.engine.samples import Ready, Samples
from npga_service.settings import Settings

# Work this small is done on the event loop: handing it to a thread would cost more.
INLINE_BYTES = 32 << 10
_INLINE_FILES = 4
_INLINE_PIXELS = 512 * 512
"""Of all the files together."""
_INLINE_CHECKED_BYTES = 4 << 20
"""For an array that needs no resizing and no scaling."""
# An image within either of these is light, and is decoded without waiting for memory.
_LIGHT_PIXELS = 2 << 20
_LIGHT_BYTES = 100_000_000
_TURN_SECONDS = 0.02
"""How long one request keeps a thread before the others get their turn."""


class Decoder:
    def __init__(self, settings: Settings) -> None:
        self._max_pixels, self._threads = settings.max_pixels, settings.thread_count
        self._light = ThreadPoolExecutor(settings.thread_count + 1, "decoder")
        self._heavy = ThreadPoolExecutor(settings.thread_count, "large-decoder")
        self._memory = _Budget(settings.decode_bytes)
        self.running: set[object] = set()
        """A token for each piece of work that a thread has in hand."""

    def decode_now(self, samples: Samples, model: Model, inline_files: bool) -> Array | None:
        """The batch, if it is so little work that the event loop may do it."""
        spec = model.spec
        if isinstance(samples, Ready):
            return samples.batch
        if isinstance(samples, list):
            assert isinstance(spec, ImageSpec)
            if inline_files and len(samples) <= _INLINE_FILES:
                try:
                    return stack_images(
                        samples, spec, 0, min(self._max_pixels, _INLINE_PIXELS // len(samples))
                    )
                except LimitError:
                    return None
            return None
        values = len(samples) * math.prod(spec.shape)
        as_is = samples.size == values and (samples.dtype == spec.dtype or spec.kind == "rows")
        quick = max(samples.nbytes, values) <= (_INLINE_CHECKED_BYTES if as_is else INLINE_BYTES)
        return conform(samples, spec) if quick else None

    async def decode(self, samples: Samples, model: Model) -> Array:
        """Every sample, before any is queued: a bad one fails its own request and no other."""
        spec = model.spec
        if not isinstance(samples, list):
            return await self.in_thread(conform, samples, spec)
        assert isinstance(spec, ImageSpec)
        images = np.empty((len(samples), spec.height, spec.width, spec.channels), np.uint8)
        share = -(-len(samples) // self._threads)
        shares = (range(at, min(at + share, len(samples))) for at in range(0, len(samples), share))
        work = [self._decode_files(samples, spec, images, each) for each in shares]
        if len(work) == 1:
            await work[0]
        else:  # The first bad file is the one to name.
            for error in filter(None, await asyncio.gather(*work, return_exceptions=True)):
                raise error
        return images.reshape(-1, *spec.shape)

    def in_thread[T](self, work: Callable[..., T], *arguments: Any) -> asyncio.Future[T]:
        loop = asyncio.get_running_loop()
        return loop.run_in_executor(self._light, self._watched, work, *arguments)

    def close(self) -> None:
        self._light.shutdown(cancel_futures=True)
        self._heavy.shutdown(cancel_futures=True)

    async def _decode_files(
        self, files: list[bytes], spec: ImageSpec, images: Array, left: range
    ) -> None:
        while left:
            done, cost = await self.in_thread(self._decode_light, files, spec, images, left)
            if cost:
                work = self._heavy.submit(self._decode_heavy, files[done], spec, cost)
                with _as_item(done):
                    images[done] = await asyncio.wrap_future(work)
            left = range(done + bool(cost), left.stop)

    def _decode_light(
        self, files: list[bytes], spec: ImageSpec, images: Array, left: range
    ) -> tuple[int, int]:
        """One turn. Returns where it stopped and, if that is at a heavy file, the file's cost."""
        limit, end = self._max_pixels, perf_counter() + _TURN_SECONDS
        for at in left:
            try:
                images[at] = decode(files[at], spec, min(limit, _LIGHT_PIXELS))
            except LimitError:
                with _as_item(at):
                    if (cost := decoding_bytes(files[at], spec, limit)) > _LIGHT_BYTES:
                        return at, cost
                    images[at] = decode(files[at], spec, limit)
            except InputError as error:
                raise type(error)(error.detail, at) from None
            if perf_counter() > end:
                return at + 1, 0
        return left.stop, 0

    def _decode_heavy(self, file: bytes, spec: ImageSpec, cost: int) -> Array:
        with self._memory.reserve(cost):
            try:
                return self._watched(decode, file, spec, self._max_pixels)
            except InputError as error:
                failure = type(error)(error.detail)  # The first holds the pixels, by its traceback.
        raise failure

    def _watched[T](self, work: Callable[..., T], *arguments: Any) -> T:
        self.running.add(token := object())
        try:
            return work(*arguments)
        finally:
            self.running.remove(token)


class _Budget:
    """Bytes that threads wait for, one behind another. A lone reservation always fits."""

    def __init__(self, limit: int) -> None:
        self._limit, self._used = limit, 0
        self._next_in_line, self._freed = threading.Lock(), threading.Condition()

    @contextmanager
    def reserve(self, size: int) -> Iterator[None]:
        with self._next_in_line, self._freed:
            self._freed.wait_for(lambda: not self._used or self._used + size <= self._limit)
            self._used += size
        try:
            yield
        finally:
            with self._freed:
                self._used -= size
                self._freed.notify()


@contextmanager
def _as_item(index: int) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise type(error)(error.detail, index) from None
