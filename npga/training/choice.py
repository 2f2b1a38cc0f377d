"""The choice among whole recipes. Each is rehearsed: fitted on every fold, as time allows."""

import math
import time
from dataclasses import replace

from npga.inputs.spec import ImageSpec
from npga.training.defaults import step_seconds
from npga.training.recipe import Recipe
from npga.training.search import Search
from npga.training.trial import Trial

_FEW_LABELS = 1000


def choose(search: Search) -> Trial:
    data, encoder = search.context.data, search.fixed.get("encoder", "auto")
    if not (search.plan.config.search and search.plan.trials):
        return _rehearse(search, search.start(search.preferred(encoder)))
    few = isinstance(data.spec, ImageSpec) and data.label.known.sum() <= _FEW_LABELS
    if few and encoder == "auto" and "normalisation" not in search.fixed:
        return _from_shortlist(search)
    return _from_finalists(search, search.finalists(encoder))


def _from_shortlist(search: Search) -> Trial:
    """Short trials would fit the noise, so a recipe holds until one beats it beyond chance."""
    chosen, *rivals = (
        _rehearse(search, recipe, f" with normalisation = {recipe.normalisation}")
        for recipe in search.shortlist()
    )
    for rival in rivals:
        gain, error = rival.gain_over(chosen)
        chosen = rival if gain > error else chosen
    return replace(chosen, recipe=_paced(search, chosen.recipe)) if search.plan.refit else chosen


def _from_finalists(search: Search, finalists: list[Trial]) -> Trial:
    recipes = [_paced(search, trial.recipe) for trial in finalists]
    chosen = _rehearse(search, recipes[0])
    for trial, recipe in zip(finalists[1:], recipes[1:], strict=True):
        if not trial.contends_with(chosen):
            continue
        rival = _rehearse(search, recipe)
        # Against a rehearsal that was cut very short, a rival has to win by more than chance.
        if rival.beats(chosen) if chosen.cut_short else rival.gain_over(chosen)[0] > 0:
            chosen = rival
    short = next(trial for trial in finalists if trial.recipe.encoder == chosen.recipe.encoder)
    passes = short.steps * short.recipe.batch / len(search.context.data)
    overtrained = passes >= 5 and short.steps < chosen.steps and short.beats(chosen)
    if search.plan.refit and overtrained and "steps" not in search.fixed:
        return _rehearse(search, short.recipe.changed({"steps": short.steps}))
    return chosen


def _rehearse(search: Search, recipe: Recipe, remark: str = ", as chosen") -> Trial:
    """At full length, unless a refit needs the time."""
    plan, steps = search.plan, recipe.steps
    if plan.refit:
        each = plan.rehearsal_seconds / len(plan.splits)
        affordable = math.ceil(each / step_seconds(recipe, search.context.data))
        share = plan.config.rehearsal_share
        wanted = max(1, round(share * steps)) if share else affordable
        steps = min(steps, plan.config.rehearsal or wanted)
    return search.run(recipe.encoder + remark, recipe, steps, plan.splits)


def _paced(search: Search, recipe: Recipe) -> Recipe:
    """Under a budget that the user set, stretch or cut the steps to this machine's pace."""
    plan, settle = search.plan, search.context.settle
    if not search.by_clock:
        return recipe
    spent = settle("pace", time.monotonic() - search.started)
    share = plan.final_seconds / (plan.final_seconds + plan.rehearsal_seconds)
    left = share * max(0.2 * plan.config.seconds, 0.9 * plan.config.seconds - spent)
    return search.planned_for(recipe, left / settle("slowness", search.slowness))
