"""Linear models on the frozen code, fitted by logistic regression or by least squares."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from npga.inputs.spec import Array, Target
from npga.training.lbfgs import minimise
from npga.training.principal import principal_axes

PENALTIES = (1.0, 1e-1, 1e-2, 1e-3, 1e-4, 1e-5, 1e-6)
"""Weights of |W|^2 / 2 beside the mean loss, for codes scaled to a mean variance of 1."""


@dataclass(frozen=True)
class Readout:
    """codes @ weight + bias: logits, a number, or an angle's cosine and sine."""

    target: Target
    weight: Tensor
    bias: Tensor

    def __call__(self, codes: Tensor) -> Tensor:
        return torch.addmm(self.bias, codes, self.weight)

    def times(self, gain: float) -> Readout:
        return Readout(self.target, self.weight * gain, self.bias * gain)


class CodeSpace:
    """Training codes on their principal axes, where every readout of them is well conditioned."""

    def __init__(self, codes: Tensor) -> None:
        self.mean = codes.mean(dim=0)
        centred = codes - self.mean
        axes, variances = principal_axes(centred)
        scale = (variances.sum() / codes.shape[1]).sqrt()
        self.axes, self.variances = axes / scale, variances / scale**2
        self.features = centred @ self.axes.T

    def fit(
        self, target: Target, values: Array, penalties: Sequence[float], squares: bool = False
    ) -> Iterator[Readout]:
        """A readout for each penalty in turn, from the rows whose value is known.

        Numbers and angles always get least squares. With `squares`, one-hot classes do too.
        """
        known = torch.from_numpy(~np.isnan(values)).to(self.mean.device)
        features = self.features if known.all() else self.features[known]
        wanted = outputs_for(target, values[~np.isnan(values)]).to(features.device)
        if target.kind == "discrete" and not squares:
            path = _logistic_path(features, wanted, self.variances, penalties)
        else:
            path = _ridge_path(features, wanted, penalties)
        for weight, bias in path:
            on_codes = self.axes.T @ weight
            yield Readout(target, on_codes, bias - self.mean @ on_codes)


def outputs_for(target: Target, values: Array) -> Tensor:
    """What a perfect readout would give, (N, M), before any softmax is undone."""
    if target.kind == "discrete":
        return functional.one_hot(torch.from_numpy(values).long(), len(target.classes)).float()
    if target.period:
        angle = values * (math.tau / target.period)
        return torch.from_numpy(np.stack([np.cos(angle), np.sin(angle)], axis=1)).float()
    return torch.from_numpy(values[:, None]).float()


def prediction_error(target: Target, predicted: Tensor, values: Array) -> float:
    """The share of rows misclassified, or the mean absolute error in the target's units."""
    outputs = predicted.cpu().numpy()
    if target.kind == "discrete":
        return float((outputs.argmax(axis=1) != values).mean())
    if target.period:
        outputs = np.arctan2(outputs[:, 1:], outputs[:, :1]) * (target.period / math.tau)
    return float(target.distance(outputs[:, 0], values).mean())


def probe_error(
    target: Target, train: Tensor, values: Array, held_out: Tensor, held_values: Array
) -> float:
    """The held-out error of one ridge regression: a quick look at what some codes hold."""
    mean = train.mean(dim=0)
    train, held_out = (train - mean).nan_to_num(), (held_out - mean).nan_to_num()
    wanted = outputs_for(target, values).to(train.device).double()
    gram = (train @ train.T).double()
    gram.diagonal().add_(0.05 * gram.diagonal().mean() + 1e-12)
    weight = train.double().T @ torch.linalg.solve_ex(gram, wanted - wanted.mean(dim=0))[0]
    return prediction_error(target, held_out.double() @ weight + wanted.mean(dim=0), held_values)


def _ridge_path(
    features: Tensor, wanted: Tensor, penalties: Sequence[float]
) -> Iterator[tuple[Tensor, Tensor]]:
    """W = (F' F / N + penalty I)^-1 F' Y / N, about the means."""
    count = max(1, len(features))
    centre, mean = features.sum(dim=0) / count, wanted.sum(dim=0) / count
    covariance = (features.T @ features / count - centre[:, None] * centre).double()
    moments = (features.T @ (wanted - mean) / count).double()
    identity = torch.eye(len(covariance), device=features.device)
    for penalty in penalties:
        weight = torch.linalg.solve(covariance + penalty * identity, moments).float()
        yield weight, mean - centre @ weight


def _logistic_path(
    features: Tensor, one_hot: Tensor, variances: Tensor, penalties: Sequence[float]
) -> Iterator[tuple[Tensor, Tensor]]:
    """Minimise mean cross-entropy + penalty |W|^2 / 2, each fit starting from the last."""
    count = max(1, len(features))
    solution = features.new_zeros(features.shape[1] + 1, one_hot.shape[1])  # The bias is last.
    solution[-1] = (one_hot.sum(dim=0) + 0.5).log()
    for penalty in penalties:

        def loss(point: Tensor, penalty: float = penalty) -> tuple[float, Tensor]:
            weight = point[:-1]
            logs = torch.addmm(point[-1], features, weight).log_softmax(dim=1)
            residual = (logs.clamp(min=-30).exp() - one_hot) / count
            gradient = torch.cat(
                [(residual.T @ features).T + penalty * weight, residual.sum(0)[None]]
            )
            value = penalty / 2 * weight.square().sum() - (logs * one_hot).sum() / count
            return float(value), gradient

        curvature = (
            functional.pad(variances, (0, 1), value=1.0) * (0.2 / one_hot.shape[1]) + penalty
        )
        solution = minimise(loss, solution, 1 / curvature[:, None])
        yield solution[:-1], solution[-1]
