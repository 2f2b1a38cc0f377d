import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from npga.inputs.sources import Columns, from_arrays
from npga.training.data.confounding import tracking, with_confounding
from npga.training.data.loading import load_dataset
from tests import samples
from tests.recipes import CONV, fitted, loaded


def sites(count, agreement, seed=0):
    """The label shows faintly in one column, and the site plainly in another."""
    random = np.random.default_rng(seed)
    label = random.integers(0, 2, count)
    site = np.where(random.random(count) < agreement, label, 1 - label)
    x = random.normal(size=(count, 4)) + np.c_[3 * label, 8 * site, np.zeros((count, 2))]
    return x, {"label": label, "site": site, "dose": site + random.normal(0, 0.1, count)}


def dataset(x, values, *factors):
    return load_dataset(from_arrays("sites", x, values, Columns()), Columns(factors=factors))


def error(model, x, labels):
    return np.mean(model.probabilities(x).argmax(axis=1) != labels)


def test_weights_make_the_label_and_the_factor_independent():
    data = dataset(*sites(4000, 0.9), "site")
    weights = with_confounding(data.label, data.factors).weights(np.arange(4000))
    cells = np.bincount(2 * data.label.strata + data.factors[0].strata, weights) / 4000
    np.testing.assert_allclose(cells, 0.25, atol=0.02)
    assert tracking(data.label, data.factors[0])["strength"] == pytest.approx(0.8, abs=0.03)


@pytest.mark.parametrize("seed", range(5))
def test_a_factor_that_says_nothing_of_the_label_changes_nothing(seed):
    data = dataset(*sites(200, 0.5, seed), "site", "dose")
    assert with_confounding(data.label, data.factors) is data.label


@pytest.mark.parametrize("factors", [["site"], ["dose"], ["site", "dose"]])
def test_a_named_factor_is_not_leaned_on_and_the_error_is_the_one_in_use(factors):
    data, (x, new) = dataset(*sites(2000, 0.97), *factors), sites(4000, 0.5, seed=1)
    model = loaded(fitted(data, {"encoder": "linear"}, folds=5))
    assert error(model, x, new["label"]) < 0.09  # The best possible is 6.7%.
    low, high = model.manifest.metrics["interval"]
    assert low < 1 - error(model, x, new["label"]) < high


def test_a_factor_of_no_weight_is_only_read_out():
    data, (x, new) = dataset(*sites(2000, 0.97), "site"), sites(4000, 0.5, seed=1)
    model = loaded(fitted(data, {"encoder": "linear", "factors": {"weight": 0}}))
    assert error(model, x, new["label"]) > 0.15
    assert not model.manifest.metrics["reweighted"]


@pytest.mark.parametrize("cure", [{"encoder": "linear"}, {"encoder": "dense", "balance": True}])
def test_erasure_protects_the_users_own_classifier(cure):
    (x, old), (new_x, new) = sites(2000, 0.97), sites(4000, 0.5, seed=1)
    model = loaded(fitted(dataset(x, old, "site"), cure | {"erase": True, "content": True}))
    own = LogisticRegression().fit(model.encode(x, part="label"), old["label"])
    assert own.score(model.encode(new_x, part="label"), new["label"]) > 0.88


def test_swapped_statistics_protect_from_a_tint():
    def tinted(count, agreement, seed):
        random, images = np.random.default_rng(seed), samples.pictures(count, seed)[0]
        label = np.arange(count) % 3
        tint = np.where(random.random(count) < agreement, label, random.integers(0, 3, count))
        grey = images.mean(axis=3, keepdims=True) / 4
        x = (grey + 180 * np.eye(3)[tint][:, None, None]).astype(np.uint8)
        return x, {"label": label, "tint": tint}

    data, (x, new) = dataset(*tinted(300, 0.97, 0), "tint:discrete"), tinted(300, 0, 1)
    longer = CONV | {"steps": 150}  # In bf16, fewer can leave a class unlearned.
    plain, cured = (loaded(fitted(data, longer | {"swap": swap})) for swap in (False, True))
    assert error(cured, x, new["label"]) < error(plain, x, new["label"]) / 2


def test_a_class_that_has_a_site_to_itself_is_named_and_still_learned():
    x, values = sites(1500, 0.9)
    x[:500, 2] += 8
    values["label"][:500] = values["site"][:500] = 2
    model = loaded(fitted(dataset(x, values, "site:discrete"), {"encoder": "linear"}))
    assert error(model, x[:500], 2) < 0.01
    assert ["2", "0"] in model.manifest.metrics["tracking"]["site"]["never_together"]
