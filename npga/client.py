"""HTTP clients. They decode images here, by the model's own rule, and send binary batches."""

import asyncio
import math
import os
import random
import time
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from typing import Any, Self
from urllib.parse import quote

import httpx
import numpy as np
import orjson
from pydantic import TypeAdapter

from npga import errors
from npga.inputs.arrays import npy_header, read_npy
from npga.inputs.batches import to_batches, to_values
from npga.inputs.rows import as_cells, to_input
from npga.inputs.spec import Array, InputSpec, RowSpec
from npga.inputs.wire import as_raw, raw_dtype, raw_shape
from npga.runtime.predictions import Prediction

type Plan[T] = Generator[httpx.Request | float, httpx.Response | httpx.TransportError | None, T]
"""A call, without its I/O: it yields requests to send and seconds to wait, and returns T."""

_NPY = "application/x-npy"
_REQUEST_BYTES = 4 << 20
_REQUEST_ROWS = 1024
_CELL_BYTES = 40
"""Room for a number or a date in JSON."""
_REQUEST_MS = 1000
"""Of one core's inference: a small share of both the service's queue and the timeout."""
_RETRIED = (408, 429, 502, 503, 504)
POOL = httpx.Limits(max_connections=100, max_keepalive_connections=100)
"""With fewer kept alive, httpx closes spare connections that another thread has just been given."""


@dataclass(frozen=True)
class Pin:
    """The version that a client keeps to."""

    name: str
    version: int
    fingerprint: str
    spec: InputSpec
    parts: dict[str, list[int]]
    rows: int
    """How many samples go into one request."""


class _Planner:
    """All that the two clients share, which is everything but sending and sleeping."""

    _http: httpx.Client | httpx.AsyncClient
    _transport: type[httpx.Client] | type[httpx.AsyncClient]

    def __init__(
        self,
        url: str = "http://127.0.0.1:8000",
        model: str | None = None,
        *,
        fingerprint: str | None = None,
        api_key: str | None = None,
        timeout: float = 120,
        retries: int = 6,
    ) -> None:
        """`model` is NAME or NAME:VERSION. The key defaults to the variable NPGA_API_KEY."""
        key = api_key or os.environ.get("NPGA_API_KEY")
        headers = {"authorization": f"Bearer {key}"} if key else {}
        self._http = self._transport(base_url=url, headers=headers, timeout=timeout, limits=POOL)
        self._model, self._fingerprint, self._retries = model, fingerprint, retries
        self.pin: Pin | None = None

    def _look_up(self) -> Plan[Pin]:
        listed = (yield from self._call("GET", "models")).json()
        if not (wanted := self._model or listed["default"]):
            reason = listed["problems"].get("default", "the service has no model to serve")
            raise errors.UnavailableError(reason)
        about = (yield from self._call("GET", f"models/{quote(wanted, safe=':')}")).json()
        if self._fingerprint not in (None, about["fingerprint"]):
            raise errors.FingerprintError(
                f"{about['name']}:{about['version']} has the fingerprint {about['fingerprint']}, "
                f"not {self._fingerprint}; their codes are not comparable"
            )
        spec: InputSpec = TypeAdapter(InputSpec).validate_python(about.get("rule", about["input"]))
        room = min(_REQUEST_BYTES, listed["limits"]["max_body_bytes"] - 256)
        fitting = room // _sample_bytes(spec)
        if cost := about.get("cost"):
            fitting = min(fitting, int(_REQUEST_MS / cost["inference_ms"]))
        rows = max(1, min(fitting, listed["limits"]["max_items"], _REQUEST_ROWS))
        return Pin(
            about["name"], about["version"], about["fingerprint"], spec, about["parts"], rows
        )

    def _refresh(self) -> Plan[Pin]:
        self.pin = yield from self._look_up()
        return self.pin

    def _encode(self, inputs: Any, part: str | None) -> Plan[Array]:
        pin, answers = yield from self._post(
            "encode", inputs, _NPY, {} if part is None else {"part": part}
        )
        width = sum(
            stop - start for name, (start, stop) in pin.parts.items() if part in (None, name)
        )
        return np.concatenate([np.empty((0, width), np.float32), *map(read_npy, answers)])

    def _classify(self, inputs: Any, novelty: float | None) -> Plan[list[Prediction]]:
        query = {} if novelty is None else {"novelty": str(novelty)}
        _, answers = yield from self._post("classify", inputs, "application/json", query)
        return [row for answer in answers for row in orjson.loads(answer)["predictions"]]

    def _post(
        self, path: str, inputs: Any, accept: str, query: dict[str, str]
    ) -> Plan[tuple[Pin, list[bytes]]]:
        if self.pin is None:
            found = yield from self._look_up()
            self.pin = self.pin or found  # Of concurrent first calls, the first to answer wins.
        pin, answers, start = self.pin, [], 0
        query |= {"model": f"{pin.name}:{pin.version}", "fingerprint": pin.fingerprint}
        for count, media_type, body in _bodies(inputs, pin):
            headers = {"content-type": media_type, "accept": accept}
            answer = yield from self._call(
                "POST", path, start, params=query, headers=headers, content=body
            )
            answers.append(answer.content)
            start += count
        return pin, answers

    def _call(self, method: str, path: str, start: int = 0, **request: Any) -> Plan[httpx.Response]:
        """Every call is safe to repeat, so a lost connection is retried like a refusal."""
        attempt = 0
        while True:
            outcome = yield self._http.build_request(method, path, **request)
            last, pause = attempt == self._retries, 0.05 * 2**attempt
            if not isinstance(outcome, httpx.Response):
                if last or isinstance(outcome, httpx.UnsupportedProtocol | httpx.ReadTimeout):
                    raise errors.UnavailableError(f"cannot reach the service: {outcome!r}")
            elif outcome.is_success:
                return outcome
            elif last or outcome.status_code not in _RETRIED:
                raise _as_error(outcome, start)
            elif (asked := outcome.headers.get("retry-after", "")).isdigit():
                pause = max(pause, int(asked))
            yield min(pause, 30) * random.uniform(1, 1.5)
            attempt += 1


class Client(_Planner):
    """Stays on the version of its first answer until `refresh` is called. Thread-safe."""

    _http: httpx.Client
    _transport = httpx.Client

    def encode(self, inputs: Any, *, part: str | None = None) -> Array:
        """(N, J) float32 codes for paths, bytes, PIL images, arrays or a data frame."""
        return self._run(self._encode(inputs, part))

    def classify(self, inputs: Any, *, novelty: float | None = None) -> list[Prediction]:
        """A sample is `known` up to a novelty of 0.95, or of the one that is given."""
        return self._run(self._classify(inputs, novelty))

    def refresh(self) -> Pin:
        """Move to the version that is current now. Its codes may not match the earlier ones."""
        return self._run(self._refresh())

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_error: object) -> None:
        self.close()

    def _run[T](self, plan: Plan[T]) -> T:
        outcome: httpx.Response | httpx.TransportError | None = None
        while not isinstance(step := _advance(plan, outcome), tuple):
            if isinstance(step, httpx.Request):
                try:
                    outcome = self._http.send(step)
                except httpx.TransportError as error:
                    outcome = error
            else:
                time.sleep(step)
        return step[0]


class AsyncClient(_Planner):
    """`Client` for asyncio. Images are decoded off the event loop."""

    _http: httpx.AsyncClient
    _transport = httpx.AsyncClient

    async def encode(self, inputs: Any, *, part: str | None = None) -> Array:
        return await self._run(self._encode(inputs, part))

    async def classify(self, inputs: Any, *, novelty: float | None = None) -> list[Prediction]:
        return await self._run(self._classify(inputs, novelty))

    async def refresh(self) -> Pin:
        return await self._run(self._refresh())

    async def aclose(self) -> None:
        await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_error: object) -> None:
        await self.aclose()

    async def _run[T](self, plan: Plan[T]) -> T:
        outcome: httpx.Response | httpx.TransportError | None = None
        while not isinstance(step := await asyncio.to_thread(_advance, plan, outcome), tuple):
            if isinstance(step, httpx.Request):
                try:
                    outcome = await self._http.send(step)
                except httpx.TransportError as error:
                    outcome = error
            else:
                await asyncio.sleep(step)
        return step[0]


def _sample_bytes(spec: InputSpec) -> int:
    """The most that one sample adds to a request."""
    if isinstance(spec, RowSpec) and spec.has_text:
        longest = (max(map(len, map(orjson.dumps, c.names)), default=0) for c in spec.categories)
        return _CELL_BYTES * len(spec.columns) + sum(longest)
    return raw_dtype(spec).itemsize * math.prod(raw_shape(spec))


def _bodies(inputs: Any, pin: Pin) -> Iterator[tuple[int, str, bytes]]:
    """Each request's number of samples, its media type and its body."""
    if not isinstance(spec := pin.spec, RowSpec):
        for batch in to_batches(inputs, spec, pin.rows):
            yield _as_npy(as_raw(batch, spec))
        return
    values = to_values(inputs, spec)
    to_input(values, spec)  # A faulty row is found before any is sent.
    for rows in (values[at : at + pin.rows] for at in range(0, len(values), pin.rows)):
        if spec.has_text:
            yield len(rows), "application/json", orjson.dumps({"rows": as_cells(rows, spec)})
        else:
            yield _as_npy(rows.astype(raw_dtype(spec), copy=False))


def _as_npy(raw: Array) -> tuple[int, str, bytes]:
    return len(raw), _NPY, npy_header(raw.shape, raw.dtype) + raw.tobytes()


def _advance[T](
    plan: Plan[T], outcome: httpx.Response | httpx.TransportError | None
) -> httpx.Request | float | tuple[T]:
    """The plan's next step or, in a tuple, its result."""
    try:
        return plan.send(outcome)
    except StopIteration as end:
        return (end.value,)


def _as_error(response: httpx.Response, start: int) -> errors.NpgaError:
    """The error that the service raised, with its index counted over the caller's whole input."""
    if response.headers.get("content-type") != "application/problem+json":
        kind = errors.UnavailableError if response.status_code in _RETRIED else errors.NpgaError
        return kind(f"{response.url} answered {response.status_code} {response.reason_phrase}")
    problem = response.json()
    kind = getattr(errors, problem["type"].removeprefix("urn:npga:"), errors.NpgaError)
    return kind(problem["detail"], start + problem["index"] if "index" in problem else None)
