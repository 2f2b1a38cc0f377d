import numpy as np
import pytest

from npga.errors import InputError, TrainingError
from npga.inputs.opening import open_path
from npga.inputs.sources import Columns
from npga.runtime.sessions import open_session
from npga.training.data.loading import load_dataset
from npga.training.export.folder import export
from npga.training.preprocessing.normalisation import ByDataset
from tests import samples
from tests.recipes import CONV, DENSE, fitted, loaded, trained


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


def test_by_default_a_conv_encoder_finds_a_defect_at_the_rim():
    images = np.random.default_rng(0).integers(100, 140, (200, 48, 48), np.uint8)
    for i in range(0, 200, 2):
        np.rot90(images[i], i // 2)[:3, 4 + i % 36 :][:, :4] = 255
    folder = fitted(
        samples.table(images, np.arange(200) % 2), CONV | {"channels": [8]}, search=True
    )
    assert folder.manifest.metrics["accuracy"] > 0.95


def test_with_a_crop_a_conv_encoder_is_served_on_the_central_window():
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


def test_tables_are_float32_only_and_the_report_keeps_names_as_text():
    folder = export(trained(samples.row_set(), DENSE))
    report = folder.files["report.html"].decode()
    assert folder.manifest.int8 is None
    assert "<script" not in report
    assert "&lt;script&gt;alert(1)" in report
    assert "http" not in report


def test_only_the_owners_report_shows_samples_and_file_names(tmp_path):
    (samples.write_folder(tmp_path, 30) / "across/0000.png").rename(tmp_path / "ring/astray.png")
    data = load_dataset(open_path(tmp_path, "train"), Columns())
    folder = fitted(data, CONV, folds=5)
    assert b"ring/astray.png" in folder.files["report.html"]
    assert b"<img" in folder.files.pop("report.html")
    assert b"astray" in folder.files.pop("predictions.csv")
    assert not any(b"astray" in content for content in folder.files.values())
    assert b"<img" not in loaded(folder).summary()


def test_a_centred_column_takes_raw_float64_and_refuses_float32():
    label = np.arange(90) % 3
    x = np.random.default_rng(0).normal(size=(90, 2)) + [[1.7e9, 0]] + 10 * label[:, None] * [1, 0]
    model = loaded(fitted(samples.table(x, label), {"encoder": "linear"}))
    for raw in (x, x.tolist()):
        assert (model.probabilities(raw).argmax(axis=1) == label).all()
    with pytest.raises(InputError, match="'x0' has too many digits for float32"):
        model.encode(x.astype(np.float32))
