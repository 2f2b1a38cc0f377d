"""A model's life, as docs/command-line.md walks through it."""

import json
import re
import shlex

import pandas as pd
import pytest

import npga
from npga.inputs.sources import Columns, from_arrays
from npga.store.manifest import read_manifest
from npga.training.like import columns_like, settings_like
from tests import samples
from tests.processes import ROOT, refusal, succeed
from tests.recipes import QUICK_TOML


@pytest.fixture(scope="module")
def walked(tmp_path_factory):
    """The folder in which the walk has run, and each of its commands' results."""
    home = tmp_path_factory.mktemp("walk")
    for split, count in (("train", 120), ("test", 30)):
        samples.write_folder(home / "parts" / split, count, seed=count)
        (home / "new" / split).mkdir(parents=True)
        (home / "parts" / split / "ring").rename(home / "new" / split / "washer")
        (home / "parts" / split / "down/0001.png").rename(
            home / "parts" / split / "across/astray.png"
        )
    (home / "quick.toml").write_text(QUICK_TOML.replace("folds = 1\nrefit = false", "folds = 5"))
    page = (ROOT / "docs/command-line.md").read_text()
    [script] = re.findall(r"## A model's life.*?```sh\n(.*?)```", page, re.DOTALL)
    results = []
    for line in script.splitlines():
        command, *words = shlex.split(line, comments=True)
        if command == "mv":
            (home / words[0]).move_into(home / words[1])
        else:
            quick = ["--encoder", "dense", "--config", "quick.toml"] if not results else []
            results.append(succeed(*words, *quick, cwd=home))
    return home, results


def test_the_walk_ends_with_the_new_version_alone(walked):
    home, results = walked
    assert [path.name for path in home.glob("models/parts/[0-9]*")] == ["2"]
    assert npga.load("parts", models=home / "models").manifest.label.classes[-1] == "washer"
    assert results[-1].stdout == "deleted parts:1\n"


def test_the_page_shows_a_mistake_as_a_picture_under_its_name(walked):
    page = (walked[0] / "mistakes.html").read_text()
    assert "<h1>parts:1 on " in page
    assert re.search(
        r'<img src="data:[^>]*>\s*<figcaption><strong>across/astray.png</strong>', page
    )


def test_retraining_keeps_the_recipe_and_shows_both_versions(walked):
    home, (_, _, retrained, *_) = walked
    recipe = read_manifest(home / "models/parts/2").config["recipe"]
    assert (recipe["encoder"], recipe["steps"], recipe["units"]) == ("dense", 40, 32)
    assert re.search(r"parts:1 +parts:2\n(.*\n)+down +\S+ of 39 +\S+ of 39\n", retrained.stderr)
    assert re.search(r"washer +- +\S+ of 40", retrained.stderr)


def test_the_comparison_names_the_samples_that_changed(walked):
    said = walked[1][3].stdout
    assert re.search(r"accuracy +30 +63.33% +96.67% +\+33.33 +\+\S+ to \+\S+ +better", said)
    assert re.search(r"shared classes +20 +95.00% +95.00%", said)
    assert re.search(r"washer/0002.png +washer +\w+ +washer", said)


def test_only_the_owner_sees_the_held_out_predictions_and_the_suspects(walked):
    folder = walked[0] / "models/parts/2"
    table = pd.read_csv(folder / "predictions.csv")
    assert len(table) == 120
    assert list(table["sample"][table["likely_mislabelled"]]) == ["across/astray.png"]
    report, served = (folder / "report.html").read_text(), npga.load(folder).summary().decode()
    assert ("astray" in report, "astray" in served) == (True, False)
    assert all("<h1>parts:2 · " in page for page in (report, served))


def test_a_comparison_as_json(store, tmp_path):
    data = samples.write_folder(tmp_path, 30)
    printed = succeed("compare", "shapes:1", "shapes:1", data, "--json", "--models", store.root)
    result = json.loads(printed.stdout)
    low, high = result["figures"]["accuracy"]["interval"]
    assert (result["changed"], result["worse_classes"], low) == ([], [], -high)
    assert all(model["ms"] > 0 for model in result["models"])


def test_what_is_served_by_default_cannot_be_deleted(own_store):
    def delete(model, command=refusal):
        return command("delete", model, "--models", own_store.root)

    assert "is the current version" in delete("shapes:1")
    assert "is the default model" in delete("shapes")
    assert "no version 9" in delete("shapes:9")
    assert "no model 'absent'" in delete("absent")
    files = {"a": b""}
    for model, name, after in (("shapes:2", "shapes", 3), ("rows", "rows", 2)):
        delete(model, succeed)
        assert own_store.publish(name, files) == after
    assert (own_store.versions("shapes"), own_store.current("rows")) == ([1, 3], 2)


def test_like_keeps_the_roles_and_gives_a_new_column_none(store):
    manifest = read_manifest(store.folder("rows"))
    source = from_arrays("t", None, samples.rows(6)[1] | {"new": list(range(6))}, Columns())
    columns = columns_like(manifest, source, Columns(ignore=("a",)))
    assert columns.factors == ("angle:periodic=360.0", "size:continuous")
    assert (columns.features, columns.ignore) == (tuple("bcdefghi"), ("new", "a"))


def test_like_reads_the_choices_of_a_format_1_model():
    manifest = read_manifest(ROOT / "tests/fixtures/format-1/shapes/1")
    assert settings_like(manifest)["recipe"]["encoder"] == "conv"
