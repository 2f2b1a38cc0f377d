"""OpenTelemetry traces of inference, set up by the standard OTEL_* variables.

Spans are made after the answer, from times that the engine takes anyway.
"""

import logging
import os
import time
from http import HTTPStatus
from importlib import import_module
from typing import TYPE_CHECKING

from opentelemetry import propagate, trace

import npga
from npga.errors import SetupError
from npga.machine import require_extra
from npga_service.logs import event

if TYPE_CHECKING:
    from npga_service.protocols.visits import Visit

_EXPORTERS = {
    "http/protobuf": "opentelemetry.exporter.otlp.proto.http.trace_exporter",
    "grpc": "opentelemetry.exporter.otlp.proto.grpc.trace_exporter",
}
_STAGES = ("receive", "decode", "wait", "inference")


class Tracer:
    def __init__(self) -> None:
        require_extra("tracing")
        from opentelemetry.sdk.resources import OTELResourceDetector, Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor

        protocol = _otlp_setting("PROTOCOL") or "http/protobuf"
        if _exporter() not in ("", "otlp") or protocol not in _EXPORTERS:
            raise SetupError(f"traces are sent only by OTLP, over {' or '.join(_EXPORTERS)}")
        ours = Resource.create({"service.name": "npga", "service.version": npga.__version__})
        self._provider = TracerProvider(resource=ours.merge(OTELResourceDetector().detect()))
        exporter = import_module(_EXPORTERS[protocol]).OTLPSpanExporter()
        self._provider.add_span_processor(BatchSpanProcessor(exporter))
        self._tracer = self._provider.get_tracer("npga", npga.__version__)

    @classmethod
    def from_environment(cls) -> Tracer | None:
        """A cluster may set the variables for every pod, so they never stop the service."""
        disabled = os.environ.get("OTEL_SDK_DISABLED", "").lower() == "true"
        if disabled or _exporter() == "none" or not (_exporter() or _otlp_setting("ENDPOINT")):
            return None
        try:
            return cls()
        except SetupError as error:
            event("traces are off", logging.WARNING, reason=error.detail)
            return None

    def trace(self, visit: Visit, route: str, status: int) -> None:
        zero = time.time_ns() - time.perf_counter_ns()
        headers = {k.decode("latin-1"): v.decode("latin-1") for k, v in visit.headers.items()}
        request = self._tracer.start_span(
            f"POST {route}",
            propagate.extract(headers),
            trace.SpanKind.SERVER,
            {
                "http.request.method": "POST",
                "http.route": route,
                "http.response.status_code": status,
                "npga.request_id": visit.id.decode(),
            },
            start_time=zero + int(visit.started * 1e9),
        )
        if status >= HTTPStatus.INTERNAL_SERVER_ERROR:
            request.set_status(trace.StatusCode.ERROR)
        if (result := visit.result) and request.is_recording():
            request.set_attributes({"npga.model": result.model.reference, "npga.rows": result.rows})
            parent = trace.set_span_in_context(request)
            times = [zero + int(seconds * 1e9) for seconds in (visit.started, *result.times)]
            for stage, start, end in zip(_STAGES, times, times[1:], strict=False):
                self._tracer.start_span(stage, parent, start_time=start).end(end)
        request.end()

    def close(self) -> None:
        self._provider.shutdown()


def _exporter() -> str:
    return os.environ.get("OTEL_TRACES_EXPORTER", "").lower()


def _otlp_setting(name: str) -> str | None:
    return os.getenv(f"OTEL_EXPORTER_OTLP_TRACES_{name}") or os.getenv(f"OTEL_EXPORTER_OTLP_{name}")
