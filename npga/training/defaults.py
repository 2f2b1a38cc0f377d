"""The recipe that each encoder starts from, given only the data's shape, and what it costs."""

import math
from typing import Any

import numpy as np

from npga.errors import InputError
from npga.inputs.spec import ImageSpec
from npga.training.data.dataset import Dataset
from npga.training.encoders.conv import plan_layers
from npga.training.encoders.gradients import descriptor_shape
from npga.training.encoders.trunk import operations
from npga.training.recipe import Changes, Recipe

_MOST_LINEAR_UNITS = 1024
_ROWS: dict[str, Any] = {
    # Tables often hold columns that are mere noise, which reconstruction would keep alive.
    "alpha": 0.9,
    "corruption_level": 0.1,
    "unit_noise": 0.3,
    "learning_rate": 0.01,
    "label": {"kernel": "rbf"},
}
_FINETUNED: dict[str, Any] = {"normalisation": "dataset", "size": None}
_ROWS_DECAY = 500
"""Weight decay times steps: strong for small tables, and fading as the data grows."""


def with_backbone(settings: Changes) -> Changes:
    """A backbone implies an encoder, and the reverse. Fine-tuning can afford only a small one."""
    if "encoder" not in settings and settings.keys() & {"backbone", "depth"}:
        return {"encoder": "pretrained", **settings}
    if settings.get("encoder") == "finetuned" and "backbone" not in settings:
        return {"backbone": "microsoft/resnet-18", "size": 96, **settings}
    return settings


def starting_recipe(encoder: str, data: Dataset, fixed: Changes, seconds: float) -> Recipe:
    """Defaults under the user's settings, with as many steps as help and fit into `seconds`."""
    spec, classes = data.spec, len(data.label.target.classes)
    # A GP needs rows of one class to meet in a batch.
    batch = int(np.clip(16 * math.ceil(classes / 6), 64 if len(data) < 5000 else 128, 256))
    if encoder in ("conv", "finetuned") and fixed.get("normalisation") == "gradients":
        raise InputError('the normalisation "gradients" is for the dense and linear encoders')
    if encoder == "conv" and isinstance(spec, ImageSpec):
        defaults, epochs, least = _conv(spec, classes), 80, 400
    elif encoder == "finetuned" and isinstance(spec, ImageSpec):
        defaults, epochs, least = _conv(spec, classes) | _FINETUNED, 10, 200
        batch = min(batch, max(64, batch // 2))
    elif encoder == "conv":
        raise InputError("the conv encoder needs images, but this data is rows of numbers")
    elif isinstance(spec, ImageSpec):
        defaults, epochs, least = {"size": _at_most(spec, 32), "units": 1024}, 30, 200
        defaults |= {"corruption": "mask", "corruption_level": 0.2, "learning_rate": 4e-3}
    else:
        defaults, epochs, least = _ROWS, 40, 200
        batch = max(batch, 128)
    recipe = Recipe(batch=batch).changed(defaults, fixed, {"encoder": encoder})
    if encoder == "linear":
        width = min(_inputs(recipe, data), len(data), _MOST_LINEAR_UNITS)
        units = width + min(width, 64) * len(data.factors)
        plain = {
            "steps": 0,
            "units": units,
            "label": {"units": None if "units" in fixed else width},
        }
        return recipe.changed(plain, fixed, {"encoder": encoder})
    useful = max(least, epochs * len(data) // recipe.batch)
    steps = max(1, min(useful, int(seconds / step_seconds(recipe, data))))
    decay = {} if isinstance(spec, ImageSpec) else {"weight_decay": _ROWS_DECAY / useful}
    return recipe.changed({"steps": steps}, decay, fixed, {"encoder": encoder})


def step_seconds(recipe: Recipe, data: Dataset) -> float:
    """A step's time on two x86 cores without bf16, from its arithmetic.

    Planning by this, and not by the clock, is what lets one seed give one model.
    """
    rows, spec = min(recipe.batch, len(data)), recipe.sized(data.spec)
    heads = (1 + len(data.factors)) * (8e-4 + 6e-11 * rows**3)
    if recipe.encoder == "conv" and isinstance(spec, ImageSpec):
        layers = plan_layers(spec, (*recipe.channels, recipe.units))
        work = 6 * recipe.crop**2 * sum(layer.products for layer in layers) / 120e9
    elif recipe.encoder == "finetuned":
        work = 3 * operations(recipe.backbone, recipe.depth, recipe.size) / 120e9
    else:
        work = 10 * _inputs(recipe, data) * recipe.units / 130e9
    return 1e-3 + heads + rows * work


def _inputs(recipe: Recipe, data: Dataset) -> int:
    """How many values a dense layer takes."""
    spec = recipe.sized(data.spec)
    if isinstance(spec, ImageSpec) and recipe.normalisation == "gradients":
        return math.prod(descriptor_shape(spec))
    distances = len(data.label.target.classes) if recipe.normalisation == "classes" else 0
    return math.prod(spec.shape) + distances


def _conv(spec: ImageSpec, classes: int) -> dict[str, Any]:
    side = math.sqrt(spec.height * spec.width)
    large = side > 40
    framing = {"crop": 5 / 6, "zoom": 0.3} if large else {"shift": 1 / 20}
    return {
        # Local contrast needs room, and it would throw away the colour of flat regions.
        "normalisation": "local" if large and spec.channels == 1 else "dataset",
        "learning_rate": 6e-3,
        "label": {"noise": 0.1},
        "factors": {"noise": 0.1},
        "size": _at_most(spec, 96),
        "channels": (24, 48, 96) if large else (32, 64, 128),
        "units": 512 if classes > 32 else 256,
        **framing,
    }


def _at_most(spec: ImageSpec, side: int) -> int | None:
    return side if spec.height * spec.width > side**2 else None
