import json
from concurrent.futures import ProcessPoolExecutor

import pytest

import npga
from npga.errors import InputError, ModelError, NotFoundError
from npga.store.versions import Store

FILES = {"manifest.json": b"{}"}


def test_only_a_first_version_becomes_current_and_only_a_first_model_the_default(tmp_path):
    store = Store(tmp_path)
    assert [store.publish(name, FILES) for name in ("z", "z", "a")] == [1, 2, 1]
    assert (store.default(), store.current("z"), store.names()) == ("z", 1, ["a", "z"])
    store.promote("z", 2)
    assert (
        store.locate("z") == store.locate("z:2") == store.locate(tmp_path / "z") == tmp_path / "z/2"
    )
    with pytest.raises(NotFoundError, match="no version 3"):
        store.promote("z", 3)


def test_versions_that_were_copied_in_keep_the_first_current(tmp_path):
    (tmp_path / "m/1").mkdir(parents=True)
    assert Store(tmp_path).publish("m", FILES) == 2
    assert Store(tmp_path).locate(tmp_path / "m") == tmp_path / "m/1"


def test_publishers_at_once_get_different_versions(tmp_path):
    contents = [{"id": b"%d" % i} for i in range(24)]
    with ProcessPoolExecutor(3) as pool:
        versions = list(pool.map(Store(tmp_path).publish, ["m"] * 24, contents))
    assert sorted(versions) == list(range(1, 25))
    assert [{"id": (tmp_path / f"m/{v}/id").read_bytes()} for v in versions] == contents


def test_what_a_killed_publisher_left_is_unseen_and_then_swept_up(tmp_path):
    (tmp_path / ".staging-dead/1").mkdir(parents=True)
    assert Store(tmp_path).names() == []
    Store(tmp_path).publish("m", FILES)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["default", "m"]


@pytest.mark.parametrize(
    "name", ["", "..", "../x", "a/b", "/etc", ".hidden", "default", "a\nb", "a\n", "x" * 65]
)
def test_names_cannot_leave_the_store(tmp_path, name):
    with pytest.raises(InputError, match="cannot name a model"):
        Store(tmp_path).publish(name, FILES)


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        ("model.onnx", lambda data: data[:-1], "model.onnx does not match"),
        ("model.int8.onnx", lambda data: data + b"x", "model.int8.onnx does not match"),
        ("manifest.json", lambda data: data[:50], "not a manifest"),
        ("manifest.json", lambda data: data.replace(b'"margin": 2', b'"margin": 3'), "fingerprint"),
        ("manifest.json", lambda data: data.replace(b'"parts"', b'"bits"'), "wrong or missing"),
        ("manifest.json", lambda _: json.dumps({"format": 3}).encode(), "format 3, newer"),
    ],
)
def test_a_damaged_or_newer_folder_is_refused_with_the_reason(own_store, name, change, cause):
    path = own_store.folder("shapes") / name
    path.write_bytes(change(path.read_bytes()))
    with pytest.raises(ModelError, match=cause):
        npga.load(path.parent)
