"""What is kept of a request in any protocol: its id, its metrics, its log line and its trace."""

import os
import re
from functools import lru_cache
from itertools import count
from time import perf_counter

from npga.errors import FingerprintError, NpgaError
from npga.runtime.model import Model
from npga_service import metrics
from npga_service.engine.inference import Result
from npga_service.logs import event, log
from npga_service.protocols.tracing import Tracer
from npga_service.settings import Settings

_SAFE_ID = re.compile(rb"[\w.:-]{1,64}")
_ID_PREFIX, _IDS = os.urandom(6).hex().encode(), count()
_CALLER_LEFT = 499


class Visit:
    __slots__ = ("headers", "id", "result", "started", "status", "tags")

    def __init__(self, headers: dict[bytes, bytes]) -> None:
        self.started, self.headers = perf_counter(), headers
        given = headers.get(b"x-request-id")
        self.id = (
            given if given and _SAFE_ID.fullmatch(given) else b"%s-%x" % (_ID_PREFIX, next(_IDS))
        )
        self.tags = [(b"x-request-id", self.id)]
        """Headers that the answer will carry, even if it is an error."""
        self.status = 0
        """As HTTP has it, once there is an answer."""
        self.result: Result | None = None

    def name_model(self, model: Model, fingerprint: str | None = None) -> None:
        """Say which model answers, and refuse if the caller has pinned another fingerprint."""
        self.tags += _model_headers(model.reference, model.fingerprint, model.precision)
        pinned = self.headers.get(b"npga-fingerprint")
        if fingerprint not in (None, model.fingerprint) or (
            pinned is not None and pinned != model.fingerprint.encode()
        ):
            raise FingerprintError(
                f"{model.reference} has the fingerprint {model.fingerprint}, not the "
                "one asked for; its codes are not comparable with those of that model"
            )

    def fit_to_tell(self, error: BaseException) -> NpgaError:
        """An error that was not raised on purpose goes to the log, and not to the caller."""
        if isinstance(error, NpgaError):
            return error
        log.error("request failed", exc_info=error, extra={"fields": {"id": self.id.decode()}})
        return NpgaError("the service failed; its log has the cause, under this request's id")


class Recorder:
    def __init__(self, settings: Settings) -> None:
        self._logs, self.tracer = settings.access_log, Tracer.from_environment()

    def record(self, visit: Visit, route: str, inference: bool) -> None:
        seconds, status = perf_counter() - visit.started, visit.status or _CALLER_LEFT
        metrics.REQUESTS.observe(1, (route, status))
        metrics.DURATION.observe(seconds, (route,))
        if self._logs:
            event("request", id=visit.id.decode(), route=route, status=status, seconds=seconds)
        if self.tracer and inference:
            self.tracer.trace(visit, route, status)


@lru_cache(64)
def _model_headers(reference: str, fingerprint: str, precision: str) -> list[tuple[bytes, bytes]]:
    return [
        (b"npga-model", reference.encode()),
        (b"npga-fingerprint", fingerprint.encode()),
        (b"npga-precision", precision.encode()),
    ]
