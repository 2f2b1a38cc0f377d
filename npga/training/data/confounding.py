"""How the named factors track the label in training, which they need not do in use."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from npga.inputs.spec import Array
from npga.training.readouts.linear import CodeSpace
from npga.training.targets.base import Confounding, Observed

_PRIORS = (100.0, 10.0, 1.0, 0.1)
"""Penalties on the logits of p(label | factors), times the number of rows."""
_FOLDS, _MOST_ROWS, _MOST_LEVELS = 3, 20_000, 500
_LEAST_GAIN, _STANDARD_ERRORS = 0.01, 3
"""In nats a row: what the factors must tell of the label before anything is done about it."""
_LEAST_ROWS = 5


def with_confounding(label: Observed, factors: Sequence[Observed]) -> Observed:
    """The label with each row's weight and prior, if the factors predict it on held-out rows."""
    if not (factors and label.target.name) or label.known.sum() < _FOLDS * _LEAST_ROWS:
        return label
    levels = [_common(factor.strata) for factor in factors]
    joint = np.unique(np.stack(levels), axis=1, return_inverse=True)[1].ravel()
    codings = [*levels, _common(joint)] if len(levels) > 1 else levels
    shares = _shares_given(codings, label.strata)
    if shares is None:
        return label
    rows = np.flatnonzero(label.known)
    strata = label.strata[rows]
    counts = np.bincount(strata, minlength=shares.shape[1])
    marginal = counts / counts.sum()
    weights = np.ones(len(label.values))
    weights[rows] = 1 / shares[rows, strata].clip(min=0.5 / len(rows))
    # Each class keeps its share, even one that is missing under some value of a factor.
    weights[rows] *= counts[strata] / np.bincount(strata, weights[rows])[strata]
    # Where a value has one class alone, to credit the factor would leave nothing to learn it by.
    shares[np.any([_is_pure(each, label.strata) for each in levels], axis=0)] = marginal
    members = functional.one_hot(torch.from_numpy(strata), len(counts)).float()
    means = members.T @ label.wanted(label.values[rows]) / members.sum(dim=0).clamp(min=1)[:, None]
    found = Confounding(weights, torch.from_numpy(shares).float() @ means, levels)
    return replace(label, confounding=found)


def tracking(label: Observed, factor: Observed) -> dict[str, Any]:
    """Cramér's V less its bias (Bergsma, 2013), and the pairs of values that never meet."""
    both = label.known & factor.known
    counts = np.zeros((label.strata.max() + 1, factor.strata.max() + 1))
    np.add.at(counts, (label.strata[both], factor.strata[both]), 1)
    total = max(2, counts.sum())
    expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / total
    sides = np.array([counts.any(axis=1).sum(), counts.any(axis=0).sum()]) - 1
    squared = np.sum((counts - expected) ** 2 / expected.clip(min=1e-12)) / total
    room = (sides - sides**2 / (total - 1)).min()
    strength = np.sqrt(max(0, squared - sides.prod() / (total - 1)) / room) if room > 0 else 0
    apart = np.argwhere((counts == 0) & (expected >= _LEAST_ROWS)).tolist()
    return {
        "strength": min(1.0, float(strength)),
        "never_together": [[label.stratum_name(i), factor.stratum_name(j)] for i, j in apart],
    }


def _shares_given(codings: Sequence[Array], strata: Array) -> Array | None:
    """(N, S): p(stratum | levels) by logistic regression, if that beats p(stratum)."""
    design = torch.cat([functional.one_hot(torch.from_numpy(c)).float() for c in codings], dim=1)
    rows: Array = np.random.default_rng(0).permutation(np.flatnonzero(strata >= 0))[:_MOST_ROWS]
    wanted = functional.one_hot(torch.from_numpy(strata[rows]), strata.max() + 1).float()
    if (design[rows] == design[rows[0]]).all():
        return None

    def logs(fitted: Array, scored: Tensor, priors: Sequence[float]) -> Tensor:
        space, variance = CodeSpace(design[rows[fitted]]), design[rows].var(dim=0).mean()
        penalties = [prior / len(fitted) / float(variance) for prior in priors]
        readouts = space.logistic(wanted[fitted], penalties)
        return torch.stack([readout(scored).log_softmax(dim=1) for readout in readouts])

    everyone, gains = np.arange(len(rows)), []
    for held in (fold.tolist() for fold in np.array_split(everyone, _FOLDS)):
        found = logs(np.delete(everyone, held), design[rows[held]], _PRIORS)
        gains.append(
            ((found - wanted.mean(dim=0).clamp(min=1e-12).log()) * wanted[held]).sum(dim=2)
        )
    deviations, means = torch.std_mean(torch.cat(gains, dim=1), dim=1)
    best = int(means.argmax())
    if means[best] < max(
        _LEAST_GAIN, _STANDARD_ERRORS * float(deviations[best]) / len(rows) ** 0.5
    ):
        return None
    return logs(everyone, design, _PRIORS[: best + 1])[-1].exp().double().numpy()


def _common(strata: Array) -> Array:
    """Numbered from 0, with the missing and the rarest as one level each."""
    _, levels, counts = np.unique(strata, return_inverse=True, return_counts=True)
    return np.asarray(np.argsort(np.argsort(-counts, kind="stable"))[levels].clip(max=_MOST_LEVELS))


def _is_pure(levels: Array, strata: Array) -> Array:
    pairs = np.unique(np.stack([levels, strata])[:, strata >= 0], axis=1)
    return np.asarray(np.bincount(pairs[0], minlength=levels.max() + 1)[levels] == 1)
