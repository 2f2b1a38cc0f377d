"""The exported model: a trained encoder and any partners, as one code with its readouts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
import torch
from torch import Tensor

from npga.inputs.spec import Array
from npga.training.old_readouts import Readout
from npga.training.pipeline import Trained
from npga.training.validation import Predictions, fit_temperature

_OTHER_SAYS = (0, 1 / 3, 3)
"""One member's say, where each of the others has 1."""
_MARGIN, _BRIEF_MARGIN = 0.1, 0.5
"""The share of the loss that an uneven mix must save.

A brief rehearsal slights a slow learner. benchmarks/partners.py measures how far to trust one.
"""


@dataclass(frozen=True)
class Ensemble:
    members: Sequence[Trained]
    pieces: dict[str, list[tuple[int, slice]]]
    """For each part of the code, the members that it comes from, and which of their units."""
    readouts: Sequence[Readout]
    predictions: Sequence[Predictions]
    weights: dict[str, list[float]]
    """For each target, what each member's readout was multiplied by."""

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

    Each member all but solves the training rows, so a readout that was fitted on all the codes
    would follow whichever solves them most exactly, and lose the others' second opinions.
    """
    members = trained.members
    pieces: dict[str, list[tuple[int, slice]]] = {}
    for i, member in enumerate(members):
        for name, units in member.final.network.parts.items():
            pieces.setdefault(name, []).append((i, units))
    readouts, predictions, weights = [], [], {}
    margin = _BRIEF_MARGIN if any(member.chosen.cut_short for member in members) else _MARGIN
    for t, observed in enumerate(trained.context.data.targets):
        shares, blended = blend([member.verdicts[t] for member in members], margin)
        own = [m.readouts[t].times(share) for m, share in zip(members, shares, strict=True)]
        weight = _interleave(pieces, [readout.weight.T for readout in own]).T
        bias = torch.stack([readout.bias for readout in own]).sum(dim=0)
        readouts.append(Readout(observed.target, weight, bias))
        predictions.append(blended)
        weights[observed.target.name] = shares
    return Ensemble(members, pieces, readouts, predictions, weights)


def blend(
    members: Sequence[Predictions], margin: float = _MARGIN
) -> tuple[list[float], Predictions]:
    """The members' weights in a sum of their logits or numbers, and the sum's predictions.

    They count equally unless another mix is clearly better. The weights of logits take in a new
    calibration of their sum.
    """
    first, rows = members[0], reduce(np.intersect1d, (member.rows for member in members))
    if len(members) == 1 or not len(rows):
        return [1 / len(members)] * len(members), first
    members, alike = [member.of(rows) for member in members], torch.ones(len(members))
    equal = _mix(members, alike)
    uneven = (alike + (say - 1) * one for one in alike.diag() for say in _OTHER_SAYS)
    best = min((_mix(members, says) for says in uneven), key=lambda mix: mix[1].loss)
    return best if best[1].loss < (1 - margin) * equal[1].loss else equal


def _mix(members: Sequence[Predictions], says: Tensor) -> tuple[list[float], Predictions]:
    first, shares = members[0], says / says.sum()
    if first.target.kind == "discrete":
        logits = torch.stack([member.logits.float() for member in members], dim=2)
        shares /= fit_temperature(logits @ shares, first.values)
        predicted = (logits @ shares).softmax(dim=1)
    else:
        predicted = torch.stack([member.predicted for member in members], dim=2) @ shares
    return shares.tolist(), replace(first, predicted=predicted)


def _interleave(pieces: dict[str, list[tuple[int, slice]]], codes: Sequence[Tensor]) -> Tensor:
    """The members' columns in the order of the parts."""
    return torch.cat([codes[i][:, units] for part in pieces.values() for i, units in part], dim=1)
