import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Event

import grpc
import numpy as np
import pytest
import tritonclient.grpc as triton
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub
from tritonclient.grpc import service_pb2, service_pb2_grpc
from tritonclient.utils import InferenceServerException

import npga
from tests.processes import eventually, refusal, serving
from tests.samples import rows, saved
from tests.service.callers import fault, faulty

KEY = {"authorization": "Bearer secret"}
INFER = "/inference.GRPCInferenceService/ModelInfer"


@pytest.fixture(scope="module")
def server(store):
    limits = {"max_items": 300, "max_body_bytes": 1 << 20, "body_seconds": 2}
    with serving(store.root, grpc_port=0, workers=2, api_key="secret", **limits) as server:
        server.http.headers.update(KEY)
        yield server


@pytest.fixture
def client(server):
    with triton.InferenceServerClient(server.grpc) as client:
        yield client


@pytest.fixture
def channel(server):
    with grpc.insecure_channel(server.grpc) as channel:
        yield channel


def tensor(array, datatype="UINT8"):
    return [triton.InferInput("x", list(array.shape), datatype).set_data_from_numpy(array)]


@contextmanager
def refused(code, message):
    with pytest.raises(InferenceServerException, match=message) as raised:
        yield
    assert raised.value.status() == f"StatusCode.{code}"


def health(channel):
    return HealthStub(channel).Check(HealthCheckRequest()).status


def test_health_needs_no_key_and_all_else_does(client, channel, images):
    assert client.is_server_live()
    assert client.is_server_ready()
    assert health(channel) == HealthCheckResponse.SERVING
    with refused("UNAUTHENTICATED", "API key"):
        client.get_model_metadata("shapes")
    with refused("UNAUTHENTICATED", "API key"):
        client.infer("shapes", tensor(images), headers={"authorization": "Bearer wrong"})


def test_metadata_is_that_of_http(client, server):
    assert client.get_server_metadata(KEY).version == npga.__version__
    assert [client.is_model_ready("shapes", v, KEY) for v in ("", "2", "3")] == [True, True, False]
    about = client.get_model_metadata("shapes", headers=KEY)
    assert about == service_pb2.ModelMetadataResponse(**server.http.get("/v2/models/shapes").json())


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_all_outputs_come_by_default(client, server, shapes, images, compression):
    batch = np.tile(images, (25, 1, 1, 1))
    result = client.infer(
        "shapes", tensor(batch), request_id="7", headers=KEY, compression_algorithm=compression
    )
    assert (result.get_response().id, result.get_response().model_version) == ("7", "1")
    np.testing.assert_allclose(result.as_numpy("codes"), shapes.encode(batch), atol=1e-6)
    labels = [label.decode() for label in result.as_numpy("label")]
    assert labels == [prediction["label"] for prediction in shapes.classify(batch)]
    eventually(lambda: server.metric(f'npga_requests_total{{route="{INFER}",status="200"}}'))


def test_files_go_as_bytes_to_a_pinned_version(client, store, images):
    model = npga.load("shapes:2", models=store.root, device="cpu")
    result = client.infer(
        "shapes",
        tensor(np.array([saved(image) for image in images], dtype=object), "BYTES"),
        "2",
        [triton.InferRequestedOutput("codes")],
        headers=KEY | {"npga-fingerprint": model.fingerprint},
    )
    np.testing.assert_allclose(result.as_numpy("codes"), model.encode(images), atol=1e-6)
    assert result.as_numpy("label") is None


def test_values_may_be_listed_as_kserve_sends_them(channel, store):
    x, model = rows(6)[0], npga.load("rows", models=store.root, device="cpu")
    given = {"name": "x", "datatype": "FP32", "shape": x.shape}
    request = service_pb2.ModelInferRequest(
        model_name="rows", inputs=[given | {"contents": {"fp32_contents": x.ravel()}}]
    )
    infer = service_pb2_grpc.GRPCInferenceServiceStub(channel).ModelInfer
    answer, call = infer.with_call(request, metadata=list(KEY.items()))
    codes = triton.InferResult(answer).as_numpy("codes")
    np.testing.assert_allclose(codes, model.encode(x), atol=1e-6)
    assert dict(call.trailing_metadata())["npga-fingerprint"] == model.fingerprint


def test_refusals_name_their_cause(client, images):
    with refused("NOT_FOUND", "no model 'absent'"):
        client.infer("absent", tensor(images), headers=KEY)
    with refused("INVALID_ARGUMENT", "the model takes"):
        client.infer("shapes", tensor(images[:, :5]), headers=KEY)
    with refused("INVALID_ARGUMENT", "classification"):
        top = [triton.InferRequestedOutput("probabilities", class_count=2)]
        client.infer("shapes", tensor(images), outputs=top, headers=KEY)
    with refused("FAILED_PRECONDITION", "not comparable"):
        client.infer("shapes", tensor(images), headers=KEY | {"npga-fingerprint": "other"})
    for count, message in ((301, "300 items"), (900, "larger than max")):
        with refused("RESOURCE_EXHAUSTED", message):
            client.infer("shapes", tensor(np.zeros((count, 20, 20, 3), np.uint8)), headers=KEY)


def test_junk_and_silence_are_refused_and_others_are_answered(channel, client, images):
    with pytest.raises(grpc.RpcError, match="not one of the Open Inference Protocol"):
        channel.unary_unary(INFER)(b"\xff\xff", metadata=list(KEY.items()))
    end, stream = Event(), channel.stream_unary(INFER)
    silent = [stream.future(iter(end.wait, True), metadata=list(KEY.items())) for _ in range(20)]
    assert len(client.infer("shapes", tensor(images), headers=KEY).as_numpy("codes")) == 12
    assert {call.exception().details() for call in silent} == {"the message took over 2 seconds"}
    end.set()


def test_a_second_service_cannot_share_the_port(server, store):
    port = server.grpc.rpartition(":")[2]
    message = refusal("serve", "--models", store.root, "--port", 0, "--grpc-port", port)
    assert f"cannot listen on {server.grpc}" in message


def test_the_queue_is_shared_and_a_stop_finishes_what_is_in_hand(store, tmp_path, images):
    with (
        faulty(store.root, tmp_path, grpc_port=0, queue_rows=16, drain_seconds=2) as server,
        triton.InferenceServerClient(server.grpc) as client,
        grpc.insecure_channel(server.grpc) as channel,
        ThreadPoolExecutor() as pool,
    ):
        with fault(tmp_path / "inference"):
            held = pool.submit(client.infer, "shapes", tensor(images))
            eventually(lambda: server.metric("npga_queue_rows") == 16)
            assert server.http.post("/encode", content=saved(images[0])).status_code == 429
            with refused("UNAVAILABLE", "at capacity"):
                client.infer("shapes", tensor(images))
            server.process.send_signal(signal.SIGTERM)
            for answer in HealthStub(channel).Watch(HealthCheckRequest()):
                if answer.status == HealthCheckResponse.NOT_SERVING:
                    break
            eventually(lambda: channel_is_refused(server))
        assert len(held.result().as_numpy("codes")) == 12
        channel.close()
        assert server.process.wait(60) == 0


def channel_is_refused(server):
    with grpc.insecure_channel(server.grpc, [("grpc.use_local_subchannel_pool", 1)]) as channel:
        return HealthStub(channel).Check.future(HealthCheckRequest()).exception()
