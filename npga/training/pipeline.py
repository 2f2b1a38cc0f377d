"""A training run: choose a recipe, fit it on held-out splits, refit it, and add readouts."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from torch import Tensor

from npga.errors import InputError
from npga.inputs.spec import Array, ImageSpec, InputSpec, RowSpec
from npga.training.choice import choose
from npga.training.defaults import with_backbone
from npga.training.encoders.pretrained import Backbone, view_positions
from npga.training.encoders.trunk import Trunk
from npga.training.loop import Context
from npga.training.old_readouts import Readout
from npga.training.plan import Plan, make_plan
from npga.training.recipe import ON_BACKBONES, Changes, Config, Recipe
from npga.training.search import Search
from npga.training.splits import Split, missing_classes
from npga.training.trial import Trial
from npga.training.validation import Fold, Verdict, fit_fold, for_longer_fit, judge

_PARTNER_SHARE = 0.5
"""Each partner's, beside the main encoder's 1, of a budget that the user set."""


@dataclass(frozen=True)
class Trained:
    """An encoder with its readouts, and the evidence for them."""

    context: Context
    config: Config
    spec: InputSpec
    trunk: Trunk | None
    """The published model that it started from."""
    backbone: Backbone | None
    """The frozen step that comes before the network."""
    final: Fold
    readouts: Sequence[Readout]
    chosen: Trial
    """The held-out fits that the figures and the calibration come from."""
    verdicts: Sequence[Verdict]
    baseline: Trial
    trials: Sequence[tuple[str, int, float]]
    partners: Sequence[Trained] = ()

    @property
    def recipe(self) -> Recipe:
        return self.final.network.recipe

    @property
    def members(self) -> list[Trained]:
        return [self, *self.partners]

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
    # All are loaded first, so that a wrong name costs no training.
    recipe = with_backbone(config.recipe)
    partners = [with_backbone({"encoder": "pretrained"} | settings) for settings in config.partners]
    trunk, *trunks = (_load(context, settings) for settings in (recipe, *partners))

    share = 1 / (1 + _PARTNER_SHARE * len(partners))
    search = Search(context, _with_share(plan, share), recipe)
    if partners:  # They will see the main encoder's input, and a dense encoder's is a thumbnail.
        encoder = search.preferred(recipe.get("encoder", "auto"))
        search.fixed = {**search.fixed, "encoder": encoder}
    progress.say("Held-out error:")
    baseline = search.baseline("logistic regression on the input")
    main = _train_encoder(search, config, baseline, trunk)

    def partner(i: int) -> Trained:
        apart = replace(context, checkpoints=context.checkpoints and context.checkpoints.of(str(i)))
        search = Search(apart, _with_share(plan, _PARTNER_SHARE * share), partners[i])
        return _train_encoder(search, config, baseline, trunks[i], main.spec)

    return replace(main, partners=[partner(i) for i in range(len(partners))])


def _train_encoder(
    search: Search,
    config: Config,
    baseline: Trial,
    trunk: Trunk | None,
    spec: InputSpec | None = None,
) -> Trained:
    """A partner is given its `spec`, since one graph has one input."""
    context, data, backbone = search.context, search.context.data, None
    if trunk:
        spec = spec or _input_for(trunk, data.spec, search.fixed)
        assert isinstance(spec, ImageSpec)
        if search.fixed["encoder"] == "finetuned":
            resized = replace(context, data=replace(data, spec=spec))
            search = replace(search, context=resized, plan=replace(search.plan, trials=False))
        else:
            given = Recipe().changed(search.fixed)
            backbone = Backbone(trunk, spec, given.crop, given.view).to(context.device)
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
    spec = spec or context.spec(chosen.recipe)
    return Trained(
        context,
        config,
        spec,
        trunk,
        backbone,
        final,
        readouts,
        chosen,
        verdicts,
        baseline,
        search.record,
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


def _load(context: Context, settings: Changes) -> Trunk | None:
    recipe = Recipe().changed(settings)
    if recipe.view and recipe.encoder != "pretrained":
        raise InputError("setting view: only the pretrained encoder can read a single view")
    if recipe.encoder not in ON_BACKBONES:
        return None
    if not isinstance(context.data.spec, ImageSpec):
        raise InputError(
            f"the {recipe.encoder} encoder needs images, but this data is rows of numbers"
        )
    view_positions(context.data.spec, recipe.view)
    context.progress.begin(f"loading {recipe.backbone}")
    return Trunk(recipe)


def _input_for(trunk: Trunk, spec: InputSpec, settings: Changes) -> ImageSpec:
    """The trunk's own size, but an encoder that augments small images does so before they grow."""
    assert isinstance(spec, ImageSpec)
    if settings["encoder"] == "finetuned" and spec.height * spec.width <= trunk.side**2:
        return spec
    return spec.model_copy(update={"height": trunk.side, "width": trunk.side})


def _on_features(search: Search, backbone: Backbone) -> Search:
    """A search over the same data, with the backbone's features in place of its images."""
    context, data = search.context, search.context.data
    context.progress.begin(f"features from {backbone.trunk.name}")
    features = backbone.features(data.samples(backbone.spec), context.progress.advance)
    rows = replace(data, spec=RowSpec.unnamed(features.shape[1]), samples=lambda _spec: features)
    its_own = ("encoder", "backbone", "depth", "size")
    fixed = {name: value for name, value in search.fixed.items() if name not in its_own}
    context = replace(context, data=rows)
    return replace(search, context=context, fixed=fixed, done={}, started=time.monotonic())
