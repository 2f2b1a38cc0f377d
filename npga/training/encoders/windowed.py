"""What the deep encoders share: a window on the image, and a decoder that draws a thumbnail."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from npga.inputs.spec import ImageSpec
from npga.training.augment import central_window
from npga.training.encoders.base import Encoder
from npga.training.encoders.normalisation import Normaliser
from npga.training.graph import Graph

_DECODED_SIDE = 16


class WindowedEncoder(Encoder):
    """Trained on windows of `crop` of a side, it is tested on the central one.

    More background than it has ever seen would shift its pooled responses.
    """

    def __init__(self, normaliser: Normaliser, spec: ImageSpec, units: int, crop: float) -> None:
        super().__init__(normaliser, units)
        self.planes = len(spec.views) * spec.channels
        self.window = central_window(spec, crop)
        self.window_sides = [window.stop - window.start for window in self.window]
        self.thumbnail = (min(spec.height, _DECODED_SIDE), min(spec.width, _DECODED_SIDE))
        outputs = self.planes * math.prod(self.thumbnail)
        self.decoder = nn.Parameter(torch.zeros(outputs, units))
        self.decoder_bias = nn.Parameter(torch.zeros(outputs))

    def prepare(self, inputs: Tensor) -> Tensor:
        return inputs if self.training else inputs[:, :, *self.window]

    def reconstruct(self, codes: Tensor, inputs: Tensor) -> tuple[Tensor, Tensor]:
        drawn = functional.linear(codes / math.sqrt(self.units), self.decoder, self.decoder_bias)
        return drawn, functional.adaptive_avg_pool2d(inputs, self.thumbnail).flatten(1)

    def emit_window(self, graph: Graph, x: str) -> str:
        starts, stops = [w.start for w in self.window], [w.stop for w in self.window]
        return graph.op("Slice", self.normaliser.emit(graph, x), starts, stops, [2, 3])
