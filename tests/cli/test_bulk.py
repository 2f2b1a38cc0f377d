import csv
import json
import resource
import signal

import numpy as np
import pandas as pd
import pytest

import npga
from tests import samples
from tests.processes import refusal, run, succeed


@pytest.fixture(autouse=True)
def _in_store(store, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("NPGA_MODELS", str(store.root))


def test_each_output_format_traces_every_row_to_its_file_and_model(tmp_path, shapes):
    folder = samples.write_folder(tmp_path / "pictures", 600)
    for name in ("a.npy", "b.parquet", "c.csv"):
        succeed("encode", "shapes", folder, "--out", name, "--part", "label", "--device", "cpu")
    index, parquet, text = (
        pd.read_csv("a.rows.csv"),
        pd.read_parquet("b.parquet"),
        pd.read_csv("c.csv"),
    )
    expected = shapes.encode([folder / name for name in index["image"]], part="label")
    assert len(set(index["image"])) == 600
    for codes in (np.load("a.npy"), np.stack(parquet["code"]), text.filter(like="code_")):
        np.testing.assert_allclose(codes, expected, atol=1e-6)
    for table in (index, parquet, text):
        assert list(table["image"]) == list(index["image"])
        assert list(table["row"]) == list(range(1, 601))
        assert set(zip(table["model"], table["fingerprint"], strict=True)) == {
            ("shapes:1", shapes.fingerprint)
        }


def test_labels_come_back_as_typed_but_never_as_formulas(tmp_path):
    samples.write_table(tmp_path / "t.csv", {"id": ["@a", "-5", *"cdef"]} | samples.rows(6)[1])
    succeed("classify", "rows", "t.csv", "--out", "out.csv")
    succeed("classify", "rows", "t.csv", "--out", "out.parquet")
    succeed("classify", "rows", "t.csv", "--out", "out.npy")
    written = list(csv.DictReader((tmp_path / "out.csv").read_text("utf-8").splitlines()))
    assert [row["label"] for row in written][:4] == ["01", "NA", "1.0", "'=1+1"]
    assert [row["id"] for row in written][:2] == ["'@a", "-5"]
    assert list(pd.read_parquet("out.parquet")["label"]) == list(samples.AWKWARD)
    np.testing.assert_allclose(
        np.load("out.npy"), npga.load("rows").probabilities(samples.rows(6)[0]), atol=1e-6
    )


@pytest.mark.parametrize(
    ("data", "kept", "out"),
    [
        ("a.rows.csv", "a.rows.csv", "a.npy"),
        ("test.csv", "a.rows.csv", "a.npy"),
        (".", "test.csv", "test.csv"),
        (".", "train.csv", "train.csv"),
    ],
)
def test_no_output_replaces_a_users_table(tmp_path, data, kept, out):
    for name in ("a.rows.csv", "train.csv", "test.csv"):
        samples.write_table(tmp_path / name, samples.rows(6)[1])
    before = (tmp_path / kept).read_bytes()
    assert kept in refusal("encode", "rows", data, "--out", out)
    assert (tmp_path / kept).read_bytes() == before


def test_an_identifier_may_be_named_like_one_of_our_columns(tmp_path):
    names = {"probability_id": list("uvwxyz")}
    samples.write_table(tmp_path / "t.csv", names | samples.rows(6)[1])
    for _ in range(2):
        succeed("classify", "rows", "t.csv", "--out", "out.npy")
    assert np.load("out.npy").shape == (6, 6)
    assert list(pd.read_csv("out.rows.csv")["input_probability_id"]) == list("uvwxyz")


@pytest.mark.parametrize("out", ["o.parquet", "o.csv", "o.npy"])
def test_a_full_disk_is_one_message_and_leaves_nothing(tmp_path, monkeypatch, out):
    def fill_at_8_kb():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (8000, 8000))

    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    np.savez(tmp_path / "t.npz", x=samples.rows(40_000)[0])
    message = refusal("encode", "rows", "t.npz", "--out", out, preexec_fn=fill_at_8_kb)
    assert message.endswith("File too large")
    assert [path.name for path in tmp_path.iterdir()] == ["t.npz"]


def test_broken_files_are_listed_at_once_and_the_next_run_goes_on_from_there(tmp_path, shapes):
    folder = samples.write_folder(tmp_path / "pictures", 600)
    whole = (folder / "down/0001.png").read_bytes()
    for name in ("across/0000.png", "down/0001.png", "ring/0599.png"):
        (folder / name).write_bytes(whole[:200])
    command = ("encode", "shapes", "pictures", "--out", "out.npy")
    assert run(*command).stderr.splitlines() == [
        "error: 3 of the images cannot be read; mend them, or say --skip-broken:",
        "  pictures/across/0000.png: the image is damaged or cut short",
        "  pictures/down/0001.png: the image is damaged or cut short",
        "  pictures/ring/0599.png: the image is damaged or cut short",
    ]
    (folder / "across/0000.png").unlink()
    for name in ("down/0001.png", "ring/0002.png"):  # One is mended, and one is replaced.
        (folder / name).write_bytes(whole)
    said = succeed(*command, "--skip-broken").stderr
    assert "an earlier run has done 597 samples" in said
    assert "Skipped pictures/ring/0599.png" in said
    names = pd.read_csv("out.rows.csv")["image"]
    assert len(names) == 598
    np.testing.assert_allclose(
        np.load("out.npy"), shapes.encode([folder / n for n in names]), atol=1e-5
    )
    assert "earlier run" not in succeed(*command, "--skip-broken").stderr


def test_a_skipped_row_leaves_the_others_their_numbers(tmp_path):
    samples.write_folder(tmp_path / "elsewhere", 3)
    samples.write_table(tmp_path / "t.csv", {"id": ["0000", "absent", "0002"]})
    succeed(
        "classify", "shapes", "t.csv", "--images", "elsewhere", "--skip-broken", "--out", "o.csv"
    )
    written = pd.read_csv("o.csv", dtype=str)[["row", "id", "label"]]
    assert written.to_numpy().tolist() == [["1", "0000", "across"], ["3", "0002", "ring"]]


def test_a_late_failure_leaves_the_old_output_and_nothing_else(tmp_path):
    (samples.write_folder(tmp_path / "pictures", 600) / "ring/zz.png").write_bytes(b"")
    (tmp_path / "out.npy").write_text("old")
    assert "ring/zz.png" in refusal("encode", "shapes", "pictures", "--out", "out.npy")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out.npy", "pictures"]
    assert (tmp_path / "out.npy").read_text() == "old"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["encode", "shapes", "wrong.npz", "--out", "o.npy"], "but the model takes (N, 20, 20, 3)"),
        (["encode", "rows", "t.csv", "--out", "t.csv"], "would overwrite the data"),
        (["encode", "rows", "t.csv", "--out", "a.csv", "--out", "b.csv"], "--out is given 2 times"),
        (["encode", "rows", "t.csv", "--out", "o.txt"], "must end in"),
        (["encode", "rows", "t.csv", "--out", "absent/o.csv"], "absent/o.csv: No such file"),
        (["encode", "rows", "t.csv", "--out", "o.csv", "--part", "x"], "its parts are 'label'"),
        (["evaluate", "absent", "t.csv"], "neither a model folder nor a model"),
        (["evaluate", "rows:7", "t.csv"], "no version 7"),
        (["evaluate", "shapes", "t.csv"], "no column 'image'"),
    ],
)
def test_a_mistake_is_one_message(tmp_path, arguments, cause):
    np.savez(tmp_path / "wrong.npz", x=np.zeros((3, 7, 7), np.uint8))
    samples.write_table(tmp_path / "t.csv", samples.rows(6)[1])
    assert cause in refusal(*arguments)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["t.csv", "wrong.npz"]


def test_evaluate_skips_unlabelled_rows_and_counts_unknown_classes_as_wrong(tmp_path):
    columns = samples.rows(12)[1]
    columns["label"][:3] = ["", "", "other"]
    result = json.loads(
        succeed(
            "evaluate", "rows", samples.write_table(tmp_path / "t.csv", columns), "--json"
        ).stdout
    )
    assert (result["accuracy"], result["count"], result["unknown_classes"]) == (0.9, 10, ["other"])
    assert 0 < result["factor_errors"]["angle"] < 15


def test_a_local_ray_cluster_gives_the_local_codes(tmp_path):
    pytest.importorskip("ray")
    samples.write_folder(tmp_path / "pictures", 600)
    succeed("encode", "shapes", "pictures", "--out", "here.parquet")
    succeed("encode", "shapes", "pictures", "--out", "ray.parquet", "--ray", "local")
    pd.testing.assert_frame_equal(pd.read_parquet("ray.parquet"), pd.read_parquet("here.parquet"))
