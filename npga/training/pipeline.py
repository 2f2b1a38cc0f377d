"""A training run: choose a recipe, fit it on held-out splits, refit it, and add readouts."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from npga.errors import InputError
from npga.inputs.spec import ImageSpec, InputSpec, RowSpec
from npga.training.choice import choose
from npga.training.encoders.pretrained import Backbone
from npga.training.loop import Context
from npga.training.plan import make_plan
from npga.training.readouts import Readout
from npga.training.recipe import Config, Recipe
from npga.training.search import Search
from npga.training.splits import Split, missing_classes
from npga.training.trial import Trial
from npga.training.validation import Fold, Verdict, fit_fold, for_longer_fit, judge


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
    plan = make_plan(data, config)
    if note := missing_classes(data, plan.splits):
        progress.say(note)
    search = Search(context, plan, config.recipe)
    progress.say("Held-out error:")
    baseline, backbone = search.baseline("logistic regression on the input"), None
    if config.recipe.get("encoder") == "pretrained":
        backbone, search = _on_backbone(search)
        search.baseline("logistic regression on the backbone's features")

    chosen = choose(search)
    final = _refit(search.context, chosen) if plan.refit else chosen.folds[0]
    progress.begin("readouts")
    if chosen.cut_short:
        chosen = replace(chosen, label=for_longer_fit(chosen.label, chosen.folds, data.label))
    verdicts = [chosen.label, *(judge(chosen.folds, factor) for factor in data.factors)]
    readouts = [
        verdict.readout(final.space, observed.values[final.rows.train])
        for verdict, observed in zip(verdicts, data.targets, strict=True)
    ]
    spec = backbone.spec if backbone else context.spec(chosen.recipe)
    return Trained(
        context, config, spec, backbone, final, readouts, chosen, verdicts, baseline, search.record
    )


def _refit(context: Context, chosen: Trial) -> Fold:
    """On all rows. If full-length rehearsals stopped early, it takes the steps that they kept."""
    recipe = chosen.recipe
    if chosen.steps == recipe.steps:
        kept = np.mean([fold.history.kept or 0 for fold in chosen.folds])
        recipe = recipe.changed({"steps": round(kept)})
    context.progress.begin(f"{recipe.encoder} on all rows")
    return fit_fold(context, recipe, Split.everything(context.data))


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
