from dataclasses import replace

import numpy as np
import pytest
import torch

from npga.errors import InputError, TrainingError
from npga.inputs.sources import Columns, from_arrays
from npga.inputs.spec import Target
from npga.training import loop
from npga.training.checkpoints import Checkpoints
from npga.training.data.loading import load_dataset
from npga.training.loop import Context, fit
from npga.training.pipeline import train
from npga.training.plan import make_plan
from npga.training.progress import Progress
from npga.training.recipe import Config, Recipe, read_config
from npga.training.search import Search
from npga.training.splits import make_splits
from npga.training.trial import Trial
from npga.training.validation import Predictions
from tests import samples
from tests.processes import ROOT
from tests.recipes import CONV, DENSE, fitted, trained


def test_a_seed_decides_the_model_and_leaves_the_global_generator_alone():
    data, state = samples.picture_set(), torch.get_rng_state()
    first, again, other = (fitted(data, CONV, seed=seed).files for seed in (3, 3, 4))
    assert first == again
    assert first["model.onnx"] != other["model.onnx"]
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize(
    "changes",
    [
        {"optimiser": "conjugate", "steps": 20},
        {"guide_on": "clean"},
        {"precision": "bfloat16"},
        {"alpha": 0},
        {"alpha": 1},
        {"beta": 0},
        {"decoder": "gp", "components": 8},
        {"encoder": "linear"},
    ],
    ids=str,
)
def test_each_variant_of_the_method_lowers_its_loss_and_exports(changes):
    result = trained(samples.row_set(), DENSE | changes)
    losses = np.array(result.final.history.losses)[:, 1:].sum(axis=1)
    assert losses[-5:].mean() < losses[:2].mean()
    assert (
        fitted(samples.row_set(), DENSE | changes | {"steps": 4}).manifest.metrics["accuracy"] > 0.9
    )


def test_guidance_finds_a_label_that_reconstruction_ignores():
    random = np.random.default_rng(0)
    x = random.normal(size=(1500, 6)).repeat([1, 1, 3, 3, 3, 3], axis=1)
    values = {"label": (x[:, 0] * x[:, 1] > 0).astype(int)}
    data = load_dataset(from_arrays("xor", x, values, Columns()), Columns())
    errors = [
        trained(data, DENSE | {"units": 6, "steps": 600, "alpha": a}).chosen.label.error
        for a in (0, 0.9)
    ]
    assert errors[1] < 0.15 < 0.3 < errors[0]


def test_a_tenth_of_the_labels_is_enough():
    data = samples.row_set(600)
    few = replace(data.label, values=np.where(np.arange(600) % 11 == 0, data.label.values, np.nan))
    assert trained(replace(data, label=few), DENSE, folds=3).chosen.label.error < 0.1


def test_training_stops_when_the_held_out_error_rises_and_keeps_the_earlier_weights(monkeypatch):
    data, recipe = samples.row_set(), Recipe().changed(DENSE, {"steps": 50})
    seen, errors = [], iter([0.3, 0.1, 0.5, 0.6])

    def probe(self):
        seen.append(self.network.encoder.weight.detach().clone())
        return next(errors), 1000

    monkeypatch.setattr(loop._Fit, "_probe", probe)
    network, history = fit(Context(data), recipe, make_splits(data, 0.2, 1, 0)[0])
    assert (history.step, history.kept) == (40, 20)
    assert torch.equal(network.encoder.weight, seen[1])


@pytest.mark.parametrize(
    "changes", [CONV, DENSE | {"optimiser": "conjugate", "steps": 12}], ids=["adamw", "conjugate"]
)
def test_an_interrupted_fit_resumes_to_the_same_weights(tmp_path, monkeypatch, changes):
    class Interrupting(Progress):
        done = 0

        def advance(self, amount):
            self.done += amount
            if self.done > 0.55:
                raise KeyboardInterrupt

    monkeypatch.setattr("npga.training.checkpoints.INTERVAL", 0)
    data, recipe = samples.picture_set(), Recipe().changed(changes)
    split = make_splits(data, 0.2, 1, 0)[0]
    whole, history = fit(Context(data), recipe, split)
    with pytest.raises(KeyboardInterrupt):
        fit(
            Context(data, checkpoints=Checkpoints(tmp_path), progress=Interrupting()), recipe, split
        )
    assert Checkpoints(tmp_path, resume=True).load(next(tmp_path.iterdir()).stem)[1]["step"] > 0
    resumed, same = fit(
        Context(data, checkpoints=Checkpoints(tmp_path, resume=True)), recipe, split
    )
    torch.testing.assert_close(resumed.state_dict(), whole.state_dict(), rtol=0, atol=0)
    assert same == history


def test_divergence_is_an_error():
    with pytest.raises(TrainingError, match="diverged"):
        trained(samples.row_set(), DENSE | {"learning_rate": 1e12})


def test_auto_with_little_data_reports_out_of_fold_figures_and_refits_on_all_rows():
    quick = {"steps": 20, "units": 32, "channels": [16], "normalisation": "image"}
    result = trained(samples.picture_set(30), quick, search=True, folds=2, refit=None)
    assert "out-of-fold" in result.method
    assert len(result.final.rows.train) == 30
    assert result.recipe.normalisation == "image"
    assert not any("normalisation" in description for description, _, _ in result.trials)


@pytest.mark.parametrize(
    ("helped", "to", "wins"), [(1, 0.99, False), (5, 0.73, False), (5, 0.99, True)]
)
def test_among_few_groups_only_a_wide_gain_on_most_of_them_wins_a_trial(helped, to, wins):
    subjects, target = np.arange(500) // 100, Target(name="y", classes=("a", "b"))

    def trial(right):
        predicted = torch.tensor(np.stack([right, 1 - right], axis=1))
        verdict = Predictions(target, np.arange(500), np.zeros(500), predicted)
        return Trial(Recipe(), 1, verdict, [], subjects)

    assert trial(np.where(subjects < helped, to, 0.7)).beats(trial(np.full(500, 0.7))) == wins


def test_a_change_that_makes_steps_dearer_gets_fewer_of_them():
    data = samples.picture_set(side=48)
    search = Search(Context(data), make_plan(data, Config(minutes=0.05)), {})
    cropped = search.start("conv")
    whole = search.planned_for(cropped.changed({"crop": 1}), search.plan.final_seconds)
    assert search.planned_for(cropped, search.plan.final_seconds) == cropped
    assert whole.steps < 0.8 * cropped.steps


def test_a_time_budget_is_planned_by_the_clock_and_resumes_with_the_same_plan(tmp_path):
    config = read_config(
        changes={"minutes": 0.01, "folds": 1, "recipe": {"channels": [16], "units": 32}}
    )
    data = samples.picture_set(60)
    first, resumed = (
        train(Context(data, checkpoints=Checkpoints(tmp_path, resume, timed=True)), config)
        for resume in (False, True)
    )
    assert first.recipe.steps < 400
    assert (resumed.recipe, resumed.trials) == (first.recipe, first.trials)


def test_a_rival_that_the_rehearsed_leader_has_left_far_behind_is_not_rehearsed(monkeypatch):
    def barely_trained(search, _encoder):
        recipes = [search.start("conv"), search.start("dense").changed({"normalisation": "local"})]
        trials = [search.run(recipe.encoder, recipe, 1, search.plan.splits) for recipe in recipes]
        guesses = torch.full_like(trials[1].label.predicted, 1 / 3)
        return [replace(t, label=replace(t.label, predicted=guesses)) for t in trials]

    monkeypatch.setattr(Search, "finalists", barely_trained)
    result = trained(samples.picture_set(), CONV, search=True)
    assert [name for name, _, _ in result.trials if "as chosen" in name] == ["conv, as chosen"]


def test_auto_falls_back_on_the_linear_model_where_nothing_beats_it():
    random = np.random.default_rng(0)
    x = random.normal(size=(400, 40))
    data = load_dataset(from_arrays("plane", x, {"y": x.sum(axis=1) > 0}, Columns()), Columns())
    result = trained(data, {"corruption_level": 0.9}, search=True, folds=2)
    assert result.recipe.encoder == "linear"
    assert result.chosen.label.error <= result.baseline.label.error


@pytest.mark.parametrize("path", sorted(ROOT.glob("configs/**/*.toml")), ids=lambda path: path.stem)
def test_every_shipped_config_is_valid(path):
    assert read_config(path).recipe


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[recipe]\nalpah = 1", "alpah: there is no such setting"),
        ("[recipe]\nalpha = 2", "alpha: .*less than or equal to 1"),
        ("[recipe.heads.a]\nkernel = 'cubic'", "kernel"),
        ("seed = ", "not valid TOML"),
    ],
)
def test_a_faulty_config_names_the_setting(tmp_path, text, cause):
    (tmp_path / "c.toml").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_config(tmp_path / "c.toml")
