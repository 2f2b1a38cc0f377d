from itertools import product

import numpy as np
import onnx
import pytest

from npga.errors import TrainingError
from npga.runtime.sessions import open_session
from npga.training.encoders.normalisation import ByDataset
from npga.training.export import gate
from npga.training.export.folder import export
from tests import samples
from tests.recipes import CONV, DENSE, fitted, trained


@pytest.mark.parametrize(
    ("recipe", "normalisation"),
    [*product([CONV, DENSE], ["dataset", "image", "local", "log-local"]), (DENSE, "gradients")],
    ids=lambda value: value if isinstance(value, str) else value["encoder"],
)
def test_every_encoder_and_normalisation_learns_and_passes_the_gate(recipe, normalisation):
    folder = fitted(samples.picture_set(views=2), recipe | {"normalisation": normalisation})
    assert folder.manifest.metrics["accuracy"] > 0.9
    assert folder.manifest.int8.passed
    assert folder.manifest.int8.rows >= 500
    graph = onnx.load_model_from_string(folder.files["model.int8.onnx"]).graph
    assert "DynamicQuantizeLinear" not in {node.op_type for node in graph.node}
    weights = [
        onnx.numpy_helper.to_array(t)
        for t in graph.initializer
        if t.data_type == onnx.TensorProto.INT8
    ]
    assert 2 * 255 * max(np.abs(w.astype(int)).max() for w in weights) <= 2**15 - 1


@pytest.mark.parametrize(
    "recipe",
    [CONV, DENSE, DENSE | {"normalisation": "gradients"}],
    ids=["conv", "dense", "gradients"],
)
@pytest.mark.parametrize("side", [3, 45])
def test_tiny_and_strided_images_export_and_flat_ones_stay_finite(recipe, side):
    folder = fitted(
        samples.picture_set(60, side=side), {"normalisation": "local"} | recipe | {"steps": 3}
    )
    flat = np.full((2, *folder.manifest.input.shape), 255, np.uint8)
    assert all(
        np.isfinite(out).all()
        for out in open_session(folder.files["model.onnx"]).run(None, {"x": flat})
    )


def test_a_conv_encoder_trained_on_windows_is_served_on_the_central_one():
    folder = fitted(samples.picture_set(), CONV | {"crop": 0.8, "normalisation": "dataset"})
    images = samples.pictures(1)[0].repeat(3, axis=0)
    images[1, :2] = images[1, :, -2:] = images[2, 2] = 255
    for graph in ("model.onnx", "model.int8.onnx"):
        plain, framed, marked = open_session(folder.files[graph]).run(["codes"], {"x": images})[0]
        assert (plain == framed).all()
        assert (plain != marked).any()


def test_a_dense_encoder_takes_every_augmentation():
    changes = {"crop": 0.9, "zoom": 0.1, "contrast": 0.2, "flip": True, "rotate": 10}
    assert fitted(samples.picture_set(), DENSE | changes).manifest.metrics["accuracy"] > 0.9


def test_a_graph_that_differs_from_torch_fails_the_export(monkeypatch):
    monkeypatch.setattr(ByDataset, "emit", lambda self, graph, x: self.emit_planes(graph, x))
    with pytest.raises(TrainingError, match="differs from torch in 'codes'"):
        fitted(samples.picture_set(), CONV | {"steps": 5})


def test_an_int8_graph_that_fails_the_gate_is_not_written(monkeypatch):
    monkeypatch.setattr("npga.training.encoders.conv._HEADROOM", 0.1)
    folder = fitted(samples.picture_set(), CONV)
    assert not folder.manifest.int8.passed
    assert sorted(folder.files) == ["manifest.json", "model.onnx", "report.html", "summary.html"]


def test_the_gate_never_tests_on_a_row_that_set_the_scales():
    images = samples.pictures(20)[0]
    tested = gate.unseen_samples(images, np.arange(10))
    assert len(tested) >= 500
    assert not {row.tobytes() for row in images[:10]} & {row.tobytes() for row in tested}


def test_tables_are_float32_only_and_the_report_keeps_names_as_text():
    folder = export(trained(samples.row_set(), DENSE))
    report = folder.files["report.html"].decode()
    assert folder.manifest.int8 is None
    assert "<script" not in report
    assert "&lt;script&gt;alert(1)" in report
    assert "http" not in report
