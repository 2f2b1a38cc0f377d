"""Inference routes. They are declared to FastAPI, which documents them, and run without it.

Such a route's function takes the path's and the query's parameters, and returns a `Call`.
"""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any
from urllib.parse import parse_qsl

from fastapi.routing import APIRoute

from npga.errors import InputError
from npga.runtime.model import Model
from npga_service.engine.inference import Engine, Result, Writer
from npga_service.engine.samples import Samples
from npga_service.protocols.http.exchange import Exchange
from npga_service.settings import Settings

_TIMING = b"decode;dur=%.2f, wait;dur=%.2f, inference;dur=%.2f"


@dataclass(slots=True)
class Answer(Writer):
    media_type: bytes
    assemble: Callable[[list[Any], int], Sequence[bytes]]
    """From the written slices and the number of rows, to the pieces of the body."""


@dataclass(frozen=True, slots=True)
class Call:
    """Which model a request wants, and how to read its body and write its answer."""

    name: str | None
    version: int | None
    parse: Callable[[Exchange, bytes, Model, Settings], tuple[Samples, Answer]]
    fingerprint: str | None = None
    is_quick: Callable[[Exchange], bool] = lambda _exchange: False
    """Whether the time to parse this body does not grow with its length."""


@dataclass(frozen=True, slots=True)
class CallInBody:
    """For a protocol that names the model in the body, which must then be read first."""

    read: Callable[[bytes, Settings], Call]


async def answer(engine: Engine, exchange: Exchange, call: Call | CallInBody) -> None:
    settings, body = engine.settings, None
    with engine.admit(exchange.length) as ticket:
        if isinstance(call, CallInBody):
            body = await exchange.read_body(ticket, settings.max_body_bytes)
            call, body = await engine.parse(ticket, call.read, body, settings), b""
        model = await engine.catalog.get(call.name, call.version)
        exchange.name_model(model, call.fingerprint)
        if body is None:
            body = await exchange.read_body(ticket, settings.max_body_bytes)
        samples, writer = await engine.parse(
            ticket, call.parse, exchange, body, model, settings, quick=call.is_quick(exchange)
        )
        del body  # The files of a form are copies, and the ticket has paid for only one.
        result = exchange.result = await engine.infer(ticket, model, samples, writer)
        exchange.tags.append((b"server-timing", _timing(result)))
        pieces = writer.assemble(result.slices, result.rows)
        await exchange.answer(200, writer.media_type, pieces, settings.body_seconds)


def _timing(result: Result) -> bytes:
    arrived, decoded, _, ended = result.times
    decoding, waiting = decoded - arrived, ended - decoded - result.running
    return _TIMING % (1e3 * decoding, 1e3 * waiting, 1e3 * result.running)


def match(
    routes: Sequence[APIRoute], path: str
) -> tuple[str, Callable[[bytes], Call | CallInBody]] | None:
    """The name of this path's route in metrics, and what takes a query to its call."""
    for route in routes:
        if found := route.path_regex.match(path):
            bound = partial(route.endpoint, **found.groupdict())
            parameters = inspect.signature(route.endpoint).parameters
            known = [name for name in parameters if name not in bound.keywords]
            return route.name, lru_cache(64)(partial(_call, bound, known))
    return None


def _call(
    endpoint: Callable[..., Call | CallInBody], known: list[str], query: bytes
) -> Call | CallInBody:
    pairs = parse_qsl(query.decode("latin-1"), keep_blank_values=True)
    if "model" not in known:  # Other protocols' clients and proxies add parameters of their own.
        pairs = [(name, value) for name, value in pairs if name in known]
    given = dict(pairs)
    # A misspelt ?model= must not quietly get the default model's codes.
    if len(given) < len(pairs) or not given.keys() <= set(known):
        raise InputError(f"this path takes the parameters {', '.join(known)}, once each")
    return endpoint(**given)
