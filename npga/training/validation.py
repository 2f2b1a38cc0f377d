"""What held-out rows say about a recipe: its readouts' penalties, calibration and figures."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import geometric_mean

import numpy as np
import torch
from torch import Tensor

from npga.inputs.spec import Array, Target
from npga.training.loop import Context, History, fit
from npga.training.objective import Network
from npga.training.old_readouts import PENALTIES, CodeSpace, Readout, outputs_for, prediction_error
from npga.training.recipe import Recipe
from npga.training.splits import Split, at_most
from npga.training.targets.base import Observed

_SCALING_ROWS = 768
_SQUARES_PENALTIES = PENALTIES[:4]
"""Weaker ones gain nothing, and would magnify int8's rounding."""
_CLEARLY = 1.1
"""A brief rehearsal can misjudge a full fit's readouts by about half of this margin."""
READOUT_VALUES = 2**26
"""Readouts are fitted on at most this many code values, which bounds their memory."""


@dataclass(frozen=True)
class Fold:
    """A frozen network, with the codes of rows that it saw and rows that it did not."""

    network: Network
    history: History
    scaled_on: Array
    """The rows that set the int8 scales."""
    rows: Split
    codes: Tensor
    held_codes: Tensor

    @cached_property
    def space(self) -> CodeSpace:
        return CodeSpace(self.codes)


@dataclass(frozen=True)
class Predictions:
    """What a model said of one target, for the held-out rows that have a value."""

    target: Target
    rows: Array
    values: Array
    predicted: Tensor
    """(N, M): probabilities, a number, or a cosine and a sine."""

    @cached_property
    def losses(self) -> Array:
        """Each row's squared error, where always predicting the mean scores 1 on average."""
        wanted = outputs_for(self.target, self.values)
        spread = (wanted - wanted.mean(dim=0)).square().sum(dim=1).mean().clamp(min=1e-12)
        spread = spread.clamp(min=0.05) if self.target.kind == "discrete" else spread
        return ((self.predicted - wanted).square().sum(dim=1) / spread).numpy()

    @property
    def loss(self) -> float:
        return float(self.losses.mean())

    @property
    def error(self) -> float:
        return prediction_error(self.target, self.predicted, self.values)

    @property
    def logits(self) -> Tensor:
        return self.predicted.clamp(min=1e-30).log()

    def of(self, rows: Array) -> Predictions:
        """Those of some of the rows, in ascending order."""
        rows, at, _ = np.intersect1d(self.rows, rows, return_indices=True)
        return Predictions(self.target, rows, self.values[at], self.predicted[at.tolist()])


@dataclass(frozen=True)
class Verdict(Predictions):
    """A readout's settings, with the predictions that they gave."""

    penalty: float
    temperature: float = 1.0
    squares: bool = False
    """Whether classes are fitted by least squares, and not by logistic regression."""

    def readout(self, space: CodeSpace, values: Array) -> Readout:
        path = [p for p in PENALTIES if p >= self.penalty]
        warmed = path if self.target.kind == "discrete" else path[-1:]
        *_, last = space.fit(self.target, values, warmed, self.squares)
        return last.times(1 / self.temperature)


def fit_fold(context: Context, recipe: Recipe, split: Split, most: int | None = None) -> Fold:
    """Fit and freeze a network, and encode at most `most` rows of each side."""
    network, history = fit(context, recipe, split)
    samples, encode = context.samples(recipe), network.encoder.encode
    scaled_on = at_most(split.train, min(_SCALING_ROWS, -(-len(split.train) // 2)))
    network.encoder.freeze(torch.from_numpy(samples[scaled_on]).to(context.device))
    most = most or min(60_000, READOUT_VALUES // network.encoder.units)
    known = context.data.label.known
    labelled = at_most(split.train[known[split.train]], most)
    others = at_most(split.train[~known[split.train]], min(most - len(labelled), 5000))
    rows = Split(np.concatenate([labelled, others]), at_most(split.held_out, min(most, 10_000)))
    return Fold(
        network,
        history,
        scaled_on,
        rows,
        encode(samples, rows.train),
        encode(samples, rows.held_out),
    )


def judge(folds: Sequence[Fold], observed: Observed) -> Verdict:
    """Weaken the penalty until the pooled held-out predictions stop getting better."""
    target, verdicts = observed.target, []
    if not any(observed.known[fold.rows.held_out].any() for fold in folds):
        nothing = np.arange(0)
        return Verdict(target, nothing, nothing, outputs_for(target, nothing), PENALTIES[2])
    for verdict in _verdicts(folds, observed, PENALTIES):
        verdicts.append(verdict)
        if len(verdicts) > 2 and verdict.loss > verdicts[-2].loss:
            break
    return min(verdicts, key=lambda verdict: verdict.loss)


def for_longer_fit(verdict: Verdict, folds: Sequence[Fold], label: Observed) -> Verdict:
    """The readout's settings for a full fit, where `folds` had only a brief rehearsal.

    A full fit draws each class's training rows into a tight cluster. Logistic regression then
    heeds only the few at the edges, and least squares does better. So it is taken, with the
    weakest penalty, unless the rehearsal shows it to be clearly worse.

    The worst fold would set a pooled temperature, so each fold's own gets an equal say.
    """
    rivals = list(_verdicts(folds, label, _SQUARES_PENALTIES, squares=True))
    taken = next((r for r in reversed(rivals) if r.loss <= _CLEARLY * verdict.loss), verdict)
    owns = (taken.of(fold.rows.held_out) for fold in folds)
    changes = [fit_temperature(own.logits, own.values) for own in owns if len(own.rows)]
    return replace(taken, temperature=taken.temperature * geometric_mean(changes))


def _verdicts(
    folds: Sequence[Fold], observed: Observed, penalties: Sequence[float], squares: bool = False
) -> Iterator[Verdict]:
    target, rows = observed.target, np.concatenate([fold.rows.held_out for fold in folds])
    known = observed.known[rows]
    rows, values = rows[known], observed.values[rows[known]]
    paths = [f.space.fit(target, observed.values[f.rows.train], penalties, squares) for f in folds]
    for penalty, *readouts in zip(penalties, *paths, strict=True):
        raw = torch.cat([r(fold.held_codes) for r, fold in zip(readouts, folds, strict=True)])
        raw, temperature = raw.cpu()[known], 1.0
        if target.kind == "discrete":
            temperature = fit_temperature(raw, values)
            raw = (raw / temperature).softmax(dim=1)
        yield Verdict(target, rows, values, raw, penalty, temperature, squares)


def fit_temperature(logits: Tensor, labels: Array) -> float:
    """The T that makes softmax(logits / T) likeliest, by bisection on the convex loss's slope.

    Labels are smoothed by one count, as in Platt scaling, so that a held-out set with no
    mistake in it does not drive the probabilities to certainty.
    """
    doubt = 1 / (len(labels) + 2)
    right = logits[torch.arange(len(labels)), torch.from_numpy(labels).long()]
    wanted = ((1 - doubt) * right + doubt * logits.mean(dim=1)).mean()
    low, high = -4.0, 4.0
    for _ in range(12):
        middle = (low + high) / 2
        expected = ((logits / math.exp(middle)).softmax(dim=1) * logits).sum(dim=1).mean()
        low, high = (middle, high) if expected > wanted else (low, middle)
    return math.exp((low + high) / 2)
