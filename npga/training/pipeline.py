"""A training run: choose a recipe, fit it on held-out splits, refit it, and add readouts."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from npga.errors import InputError
from npga.inputs.dataset import Dataset
from npga.inputs.spec import ImageSpec, InputSpec, RowSpec
from npga.training.defaults import step_seconds
from npga.training.encoders.pretrained import Backbone
from npga.training.loop import Context
from npga.training.readouts import Readout
from npga.training.recipe import Config, Recipe
from npga.training.search import Search, Trial
from npga.training.splits import Split, make_splits, missing_classes
from npga.training.validation import Fold, Verdict, fit_fold, judge

_TRIALS, _REHEARSAL, _FINAL = 0.2, 0.12, 0.62
"""Shares of the budget. The rest is for loading, readouts and the export."""


@dataclass(frozen=True)
class Trained:
    """The model, and the evidence for it."""

    context: Context
    config: Config
    spec: InputSpec
    backbone: Backbone | None
    final: Fold
    readouts: Sequence[Readout]
    chosen: Trial
    """The held-out fits that the figures and the calibration come from."""
    verdicts: Sequence[Verdict]
    baseline: Trial
    trials: Sequence[tuple[str, int, float]]

    @property
    def recipe(self) -> Recipe:
        return self.final.network.recipe

    @property
    def method(self) -> str:
        """Where the reported figures come from, in words."""
        folds, rows = self.chosen.folds, len(self.chosen.label.rows)
        method = f"{rows:,} held-out rows"
        if len(folds) > 1:
            method = f"{rows:,} out-of-fold rows from {len(folds)} fits"
        if self.final is folds[0]:
            return method
        if self.chosen.steps < self.recipe.steps:
            method += f", after {self.chosen.steps:,} steps"
        return f"{method}, before the refit on all rows"


def train(context: Context, config: Config) -> Trained:
    data, fixed = context.data, dict(config.recipe)
    seconds = config.seconds
    splits, refit = _plan_validation(data, config)
    if note := missing_classes(data, splits):
        context.progress.say(note)
    final_share = _FINAL if refit else _FINAL + _REHEARSAL
    search = Search(
        context, splits, fixed, seconds * _TRIALS, seconds * final_share, bool(config.minutes)
    )
    context.progress.say("Held-out error:")
    baseline, backbone, fitting = search.baseline(), None, context
    floor = baseline
    if fixed.get("encoder") == "pretrained":
        backbone, fitting = _with_backbone(context, Recipe().changed(fixed))
        fixed = {key: value for key, value in fixed.items() if key not in ("encoder", "size")}
        search = replace(search, context=fitting, fixed=fixed, done={}, started=time.monotonic())
        floor = search.baseline("logistic regression on the backbone's features")

    encoder = fixed.get("encoder", "auto")
    if config.search:
        finalists = search.finalists(encoder, floor)
        recipes = [_paced(search, trial.recipe, seconds, refit) for trial in finalists]
    else:
        finalists, recipes = [], [search.start(search.preferred(encoder))]
    chosen, *rivals = (_rehearse(search, recipe, config, refit) for recipe in recipes)
    for rival in rivals:
        # Against a rehearsal that was cut short, a rival has to win by more than chance.
        cut_short = chosen.steps < chosen.recipe.steps
        if rival.beats(chosen) if cut_short else rival.gain_over(chosen)[0] > 0:
            chosen = rival
    short = next((t for t in finalists if t.recipe.encoder == chosen.recipe.encoder), None)
    if (
        refit
        and short
        and "steps" not in fixed
        and short.steps < chosen.steps
        and short.beats(chosen)
    ):
        chosen = replace(short, recipe=short.recipe.changed({"steps": short.steps}))

    verdicts = [chosen.label, *(judge(chosen.folds, factor) for factor in data.factors)]
    final = chosen.folds[0]
    if refit:
        kept = np.mean([fold.history.kept or 0 for fold in chosen.folds]) / max(1, chosen.steps)
        stopped_early = kept < 1 and chosen.steps == chosen.recipe.steps
        steps = round(kept * chosen.steps) if stopped_early else chosen.recipe.steps
        context.progress.begin(f"{chosen.recipe.encoder} on all rows")
        final = fit_fold(fitting, chosen.recipe.changed({"steps": steps}), Split.everything(data))
    context.progress.begin("readouts")
    readouts = [
        verdict.readout(final.space, observed.values[final.rows.train])
        for verdict, observed in zip(verdicts, data.targets, strict=True)
    ]
    spec = backbone.spec if backbone else context.spec(final.network.recipe)
    return Trained(
        context, config, spec, backbone, final, readouts, chosen, verdicts, baseline, search.record
    )


def _plan_validation(data: Dataset, config: Config) -> tuple[list[Split], bool]:
    """Few labelled rows or groups cannot be spared for good: hold them out in turn, and refit."""
    rows = int(data.label.known.sum())
    groups = rows if data.groups is None else len(np.unique(data.groups))
    share = config.validation or float(np.clip(5000 / rows, 0.05, 0.2) if groups >= 200 else 0.2)
    count = config.folds or min(round(1 / share), math.ceil(800 / (share * rows)))
    splits = make_splits(data, share, count, config.seed)
    little = rows < 20_000 or groups < 200
    return splits, len(splits) > 1 or (little if config.refit is None else config.refit)


def _rehearse(search: Search, recipe: Recipe, config: Config, refit: bool) -> Trial:
    """The held-out fits that count: at full length, unless a refit needs the time."""
    steps = recipe.steps
    if refit:
        each = config.seconds * _REHEARSAL / len(search.splits)
        affordable = math.ceil(each / step_seconds(recipe, search.context.data))
        steps = min(steps, config.rehearsal or affordable)
    return search.run(f"{recipe.encoder}, as chosen", recipe, steps)


def _paced(search: Search, recipe: Recipe, seconds: float, refit: bool) -> Recipe:
    """Under a budget that the user set, stretch or cut the steps to this machine's pace."""
    if not search.by_clock or "steps" in search.fixed or not recipe.steps:
        return recipe
    spent = search.context.settle("pace", time.monotonic() - search.started)
    left = max(0.2 * seconds, 0.9 * seconds - spent) * (
        _FINAL / (_FINAL + _REHEARSAL) if refit else 1
    )
    paced = replace(search, final_seconds=left / search.context.settle("slowness", search.slowness))
    return recipe.changed({"steps": paced.start(recipe.encoder).steps})


def _with_backbone(context: Context, recipe: Recipe) -> tuple[Backbone, Context]:
    """The same data, with the backbone's features in place of its images."""
    data = context.data
    if not isinstance(data.spec, ImageSpec):
        raise InputError("the pretrained encoder needs images, but this data is rows of numbers")
    context.progress.begin(f"features from {recipe.backbone}")
    backbone = Backbone(recipe.backbone, data.spec, recipe.size).to(context.device)
    features = backbone.features(data.samples(backbone.spec), context.progress.advance)
    rows = replace(data, spec=RowSpec.unnamed(features.shape[1]), samples=lambda _spec: features)
    return backbone, replace(context, data=rows)
