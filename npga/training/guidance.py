"""The two ways to tie a code to a target: a Gaussian process, or a parametric map."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from npga.training.method.gp import gp_loss
from npga.training.method.kernels import KERNELS

TARGET_VARIANCE = 0.16
"""Every kind of target is scaled to about this, so that one noise level suits them all."""


class GPGuidance(nn.Module):
    """L_GP as a loss on the codes of any network. Its one parameter is the projection Gamma.

    Call it with codes (N, units) and targets (N,) or (N, M). With `classes`, targets are class
    indices; with `period`, angles; otherwise numbers of about unit variance. A row whose target
    is NaN, or a negative class, is left out. The loss sums over rows, as in the paper.
    """

    def __init__(
        self,
        units: int,
        *,
        classes: int | None = None,
        period: float | None = None,
        kernel: str | None = None,
        latent: int | None = None,
        scale: float = 1.0,
        noise: float = 0.01,
        generator: torch.Generator | None = None,
    ) -> None:
        super().__init__()
        self.classes, self.period, self.noise = classes, period, noise
        self.kernel = KERNELS[kernel or ("periodic" if period else "arcsine")]
        # Keeping the factor out of the weights makes one learning rate suit any width.
        self.gain = 2 * scale / math.sqrt(units)
        shape = (latent or default_latent(classes), units)
        self.projection = nn.Parameter(0.05 * torch.randn(shape, generator=generator))

    def project(self, codes: Tensor) -> Tensor:
        """Gamma x, (N, H), about the batch's mean."""
        latent = codes.to(self.projection.dtype) @ self.projection.T * self.gain
        return latent - latent.mean(dim=0)

    def forward(self, codes: Tensor, targets: Tensor) -> Tensor:
        with torch.autocast(codes.device.type, enabled=False):
            embedded = embed(targets, self.classes, self.period)
            return gp_loss(self.project(codes), embedded, self.kernel, self.noise)


class ParametricGuidance(nn.Module):
    """The linear map under L_LR, from (N, units) codes to (N, outputs)."""

    def __init__(self, units: int, outputs: int) -> None:
        super().__init__()
        self.gain = 8 / math.sqrt(units)
        self.weight = nn.Parameter(torch.zeros(outputs, units))
        self.bias = nn.Parameter(torch.zeros(outputs))

    def forward(self, codes: Tensor) -> Tensor:
        return functional.linear(codes.float(), self.weight * self.gain, self.bias)


def default_latent(classes: int | None) -> int:
    """H: room for every class to have its own direction. Even an angle unwinds better in two."""
    return min(max((classes or 0) - 1, 2), 64)


def embed(targets: Tensor, classes: int | None, period: float | None) -> Tensor:
    """The GP's outputs Z, (N, M): centred one-hot rows, (cos, sin), or the numbers themselves."""
    values = targets.reshape(len(targets), -1)
    values = values if values.is_floating_point() else values.float()
    if classes:
        values = centred_one_hot(values, classes)
    elif period:
        values = on_circle(values, period)
    return values * math.sqrt(TARGET_VARIANCE)


def centred_one_hot(indices: Tensor, classes: int) -> Tensor:
    """(N, 1) to (N, C) of unit variance, with NaN for a negative or missing class."""
    one_hot = (indices == torch.arange(classes, device=indices.device)).to(indices.dtype)
    unit = (one_hot - 1 / classes) * (classes / math.sqrt(classes - 1))
    return torch.where(indices >= 0, unit, torch.nan)


def on_circle(angles: Tensor, period: float) -> Tensor:
    """(N, 1) to (N, 2) of unit variance."""
    radians = angles * (math.tau / period)
    return torch.cat([radians.cos(), radians.sin()], dim=1) * math.sqrt(2)
