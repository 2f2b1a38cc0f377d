"""A recipe's backbone as it was published, loaded once in a run."""

import numpy as np

from npga.errors import InputError
from npga.inputs.spec import Array, ImageSpec
from npga.training.backbones.features import Features
from npga.training.backbones.frozen import Backbone
from npga.training.backbones.trunk import Trunk
from npga.training.backbones.weights import fetch
from npga.training.config import Recipe
from npga.training.data.dataset import Dataset
from npga.training.data.rows import at_most
from npga.training.run.context import Context

_USUAL_ROWS = 64


def trunk_for(context: Context, recipe: Recipe) -> Trunk:
    """It is shared, and must not be trained."""
    spec = context.data.spec
    if isinstance(spec, ImageSpec) and spec.decoding.reads_bands:
        raise InputError(f"a backbone reads pictures, but these have {spec.channels} bands")
    shape = (recipe.size, recipe.depth, recipe.layers)

    def load() -> Trunk:
        context.progress.begin(f"loading {recipe.backbone}")
        weights = context.once((fetch, recipe.backbone), lambda: fetch(recipe.backbone))
        return Trunk(weights, *shape)

    return context.once((Trunk, recipe.backbone, shape), load)


def spec_for(context: Context, side: int) -> ImageSpec:
    """The data's pictures at a trunk's size, unless the graph's input is settled already."""
    spec = context.shared_input or context.data.spec
    assert isinstance(spec, ImageSpec)
    return spec if context.shared_input else spec.model_copy(update={"height": side, "width": side})


def _usual_rows(data: Dataset) -> list[Array]:
    """From each half of the groups, those whose patches a one-class model learns."""
    halves = (np.flatnonzero(data.halves == half) for half in (0, 1))
    return [at_most(rows, _USUAL_ROWS) for rows in halves if len(rows)]


def backbone_for(context: Context, recipe: Recipe, trunk: Trunk | None = None) -> Backbone:
    trunk = trunk or trunk_for(context, recipe)
    data, spec = context.data, spec_for(context, trunk.side)
    settings = (trunk, spec, recipe.crop, recipe.view)

    def build() -> Backbone:
        sets = _usual_rows(data) if data.is_one_class and recipe.layers else []
        return Backbone(*settings, [data.some(spec, rows) for rows in sets]).to(context.device)

    return context.once(settings, build)


def features_for(context: Context, backbone: Backbone) -> Features:
    return context.once(backbone, lambda: Features(context, backbone))


def unload(context: Context) -> None:
    context.forget(Trunk, Backbone, Features)
