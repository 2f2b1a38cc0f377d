import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import npga
from npga.runtime import sessions
from tests.processes import eventually, refusal, serving, succeed
from tests.service.callers import PNG, encode, fault, faulty


def problems(server):
    return server.http.get("/models").json()["problems"]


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


def test_what_is_served_outlasts_lost_pointers_and_a_missing_store(own_store, tmp_path):
    root, away = own_store.root, tmp_path / "away"
    own_store.promote("shapes", 2)

    def serves_on(name, cause):
        eventually(lambda: cause in problems(server).get(name, ""))
        assert encode(server).headers["npga-model"] == "shapes:2"
        assert server.http.get("/readyz").status_code == 200

    with serving(root, poll_seconds=0.02) as server:
        encode(server, "?model=shapes:1")
        root.rename(away)
        serves_on("default", "missing")
        root.mkdir()  # As an unmounted volume leaves it.
        assert encode(server, "?model=shapes:1&part=gain").status_code == 200
        away.replace(root)
        eventually(lambda: not problems(server))

        (root / "default").unlink()
        serves_on("default", "npga promote NAME VERSION --default")
        (root / "shapes/current").write_text("")
        serves_on("shapes", "npga promote shapes VERSION")
        shutil.rmtree(root / "shapes/2")
        serves_on("shapes", "shapes:2 has left the store")
        for name in ("shapes", "rows"):
            shutil.rmtree(root / name)
        serves_on("default", "'shapes', has left the store")

        succeed("promote", "stereo", 1, "--default", "--models", root)
        eventually(lambda: server.http.get("/models").json()["default"] == "stereo")
        assert encode(server, "?model=shapes").status_code == 404


def test_started_without_pointers_it_answers_only_requests_that_say_enough(own_store):
    (own_store.root / "default").unlink()
    (own_store.root / "shapes/current").unlink()
    with serving(own_store.root) as server:
        for query, status in (("", 503), ("?model=shapes", 424)):
            answer = encode(server, query)
            assert (answer.status_code, "npga promote" in answer.text) == (status, True)
        with pytest.raises(npga.UnavailableError, match="npga promote"):
            npga.Client(server.url).encode(PNG)
        assert npga.Client(server.url, "shapes:2").encode(PNG).shape == (1, 32)
        assert server.http.get("/readyz").status_code == 200


def test_a_passing_failure_to_read_is_not_taken_for_damage(own_store, tmp_path):
    with faulty(own_store.root, tmp_path) as server:
        with fault(tmp_path / "disk"):
            own_store.promote("shapes", 2)
            assert "Input/output error" in eventually(lambda: problems(server))["shapes"]
            assert encode(server, "?model=shapes:2").status_code == 503
            assert encode(server, "?part=gain").json()["version"] == 1
        eventually(lambda: encode(server).json()["version"] == 2, 30)


def test_only_the_most_recently_used_pinned_versions_stay_loaded(own_store, tmp_path):
    for version in (3, 4):
        shutil.copytree(own_store.root / "shapes/2", own_store.root / f"shapes/{version}")
    with faulty(own_store.root, tmp_path, pinned_models=2) as server:
        for version in (2, 3, 2, 4, 1):
            assert encode(server, f"?model=shapes:{version}").json()["version"] == version
        with fault(tmp_path / "disk"):
            statuses = [encode(server, f"?model=shapes:{v}").status_code for v in (1, 2, 3, 4)]
    assert statuses == [200, 200, 503, 200]
