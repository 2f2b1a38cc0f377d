"""L_GP: how unlikely the targets are under a Gaussian process on the latent points."""

from typing import Any

import torch
from torch import Tensor

from npga.training.method.kernels import Kernel


def gp_loss(latent: Tensor, targets: Tensor, kernel: Kernel, noise: float) -> Tensor:
    """L_GP = (1/M) sum_m [ln|S| + z_m' S^-1 z_m], with S = K(latent) + noise I.

    latent is (N, H) and targets is (N, M). A row whose target holds NaN is left out.
    """
    known = ~targets.isnan().any(dim=1)
    targets = torch.where(known[:, None], targets, 0)
    # Asking a GPU whether the factorisation worked would stall it, so it starts in float64.
    if latent.device.type == "cpu":
        covariance = _covariance(_at_least_float32(latent), known, kernel, noise)
        factor, failed = torch.linalg.cholesky_ex(covariance.detach())
        if not failed:
            return _marginal_loss(covariance, factor, targets)
    covariance = _covariance(latent.double(), known, kernel, noise)
    jitter = 1e-10 * covariance.detach().diagonal().max()
    covariance = covariance + torch.diag(jitter * known)
    factor, failed = torch.linalg.cholesky_ex(covariance.detach())
    return torch.where(failed > 0, torch.nan, _marginal_loss(covariance, factor, targets)).float()


def _at_least_float32(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


def _covariance(latent: Tensor, known: Tensor, kernel: Kernel, noise: float) -> Tensor:
    """A left-out row becomes a row of the identity, which adds exactly 0 to the loss."""
    covariance = kernel(latent) * (known[:, None] & known)
    covariance.diagonal().add_(torch.where(known, covariance.new_full((), noise), 1.0))
    return covariance


def _marginal_loss(covariance: Tensor, factor: Tensor, targets: Tensor) -> Tensor:
    loss: Tensor = _MarginalLoss.apply(covariance, factor, targets.to(factor))
    return loss


class _MarginalLoss(torch.autograd.Function):
    """The loss and its gradient from one Cholesky factor, S = L L', shared by all M outputs.

    With A = S^-1 Z:  loss = 2 sum_n ln L_nn + tr(Z' A) / M,  d loss / d S = S^-1 - A A' / M.
    """

    @staticmethod
    def forward(ctx: Any, _covariance: Tensor, factor: Tensor, targets: Tensor) -> Tensor:
        identity = torch.eye(len(factor), dtype=factor.dtype, device=factor.device)
        root = torch.linalg.solve_triangular(factor, identity, upper=False)  # S^-1 = root' root
        whitened = root @ targets
        ctx.save_for_backward(root, root.T @ whitened)
        loss: Tensor = 2 * factor.diagonal().log().sum() + whitened.square().sum(dim=0).mean()
        return loss

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None, None]:
        root, solved = ctx.saved_tensors
        gradient = torch.addmm(root.T @ root, solved, solved.T, alpha=-1 / solved.shape[1])
        return gradient.mul_(upstream), None, None
