"""Logistic, ridge and Huber regression, each along a path of penalties."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from scipy.optimize import minimize
from torch import Tensor
from torch.nn import functional

from npga.inputs.spec import Array
from npga.training.principal import principal_axes

PENALTIES = (1.0, 1e-1, 1e-2, 1e-3, 1e-4, 1e-5, 1e-6)
"""Weights of |W|^2 / 2 beside the mean loss, for codes scaled to a mean variance of 1."""

type Misfit = Callable[[Tensor], tuple[Tensor, Tensor]]
"""From a readout's (N, M) results to their summed loss, and its (N, M) slopes."""


@dataclass(frozen=True)
class Readout:
    """codes @ weight + bias: logits, or whatever else a target is read out as."""

    weight: Tensor
    bias: Tensor

    def __call__(self, codes: Tensor) -> Tensor:
        return torch.addmm(self.bias, codes, self.weight)

    def times(self, gain: float) -> Readout:
        return Readout(self.weight * gain, self.bias * gain)


class CodeSpace:
    """The units `read` of training codes on their principal axes, which condition a readout well.

    `wanted` is (N, M). Its rows that hold NaN are left out.
    """

    def __init__(self, codes: Tensor, read: slice = slice(None)) -> None:
        self.mean = codes.mean(dim=0)
        centred = (codes - self.mean)[:, read]
        axes, variances = principal_axes(centred)
        scale = (variances.sum() / centred.shape[1]).sqrt()
        self.axes, self.variances = codes.new_zeros(len(axes), codes.shape[1]), variances / scale**2
        self.axes[:, read] = axes / scale
        self.features = centred @ self.axes[:, read].T

    def ridge(self, wanted: Tensor, penalties: Sequence[float]) -> Iterator[Readout]:
        return map(self._on_codes, _ridge(*self._known(wanted), penalties))

    def huber(self, wanted: Tensor, penalties: Sequence[float]) -> Iterator[Readout]:
        """Like `ridge`, but a row that is further off than most pulls no harder for it."""
        features, known = self._known(wanted)
        for penalty, start in zip(penalties, _ridge(features, known, penalties), strict=True):
            residuals = torch.addmm(start[-1], features, start[:-1]) - known
            misfit = partial(_huber, known, residuals.abs().nanmedian().nan_to_num() + 1e-4)
            steps = (functional.pad(self.variances, (0, 1), value=1.0)[:, None] + penalty).rsqrt()
            yield self._on_codes(_minimise(features, misfit, penalty, start, steps))

    def logistic(
        self, wanted: Tensor, penalties: Sequence[float], offsets: Tensor | None = None
    ) -> Iterator[Readout]:
        """Minimise mean cross-entropy + penalty |W|^2 / 2, each fit starting from the last.

        `offsets` (N, M) are added to the logits while they are fitted.
        """
        features, one_hot = self._known(wanted)
        offsets = torch.zeros(1) if offsets is None else offsets[~wanted.isnan().any(dim=1)]
        misfit = partial(_cross_entropy, one_hot, offsets.to(features.device))
        solution = features.new_zeros(features.shape[1] + 1, one_hot.shape[1])
        solution[-1] = (one_hot.sum(dim=0) + 0.5).log()
        curvature = functional.pad(self.variances, (0, 1), value=1.0) * (0.2 / one_hot.shape[1])
        for penalty in penalties:
            steps = (curvature[:, None] + penalty).rsqrt()
            solution = _minimise(features, misfit, penalty, solution, steps)
            yield self._on_codes(solution)

    def _known(self, wanted: Tensor) -> tuple[Tensor, Tensor]:
        wanted = wanted.to(self.features.device)
        known = ~wanted.isnan().any(dim=1)
        return (self.features, wanted) if known.all() else (self.features[known], wanted[known])

    def _on_codes(self, solution: Tensor) -> Readout:
        """From weights on the features, with the bias as a last row."""
        on_codes = self.axes.T @ solution[:-1]
        return Readout(on_codes, solution[-1] - self.mean @ on_codes)


def ridge_probe(codes: Tensor, wanted: Tensor, others: Tensor) -> Tensor:
    """One ridge regression's results for `others`: a quick look at what some codes hold."""
    mean, wanted = codes.mean(dim=0), wanted.to(codes.device).double()
    codes, others = (codes - mean).nan_to_num(), (others - mean).nan_to_num()
    gram = (codes @ codes.T).double()
    gram.diagonal().add_(0.05 * gram.diagonal().mean() + 1e-12)
    weight = codes.double().T @ torch.linalg.solve_ex(gram, wanted - wanted.mean(dim=0))[0]
    return torch.addmm(wanted.mean(dim=0), others.double(), weight).cpu()


def _ridge(features: Tensor, wanted: Tensor, penalties: Sequence[float]) -> Iterator[Tensor]:
    """W = (F' F / N + penalty I)^-1 F' Y / N, about the means."""
    count = max(1, len(features))
    centre, mean = features.sum(dim=0) / count, wanted.sum(dim=0) / count
    covariance = (features.T @ features / count - centre[:, None] * centre).double()
    moments = (features.T @ (wanted - mean) / count).double()
    identity = torch.eye(len(covariance), device=features.device)
    for penalty in penalties:
        weight = torch.linalg.solve(covariance + penalty * identity, moments).float()
        yield torch.cat([weight, (mean - centre @ weight)[None]])


def _cross_entropy(one_hot: Tensor, offsets: Tensor, results: Tensor) -> tuple[Tensor, Tensor]:
    logs = (results + offsets).log_softmax(dim=1)
    return -(logs * one_hot).sum(), logs.clamp(min=-30).exp() - one_hot


def _huber(wanted: Tensor, bend: Tensor, results: Tensor) -> tuple[Tensor, Tensor]:
    """Half the square of a residual below `bend`, and linear in one above."""
    residuals = results - wanted
    root = (1 + (residuals / bend).square()).sqrt()
    return (residuals.square() / (1 + root)).sum(), residuals / root


def _minimise(
    features: Tensor, misfit: Misfit, penalty: float, start: Tensor, steps: Tensor
) -> Tensor:
    """L-BFGS, in units of `steps`, along which the loss curves about equally."""
    count = max(1, len(features))

    def solution_at(point: Array) -> Tensor:
        return torch.from_numpy(point).to(start).reshape(start.shape) * steps

    def loss(point: Array) -> tuple[float, Array]:
        solution = solution_at(point)
        weight = solution[:-1]
        total, slopes = misfit(torch.addmm(solution[-1], features, weight))
        slopes = slopes / count
        gradient = torch.cat([(slopes.T @ features).T + penalty * weight, slopes.sum(0)[None]])
        return float(penalty / 2 * weight.square().sum() + total / count), _flat(gradient * steps)

    first = _flat(start / steps)
    options = {"maxiter": 100, "maxcor": 8, "gtol": 1e-7, "ftol": 1e-4 * min(1, loss(first)[0])}
    return solution_at(minimize(loss, first, jac=True, method="L-BFGS-B", options=options).x)


def _flat(values: Tensor) -> Array:
    return values.cpu().double().numpy().ravel()
