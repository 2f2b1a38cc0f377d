"""The recipes that enter the race: the portfolio, filtered and overridden by the settings."""

import tomllib
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import cache
from importlib.resources import files
from typing import Any, Literal

from npga.errors import InputError
from npga.inputs.spec import Frozen
from npga.training.config import Changes, Recipe, merge
from npga.training.encoders import ENCODERS, encoder_named
from npga.training.fit.loop import step_seconds
from npga.training.run.context import Context
from npga.training.selection.heeding import UnheededError, check_encoder_heeds, check_recipe_heeds


class Entry(Frozen):
    input: Literal["rows", "images"]
    recipe: dict[str, Any]
    on_request: bool = False


@dataclass(frozen=True)
class Candidate:
    name: str
    recipe: Recipe
    useful_steps: int | None
    """How many steps time would be well spent on. None if they are not ours to plan."""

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
    return replace(complete(context, entry.recipe, {}), name="logistic regression on the input")


def candidates(
    context: Context, settings: Changes, search: bool, among: Collection[str] = ENCODERS
) -> list[Candidate]:
    """With no search, or no entry that heeds the settings, the first encoder that does."""
    given = {name: value for name, value in settings.items() if name != "encoder"}
    if (asked := settings.get("encoder", "auto")) != "auto":
        among = [asked]
    entries = [
        entry
        for entry in portfolio(context.data.spec.kind)
        if search and entry.recipe["encoder"] in among
    ]
    for on_request in (False, True):
        recipes = [entry.recipe for entry in entries if entry.on_request == on_request]
        if found := list(_entrants(context, recipes, given)):
            return found
    objections = []
    for name in among:
        try:
            return [complete(context, {"encoder": name}, given)]
        except UnheededError as error:
            objections.append(error)
    raise InputError(max(objections, key=lambda error: error.depth).detail)


def complete(context: Context, own: Changes, given: Changes) -> Candidate:
    """An encoder's defaults, under an entry's own settings, under the user's."""
    encoder, settings = encoder_named(own["encoder"]), merge(own, given)
    check_encoder_heeds(context, settings, given)
    defaults = encoder.defaults(context, Recipe.model_validate(settings))
    recipe = Recipe().changed(defaults, settings)
    check_recipe_heeds(context, recipe, given)
    encoder.training_spec(context, recipe)  # What cannot be loaded fails before any training.
    changes = (f"{key} = {settings[key]}" for key in own if key != "encoder")
    name = ", ".join([recipe.encoder, *changes])
    return Candidate(name, recipe, None if "steps" in settings else recipe.steps)


def _entrants(
    context: Context, recipes: list[dict[str, Any]], given: Changes
) -> Iterator[Candidate]:
    data, seen = context.data, []
    for own in recipes:
        try:
            candidate = complete(context, own, given)
        except UnheededError:
            continue
        recipe, encoder = candidate.recipe, ENCODERS[own["encoder"]]
        worthwhile = encoder.normalisers(context)[recipe.normalisation].is_worth_trying(
            encoder.training_spec(context, recipe),
            len(data.label.target.classes),
            int(data.label.known.sum()),
        )
        if recipe not in seen and (worthwhile or "normalisation" in given):
            seen.append(recipe)
            yield candidate
