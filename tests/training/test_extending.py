"""What docs/architecture.md says it takes to add an encoder, a kind of target and an output."""

import re

import numpy as np
import pandas as pd
import pytest

import npga
from npga.inputs.sources import Columns, from_arrays
from npga.store.versions import Store
from npga.training.data.loading import load_dataset
from npga.training.encoders import ENCODERS
from npga.training.graph import Graph
from npga.training.targets import KINDS
from tests import samples
from tests.processes import ROOT, serving, succeed
from tests.recipes import DENSE, fitted, loaded


def test_the_documented_encoder_and_kind_of_target_train_and_export(monkeypatch):
    names, text = {}, (ROOT / "docs/architecture.md").read_text()
    exec("".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)), names)
    monkeypatch.setitem(ENCODERS, "squashed", names["Squashed"])
    monkeypatch.setitem(KINDS, "positive", names["Positive"])
    x, columns = samples.rows(240)
    source = from_arrays("t", x, {"label": columns["label"], "mass": np.exp(x[:, 8])}, Columns())
    data = load_dataset(source, Columns(factors=("mass:positive",)))
    predictions = loaded(fitted(data, {"encoder": "squashed"})).classify(x)
    assert np.mean([p["label"] for p in predictions] == columns["label"]) > 0.95
    masses = [p["factors"]["mass"] for p in predictions]
    assert np.corrcoef(np.log(masses), x[:, 8])[0, 1] > 0.9


def test_a_new_output_reaches_every_interface(monkeypatch, tmp_path):
    def with_length(graph, serialise=Graph.serialise):
        graph.named(graph.op("ReduceL2", "codes", [1], keepdims=0), "length", None)
        return serialise(graph)

    monkeypatch.setattr(Graph, "serialise", with_length)
    monkeypatch.chdir(tmp_path)
    Store(tmp_path / "models").publish("m", fitted(samples.row_set(), DENSE).files)
    model, (x, columns) = npga.load("m"), samples.rows(3)
    expected = pytest.approx(np.linalg.norm(model.encode(x), axis=1), rel=1e-4)
    assert [p["length"] for p in model.classify(x)] == expected
    succeed("classify", "m", samples.write_table(tmp_path / "t.csv", columns), "--out", "out.csv")
    assert list(pd.read_csv("out.csv")["length"]) == expected
    with serving(tmp_path / "models") as server, npga.Client(server.url) as client:
        assert [p["length"] for p in client.classify(x)] == expected
        tensor = {"name": "x", "datatype": "FP32", "shape": x.shape, "data": x.ravel().tolist()}
        asked = {"inputs": [tensor], "outputs": [{"name": "length"}]}
        assert (
            server.http.post("/v2/models/m/infer", json=asked).json()["outputs"][0]["data"]
            == expected
        )
