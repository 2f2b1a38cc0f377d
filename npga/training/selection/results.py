"""A candidate's result on held-out rows, and the rule that ranks such results."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from npga.inputs.spec import Array
from npga.training.encoders import ENCODERS
from npga.training.selection.candidates import Candidate
from npga.training.selection.folds import Fold
from npga.training.selection.scores import Score

_BRIEF = 1 / 4
"""A fit of less than this share of its steps understates its recipe."""


@dataclass(frozen=True, eq=False)
class Result:
    candidate: Candidate
    steps: int
    label: Score
    folds: Sequence[Fold] = field(repr=False)
    clusters: Array = field(repr=False)
    """For each held-out row, a number that it shares with the rows that err along with it."""

    @property
    def is_brief(self) -> bool:
        return is_brief(self.steps, self.candidate)

    def gap_to(self, other: Result) -> tuple[float, float]:
        """How much higher the loss is on the rows that both held out, and its standard error."""
        _, own, theirs = np.intersect1d(self.label.rows, other.label.rows, return_indices=True)
        gaps = self.label.losses[own] - other.label.losses[theirs]
        deviations = np.bincount(self.clusters[own], gaps - gaps.mean())
        return float(gaps.mean()), float(np.linalg.norm(deviations) / len(gaps))


def is_brief(steps: int, candidate: Candidate) -> bool:
    return steps < _BRIEF * candidate.recipe.steps


def ranked(results: Sequence[Result]) -> list[Result]:
    """The winner first, then the winner among the rest, and so on."""
    left, order = list(results), []
    while left:
        order.append(_winner(left))
        left.remove(order[-1])
    return order


def _winner(results: Sequence[Result]) -> Result:
    """The first, and so the cheapest, that is within one standard error of the best.

    A brief fit has more to come, and so the benefit of the doubt: two standard errors, and a tie.
    """
    best = min(results, key=lambda result: result.label.loss)

    def is_level(result: Result) -> bool:
        gap, error = result.gap_to(best)
        return result is best or gap <= (1 + result.is_brief) * error

    level = list(filter(is_level, results))
    level = [result for result in level if result.candidate.wins_ties] or level
    brief = [result for result in level if result.is_brief]
    preferred = list(ENCODERS)
    return min(brief, key=lambda r: preferred.index(r.candidate.recipe.encoder), default=level[0])
