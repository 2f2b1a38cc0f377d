"""Principal components. Untrained, their readout is logistic regression on the input."""

from typing import Any

from npga.training.config import Recipe, merge
from npga.training.encoders.base import AUGMENTATION, Start
from npga.training.encoders.dense import DenseEncoder
from npga.training.run.context import Context

_MOST_UNITS, _OTHER_UNITS = 1024, 64


class LinearEncoder(DenseEncoder):
    settings = AUGMENTATION | {"erase"}

    @classmethod
    def defaults(cls, context: Context, given: Recipe) -> dict[str, Any]:
        dense = super().defaults(context, given)
        dense.pop("weight_decay", None)
        sized = given.changed({"size": given.size or dense.get("size")})
        return merge(dense, {"steps": 0}, _units(context, given, cls.width(context, sized)))

    def __init__(self, start: Start) -> None:
        super().__init__(start)
        self.make_linear(start)


def _units(context: Context, given: Recipe, inputs: int) -> dict[str, Any]:
    """The label's part keeps all that the input holds, and any other keeps its leading axes."""
    if "units" in given.model_fields_set:
        return {}
    width = given.label.units or min(inputs, len(context.data), _MOST_UNITS)
    other = min(width, _OTHER_UNITS)
    others = len(context.data.targets) - 1 + (given.content and context.data.has_label)
    return {"units": width + other * others, "label": {"units": width}, "factors": {"units": other}}
