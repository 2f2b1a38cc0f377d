from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pytest
from PIL import Image

import npga
from tests.processes import eventually, serving
from tests.samples import saved
from tests.service.callers import NPY, PNG, batch, connect, encode, fault, faulty, head, reply


@pytest.fixture(scope="module")
def faults(tmp_path_factory):
    return tmp_path_factory.mktemp("faults")


@pytest.fixture(scope="module")
def narrow(store, faults):
    with faulty(store.root, faults, queue_rows=64) as server:
        yield server


def admitted(server, stack, rows, sent):
    caller = stack.enter_context(connect(server, sent))
    eventually(lambda: server.metric("npga_queue_rows") == rows)
    return caller


def test_every_route_sheds_load_together_and_recovers_when_callers_leave(narrow, faults):
    with fault(faults / "inference"):
        with ExitStack() as stack:
            for rows in (16, 32, 48, 64):
                admitted(narrow, stack, rows, batch(1))
            for path, sent in (
                ("/encode", PNG),
                ("/classify", PNG),
                ("/v2/models/shapes/infer", bytes(40_000)),
            ):
                answer = narrow.http.post(path, content=sent)
                assert (answer.status_code, answer.headers["retry-after"]) == (429, "1")
            assert narrow.http.get("/healthz").status_code == 200
        eventually(lambda: narrow.metric("npga_queue_rows") == 0)
    assert narrow.metric("npga_queue_bytes") == 0
    assert encode(narrow).status_code == 200


def test_large_requests_leave_room_for_small_ones_and_are_refused_unread(narrow, faults):
    with ExitStack() as stack:
        with fault(faults / "inference"):
            large = admitted(narrow, stack, 40, batch(40))
            assert reply(stack.enter_context(connect(narrow, head(50_000, NPY))))[0] == 429
            small = admitted(narrow, stack, 56, batch(1))
        assert reply(large)[0] == reply(small)[0] == 200


def test_a_request_that_is_alone_fits_though_another_is_arriving(narrow):
    with connect(narrow, head(100) + b"a"), connect(narrow, batch(500)) as caller:
        assert reply(caller)[0] == 200


def test_the_client_retries_overload_and_then_raises_it(narrow, faults, shapes, images):
    refused = 'npga_requests_total{route="/encode",status="429"}'
    with ExitStack() as stack, ThreadPoolExecutor() as pool:
        with fault(faults / "inference"):
            admitted(narrow, stack, 64, batch(64))
            with pytest.raises(npga.OverloadedError):
                npga.Client(narrow.url, retries=0).encode(images)
            before = narrow.metric(refused)
            codes = pool.submit(npga.Client(narrow.url).encode, images)
            eventually(lambda: narrow.metric(refused) > before)
        np.testing.assert_array_equal(codes.result(), shapes.encode(images))


def test_stalled_uploads_give_up_their_memory_when_it_is_short(store):
    with (
        serving(store.root, queue_bytes=1_000_000, body_seconds=600) as server,
        ExitStack() as stack,
    ):
        stalled = [
            stack.enter_context(connect(server, head(200_000) + bytes(100_000))) for _ in range(10)
        ]
        assert reply(stalled[0])[0] == 408
        assert encode(server).status_code == 200


def test_a_large_request_lets_small_ones_by_and_is_dropped_when_its_caller_leaves(server):
    slow, left = saved(Image.new("RGB", (2500, 2500))), 'route="/encode",status="499"'
    request = server.http.build_request("POST", "/encode", files=[("files", slow)] * 2000)
    body, media_type = request.read(), request.headers["content-type"]
    before = server.metric(f"npga_requests_total{{{left}}}")
    with ExitStack() as stack:
        admitted(server, stack, 2000, head(len(body), f"content-type: {media_type}") + body)
        assert server.http.post("/encode", content=slow).status_code == 200
        assert server.metric("npga_queue_rows") >= 2000
    eventually(lambda: server.metric("npga_queue_rows") == 0)
    assert server.metric(f"npga_requests_total{{{left}}}") == before + 1
