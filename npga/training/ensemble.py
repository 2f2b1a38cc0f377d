"""The exported model: one trained encoder, or it and its partner, as one code with its readouts."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
import torch
from torch import Tensor

from npga.inputs.spec import Array
from npga.training.pipeline import Trained
from npga.training.readouts import Readout
from npga.training.validation import Predictions, fit_temperature


@dataclass(frozen=True)
class Ensemble:
    members: Sequence[Trained]
    pieces: dict[str, list[tuple[int, slice]]]
    """For each part of the code, the members that it comes from, and which of their units."""
    readouts: Sequence[Readout]
    predictions: Sequence[Predictions]

    @property
    def parts(self) -> dict[str, slice]:
        parts, start = {}, 0
        for name, pieces in self.pieces.items():
            width = sum(units.stop - units.start for _, units in pieces)
            parts[name] = slice(start, start := start + width)
        return parts

    def encode(self, samples: Array) -> Tensor:
        return _interleave(self.pieces, [member.encode(samples) for member in self.members])


def assemble(trained: Trained) -> Ensemble:
    """The members' readouts are blended, not refitted.

    Each member all but solves the training rows, so a readout that was fitted on both codes
    would follow whichever solves them more exactly, and lose the other's second opinion.
    """
    members = trained.members
    pieces: dict[str, list[tuple[int, slice]]] = {}
    for i, member in enumerate(members):
        for name, units in member.final.network.parts.items():
            pieces.setdefault(name, []).append((i, units))
    readouts, predictions = [], []
    for t, observed in enumerate(trained.context.data.targets):
        shares, blended = blend([member.verdicts[t] for member in members])
        own = [m.readouts[t].cooled(1 / share) for m, share in zip(members, shares, strict=True)]
        weight = _interleave(pieces, [readout.weight.T for readout in own]).T
        bias = torch.stack([readout.bias for readout in own]).sum(dim=0)
        readouts.append(Readout(observed.target, weight, bias))
        predictions.append(blended)
    return Ensemble(members, pieces, readouts, predictions)


def blend(members: Sequence[Predictions]) -> tuple[list[float], Predictions]:
    """Each member's share in a weighted sum, and the sum's predictions.

    Calibrated logits count equally, since an unsure member has small ones, and their sum is
    calibrated anew. Numbers and angles count by the inverse of their squared error.
    """
    first, rows = members[0], reduce(np.intersect1d, (member.rows for member in members))
    if len(members) == 1 or not len(rows):
        return [1 / len(members)] * len(members), first
    shared = [member.of(rows) for member in members]
    values = shared[0].values
    if first.target.kind == "discrete":
        logits = torch.stack([member.logits for member in shared]).sum(dim=0)
        shares = [1 / fit_temperature(logits, values)] * len(members)
        predicted = (logits * shares[0]).softmax(dim=1)
    else:
        precisions = [1 / (member.loss + 1e-12) for member in shared]
        shares = [precision / sum(precisions) for precision in precisions]
        predicted = torch.stack([m.predicted for m in shared], dim=2) @ torch.tensor(shares)
    return shares, Predictions(first.target, rows, values, predicted)


def _interleave(pieces: dict[str, list[tuple[int, slice]]], codes: Sequence[Tensor]) -> Tensor:
    """The members' columns in the order of the parts."""
    return torch.cat([codes[i][:, units] for part in pieces.values() for i, units in part], dim=1)
