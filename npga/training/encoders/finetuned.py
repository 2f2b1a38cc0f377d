"""A published backbone that goes on learning, under the GPs' guidance."""

import copy
import math
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from npga.inputs.spec import ImageSpec
from npga.training.backbones.published import spec_for, trunk_for
from npga.training.config import Recipe
from npga.training.encoders.base import Start, batch_for, schedule
from npga.training.encoders.windowed import WindowedEncoder, windowed_defaults
from npga.training.run.context import Context

_SMALL_BACKBONE = {"backbone": "microsoft/resnet-18", "size": 96}
"""Fine-tuning on a CPU can afford no more."""
_RATE_WITH_BATCH_NORM, _RATE_WITHOUT = 0.1, 0.005
"""Batch norm absorbs most of a step's change in scale. A transformer forgets at such a rate."""


class FineTunedEncoder(WindowedEncoder):
    """Planes are mixed into the trunk's three colours, and its features into the code's units."""

    settings = WindowedEncoder.settings | {"backbone", "depth"}

    @classmethod
    def defaults(cls, context: Context, given: Recipe) -> dict[str, Any]:
        data, backbone = context.data, {}
        if "backbone" not in given.model_fields_set:
            backbone = _SMALL_BACKBONE | ({"size": given.size} if given.size else {})
        spec = cls.served_spec(context, given.changed(backbone))
        return {
            **schedule(data, given, max(64, batch_for(data) // 2), epochs=10, least=200),
            **windowed_defaults(spec, len(data.label.target.classes), given),
            **backbone,
        }

    @classmethod
    def operations(cls, context: Context, recipe: Recipe) -> float:
        return 3 * trunk_for(context, recipe).operations

    @classmethod
    def served_spec(cls, context: Context, recipe: Recipe) -> ImageSpec:
        """Small images are augmented before the trunk enlarges them."""
        own, side = context.data.spec, trunk_for(context, recipe).side
        assert isinstance(own, ImageSpec)
        resized = spec_for(context, side)
        return own if own.height * own.width <= side**2 and not context.shared_input else resized

    def __init__(self, start: Start) -> None:
        super().__init__(start)
        self.colours = nn.Buffer(_colours(self.spec))
        self.trunk = copy.deepcopy(trunk_for(start.context, self.recipe)).cpu().requires_grad_()
        weight = torch.randn(self.units, self.trunk.width, generator=start.generator)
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

    def rates(self) -> dict[Tensor, float]:
        normed = any(isinstance(module, nn.BatchNorm2d) for module in self.trunk.modules())
        rate = _RATE_WITH_BATCH_NORM if normed else _RATE_WITHOUT
        return dict.fromkeys(self.trunk.parameters(), rate)

    def recorded(self) -> dict[str, Any]:
        return super().recorded() | self.trunk.recorded()


def _colours(spec: ImageSpec) -> Tensor:
    """A 1x1 convolution. Grey views are spread from red to blue, and coloured ones are averaged."""
    views = len(spec.views)
    if spec.channels == 3:
        return torch.eye(3).repeat(1, views)[:, :, None, None] / views
    shares = (1 - (torch.linspace(0, 1, 3)[:, None] - torch.linspace(0, 1, views)).abs()) + 1e-3
    return (shares / shares.sum(dim=1, keepdim=True))[:, :, None, None]
