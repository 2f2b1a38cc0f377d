"""A model that is dear to run. The faulty server takes 10 ms for each of its samples."""

import json
import select
import shutil
import signal
from contextlib import ExitStack

import numpy as np
import pytest

import npga
from npga.machine import cpu_count
from tests.processes import eventually
from tests.samples import saved
from tests.service.callers import PNG, batch, connect, encode, fault, faulty, reply


def with_cost(store, root, cost):
    manifest = shutil.copytree(store.folder("shapes"), root / "dear/1") / "manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"cost": cost}))
    return root


@pytest.fixture
def dear(store, tmp_path):
    return with_cost(store, tmp_path / "models", {"decoding_ms": 375, "inference_ms": 125})


def held(server, stack, rows):
    before = server.metric("npga_queue_seconds")
    caller = stack.enter_context(connect(server, batch(rows)))
    eventually(lambda: server.metric("npga_queue_seconds") > before)
    return caller


def let_one_by(switch):
    (ticket := switch.with_suffix(".once")).touch()
    eventually(lambda: not ticket.exists())


def test_a_request_that_could_not_finish_in_time_is_told_how_much_to_send(dear, tmp_path):
    with faulty(dear, tmp_path, queue_seconds=16) as server:
        files = server.http.post("/encode", files=[("files", PNG)] * 17)
        assert files.status_code == 413
        assert files.json()["detail"] == (
            "17 items would take dear:1 about 8.5 seconds, over the limit of 8 for a request; "
            "send at most 16 at a time"
        )
        assert server.http.post("/encode", files=[("files", PNG)] * 16).status_code == 200
        for rows, status in ((64, 200), (65, 413)):  # Arrays need no decoding.
            with connect(server, batch(rows)) as caller:
                assert reply(caller)[0] == status
        assert len(npga.Client(server.url).encode(np.zeros((65, 20, 20, 3), np.uint8))) == 65


def test_the_queue_is_bounded_in_seconds_and_keeps_room_for_small_requests(dear, tmp_path):
    with faulty(dear, tmp_path, queue_seconds=16) as server, ExitStack() as stack:
        with fault(tmp_path / "inference"):
            callers = [held(server, stack, 48) for _ in range(2)]
            assert server.metric("npga_queue_seconds") == 12
            refused = server.http.post("/encode", files=[("files", PNG)] * 2)
            assert (refused.status_code, refused.headers["retry-after"]) == (429, "6")
            callers.append(held(server, stack, 1))
        assert [reply(caller)[0] for caller in callers] == [200] * 3
        assert server.metric("npga_queue_seconds") == 0


def test_a_small_request_waits_for_one_slice_of_the_large_ones(dear, tmp_path):
    with faulty(dear, tmp_path) as server, ExitStack() as stack:
        with fault(tmp_path / "inference"):
            large = [held(server, stack, 8) for _ in range(20)]
            small = held(server, stack, 1)
            for _ in range(2):  # The slice in hand, and the next.
                let_one_by(tmp_path / "inference")
            assert reply(small)[0] == 200
        assert [reply(caller)[0] for caller in large] == [200] * 20


def test_the_estimate_follows_what_the_worker_measures(store, tmp_path):
    root = with_cost(store, tmp_path / "models", None)
    with faulty(root, tmp_path) as server, ExitStack() as stack:
        assert {encode(server).status_code for _ in range(30)} == {200}
        with fault(tmp_path / "inference"):
            held(server, stack, 100)
            assert server.metric("npga_queue_seconds") >= 1


def test_a_long_request_outlasts_the_watchdog_and_a_stop(store, tmp_path):
    root = with_cost(store, tmp_path / "models", {"decoding_ms": 0, "inference_ms": 50})
    with faulty(root, tmp_path, hang_seconds=2) as server, ExitStack() as stack:
        caller = held(server, stack, 300)
        server.process.send_signal(signal.SIGTERM)
        assert reply(caller)[0] == 200
        assert server.process.wait(60) == 0


def test_a_dear_model_gets_one_worker_whose_lanes_share_a_request(dear, tmp_path, shapes, images):
    files = [("files", saved(image)) for image in images]
    with faulty(dear, tmp_path, workers=None, threads=None) as server:
        assert server.events("listening")[0]["workers"] == -(-cpu_count() // 8)
    with faulty(dear, tmp_path, threads=3) as server, ExitStack() as stack:
        codes = server.http.post("/encode", files=files).json()["codes"]
        np.testing.assert_allclose(codes, shapes.encode(images), atol=1e-6)
        files[5] = files[9] = ("files", b"junk")
        assert server.http.post("/encode", files=files).json()["index"] == 5
        with fault(tmp_path / "inference"):
            stuck, passing = held(server, stack, 1), held(server, stack, 1)
            let_one_by(tmp_path / "inference")
            assert len(select.select([stuck, passing], [], [], 60)[0]) == 1


def test_a_loaded_dear_model_keeps_its_inputs_order(dear, shapes, images):
    model = npga.load("dear", models=dear, threads=3, device="cpu")
    np.testing.assert_allclose(model.encode(images), shapes.encode(images), atol=1e-6)
