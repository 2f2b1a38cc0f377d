"""The recipes that enter the race: the portfolio, filtered and overridden by the settings."""

import math
import tomllib
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import cache
from importlib.resources import files
from typing import Any, Literal

from pydantic import Field

from npga.errors import InputError, NotFoundError
from npga.inputs.spec import Frozen
from npga.training.config import Changes, Recipe, merge
from npga.training.encoders import ENCODERS, ON_BACKBONES, encoder_named
from npga.training.fit.loop import step_seconds
from npga.training.run.context import Context
from npga.training.selection.cost import Limit
from npga.training.selection.heeding import UnheededError, check_encoder_heeds, check_recipe_heeds

_FETCH = "`python -m npga.training.backbones` downloads it, or --backbone takes a folder"


class Entry(Frozen):
    input: Literal["rows", "images"]
    recipe: dict[str, Any]
    on_request: bool = False
    ladder: str | None = None
    from_ms: float = 0
    is_cure: bool = False
    also: dict[str, Any] = Field(default_factory=dict)


@dataclass(frozen=True)
class Candidate:
    name: str
    recipe: Recipe
    useful_steps: int | None
    """How many steps time would be well spent on. None if they are not ours to plan."""
    wins_ties: bool = False
    """On photographs, a backbone's codes are the better for search and novelty."""
    settings: Changes = field(default_factory=dict, compare=False)
    """What the portfolio and the user chose. The rest of the recipe follows from the data."""

    def within(self, context: Context, seconds: float) -> Candidate:
        if not self.useful_steps:
            return self
        affordable = max(1, int(seconds / step_seconds(context, self.recipe)))
        steps = min(self.useful_steps, affordable)
        return replace(self, recipe=self.recipe.changed({"steps": steps}))


@cache
def portfolio(kind: str) -> list[Entry]:
    text = files(__package__).joinpath("portfolio.toml").read_text("utf-8")
    entries = map(Entry.model_validate, tomllib.loads(text)["candidates"])
    return [entry for entry in entries if entry.input == kind]


def baseline(context: Context) -> Candidate:
    """The cheapest recipe, whatever the user has set."""
    entry = portfolio(context.data.spec.kind)[0]
    kind = "logistic" if context.data.label.target.classes else "ridge"
    return replace(complete(context, entry.recipe, {}), name=f"{kind} regression on the input")


def candidates(
    context: Context,
    settings: Changes,
    search: bool,
    among: Collection[str] = ENCODERS,
    max_ms: float | None = None,
) -> list[Candidate]:
    """With no search, or no entry that heeds the settings, the first encoder that does."""
    given = {name: value for name, value in settings.items() if name != "encoder"}
    if (asked := settings.get("encoder", "auto")) != "auto":
        among = [asked]
    entries = [
        entry
        for entry in portfolio(context.data.spec.kind)
        if search and entry.recipe["encoder"] in among and entry.from_ms <= (max_ms or 0)
        if context.data.label.confounding or not entry.is_cure
    ]
    limit, objections = Limit(max_ms), []
    for on_request in (False, True):
        tier = [entry for entry in entries if entry.on_request == on_request]
        if found := _entrants(context, tier, given, limit):
            return found
    for name in among if limit.least_refused == math.inf else ():
        try:
            candidate = complete(context, {"encoder": name}, given)
        except UnheededError as error:
            objections.append(error)
            continue
        if limit.allows(context, candidate.recipe):
            return [candidate]
    if limit.least_refused < math.inf:
        raise limit.refusal()
    raise InputError(max(objections, key=lambda error: error.depth).detail)


def complete(context: Context, own: Changes, given: Changes) -> Candidate:
    """An encoder's defaults, under an entry's own settings, under the user's."""
    encoder, settings = encoder_named(own["encoder"]), merge(own, given)
    check_encoder_heeds(context, settings, given)
    asked = Recipe.model_validate(settings)
    in_full = {each.target.name: {"weight": asked.label.weight} for each in context.data.labels[1:]}
    defaults = merge({"heads": in_full}, encoder.defaults(context, asked))
    recipe = Recipe().changed(defaults, settings)
    check_recipe_heeds(context, recipe, given)
    encoder.training_spec(context, recipe)  # What cannot be loaded fails before any training.
    changes = (f"{key} = {settings[key]}" for key in own if key not in ("encoder", "content"))
    name = ", ".join([recipe.encoder, *changes])
    wins_ties = recipe.encoder in ON_BACKBONES and context.data.is_photographs
    steps = None if "steps" in settings else recipe.steps
    return Candidate(name, recipe, steps, wins_ties, settings)


def _entrants(
    context: Context, entries: list[Entry], given: Changes, limit: Limit
) -> list[Candidate]:
    """Of each ladder, only the dearest rung that is within the limit."""
    found: list[Candidate] = []
    climbed, missing = set(), []

    def completed(own: Changes) -> Candidate | None:
        try:
            return complete(context, own, given)
        except InputError:  # If no entry suits, the encoder's own defaults will raise it again.
            return None
        except NotFoundError as error:
            missing.append(error.detail)
            return None

    for entry in reversed(entries):
        if entry.ladder and entry.ladder in climbed:
            continue
        if not (candidate := completed(entry.recipe)):
            continue
        recipe = candidate.recipe
        if _is_worth_trying(context, recipe, given) and limit.allows(context, recipe):
            climbed.add(entry.ladder)
            also = entry.also if given.keys().isdisjoint({"backbone", *entry.also}) else {}
            variant = completed(entry.recipe | also) if also else None
            others = (each for each in found if each.recipe != recipe)
            found = [candidate, *filter(None, [variant]), *others]
    if found and missing:
        context.note(f"Not raced, since {missing[0]} ({_FETCH})")
    return found


def _is_worth_trying(context: Context, recipe: Recipe, given: Changes) -> bool:
    encoder, label = ENCODERS[recipe.encoder], context.data.label
    normaliser = encoder.normalisers(context)[recipe.normalisation]
    return "normalisation" in given or normaliser.is_worth_trying(
        encoder.training_spec(context, recipe), len(label.target.classes), int(label.known.sum())
    )
