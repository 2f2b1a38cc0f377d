"""A frozen backbone whose features, computed once, stand in for the pixels."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from npga.errors import InputError
from npga.inputs.spec import Array, ImageSpec
from npga.training.augment import central_window
from npga.training.encoders.trunk import Trunk
from npga.training.graph import Graph
from npga.training.pointwise import LinearAsConvolution

_BATCH = {"cpu": 16, "cuda": 128}


class Backbone(nn.Module):
    """uint8 samples to (N, D) features: the trunk's, for `view`, or for each view in turn."""

    def __init__(
        self, trunk: Trunk, spec: ImageSpec, crop: float = 1, view: str | None = None
    ) -> None:
        super().__init__()
        self.views = view_positions(spec, view)
        self.trunk, self.spec, self.window = trunk, spec, central_window(spec, crop)
        mean, deviation = (
            255 * torch.tensor(trunk.statistics[name])[:, None, None]
            for name in ("image_mean", "image_std")
        )
        self.mean, self.gain = nn.Buffer(mean), nn.Buffer(1 / deviation)
        self.eval().requires_grad_(False)

    def forward(self, x: Tensor) -> Tensor:
        image = self.spec.shape[-3:]
        views = x.reshape(-1, len(self.spec.views), *image)[:, self.views]
        images = views.reshape(-1, *image).movedim(3, 1)[:, :, *self.window].float()
        features: Tensor = self.trunk((images - self.mean) * self.gain)
        return features.reshape(-1, len(self.views) * self.trunk.width)

    @torch.no_grad()
    def features(self, samples: Array, advance: Callable[[float], None] = lambda _: None) -> Array:
        batches, size = [], _BATCH[self.mean.device.type]
        for at in range(0, len(samples), size):
            x = torch.tensor(samples[at : at + size], device=self.mean.device)
            with LinearAsConvolution():
                batches.append(self(x).cpu().numpy())
            advance(len(x) / len(samples))
        return np.concatenate(batches)

    def emit(self, graph: Graph, x: str) -> str:
        return graph.traced(self, x, torch.zeros(2, *self.spec.shape, dtype=torch.uint8))


def view_positions(spec: ImageSpec, view: str | None) -> list[int]:
    if view not in (None, *spec.views):
        raise InputError(f"setting view: {view!r} is not one of {', '.join(spec.views)}")
    return [i for i, name in enumerate(spec.views) if view in (None, name)]
