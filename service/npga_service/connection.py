"""A short answer, written to uvicorn's connection in one step.

Through ASGI, its head and body take two system calls, and every header is parsed again. That is a
tenth of a small request's whole cost.
"""

from collections.abc import Sequence

from starlette.types import Send
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, RequestResponseCycle

CLOSE = (b"connection", b"close")


def write_whole(
    send: Send, status: int, headers: list[tuple[bytes, bytes]], pieces: Sequence[bytes]
) -> bool:
    """Whether it could: anything but an open, kept-alive connection is left to `send`.

    The headers must be valid as they stand, and give the body's length.
    """
    cycle = getattr(send, "__self__", None)
    if not isinstance(cycle, RequestResponseCycle) or cycle.scope["method"] != "POST":
        return False
    if cycle.disconnected or cycle.flow.write_paused or not cycle.keep_alive or CLOSE in headers:
        return False
    head = b"\r\n".join(map(b": ".join, cycle.default_headers + headers))
    cycle.transport.write(b"".join((STATUS_LINE[status], head, b"\r\n\r\n", *pieces)))
    cycle.response_started = cycle.response_complete = True
    cycle.on_response()
    return True
