"""Checkpoints that the first release left when it was interrupted. Never regenerate them."""

import shutil

import pytest

from npga.inputs.opening import open_path
from npga.store.versions import Store
from npga.training.config import read_config
from npga.training.data.loading import load_dataset
from npga.training.publishing import train_and_publish
from npga.training.run.progress import Progress
from tests.processes import ROOT

FIXTURE = ROOT / "tests/fixtures/format-1/checkpoints"


class Listener(Progress):
    """Keeps the messages, and how far along each stage was when it began."""

    def __init__(self):
        self.said, self.starts = "", {}

    def begin(self, description, _total=1):
        self.stage = description

    def advance(self, amount):
        self.starts.setdefault(self.stage, amount)

    def say(self, message):
        self.said += message


def resume(run, data, tmp_path, monkeypatch):
    cache = shutil.copytree(FIXTURE / run, tmp_path / "cache")
    monkeypatch.setenv("NPGA_CACHE_DIR", str(cache))
    config, listener, source = read_config(cache / "config.toml"), Listener(), FIXTURE / data
    dataset = load_dataset(open_path(source, "train"), config.columns)
    store = Store(tmp_path / "models")
    published = train_and_publish(dataset, config, store, source.stem, listener, resume=True)
    return listener, published.manifest.config["recipe"], sorted(cache.rglob("*.safetensors"))


@pytest.mark.parametrize(
    ("run", "data", "stage", "normalisation"),
    [
        ("validation-fit", "rows.csv", "dense", "dataset"),
        ("final-fit", "pictures.npz", "conv: the final fit", "local"),
        ("searched-final-fit", "rows.csv", "dense: the final fit", "classes"),
    ],
)
def test_a_fit_goes_on_from_where_it_stopped(
    tmp_path, monkeypatch, run, data, stage, normalisation
):
    listener, recipe, left = resume(run, data, tmp_path, monkeypatch)
    assert listener.starts[stage] == pytest.approx(0.5, abs=0.05)
    assert recipe["normalisation"] == normalisation
    assert "afresh" not in listener.said
    assert left == []


def test_a_search_is_left_in_place_and_the_run_starts_afresh(tmp_path, monkeypatch):
    listener, _, left = resume("search", "rows.csv", tmp_path, monkeypatch)
    assert "middle of an earlier release's search" in listener.said
    assert not any(listener.starts[stage] for stage in listener.starts if "dense" in stage)
    originals = sorted((FIXTURE / "search").rglob("*.safetensors"))
    assert [path.read_bytes() for path in left] == [path.read_bytes() for path in originals]
