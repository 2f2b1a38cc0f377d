import os
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import psutil
import pytest
from PIL import Image

from npga.runtime import sessions
from npga_service.settings import Settings
from tests.processes import NPGA, eventually, refusal, serving
from tests.samples import saved
from tests.service.callers import PNG, connect, encode, fault, faulty, head, reply


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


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
        eventually(lambda: server.metric("npga_queue_bytes"))
        server.process.send_signal(signal.SIGTERM)
        eventually(lambda: server.http.get("/readyz").status_code == 503)
        assert encode(server).status_code == 200
        release.set()
        assert in_hand.result().status_code == 200
        assert server.process.wait(60) == 0


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGHUP])
def test_nothing_outlives_the_supervisor(store, tmp_path, number):
    with serving(
        store.root, ["env", "--default-signal", f"TMPDIR={tmp_path}", *NPGA, "serve"]
    ) as server:
        [worker] = server.workers
        encode(server)
        assert server.metric("npga_requests_total") == 1
        assert list(tmp_path.iterdir()) == []  # Nor is there anything for a cleaner to take away.
        server.process.send_signal(number)
        eventually(lambda: has_ended(worker) and server.process.poll() is not None)
        with pytest.raises(ConnectionRefusedError):
            connect(server)


def test_under_nohup_a_hang_up_changes_nothing(store):
    with serving(store.root, ["nohup", *NPGA, "serve"]) as server:
        [worker] = server.workers
        for process in (server.process, worker):
            process.send_signal(signal.SIGHUP)
        with pytest.raises(subprocess.TimeoutExpired):
            server.process.wait(1.5)
        assert encode(server).status_code == 200
        assert server.workers == [worker]


@pytest.mark.parametrize("part", ["inference", "decoding", "loop"])
def test_a_worker_that_hangs_is_replaced(store, tmp_path, part):
    image = saved(Image.new("L", (600, 600)))
    with faulty(store.root, tmp_path, hang_seconds=1.5) as server:
        [worker] = server.workers
        with fault(tmp_path / part), connect(server, head(len(image)) + image):
            eventually(lambda: has_ended(worker))
        assert server.events("worker hung")
        assert encode(server).status_code == 200


def test_a_worker_with_more_than_its_share_of_connections_closes_some(store):
    with serving(store.root, workers=2) as server:
        idle = server.workers[0]
        idle.suspend()
        callers = [connect(server, head(len(PNG)) + PNG) for _ in range(8)]
        assert [reply(caller)[0] for caller in callers] == [200] * 8
        idle.resume()

        def one_is_closed():
            for caller in callers:
                caller.sendall(head(len(PNG)) + PNG)
                if b"connection: close" in caller.recv(1 << 16):
                    return True
            return False

        eventually(one_is_closed)
        for caller in callers:
            caller.close()


def test_a_gpu_that_auto_finds_gets_one_worker(tmp_path):
    with fault(tmp_path / "gpu"), faulty(tmp_path, tmp_path, workers=None) as server:
        [listening] = server.events("listening")
    assert (listening["device"], listening["workers"]) == ("cuda", 1)


def test_the_port_variable_of_a_kubernetes_service_is_passed_over(monkeypatch):
    monkeypatch.setenv("NPGA_PORT", "tcp://127.0.0.1:80")
    assert (Settings.read().port, Settings.read(port=9000).port) == (8000, 9000)


@pytest.mark.parametrize("host", ["127.0.0.1", "::1"])
def test_the_probe_finds_a_service_of_either_family(store, host):
    try:
        socket.create_server((host, 0), family=socket.getaddrinfo(host, 0)[0][0]).close()
    except OSError:
        pytest.skip("this machine has no such address")
    with serving(store.root, [*NPGA, "serve", "--host", host]) as server:
        probe = [sys.executable, "-m", "npga_service.probe"]
        environment = os.environ | {"NPGA_PORT": str(server.http.base_url.port)}
        assert subprocess.call(probe, env=environment) == 0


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
