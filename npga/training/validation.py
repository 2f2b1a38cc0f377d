"""What held-out rows say about a recipe: its readouts' penalties, calibration and figures."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import geometric_mean

import numpy as np
import torch
from torch import Tensor

from npga.inputs.dataset import Observed
from npga.inputs.spec import Array, Target
from npga.training.loop import Context, History, fit
from npga.training.objective import Network
from npga.training.readouts import PENALTIES, CodeSpace, Readout, outputs_for, prediction_error
from npga.training.recipe import Recipe
from npga.training.splits import Split, at_most

_SCALING_ROWS = 768
_FULL_FIT_PENALTY = 1e-3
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
class Verdict:
    """One target's best readout settings, and its predictions for the held-out rows."""

    target: Target
    penalty: float
    temperature: float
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
    def error(self) -> float:
        return prediction_error(self.target, self.predicted, self.values)

    def readout(self, space: CodeSpace, values: Array) -> Readout:
        path = [p for p in PENALTIES if p >= self.penalty]
        warmed = path if self.target.kind == "discrete" else path[-1:]
        *_, last = space.fit(self.target, values, warmed)
        return last.cooled(self.temperature)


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
    target = observed.target
    rows = np.concatenate([fold.rows.held_out for fold in folds])
    known = observed.known[rows]
    rows, values = rows[known], observed.values[rows[known]]
    if not len(rows):
        return Verdict(target, PENALTIES[2], 1.0, rows, values, outputs_for(target, values))
    paths = [fold.space.fit(target, observed.values[fold.rows.train], PENALTIES) for fold in folds]
    verdicts: list[Verdict] = []
    for penalty, *readouts in zip(PENALTIES, *paths, strict=True):
        raw = torch.cat([r(fold.held_codes) for r, fold in zip(readouts, folds, strict=True)])
        raw, temperature = raw.cpu()[known], 1.0
        if target.kind == "discrete":
            temperature = fit_temperature(raw, values)
            raw = (raw / temperature).softmax(dim=1)
        verdicts.append(Verdict(target, penalty, temperature, rows, values, raw))
        if len(verdicts) > 2 and verdicts[-1].losses.mean() > verdicts[-2].losses.mean():
            break
    return min(verdicts, key=lambda verdict: verdict.losses.mean())


def for_longer_fit(verdict: Verdict, folds: Sequence[Fold], label: Observed) -> Verdict:
    """The readout's settings for a full fit, where `folds` had only a brief rehearsal.

    Their cruder codes ask for too strong a penalty, and their worst fold sets too high a pooled
    temperature. So the penalty is capped, and each fold's own temperature gets an equal say.
    """
    plain = replace(verdict, penalty=min(verdict.penalty, _FULL_FIT_PENALTY), temperature=1.0)
    temperatures = []
    for fold in folds:
        if (known := label.known[fold.rows.held_out]).any():
            readout = plain.readout(fold.space, label.values[fold.rows.train])
            logits = readout(fold.held_codes).cpu()[known]
            temperatures.append(fit_temperature(logits, label.values[fold.rows.held_out[known]]))
    return replace(plain, temperature=geometric_mean(temperatures or [1.0]))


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
