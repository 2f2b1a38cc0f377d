from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest
import torch

from npga.training.config import Recipe
from npga.training.run.context import Context
from npga.training.selection.candidates import Candidate, candidates, portfolio
from npga.training.selection.race import select
from npga.training.selection.results import Result, ranked
from npga.training.selection.scores import Predictions
from npga.training.targets.classes import Classes
from tests import samples
from tests.recipes import trained

LABEL = Classes.from_text("y", ["a", "b"] * 250)
GROUP = np.arange(500) // 25
QUICK = {"units": 32}


def result(encoder, steps, gain, spread=0):
    """The right class's logit is 1 + gain on average, and differs by `spread` between groups."""
    lead = torch.tensor((1 + gain + spread * (GROUP % 2 - 0.5)) * (1 - 2 * LABEL.values))
    label = Predictions(LABEL, np.arange(500), torch.stack([lead, 0 * lead], dim=1).float())
    return Result(
        Candidate(encoder, Recipe(encoder=encoder, steps=100), None), steps, label, [], GROUP
    )


@pytest.mark.parametrize(
    ("dearer", "winner"),
    [
        (result("conv", 100, 0.15, 1), "dense"),
        (result("conv", 100, 0.4, 1), "conv"),
        (result("conv", 10, -0.05, 1), "conv"),
        (result("conv", 10, -0.4, 1), "dense"),
    ],
    ids=["a tie", "a gain", "a tie after a brief fit", "a clear loss after a brief fit"],
)
def test_the_cheaper_recipe_wins_a_tie_unless_the_dearer_has_more_to_come(dearer, winner):
    assert ranked([result("dense", 100, 0), dearer])[0].candidate.name == winner


def test_results_on_different_rows_are_compared_on_those_that_they_share():
    everywhere, better = result("dense", 100, 0, 3), result("conv", 100, 0.3, 3)
    hard = np.flatnonzero(GROUP % 2 == 0)
    on_hard_rows = replace(better, label=better.label.of(hard), clusters=GROUP[hard])
    assert on_hard_rows.loss > everywhere.loss
    assert ranked([everywhere, on_hard_rows])[0] is on_hard_rows


def test_a_small_network_wins_a_tie_with_a_backbone():
    network = result("conv", 100, 0)
    frozen = Candidate("pretrained", Recipe(encoder="pretrained", steps=0), None)
    validator = Mock(**{"plan.config.minutes": None, "plan.screening.return_value": []})
    validator.validate = lambda each: replace(network, candidate=each, steps=each.recipe.steps)
    assert select(validator, [network.candidate, frozen]).candidate.name == "conv"


def test_every_normalisation_has_a_linear_entry_and_those_come_first():
    for kind, count in (("rows", 2), ("images", 5)):
        first = [entry.recipe for entry in portfolio(kind)[:count]]
        assert {recipe["encoder"] for recipe in first} == {"linear"}
        assert len({recipe.get("normalisation") for recipe in first}) == count


@pytest.mark.parametrize(
    ("settings", "names"),
    [
        ({"encoder": "conv"}, ["conv", "conv, normalisation = local"]),
        ({"channels": [8], "normalisation": "image"}, ["conv"]),
        ({"normalisation": "gradients", "flip": False}, ["linear", "dense"]),
        ({"normalisation": "image", "alpha": 0.7}, ["dense", "conv"]),
    ],
    ids=str,
)
def test_settings_filter_and_override_the_portfolio(settings, names):
    field = candidates(Context(samples.picture_set(30)), settings, search=True)
    assert [candidate.name for candidate in field] == names
    assert all(each.recipe.changed(settings) == each.recipe for each in field)


@pytest.mark.parametrize("make", [samples.picture_set, samples.row_set])
def test_a_candidates_settings_give_its_recipe_again_without_a_race(make):
    context = Context(make(240))
    for each in candidates(context, {}, search=True):
        assert [c.recipe for c in candidates(context, each.settings, search=False)] == [each.recipe]


def test_the_field_is_halved_as_the_steps_grow():
    record = trained(samples.picture_set(30, side=8), QUICK, search=True).main.record
    steps = [steps for _, steps, _ in record if steps]
    assert steps[:4] == [200] * 4
    assert len(steps) <= 4 + 2 + 1
    assert all(later >= 200 for later in steps[4:])


def test_a_round_that_could_afford_hardly_more_steps_is_not_run(monkeypatch):
    costs = {"dense": 0.1, "conv": 1}
    monkeypatch.setattr("npga.training.selection.race.step_seconds", lambda _, r: costs[r.encoder])
    field = [Candidate(name, Recipe(encoder=name, steps=1000), None) for name in [*costs] * 2]
    validator = Mock(**{"plan.config.minutes": None, "plan.race_splits": [0]})
    validator.in_planned_time.return_value = 441
    validator.heat.side_effect = lambda each, steps: replace(
        result(each.name, steps, costs[each.name]), candidate=each
    )
    select(validator, field)
    assert {call.args[1] for call in validator.heat.call_args_list} == {100}


def test_auto_is_linear_where_nothing_does_better():
    x = np.random.default_rng(0).normal(size=(400, 40))
    model = trained(samples.table(x, x.sum(axis=1) > 0), {}, search=True, folds=2)
    assert model.main.recipe.encoder == "linear"
    assert model.predictions[0].error <= model.baseline.error


def test_auto_is_a_network_where_no_linear_model_will_do():
    x = np.random.default_rng(0).normal(size=(600, 2))
    model = trained(samples.table(x, np.sin(3 * x[:, 0]) > 0), {}, search=True)
    assert model.main.recipe.encoder == "dense"
    assert model.predictions[0].error < model.baseline.error / 2


def test_auto_takes_outlines_where_each_of_a_few_objects_has_its_own_colours():
    random, (images, values) = np.random.default_rng(0), samples.pictures(144, side=14)
    ink, toy = (images[..., :1] > 50), np.arange(144) % 9
    paper = random.integers(0, 256, (9, 1, 1, 3))[toy]
    painted = np.where(ink, (paper + 128) % 256, paper).astype(np.uint8)
    data = samples.table(painted, values["label"], toy)
    model = trained(data, {"encoder": "linear"}, search=True, folds=3)
    assert model.main.recipe.normalisation == "gradients"
    assert model.predictions[0].error < 0.1 < model.baseline.error
