"""What every request passes: CORS, the key, routing, errors as documents and the record."""

import asyncio
from collections.abc import Callable, Collection, Sequence
from functools import lru_cache, partial
from http import HTTPStatus

from fastapi.routing import APIRoute
from starlette.types import ASGIApp, Receive, Scope, Send

from npga_service.engine.inference import Engine
from npga_service.protocols.access import Key
from npga_service.protocols.http import calls
from npga_service.protocols.http.connection import CLOSE
from npga_service.protocols.http.cors import Origins
from npga_service.protocols.http.exchange import Exchange
from npga_service.protocols.http.problems import problem
from npga_service.protocols.visits import Recorder

_CHALLENGES = [(b"www-authenticate", scheme) for scheme in (b"Bearer", b'Basic realm="npga"')]


class Gateway:
    """The ASGI app. Inference goes straight to the engine, and all else to `api`."""

    def __init__(
        self,
        engine: Engine,
        recorder: Recorder,
        api: ASGIApp,
        inference: Sequence[APIRoute],
        open_paths: Collection[str],
        should_close: Callable[[object], bool],
    ) -> None:
        self._engine, self._settings, self._api = engine, engine.settings, api
        self._match = lru_cache(64)(partial(calls.match, inference))
        self._open_paths, self._should_close = open_paths, should_close
        key, origins = engine.settings.api_key, engine.settings.cors_origins
        self._key, self._origins = key and Key(key), origins and Origins(origins)
        self._recorder = recorder
        self._in_hand: set[Exchange] = set()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._api(scope, receive, send)
        exchange, path = Exchange(scope, receive, send), scope["path"]
        found = self._match(path) if scope["method"] == "POST" else None
        try:
            if self._origins and self._origins.tag(exchange):
                return await exchange.answer(200, b"text/plain", [b""], self._settings.body_seconds)
            if self._key and path not in self._open_paths:
                self._key.check(exchange.headers.get(b"authorization", b""))
            if found:
                if self._should_close(scope["client"]):
                    exchange.tags.append(CLOSE)
                self._in_hand.add(exchange)
                await calls.answer(self._engine, exchange, found[1](scope["query_string"]))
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
            route = found[0] if found else getattr(scope.get("route"), "path", "other")
            self._recorder.record(exchange, route, inference=bool(found))
        return None

    def check_on_requests(self) -> None:
        """Drop those whose callers have left or stalled. Call it several times a second."""
        short_of_memory = self._engine.admission.short_of_memory
        for exchange in self._in_hand:
            exchange.check_on(self._settings.body_seconds, short_of_memory)

    async def _fail(self, exchange: Exchange, error: BaseException) -> None:
        # The error's frames hold the body. In a cycle, they would outlast the request's ticket.
        try:
            await self._explain(exchange, error)
        finally:
            error.__traceback__ = error.__context__ = error.__cause__ = None

    async def _explain(self, exchange: Exchange, error: BaseException) -> None:
        if isinstance(error, ConnectionAbortedError):
            return
        error = exchange.fit_to_tell(error)
        if exchange.status:
            return
        if error.status == HTTPStatus.TOO_MANY_REQUESTS:
            exchange.tags.append((b"retry-after", b"%d" % self._engine.admission.retry_seconds))
        elif error.status == HTTPStatus.SERVICE_UNAVAILABLE:
            exchange.tags.append((b"retry-after", b"1"))
        elif error.status == HTTPStatus.UNAUTHORIZED:
            exchange.tags += _CHALLENGES
        path, kind = exchange.scope["path"], type(error).__name__
        media_type, body = problem(path, error.status, kind, error.detail, error.index)
        await exchange.answer(error.status, media_type, [body], self._settings.body_seconds)
