"""A recipe's result on held-out rows, and when it counts as better than another's."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from npga.inputs.spec import Array
from npga.training.recipe import Recipe
from npga.training.validation import Fold, Verdict

_MARGIN = 0.05
"""A short trial is a noisy guide, so a change must cut the loss by this much, and beyond chance."""
_ENOUGH_SUBJECTS, _WIDE_MARGIN = 20, 0.25
"""Among fewer, a gain on one subject alone exceeds one standard error, so three are asked for. And
a full fit overfits so few in ways that a short trial cannot show, so the margin is wider."""
_IN_CONTENTION = 1.3
"""An encoder whose loss is within this factor of the leader's is worth more trials."""


@dataclass(frozen=True)
class Trial:
    """A recipe at full length, and how a run of `steps` of it did on the held-out rows."""

    recipe: Recipe
    steps: int
    label: Verdict
    folds: Sequence[Fold] = field(repr=False)
    subjects: Array = field(repr=False)
    """For each held-out row, a number that it shares with the rows that err along with it."""

    @property
    def loss(self) -> float:
        return self.label.loss

    @property
    def cut_short(self) -> bool:
        return 4 * self.steps < self.recipe.steps

    def gain_over(self, other: Trial) -> tuple[float, float]:
        """How much lower the loss is on the rows that both held out, and its standard error."""
        own, theirs = self._shared(other)
        gains = other.label.losses[theirs] - self.label.losses[own]
        deviations = np.bincount(self.subjects[own], gains - gains.mean())
        return float(gains.mean()), float(np.linalg.norm(deviations) / len(gains))

    def contends_with(self, leader: Trial) -> bool:
        own, theirs = self._shared(leader)
        losses, leading = self.label.losses[own], leader.label.losses[theirs]
        return bool(losses.mean() < _IN_CONTENTION * leading.mean())

    def beats(self, other: Trial) -> bool:
        gain, error = self.gain_over(other)
        if self.subjects.max() + 1 < _ENOUGH_SUBJECTS:
            return gain > max(3 * error, _WIDE_MARGIN * other.loss)
        return gain > max(error, _MARGIN * other.loss)

    def _shared(self, other: Trial) -> tuple[Array, Array]:
        """Where the rows that both held out are, in each."""
        _, own, theirs = np.intersect1d(self.label.rows, other.label.rows, return_indices=True)
        return own, theirs
