import numpy as np
import pytest
import torch

from npga.errors import InputError
from npga.inputs.sources import Columns, from_arrays
from npga.runtime.sessions import open_session
from npga.training.data.loading import load_dataset
from npga.training.encoders.distances import ByClass
from tests import samples
from tests.recipes import DENSE, fitted, trained

CLASSES = {"normalisation": "classes"}


def sheets(count):
    """Three classes about one mean, each flat along a direction of its own."""
    random = np.random.default_rng(0)
    x, y = random.normal(size=(count, 6)), np.arange(count) % 3
    x[np.arange(count), y] *= 0.001
    return (x @ np.linalg.qr(random.normal(size=(6, 6)))[0]).astype(np.float32), y


def table(x, y):
    return load_dataset(from_arrays("sheets", x, {"y": y}, Columns()), Columns())


def test_new_rows_are_nearest_their_own_class_and_unlabelled_rows_belong_to_none():
    x, y = map(torch.from_numpy, sheets(600))
    rule = ByClass(x[:120], torch.where(torch.arange(120) < 60, y[:120], torch.nan), 3)
    assert (rule(x[120:])[:, 6:].argmin(dim=1) == y[120:]).float().mean() > 0.9


def test_auto_takes_distances_where_classes_differ_only_in_their_covariance():
    result = trained(table(*sheets(150)), {"steps": 30, "units": 32}, search=True, folds=2)
    assert result.recipe.normalisation == "classes"
    assert result.chosen.label.error < 0.1 < 0.4 < result.baseline.label.error


@pytest.mark.parametrize("encoder", ["dense", "linear"])
def test_a_class_of_one_row_a_constant_column_and_a_far_row_stay_finite(encoder):
    x, y = sheets(60)
    x[:, 0], y[0] = 7, 3
    folder = fitted(table(x, y), CLASSES | {"encoder": encoder, "steps": 3})
    outputs = open_session(folder.files["model.onnx"]).run(None, {"x": x * 1e20})
    assert all(np.isfinite(output).all() for output in outputs)


def test_images_have_no_class_distances():
    with pytest.raises(InputError, match="for rows of numbers"):
        trained(samples.picture_set(30), DENSE | CLASSES)
