"""A candidate's result on held-out rows, and the rule that ranks such results."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, reduce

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
    more_labels: Sequence[Score] = field(default=(), repr=False)

    @cached_property
    def losses(self) -> Array:
        """For each of the first label's rows, the sum over the labels."""
        losses = self.label.losses.copy()
        for other in self.more_labels:
            _, own, theirs = np.intersect1d(self.label.rows, other.rows, return_indices=True)
            losses[own] += other.losses[theirs]
        return losses

    @property
    def loss(self) -> float:
        return float(np.mean(self.label.weights * self.losses))

    @property
    def is_brief(self) -> bool:
        return is_brief(self.steps, self.candidate)

    def gap_to(self, other: Result) -> tuple[float, float]:
        """How much higher the loss is on the rows that both held out, and its standard error."""
        rows, own, theirs = np.intersect1d(self.label.rows, other.label.rows, return_indices=True)
        gaps, weights = self.losses[own] - other.losses[theirs], self.label.observed.weights(rows)
        return mean_and_error(gaps, weights, self.clusters[own])


def mean_and_error(values: Array, weights: Array, clusters: Array) -> tuple[float, float]:
    """A weighted mean and its standard error, where the rows of a cluster err together."""
    mean = float(np.mean(weights * values))
    deviations = np.bincount(clusters, weights * (values - mean))
    return mean, float(np.linalg.norm(deviations) / len(values))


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
    # In pairs, since not all were scored on the same rows.
    best = reduce(lambda best, other: other if other.gap_to(best)[0] < 0 else best, results)

    def is_level(result: Result) -> bool:
        gap, error = result.gap_to(best)
        return result is best or gap <= (1 + result.is_brief) * error

    level = list(filter(is_level, results))
    level = [result for result in level if result.candidate.wins_ties] or level
    brief = [result for result in level if result.is_brief]
    preferred = list(ENCODERS)
    return min(brief, key=lambda r: preferred.index(r.candidate.recipe.encoder), default=level[0])
