"""Covariance functions. Each takes N points, (N, H), to their (N, N) covariance.

None has a length scale: the learned projection in front of it plays that part.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor

type Kernel = Callable[[Tensor], Tensor]


def linear(x: Tensor) -> Tensor:
    """k(x, x') = x . x'"""
    return x @ x.T


def rbf(x: Tensor) -> Tensor:
    """k(x, x') = exp(-|x - x'|^2 / 2), with no square root, so it is smooth at x = x'."""
    half = x.square().sum(dim=1) / 2
    return torch.addmm(-half - half[:, None], x, x.T).clamp(max=0).exp()


def periodic(x: Tensor) -> Tensor:
    """k(x, x') = exp(-2 sum_h sin^2((x_h - x'_h) / 2)): the RBF kernel on circles."""
    return rbf(torch.cat([x.cos(), x.sin()], dim=1))


def arcsine(x: Tensor) -> Tensor:
    """An infinitely wide layer of erf units (Williams, 1998), the "neural network" kernel.

    k(x, x') = (2 / pi) asin(2 u . u' / sqrt((1 + 2 u . u)(1 + 2 u' . u'))), with u = (1, x).
    """
    u = torch.nn.functional.pad(x, (1, 0), value=1.0)
    u = u * (u.square().sum(dim=1, keepdim=True) + 0.5).rsqrt()
    edge = 1 - torch.finfo(x.dtype).eps  # The slope of asin is infinite at 1.
    return (u @ u.T).clamp(-edge, edge).asin() * (2 / math.pi)


KERNELS: dict[str, Kernel] = {
    "linear": linear,
    "rbf": rbf,
    "periodic": periodic,
    "arcsine": arcsine,
}
