"""What the deep encoders share: a window on the image, and a decoder that draws a thumbnail."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from npga.inputs.spec import ImageSpec
from npga.training.config import Recipe
from npga.training.encoders.base import AUGMENTATION, Encoder, Start
from npga.training.preprocessing import FOR_PLANES
from npga.training.preprocessing.augment import central_window
from npga.training.preprocessing.normalisation import Normaliser
from npga.training.run.context import Context

LARGE = 40
"""The side above which an image has room for windows, a stride and local contrast."""
_DECODED_SIDE = 16


class WindowedEncoder(Encoder):
    """It is trained on windows of `crop` of a side, and reads the central one unless `whole`."""

    inputs = ("images",)
    settings = AUGMENTATION | {"whole"}

    @classmethod
    def normalisers(cls, context: Context) -> Mapping[str, type[Normaliser]]:  # noqa: ARG003
        return FOR_PLANES

    def __init__(self, start: Start) -> None:
        super().__init__(start)
        spec = start.sample.spec
        assert isinstance(spec, ImageSpec)
        self.spec, self.planes = spec, len(spec.views) * spec.channels
        self.window = start.recipe.crop
        self.read = central_window(spec, 1 if start.recipe.whole else start.recipe.crop)
        self.thumbnail = (min(spec.height, _DECODED_SIDE), min(spec.width, _DECODED_SIDE))
        outputs = self.planes * math.prod(self.thumbnail)
        self.decoder = nn.Parameter(torch.zeros(outputs, self.units))
        self.decoder_bias = nn.Parameter(torch.zeros(outputs))

    def prepare(self, inputs: Tensor) -> Tensor:
        return inputs if self.training else inputs[:, :, *self.read]

    def reconstruct(self, codes: Tensor, inputs: Tensor) -> tuple[Tensor, Tensor]:
        drawn = functional.linear(codes / math.sqrt(self.units), self.decoder, self.decoder_bias)
        return drawn, functional.adaptive_avg_pool2d(inputs, self.thumbnail).flatten(1)


def windowed_defaults(spec: ImageSpec, classes: int, given: Recipe) -> dict[str, Any]:
    """Whoever sets `crop` means the rim to be left out."""
    windows = {"crop": 5 / 6, "zoom": 0.3, "whole": "crop" not in given.model_fields_set}
    return (windows if is_large(spec) else {"shift": 1 / 20}) | {
        "learning_rate": 6e-3,
        "label": {"noise": 0.1},
        "factors": {"noise": 0.1},
        "channels": (24, 48, 96) if is_large(spec) else (32, 64, 128),
        "units": 512 if classes > 32 else 256,
    }


def is_large(spec: ImageSpec) -> bool:
    return spec.height * spec.width > LARGE**2
