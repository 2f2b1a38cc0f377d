"""A setting takes effect or is refused: which recipes would pass one over, and why."""

from collections.abc import Mapping
from typing import Any

from npga.errors import InputError
from npga.inputs.names import listing
from npga.training.config import Changes, Recipe
from npga.training.encoders import ENCODERS
from npga.training.encoders.base import AUGMENTATION
from npga.training.method.objective import divide_code
from npga.training.run.context import Context

_FOR_IMAGES = AUGMENTATION | {"size", "whole"}
_WITHOUT_TRAINING = {"backbone", "depth", "view", "size", "normalisation", "units", "channels"}
_WITHOUT_TRAINING |= {"steps", "layers", "content", "erase", "teacher"}


class UnheededError(InputError):
    """`depth` is how many checks the recipe had passed. The deepest objection is the aptest."""

    def __init__(self, detail: str, depth: int) -> None:
        super().__init__(detail)
        self.depth = depth


def check_encoder_heeds(context: Context, settings: Changes, given: Changes) -> None:
    name, kind = settings["encoder"], context.data.spec.kind
    encoder = ENCODERS[name]
    if kind not in encoder.inputs:
        needs = " or ".join(encoder.inputs)
        raise UnheededError(f"the {name} encoder needs {needs}, but this data is {kind}", 0)
    for setting in _changed(given):
        heeding = [other for other, each in ENCODERS.items() if setting in each.settings]
        if setting in _FOR_IMAGES and kind != "images":
            raise UnheededError(f"setting {setting}: it is for images, but this data is rows", 1)
        if heeding and name not in heeding:
            detail = f"setting {setting}: it is for the encoder {' or '.join(heeding)}, not {name}"
            raise UnheededError(detail, 1)
    if settings.get("normalisation") == "classes" and len(context.data.label.target.classes) < 2:
        raise UnheededError("setting normalisation: 'classes' needs a label of classes", 2)
    if (wanted := settings.get("normalisation", "dataset")) not in encoder.normalisers(context):
        offered = listing(encoder.normalisers(context))
        detail = f"setting normalisation: on {kind}, {name} takes {offered}, not {wanted!r}"
        raise UnheededError(detail, 2)


def check_recipe_heeds(context: Context, recipe: Recipe, given: Changes) -> None:
    angles = [factor.target.name for factor in context.data.factors if factor.target.period]
    corrupts = (recipe.corruption_level > 0, "a corruption_level")
    tracked = (context.data.label.confounding is not None, "a factor that tracks the label")
    needs = {
        "corruption": corrupts,
        "guide_on": corrupts,
        "whole": (recipe.crop < 1, "a crop below 1"),
        "angle": (recipe.rotate > 0 and recipe.angle in angles, "rotate, and a periodic factor"),
        "factors": (bool(context.data.factors), "a factor"),
        "balance": tracked,
        "erase": tracked,
        "swap": (bool(context.data.factors), "a factor"),
        "weight_decay": (recipe.optimiser == "adamw", "the optimiser adamw"),
    }
    for setting in _changed(given):
        met, need = needs.get(setting, (True, ""))
        if met and not recipe.steps:
            met, need = _shapes_the_code(setting, given[setting], recipe), "steps above 0"
        if not met:
            raise UnheededError(f"setting {setting}: it has no effect without {need}", 3)
    targets = [observed.target for observed in context.data.targets]
    part = divide_code(recipe, targets).get(label := targets[0].name, slice(0))
    if Recipe().changed(given).head(label, is_label=True).units not in (None, part.stop):
        detail = f"of {recipe.units} units, the factors leave it {part.stop}; set units to match"
        raise UnheededError(f"setting label.units: {detail}", 3)


def _changed(given: Changes) -> list[str]:
    """To ask for a default, such as no mirroring, is to ask for nothing. A backbone is named."""
    plain, asked = Recipe(), Recipe().changed(given)
    return [n for n in given if n == "backbone" or getattr(asked, n) != getattr(plain, n)]


def _shapes_the_code(setting: str, value: Any, recipe: Recipe) -> bool:
    if isinstance(value, Mapping):  # A head, or heads by name.
        return all(_shapes_the_code(*item, recipe) for item in value.items())
    if setting == "crop":  # An encoder with windows or a backbone reads one in use.
        return not ENCODERS[recipe.encoder].settings.isdisjoint({"whole", "backbone"})
    return setting in _WITHOUT_TRAINING or (setting, value) == ("weight", 0)
