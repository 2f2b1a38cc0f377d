from functools import cache
from itertools import product
from unittest.mock import patch

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from npga.training.export.int8 import WORST_DISTANCE, unseen_samples
from npga.training.preprocessing.normalisation import ByDataset
from tests import samples
from tests.recipes import CONV, DENSE, fitted, loaded

RECIPES = {"conv": CONV, "dense": DENSE}
MODELS = [*product(RECIPES, ["dataset", "image", "local", "log-local"]), ("dense", "gradients")]
DIM = samples.pictures(240)[0] // 3


@cache
def folder(encoder, normalisation):
    """Trained on dim pictures, so that most images lie far outside what set its scales."""
    data = samples.table(DIM, np.arange(240) % 3)
    return fitted(data, RECIPES[encoder] | {"normalisation": normalisation})


@cache
def models(*key):
    exact, rounded = (loaded(folder(*key), precision) for precision in ("float32", "int8"))
    return exact, rounded, np.sqrt(exact.encode(DIM).var(axis=0).sum())


@st.composite
def images(draw):
    random, level = np.random.default_rng(draw(st.integers(0, 2**32))), st.integers(0, 255)
    low, high = sorted([draw(level), draw(level)])
    y, x = np.mgrid[:20, :20][..., None]
    shown = draw(
        st.sampled_from([
            DIM[random.integers(240)] > random.integers(5, 50),
            np.ones(3) * random.random(3),
            random.random((20, 20, 3)),
            random.random((20, 20, 1)) > random.random(),
            (y // random.integers(1, 9) + x // random.integers(1, 30)) % 2,
        ])
    )  # fmt: skip
    return np.broadcast_to(low + (high - low) * shown, (20, 20, 3)).astype(np.uint8)


@pytest.mark.parametrize("key", MODELS, ids="-".join)
def test_every_encoder_and_normalisation_learns_and_passes_the_check(key):
    manifest, files = folder(*key).manifest, folder(*key).files
    assert manifest.metrics["accuracy"] > 0.9
    assert manifest.int8.passed
    assert manifest.int8.rows >= 500
    graph = onnx.load_model_from_string(files["model.int8.onnx"]).graph
    weights = (t for t in graph.initializer if t.data_type == onnx.TensorProto.INT8)
    largest = max(np.abs(onnx.numpy_helper.to_array(t).astype(int)).max() for t in weights)
    assert 2 * 255 * largest <= 2**15 - 1


@pytest.mark.parametrize("key", MODELS, ids="-".join)
@settings(max_examples=60)
@given(st.lists(images(), min_size=1, max_size=4))
def test_any_image_keeps_the_tolerance_in_any_company(key, batch):
    exact, rounded, spread = models(*key)
    codes = rounded.encode(np.stack([*batch, DIM[0]]))
    gaps = np.linalg.norm(codes[:-1] - exact.encode(np.stack(batch)), axis=1)
    assert gaps.max() <= WORST_DISTANCE * spread
    np.testing.assert_allclose(codes[-1:], rounded.encode(DIM[:1]), atol=1e-4)


def test_usual_images_are_answered_by_the_int8_graph_itself():
    exact, rounded, _ = models("conv", "dataset")
    assert (exact.encode(DIM) != rounded.encode(DIM)).any(axis=1).mean() > 0.95


def on_large_images(shape, normalisation="dataset"):
    x = np.random.default_rng(0).integers(60, 140, (90, *shape), np.uint8)
    x[::2, ..., :20, :, :] += 60
    data = samples.table(x, np.arange(90) % 2)
    with patch("npga.training.export.int8.AGREEMENT", 0):  # So brief a fit leaves near ties.
        return fitted(data, CONV | {"normalisation": normalisation})


def float_convolutions(made):
    graph = onnx.load_model_from_string(made.files["model.int8.onnx"]).graph
    return sum(node.op_type == "Conv" for node in graph.node)


@pytest.mark.parametrize(
    ("shape", "normalisation"),
    [((44, 45, 3), "dataset"), ((46, 47, 1), "local"), ((2, 41, 52, 1), "dataset")],
    ids=str,
)
def test_large_images_of_any_size_are_in_int8_from_the_first_layer(shape, normalisation):
    assert float_convolutions(on_large_images(shape, normalisation)) == 0


def test_a_first_layer_that_fails_the_check_stays_in_float32(monkeypatch):
    def far_off(normaliser, graph, x):
        return normaliser.emit_pixel_planes(graph, x), 0, 1e-3

    monkeypatch.setattr(ByDataset, "emit_levels", far_off)
    assert float_convolutions(on_large_images((44, 45, 3))) == 1


def test_a_graph_that_fails_the_check_is_not_written(monkeypatch):
    monkeypatch.setattr("npga.training.encoders.conv._HEADROOM", 100)
    coarse = fitted(samples.picture_set(), CONV)
    assert not coarse.manifest.int8.passed
    assert "model.int8.onnx" not in coarse.files


def test_the_check_never_uses_a_row_that_set_the_scales():
    tested = unseen_samples(DIM[:20], np.arange(10))
    assert len(tested) >= 500
    assert not {row.tobytes() for row in DIM[:10]} & {row.tobytes() for row in tested}
