import shutil
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import psutil
import pytest

import npga
from npga.runtime import sessions
from tests.processes import eventually, refusal, serving, succeed
from tests.samples import pictures, saved

PNG = saved(pictures(1)[0][0])


def encode(server, query=""):
    """On a connection of its own, so that any worker may get it."""
    return server.http.post(f"/encode{query}", content=PNG, headers={"connection": "close"})


def test_a_promotion_reaches_every_worker_without_a_failed_or_mislabelled_answer(own_store):
    expected = {v: npga.load(own_store.folder("shapes", v)).encode(PNG) for v in (1, 2)}
    done = threading.Event()

    def call(server):
        versions = set()
        while not done.is_set():
            answer = encode(server)
            versions.add(version := answer.json()["version"])
            assert answer.headers["npga-model"] == f"shapes:{version}"
            np.testing.assert_allclose(answer.json()["codes"], expected[version], atol=1e-6)
        return versions

    with serving(own_store.root, workers=2) as server, ThreadPoolExecutor(4) as pool:
        callers = [pool.submit(call, server) for _ in range(4)]
        try:
            succeed("promote", "shapes", 2, "--models", own_store.root)
            eventually(lambda: sum(e["version"] == 2 for e in server.events("serving")) == 2)
            assert {encode(server).json()["version"] for _ in range(20)} == {2}
        finally:
            done.set()
        assert set.union(*(caller.result() for caller in callers)) == {1, 2}
        assert encode(server, "?model=shapes:1").json()["version"] == 1


def test_a_damaged_version_is_refused_and_the_old_one_serves_on_until_it_is_mended(own_store):
    graph = own_store.folder("shapes", 2) / "model.onnx"
    whole = graph.read_bytes()
    graph.write_bytes(whole[:100])
    assert "model.onnx does not match" in refusal(
        "promote", "shapes", 2, "--models", own_store.root
    )
    with serving(own_store.root) as server:
        own_store.promote("shapes", 2)
        problems = eventually(lambda: server.http.get("/models").json()["problems"])
        assert "model.onnx does not match" in problems["shapes"]
        assert encode(server).json()["version"] == 1
        assert encode(server, "?model=shapes:2").status_code == 424
        graph.write_bytes(whole)
        eventually(lambda: encode(server).json()["version"] == 2)


def test_an_empty_store_is_unready_until_a_model_appears(store, tmp_path):
    with serving(tmp_path, precision="float32") as server:
        assert [server.http.get(path).status_code for path in ("/healthz", "/readyz")] == [200, 503]
        assert encode(server).status_code == 503
        shutil.copytree(store.root / "shapes", tmp_path / "shapes")
        eventually(lambda: server.http.get("/readyz").status_code == 200)
        about = server.http.get("/models/shapes").json()
        assert (about["precision"], about["versions"], about["default"]) == (
            "float32",
            [1, 2],
            True,
        )
        assert about["provider"] == sessions.choose_provider("auto")


def test_metrics_add_up_across_workers_and_a_killed_worker_is_replaced(store):
    counted = 'npga_requests_total{route="/encode",status="200"}'
    with serving(store.root, workers=2) as server:
        for running, paused in (server.workers, server.workers[::-1]):
            paused.suspend()
            assert [encode(server).status_code for _ in range(5)] == [200] * 5
            assert running.is_running()
            paused.resume()
        eventually(lambda: server.metric(counted) == server.metric("npga_batch_rows_sum") == 10)
        assert server.metric('npga_batch_rows_bucket{le="1.0"}') == 10
        for worker in server.workers:
            worker.kill()
        eventually(lambda: len(server.events("worker started")) == 4)
        with httpx.Client(base_url=server.url) as server.http:
            assert encode(server).status_code == 200
            eventually(lambda: server.metric(counted) == 11)


def test_sigterm_goes_unready_answers_what_is_in_hand_and_exits(store):
    release = threading.Event()

    def slowly():
        yield PNG[:50]
        release.wait(60)
        yield PNG[50:]

    with serving(store.root, drain_seconds=3) as server, ThreadPoolExecutor() as pool:
        in_hand = pool.submit(httpx.post, f"{server.url}/encode", content=slowly(), timeout=60)
        eventually(lambda: server.metric("npga_queue_rows"))
        server.process.send_signal(signal.SIGTERM)
        eventually(lambda: server.http.get("/readyz").status_code == 503)
        assert encode(server).status_code == 200
        release.set()
        assert in_hand.result().status_code == 200
        assert server.process.wait(60) == 0


def test_workers_do_not_outlive_a_killed_supervisor(store):
    with serving(store.root) as server:
        [worker] = server.workers
        server.process.kill()
        eventually(lambda: not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE)


def test_what_stops_a_start_is_one_message(server, store, tmp_path, monkeypatch):
    assert "no model store" in refusal("serve", "--models", tmp_path / "absent")
    assert "already in use" in refusal(
        "serve", "--models", store.root, "--port", httpx.URL(server.url).port
    )
    monkeypatch.setenv("NPGA_MAX_ITEMS", "many")
    assert "NPGA_MAX_ITEMS" in refusal("serve", "--models", store.root)


@pytest.mark.skipif(sessions.choose_provider("auto") == sessions.CUDA, reason="CUDA works here")
def test_cuda_that_cannot_be_had_refuses_to_start(store):
    assert "CUDA" in refusal("serve", "--models", store.root, "--device", "cuda", "--port", 0)
