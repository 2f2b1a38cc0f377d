import numpy as np
import pytest

from npga.inputs.dataset import load_dataset
from npga.inputs.sources import Columns, from_arrays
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


def test_after_a_brief_rehearsal_the_penalty_is_capped_and_no_one_fold_sets_the_temperature():
    data, recipe = grouped(10), {"encoder": "dense", "units": 16, "steps": 40}
    result = trained(data, recipe, folds=None, refit=None, rehearsal=5)
    taken, folds = result.verdicts[0], result.chosen.folds
    assert taken.penalty == 1e-3 < judge(folds, data.label).penalty
    own = sorted(for_longer_fit(taken, [fold], data.label).temperature for fold in folds)
    assert own[0] < taken.temperature < own[-1] / 2
