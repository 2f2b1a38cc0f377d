"""A training run: choose a recipe, fit it on held-out splits, refit it, and add readouts."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from torch import Tensor

from npga.errors import InputError
from npga.inputs.spec import Array, ImageSpec, InputSpec, RowSpec
from npga.training.choice import choose
from npga.training.encoders.pretrained import Backbone
from npga.training.loop import Context
from npga.training.plan import Plan, make_plan
from npga.training.readouts import Readout
from npga.training.recipe import Changes, Config, Recipe
from npga.training.search import Search
from npga.training.splits import Split, missing_classes
from npga.training.trial import Trial
from npga.training.validation import Fold, Verdict, fit_fold, for_longer_fit, judge

_PARTNER_SHARE = 0.2
"""Of a budget that the user set."""


@dataclass(frozen=True)
class Trained:
    """An encoder with its readouts, and the evidence for them."""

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
    partner: "Trained | None" = None

    @property
    def recipe(self) -> Recipe:
        return self.final.network.recipe

    @property
    def members(self) -> list["Trained"]:
        return [self, self.partner] if self.partner else [self]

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

    def encode(self, samples: Array) -> Tensor:
        inputs = self.backbone.features(samples) if self.backbone else samples
        return self.final.network.encoder.encode(inputs)


def train(context: Context, config: Config) -> Trained:
    data, progress = context.data, context.progress
    plan = make_plan(data, config)
    if note := missing_classes(data, plan.splits):
        progress.say(note)
    # Both are loaded first, so that a wrong name costs no training.
    encoder = config.recipe.get("encoder", "auto")
    backbone = _load(context, config.recipe) if encoder == "pretrained" else None
    second = None if config.partner is None else _load(context, config.partner)

    search = Search(context, _with_share(plan, 1 - _PARTNER_SHARE * bool(second)), config.recipe)
    if second:  # It will see the main encoder's input, and a dense encoder's is a thumbnail.
        search.fixed = {**search.fixed, "encoder": search.preferred(encoder)}
    progress.say("Held-out error:")
    baseline = search.baseline("logistic regression on the input")
    trained = _train_encoder(search, config, baseline, backbone)
    if second is None:
        return trained
    assert isinstance(trained.spec, ImageSpec)
    second.spec = trained.spec  # One graph has one input.
    apart = replace(context, checkpoints=context.checkpoints and context.checkpoints.of("partner"))
    search = Search(apart, _with_share(plan, _PARTNER_SHARE), config.partner or {})
    return replace(trained, partner=_train_encoder(search, config, baseline, second))


def _train_encoder(
    search: Search, config: Config, baseline: Trial, backbone: Backbone | None
) -> Trained:
    context, data = search.context, search.context.data
    if backbone:
        search = _on_features(search, backbone)
        search.baseline("logistic regression on the backbone's features")
    chosen = choose(search)
    final = _refit(search.context, chosen) if search.plan.refit else chosen.folds[0]
    context.progress.begin("readouts")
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


def _with_share(plan: Plan, share: float) -> Plan:
    minutes = plan.config.minutes and share * plan.config.minutes
    return replace(plan, config=plan.config.model_copy(update={"minutes": minutes}))


def _load(context: Context, settings: Changes) -> Backbone:
    recipe, spec = Recipe().changed(settings), context.data.spec
    if not isinstance(spec, ImageSpec):
        raise InputError("the pretrained encoder needs images, but this data is rows of numbers")
    context.progress.begin(f"loading {recipe.backbone}")
    return Backbone(recipe.backbone, spec, recipe.size, recipe.depth).to(context.device)


def _on_features(search: Search, backbone: Backbone) -> Search:
    """A search over the same data, with the backbone's features in place of its images."""
    context, data = search.context, search.context.data
    context.progress.begin(f"features from {backbone.name}")
    features = backbone.features(data.samples(backbone.spec), context.progress.advance)
    rows = replace(data, spec=RowSpec.unnamed(features.shape[1]), samples=lambda _spec: features)
    its_own = ("encoder", "backbone", "depth", "size")
    fixed = {name: value for name, value in search.fixed.items() if name not in its_own}
    context = replace(context, data=rows)
    return replace(search, context=context, fixed=fixed, done={}, started=time.monotonic())
