import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer

import grpc
import pytest
import tritonclient.grpc as triton
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as otlp
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2_grpc as otlp_grpc

from tests.processes import serving
from tests.service.callers import PNG, encode

STAGES = ["receive", "decode", "wait", "inference"]


@pytest.fixture(params=["http/protobuf", "grpc"])
def received(request, monkeypatch):
    """What an OTLP receiver on loopback has been sent."""
    received = []

    class OverHttp(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            received.extend(otlp.ExportTraceServiceRequest.FromString(body).resource_spans)
            self.send_response(200)
            self.end_headers()

    class OverGrpc(otlp_grpc.TraceServiceServicer):
        def Export(self, request, _context):
            received.extend(request.resource_spans)
            return otlp.ExportTraceServiceResponse()

    over_grpc = grpc.server(ThreadPoolExecutor(1))
    otlp_grpc.add_TraceServiceServicer_to_server(OverGrpc(), over_grpc)
    with HTTPServer(("127.0.0.1", 0), OverHttp) as over_http:
        ports = {"grpc": over_grpc.add_insecure_port("127.0.0.1:0")}
        port = ports.get(request.param, over_http.server_port)
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"http://127.0.0.1:{port}")
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", request.param)
        over_grpc.start()
        threading.Thread(target=over_http.serve_forever).start()
        yield received
        over_http.shutdown()
        over_grpc.stop(0)


def parent(trace, sampled=1):
    return {"traceparent": f"00-{trace * 32}-{'b' * 16}-0{sampled}"}


def test_a_callers_trace_goes_on_through_each_stage(received, store, images, monkeypatch):
    monkeypatch.setenv("OTEL_SERVICE_NAME", "pictures")
    with serving(store.root, grpc_port=0) as server:
        server.http.post("/encode", content=PNG, headers=parent("1"))
        with triton.InferenceServerClient(server.grpc) as client:
            x = triton.InferInput("x", images.shape, "UINT8").set_data_from_numpy(images)
            client.infer("shapes", [x], headers=parent("2"))
        server.http.post("/encode", content=PNG, headers=parent("3", sampled=0))
        server.http.get("/healthz")
    spans = [span for batch in received for scope in batch.scope_spans for span in scope.spans]
    assert {span.trace_id.hex() for span in spans} == {"1" * 32, "2" * 32}
    assert "pictures" in str(received[0].resource)
    for trace, route in (("1", "/encode"), ("2", "/ModelInfer")):
        *stages, request = (span for span in spans if span.trace_id.hex() == trace * 32)
        assert request.name.endswith(route)
        assert request.parent_span_id.hex() == "b" * 16
        assert "shapes:1" in str(request.attributes)
        assert [(s.name, s.parent_span_id) for s in stages] == [
            (n, request.span_id) for n in STAGES
        ]
        times = [time for s in stages for time in (s.start_time_unix_nano, s.end_time_unix_nano)]
        times = [request.start_time_unix_nano, *times, request.end_time_unix_nano]
        assert times == sorted(times)


def test_an_exporter_that_is_not_there_is_logged_and_the_service_runs(store, monkeypatch):
    monkeypatch.setenv("OTEL_TRACES_EXPORTER", "zipkin")
    with serving(store.root) as server:
        assert encode(server).status_code == 200
        assert "only by OTLP" in server.events("traces are off")[0]["reason"]
