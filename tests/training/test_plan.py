import numpy as np
import pytest
from sklearn.linear_model import Ridge

from npga.inputs.sources import Columns, from_arrays
from npga.training.data.loading import load_dataset
from npga.training.plan import make_plan
from npga.training.recipe import Config
from npga.training.validation import for_longer_fit, judge
from tests.recipes import trained


def grouped(groups, rows=5000):
    """One column gives the label, except in the first group, where it says the opposite."""
    group, label = np.arange(rows) // (rows // groups), np.arange(rows) % 2
    x = np.random.default_rng(0).normal(size=(rows, 2))
    x[:, 0] += 6 * (label ^ (group == 0))
    columns = Columns(label="label", group="group")
    return load_dataset(from_arrays("sites", x, {"label": label, "group": group}, columns), columns)


@pytest.mark.parametrize(
    ("groups", "settings", "folds"),
    [(5, {}, 5), (50, {}, 2), (100, {}, 1), (5, {"folds": 1}, 1), (5, {"refit": False}, 1)],
)
def test_folds_take_turns_until_twenty_groups_are_held_out(groups, settings, folds):
    plan = make_plan(grouped(groups), Config(**settings))
    assert (len(plan.splits), len(plan.trial_splits)) == (folds, 1)


@pytest.mark.parametrize("seed", range(3))
def test_one_odd_group_among_few_weighs_the_same_whatever_the_seed(seed):
    result = trained(grouped(10), {"encoder": "linear"}, folds=None, refit=None, seed=seed)
    label = result.chosen.label
    assert label.error == pytest.approx(0.1, abs=0.01)
    assert 0.05 < 1 - label.predicted.amax(dim=1).mean() < 0.2
    assert (result.baseline.label.rows == label.rows).all()


def briefly_rehearsed(data):
    recipe = {"encoder": "dense", "units": 16, "steps": 40}
    return trained(data, recipe, folds=None, refit=None, rehearsal=5)


def test_after_a_brief_rehearsal_the_readout_is_least_squares_with_the_weakest_penalty():
    data = grouped(10)
    result = briefly_rehearsed(data)
    assert (result.verdicts[0].squares, result.verdicts[0].penalty) == (True, 1e-3)
    codes, wanted = result.final.codes.double().numpy(), data.label.values[result.final.rows.train]
    ridge = Ridge(alpha=1e-3 * len(codes) * codes.var(axis=0).mean()).fit(codes, 2 * wanted - 1)
    logits = result.readouts[0](result.final.codes) * result.verdicts[0].temperature
    np.testing.assert_allclose(logits[:, 1] - logits[:, 0], ridge.predict(codes), atol=1e-3)


def test_logistic_regression_stays_where_least_squares_masks_a_class():
    label = np.arange(900) % 3
    x = np.random.default_rng(0).normal(size=(900, 1)) + 4 * label[:, None]
    columns = Columns(label="label")
    data = load_dataset(from_arrays("line", x, {"label": label}, columns), columns)
    chosen = trained(data, {"encoder": "linear"}, folds=3).chosen
    taken = for_longer_fit(chosen.label, chosen.folds, data.label)
    assert not taken.squares
    assert taken.error < 0.05


def test_after_a_brief_rehearsal_no_one_fold_sets_the_temperature():
    data = grouped(10)
    result = briefly_rehearsed(data)
    own = sorted(
        for_longer_fit(judge([fold], data.label), [fold], data.label).temperature
        for fold in result.chosen.folds
    )
    assert own[0] < result.verdicts[0].temperature < own[-1] / 2
