import numpy as np
import pytest
from sklearn.linear_model import Ridge

from npga.training.config import Config
from npga.training.selection.plan import make_plan
from npga.training.selection.scores import for_longer_fit, score
from tests import samples
from tests.recipes import trained


def grouped(groups, rows=5000):
    """One column gives the label, except in the first group, where it says the opposite."""
    group, label = np.arange(rows) // (rows // groups), np.arange(rows) % 2
    x = np.random.default_rng(0).normal(size=(rows, 2))
    x[:, 0] += 6 * (label ^ (group == 0))
    return samples.table(x, label, group)


@pytest.mark.parametrize(
    ("groups", "settings", "folds"),
    [(5, {}, 5), (50, {}, 2), (100, {}, 1), (5, {"folds": 1}, 1), (5, {"refit": False}, 1)],
)
def test_folds_take_turns_until_twenty_groups_are_held_out(groups, settings, folds):
    plan = make_plan(grouped(groups), Config(**settings))
    assert (len(plan.splits), len(plan.race_splits)) == (folds, 1)


@pytest.mark.parametrize("seed", range(3))
def test_one_odd_group_among_few_weighs_the_same_whatever_the_seed(seed):
    result = trained(grouped(10), {"encoder": "linear"}, folds=None, seed=seed)
    label = result.predictions[0]
    assert label.error == pytest.approx(0.1, abs=0.01)
    assert 0.05 < 1 - label.predicted.amax(dim=1).mean() < 0.2
    assert (result.baseline.rows == label.rows).all()


@pytest.fixture(scope="module")
def brief():
    recipe = {"encoder": "dense", "units": 16, "steps": 40}
    return trained(grouped(10), recipe, folds=None, rehearsal=5).main


def test_after_brief_fits_the_readout_is_ridge_regression_with_the_weakest_penalty(brief):
    final, label = brief.final, brief.predictions[0]
    codes, wanted = final.codes.double().numpy(), label.observed.values[final.rows.train]
    ridge = Ridge(alpha=1e-3 * len(codes) * codes.var(axis=0).mean()).fit(codes, 2 * wanted - 1)
    logits = brief.readouts[0](final.codes) * label.temperature
    np.testing.assert_allclose(logits[:, 1] - logits[:, 0], ridge.predict(codes), atol=1e-3)


def test_after_brief_fits_no_one_fold_sets_the_temperature(brief):
    label = brief.predictions[0]
    folds = ([fold] for fold in brief.validation.folds)
    own = sorted(for_longer_fit(score(one, label.observed), one).temperature for one in folds)
    assert own[0] < label.temperature < own[-1] / 2


def test_the_held_out_predictions_are_those_of_the_readout_as_it_is_calibrated(brief):
    label, fold = brief.predictions[0], brief.validation.folds[0]
    expected = label.readout(fold)(fold.held_codes)
    np.testing.assert_allclose(label.of(fold.rows.held_out).raw, expected, atol=1e-3)


def test_logistic_regression_stays_where_ridge_regression_masks_a_class():
    label = np.arange(900) % 3
    x = np.random.default_rng(0).normal(size=(900, 1)) + 4 * label[:, None]
    result = trained(samples.table(x, label), {"encoder": "linear"}, folds=3).main.validation
    assert for_longer_fit(result.label, result.folds).error < 0.05
