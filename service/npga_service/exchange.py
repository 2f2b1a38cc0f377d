"""One request and its answer, directly on ASGI: a framework's objects cost more than a code."""

import asyncio
import os
import re
import zlib
from collections.abc import Sequence
from itertools import count
from time import perf_counter

from starlette.types import Message, Receive, Scope, Send

from npga.errors import InputError, LimitError, MediaTypeError, SlowRequestError
from npga_service.admission import Ticket
from npga_service.connection import write_whole
from npga_service.settings import Settings

_SAFE_ID = re.compile(rb"[\w.:-]{1,64}")
_ID_PREFIX, _IDS = os.urandom(6).hex().encode(), count()
_PIECE_BYTES = 1 << 20


class Exchange:
    __slots__ = (
        "_arrived", "_guard", "_receive", "_send", "_task", "failure", "headers", "id", "scope",
        "started", "status", "tags",
    )  # fmt: skip

    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self.scope, self._receive, self._send = scope, receive, send
        self.started = perf_counter()
        self.headers: dict[bytes, bytes] = dict(scope["headers"])
        given = self.headers.get(b"x-request-id")
        self.id = (
            given if given and _SAFE_ID.fullmatch(given) else b"%s-%x" % (_ID_PREFIX, next(_IDS))
        )
        self.tags = [(b"x-request-id", self.id)]
        """Headers that the answer will carry, even if it is an error."""
        self.status = 0
        self.failure: BaseException | None = None
        """Why `check_on` cancelled this request."""
        self._arrived = False
        self._task = asyncio.current_task()
        self._guard: asyncio.Task[None] | None = None

    @property
    def length(self) -> int:
        """The body's declared size, or 0."""
        return int(self.headers.get(b"content-length", 0))

    async def send(self, message: Message) -> None:
        """The ASGI `send` for an app that answers this request."""
        if message["type"] == "http.response.start":
            self.status = message["status"]
            message["headers"] = [*message["headers"], *self.tags]
        await self._send(message)

    async def answer(
        self, status: int, media_type: bytes, pieces: Sequence[bytes], patience: float | None = None
    ) -> None:
        size = sum(map(len, pieces))
        headers = [(b"content-type", media_type), (b"content-length", b"%d" % size), *self.tags]
        self.stand_down()
        self.status = status
        if size < _PIECE_BYTES and write_whole(self._send, status, headers, pieces):
            return
        await self._send({"type": "http.response.start", "status": status, "headers": headers})
        if size < _PIECE_BYTES:
            await self._send({"type": "http.response.body", "body": b"".join(pieces)})
            return
        # Each send waits for the one before, so a slow reader keeps its share of the admission.
        try:
            async with asyncio.timeout(patience):
                for piece in pieces:
                    await self._send(
                        {"type": "http.response.body", "body": piece, "more_body": True}
                    )
                await self._send({"type": "http.response.body"})
        except TimeoutError:
            raise ConnectionAbortedError from None

    async def read_body(self, ticket: Ticket, settings: Settings) -> bytes:
        """The decompressed body."""
        limit = settings.max_body_bytes
        if self.length > limit:
            raise _too_large(limit)
        encoding = self.headers.get(b"content-encoding", b"identity").lower()
        if encoding not in (b"identity", b"gzip", b"deflate"):
            raise MediaTypeError("Content-Encoding must be gzip or deflate")
        chunks, size = [], 0
        while not self._arrived:
            message = await self._receive()
            if message["type"] == "http.disconnect":
                raise ConnectionAbortedError
            chunks.append(message["body"])
            if (size := size + len(chunks[-1])) > limit:
                raise _too_large(limit)
            ticket.add_bytes(len(chunks[-1]))
            self._arrived = not message["more_body"]
        return (
            b"".join(chunks) if encoding == b"identity" else await _inflate(chunks, ticket, limit)
        )

    def stand_down(self) -> None:
        if self._guard is not None:
            self._guard.cancel()
            self._guard = None

    def check_on(self, body_seconds: float) -> None:
        """Called at intervals, so most requests end without the cost of watching their caller."""
        if self.status or self._guard:
            return
        if self._arrived:
            self._guard = asyncio.create_task(self._await_departure())
        elif perf_counter() - self.started > body_seconds:
            self._abort(SlowRequestError(f"the body took over {body_seconds:g} seconds"))

    async def _await_departure(self) -> None:
        while (await self._receive())["type"] != "http.disconnect":
            pass
        self._abort(ConnectionAbortedError())

    def _abort(self, failure: BaseException) -> None:
        self.failure = failure
        if self._task is not None:
            self._task.cancel()


async def _inflate(chunks: list[bytes], ticket: Ticket, limit: int) -> bytes:
    """A piece at a time, so that a bomb is refused before its memory is spent."""
    inflater, pieces, size = zlib.decompressobj(wbits=32 + zlib.MAX_WBITS), [], 0
    try:
        for chunk in chunks:
            data = chunk
            while piece := inflater.decompress(data, _PIECE_BYTES):
                if (size := size + len(piece)) > limit:
                    raise _too_large(limit)
                ticket.add_bytes(len(piece))
                pieces.append(piece)
                data = inflater.unconsumed_tail
                await asyncio.sleep(0)
    except zlib.error:
        raise InputError("the body is not compressed as its Content-Encoding says") from None
    if not inflater.eof or inflater.unused_data:
        raise InputError("the compressed body is cut short, or has more after its end")
    return b"".join(pieces)


def _too_large(limit: int) -> LimitError:
    return LimitError(f"the body is over the limit of {limit:,} bytes")
