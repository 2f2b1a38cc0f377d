"""What every request passes: the key, routing, errors as documents, metrics and the log."""

import asyncio
import base64
import hashlib
import hmac
from contextlib import suppress
from http import HTTPStatus
from time import perf_counter

import orjson
from fastapi import FastAPI
from starlette.types import Receive, Scope, Send

from npga.errors import NpgaError, UnauthorizedError
from npga_service import calls, metrics, oip
from npga_service.answers import JSON
from npga_service.connection import CLOSE
from npga_service.exchange import Exchange
from npga_service.logs import event, log
from npga_service.worker import Worker

OPEN_PATHS = frozenset({"/healthz", "/readyz", "/v2/health/live", "/v2/health/ready"})
PROBLEM = b"application/problem+json"
_CALLER_LEFT = 499


class Gateway:
    """The ASGI app. Inference goes straight to the worker, and all else to FastAPI."""

    def __init__(self, worker: Worker, api: FastAPI) -> None:
        self.worker, self.api = worker, api
        key = worker.settings.api_key
        self._key = key and _digest(key.get_secret_value().encode())

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.api(scope, receive, send)
        exchange, path, route = Exchange(scope, receive, send), scope["path"], "other"
        posted = scope["method"] == "POST"
        if posted and self.worker.balancer.should_close(scope["client"]):
            exchange.tags.append(CLOSE)
        self.worker.open_exchanges.add(exchange)
        try:
            if self._key and path not in OPEN_PATHS:
                _check_key(exchange, self._key)
            if posted and path in calls.PARAMETERS:
                route = path
                await self.worker.inference.answer(
                    exchange, calls.parse_call(path, scope["query_string"])
                )
            elif posted and (match := oip.INFER_PATH.fullmatch(path)):
                route = "/v2/infer"
                await self.worker.inference.answer(exchange, oip.parse_call(match[1], match[2]))
            else:
                await self.api(scope, receive, exchange.send)
        except asyncio.CancelledError:
            if exchange.failure is None:
                raise
            await _fail(exchange, exchange.failure)
        except Exception as error:  # noqa: BLE001
            await _fail(exchange, error)
        finally:
            self.worker.open_exchanges.discard(exchange)
            exchange.stand_down()
            self._record(exchange, getattr(scope.get("route"), "path", route))
        return None

    def _record(self, exchange: Exchange, route: str) -> None:
        seconds, status = perf_counter() - exchange.started, exchange.status or _CALLER_LEFT
        metrics.count_request(route, status, seconds)
        if self.worker.settings.access_log:
            event("request", id=exchange.id.decode(), route=route, status=status, seconds=seconds)


def problem(
    path: str, status: int, kind: str, detail: str, index: int | None = None
) -> tuple[bytes, bytes]:
    """An error's media type and body: RFC 9457, or under /v2 that protocol's own form."""
    detail = detail.encode(errors="replace").decode()
    if path.startswith("/v2"):
        return JSON, orjson.dumps({"error": detail if index is None else f"item {index}: {detail}"})
    document = {
        "type": f"urn:npga:{kind}",
        "title": HTTPStatus(status).phrase,
        "status": status,
        "detail": detail,
    }
    return PROBLEM, orjson.dumps(document if index is None else document | {"index": index})


async def _fail(exchange: Exchange, error: BaseException) -> None:
    if isinstance(error, ConnectionAbortedError):
        return
    if not isinstance(error, NpgaError):
        log.error("request failed", exc_info=error, extra={"fields": {"id": exchange.id.decode()}})
        error = NpgaError("the service failed; its log has the cause, under this request's id")
    if exchange.status:
        return
    if error.status in (HTTPStatus.TOO_MANY_REQUESTS, HTTPStatus.SERVICE_UNAVAILABLE):
        exchange.tags.append((b"retry-after", b"1"))
    kind = type(error).__name__
    media_type, body = problem(
        exchange.scope["path"], error.status, kind, error.detail, error.index
    )
    await exchange.answer(error.status, media_type, [body])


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
