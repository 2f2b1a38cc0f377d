"""The trained model: an encoder and any partners, as one code with its readouts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
import torch
from torch import Tensor

from npga.inputs.spec import Array, InputSpec
from npga.training.config import Config, Recipe
from npga.training.encoders.base import Encoder
from npga.training.readouts.linear import Readout
from npga.training.readouts.novelty import Novelty
from npga.training.run.context import Context
from npga.training.selection.familiarity import fit_novelty
from npga.training.selection.folds import Fold
from npga.training.selection.results import Result
from npga.training.selection.scores import Predictions

_OTHER_WEIGHTS = (0, 1 / 3, 3)
"""One member's weight, where each of the others has 1."""
_MARGIN, _BRIEF_MARGIN = 0.1, 0.5
"""The share of the loss that an uneven mix must save. A brief fit slights a slow learner."""


@dataclass(frozen=True)
class Member:
    """An encoder with its readouts, and the evidence for them."""

    context: Context
    final: Fold
    readouts: Sequence[Readout]
    validation: Result
    predictions: Sequence[Predictions]
    """For each target, those of the validation fits, calibrated as the readouts are."""
    record: Sequence[tuple[str, int, float]]

    @property
    def encoder(self) -> Encoder:
        return self.final.network.encoder

    @property
    def recipe(self) -> Recipe:
        return self.final.network.recipe

    @property
    def spec(self) -> InputSpec:
        return self.encoder.served_spec(self.context, self.recipe)

    @property
    def method(self) -> str:
        """Where the reported figures come from, in words."""
        folds, rows = self.validation.folds, len(self.validation.label.rows)
        method = f"{rows:,} held-out rows"
        if len(folds) > 1:
            method = f"{rows:,} out-of-fold rows from {len(folds)} fits"
        if len(self.final.rows.held_out):
            return method
        if self.validation.steps < self.recipe.steps:
            method += f", after {self.validation.steps:,} steps"
        return f"{method}, before the refit on all rows"


@dataclass(frozen=True)
class Ensemble:
    config: Config
    members: Sequence[Member]
    pieces: dict[str, list[tuple[int, slice]]]
    """For each part of the code, the members that it comes from, and which of their units."""
    readouts: Sequence[Readout]
    predictions: Sequence[Predictions]
    weights: dict[str, list[float]]
    """For each target, what each member's readout was multiplied by."""
    baseline: Predictions
    novelty: Novelty

    @property
    def main(self) -> Member:
        return self.members[0]

    @property
    def parts(self) -> dict[str, slice]:
        parts, start = {}, 0
        for name, pieces in self.pieces.items():
            width = sum(units.stop - units.start for _, units in pieces)
            parts[name] = slice(start, start := start + width)
        return parts

    def encode(self, samples: Array) -> Tensor:
        return _interleave(self.pieces, [m.encoder.encode_served(samples) for m in self.members])


def assemble(config: Config, members: Sequence[Member], baseline: Predictions) -> Ensemble:
    """The members' readouts are blended, not refitted.

    Each member all but solves the training rows, so a readout that was fitted on all the codes
    would follow whichever solves them most exactly, and lose the others' second opinions.
    """
    pieces: dict[str, list[tuple[int, slice]]] = {}
    for i, member in enumerate(members):
        for name, units in member.final.network.parts.items():
            pieces.setdefault(name, []).append((i, units))
    readouts, predictions, weights = [], [], {}
    margin = _BRIEF_MARGIN if any(member.validation.is_brief for member in members) else _MARGIN
    for t, observed in enumerate(members[0].context.data.targets):
        shares, blended = blend([member.predictions[t] for member in members], margin)
        own = [m.readouts[t].times(share) for m, share in zip(members, shares, strict=True)]
        weight = _interleave(pieces, [readout.weight.T for readout in own]).T
        readouts.append(Readout(weight, torch.stack([readout.bias for readout in own]).sum(dim=0)))
        predictions.append(blended)
        weights[observed.target.name] = shares
    keenest = max(members, key=lambda member: member.encoder.description().is_angular)
    novelty = fit_novelty(keenest.context, keenest.final, keenest.validation)
    return Ensemble(config, members, pieces, readouts, predictions, weights, baseline, novelty)


def blend(
    members: Sequence[Predictions], margin: float = _MARGIN
) -> tuple[list[float], Predictions]:
    """The members' weights in a sum of their logits or numbers, and the sum's predictions.

    They count equally unless another mix is clearly better. The weights take in a new calibration
    of the sum.
    """
    first, rows = members[0], reduce(np.intersect1d, (member.rows for member in members))
    if len(members) == 1 or not len(rows):
        return [1 / len(members)] * len(members), first
    members, alike = [member.of(rows) for member in members], torch.ones(len(members))
    equal = _mix(members, alike)
    uneven = (alike + (weight - 1) * one for one in alike.diag() for weight in _OTHER_WEIGHTS)
    best = min((_mix(members, weights) for weights in uneven), key=lambda mix: mix[1].loss)
    return best if best[1].loss < (1 - margin) * equal[1].loss else equal


def _mix(members: Sequence[Predictions], weights: Tensor) -> tuple[list[float], Predictions]:
    first, shares = members[0], weights / weights.sum()
    raw = torch.stack([member.raw.float() for member in members], dim=2)
    shares /= first.observed.temperature(raw @ shares, first.rows)
    return shares.tolist(), replace(first, raw=raw @ shares)


def _interleave(pieces: dict[str, list[tuple[int, slice]]], codes: Sequence[Tensor]) -> Tensor:
    """The members' columns in the order of the parts."""
    return torch.cat([codes[i][:, units] for part in pieces.values() for i, units in part], dim=1)
