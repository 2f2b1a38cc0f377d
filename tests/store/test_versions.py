import errno
import json
import shutil
from concurrent.futures import ProcessPoolExecutor

import pytest

import npga
from npga.errors import InputError, ModelError, NotFoundError
from npga.store.versions import Store
from tests.processes import succeed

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


def published(root, *names):
    store = Store(root)
    for name in names:
        store.publish(name, FILES)
    return store


def lose(pointer, text):
    pointer.unlink() if text is None else pointer.write_text(text)


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.mark.parametrize("text", [None, "", "9\n", "../a"])
def test_a_lost_pointer_among_several_is_an_error_until_a_promotion(tmp_path, text):
    store = published(tmp_path, "a", "a", "b")
    lose(tmp_path / "default", text)
    lose(tmp_path / "a/current", text)
    published(tmp_path, "a", "c")
    with pytest.raises(ModelError, match="npga promote NAME VERSION --default"):
        store.default()
    with pytest.raises(ModelError, match="npga promote a VERSION"):
        store.locate("a")
    assert (store.locate("a:2"), store.locate("b")) == (tmp_path / "a/2", tmp_path / "b/1")
    store.promote("a", 2)
    store.set_default("b")
    assert (store.default(), store.current("a")) == ("b", 2)


@pytest.mark.parametrize("text", [None, "", "9\n"])
def test_a_lone_choice_needs_no_pointer_and_stays_chosen(tmp_path, text):
    store = published(tmp_path, "z")
    lose(tmp_path / "default", text)
    lose(tmp_path / "z/current", text)
    assert (store.default(), store.current("z")) == ("z", 1)
    published(tmp_path, "z", "a")
    assert (store.default(), store.current("z")) == ("z", 1)


def test_the_list_of_models_tells_of_lost_pointers_and_goes_on(own_store):
    (own_store.root / "default").unlink()
    (own_store.root / "shapes/current").unlink()
    listed = succeed("models", "--models", own_store.root).stdout
    assert listed.count("npga promote") == 2
    assert all(reference in listed for reference in ("rows:1", "shapes:1", "shapes:2"))


@pytest.mark.parametrize("deleted", ["m/2", "m"])
def test_a_number_is_never_given_out_again(tmp_path, deleted):
    store = published(tmp_path, "m", "m")
    shutil.rmtree(tmp_path / deleted)
    assert store.publish("m", FILES) == 3
    assert store.current("m") == store.versions("m")[0]


@pytest.mark.parametrize("rolled_back", [False, True])
def test_without_records_the_pointer_counts_as_a_used_number(tmp_path, rolled_back):
    store = published(tmp_path, "m", "m")
    store.promote("m", 2)
    shutil.rmtree(tmp_path / ".issued")
    shutil.rmtree(tmp_path / "m/2")
    if rolled_back:
        store.promote("m", 1)
    assert store.publish("m", FILES) == 3


@pytest.mark.parametrize("name", ["m", "new"])
@pytest.mark.parametrize("step", ["os.fsync", "os.rename"])
def test_a_failed_publish_leaves_the_store_as_it_was(tmp_path, monkeypatch, name, step):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    (tmp_path / "m/1").mkdir(parents=True)
    (tmp_path / "default").write_text("gone\n")
    before = contents(tmp_path)
    monkeypatch.setattr(step, fail)
    with pytest.raises(OSError, match="No space"):
        Store(tmp_path).publish(name, FILES)
    assert contents(tmp_path) == before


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
    assert sorted(path.name for path in tmp_path.iterdir()) == [".issued", "default", "m"]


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
