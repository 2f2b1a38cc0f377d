"""A frozen backbone whose features, computed once, stand in for the pixels."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from npga.errors import InputError
from npga.inputs.spec import Array, ImageSpec, RowSpec
from npga.training.config import Recipe, merge
from npga.training.encoders.base import Start
from npga.training.encoders.dense import DenseEncoder, defaults_for_rows
from npga.training.encoders.linear import linear_units
from npga.training.encoders.pointwise import LinearAsConvolution
from npga.training.encoders.trunk import Trunk, published, spec_for
from npga.training.graph import Graph
from npga.training.preprocessing import FOR_ROWS
from npga.training.preprocessing.augment import central_window
from npga.training.preprocessing.normalisation import Normaliser
from npga.training.run.context import Context

_BATCH = {"cpu": 16, "cuda": 128}


class PretrainedEncoder(DenseEncoder):
    """A dense layer on the backbone's features or, with no steps, their principal components."""

    inputs = ("images",)
    settings = frozenset({"backbone", "depth", "view", "crop", "unit_noise", "components"})

    @classmethod
    def defaults(cls, context: Context, given: Recipe) -> dict[str, Any]:
        dense = defaults_for_rows(context.data, given)
        if given.steps:
            return dense
        return merge(dense, linear_units(context, given, cls.width(context, given)))

    @classmethod
    def served_spec(cls, context: Context, recipe: Recipe) -> ImageSpec:
        return _backbone(context, recipe).spec

    @classmethod
    def training_spec(cls, context: Context, recipe: Recipe) -> RowSpec:
        return RowSpec.unnamed(_backbone(context, recipe).width)

    @classmethod
    def training_inputs(cls, context: Context, recipe: Recipe) -> Array:
        backbone = _backbone(context, recipe)

        def features() -> Array:
            context.progress.begin(f"features from {backbone.trunk.name}")
            return backbone.features(context.data.samples(backbone.spec), context.progress.advance)

        return context.once(backbone, features)

    @classmethod
    def normalisers(cls, context: Context) -> Mapping[str, type[Normaliser]]:  # noqa: ARG003
        return FOR_ROWS

    def __init__(self, start: Start) -> None:
        super().__init__(start)
        # Not as a submodule, which would put its weights into the optimiser and the checkpoints.
        self.backbone = partial(_backbone, start.context, start.recipe)
        if not start.recipe.steps:
            self.make_linear(start)

    def recorded(self) -> dict[str, Any]:
        return super().recorded() | self.backbone().trunk.recorded()

    def emit(self, graph: Graph, parts: Mapping[str, slice], int8: bool) -> list[str]:
        features = graph.traced(self.backbone(), "x", graph.example())
        return self.emit_layer(graph, features, parts, int8)

    def encode_served(self, samples: Array) -> Tensor:
        return self.encode(self.backbone().features(samples))


class Backbone(nn.Module):
    """uint8 samples to (N, D) features: the trunk's, for `view`, or for each view in turn."""

    def __init__(
        self, trunk: Trunk, spec: ImageSpec, crop: float = 1, view: str | None = None
    ) -> None:
        super().__init__()
        if view not in (None, *spec.views):
            raise InputError(f"setting view: {view!r} is not one of {', '.join(spec.views)}")
        self.views = [i for i, name in enumerate(spec.views) if view in (None, name)]
        self.width = len(self.views) * trunk.width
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
        return features.reshape(-1, self.width)

    @torch.no_grad()
    def features(self, samples: Array, advance: Callable[[float], None] = lambda _: None) -> Array:
        batches, size = [], _BATCH[self.mean.device.type]
        for at in range(0, len(samples), size):
            x = torch.tensor(samples[at : at + size], device=self.mean.device)
            with LinearAsConvolution():
                batches.append(self(x).cpu().numpy())
            advance(len(x) / len(samples))
        return np.concatenate(batches)


def _backbone(context: Context, recipe: Recipe) -> Backbone:
    trunk = published(context, recipe)
    settings = (trunk, spec_for(context, trunk.side), recipe.crop, recipe.view)
    return context.once(settings, lambda: Backbone(*settings).to(context.device))
