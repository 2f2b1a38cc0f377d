"""Every command on every kind of model: a number, an angle, several labels, none, a backbone."""

import json
import re

import numpy as np
import pandas as pd
import pytest

import npga
from npga.cli.tables import beside
from npga.inputs.opening import open_path
from npga.inputs.sources import Columns
from npga.store.manifest import read_manifest
from npga.store.versions import Store
from npga.training.data.loading import load_dataset
from npga.training.export.plain import export_backbone
from npga.training.like import columns_like
from tests import backbones, samples
from tests.processes import ROOT, refusal, succeed
from tests.recipes import DENSE, fitted

KINDS = {
    "number": Columns(label="size", ignore=("label", "angle")),
    "angle": Columns(label="angle:periodic=360", ignore=("label", "size")),
    "several": Columns(label="label", more_labels=("size", "angle:periodic=360")),
    "codes": Columns(unlabelled="no-label", factors=("size",), ignore=("angle",)),
}


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """A model of each kind. `usual` has seen only rings, and `tracked` a site that tells."""
    home = tmp_path_factory.mktemp("kinds")
    store = Store(home / "models")

    def train(name, path, columns):
        data = load_dataset(open_path(home / path, "train"), columns)
        store.publish(name, fitted(data, DENSE, folds=5).files)

    samples.write_table(home / "train.csv", samples.rows(240)[1])
    samples.write_table(home / "test.csv", samples.rows(60, seed=1)[1])
    for name, columns in KINDS.items():
        train(name, "train.csv", columns)
    sites = np.where(np.arange(240) % 6 < 2, "north", ["north", "south", "south", "south"] * 60)
    samples.write_table(home / "sites.csv", samples.rows(240)[1] | {"site": sites})
    train("tracked", "sites.csv", Columns(factors=("site",), ignore=("size", "angle")))
    samples.write_folder(home / "pictures", 60, seed=1)
    train(
        "usual", samples.write_folder(home / "all", 450) / "ring", Columns(unlabelled="one-class")
    )
    store.publish("plain", export_backbone(backbones.saved(backbones.vit(), home / "vit")).files)
    return home


@pytest.fixture(autouse=True)
def _at_home(home, monkeypatch):
    monkeypatch.chdir(home)


def as_json(*arguments):
    return json.loads(succeed(*arguments, "--json").stdout)


def test_the_store_lists_each_kind_by_its_own_figure():
    lines = {line.split(":")[0]: line for line in succeed("models").stdout.splitlines()}
    assert "held-out mean absolute error" in lines["angle"]
    assert "held-out accuracy" in lines["several"]
    assert "no label" in lines["usual"]
    assert "as published" in lines["plain"]


@pytest.mark.parametrize(
    ("model", "key"), [("several", None), ("angle", "label"), ("codes", "novelty")]
)
def test_every_bulk_format_has_the_answer_and_its_novelty(tmp_path, model, key):
    for name in ("a.npy", "b.parquet", "c.csv"):
        succeed("classify", model, "test.csv", "--out", tmp_path / name, "--novelty", 0.5)
    expected = pd.DataFrame(npga.load(model).classify(pd.read_csv("test.csv"), novelty=0.5))
    assert 15 < expected["known"].sum() < 45
    texts = [pd.read_csv(tmp_path / name) for name in ("a.rows.csv", "c.csv")]
    for table in (*texts, pd.read_parquet(tmp_path / "b.parquet")):
        assert list(table["known"]) == list(expected["known"])
        np.testing.assert_allclose(table[key or "novelty"], expected[key or "novelty"], atol=1e-3)
        if model == "several":
            np.testing.assert_allclose(table["label_size"], expected["labels"].str["size"], 1e-5)
    if key:
        np.testing.assert_allclose(np.load(tmp_path / "a.npy"), expected[key], atol=1e-3)


def test_each_label_is_evaluated_on_the_rows_that_have_it(tmp_path):
    truth = pd.read_csv("test.csv", keep_default_na=False).drop(columns="angle")
    truth.loc[:9, "size"] = None
    truth.to_csv(data := tmp_path / "t.csv", index=False)
    found = as_json("evaluate", "several", data, "--report", tmp_path / "page.html")
    said = pd.DataFrame(npga.load("several").classify(truth))["labels"].str["size"]
    assert list(found["labels"]) == ["label", "size"]
    assert (found["count"], found["accuracy"], found["labels"]["size"]["count"]) == (60, 1, 50)
    error = (said - truth["size"]).abs().mean()
    assert found["labels"]["size"]["mean_absolute_error"] == pytest.approx(error, rel=1e-3)
    assert "mean absolute error in size" in (tmp_path / "page.html").read_text()
    assert "== 'size' ==\nmean absolute error" in succeed("evaluate", "several", data).stdout


def test_the_threshold_decides_what_is_unknown():
    usual, strict = (as_json("evaluate", "angle", "test.csv", *n) for n in ((), ("--novelty", 0.3)))
    assert usual["mean_absolute_error"] == strict["mean_absolute_error"] < 20
    assert usual["unknown"] < 0.2 < 0.5 < strict["unknown"]
    compared = as_json("compare", "angle", "angle", "test.csv", "--novelty", 0.3)
    assert compared["figures"]["unknown"]["first"] == pytest.approx(strict["unknown"])


def test_a_model_with_no_label_is_judged_on_what_it_knows(tmp_path):
    found = as_json("evaluate", "usual", "pictures", "--report", tmp_path / "page.html")
    unknown = {name: own["unknown"] for name, own in found["per_factor"]["label"].items()}
    assert unknown["ring"] < 0.2 < 0.6 < min(unknown["across"], unknown["down"])
    assert re.search(
        r"<strong>down/\d+.png</strong><br>novelty", (tmp_path / "page.html").read_text()
    )
    assert re.search(r"^unknown \S+ on 60 rows", succeed("evaluate", "usual", "pictures").stdout)
    assert re.search(r"ring +20 ", succeed("compare", "usual", "usual", "pictures").stdout)


def test_models_are_compared_on_the_labels_that_they_share():
    figure = as_json("compare", "several", "number", "test.csv")["figures"]["mean_absolute_error"]
    assert figure["second"] == pytest.approx(
        as_json("evaluate", "number", "test.csv")["mean_absolute_error"]
    )
    said = succeed("compare", "several", "several", "test.csv").stdout
    assert re.findall("== (.*) ==", said) == ["'label'", "'size'", "'angle'"]


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("evaluate plain pictures", "gives only codes"),
        ("compare usual plain pictures", "gives only codes"),
        ("classify plain pictures --out out.csv", "gives only codes"),
        ("compare number angle test.csv", "'size' (continuous) and 'angle' (periodic=360)"),
        ("compare codes number test.csv", "no label and 'size'"),
        ("classify angle test.csv --out out.csv --novelty 95", "from 0 to 1"),
        ("evaluate angle test.csv --novelty nan", "from 0 to 1"),
        (f"evaluate {ROOT}/tests/fixtures/format-1/shapes/1 pictures --novelty 1", "no novelty"),
    ],
)
def test_what_a_model_cannot_do_is_refused(command, cause):
    assert cause in refusal(*command.split())


@pytest.mark.parametrize("name", KINDS)
def test_like_gives_every_column_its_role_again(home, name):
    manifest, source = (
        read_manifest(home / "models" / name / "1"),
        open_path(home / "test.csv", "test"),
    )
    data = load_dataset(source, columns_like(manifest, source, Columns()))
    assert data.roles == manifest.roles
    assert tuple(label.target for label in data.labels if data.has_label) == manifest.labels


@pytest.mark.parametrize("asked", [Columns(label="size"), Columns(unlabelled="no-label")])
def test_like_makes_no_feature_of_a_label_that_is_dropped(home, asked):
    manifest, source = (
        read_manifest(home / "models/several/1"),
        open_path(home / "test.csv", "test"),
    )
    assert load_dataset(source, columns_like(manifest, source, asked)).spec.columns == tuple(
        "abcdefghi"
    )


def test_a_new_version_is_shown_beside_the_current_one_whatever_they_predict(home):
    found = {path.parent.name: read_manifest(path) for path in home.glob("models/*/1")}
    said = {(a, b): beside(found[a], found[b], [a, b]) for a in found for b in found}
    assert re.search(r"size( +mean absolute error \S+){2}\n", said["several", "number"])
    assert re.search(r"label +accuracy \S+ +-\n", said["several", "number"])
    assert said["plain", "usual"] == ""
    worse = {"mean_absolute_error": 9, "interval": [8, 10]}
    assert "WORSE" in beside(
        found["number"], found["number"].model_copy(update={"metrics": worse}), "ab"
    )


def test_a_number_is_retrained_like_itself(tmp_path):
    result = succeed("train", "train.csv", "--like", "models/number/1", "--models", tmp_path)
    assert "Mean absolute error" in result.stderr
    assert (
        npga.load(tmp_path / result.stdout.strip().replace(":", "/")).manifest.label.name == "size"
    )


def test_the_held_out_predictions_have_each_label_or_else_the_novelty(home):
    several, usual = (
        pd.read_csv(home / "models" / n / "1/predictions.csv") for n in ("several", "usual")
    )
    np.testing.assert_allclose(several["label_size"], samples.rows(240)[1]["size"])
    error = read_manifest(home / "models/several/1").metrics["labels"]["size"][
        "mean_absolute_error"
    ]
    assert (several["predicted_size"] - several["label_size"]).abs().mean() == pytest.approx(
        error, 1e-3
    )
    assert list(usual) == ["sample", "novelty", "known"]
    report, served = (home / "models/usual/1/report.html").read_text(), npga.load("usual").summary()
    strange = usual["sample"][~usual["known"]]
    assert len(strange) == 7
    assert all(name in report and name.encode() not in served for name in strange)


def test_the_report_gives_the_interval_the_cost_and_what_the_factors_hide():
    model = npga.load("tracked")
    page, metrics = model.summary().decode(), model.manifest.metrics
    high, low = (1 - end for end in metrics["interval"])
    assert f"{low:.1%} to {high:.1%}" in page
    assert f"{model.manifest.cost.ms:.3g} ms" in page
    assert f"<td>{metrics['tracking']['site']['strength']:.2f}</td>" in page
    assert "01 with south; =1+1 with north; NA with south" in page
    assert "The worst cell is" in page
    assert "<script>" not in page
