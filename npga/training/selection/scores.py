"""What held-out rows say of a target's readout: its penalty, its temperature and its error."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import geometric_mean

import numpy as np
import torch
from torch import Tensor

from npga.inputs.spec import Array
from npga.training.readouts.linear import PENALTIES, Readout
from npga.training.selection.folds import Fold
from npga.training.targets.base import Observed

_RIDGE_PENALTIES = PENALTIES[:4]
"""For classes. Weaker ones gain nothing, and would magnify int8's rounding."""
_CLEARLY = 1.1
"""A brief fit can misjudge a full fit's readouts by about half of this margin."""

type Path = Callable[[Observed, Fold, Sequence[float]], Iterator[Readout]]


@dataclass(frozen=True)
class Predictions:
    """What a model said of one target, for the held-out rows that have a value."""

    observed: Observed
    rows: Array
    raw: Tensor
    """(N, M): the calibrated readout's results, such as logits."""

    @property
    def values(self) -> Array:
        return np.asarray(self.observed.values[self.rows])

    @cached_property
    def predicted(self) -> Tensor:
        return self.observed.predict(self.raw)

    @cached_property
    def losses(self) -> Array:
        return self.observed.losses(self.predicted, self.values)

    @cached_property
    def errors(self) -> Array:
        return self.observed.errors(self.predicted, self.values)

    @property
    def weights(self) -> Array:
        return self.observed.weights(self.rows)

    @property
    def loss(self) -> float:
        return float(np.mean(self.weights * self.losses))

    @property
    def error(self) -> float:
        return float(np.mean(self.weights * self.errors))

    def of(self, rows: Array) -> Predictions:
        """Those of some of the rows, in ascending order."""
        rows, at, _ = np.intersect1d(self.rows, rows, return_indices=True)
        return Predictions(self.observed, rows, self.raw[at.tolist()])


@dataclass(frozen=True)
class Score(Predictions):
    """The predictions of a readout, with its settings."""

    path: Path
    penalty: float
    temperature: float = 1.0

    def readout(self, fold: Fold) -> Readout:
        """The same readout, on another fit's codes."""
        penalties = [penalty for penalty in PENALTIES if penalty >= self.penalty]
        *_, last = self.path(self.observed, fold, penalties)
        return last.times(1 / self.temperature)


def score(folds: Sequence[Fold], observed: Observed) -> Score:
    """Weaken the penalty until the pooled held-out predictions stop getting better."""
    if not any(observed.known[fold.rows.held_out].any() for fold in folds):
        nothing = torch.empty(0, observed.width)
        return Score(observed, np.arange(0), nothing, _usual, PENALTIES[2])
    scores = []
    for each in _scores(folds, observed, _usual, PENALTIES):
        scores.append(each)
        if len(scores) > 2 and each.loss >= scores[-2].loss:
            break
    return min(scores, key=lambda each: each.loss)


def for_longer_fit(usual: Score, folds: Sequence[Fold]) -> Score:
    """The label's readout for a full fit, where the folds had only brief ones.

    A full fit draws each class's training rows into a tight cluster. Logistic regression then
    heeds only the few at the edges, and ridge regression does better. So it is taken, with the
    weakest penalty, unless the folds show it to be clearly worse.

    The worst fold would set a pooled temperature, so each fold's own gets an equal say.
    """
    observed = usual.observed
    rivals = list(_scores(folds, observed, _ridge, _RIDGE_PENALTIES))
    taken = next((r for r in reversed(rivals) if r.loss <= _CLEARLY * usual.loss), usual)
    owns = (taken.of(fold.rows.held_out) for fold in folds)
    change = geometric_mean(observed.temperature(o.raw, o.rows) for o in owns if len(o.rows))
    return replace(taken, raw=taken.raw / change, temperature=taken.temperature * change)


def _usual(observed: Observed, fold: Fold, penalties: Sequence[float]) -> Iterator[Readout]:
    if own := fold.network.encoder.readout_of(observed.target.name):
        return (own for _ in penalties)
    return observed.readouts(fold.space(observed), fold.rows.train, penalties)


def _ridge(observed: Observed, fold: Fold, penalties: Sequence[float]) -> Iterator[Readout]:
    return fold.space(observed).ridge(observed.unexplained(fold.rows.train), penalties)


def _scores(
    folds: Sequence[Fold], observed: Observed, path: Path, penalties: Sequence[float]
) -> Iterator[Score]:
    rows = np.concatenate([fold.rows.held_out for fold in folds])
    known = observed.known[rows]
    paths = [path(observed, fold, penalties) for fold in folds]
    for penalty, *readouts in zip(penalties, *paths, strict=True):
        results = [readout(fold.held_codes) for readout, fold in zip(readouts, folds, strict=True)]
        raw = torch.cat(results).cpu()[known]
        temperature = observed.temperature(raw, rows[known])
        yield Score(observed, rows[known], raw / temperature, path, penalty, temperature)
