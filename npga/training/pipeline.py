"""A run, top to bottom: split, select, fit, read out."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from npga.errors import InputError
from npga.training import migration
from npga.training.config import Changes, Config, Recipe
from npga.training.data.confounding import with_confounding
from npga.training.data.dataset import Dataset
from npga.training.data.rows import Split
from npga.training.encoders import ENCODERS, ON_BACKBONES
from npga.training.ensemble import Ensemble, Member, assemble
from npga.training.run.context import Context
from npga.training.selection.candidates import Candidate, baseline, candidates
from npga.training.selection.folds import Fold, fit_fold
from npga.training.selection.plan import Plan, make_plan
from npga.training.selection.race import select
from npga.training.selection.results import Result
from npga.training.selection.scores import for_longer_fit, score
from npga.training.selection.splits import missing_classes
from npga.training.selection.validation import Validator

_PARTNER_SHARE = 0.5
"""Each partner's, beside the main encoder's 1, of a budget that the user set."""


def train(context: Context, config: Config) -> Ensemble:
    context = replace(context, data=_protected(context.data, config))
    plan = make_plan(context.data, config)
    if note := missing_classes(context.data, plan.splits):
        context.progress.say(note)
    context = replace(context, unseen=plan.splits[0].held_out)
    field = _main_candidates(context, config)
    if not (plan.has_room_for_a_teacher or "teacher" in config.recipe):
        field = [candidate for candidate in field if not candidate.recipe.teacher]
    for settings in config.partners:  # A partner that cannot be built costs no training.
        _partner_candidates(context, config, settings)

    share = 1 / (1 + _PARTNER_SHARE * len(config.partners))
    validator = Validator(context, _with_share(plan, share))
    if context.data.has_label:
        context.progress.say("Held-out error:")
    simplest = validator.validate(baseline(context))
    members = [_train_member(validator, field, config.recipe)]
    for i, settings in enumerate(config.partners):
        checkpoints = context.checkpoints and context.checkpoints.of(str(i))
        own = replace(context, checkpoints=checkpoints, shared_input=members[0].spec)
        validator = Validator(own, _with_share(plan, _PARTNER_SHARE * share))
        field = _partner_candidates(own, config, settings)
        members.append(_train_member(validator, field, settings))
    return assemble(config, members, simplest.label)


def _protected(data: Dataset, config: Config) -> Dataset:
    recipe = Recipe().changed(config.recipe)
    guided = [each for each in data.factors if recipe.head(each.target.name, False).weight]
    label, *more = (with_confounding(each, guided) for each in data.labels)
    return replace(data, label=label, more_labels=tuple(more))


def _main_candidates(context: Context, config: Config) -> list[Candidate]:
    """Partners see the main encoder's input, so it must not be a dense layer's thumbnail."""
    among = list(ENCODERS)
    if not context.data.has_label:
        field = candidates(context, config.recipe, config.search, among, config.max_ms)
        # With nothing to race on: a backbone if there is one, and else principal components.
        return [next((c for c in field if c.recipe.encoder in ON_BACKBONES), field[0])]
    if config.partners:
        among = [candidates(context, config.recipe, search=False)[0].recipe.encoder]
    return candidates(context, config.recipe, config.search, among, config.max_ms)


def _partner_candidates(context: Context, config: Config, settings: Changes) -> list[Candidate]:
    if settings.get("encoder", ON_BACKBONES[0]) not in ON_BACKBONES:
        raise InputError(f"setting partners.encoder: a partner is {' or '.join(ON_BACKBONES)}")
    return candidates(context, settings, config.search, ON_BACKBONES)


def _train_member(validator: Validator, field: Sequence[Candidate], settings: Changes) -> Member:
    context, plan = validator.context, validator.plan
    resumed = migration.resume(context, plan, field, settings)
    if resumed:
        validator.plan, field = resumed.plan, [resumed.candidate]
    chosen = select(validator, field)
    final = _final_fit(context, plan, chosen, as_it_is=bool(resumed and resumed.is_final))
    context.progress.begin("readouts")
    label = for_longer_fit(chosen.label, chosen.folds) if chosen.is_brief else chosen.label
    scores = [label, *(score(chosen.folds, other) for other in context.data.targets[1:])]
    readouts = [each.readout(final) for each in scores]
    return Member(context, final, readouts, chosen, scores, validator.record)


def _final_fit(context: Context, plan: Plan, chosen: Result, as_it_is: bool) -> Fold:
    """A refit takes the steps that full-length validation fits kept, if they stopped early."""
    recipe = chosen.candidate.recipe
    if not plan.refit and recipe.steps:
        return chosen.folds[0]
    if chosen.steps == recipe.steps and not as_it_is:
        kept = np.mean([fold.history.kept or 0 for fold in chosen.folds])
        recipe = recipe.changed({"steps": round(kept)})
    context.progress.begin(f"{chosen.candidate.name}: the final fit")
    split = Split.everything(context.data) if plan.refit else plan.splits[0]
    if len(rows := plan.affordable_rows(context, recipe)) < len(context.data):
        context.note(f"There was time for the features of only {len(rows):,} samples.")
    return fit_fold(context, recipe, split.among(rows))


def _with_share(plan: Plan, share: float) -> Plan:
    return replace(plan, seconds=share * plan.seconds) if plan.config.minutes else plan
