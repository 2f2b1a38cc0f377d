"""One request and its answer, directly on ASGI: a framework's objects cost more than a code."""

import asyncio
import io
from collections.abc import Sequence
from time import perf_counter

from starlette.types import Message, Receive, Scope, Send

from npga.errors import LimitError, SlowRequestError
from npga_service.engine.admission import Ticket
from npga_service.protocols.http.compression import PIECE_BYTES, Inflater
from npga_service.protocols.http.connection import CLOSE, hang_up, write_whole
from npga_service.protocols.visits import Visit

_WHOLE_BYTES = 1 << 20
# A body that has not grown by this much in this many checks is stalled.
_PROGRESS_BYTES, _PROGRESS_CHECKS = 16 << 10, 30


class Exchange(Visit):
    __slots__ = (
        "_arrived", "_guard", "_progress", "_receive", "_send", "_size", "_task", "failure",
        "length", "scope",
    )  # fmt: skip

    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self.scope, self._receive, self._send = scope, receive, send
        Visit.__init__(self, dict(scope["headers"]))
        self.length = int(self.headers.get(b"content-length", 0))
        self.failure: BaseException | None = None
        """Why `check_on` cancelled this request."""
        self._arrived, self._size = False, 0
        self._progress = 0, 0
        """The size at the last sign of progress, and the checks since."""
        self._task = asyncio.current_task()
        self._guard: asyncio.Task[None] | None = None

    async def read_body(self, ticket: Ticket, limit: int) -> bytes:
        """The decompressed body, charged to the ticket as it comes."""
        if self.length > limit:
            raise _too_large(limit)
        encoding = self.headers.get(b"content-encoding", b"identity").lower()
        inflater = None if encoding == b"identity" else Inflater(encoding)
        chunk = await self._next_chunk(limit)
        if self._arrived and not inflater:
            ticket.add_bytes(len(chunk))
            return chunk
        body = io.BytesIO()  # Unlike a list of chunks, it is not copied at the end.
        while True:
            for piece in inflater.inflate(chunk) if inflater else (chunk,):
                ticket.add_bytes(body.write(piece))
                if body.tell() > limit:
                    raise _too_large(limit)
                if len(piece) == PIECE_BYTES:
                    await asyncio.sleep(0)
            if self._arrived:
                break
            chunk = await self._next_chunk(limit)
        if inflater:
            inflater.finish()
        return body.getvalue()

    async def send(self, message: Message) -> None:
        """The ASGI `send` for an app that answers this request."""
        if message["type"] == "http.response.start":
            self.status = message["status"]
            message["headers"] = [*message["headers"], *self.tags]
        await self._send(message)

    async def answer(
        self, status: int, media_type: bytes, pieces: Sequence[bytes], patience: float
    ) -> None:
        size = sum(map(len, pieces))
        headers = [(b"content-type", media_type), (b"content-length", b"%d" % size), *self.tags]
        self.stand_down()
        self.status = status
        if size < _WHOLE_BYTES:
            if write_whole(self._send, status, headers, pieces):
                return
            pieces = [b"".join(pieces)]
        # Each send waits for the one before, so a slow reader keeps its share of the admission.
        try:
            async with asyncio.timeout(patience):
                start = {"type": "http.response.start", "status": status, "headers": headers}
                await self._send(start)
                for left, piece in enumerate(pieces, 1 - len(pieces)):
                    await self._send(
                        {"type": "http.response.body", "body": piece, "more_body": left < 0}
                    )
        except TimeoutError:
            hang_up(self._send)

    def stand_down(self) -> None:
        if self._guard is not None:
            self._guard.cancel()
            self._guard = None

    def check_on(self, body_seconds: float, short_of_memory: bool) -> None:
        """Called at intervals, so most requests end without the cost of watching their caller."""
        if self.status or self._guard or self.failure:
            return
        if self._arrived:
            self._guard = asyncio.create_task(self._await_departure())
            return
        size, checks = self._progress
        self._progress = (
            (size, checks + 1) if self._size < size + _PROGRESS_BYTES else (self._size, 0)
        )
        if perf_counter() - self.started > body_seconds:
            self._abort(SlowRequestError(f"the body took over {body_seconds:g} seconds"))
        elif short_of_memory and self._size and self._progress[1] > _PROGRESS_CHECKS:
            self._abort(SlowRequestError("the body stalled while the service was short of memory"))

    async def _next_chunk(self, limit: int) -> bytes:
        message = await self._receive()
        if message["type"] == "http.disconnect":
            raise ConnectionAbortedError
        chunk: bytes = message["body"]
        self._size += len(chunk)
        self._arrived = not message["more_body"]
        if self._size > limit:
            raise _too_large(limit)
        return chunk

    async def _await_departure(self) -> None:
        while (await self._receive())["type"] != "http.disconnect":
            pass
        self._abort(ConnectionAbortedError())

    def _abort(self, failure: BaseException) -> None:
        self.failure = failure
        self.tags.append(CLOSE)
        if self._task is not None:
            self._task.cancel()


def _too_large(limit: int) -> LimitError:
    return LimitError(f"the body is over the limit of {limit:,} bytes")
