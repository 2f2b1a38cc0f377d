"""What every request passes: the key, routing, errors as documents, metrics and the log."""

import asyncio
import base64
import hashlib
import hmac
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from http import HTTPStatus
from time import perf_counter

from fastapi.routing import APIRoute
from starlette.types import ASGIApp, Receive, Scope, Send

from npga.errors import NpgaError, UnauthorizedError
from npga_service import metrics
from npga_service.engine.inference import Engine
from npga_service.logs import event, log
from npga_service.protocols.http import calls
from npga_service.protocols.http.connection import CLOSE
from npga_service.protocols.http.exchange import Exchange
from npga_service.protocols.http.problems import problem

_CALLER_LEFT = 499


class Gateway:
    """The ASGI app. Inference goes straight to the engine, and all else to `api`."""

    def __init__(
        self,
        engine: Engine,
        api: ASGIApp,
        inference: Sequence[APIRoute],
        open_paths: Collection[str],
        should_close: Callable[[object], bool],
    ) -> None:
        self._engine, self._settings, self._api = engine, engine.settings, api
        self._match = lru_cache(64)(partial(calls.match, inference))
        self._open_paths, self._should_close = open_paths, should_close
        key = engine.settings.api_key
        self._key = key and _digest(key.get_secret_value().encode())
        self._in_hand: set[Exchange] = set()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._api(scope, receive, send)
        exchange, path, route = Exchange(scope, receive, send), scope["path"], "other"
        try:
            if self._key and path not in self._open_paths:
                _check_key(exchange, self._key)
            if scope["method"] == "POST" and (found := self._match(path)):
                route, call_for = found
                if self._should_close(scope["client"]):
                    exchange.tags.append(CLOSE)
                self._in_hand.add(exchange)
                await calls.answer(self._engine, exchange, call_for(scope["query_string"]))
            else:
                await self._api(scope, receive, exchange.send)
        except asyncio.CancelledError:
            if exchange.failure is None:
                raise
            await self._fail(exchange, exchange.failure)
        except Exception as error:  # noqa: BLE001 - The caller is told, and the log has the rest.
            await self._fail(exchange, error)
        finally:
            self._in_hand.discard(exchange)
            exchange.stand_down()
            self._record(exchange, getattr(scope.get("route"), "path", route))
        return None

    def check_on_requests(self) -> None:
        """Drop those whose callers have left or stalled. Call it several times a second."""
        short_of_memory = self._engine.admission.short_of_memory
        for exchange in self._in_hand:
            exchange.check_on(self._settings.body_seconds, short_of_memory)

    def _record(self, exchange: Exchange, route: str) -> None:
        seconds, status = perf_counter() - exchange.started, exchange.status or _CALLER_LEFT
        metrics.REQUESTS.observe(1, (route, status))
        metrics.DURATION.observe(seconds, (route,))
        if self._settings.access_log:
            event("request", id=exchange.id.decode(), route=route, status=status, seconds=seconds)

    async def _fail(self, exchange: Exchange, error: BaseException) -> None:
        # The error's frames hold the body. In a cycle, they would outlast the request's ticket.
        try:
            await self._explain(exchange, error)
        finally:
            error.__traceback__ = error.__context__ = error.__cause__ = None

    async def _explain(self, exchange: Exchange, error: BaseException) -> None:
        if isinstance(error, ConnectionAbortedError):
            return
        if not isinstance(error, NpgaError):
            fields = {"id": exchange.id.decode()}
            log.error("request failed", exc_info=error, extra={"fields": fields})
            error = NpgaError("the service failed; its log has the cause, under this request's id")
        if exchange.status:
            return
        if error.status == HTTPStatus.TOO_MANY_REQUESTS:
            exchange.tags.append((b"retry-after", b"%d" % self._engine.admission.retry_seconds))
        elif error.status == HTTPStatus.SERVICE_UNAVAILABLE:
            exchange.tags.append((b"retry-after", b"1"))
        path, kind = exchange.scope["path"], type(error).__name__
        media_type, body = problem(path, error.status, kind, error.detail, error.index)
        await exchange.answer(error.status, media_type, [body], self._settings.body_seconds)


def _check_key(exchange: Exchange, expected: bytes) -> None:
    """A bearer token or, so that a browser can open the page, the password of Basic."""
    scheme, _, token = exchange.headers.get(b"authorization", b"").partition(b" ")
    if scheme.lower() == b"basic":
        with suppress(ValueError):
            scheme, token = b"bearer", base64.b64decode(token).partition(b":")[2]
    if not (hmac.compare_digest(_digest(token.strip()), expected) and scheme.lower() == b"bearer"):
        exchange.tags += [(b"www-authenticate", c) for c in (b"Bearer", b'Basic realm="npga"')]
        raise UnauthorizedError("send the API key as 'Authorization: Bearer KEY'")


def _digest(key: bytes) -> bytes:
    """Comparing hashes hides the key's length too."""
    return hashlib.sha256(key).digest()
