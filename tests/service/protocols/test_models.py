"""What the service says of a model, and that each kind of model passes through it unchanged."""

import json
import re
import shutil

import numpy as np
import onnx
import pytest
import tritonclient.http as triton

import npga
from npga.sklearn import NPGA
from npga.store.manifest import checksum, fingerprint, read_manifest
from tests.processes import ROOT, serving
from tests.samples import pictures, rows, saved

FORMAT_1 = ROOT / "tests/fixtures/format-1/shapes"
LABELS = np.arange(60) % 3
OFFSET = 1.7e9 + np.column_stack([LABELS, np.sin(np.arange(60))])
DEEP = 1000 + pictures(60)[0][..., 0].astype(np.uint16) * 3


def add_output(folder):
    """A further output, `negated`, as a later trainer might write one."""
    graph, manifest = onnx.load(folder / "model.onnx"), read_manifest(folder)
    graph.graph.node.append(onnx.helper.make_node("Neg", ["probabilities"], ["negated"]))
    graph.graph.output.append(onnx.helper.make_tensor_value_info("negated", 1, ["N", 6]))
    onnx.save(graph, folder / "model.onnx")
    fields = manifest.model_dump(mode="json")
    fields["checksums"] = {"model.onnx": checksum((folder / "model.onnx").read_bytes())}
    fields["fingerprint"] = fingerprint(fields["checksums"]["model.onnx"], manifest.input)
    fields["outputs"].append({"name": "negated", "shape": [6]})
    (folder / "manifest.json").write_text(json.dumps(fields))


@pytest.fixture(scope="module")
def root(store, tmp_path_factory):
    root = tmp_path_factory.mktemp("kinds")
    shutil.copytree(FORMAT_1, root / "first")
    shutil.copytree(store.root / "shapes/1", root / "second/1")
    add_output(shutil.copytree(store.folder("rows"), root / "further/1"))
    for name, x in (("centred", OFFSET), ("deep", DEEP)):
        NPGA(encoder="dense", steps=5, search=False).fit(x, LABELS).save(root / name / "1")
    return root


@pytest.fixture(scope="module")
def kinds(root):
    with serving(root) as server:
        yield server


def test_a_format_1_model_shows_the_input_that_its_clients_know(kinds):
    written = json.loads((FORMAT_1 / "1/manifest.json").read_text())["input"]
    assert (
        f'"input":{json.dumps(written, separators=(",", ":"))}'
        in kinds.http.get("/models/first").text
    )


@pytest.mark.parametrize("name", ["first", "second"])
def test_the_served_report_holds_none_of_the_owners_samples(kinds, root, name):
    served = kinds.http.get(f"/models/{name}/report").text
    assert "predicting label" in served.lower()
    assert "First-layer filters" in (root / name / "1/report.html").read_text()
    assert not re.search("<img|confident mistakes|First-layer filters", served)


@pytest.mark.parametrize(
    ("name", "inputs"), [("centred", OFFSET), ("deep", DEEP), ("deep", list(map(saved, DEEP)))]
)
def test_what_the_rule_has_learned_is_applied_once(kinds, root, name, inputs):
    assert "newer npga client" in kinds.http.get(f"/models/{name}").json()["input"]["upgrade"]
    expected = npga.load(name, models=root).encode(inputs)
    with npga.Client(kinds.url, name) as client:
        np.testing.assert_allclose(client.encode(inputs), expected, atol=1e-5)
    assert expected.std(axis=0).max() > 1e-2


def test_a_further_output_passes_through_every_protocol(kinds, root):
    x = rows(6)[0]
    expected = -npga.load("further", models=root).probabilities(x)
    assert kinds.http.get("/models/further").json()["outputs"][-1]["name"] == "negated"
    predictions = npga.Client(kinds.url, "further").classify(x)
    np.testing.assert_allclose([row["negated"] for row in predictions], expected, atol=1e-6)
    with triton.InferenceServerClient(kinds.url.removeprefix("http://")) as client:
        tensor = triton.InferInput("x", list(x.shape), "FP32").set_data_from_numpy(x)
        np.testing.assert_allclose(
            client.infer("further", [tensor]).as_numpy("negated"), expected, atol=1e-6
        )
