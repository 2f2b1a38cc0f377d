"""Where features are fixed, a GP needs no minibatches: its posterior mean has a closed form."""

from collections.abc import Iterable, Sequence
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from npga.training.graph import Graph
from npga.training.principal import principal_axes

MOST_ANCHORS = 4096
"""More rows than this all count, but through these (the subset-of-regressors approximation)."""
_LATENT, _SHARPNESS, _LINEAR = 384, 1.5, 0.5
_NOISES = (0.03, 0.1, 0.3, 1.0, 3.0)
CLASS_NOISE = 0.3
"""The least for classes. Less goes on shrinking their residuals, but errs more."""
_EVIDENCE_ROWS, _TUNING_ROWS = 640, 2048
_PRIOR = 0.002
"""How strongly the groups' log weights are drawn together."""


class Posterior(nn.Module):
    """m(y) = k(y, anchors) A, with k(y, y') = exp(s (z . z' - 1)) + c y' G y.

    G weighs each group of features, and z is the leading components of y at unit length under G.
    """

    def __init__(
        self, gains: Tensor, axes: Tensor, anchors: Tensor, radial: Tensor, linear: Tensor
    ) -> None:
        super().__init__()
        self.gains, self.axes, self.anchors = map(nn.Buffer, (gains, axes, anchors))
        self.radial, self.linear = nn.Buffer(radial), nn.Buffer(linear)

    @classmethod
    def solve(
        cls,
        chunks: Iterable[tuple[Tensor, Tensor]],
        groups: Sequence[int],
        scored: slice,
        least_noise: float = 0,
    ) -> Self:
        """From chunks of centred features (N, D) and targets (N, M), in random order.

        The first chunk gives the anchors. The kernel is tuned for the targets `scored`.
        """
        chunks = iter(chunks)
        first, targets = next(chunks)
        gains = group_gains(first[:_EVIDENCE_ROWS], targets[:_EVIDENCE_ROWS, scored], groups)
        axes = principal_axes(first[:_TUNING_ROWS] * gains)[0][:_LATENT].T
        anchors, weighed = _latent(first, gains, axes), _LINEAR * first * gains**2

        def kernel(features: Tensor) -> Tensor:
            return _radial(_latent(features, gains, axes), anchors).addmm_(features, weighed.T)

        own, some = kernel(first), slice(_TUNING_ROWS)
        noise = _best_noise(own[some, some], targets[some, scored], least_noise)
        root = torch.linalg.cholesky(_noisy(own, noise))
        # Whitened by the anchors' own factor, the further rows make a well-conditioned update.
        mean, precision = _whiten(root, targets), None
        for features, more in chunks:
            if precision is None:
                precision = torch.eye(len(own), device=own.device) + _gram(root, own) / noise
                mean = _whiten(root, own) @ targets / noise
            across = _whiten(root, kernel(features).T)
            precision.addmm_(across, across.T, alpha=1 / noise)
            mean.addmm_(across, more, alpha=1 / noise)
        if precision is not None:
            mean = torch.linalg.solve(precision.double(), mean.double()).float()
        weights = torch.linalg.solve_triangular(root.T, mean, upper=True)
        return cls(gains, axes, anchors, weights, weighed.T @ weights)

    def forward(self, features: Tensor) -> Tensor:
        radial = _radial(_latent(features, self.gains, self.axes), self.anchors)
        return torch.addmm(features @ self.linear, radial, self.radial)

    def emit(self, graph: Graph, features: str) -> str:
        op = graph.op
        latent = op("MatMul", graph.unit(op("Mul", features, self.gains)), self.axes)
        offset = torch.tensor([-_SHARPNESS])
        radial = op("Exp", op("Gemm", latent, _SHARPNESS * self.anchors.T, offset))
        return op("Gemm", radial, self.radial, op("MatMul", features, self.linear))


def group_gains(features: Tensor, targets: Tensor, groups: Sequence[int]) -> Tensor:
    """(D,): the root of G, under which the targets are likeliest for a linear kernel."""
    grams = torch.stack([own @ own.T / own.shape[1] for own in features.split(list(groups), dim=1)])
    logs = torch.zeros(len(groups) + 1, device=features.device, requires_grad=True)

    def loss() -> Tensor:
        logs.grad = None
        covariance = torch.tensordot(logs[1:].softmax(0), grams, 1)
        root = torch.linalg.cholesky(_noisy(covariance, 0.01 + 0.15 * logs[0].clamp(max=9).exp()))
        misfit = _whiten(root, targets).square().mean() + 1e-12
        total: Tensor = misfit.log() + 2 * root.diagonal().log().mean()
        total = total + _PRIOR * logs[1:].var(correction=0)
        total.backward()
        return total

    search = torch.optim.LBFGS([logs], 1, 15, tolerance_change=1e-4, line_search_fn="strong_wolfe")
    search.step(loss)
    widths = torch.tensor(groups, device=features.device)
    return (logs.detach()[1:].softmax(0) / widths).sqrt().repeat_interleave(widths)


def _best_noise(kernel: Tensor, targets: Tensor, least: float) -> float:
    """By the leave-one-out residuals, (S^-1 Z)_n / S^-1_nn."""

    def loss(noise: float) -> float:
        inverse = torch.cholesky_inverse(torch.linalg.cholesky(_noisy(kernel, noise)))
        return float((inverse @ targets / inverse.diagonal()[:, None]).square().mean())

    return min((noise for noise in _NOISES if noise >= least), key=loss)


def _latent(features: Tensor, gains: Tensor, axes: Tensor) -> Tensor:
    return functional.normalize(features * gains) @ axes


def _radial(latent: Tensor, anchors: Tensor) -> Tensor:
    return (latent @ anchors.T).sub_(1).mul_(_SHARPNESS).exp_()


def _noisy(kernel: Tensor, noise: float | Tensor) -> Tensor:
    return kernel + noise * torch.eye(len(kernel), device=kernel.device)


def _whiten(root: Tensor, columns: Tensor) -> Tensor:
    whitened: Tensor = torch.linalg.solve_triangular(root, columns, upper=False)
    return whitened


def _gram(root: Tensor, kernel: Tensor) -> Tensor:
    across = _whiten(root, kernel)
    return across @ across.T
