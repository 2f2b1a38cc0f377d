"""The paper's encoder: one layer of noisy rectified units, with a tied linear decoder."""

import math
from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from npga.training.encoders.base import Encoder
from npga.training.encoders.normalisation import (
    BOUND,
    ByDataset,
    ByImage,
    ImageNormaliser,
    Normaliser,
)
from npga.training.graph import Graph, quantise, snapped
from npga.training.principal import principal_axes

_EIGEN_SIDE = 1600
"""A larger eigenproblem than this takes seconds."""


class DenseEncoder(Encoder):
    """x = max(0, W y + b) and y' = W' x + c, with y the input less the training mean.

    With `components`, y is first reduced to that many principal components.
    """

    rectified = True

    def __init__(
        self,
        normaliser: Normaliser,
        sample: Tensor,
        units: int,
        components: int | None,
        generator: torch.Generator,
        unit_noise: float = 0,
    ) -> None:
        super().__init__(normaliser, units)
        self.unit_noise = unit_noise
        inputs = normaliser.describe(normaliser(sample))
        self.input_shape = inputs.shape[1:]
        inputs = inputs.flatten(1)
        self.centre = nn.Buffer(inputs.mean(dim=0))
        self.basis: Tensor | None
        basis = principal_axes(inputs - self.centre)[0][:components] if components else None
        self.register_buffer("basis", basis)
        width = inputs.shape[1] if basis is None else len(basis)
        weight = torch.randn(units, width, generator=generator) / math.sqrt(max(width, units / 4))
        self.weight = nn.Parameter(weight / 2)
        self.bias = nn.Parameter(torch.zeros(units))
        self.decoder_bias = nn.Parameter(torch.zeros(width))

    def prepare(self, inputs: Tensor) -> Tensor:
        centred = self.normaliser.describe(inputs).flatten(1) - self.centre
        return centred if self.basis is None else centred @ self.basis.T

    def forward(self, inputs: Tensor, noise: torch.Generator | None = None) -> Tensor:
        """Noisy rectified units (Nair and Hinton, 2010): max(0, a + e), e ~ N(0, sigmoid(a))."""
        a = functional.linear(inputs, self.weight, self.bias)
        if not self.rectified:
            return a
        if noise is not None and self.unit_noise:
            deviation = a.detach().sigmoid().sqrt_()
            a = a.addcmul_(
                deviation, torch.empty_like(a).normal_(generator=noise), value=self.unit_noise
            )
        return a.relu_()

    def reconstruct(self, codes: Tensor, inputs: Tensor) -> tuple[Tensor, Tensor]:
        return torch.addmm(self.decoder_bias, codes, self.weight), inputs

    def freeze(self, sample: Tensor) -> None:  # noqa: ARG002 - Its int8 scales need no data.
        weight, images = self.filters().flatten(1), isinstance(self.normaliser, ImageNormaliser)
        self.weight, self.basis = nn.Parameter(snapped(weight) if images else weight), None

    def filters(self) -> Tensor:
        weight = self.weight if self.basis is None else self.weight @ self.basis
        return weight.detach().reshape(-1, *self.input_shape)

    def emit(self, graph: Graph, x: str, parts: Mapping[str, slice], int8: bool) -> list[str]:
        bias = self.bias - self.weight @ self.centre
        if not int8:
            y = graph.op("Flatten", self.normaliser.emit(graph, x))
            sums = [graph.op("Gemm", y, self.weight[p].T, bias[p]) for p in parts.values()]
        else:
            sums = self._emit_int8(graph, x, parts, bias)
        return [graph.op("Relu", a) for a in sums] if self.rectified else sums

    def _emit_int8(
        self, graph: Graph, x: str, parts: Mapping[str, slice], bias: Tensor
    ) -> list[str]:
        """Affine normalisation passes through the layer: W (y - m) g = (W y - m W 1) g.

        The integer product then takes the pixels as they are, and nothing is rounded.
        """
        op, normaliser = graph.op, self.normaliser
        assert isinstance(normaliser, ImageNormaliser)
        levels, steps = quantise(self.weight)
        totals, zero = self.weight.sum(dim=1), np.array(0, np.uint8)
        if isinstance(normaliser, ByDataset | ByImage):
            pixels = op("Flatten", normaliser.emit_pixel_planes(graph, x))
        else:
            step, zero = BOUND / 127, np.array(128, np.uint8)
            pixels = op("Flatten", op("QuantizeLinear", normaliser.emit(graph, x), step, zero))
            steps = steps * step
        if isinstance(normaliser, ByDataset):
            steps, bias = steps * normaliser.gain, bias - totals * normaliser.mean * normaliser.gain
        if isinstance(normaliser, ByImage):
            _, mean, gain = normaliser.emit_statistics(graph, op("Cast", pixels, to=1), [1])

        def part_sum(part: slice) -> str:
            product = op("Cast", op("MatMulInteger", pixels, levels[part].T, zero), to=1)
            product = op("Mul", product, steps[part])
            if isinstance(normaliser, ByImage):
                product = op("Mul", op("Gemm", mean, -totals[None, part], product), gain)
            return op("Add", product, bias[part])

        return [part_sum(part) for part in parts.values()]


class LinearEncoder(DenseEncoder):
    """x = W y, with each part starting as the leading principal components of the input.

    Before any step, its readout is logistic regression on the input: the floor for `auto`.
    """

    rectified = False

    def __init__(
        self,
        normaliser: Normaliser,
        sample: Tensor,
        parts: Mapping[str, slice],
        generator: torch.Generator,
    ) -> None:
        units = max(part.stop for part in parts.values())
        super().__init__(normaliser, sample, units, None, generator)
        if sample[0].numel() > _EIGEN_SIDE:
            sample = sample[torch.randperm(len(sample), generator=generator)[:_EIGEN_SIDE]]
        axes, _ = principal_axes(self.prepare(normaliser(sample)))
        for part in parts.values():
            count = part.stop - part.start
            self.weight.data[part] = axes[torch.arange(count) % len(axes)]
