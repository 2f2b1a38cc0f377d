"""Successive halving: all start on a small budget, the worse half drops out, the rest get more."""

import math
from collections.abc import Sequence

from npga.training.encoders import ON_BACKBONES
from npga.training.fit.loop import step_seconds
from npga.training.selection.candidates import Candidate
from npga.training.selection.results import Result, ranked
from npga.training.selection.validation import Validator

_LEAST_STEPS = 30
"""Fewer say nothing of a recipe."""
_LEAST_GROWTH = 1.5
"""A round of fewer times the last one's steps would only repeat it, so it goes by those results."""
_MOST_GAIN = 5
"""Over the best linear model, training from scratch seldom cuts the loss by a larger factor."""


def select(validator: Validator, candidates: Sequence[Candidate]) -> Result:
    """The winner's validation fits.

    Recipes that need no training are at their best at once, and would crowd out the others before
    those had learned anything. So each kind has its own race, and the two winners meet at the end.
    """
    context, plan = validator.context, validator.plan
    planned = [candidate.within(context, plan.final_seconds) for candidate in candidates]
    untrained = [candidate for candidate in planned if not candidate.recipe.steps]
    trained = [candidate for candidate in planned if candidate.recipe.steps]
    winners = [_race(validator, untrained)] if untrained else []
    if trained and not (winners and _is_out_of_reach(validator, winners[0], untrained)):
        winners.append(_race(validator, trained))
    winners.sort(key=lambda winner: winner.recipe.encoder in ON_BACKBONES)  # The cheaper first.
    seconds = validator.final_seconds()
    finalists = [winner.within(context, seconds) for winner in winners]
    if len(finalists) > 1:
        best = ranked([validator.validate(finalist) for finalist in finalists])[0]
        if not plan.screening(context, best.candidate.recipe):
            return best
        finalists = [best.candidate]
    return validator.validate(finalists[0], has_won=True)


def _is_out_of_reach(validator: Validator, winner: Candidate, field: list[Candidate]) -> bool:
    """Whether the winner is so far ahead of the linear models that training could at best tie."""
    linear = (each for each in field if each.recipe.encoder not in ON_BACKBONES)
    best_hope = min((validator.heat(each, 0).loss for each in linear), default=0) / _MOST_GAIN
    return best_hope > 0 and validator.heat(winner, 0).loss < best_hope


def _race(validator: Validator, field: list[Candidate]) -> Candidate:
    """In a round all take the same steps. Under the user's budget, even one is run, to be timed."""
    context, plan = validator.context, validator.plan
    rounds = max(math.ceil(math.log2(len(field))), bool(plan.config.minutes))
    steps = 0
    for left in reversed(range(rounds)):
        seconds = validator.in_planned_time(plan.race_seconds) / rounds / len(plan.race_splits)
        affordable = int(seconds / sum(step_seconds(context, each.recipe) for each in field))
        longest = max(each.recipe.steps for each in field)
        wanted = max(_LEAST_STEPS, min(affordable, longest >> left))
        steps = wanted if wanted >= _LEAST_GROWTH * steps else steps
        results = [validator.heat(each, min(steps, each.recipe.steps)) for each in field]
        better = ranked(results)[: math.ceil(len(field) / 2)]
        field = [result.candidate for result in results if result in better]
    return field[0]
