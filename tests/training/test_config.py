"""A setting takes effect or is refused."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from npga.datasets import small_norb
from npga.errors import InputError
from npga.inputs.sources import from_arrays
from npga.training.config import Config, HeadSettings, Recipe, merge, read_config
from npga.training.data.loading import load_dataset
from npga.training.run.context import Context
from npga.training.selection.candidates import candidates
from tests import samples
from tests.processes import ROOT
from tests.recipes import trained

HEAD = {"kernel": "linear", "latent": 3, "scale": 2, "noise": 0.5, "weight": 0.7, "units": 7}
OTHER_VALUES = {
    "encoder": ["linear", "dense"],
    "backbone": ["absent/backbone"],
    "depth": [1],
    "layers": [2],
    "content": [True],
    "balance": [True],
    "swap": [True],
    "erase": [True],
    "view": ["image"],
    "size": [8],
    "normalisation": ["image", "gradients", "classes"],
    "units": [24],
    "channels": [[5]],
    "unit_noise": [0.6],
    "components": [3],
    "decoder": ["gp"],
    "corruption": ["mask"],
    "corruption_level": [0.3],
    "guide_on": ["clean"],
    "alpha": [0.7],
    "beta": [0.5],
    "label": [{name: value} for name, value in HEAD.items()],
    "factors": [{name: value} for name, value in HEAD.items()],
    "heads": [{"label": {"scale": 2}}, {"absent": {"scale": 2}}],
    "crop": [0.25],
    "whole": [True],
    "shift": [0.3],
    "zoom": [0.3],
    "contrast": [0.3],
    "flip": [True],
    "rotate": [30],
    "angle": ["angle"],
    "optimiser": ["conjugate"],
    "teacher": ["absent"],
    "steps": [3],
    "batch": [9],
    "learning_rate": [0.02],
    "weight_decay": [9],
    "precision": ["float32", "bfloat16"],
}
STARTS = {
    "conv on images": {"encoder": "conv", "channels": [4], "units": 16, "steps": 2},
    "dense on images": {"encoder": "dense", "units": 16, "steps": 2},
    "linear on images": {"encoder": "linear", "units": 16},
    "dense on rows": {"encoder": "dense", "units": 16, "steps": 2},
    "linear on rows": {"encoder": "linear", "units": 16},
}


@cache
def data_for(kind):
    data = samples.picture_set(30, side=12) if kind == "images" else samples.row_set(30)
    return replace(data, groups=None)


def outcome(start, recipe=None, **settings):
    result = trained(data_for(start.split()[-1]), merge(STARTS[start], recipe or {}), **settings)
    return result.main.final.codes.numpy().tobytes(), result.main.method, result.main.recipe


def test_no_setting_is_missing_from_the_table_above():
    assert Recipe.model_fields.keys() - OTHER_VALUES.keys() == {"patience"}  # See test_loop.py.
    assert HeadSettings.model_fields.keys() == HEAD.keys()
    tested = {"seed", "folds", "validation", "refit", "rehearsal", "rehearsal_share"}
    elsewhere = {"device", "minutes", "max_ms", "search", "columns", "recipe", "partners"}
    assert Config.model_fields.keys() == tested | elsewhere


@pytest.mark.parametrize("start", STARTS)
def test_each_recipe_setting_changes_the_codes_or_is_refused_by_name(start):
    codes, _, recipe = outcome(start)
    for name, values in OTHER_VALUES.items():
        results = []
        for value in values:
            if recipe.changed({name: value}) == recipe:
                continue
            try:
                results.append(outcome(start, {name: value})[0] != codes)
            except InputError as error:
                named = (name, "absent") if name != "encoder" else ("channels",)
                results.append(any(word in str(error) for word in named))
        # One of the precisions is this machine's own.
        assert any(results) if name == "precision" else all(results), (name, results)


@pytest.mark.parametrize(
    ("settings", "method"),
    [
        ({"folds": 10}, "30 out-of-fold rows from 10 fits, before the refit on all rows"),
        ({"validation": 0.4}, "12 held-out rows"),
        ({"validation": 0.1, "folds": 2}, "6 out-of-fold rows from 2 fits, before the refit"),
        ({"refit": True}, "6 held-out rows, before the refit"),
        ({"refit": None, "rehearsal": 1}, "6 held-out rows, after 1 steps"),
        ({"refit": None, "rehearsal_share": 0.5}, "6 held-out rows, after 1 steps"),
    ],
)
def test_each_setting_of_the_folds_is_met(settings, method):
    assert outcome("dense on images", **settings)[1].startswith(method)


def test_a_tables_weight_decay_follows_its_steps():
    context = Context(data_for("rows"))
    [short], [long] = (candidates(context, {"steps": n}, search=False) for n in (500, 5000))
    assert short.recipe.weight_decay == 10 * long.recipe.weight_decay


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"recipe": {"alpah": 1}}, "alpah: there is no such setting"),
        ({"recipe": {"alpha": 2}}, "alpha: .*less than or equal to 1"),
        ({"recipe": {"heads": {"a": {"kernel": "cubic"}}}}, "kernel"),
        ({"recipe": {"learning_rate": np.inf}}, "learning_rate: .*finite"),
        ({"recipe": {"encoder": "covn"}}, "'covn' is not one of 'auto', 'conv'"),
        ({"recipe": {"channels": [8]}}, "channels: it is for the encoder conv"),
        ({"minutes": np.inf}, "minutes"),
        ({"seed": 10**30}, "seed"),
        ({"folds": 3, "validation": 0.4}, "more than all rows"),
        ({"folds": 3, "refit": False}, "setting refit"),
        ({"folds": 40}, "divided into only 30"),
        ({"partners": [{"dept": 2}]}, "partners.dept: there is no such"),
        ({"partners": [{"encoder": "conv"}]}, "pretrained or finetuned"),
    ],
    ids=str,
)
def test_a_faulty_setting_is_named(settings, cause):
    with pytest.raises(InputError, match=cause):
        trained(data_for("rows"), settings.pop("recipe", {}), **settings)


def test_a_file_that_is_not_toml_is_named(tmp_path):
    (tmp_path / "c.toml").write_text("seed = ")
    with pytest.raises(InputError, match="not valid TOML"):
        read_config(tmp_path / "c.toml")


@pytest.mark.parametrize("path", sorted(ROOT.glob("configs/**/*.toml")), ids=lambda path: path.stem)
def test_every_shipped_config_takes_effect_on_data_like_its_own(path):
    config, data, random = read_config(path), data_for("rows"), np.random.default_rng(0)
    if config.columns.label:
        names = ("category", "instance", "elevation", "azimuth", "lighting")
        values = {name: random.integers(0, 5, 30) for name in names}
        pairs = random.integers(0, 256, (30, 2, 96, 96, 1), np.uint8)
        data = load_dataset(from_arrays("toys", pairs, values, small_norb.COLUMNS), config.columns)
    [only] = candidates(Context(data), config.recipe, config.search)
    assert only.recipe.changed(config.recipe) == only.recipe
