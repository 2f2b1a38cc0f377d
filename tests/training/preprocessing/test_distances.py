import numpy as np
import pytest
import torch

from npga.inputs.spec import RowSpec
from npga.runtime.sessions import open_session
from npga.training.preprocessing.distances import ByClass
from npga.training.preprocessing.normalisation import Sample
from tests.recipes import fitted, trained
from tests.samples import table

CLASSES = {"normalisation": "classes"}


def sheets(count):
    """Three classes about one mean, each flat along a direction of its own."""
    random = np.random.default_rng(0)
    x, y = random.normal(size=(count, 6)), np.arange(count) % 3
    x[np.arange(count), y] *= 0.001
    return (x @ np.linalg.qr(random.normal(size=(6, 6)))[0]).astype(np.float32), y


def test_new_rows_are_nearest_their_own_class_and_unlabelled_rows_belong_to_none():
    x, y = map(torch.from_numpy, sheets(600))
    labels = torch.where(torch.arange(120) < 60, y[:120], torch.nan)
    rule = ByClass(Sample(RowSpec.unnamed(6), x[:120], labels, 3))
    assert (rule(x[120:])[:, 6:].argmin(dim=1) == y[120:]).float().mean() > 0.9


def test_auto_takes_distances_where_classes_differ_only_in_their_covariance():
    result = trained(table(*sheets(150)), {"steps": 30, "units": 32}, search=True, folds=2)
    assert result.main.recipe.normalisation == "classes"
    assert result.predictions[0].error < 0.1 < 0.4 < result.baseline.error


@pytest.mark.parametrize("encoder", ["dense", "linear"])
def test_a_class_of_one_row_a_constant_column_and_a_far_row_stay_finite(encoder):
    x, y = sheets(60)
    x[:, 0], y[0] = 7, 3
    folder = fitted(table(x, y), CLASSES | {"encoder": encoder, "steps": 3})
    outputs = open_session(folder.files["model.onnx"]).run(None, {"x": x * 1e20})
    assert all(np.isfinite(output).all() for output in outputs)
