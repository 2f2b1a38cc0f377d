"""uvicorn's HTTP/1.1 connection, with the limits that it lacks and a quicker way to answer.

This is the one module that uses uvicorn's insides, and the reason for the bound on its version.
"""

import asyncio
import heapq
import math
from collections.abc import Sequence
from time import monotonic
from typing import Any

import httptools
from starlette.types import Send
from uvicorn.protocols.http.httptools_impl import (
    STATUS_LINE,
    HttpToolsProtocol,
    RequestResponseCycle,
)

from npga_service.protocols.http.problems import problem
from npga_service.settings import Settings

CLOSE = (b"connection", b"close")


class Connection(HttpToolsProtocol):
    """It has a deadline whenever no request is in hand.

    One timer looks at that now and then. uvicorn's way, a timer for each request, costs more.
    """

    def __init__(self, settings: Settings, **uvicorns: Any) -> None:
        super().__init__(**uvicorns)
        self._settings, self._max_head = settings, settings.max_header_bytes
        self._last_request = monotonic()
        self._deadline = self._last_request + settings.header_seconds
        self._pending = 0
        """Bytes read since the last read that ended a head or held a piece of a body."""
        self._timed_head: object = None
        self._refused = False
        self._timer: asyncio.Handle

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._keep_time()
        self._make_room()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._timer.cancel()

    def data_received(self, data: bytes | memoryview) -> None:
        self._pending += len(data)
        while not self._refused:
            try:
                self.parser.feed_data(data)
            except httptools.HttpParserUpgrade as offer:
                data = self._decline_upgrade() + data[offer.args[0] :]
            except httptools.HttpParserError:
                if not self._refused:
                    self._refuse(400, "InputError", "the request is not valid HTTP/1.1")
            else:
                if self._pending:
                    self._check_unfinished_head()
                return

    def on_headers_complete(self) -> None:
        if not 0 < self._pending <= self._max_head:  # Only then can it be too long.
            size = len(self.url) + sum(len(name) + len(value) + 4 for name, value in self.headers)
            if size > self._max_head:
                self._refuse_long_head()
                raise httptools.HttpParserError  # The only way to stop the parser.
        self._pending, self._last_request, self._deadline = 0, monotonic(), math.inf
        HttpToolsProtocol.on_headers_complete(self)

    def on_body(self, body: bytes) -> None:
        self._pending = 0
        HttpToolsProtocol.on_body(self, body)

    def on_response_complete(self) -> None:
        if self.pipeline:
            super().on_response_complete()
        else:
            self._deadline = monotonic() + self.timeout_keep_alive
            if not self.transport.is_closing():
                self.flow.resume_reading()

    def _should_upgrade(self) -> bool:
        """Makes uvicorn pass over a request that offers any upgrade. It is then parsed anew."""
        return True

    def _decline_upgrade(self) -> bytes:
        """The same head without the offer, since the parser skips the body of one with it."""
        if self.scope["method"] == "CONNECT":
            self._refuse(400, "InputError", "the service is not a proxy")
        self.parser = httptools.HttpRequestParser(self)
        self.parser.set_dangerous_leniencies(lenient_data_after_close=True)
        method, version = self.scope["method"].encode(), self.scope["http_version"].encode()
        fields = (b": ".join(field) for field in self.headers if field[0] != b"upgrade")
        return b"\r\n".join([b"%b %b HTTP/%b" % (method, self.url, version), *fields, b"", b""])

    def _check_unfinished_head(self) -> None:
        if self._pending > self._max_head:
            self._refuse_long_head()
        elif self._timed_head is not self.scope and self._awaits_head():
            self._timed_head = self.scope
            self._deadline = monotonic() + self._settings.header_seconds

    def _awaits_head(self) -> bool:
        """Whether a request has begun, and its head is all that this connection waits for."""
        if self.cycle is None:
            return self.scope is not None
        return self.cycle.response_complete and self.cycle.scope is not self.scope

    def _keep_time(self) -> None:
        seconds = self._settings.header_seconds
        if monotonic() >= self._deadline:
            if self._refused or not self._awaits_head():
                self.transport.abort()  # `close` would wait for a caller who does not read.
                return
            self._refuse(408, "SlowRequestError", f"the headers took over {seconds:g} seconds")
        # No deadline is ever set nearer than these, so none is missed.
        pause = min(self._deadline - monotonic(), seconds, self.timeout_keep_alive)
        self._timer = self.loop.call_later(pause, self._keep_time)

    def _refuse_long_head(self) -> None:
        self._refuse(
            431, "LimitError", f"the headers are over the limit of {self._max_head:,} bytes"
        )

    def _refuse(self, status: int, kind: str, detail: str) -> None:
        """What the caller still sends is read and dropped: a reset would lose it the answer."""
        self._refused = True
        media_type, body = problem("/", status, kind, detail)
        headers = [(b"content-type", media_type), (b"content-length", b"%d" % len(body)), CLOSE]
        cycle = self.cycle
        in_hand = cycle is not None and not cycle.response_complete
        if in_hand and (cycle.scope is not self.scope or self.pipeline or cycle.response_started):
            cycle.keep_alive = False  # Earlier answers come first, and then the connection ends.
            return
        if in_hand:
            cycle.disconnected = True
            cycle.message_event.set()
        self.transport.write(_message(status, self.server_state.default_headers + headers, [body]))
        self.transport.write_eof()
        self._deadline = monotonic() + self._settings.header_seconds

    def _make_room(self) -> None:
        """Past the limit, those that have waited longest for their callers are closed."""
        limit = self._settings.max_connections
        if len(self.connections) > limit:
            waiting = (c for c in self.connections if isinstance(c, Connection) and c._is_waiting())
            for each in heapq.nsmallest(1 + limit // 16, waiting, key=lambda c: c._last_request):
                self.connections.discard(each)
                each.transport.abort()

    def _is_waiting(self) -> bool:
        return self.cycle is None or self.cycle.response_complete or self.cycle.more_body


def write_whole(
    send: Send, status: int, headers: list[tuple[bytes, bytes]], pieces: Sequence[bytes]
) -> bool:
    """Answer in one step, if the connection is open and kept alive. Returns whether it did.

    Through ASGI, the head and the body take two system calls and every header is parsed again,
    which is a tenth of a small request's cost. The headers must be valid and give the length.
    """
    cycle = getattr(send, "__self__", None)
    if not isinstance(cycle, RequestResponseCycle) or cycle.scope["method"] != "POST":
        return False
    if cycle.disconnected or cycle.flow.write_paused or not cycle.keep_alive or CLOSE in headers:
        return False
    cycle.transport.write(_message(status, cycle.default_headers + headers, pieces))
    cycle.response_started = cycle.response_complete = True
    cycle.on_response()
    return True


def hang_up(send: Send) -> None:
    """Drop the connection, and with it the part of an answer that the caller has not read."""
    if isinstance(cycle := getattr(send, "__self__", None), RequestResponseCycle):
        cycle.disconnected = True
        cycle.transport.abort()


def _message(status: int, headers: list[tuple[bytes, bytes]], pieces: Sequence[bytes]) -> bytes:
    head = b"\r\n".join(map(b": ".join, headers))
    return b"".join((STATUS_LINE[status], head, b"\r\n\r\n", *pieces))
