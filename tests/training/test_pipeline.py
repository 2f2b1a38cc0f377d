from dataclasses import replace

import numpy as np
import pytest
import torch

from npga.errors import TrainingError
from npga.training.config import read_config
from npga.training.export.folder import export
from npga.training.pipeline import train
from npga.training.run.checkpoints import Checkpoints
from npga.training.run.context import Context
from tests import samples
from tests.recipes import CONV, DENSE, fitted, trained


def test_a_seed_decides_the_model_and_leaves_the_global_generator_alone():
    data, state = samples.picture_set(), torch.get_rng_state()
    first, again, other = (fitted(data, CONV, seed=seed).files for seed in (3, 3, 2**64 - 1))
    assert all(first[name] == again[name] for name in ("model.onnx", "model.int8.onnx"))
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
    losses = np.array(result.main.final.history.losses)[:, 1:].sum(axis=1)
    assert losses[-5:].mean() < losses[:2].mean()
    assert export(result).manifest.metrics["accuracy"] > 0.85


def test_guidance_finds_a_label_that_reconstruction_ignores():
    x = np.random.default_rng(0).normal(size=(1500, 6)).repeat([1, 1, 3, 3, 3, 3], axis=1)
    data = samples.table(x, (x[:, 0] * x[:, 1] > 0).astype(int))
    recipes = (DENSE | {"units": 6, "steps": 600, "alpha": alpha} for alpha in (0, 0.9))
    unguided, guided = (trained(data, recipe).predictions[0].error for recipe in recipes)
    assert guided < 0.15 < 0.3 < unguided


def test_a_tenth_of_the_labels_is_enough():
    data = samples.row_set(600)
    few = replace(data.label, values=np.where(np.arange(600) % 11, np.nan, data.label.values))
    assert trained(replace(data, label=few), DENSE, folds=3).predictions[0].error < 0.1


def test_copies_of_noise_are_not_scored_as_skill():
    noise = np.random.default_rng(0).integers(0, 256, (60, 12, 12), np.uint8)
    data = samples.table(noise.repeat(5, axis=0), np.arange(60).repeat(5) % 3)
    assert fitted(data, {"encoder": "linear"}, folds=5).manifest.metrics["accuracy"] < 0.6


def test_divergence_is_an_error():
    with pytest.raises(TrainingError, match="diverged"):
        trained(samples.row_set(), DENSE | {"learning_rate": 1e12})


def test_with_little_data_the_figures_are_out_of_fold_and_the_model_has_seen_every_row():
    result = trained(samples.picture_set(30), CONV | {"steps": 20}, folds=None)
    assert result.main.method.startswith("30 out-of-fold rows from 5 fits")
    assert len(result.main.final.rows.train) == 30


def test_a_time_budget_is_planned_by_the_clock_and_resumes_with_the_same_plan(tmp_path):
    recipe = {"channels": [16], "units": 32}
    config = read_config(changes={"minutes": 0.01, "folds": 1, "recipe": recipe})
    data = samples.picture_set(60)
    first, resumed = (
        train(Context(data, checkpoints=Checkpoints(tmp_path, resume)), config).main
        for resume in (False, True)
    )
    assert first.recipe.steps < 400
    assert (resumed.recipe, resumed.record) == (first.recipe, first.record)


@pytest.mark.parametrize(("steps", "is_bound"), [(2, True), (60, False)])
def test_the_error_of_brief_fits_is_reported_as_a_bound(steps, is_bound):
    data = samples.table(np.random.default_rng(0).normal(size=(200, 3)), np.arange(200) % 2)
    metrics = fitted(data, DENSE, refit=True, rehearsal=steps).manifest.metrics
    assert (metrics["is_upper_bound"], metrics["interval"][1] == 1) == (is_bound, is_bound)
