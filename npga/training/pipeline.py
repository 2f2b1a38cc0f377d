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

_TRIALS, _REHEARSAL, _FINAL = 0.15, 0.09, 0.68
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
    data, progress = context.data, context.progress
    splits, refit = _plan_validation(data, config)
    if note := missing_classes(data, splits):
        progress.say(note)
    trials, longest = config.seconds * _TRIALS, config.seconds * (_FINAL + _REHEARSAL * (not refit))
    search = Search(context, splits, config.recipe, trials, longest, by_clock=bool(config.minutes))
    progress.say("Held-out error:")
    baseline = floor = search.baseline()
    backbone = None
    if config.recipe.get("encoder") == "pretrained":
        backbone, search = _on_backbone(search)
        floor = search.baseline("logistic regression on the backbone's features")

    chosen = _choose(search, floor, config, refit)
    final = _refit(search.context, chosen) if refit else chosen.folds[0]
    progress.begin("readouts")
    verdicts = [chosen.label, *(judge(chosen.folds, factor) for factor in data.factors)]
    readouts = [
        verdict.readout(final.space, observed.values[final.rows.train])
        for verdict, observed in zip(verdicts, data.targets, strict=True)
    ]
    spec = backbone.spec if backbone else context.spec(chosen.recipe)
    return Trained(
        context, config, spec, backbone, final, readouts, chosen, verdicts, baseline, search.record
    )


def _choose(search: Search, floor: Trial, config: Config, refit: bool) -> Trial:
    """The finalist that does best in its rehearsal."""
    encoder = search.fixed.get("encoder", "auto")
    if not config.search:
        return _rehearse(search, search.start(search.preferred(encoder)), config, refit)
    finalists = search.finalists(encoder, floor)
    recipes = [_paced(search, trial.recipe, config.seconds, refit) for trial in finalists]
    chosen = _rehearse(search, recipes[0], config, refit)
    for trial, recipe in zip(finalists[1:], recipes[1:], strict=True):
        if not trial.contends_with(chosen):
            continue
        rival = _rehearse(search, recipe, config, refit)
        # Against a rehearsal that was cut very short, a rival has to win by more than chance.
        handicapped = 4 * chosen.steps < chosen.recipe.steps
        if rival.beats(chosen) if handicapped else rival.gain_over(chosen)[0] > 0:
            chosen = rival
    short = next(trial for trial in finalists if trial.recipe.encoder == chosen.recipe.encoder)
    passes = short.steps * short.recipe.batch / len(search.context.data)
    overtrained = passes >= 5 and short.steps < chosen.steps and short.beats(chosen)
    if refit and overtrained and "steps" not in search.fixed:
        return replace(short, recipe=short.recipe.changed({"steps": short.steps}))
    return chosen


def _refit(context: Context, chosen: Trial) -> Fold:
    """On all rows. If full-length rehearsals stopped early, it takes the steps that they kept."""
    recipe = chosen.recipe
    if chosen.steps == recipe.steps:
        kept = np.mean([fold.history.kept or 0 for fold in chosen.folds])
        recipe = recipe.changed({"steps": round(kept)})
    context.progress.begin(f"{recipe.encoder} on all rows")
    return fit_fold(context, recipe, Split.everything(context.data))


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
    if not search.by_clock:
        return recipe
    spent = search.context.settle("pace", time.monotonic() - search.started)
    share = _FINAL / (_FINAL + _REHEARSAL) if refit else 1
    left = share * max(0.2 * seconds, 0.9 * seconds - spent)
    return search.planned_for(recipe, left / search.context.settle("slowness", search.slowness))


def _on_backbone(search: Search) -> tuple[Backbone, Search]:
    """A search over the same data, with the backbone's features in place of its images."""
    context, data, recipe = search.context, search.context.data, Recipe().changed(search.fixed)
    if not isinstance(data.spec, ImageSpec):
        raise InputError("the pretrained encoder needs images, but this data is rows of numbers")
    context.progress.begin(f"features from {recipe.backbone}")
    backbone = Backbone(recipe.backbone, data.spec, recipe.size).to(context.device)
    features = backbone.features(data.samples(backbone.spec), context.progress.advance)
    rows = replace(data, spec=RowSpec.unnamed(features.shape[1]), samples=lambda _spec: features)
    fixed = {k: v for k, v in search.fixed.items() if k not in ("encoder", "backbone", "size")}
    context = replace(context, data=rows)
    return backbone, replace(
        search, context=context, fixed=fixed, done={}, started=time.monotonic()
    )
