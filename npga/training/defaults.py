"""The recipe that each encoder starts from, given only the data's shape, and what it costs."""

import math
from typing import Any

import numpy as np

from npga.errors import InputError
from npga.inputs.dataset import Dataset
from npga.inputs.spec import ImageSpec
from npga.training.encoders.conv import plan_layers
from npga.training.recipe import Changes, Recipe

_MOST_LINEAR_UNITS = 1024


def starting_recipe(encoder: str, data: Dataset, fixed: Changes, seconds: float) -> Recipe:
    """Defaults under the user's settings, with as many steps as help and fit into `seconds`."""
    spec, classes = data.spec, len(data.label.target.classes)
    # A GP needs rows of one class to meet in a batch.
    batch = int(np.clip(16 * math.ceil(classes / 6), 64 if len(data) < 5000 else 128, 256))
    if encoder == "conv" and isinstance(spec, ImageSpec):
        defaults, epochs, least = _conv(spec, classes), 80, 400
    elif encoder == "conv":
        raise InputError("the conv encoder needs images, but this data is rows of numbers")
    elif isinstance(spec, ImageSpec):
        defaults, epochs, least = {"size": _at_most(spec, 32), "units": 1024}, 30, 200
        defaults |= {"corruption": "mask", "corruption_level": 0.2}
    else:
        defaults, epochs, least = {"corruption_level": 0.1, "label": {"kernel": "rbf"}}, 40, 200
        batch = max(batch, 128)
    recipe = Recipe(batch=batch).changed(defaults, fixed, {"encoder": encoder})
    if encoder == "linear":
        width = min(_input_width(recipe, data), len(data), _MOST_LINEAR_UNITS)
        units = width + min(width, 64) * len(data.factors)
        plain = {
            "steps": 0,
            "units": units,
            "label": {"units": None if "units" in fixed else width},
        }
        return recipe.changed(plain, fixed, {"encoder": encoder})
    useful = max(least, epochs * len(data) // recipe.batch)
    steps = max(1, min(useful, int(seconds / step_seconds(recipe, data))))
    return recipe if "steps" in fixed else recipe.changed({"steps": steps})


def step_seconds(recipe: Recipe, data: Dataset) -> float:
    """A step's time on two x86 cores without bf16, from its arithmetic.

    Planning by this, and not by the clock, is what lets one seed give one model.
    """
    rows, spec = min(recipe.batch, len(data)), data.spec
    heads = (1 + len(data.factors)) * (8e-4 + 6e-11 * rows**3)
    if recipe.encoder == "conv" and isinstance(spec, ImageSpec):
        sized = spec.with_side(recipe.size) if recipe.size else spec
        layers = plan_layers(sized, (*recipe.channels, recipe.units))
        work = 6 * recipe.crop**2 * sum(layer.products for layer in layers) / 120e9
    else:
        work = 10 * _input_width(recipe, data) * recipe.units / 130e9
    return 1e-3 + heads + rows * work


def _conv(spec: ImageSpec, classes: int) -> dict[str, Any]:
    side = math.sqrt(spec.height * spec.width)
    framing = {"crop": 5 / 6} if side > 40 else {"shift": 1 / 20}
    return {
        "size": _at_most(spec, 96),
        "channels": (24, 48, 96) if side > 40 else (32, 64, 128),
        "units": 512 if classes > 32 else 256,
        **framing,
    }


def _at_most(spec: ImageSpec, side: int) -> int | None:
    return side if spec.height * spec.width > side**2 else None


def _input_width(recipe: Recipe, data: Dataset) -> int:
    spec = data.spec
    sized = spec.with_side(recipe.size) if isinstance(spec, ImageSpec) and recipe.size else spec
    return math.prod(sized.shape)
