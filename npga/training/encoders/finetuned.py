"""A published backbone that goes on learning, under the GPs' guidance."""

import math
from collections.abc import Mapping
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from npga.inputs.spec import ImageSpec
from npga.training.encoders.normalisation import Normaliser
from npga.training.encoders.trunk import Trunk
from npga.training.encoders.windowed import WindowedEncoder
from npga.training.graph import Graph
from npga.training.recipe import Recipe

_PACE_WITH_BATCH_NORM, _PACE_WITHOUT = 0.1, 0.005
"""Batch norm absorbs most of a step's change in scale. A transformer forgets at such a pace."""


class FineTunedEncoder(WindowedEncoder):
    """Planes are mixed into the trunk's three colours, and its features into the code's units."""

    def __init__(
        self, normaliser: Normaliser, spec: ImageSpec, recipe: Recipe, generator: torch.Generator
    ) -> None:
        super().__init__(normaliser, spec, recipe.units, recipe.crop)
        self.colours = nn.Buffer(_colours(spec))
        self.trunk = Trunk(recipe)
        weight = torch.randn(self.units, self.trunk.width, generator=generator)
        self.weight = nn.Parameter(weight / math.sqrt(3 * self.trunk.width))
        self.norm = nn.BatchNorm1d(self.units)
        self.train()

    def forward(self, inputs: Tensor, noise: torch.Generator | None = None) -> Tensor:  # noqa: ARG002
        features = self.trunk(functional.conv2d(inputs, self.colours))
        return functional.relu(self.norm(functional.linear(features, self.weight)))

    def train(self, mode: bool = True) -> Self:
        """Only the trunk's batch norms follow. Its dropout would not come from the run's seed."""
        super().train(mode)
        for module in self.trunk.modules():
            module.training = mode and isinstance(module, nn.BatchNorm2d)
        return self

    def paces(self) -> dict[Tensor, float]:
        normed = any(isinstance(module, nn.BatchNorm2d) for module in self.trunk.modules())
        pace = _PACE_WITH_BATCH_NORM if normed else _PACE_WITHOUT
        return dict.fromkeys(self.trunk.parameters(), pace)

    def freeze(self, sample: Tensor) -> None:
        """There is no int8 graph to prepare."""

    def filters(self) -> Tensor:
        return self.weight.detach()

    def emit(self, graph: Graph, x: str, parts: Mapping[str, slice], int8: bool) -> list[str]:  # noqa: ARG002
        example = torch.zeros(2, self.planes, *self.window_sides)
        codes = graph.traced(self, self.emit_window(graph, x), example)
        return [graph.op("Slice", codes, [part.start], [part.stop], [1]) for part in parts.values()]


def _colours(spec: ImageSpec) -> Tensor:
    """A 1x1 convolution. Grey views are spread from red to blue, and coloured ones are averaged."""
    views = len(spec.views)
    if spec.channels == 3:
        return torch.eye(3).repeat(1, views)[:, :, None, None] / views
    shares = (1 - (torch.linspace(0, 1, 3)[:, None] - torch.linspace(0, 1, views)).abs()) + 1e-3
    return (shares / shares.sum(dim=1, keepdim=True))[:, :, None, None]
